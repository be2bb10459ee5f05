"""How every back end sizes and times the probes of a device's ceilings.

The probes read the host's clock, so they also work on a device whose event clock is faulty.
"""

from collections.abc import Callable
from functools import partial
from time import perf_counter

from runner import units
from runner.backends.base import Memory, Queue
from runner.results.device import Device
from runner.workload.memory import free_host_bytes

SPAN_S = 0.015  # A timed run lasts about this long, which makes the host's latency negligible.
TRIES = 4
# One iteration of a multiply-add probe runs 12 chains of 16 steps, and each step is 2 flops.
FLOPS_PER_ITERATION = 12 * 16 * 2
# Each memory probe moves this many times the size of one buffer.
MEMORY_PASSES = {"memory_copy": 2, "memory_read": 1, "memory_update": 2, "memory_add": 3}
_TRANSFER_BYTES = 64 * 2**20


def best_rate(queue: Queue, enqueue: Callable[[int], object]) -> float:
    """Return the best rate in units of work per second. `enqueue(n)` enqueues n units."""

    def timed(count: int) -> float:
        queue.wait()
        started = perf_counter()
        _pending = enqueue(count)
        queue.wait()
        return perf_counter() - started

    count = 1
    timed(count)  # The first run includes JIT compilation, so its time is not used.
    while (span_s := timed(count)) < SPAN_S / 2:
        count *= min(8, round(SPAN_S / span_s))
    return count / min(span_s, *(timed(count) for _ in range(TRIES)))


def calls_per_s(queue: Queue, enqueue: Callable[[], object]) -> float:
    """Return how many times a second the device can run the command that `enqueue` adds."""
    return best_rate(queue, lambda count: [enqueue() for _ in range(count)])


def memory_buffers(queue: Queue) -> tuple[int, tuple[Memory, Memory]]:
    """Allocate the two buffers of the memory probes. Return the size of one, and the buffers."""
    device = queue.device
    wanted = (4 if device.kind == "cpu" else 8) * device.cache_bytes
    nbytes = min(wanted, device.max_buffer_bytes, device.global_bytes // 4) // 2**16 * 2**16
    # The buffers do not shrink to fit the host, because smaller ones would measure the cache.
    require_room(device, 2 * nbytes)
    return nbytes, (queue.allocate(nbytes), queue.allocate(nbytes))


def transfer_gbps(queue: Queue) -> tuple[float, float]:
    """Measure the bandwidth from pinned host memory to the device, and then back."""
    nbytes = min(_TRANSFER_BYTES, queue.device.max_buffer_bytes)
    require_room(queue.device, nbytes, host_bytes=nbytes)
    buffer, memory = queue.allocate(nbytes), queue.host_memory(nbytes, pinned=True)
    up = calls_per_s(queue, partial(queue.upload, buffer, memory))
    down = calls_per_s(queue, partial(queue.download, memory, buffer))
    return up * nbytes / 1e9, down * nbytes / 1e9


def require_room(device: Device, device_bytes: int, host_bytes: int = 0) -> None:
    """Raise MemoryError if the host has too little free memory for a probe's buffers.

    This must be checked in advance. Linux kills a process that exceeds the limit of its control
    group, and the allocation itself reports no error.
    """
    needed = host_bytes + (device_bytes if device.shares_host_memory else 0)
    if needed and needed > (free := free_host_bytes()):
        raise MemoryError(
            f"it needs {units.memory(needed)} of host memory, and {units.memory(free)} is free"
        )
