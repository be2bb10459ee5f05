"""The object that the parent process calls in a worker process.

Importing this module loads no driver. Creating a `Worker` does.
"""

from runner.backends import load_backend
from runner.backends.base import DeviceError
from runner.errors import UserError
from runner.manifest.manifest import Manifest
from runner.measure.ceilings import CeilingCache
from runner.measure.point import PointRunner
from runner.measure.session import DeviceSession
from runner.process.watchdog import Watchdog
from runner.results.device import Ceilings, Device
from runner.results.point import Point
from runner.workload.outcome import FatalSteps, Outcome, WorkerOptions


class Worker:
    """Owns one device in a child process, so that a crash or a hang ends only that process.

    To measure points, call `open`, then `prepare`, and then `measure` for each point.
    """

    _session: DeviceSession
    _point_runner: PointRunner

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._backend = load_backend()

    def devices(self) -> list[Device]:
        return self._backend.devices()

    def open(self, device_id: str) -> None:
        """Open a device, and raise UserError if it cannot build and run a test kernel."""
        try:
            with self._backend.translate_errors():
                self._session = DeviceSession(self._backend, device_id, self._watchdog)
        except DeviceError as error:
            raise UserError(str(error)) from None

    def ceilings(self, fatal: FatalSteps | None = None) -> Ceilings:
        """Return the open device's ceilings. The probes named in `fatal` are not run."""
        return CeilingCache(self._session, fatal).ceilings

    def prepare(
        self, manifests: dict[str, Manifest], options: WorkerOptions, fatal: FatalSteps
    ) -> Ceilings:
        """Get ready to measure a sweep's points, and return the device's ceilings.

        `fatal` holds the builds and probes that ended an earlier worker. They are not run again.
        """
        self._point_runner = PointRunner(self._session, manifests, options, fatal)
        return self._point_runner.ceiling_cache.ceilings

    def has_energy_counter(self) -> bool:
        return self._session.monitor.sensors.energy_j() is not None

    def measure(self, point: Point, round_: int) -> Outcome:
        return self._point_runner.measure(point, round_)
