"""Measure an OpenCL device's ceilings with the kernels in `probes.cl`.

The probes read the host's clock, so they also work on a device whose event clock is faulty.
"""

from collections.abc import Callable
from functools import cached_property, partial
from time import perf_counter

import numpy as np

from runner import units
from runner.backends.opencl.program import Kernel, Program, build_packaged
from runner.backends.opencl.queue import Queue
from runner.workload.memory import free_host_bytes

SPAN_S = 0.015  # A timed run lasts about this long, which makes the host's latency negligible.
TRIES = 4
# One iteration of a multiply-add probe runs 12 chains of 16 steps, and each step is 2 flops.
_FLOPS_PER_ITERATION = 12 * 16 * 2
# Each memory probe moves this many times the size of one buffer.
_MEMORY_PASSES = {"memory_copy": 2, "memory_read": 1, "memory_update": 2, "memory_add": 3}
_TRANSFER_BYTES = 64 * 2**20


class Probes:
    """The ceiling benchmarks for one OpenCL device. It implements `base.Probes`."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._device = device = queue.device
        self._on_cpu = device.kind == "cpu"
        self._group = _power_of_two_within(min(64 if self._on_cpu else 256, device.max_work_group))

    @cached_property
    def _program(self) -> Program:
        return build_packaged(self._queue, "probes.cl")

    def gflops(self, scalar: str) -> float:
        items = self._device.compute_units * self._group * (8 if self._on_cpu else 64)
        self._require_room(2 * items * 64)
        source, target = self._queue.allocate(items * 64), self._queue.allocate(items * 64)
        # These bytes are ordinary finite numbers, whether they are read as floats or as doubles.
        self._queue.fill(source, 0x3F3F, items * 64)

        def run(kernel: Kernel, iterations: int) -> object:
            kernel.bind(source, target, np.float32(0.5), np.int32(iterations))
            return kernel.launch([items], self._local_size(kernel))

        prefix = f"multiply_add_{scalar}"
        return max(
            self._rate(partial(run, self._program.kernel(name)))
            * (items * int(name.removeprefix(prefix) or 1) * _FLOPS_PER_ITERATION / 1e9)
            for name in self._program.kernel_names()
            if name.startswith(prefix)
        )

    def memory_gbps(self) -> float:
        device = self._device
        wanted = (4 if self._on_cpu else 8) * device.cache_bytes
        nbytes = min(wanted, device.max_buffer_bytes, device.global_bytes // 4) // 2**16 * 2**16
        # The buffers do not shrink to fit the host, because smaller ones would measure the cache.
        self._require_room(2 * nbytes)
        buffers = self._queue.allocate(nbytes), self._queue.allocate(nbytes)
        items = nbytes // (64 if self._on_cpu else 16)
        rates = []
        for name, passes in _MEMORY_PASSES.items():
            kernel = self._program.kernel(name).bind(*buffers)
            local_size = None if self._on_cpu else self._local_size(kernel)
            launch = partial(kernel.launch, [items], local_size)
            rates.append(self._calls_per_s(launch) * passes * nbytes / 1e9)
        return max(rates)

    def transfer_gbps(self) -> tuple[float, float]:
        """Measure the bandwidth from pinned host memory to the device, and then back."""
        nbytes = min(_TRANSFER_BYTES, self._device.max_buffer_bytes)
        self._require_room(nbytes, host_bytes=nbytes)
        buffer, memory = self._queue.allocate(nbytes), self._queue.host_memory(nbytes, pinned=True)
        up = self._calls_per_s(partial(self._queue.upload, buffer, memory))
        down = self._calls_per_s(partial(self._queue.download, memory, buffer))
        return up * nbytes / 1e9, down * nbytes / 1e9

    def _local_size(self, kernel: Kernel) -> list[int]:
        """Choose a work-group size within the kernel's own limit, which can be below the device's.

        The size is a power of two, so it divides the global size of every probe.
        """
        return [_power_of_two_within(min(self._group, kernel.stated_max_work_group))]

    def _require_room(self, device_bytes: int, host_bytes: int = 0) -> None:
        """Raise MemoryError if the host has too little free memory for a probe's buffers.

        This must be checked in advance. Linux kills a process that exceeds the limit of its control
        group, and the allocation itself reports no error.
        """
        needed = host_bytes + (device_bytes if self._device.shares_host_memory else 0)
        if needed and needed > (free := free_host_bytes()):
            raise MemoryError(
                f"it needs {units.memory(needed)} of host memory, and {units.memory(free)} is free"
            )

    def _calls_per_s(self, enqueue: Callable[[], object]) -> float:
        """Return how many times a second the device can run the command that `enqueue` adds."""
        return self._rate(lambda count: [enqueue() for _ in range(count)])

    def _rate(self, enqueue: Callable[[int], object]) -> float:
        """Return the best rate in units of work per second. `enqueue(n)` enqueues n units."""

        def timed(count: int) -> float:
            self._queue.wait()
            started = perf_counter()
            _pending = enqueue(count)
            self._queue.wait()
            return perf_counter() - started

        count = 1
        timed(count)  # The first run includes JIT compilation, so its time is not used.
        while (span_s := timed(count)) < SPAN_S / 2:
            count *= min(8, round(SPAN_S / span_s))
        return count / min(span_s, *(timed(count) for _ in range(TRIES)))


def _power_of_two_within(limit: int) -> int:
    return 1 << (limit.bit_length() - 1)
