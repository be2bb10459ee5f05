"""What the worker process serves. It alone loads a driver."""

from runner.errors import UserError
from runner.manifest.model import Manifest
from runner.measure.bench import Bench
from runner.measure.ceilings import CeilingKeeper
from runner.measure.options import Failures, Options, Outcome
from runner.measure.rig import Rig
from runner.opencl.discovery import discover
from runner.opencl.program import BuildError
from runner.opencl.queue import DriverError
from runner.results.device import Ceilings, Device
from runner.results.point import Point
from runner.watchdog import Watchdog


class Worker:
    """Call `open`, then `prepare`, then `measure`."""

    _rig: Rig
    _bench: Bench

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog

    def devices(self) -> list[Device]:
        return [device for device, _ in discover().values()]

    def open(self, device_id: str) -> None:
        try:
            self._rig = Rig(device_id, self._watchdog)
        except (BuildError, DriverError) as error:
            raise UserError(str(error)) from None

    def ceilings(self, fatal: Failures | None = None) -> Ceilings:
        return CeilingKeeper(self._rig, fatal).ceilings

    def prepare(
        self, manifests: dict[str, Manifest], options: Options, fatal: Failures
    ) -> Ceilings:
        self._bench = Bench(self._rig, manifests, options, fatal)
        return self._bench.keeper.ceilings

    def measure(self, point: Point, round_: int) -> Outcome:
        return self._bench.measure(point, round_)
