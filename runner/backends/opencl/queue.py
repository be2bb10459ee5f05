"""An OpenCL context for one device, with its in-order command queue."""

from collections.abc import Callable
from functools import partial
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
    """Return how long a finished command ran, by the device's clock, which may be faulty."""
    profile = event.profile
    return (profile.end - profile.start) * 1e-9


def is_out_of_memory(error: DriverError) -> bool:
    codes = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)
    return error.code in codes


_copy: Callable[..., Event] = cl.enqueue_copy


def within_parent(buffer: Any) -> tuple[Buffer, int]:
    """Return the parent of a sub-buffer and the offset in it, or a plain buffer and 0.

    Image copies use the parent, because PoCL 3.1 crashes on a copy between an image and a
    sub-buffer.
    """
    return buffer.associated_memobject or buffer, buffer.offset


def _region(memory: Memory) -> dict[str, Any]:
    """Return the arguments that make pyopencl copy a whole image. A buffer needs none."""
    if not isinstance(memory, cl.Image):
        return {}
    return {"origin": (0, 0), "region": (memory.width, memory.height)}


class Queue:
    """One device's OpenCL context and command queue. It implements `base.Queue`.

    `handle` is pyopencl's device, and `commands` its command queue. Every buffer, program and
    kernel of the device belongs to `context`.
    """

    def __init__(self, device: Device, handle: cl.Device) -> None:
        self.device = device
        self.handle = handle
        self.context = cl.Context([handle])
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self.commands = cl.CommandQueue(self.context, properties=profiling)
        self.enqueue_kernel = partial(cl.enqueue_nd_range_kernel, self.commands)

    def allocate(self, nbytes: int) -> Buffer:
        """Allocate a buffer and touch every page, so that no timed command has a page fault."""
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
        """Allocate host memory and touch every page.

        Pinned memory is a mapped OpenCL buffer, which is freed together with the returned array.
        """
        if not pinned:
            return np.ones(nbytes, np.uint8)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        buffer = cl.Buffer(self.context, flags, nbytes)
        access: Any = cl.map_flags.READ | cl.map_flags.WRITE
        mapped = cl.enqueue_map_buffer(self.commands, buffer, access, 0, (nbytes,), np.dtype("u1"))
        memory: Bytes = mapped[0]
        memory.fill(1)
        return memory

    def upload(self, memory: Memory, data: NDArray[Any]) -> Event:
        """Enqueue a copy to the device. pyopencl blocks if the returned event is dropped early."""
        return _copy(self.commands, memory, data, is_blocking=False, **_region(memory))

    def download(self, data: NDArray[Any], memory: Memory) -> Event:
        """Enqueue a copy to the host. pyopencl blocks if the returned event is dropped early."""
        return _copy(self.commands, data, memory, is_blocking=False, **_region(memory))

    def copy(self, target: Memory, source: Memory, nbytes: int) -> None:
        """Enqueue a copy on the device. One side may be an image, which is always copied whole."""
        if region := _region(target):
            whole, offset = within_parent(source)
            _copy(self.commands, target, whole, offset=offset, **region)
        elif region := _region(source):
            whole, offset = within_parent(target)
            _copy(self.commands, whole, source, offset=offset, **region)
        elif not isinstance(target, cl.Buffer):  # A call returned this part of a buffer.
            whole, offset = within_parent(target)
            _copy(self.commands, whole, source, byte_count=nbytes, dst_offset=offset)
        elif isinstance(source, cl.Buffer):
            _copy(self.commands, target, source, byte_count=nbytes)
        else:
            whole, offset = within_parent(source)
            _copy(self.commands, target, whole, byte_count=nbytes, src_offset=offset)

    def fill(self, buffer: Buffer, halfword: int, nbytes: int) -> None:
        """Repeat a 16-bit value over a buffer.

        The driver is given the widest pattern that divides `nbytes`, because a wide pattern fills
        fastest.
        """
        width = next(width for width in (4, 2, 1) if nbytes % width == 0)
        pattern = np.full(2, halfword, np.uint16).view(np.uint8)[:width]
        cl.enqueue_fill_buffer(self.commands, buffer, pattern, 0, nbytes)

    def marker(self) -> Event:
        """Enqueue a command that does nothing. Do not time it, as drivers disagree on its times."""
        return cl.enqueue_marker(self.commands)

    def submit(self) -> None:
        """Start the enqueued commands. A driver may otherwise hold them until the next wait."""
        self.commands.flush()

    def wait(self) -> None:
        self.commands.finish()

    def elapsed_s(self, event: Event) -> float:
        return elapsed_s(event)

    def span_s(self, first: Event, last: Event) -> float:
        return (last.profile.end - first.profile.start) * 1e-9


def _channel_type(array: Array) -> str:
    """Return OpenCL's name for the type of one channel of an image, such as UNORM_INT8."""
    dtype = array.type.dtype
    bits = 8 * dtype.itemsize
    if dtype.kind == "f":
        return "FLOAT" if bits == 32 else "HALF_FLOAT"
    if array.normalized:
        return f"SNORM_INT{bits}" if dtype.kind == "i" else f"UNORM_INT{bits}"
    return f"SIGNED_INT{bits}" if dtype.kind == "i" else f"UNSIGNED_INT{bits}"
