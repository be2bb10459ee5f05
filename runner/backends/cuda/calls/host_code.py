"""Lend the stream and the guarded buffers to a manifest's `call`, and read what it returns."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from runner.backends.base import CallProgram, Returned
from runner.backends.cuda.calls import dlpack
from runner.backends.cuda.calls.device_array import DeviceArray
from runner.backends.cuda.calls.libraries import CurrentStream, Stream, explain
from runner.backends.cuda.compiler import Compiler
from runner.backends.cuda.driver.api import make_current
from runner.backends.cuda.driver.queue import Event, Memory, Queue
from runner.backends.cuda.instruments import Instruments
from runner.workload.arguments import Array, ResolvedArgument
from runner.workload.outcome import skip
from runner.workload.workload import Workload


class HostCode:
    """Serves the calls on one card. It implements `base.HostCode`."""

    def __init__(self, queue: Queue, compiler: Compiler, instruments: Instruments) -> None:
        self._queue = queue
        self._compiler = compiler
        self._instruments = instruments
        self._stream = Stream(int(queue.stream))
        self._current_stream = CurrentStream(self._stream, queue.ordinal)
        self.handles: Mapping[str, Any] = {"stream": self._stream}

    def build(self, workload: Workload) -> CallProgram:
        return self._compiler.build_call(workload)

    def lend(self, argument: ResolvedArgument, memory: Memory | None) -> DeviceArray:
        if not isinstance(argument, Array) or memory is None:
            raise skip(
                f"A call on CUDA cannot be given {argument.name}, which is no buffer or scalar. "
                "For shared memory, pass `shared_bytes` to the launch."
            )
        return DeviceArray(self._queue, memory, argument.stored_shape, argument.type.dtype)

    @contextmanager
    def lending(self) -> Iterator[None]:
        self._current_stream.set()
        try:
            yield
        except Exception as error:
            if explained := explain(error):
                raise explained from None
            raise
        finally:
            make_current()

    def as_returned(self, value: Any) -> Returned | None:
        """Read an array through DLPack, which has bfloat16, or else `__cuda_array_interface__`."""
        if hasattr(value, "__dlpack_device__"):
            if tuple(value.__dlpack_device__()) != (dlpack.CUDA_DEVICE, self._queue.ordinal):
                return None
            # The array's library makes our stream wait for the work that produces the array.
            return dlpack.read(value.__dlpack__(stream=int(self._stream)))
        if not (interface := getattr(value, "__cuda_array_interface__", None)):
            return None
        if stream := interface.get("stream"):
            self._queue.order_streams(first=stream, then=self._stream)
        shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
        return dlpack.describe(interface["data"][0], shape, interface.get("strides"), dtype, value)

    def overlaps(self, returned: Returned, memory: Memory, nbytes: int) -> bool:
        part: Memory = returned.memory
        return memory.address - part.nbytes < part.address < memory.address + nbytes

    def launch_empty(self) -> None:
        self._instruments.enqueue_empty()

    def mark(self) -> Event:
        mark = self._queue.mark()
        return Event(self._queue, mark, mark)

    def between(self, first: Any, last: Any) -> Event:
        return Event(self._queue, first.end, last.start)

    def wait_for_other_work(self) -> None:
        self._queue.wait_for_all_streams()
