"""One device's context and its in-order queue. Nothing here waits unless its name says so.

2-D images and their samplers.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from runner.results.device import Device

Buffer: TypeAlias = cl.Buffer
Memory: TypeAlias = cl.Buffer | cl.Image
Event: TypeAlias = cl.Event
DriverError: TypeAlias = cl.Error
Bytes: TypeAlias = NDArray[np.uint8]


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


Image: TypeAlias = cl.Image

_ORDERS = {1: "R", 2: "RG", 4: "RGBA"}


def create_image(
    context: cl.Context,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    channels: int,
    normalized: bool,
) -> Image | None:
    """An image of [height, width] pixels, or None if the device lacks the format."""
    bits = 8 * dtype.itemsize
    if dtype.kind == "f":
        name = "FLOAT" if bits == 32 else "HALF_FLOAT"
    elif normalized:
        name = f"{'S' if dtype.kind == 'i' else 'U'}NORM_INT{bits}"
    else:
        name = f"{'' if dtype.kind == 'i' else 'UN'}SIGNED_INT{bits}"
    wanted = cl.ImageFormat(
        getattr(cl.channel_order, _ORDERS[channels]), getattr(cl.channel_type, name)
    )
    flags = cl.mem_flags.READ_WRITE
    if wanted not in cl.get_supported_image_formats(context, flags, cl.mem_object_type.IMAGE2D):
        return None
    return cl.create_image(context, flags, wanted, shape[::-1])


def create_sampler(
    context: cl.Context, normalized: bool, addressing: str, filter_: str
) -> cl.Sampler:
    mode = getattr(cl.addressing_mode, addressing.upper())
    return cl.Sampler(context, normalized, mode, getattr(cl.filter_mode, filter_.upper()))
