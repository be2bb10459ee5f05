"""The worker of the verb `check`. It runs under Oclgrind, and launches each point once."""

from dataclasses import replace
from functools import cached_property

from runner.backends.opencl.devices import discover
from runner.backends.opencl.executable import Compiler
from runner.backends.opencl.queue import DriverError, Memory, Queue
from runner.errors import UserError
from runner.manifest.formula import Undefined
from runner.manifest.manifest import Manifest
from runner.measure.buffer_cache import BufferCache
from runner.measure.builds import BuildCache
from runner.measure.inputs import make_inputs
from runner.process.watchdog import Watchdog
from runner.results.device import Device
from runner.results.point import Point
from runner.results.result import Result, Status
from runner.workload.outcome import PointAborted
from runner.workload.resolved_point import resolve_point


class Simulator:
    """Launches points on Oclgrind's simulated device, in a child process of `check`.

    Its buffers have no guard zones, so that Oclgrind sees every access outside a buffer.
    """

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._builds: BuildCache | None = None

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
        queue = self._queue
        self._builds = self._builds or BuildCache(Compiler(queue), self._watchdog, timeout_s, {})
        requested = resolve_point(point, manifest, queue.device)
        blank = requested.blank_result(0, seed)
        resolved = replace(requested, point=replace(point, host_memory="pageable"))
        try:
            workload, build = self._builds.prepare(resolved, guard_overhead=0)
            inputs = make_inputs(workload, BufferCache(queue, seed), seed)
            memory: dict[str, Memory] = {}
            for array in workload.arrays:
                name = array.name
                if array.image:
                    memory[name] = queue.create_image(array)
                else:
                    memory[name] = buffer = queue.allocate(array.nbytes)
                    queue.fill(buffer, 0, array.nbytes)
                if name in inputs:
                    queue.upload(memory[name], inputs[name]).wait()
            self._watchdog.expect("launch", timeout_s)
            build.executable.bind(workload, memory).enqueue()
            queue.wait()
        except PointAborted as aborted:
            return replace(
                blank, status=aborted.status, reason=aborted.reason
            ), aborted.manifest_at_fault
        except Undefined as error:
            return replace(blank, status=Status.SKIPPED, reason=str(error)), False
        except DriverError as error:
            return replace(blank, status=Status.LAUNCH_FAILED, reason=str(error)), False
        return blank, False
