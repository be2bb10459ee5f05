"""The events that a running sweep reports, for example to the progress display in a terminal."""

from dataclasses import dataclass

from runner.plan.plan import Plan
from runner.results.device import Device
from runner.results.folder import SweepFolder
from runner.results.point import Point
from runner.results.result import Result


@dataclass(frozen=True)
class Progress:
    """How far a sweep has come. `done` and `total` count results: one per point and round."""

    done: int
    total: int
    elapsed_s: float
    remaining_s: float  # The estimated time for all remaining points, ignoring the budget.
    least_s: float  # The time that the remaining points would take at the device's ceilings.


class ProgressListener:
    """Receives a sweep's events. This base class ignores them all.

    The methods are called only between points, so that drawing a display does not compete with a
    timed launch for a CPU core.
    """

    def started(self, plan: Plan, devices: list[Device], folder: SweepFolder, done: int) -> None:
        """Measuring begins. `done` is the number of results that a resumed sweep already has."""

    def submitted(self, tasks: str) -> None:
        """The cluster has accepted the sweep's tasks. `tasks` describes them for the user."""

    def waiting(self, tasks: str) -> None:
        """Called about once a second with the state of the cluster's tasks, such as "2 running"."""

    def joined(self, device: Device, first: Result) -> None:
        """A cluster task has delivered the sweep's first result from this model of device."""

    def measuring(self, point: Point) -> None:
        """This point is about to be sent to a worker."""

    def measured(self, result: Result, progress: Progress) -> None:
        """This result is now in the journal."""

    def printed(self, text: str) -> None:
        """An experiment's `answer` function has printed this text."""

    def logging(self) -> None:
        """The sweep is now waiting for results to be logged to MLflow."""

    def notice(self, text: str) -> None:
        """The user should see this warning or hint."""


class NoticeCollector(ProgressListener):
    """A listener that keeps the notices in a list, and ignores every other event."""

    def __init__(self) -> None:
        self.notices: list[str] = []

    def notice(self, text: str) -> None:
        self.notices.append(text)
