"""Catch a kernel that rounds its float inputs to TF32 or half precision, which keep 10 bits.

On ordinary data those roundings go both ways, and a long sum averages them out. So such a kernel
can pass, and run on matrix units that are many times faster than the float arithmetic it claims.
"""

import math
from collections.abc import Callable
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from runner.measure.buffers import PointBuffers
from runner.measure.verify.bound import chunks
from runner.measure.verify.outputs import OutputChecker
from runner.measure.verify.verifier import Verifier
from runner.workload.arguments import Array

KEPT_BITS = np.uint32(0xFFFF_E000)  # These are a float's sign, exponent and first 10 bits.
# With these last bits, both rounding and truncation to 10 bits lose as much as they can, and every
# value shrinks. That is about 3.5e-4 of the value, and it cannot average out.
LOST_BITS = np.uint32(0x0FFF)
# An input's last bits count as ignored if the outputs move by less than this share of their norm.
UNMOVED = 2**-17

Floats = NDArray[np.float32]


def require_full_precision(
    buffers: PointBuffers, launch: Callable[[], object], new_checker: Callable[[], OutputChecker]
) -> None:
    """Refuse a kernel that ignores the last 13 bits of a float input, and is wrong because of it.

    A manifest whose `tolerance` allows that error passes. `new_checker` must judge the inputs that
    `buffers` holds when it is called. The reference runs only if some bits are ignored.
    """
    arrays = buffers.workload.arrays
    floats = list(filter(_is_random_float, arrays))
    outputs = [one for one in arrays if one.is_output and one.type.dtype == np.float32]
    if not (floats and outputs):
        return
    altered = {one.name: buffers.host_memory("altered input", one) for one in floats}
    words = {name: memory.view(np.uint32) for name, memory in altered.items()}
    for name, own in words.items():
        np.bitwise_and(buffers.timed_inputs[name].view(np.uint32), KEPT_BITS, out=own)

    def launch_with_lost_bits_in(chosen: list[Array]) -> list[Floats]:
        """Launch on altered float inputs, and return the float outputs.

        Each value's last 13 bits become `LOST_BITS` in the `chosen` inputs, and 0 in the others.
        """
        for array in floats:
            # Rewriting a large input is slow, so it is done only if its last 13 bits must change.
            # All its values have the same last 13 bits, so the first value shows their state.
            has_lost_bits = (words[array.name][:1] & LOST_BITS).any()
            if has_lost_bits != (array in chosen):
                words[array.name] ^= LOST_BITS
        buffers.use_inputs(buffers.timed_inputs | altered)
        launch()
        for event in buffers.download():
            event.wait()
        return [buffers.outputs()[one.name] for one in outputs]

    before = [one.view(buffers.host_memory("earlier output", one)) for one in outputs]
    for kept, values in zip(before, launch_with_lost_bits_in([]), strict=True):
        kept[...] = values
    ignored = [
        one for one in floats if all(map(_is_unmoved, before, launch_with_lost_bits_in([one])))
    ]
    if not ignored:
        return
    launch_with_lost_bits_in(ignored)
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


def _is_unmoved(before: Floats, after: Floats) -> bool:
    before, after = before.ravel(), after.ravel()
    with np.errstate(all="ignore"):
        limit = UNMOVED * np.linalg.norm(before)
        norms = (np.linalg.norm(after[part] - before[part]) for part in chunks(before.size))
        # With full precision, the first chunks already exceed the limit, so the rest are skipped.
        return all(norm <= limit for norm in accumulate(norms, math.hypot))
