"""One point's data, on the host and on the device, and the commands that move it."""

from typing import Any

from numpy.typing import NDArray

from runner.measure.case import Array, Case, Scalar
from runner.measure.inputs import make_inputs, read_only
from runner.measure.storage import Storage
from runner.opencl.program import LocalMemory
from runner.opencl.queue import Event, Queue
from runner.opencl.service import Inspection, Service

# 16-bit patterns. Repeated, the first is a NaN as a half, a float and a double, and one that no
# arithmetic makes. Integers have no such value, so they get one pattern before the verified launch
# and another before the samples: an element that matches both times was never written.
FLOAT_POISON = 0x7FFA
INTEGER_POISONS = (0xA5A5, 0x5A5A)


def poison_of(array: Array, later: bool) -> int:
    return FLOAT_POISON if array.type.dtype.kind == "f" else INTEGER_POISONS[later]


class Workspace:
    def __init__(
        self, case: Case, queue: Queue, service: Service, storage: Storage, seed: int
    ) -> None:
        self.case = case
        self._queue = queue
        self._service = service
        pinned = case.choice.point.host_memory == "pinned"
        self._inputs = make_inputs(case, storage, seed)
        self._outputs = {
            array.name: storage.host("output", array.position, array.nbytes, pinned)
            for array in case.arrays
            if array.is_output
        }
        self._guarded = {}
        self._originals = {}
        for array in case.arrays:
            block = storage.block("data", array.position, array.nbytes)
            self._guarded[array.name] = service.guard(block, array.nbytes, array.position + 1)
            if array.role == "inout":
                original = storage.block("original", array.position, array.nbytes).data
                self._originals[array.name] = original
                queue.upload(original, self._inputs[array.name]).wait()
            elif array.role == "scratch" and array.init:
                queue.upload(self._guarded[array.name].data, self._inputs[array.name]).wait()
            elif array.role == "scratch":
                queue.fill(self._guarded[array.name].data, 0, array.nbytes)
        self.later = False  # whether the verified launch is past

    def kernel_arguments(self, arguments: tuple[Array | Scalar, ...]) -> list[Any]:
        return [
            argument.packed()
            if isinstance(argument, Scalar)
            else LocalMemory(argument.nbytes)
            if argument.role == "local"
            else self._guarded[argument.name].data
            for argument in arguments
        ]

    def inputs(self) -> dict[str, NDArray[Any]]:
        arrays = (array for array in self.case.arrays if array.is_input)
        return read_only({array.name: array.view(self._inputs[array.name]) for array in arrays})

    def outputs(self) -> dict[str, NDArray[Any]]:
        """As last downloaded."""
        arrays = (array for array in self.case.arrays if array.is_output)
        return read_only({array.name: array.view(self._outputs[array.name]) for array in arrays})

    def poison(self) -> None:
        for array in self.case.arrays:
            if array.role == "out":
                self._queue.fill(
                    self._guarded[array.name].data, poison_of(array, self.later), array.nbytes
                )

    def restore(self) -> None:
        for name, original in self._originals.items():
            self._queue.copy(self._guarded[name].data, original, self._guarded[name].nbytes)

    def upload(self) -> list[Event]:
        return [
            self._queue.upload(self._guarded[array.name].data, self._inputs[array.name])
            for array in self.case.arrays
            if array.is_input
        ]

    def download(self) -> list[Event]:
        return [
            self._queue.download(memory, self._guarded[name].data)
            for name, memory in self._outputs.items()
        ]

    def first_change(self, array: Array) -> int:
        """The first byte of an input that is no longer as it was uploaded."""
        now = self._inputs[array.name].copy()
        self._queue.download(now, self._guarded[array.name].data).wait()
        return int((now != self._inputs[array.name]).argmax())

    def inspect(self, arrays: tuple[Array, ...]) -> dict[str, Inspection]:
        found = self._service.inspect([self._guarded[a.name] for a in arrays], FLOAT_POISON)
        return {array.name: inspection for array, inspection in zip(arrays, found, strict=True)}
