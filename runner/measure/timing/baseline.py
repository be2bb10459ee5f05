"""Time the manifest's reference on the host, as a baseline to compare the kernel with."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.manifest.types import split_fields
from runner.measure.timing.stopping import StoppingCriterion
from runner.measure.verify.reference import Arrays, Reference

_IDLE_CPU_FRACTION = 0.2
_IDLE_STEP_S = 0.005
_IDLE_CAP_S = 1.0


class Baseline:
    """Times one point's reference on the same task as the kernel.

    Every call gets the same inputs, and must write every output to memory. An untimed first call
    shows which inputs the reference overwrites, so that they can be restored. It also shows which
    results still need a copy to count as written, such as a view of an input.
    """

    def __init__(
        self, reference: Reference, inputs: Arrays, outputs: Arrays, is_function: bool
    ) -> None:
        """A reference function gets copies of the inputs. An expression reads the originals."""
        self._reference = reference
        self._originals = inputs
        self._inputs = {
            name: inputs[name].copy() if is_function else inputs[name]
            for name in reference.read_by_reference(inputs)
        }
        self._output_shapes = {
            label: values.shape
            for name, output in outputs.items()
            for label, values in {name: output, **split_fields(name, output)}.items()
        }

    def samples_s(self, criterion: StoppingCriterion) -> list[float]:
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
        while not criterion.done(time.perf_counter() - started):
            for name in overwritten:
                np.copyto(self._inputs[name], self._originals[name])
            samples.append(self._sample_s(to_write))
            criterion.add(samples[-1])
        _wait_until_idle()
        return samples

    def _sample_s(self, to_write: Mapping[str, tuple[int, ...]]) -> float:
        """Time one call of the reference, including the copies of the results in `to_write`."""
        call = self._reference.bound(self._inputs, may_overwrite=True)
        before = time.perf_counter()
        for label, values in _arrays_in(call()):
            if label in to_write:
                np.empty(to_write[label], values.dtype)[...] = values
        return time.perf_counter() - before

    def _unwritten(self, results: Arrays, overwritten: list[str]) -> dict[str, tuple[int, ...]]:
        """Return the labels of the results that a timed call must copy, with each copy's shape."""
        # A result that shares memory with one of these arrays has not been written. Overwritten
        # inputs are not among them, because a result computed in place has been written.
        taken = [values for name, values in self._inputs.items() if name not in overwritten]
        unwritten = {}
        for label, values in results.items():
            shape = values.shape
            wanted = self._output_shapes.get(label, shape)
            if values.size < np.prod(wanted) and values.dtype.kind != "c":
                # If the manifest has a `check`, the reference may return any shape.
                with suppress(ValueError):
                    shape = np.broadcast_shapes(shape, wanted)
            is_alias = any(np.may_share_memory(values, other) for other in taken)
            if is_alias or shape != values.shape or not _is_written(values):
                unwritten[label] = shape
            taken.append(values)
        return unwritten


def _arrays_in(result: Any, label: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the reference's results as labelled arrays.

    This forces a lazy result to be computed.
    """
    if isinstance(result, dict):
        for name, part in result.items():
            yield from _arrays_in(part, f"{label}.{name}" if label else name)
    else:
        yield label, np.asanyarray(result)


def _is_written(values: NDArray[Any]) -> bool:
    """Whether an array's elements have really been written to memory, in C order.

    An array of zeros counts as unwritten, because `np.zeros` touches no memory.
    """
    in_order = values.flags.c_contiguous and not isinstance(values, np.memmap)
    return in_order and (values.dtype.hasobject or bool(_bytes(values).any()))


def _bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


def _wait_until_idle() -> None:
    """Wait until BLAS threads stop spinning, so that they take no cores from the next point."""
    deadline = time.monotonic() + _IDLE_CAP_S
    while time.monotonic() < deadline:
        used_s = time.process_time()
        time.sleep(_IDLE_STEP_S)
        if time.process_time() - used_s < _IDLE_CPU_FRACTION * _IDLE_STEP_S:
            return
