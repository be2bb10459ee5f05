"""One stream in a card's primary context, with its memory, its events and its gate."""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from runner.backends.base import Bytes
from runner.backends.cuda.driver.api import (
    CudaError,
    attribute,
    checked,
    make_current,
    open_context,
)
from runner.results.device import Device
from runner.workload.arguments import Array
from runner.workload.outcome import skip

# This many of the driver's events are created in advance, so that a sample does not pay for that.
_READY_EVENTS = 64


@dataclass(frozen=True)
class Memory:
    """A range of device memory. Its allocation is freed once nothing refers to `owner`."""

    address: int
    nbytes: int
    owner: object = None

    def after(self, offset: int) -> "Memory":
        return Memory(self.address + offset, self.nbytes - offset, self.owner or self)


class Mark:
    """One of the driver's events, which records when the stream reaches it.

    When the mark is dropped, its event returns to the `Queue` for reuse.
    """

    __slots__ = ("_unused", "handle")

    def __init__(self, handle: Any, unused: list[Any]) -> None:
        self.handle = handle
        self._unused = unused

    def __del__(self) -> None:
        self._unused.append(self.handle)


@dataclass(slots=True)
class Event:
    """The commands between two marks. It implements `base.Event`."""

    queue: "Queue"
    start: Mark
    end: Mark
    host_data: object = None  # The array of a copy must live until the copy is done.

    def wait(self) -> None:
        self.queue.submit()
        checked(driver.cuEventSynchronize(self.end.handle))

    def is_done(self) -> bool:
        return bool(driver.cuEventQuery(self.end.handle)[0] != driver.CUresult.CUDA_ERROR_NOT_READY)


