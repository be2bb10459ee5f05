"""One device's context and its in-order queue. Nothing here waits unless its name says so.

2-D images and their samplers.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from runner.backends.base import Bytes
from runner.results.device import Device
from runner.workload.arguments import Array, ImageSampler
from runner.workload.outcome import skip

Buffer: TypeAlias = cl.Buffer
Memory: TypeAlias = cl.Buffer | cl.Image
Event: TypeAlias = cl.Event
DriverError: TypeAlias = cl.Error

_CHANNEL_ORDERS = {1: "R", 2: "RG", 4: "RGBA"}


def elapsed_s(event: Event) -> float:
    """How long a finished command ran, by the device's clock. A faulty clock gives any value."""
    profile = event.profile
    return (profile.end - profile.start) * 1e-9


def is_out_of_memory(error: DriverError) -> bool:
    codes = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)
    return error.code in codes


_copy: Callable[..., Event] = cl.enqueue_copy


def _within_parent(buffer: Any) -> tuple[Buffer, int]:
    """PoCL 3.1 crashes on a copy between an image and a sub-buffer."""
    return buffer.associated_memobject or buffer, buffer.offset


def _region(memory: Memory) -> dict[str, Any]:
    if not isinstance(memory, cl.Image):
        return {}
    return {"origin": (0, 0), "region": (memory.width, memory.height)}


class Queue:
    def __init__(self, device: Device, handle: cl.Device) -> None:
        self.device = device
        self.handle = handle
        self.context = cl.Context([handle])
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self._queue = cl.CommandQueue(self.context, properties=profiling)

    def allocate(self, nbytes: int) -> Buffer:
        """A buffer with every page touched, so that no later span pays for a page fault."""
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)
        self.fill(buffer, 0x0101, nbytes)
        return buffer

    def create_image(self, array: Array) -> cl.Image:
        pixel = array.type
        order = getattr(cl.channel_order, _CHANNEL_ORDERS[pixel.width])
        wanted = cl.ImageFormat(order, getattr(cl.channel_type, _channel_type(array)))
        flags, kind = cl.mem_flags.READ_WRITE, cl.mem_object_type.IMAGE2D
        if wanted not in cl.get_supported_image_formats(self.context, flags, kind):
            raise skip(
                f"{self.device.name} has no images of {pixel.name}, which {array.name} needs."
            )
        return cl.create_image(self.context, flags, wanted, array.shape[::-1])

    def create_sampler(self, sampler: ImageSampler) -> cl.Sampler:
        addressing = getattr(cl.addressing_mode, sampler.addressing.upper())
        filter_mode = getattr(cl.filter_mode, sampler.filter.upper())
        return cl.Sampler(self.context, sampler.normalized, addressing, filter_mode)

    def host_memory(self, nbytes: int, pinned: bool) -> Bytes:
        """Touched memory on the host. Pinned memory is a mapped buffer, freed with the array."""
        if not pinned:
            return np.ones(nbytes, np.uint8)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        buffer = cl.Buffer(self.context, flags, nbytes)
        access: Any = cl.map_flags.READ | cl.map_flags.WRITE
        mapped = cl.enqueue_map_buffer(self._queue, buffer, access, 0, (nbytes,), np.dtype("u1"))
        memory: Bytes = mapped[0]
        memory.fill(1)
        return memory

    def launch(
        self,
        kernel: cl.Kernel,
        global_size: Sequence[int],
        local_size: Sequence[int] | None,
        global_offset: tuple[int, ...] | None = None,
    ) -> Event:
        local = tuple(local_size) if local_size else None
        return cl.enqueue_nd_range_kernel(
            self._queue, kernel, tuple(global_size), local, global_offset
        )

    def upload(self, memory: Memory, data: NDArray[Any]) -> Event:
        """Keep the event: dropping it waits for the copy."""
        return _copy(self._queue, memory, data, is_blocking=False, **_region(memory))

    def download(self, data: NDArray[Any], memory: Memory) -> Event:
        """Keep the event: dropping it waits for the copy."""
        return _copy(self._queue, data, memory, is_blocking=False, **_region(memory))

    def copy(self, target: Memory, source: Memory, nbytes: int) -> None:
        """At most one of the two is an image, which is copied whole."""
        if region := _region(target):
            whole, offset = _within_parent(source)
            _copy(self._queue, target, whole, offset=offset, **region)
        elif region := _region(source):
            whole, offset = _within_parent(target)
            _copy(self._queue, whole, source, offset=offset, **region)
        else:
            _copy(self._queue, target, source, byte_count=nbytes)

    def fill(self, buffer: Buffer, halfword: int, nbytes: int) -> None:
        """Repeat 16 bits over a buffer, in the widest pattern that fits, which is the fastest."""
        width = next(width for width in (4, 2, 1) if nbytes % width == 0)
        pattern = np.full(2, halfword, np.uint16).view(np.uint8)[:width]
        cl.enqueue_fill_buffer(self._queue, buffer, pattern, 0, nbytes)

    def submit(self) -> None:
        """Start what is enqueued. A driver may otherwise keep it until the next wait."""
        self._queue.flush()

    def wait(self) -> None:
        self._queue.finish()

    def elapsed_s(self, event: Event) -> float:
        return elapsed_s(event)


def _channel_type(array: Array) -> str:
    """Return OpenCL's name for the type of one channel of an image, such as UNORM_INT8."""
    dtype = array.type.dtype
    bits = 8 * dtype.itemsize
    if dtype.kind == "f":
        return "FLOAT" if bits == 32 else "HALF_FLOAT"
    if array.normalized:
        return f"SNORM_INT{bits}" if dtype.kind == "i" else f"UNORM_INT{bits}"
    return f"SIGNED_INT{bits}" if dtype.kind == "i" else f"UNSIGNED_INT{bits}"
