"""Time the manifest's reference on the host: warmed, in the point's dtype, on all cores."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.manifest.types import leaves
from runner.measure.timing.stopping import StoppingCriterion
from runner.measure.verify.reference import Arrays, Reference

_IDLE_SHARE = 0.2
_IDLE_STEP_S = 0.005
_IDLE_CAP_S = 1.0


class Baseline:
    """Times one point's reference on the kernel's task: the same inputs, and every output written.

    An untimed first call shows which inputs the reference overwrites, and which of its results
    are not yet an output in memory, such as a view of an input.
    """

    def __init__(
        self, reference: Reference, inputs: Arrays, outputs: Arrays, is_function: bool
    ) -> None:
        """A function gets copies of the inputs. An expression reads the kernel's own."""
        self._reference = reference
        self._originals = inputs
        self._inputs = {
            name: inputs[name].copy() if is_function else inputs[name]
            for name in reference.read_by_reference(inputs)
        }
        self._output_shapes = {
            label: values.shape
            for name, output in outputs.items()
            for label, values in {name: output, **leaves(name, output)}.items()
        }

    def samples_s(self, rule: StoppingCriterion) -> list[float]:
        first = dict(_arrays_in(self._reference.bound(self._inputs, may_overwrite=True)()))
        overwritten = [
            name
            for name, values in self._inputs.items()
            if values is not self._originals[name]
            and not np.array_equal(_bytes(values), _bytes(self._originals[name]))
        ]
        to_write = self._unwritten(first, overwritten)
        del first
        samples = []
        started = time.perf_counter()
        while not rule.done(time.perf_counter() - started):
            for name in overwritten:
                np.copyto(self._inputs[name], self._originals[name])
            samples.append(self._sample_s(to_write))
            rule.add(samples[-1])
        _wait_until_idle()
        return samples

    def _sample_s(self, to_write: Mapping[str, tuple[int, ...]]) -> float:
        call = self._reference.bound(self._inputs, may_overwrite=True)
        before = time.perf_counter()
        for label, values in _arrays_in(call()):
            if label in to_write:
                np.empty(to_write[label], values.dtype)[...] = values
        return time.perf_counter() - before

    def _unwritten(self, results: Arrays, overwritten: list[str]) -> dict[str, tuple[int, ...]]:
        """The results that a timed call must still copy, each with the shape of its copy."""
        # An overwritten input is left out, since a result that was computed in place is written.
        taken = [values for name, values in self._inputs.items() if name not in overwritten]
        unwritten = {}
        for label, values in results.items():
            shape = values.shape
            wanted = self._output_shapes.get(label, shape)
            if values.size < np.prod(wanted) and values.dtype.kind != "c":
                with suppress(ValueError):  # Beside a `check`, a result may have any shape.
                    shape = np.broadcast_shapes(shape, wanted)
            is_alias = any(np.may_share_memory(values, other) for other in taken)
            if is_alias or shape != values.shape or not _is_written(values):
                unwritten[label] = shape
            taken.append(values)
        return unwritten


def _arrays_in(result: Any, label: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    """The reference's results by label. The conversion makes a lazy result compute itself."""
    if isinstance(result, dict):
        for name, part in result.items():
            yield from _arrays_in(part, f"{label}.{name}" if label else name)
    else:
        yield label, np.asanyarray(result)


def _is_written(values: NDArray[Any]) -> bool:
    """Whether its elements lie in memory, in the output's order. `np.zeros` writes no memory."""
    in_order = values.flags.c_contiguous and not isinstance(values, np.memmap)
    return in_order and (values.dtype.hasobject or bool(_bytes(values).any()))


def _bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


def _wait_until_idle() -> None:
    """BLAS threads spin on after their work, and would take cores from the next point."""
    deadline = time.monotonic() + _IDLE_CAP_S
    while time.monotonic() < deadline:
        used_s = time.process_time()
        time.sleep(_IDLE_STEP_S)
        if time.process_time() - used_s < _IDLE_SHARE * _IDLE_STEP_S:
            return
