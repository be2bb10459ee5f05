"""What the worker process serves. It alone loads a driver."""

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
from runner.workload.outcome import Failures, Outcome, WorkerOptions


class Worker:
    """Call `open`, then `prepare`, then `measure`."""

    _session: DeviceSession
    _point_runner: PointRunner

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._backend = load_backend()

    def devices(self) -> list[Device]:
        return self._backend.devices()

    def open(self, device_id: str) -> None:
        try:
            with self._backend.translate_errors():
                self._session = DeviceSession(self._backend, device_id, self._watchdog)
        except DeviceError as error:
            raise UserError(str(error)) from None

    def ceilings(self, fatal: Failures | None = None) -> Ceilings:
        return CeilingCache(self._session, fatal).ceilings

    def prepare(
        self, manifests: dict[str, Manifest], options: WorkerOptions, fatal: Failures
    ) -> Ceilings:
        self._point_runner = PointRunner(self._session, manifests, options, fatal)
        return self._point_runner.ceiling_cache.ceilings

    def measure(self, point: Point, round_: int) -> Outcome:
        return self._point_runner.measure(point, round_)
