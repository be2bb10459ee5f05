"""Launch a point once and measure nothing, in a process that a tool such as Oclgrind watches."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

from runner.backends.base import DeviceError, Memory, Queue
from runner.manifest.formula import Undefined
from runner.manifest.manifest import Manifest
from runner.measure.buffer_cache import BufferCache
from runner.measure.builds import Build, BuildCache
from runner.measure.calls.executable import CallCompiler, CallSession
from runner.measure.inputs import make_inputs
from runner.process.watchdog import Watchdog
from runner.results.point import Point
from runner.results.result import Result, Status
from runner.workload.outcome import PointAborted
from runner.workload.resolved_point import ResolvedPoint, resolve_point
from runner.workload.workload import Workload


class SingleLauncher:
    """Builds and launches points on one device. The object that a child process serves owns it.

    Its buffers have no guard zones, so that the tool sees every access outside a buffer.
    """

    def __init__(
        self,
        session: CallSession,
        translate_errors: Callable[[], AbstractContextManager[None]],
        watchdog: Watchdog,
        timeout_s: float,
    ) -> None:
        self._queue = session.queue
        self._translate_errors = translate_errors
        self._watchdog = watchdog
        self._timeout_s = timeout_s
        self._builds = BuildCache(CallCompiler(session), watchdog, timeout_s, {})

    def launch(self, manifest: Manifest, point: Point, seed: int) -> tuple[Result, bool]:
        """Return the point's result, which has no times, and whether its manifest was at fault."""
        resolved = resolve_point(point, manifest, self._queue.device)
        blank = resolved.blank_result(0, seed)
        try:
            with self._translate_errors():
                workload, build = self._builds.prepare(with_pageable_memory(resolved), 0)
                launch_once(self._queue, workload, build, seed, self._watchdog, self._timeout_s)
        except PointAborted as aborted:
            result = replace(blank, status=aborted.status, reason=aborted.reason)
            return result, aborted.manifest_at_fault
        except Undefined as error:
            return replace(blank, status=Status.SKIPPED, reason=str(error)), False
        except DeviceError as error:
            return replace(blank, status=Status.LAUNCH_FAILED, reason=str(error)), False
        return blank, False


def launch_once(
    queue: Queue, workload: Workload, build: Build, seed: int, watchdog: Watchdog, timeout_s: float
) -> None:
    """Allocate the point's buffers, upload its inputs, launch it and wait."""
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
    watchdog.expect("launch", timeout_s)
    launch = build.executable.bind(workload, memory)
    launch.enqueue()
    queue.wait()


def with_pageable_memory(resolved: ResolvedPoint) -> ResolvedPoint:
    return replace(resolved, point=replace(resolved.point, host_memory="pageable"))
