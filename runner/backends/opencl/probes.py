"""Measure an OpenCL device's ceilings with the kernels in `probes.cl`."""

from functools import cached_property, partial

import numpy as np

from runner.backends import probing
from runner.backends.base import DeviceError
from runner.backends.opencl.program import Kernel, Program, build_packaged
from runner.backends.opencl.queue import Queue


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
        probing.require_room(self._device, 2 * items * 64)
        source, target = self._queue.allocate(items * 64), self._queue.allocate(items * 64)
        # These bytes are ordinary finite numbers, whether they are read as floats or as doubles.
        self._queue.fill(source, 0x3F3F, items * 64)

        def run(kernel: Kernel, iterations: int) -> object:
            kernel.bind(source, target, np.float32(0.5), np.int32(iterations))
            return kernel.launch([items], self._local_size(kernel))

        prefix = f"multiply_add_{scalar}"
        return max(
            probing.best_rate(self._queue, partial(run, self._program.kernel(name)))
            * (items * int(name.removeprefix(prefix) or 1) * probing.FLOPS_PER_ITERATION / 1e9)
            for name in self._program.kernel_names()
            if name.startswith(prefix)
        )

    def matrix_gflops(self, scalar: str) -> float:
        raise DeviceError("OpenCL has no portable instructions for matrix units")

    def memory_gbps(self) -> float:
        nbytes, buffers = probing.memory_buffers(self._queue)
        items = nbytes // (64 if self._on_cpu else 16)
        rates = []
        for name, passes in probing.MEMORY_PASSES.items():
            kernel = self._program.kernel(name).bind(*buffers)
            local_size = None if self._on_cpu else self._local_size(kernel)
            launch = partial(kernel.launch, [items], local_size)
            rates.append(probing.calls_per_s(self._queue, launch) * passes * nbytes / 1e9)
        return max(rates)

    def transfer_gbps(self) -> tuple[float, float]:
        return probing.transfer_gbps(self._queue)

    def _local_size(self, kernel: Kernel) -> list[int]:
        """Choose a work-group size within the kernel's own limit, which can be below the device's.

        The size is a power of two, so it divides the global size of every probe.
        """
        return [_power_of_two_within(min(self._group, kernel.stated_max_work_group))]


def _power_of_two_within(limit: int) -> int:
    return 1 << (limit.bit_length() - 1)
