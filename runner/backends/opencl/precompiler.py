"""Compile a point's source ahead of the worker, so that the driver's own cache has it.

The worker cannot simply be given the binary: a program from a binary has no argument info. NVIDIA's
driver and PoCL keep their builds in a folder that all processes share.
"""

import time
from contextlib import suppress
from typing import NoReturn

import pyopencl as cl

from runner.backends.opencl.executable import Compiler
from runner.backends.opencl.program import Program
from runner.backends.opencl.queue import Queue
from runner.results.device import Device
from runner.workload.outcome import PointAborted
from runner.workload.workload import Workload


class _NeedsDevice(Exception):
    """A check of the build has to run a kernel, which only the worker may do."""


class _ContextOnly(Queue):
    """A context with no command queue, through which nothing can be run on the device."""

    def __init__(self, device: Device, handle: cl.Device) -> None:
        self.device = device
        self.handle = handle
        self.context = cl.Context([handle])

    def allocate(self, nbytes: int) -> NoReturn:
        raise _NeedsDevice


class Precompiler(Compiler):
    """Takes the worker's steps of a build until one needs the device.

    It implements `base.Precompiler`. Those steps save the log that NVIDIA's driver leaves out of a
    cached build, and compile the first question about a typedef or a struct.
    """

    def __init__(self, device: Device, handle: cl.Device) -> None:
        super().__init__(_ContextOnly(device, handle))
        self._build_s: float | None = None

    def precompile(self, workload: Workload) -> float | None:
        self._build_s = None
        with suppress(PointAborted, _NeedsDevice):
            self.build(workload)
        return self._build_s

    def _compile(self, workload: Workload, appendix: str = "", prefix: str = "") -> Program:
        started = time.perf_counter()
        program = super()._compile(workload, appendix, prefix)
        self._build_s = self._build_s or time.perf_counter() - started  # The rest are checks.
        return program
