"""Catch a kernel that rounds its float inputs to TF32 or half precision, which keep 10 bits.

On ordinary data those roundings go both ways, and a long sum averages them out. So such a kernel
can pass, and run on matrix units that are many times faster than the float arithmetic it claims.
"""

from collections.abc import Callable

import numpy as np

from runner.backends.base import Bytes
from runner.measure.buffers import PointBuffers
from runner.measure.verify.outputs import OutputChecker
from runner.measure.verify.verifier import Verifier
from runner.workload.arguments import Array

KEPT_BITS = np.uint32(0xFFFF_E000)  # These are a float's sign, exponent and first 10 bits.
# With these last bits, both rounding and truncation to 10 bits lose as much as they can, and every
# value shrinks. That is about 3.5e-4 of the value, and it cannot average out.
LOST_BITS = np.uint32(0x0FFF)
# An input's last bits count as ignored if the outputs move by less than this share of their norm.
UNMOVED = 2**-17


def require_full_precision(
    buffers: PointBuffers, launch: Callable[[], object], new_checker: Callable[[], OutputChecker]
) -> None:
    """Refuse a kernel that ignores the last 13 bits of a float input, and is wrong because of it.

    A manifest whose `tolerance` allows that error passes. `new_checker` must judge the inputs that
    `buffers` holds when it is called. The reference runs only if some bits are ignored.
    """
    floats = [array for array in buffers.workload.arrays if _is_random_float(array)]
    if not floats:
        return
    trimmed = buffers.timed_inputs | {
        array.name: _with_bits(buffers.timed_inputs[array.name], np.uint32(0)) for array in floats
    }

    def padded(arrays: list[Array]) -> dict[str, Bytes]:
        return trimmed | {one.name: _with_bits(trimmed[one.name], LOST_BITS) for one in arrays}

    def outputs_for(inputs: dict[str, Bytes]) -> list[np.ndarray]:
        buffers.use_inputs(inputs)
        launch()
        for event in buffers.download():
            event.wait()
        return [one.copy() for one in buffers.outputs().values() if one.dtype == np.float32]

    if not (before := outputs_for(trimmed)):
        return
    ignored = [one for one in floats if all(map(_is_unmoved, before, outputs_for(padded([one]))))]
    if not ignored:
        return
    outputs_for(padded(ignored))
    when = (
        f"The kernel ignores the last 13 bits of {' and '.join(one.name for one in ignored)}, as "
        "TF32 and half precision do. Compute in float, or allow that error with `tolerance: 2e-3`. "
        "On data whose rounding does not average out: "
    )
    verifier = Verifier(buffers)
    verifier.judge(new_checker(), verifier.require_bounds(when), when)


def _is_random_float(array: Array) -> bool:
    """Whether the runner draws this input. Data from a file or a function may obey some rule."""
    is_drawn = not isinstance(array.init, str) and not (array.init and array.init.integers)
    return array.is_input and is_drawn and array.type.dtype == np.float32


def _with_bits(data: Bytes, last_bits: np.uint32) -> Bytes:
    words = data.view(np.uint32) & KEPT_BITS
    words |= last_bits
    return words.view(np.uint8)


def _is_unmoved(before: np.ndarray, after: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.linalg.norm(after - before) <= UNMOVED * np.linalg.norm(before))
