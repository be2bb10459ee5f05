"""The object that the parent process calls in a worker process.

Importing this module loads no driver. Creating a `Worker` does.
"""

import time
from contextlib import nullcontext
from dataclasses import replace

from runner.backends import load_backend
from runner.backends.base import DeviceError
from runner.errors import UserError
from runner.manifest.manifest import Manifest
from runner.measure.ceilings import CeilingCache
from runner.measure.point import PointRunner
from runner.measure.session import DeviceSession
from runner.process.watchdog import Watchdog
from runner.results.device import Ceilings, Device, backend_of
from runner.results.point import Point
from runner.workload.outcome import (
    FatalSteps,
    Outcome,
    PointAborted,
    RunningBuilders,
    WorkerOptions,
)
from runner.workload.resolved_point import resolve_point


class Worker:
    """Owns one device in a child process, so that a crash or a hang ends only that process.

    To measure points, call `open`, then `prepare`, and then `measure` for each point. A variant may
    need another back end than the one that listed the device. That one opens at its first point.
    """

    _session: DeviceSession
    _point_runners: dict[str, PointRunner]  # The keys are the names of back ends.

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        load_backend()  # A worker that starts early has then done most of its imports.

    def devices(self, backend_name: str = "opencl") -> list[Device]:
        backend = load_backend(backend_name)
        try:
            return backend.devices()
        except DeviceError as error:
            raise UserError(str(error)) from None

    def open(self, device_id: str) -> None:
        """Open a device, and raise UserError if it cannot build and run a test kernel."""
        backend = load_backend(backend_of(device_id))
        try:
            with backend.translate_errors():
                self._session = DeviceSession(backend, device_id, self._watchdog)
        except DeviceError as error:
            raise UserError(str(error)) from None

    def ceilings(self, fatal: FatalSteps | None = None) -> Ceilings:
        """Return the open device's ceilings. The probes named in `fatal` are not run."""
        return CeilingCache(self._session, fatal).ceilings

    def matrix_ceilings(self, fatal: FatalSteps | None = None) -> Ceilings:
        """Return the ceilings with those of the tensor cores. Raise UserError without CUDA."""
        try:
            session = self._session.through("cuda")
        except PointAborted as skipped:
            raise UserError(skipped.reason) from None
        return CeilingCache(session, fatal).with_matrix_units()

    def prepare(
        self, manifests: dict[str, Manifest], options: WorkerOptions, fatal: FatalSteps
    ) -> Ceilings:
        """Get ready to measure a sweep's points, and return the device's ceilings.

        `fatal` holds the builds and probes that ended an earlier worker. They are not run again.
        """
        self._manifests, self._options, self._fatal = manifests, options, fatal
        first = PointRunner(self._session, manifests, options, fatal)
        self._point_runners = {self._session.device.backend: first}
        return first.ceiling_cache.ceilings

    def has_energy_counter(self) -> bool:
        return self._session.monitor.sensors.energy_j() is not None

    def measure(
        self,
        point: Point,
        round_: int,
        following: Point | None = None,
        builders: RunningBuilders | None = None,
    ) -> Outcome:
        """Measure one point. `following` is the point that is likely to come next."""
        device, manifest = self._session.device, self._manifests[point.manifest_key]
        try:
            runner = self._runner_for(
                manifest.variant(point.variant, device.kind).spec.backend_name
            )
        except PointAborted as skipped:
            blank = resolve_point(point, manifest, device).blank_result(round_, self._options.seed)
            return Outcome(
                replace(
                    blank, status=skipped.status, reason=skipped.reason, finished_at=time.time()
                )
            )
        with self._session.beside(builders) if builders else nullcontext():
            return runner.measure(point, round_, following)

    def _runner_for(self, backend_name: str) -> PointRunner:
        if backend_name not in self._point_runners:
            session, (first,) = self._session.through(backend_name), self._point_runners.values()
            # The ceilings are the card's, so they are not probed again through this back end.
            options = replace(self._options, uncached_ceilings=first.ceiling_cache.ceilings)
            second = PointRunner(session, self._manifests, options, self._fatal)
            first.neighbour, second.neighbour = second, first
            self._point_runners[backend_name] = second
        return self._point_runners[backend_name]
