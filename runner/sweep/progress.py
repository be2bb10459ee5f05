"""What a running sweep tells whoever shows it. This base class shows nothing."""

from dataclasses import dataclass

from runner.plan.plan import Plan
from runner.results.device import Device
from runner.results.folder import SweepFolder
from runner.results.point import Point
from runner.results.result import Result


@dataclass(frozen=True)
class Progress:
    done: int
    total: int
    elapsed_s: float
    remaining_s: float  # an estimate, whatever the budget
    least_s: float  # what the rest needs even at the device's ceilings


class ProgressListener:
    """Called between points only, so that showing takes no core from a timed launch."""

    def started(self, plan: Plan, devices: list[Device], folder: SweepFolder, done: int) -> None:
        pass

    def submitted(self, tasks: str) -> None:
        """A launcher has taken them."""

    def waiting(self, tasks: str) -> None:
        """How they stand, every second or so."""

    def joined(self, device: Device, first: Result) -> None:
        """A task's result is the first from a device like this one."""

    def measuring(self, point: Point) -> None:
        pass

    def measured(self, result: Result, progress: Progress) -> None:
        pass

    def printed(self, text: str) -> None:
        """What an experiment's `answer` function has printed."""

    def logging(self) -> None:
        """The sweep waits for MLflow."""

    def notice(self, text: str) -> None:
        pass
