"""One point's data on the host and on the device, and the commands that move it."""

from typing import Any

from numpy.typing import NDArray

from runner.backends.base import Bytes, Event, Inspection, Memory
from runner.measure.buffer_cache import BufferCache
from runner.measure.inputs import read_only
from runner.measure.session import DeviceSession
from runner.measure.verify.poison import poison_of
from runner.workload.arguments import Array
from runner.workload.workload import Workload


class PointBuffers:
    """The host arrays and the guarded device buffers of one point.

    The memory belongs to the worker's `BufferCache`, and the next point reuses it. Each `inout` has
    a second device buffer with its original values. Each image has a guarded buffer beside it,
    through which the image is filled and inspected.
    """

    def __init__(
        self,
        workload: Workload,
        session: DeviceSession,
        buffer_cache: BufferCache,
        inputs: dict[str, Bytes],
    ) -> None:
        self.workload = workload
        # The verifier sets this. Later launches poison integer outputs with another pattern.
        self.is_first_launch_over = False
        self._queue = queue = session.queue
        self._instruments = instruments = session.instruments
        self._buffer_cache = buffer_cache
        self.timed_inputs = self._inputs = inputs
        self._outputs = {
            array.name: self.host_memory("output", array)
            for array in workload.arrays
            if array.is_output
        }
        self._guarded = {}
        self.memory: dict[str, Memory] = {}
        self._originals = {}
        self._copies: list[Event] = []  # These are kept, because nothing waits for them here.
        for array in workload.arrays:
            name = array.name
            purpose = "constant" if name in workload.constant_buffers else "data"
            block = buffer_cache.block(instruments, purpose, array.position, array.nbytes)
            self._guarded[name] = instruments.guard(block, array.nbytes, array.position + 1)
            self.memory[name] = queue.create_image(array) if array.image else block.data
            if array.role == "inout":
                original = buffer_cache.block(instruments, "original", array.position, array.nbytes)
                self._originals[name] = original.data
                self._copies.append(queue.upload(self._originals[name], self._inputs[name]))
            if array.image:  # This touches a new image's pages, as `allocate` does for a buffer.
                self._fill(array, 0)
        self.reset_scratch()

    def inputs(self) -> dict[str, NDArray[Any]]:
        """Return read-only views of the current inputs on the host, by name."""
        arrays = (array for array in self.workload.arrays if array.is_input)
        return read_only({array.name: array.view(self._inputs[array.name]) for array in arrays})

    def outputs(self) -> dict[str, NDArray[Any]]:
        """Return read-only views of the outputs on the host. Each download updates them."""
        arrays = (array for array in self.workload.arrays if array.is_output)
        return read_only({array.name: array.view(self._outputs[array.name]) for array in arrays})

    def host_memory(self, purpose: str, array: Array) -> Bytes:
        """Return host memory of this array's size. Later points reuse it for the same purpose."""
        pinned = self.workload.resolved.point.host_memory == "pinned"
        return self._buffer_cache.host(purpose, array.position, array.nbytes, pinned)

    def use_inputs(self, inputs: dict[str, Bytes]) -> None:
        """Upload other input data into the same buffers.

        A scratch buffer whose `init` is missing or `zeros` keeps its contents.
        """
        self._inputs = inputs
        for array in self.workload.arrays:
            if array.is_input or array.init not in (None, "zeros"):
                memory = self._originals.get(array.name) or self.memory[array.name]
                self._queue.upload(memory, inputs[array.name]).wait()

    def poison(self) -> None:
        """Poison the outputs, and give buffers with `reset: true` their initial contents back."""
        self.poison_outputs()
        for array in self.workload.arrays:
            if array.reset and array.role != "out":
                self._reset(array)

    def poison_outputs(self) -> None:
        """Fill each `out` buffer with a pattern that reveals unwritten elements, such as NaN."""
        for array in self.workload.arrays:
            if array.role == "out":
                self._fill(array, poison_of(array, self.is_first_launch_over))

    def reset_scratch(self) -> None:
        for array in self.workload.arrays:
            if array.role == "scratch":
                self._reset(array)

    def restore(self) -> None:
        """Copy the original values back into each `inout` buffer, on the device."""
        for name, original in self._originals.items():
            self._queue.copy(self.memory[name], original, self._guarded[name].nbytes)

    def upload(self) -> list[Event]:
        return [
            self._queue.upload(self.memory[array.name], self._inputs[array.name])
            for array in self.workload.arrays
            if array.is_input
        ]

    def download(self) -> list[Event]:
        return [
            self._queue.download(data, self.memory[name]) for name, data in self._outputs.items()
        ]

    def first_change(self, array: Array) -> int:
        """Return the offset of the first byte of an input that differs from what was uploaded."""
        now = self._inputs[array.name].copy()
        self._queue.download(now, self.memory[array.name]).wait()
        return int((now != self._inputs[array.name]).argmax())

    def inspect(self, arrays: tuple[Array, ...]) -> dict[str, Inspection]:
        """Check the guard zones and compute the checksums of these arrays, on the device."""
        for array in arrays:
            if array.image:
                guarded = self._guarded[array.name]
                self._queue.copy(guarded.data, self.memory[array.name], array.nbytes)
        found = self._instruments.inspect([self._guarded[a.name] for a in arrays])
        return {array.name: inspection for array, inspection in zip(arrays, found, strict=True)}

    def _reset(self, array: Array) -> None:
        if array.init in (None, "zeros"):
            self._fill(array, 0)
        else:
            self._queue.upload(self.memory[array.name], self._inputs[array.name]).wait()

    def _fill(self, array: Array, pattern: int) -> None:
        buffer = self._guarded[array.name].data
        self._queue.fill(buffer, pattern, array.nbytes)
        if array.image:
            self._queue.copy(self.memory[array.name], buffer, array.nbytes)
