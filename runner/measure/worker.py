"""What the worker process serves. It alone loads a driver."""

from runner.backends.opencl.context import DriverError
from runner.backends.opencl.devices import discover
from runner.backends.opencl.program import BuildError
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

    def devices(self) -> list[Device]:
        return [device for device, _ in discover().values()]

    def open(self, device_id: str) -> None:
        try:
            self._session = DeviceSession(device_id, self._watchdog)
        except (BuildError, DriverError) as error:
            raise UserError(str(error)) from None

    def ceilings(self, fatal: Failures | None = None) -> Ceilings:
        return CeilingCache(self._session, fatal).ceilings

    def prepare(
        self, manifests: dict[str, Manifest], options: WorkerOptions, fatal: Failures
    ) -> Ceilings:
        self._point_runner = PointRunner(self._session, manifests, options, fatal)
        return self._point_runner.keeper.ceilings

    def measure(self, point: Point, round_: int) -> Outcome:
        return self._point_runner.measure(point, round_)