class Queue:
    """A stream on one card. It implements `base.Queue`.

    It uses the card's primary context, so PyTorch, Triton and CuPy see the same memory. The context
    and the stream last as long as the process. No memory is managed: such memory would move between
    the host and the device during a timed launch.
    """

    def __init__(self, device: Device, card: Any) -> None:
        self.device = device
        self.ordinal = int(card)
        open_context(card)
        # This kind of stream keeps its order with the legacy default stream. So a library that
        # ignores our stream, and uses the default one, still works between our marks.
        self.stream = checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_DEFAULT))
        self._has_persisting_cache = attribute(card, "MAX_PERSISTING_L2_CACHE_SIZE") > 0
        self._unused_events = [_new_event() for _ in range(_READY_EVENTS)]
        # A gate kernel spins until the number in this mapped host memory reaches its own ticket.
        flag = checked(driver.cuMemHostAlloc(8, driver.CU_MEMHOSTALLOC_DEVICEMAP))
        self.gate_address = int(checked(driver.cuMemHostGetDevicePointer(flag, 0)))
        self._opened = ctypes.c_uint64.from_address(int(flag))
        self._opened.value = self._ticket = 0

    def allocate(self, nbytes: int) -> Memory:
        pointer = checked(driver.cuMemAlloc(max(nbytes, 1)))
        memory = Memory(int(pointer), nbytes)
        self.free_with(memory, driver.cuMemFree, pointer)
        self.fill(memory, 0x0101, nbytes)
        return memory

    def create_image(self, array: Array) -> Memory:
        raise skip(f"The CUDA back end has no images, which {array.name} needs. Use a buffer.")

    def host_memory(self, nbytes: int, pinned: bool) -> Bytes:
        if not (pinned and nbytes):
            return np.ones(nbytes, np.uint8)
        try:
            address = int(checked(driver.cuMemHostAlloc(nbytes, 0)))
        except CudaError as error:
            if error.out_of_memory:
                raise MemoryError(f"CUDA cannot pin {nbytes:,} bytes.") from None
            raise
        allocation: Any = (ctypes.c_uint8 * nbytes).from_address(address)
        self.free_with(allocation, driver.cuMemFreeHost, address)
        memory: Bytes = np.frombuffer(allocation, np.uint8)  # Each view keeps `allocation` alive.
        memory.fill(1)
        return memory

    def free_with(self, owner: object, free: Callable[[Any], object], handle: Any) -> None:
        """Call the driver's function `free` on `handle` when `owner` is dropped."""
        weakref.finalize(owner, self._free, free, handle).atexit = False

    def upload(self, memory: Memory, data: NDArray[Any]) -> Event:
        source = _host_address(data, memory)
        return self._transfer(driver.cuMemcpyHtoDAsync, memory.address, source, data)

    def download(self, data: NDArray[Any], memory: Memory) -> Event:
        target = _host_address(data, memory)
        return self._transfer(driver.cuMemcpyDtoHAsync, target, memory.address, data)

    def copy(self, target: Memory, source: Memory, nbytes: int) -> None:
        checked(driver.cuMemcpyDtoDAsync(target.address, source.address, nbytes, self.stream))

    def fill(self, buffer: Memory, halfword: int, nbytes: int) -> None:
        if nbytes > 1:
            checked(driver.cuMemsetD16Async(buffer.address, halfword, nbytes // 2, self.stream))
        if nbytes % 2:
            last = buffer.address + nbytes - 1
            checked(driver.cuMemsetD8Async(last, halfword & 0xFF, 1, self.stream))

    def mark(self) -> Mark:
        mark = self._unrecorded_mark()
        checked(driver.cuEventRecord(mark.handle, self.stream))
        return mark

    def timed(self, launches: Sequence[Callable[[], None]]) -> list[Event]:
        """Enqueue these launches, and return an event for each.

        A mark takes the device about a microsecond, so two neighbouring launches share one.
        """
        events, start = [], self.mark()
        for launch in launches:
            launch()
            end = self.mark()
            events.append(Event(self, start, end))
            start = end
        return events

    def order_streams(self, first: int, then: int) -> None:
        """Make the later work of the stream `then` wait for the work that `first` has now."""
        if first != then:
            mark = self._unrecorded_mark()
            checked(driver.cuEventRecord(mark.handle, driver.CUstream(int(first))))
            checked(driver.cuStreamWaitEvent(driver.CUstream(int(then)), mark.handle, 0))

    def new_gate_ticket(self) -> int:
        """Return the number for which a new gate kernel must wait. `submit` releases it."""
        self._ticket += 1
        return self._ticket

    @property
    def is_gate_closed(self) -> bool:
        return self._opened.value < self._ticket

    def submit(self) -> None:
        """Open the gate. Apart from that, the driver starts each command when it is enqueued."""
        self._opened.value = self._ticket

    def wait(self) -> None:
        self.submit()
        checked(driver.cuStreamSynchronize(self.stream))

    def wait_for_all_streams(self) -> None:
        self.submit()
        make_current()
        checked(driver.cuCtxSynchronize())

    def elapsed_s(self, event: Event) -> float:
        return self.span_s(event, event)

    def span_s(self, first: Event, last: Event) -> float:
        return float(checked(driver.cuEventElapsedTime(first.start.handle, last.end.handle))) / 1e3

    def clear_access_policy(self) -> None:
        """Remove the access-policy window with which a call can keep data in the L2 cache."""
        if self._has_persisting_cache:
            window = driver.CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
            empty = driver.CUstreamAttrValue()  # This is all zeros, so the window has no bytes.
            _if_supported(driver.cuStreamSetAttribute(self.stream, window, empty))

    def reset_persisting_cache(self) -> None:
        """Let a flush evict the cache lines that earlier work has pinned.

        The reset is not a command of the stream. It acts at once, so that work must be over first.
        """
        if self._has_persisting_cache:
            self.wait()
            _if_supported(driver.cuCtxResetPersistingL2Cache())

    def _unrecorded_mark(self) -> Mark:
        unused = self._unused_events
        return Mark(unused.pop() if unused else _new_event(), unused)

    def _transfer(self, copy: Any, target: int, source: int, data: NDArray[Any]) -> Event:
        self.submit()  # A copy of pageable memory blocks the host until the stream reaches it.
        start = self.mark()
        checked(copy(target, source, data.nbytes, self.stream))
        return Event(self, start, self.mark(), data)

    def _free(self, free: Callable[[Any], object], handle: Any) -> None:
        """Free something once no command can still use it.

        Statuses are ignored. If a launch has failed, the next checked call reports that.
        """
        self.submit()
        with suppress(CudaError):
            make_current()  # The garbage collector can run in any thread.
        driver.cuStreamSynchronize(self.stream)
        free(handle)


def _new_event() -> Any:
    return checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DEFAULT))


def _host_address(data: NDArray[Any], memory: Memory) -> int:
    if not data.flags.c_contiguous or data.nbytes > memory.nbytes:
        raise ValueError(f"A copy needs a contiguous array of at most {memory.nbytes:,} bytes.")
    return int(data.ctypes.data)


def _if_supported(answer: tuple[Any, ...]) -> None:
    """Check a call about the persisting cache, which a card that is split with MIG lacks."""
    if answer[0] != driver.CUresult.CUDA_ERROR_NOT_SUPPORTED:
        checked(answer)
