"""The worker of `check` and `inspect` that runs under Oclgrind, and launches each point once."""

import os
import tempfile
from dataclasses import dataclass
from functools import cached_property

from runner.backends.opencl.backend import translate_errors
from runner.backends.opencl.devices import discover
from runner.backends.opencl.executable import Compiler, Executable
from runner.backends.opencl.host_code import HostCode
from runner.backends.opencl.program import kernel_from_binary
from runner.backends.opencl.queue import DriverError, Queue
from runner.check.oclgrind_counts import Count, read_counts, with_every_lane_counted
from runner.check.single_launch import SingleLauncher, launch_once, with_pageable_memory
from runner.errors import UserError
from runner.manifest.formula import Undefined
from runner.manifest.manifest import Manifest
from runner.manifest.validation import COUNT
from runner.measure.builds import BuildCache
from runner.process.watchdog import Watchdog
from runner.results.device import Device
from runner.results.point import Point
from runner.results.result import Result
from runner.workload.outcome import PointAborted
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import Workload, declared_work

_STDOUT = 1


class _CountingCompiler(Compiler):
    """Builds kernels whose vector arithmetic Oclgrind counts lane by lane."""

    def build(self, workload: Workload) -> Executable:
        built = super().build(workload)
        binary = with_every_lane_counted(built.generated_code())
        for entry, kernel in built.kernels.items():
            built.kernels[entry] = kernel_from_binary(self._queue, binary, kernel.name)
        return built


@dataclass(frozen=True)
class _Parts:
    """The parts of the simulated device that a call needs."""

    queue: Queue
    compiler: Compiler
    host_code: HostCode

    @classmethod
    def of(cls, queue: Queue) -> "_Parts":
        compiler = Compiler(queue)
        return cls(queue, compiler, HostCode(queue, compiler, queue.marker))


class Simulator:
    """Launches points on Oclgrind's simulated device, in a child process.

    One simulator serves either `launch` or `count`.
    """

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._launcher: SingleLauncher | None = None
        self._builds: BuildCache | None = None  # These are the builds of `count`.

    @cached_property
    def _queue(self) -> Queue:
        simulated = [pair for pair in discover().values() if "Oclgrind" in pair[0].platform]
        if not simulated:
            raise UserError("Oclgrind did not take over the OpenCL calls of pyopencl.")
        return Queue(*simulated[0])

    def device(self) -> Device:
        return self._queue.device

    def launch(
        self, manifest: Manifest, point: Point, seed: int, timeout_s: float
    ) -> tuple[Result, bool]:
        """Launch a point once. Return its result, and whether its manifest was at fault.

        The result has a status and no times. Oclgrind writes what it finds to its own log.
        """
        self._launcher = self._launcher or SingleLauncher(
            _Parts.of(self._queue), translate_errors, self._watchdog, timeout_s
        )
        return self._launcher.launch(manifest, point, seed)

    def count(
        self, manifest: Manifest, point: Point, device: Device, seed: int, timeout_s: float
    ) -> Count:
        """Launch a point as it is built for `device`, and count its work, or raise UserError.

        Oclgrind must have the option --inst-counts.
        """
        compiler = _CountingCompiler(self._queue)
        self._builds = self._builds or BuildCache(compiler, self._watchdog, timeout_s, {})
        resolved = with_pageable_memory(resolve_point(point, manifest, device))
        terminal = os.dup(_STDOUT)
        # Oclgrind prints a histogram to the standard output after each launch.
        with tempfile.TemporaryFile("w+", errors="replace") as printed:
            try:
                workload, build = self._builds.prepare(resolved, guard_overhead=0)
                declared = declared_work(
                    workload, {COUNT: 0} if resolved.variant.spec.counting else {}
                )
                os.dup2(printed.fileno(), _STDOUT)
                launch_once(self._queue, workload, build, seed, self._watchdog, timeout_s)
            except (PointAborted, Undefined, DriverError) as error:
                raise UserError(str(error)) from None
            finally:
                os.dup2(terminal, _STDOUT)
                os.close(terminal)
            printed.seek(0)
            moved = sum(one.nbytes * (one.is_input + one.is_output) for one in workload.arrays)
            return Count(read_counts(printed.read()), declared, moved)
