"""The events that a running sweep reports, for example to the progress display in a terminal."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from runner import units
from runner.analysis.findings.diagnosis import Diagnosed
from runner.analysis.summary import tally
from runner.plan.plan import Plan
from runner.results.device import Device
from runner.results.folder import SweepFolder
from runner.results.point import Point
from runner.results.result import Result

STATUS_EVERY_S = 0.25


@dataclass(frozen=True)
class Progress:
    """How far a sweep has come. `done` and `total` count results: one per point and round."""

    done: int
    total: int
    elapsed_s: float
    remaining_s: float  # The estimated time for all remaining points, ignoring the budget.
    least_s: float  # The time that the remaining points would take at the device's ceilings.
    is_reliable: bool = True  # False while `remaining_s` may be far off, and must not be shown.

    def time_left_s(self, budget_s: float | None) -> float:
        """Estimate when the sweep ends: with its last point, or with its budget."""
        if not budget_s:
            return self.remaining_s
        return max(0, min(self.remaining_s, budget_s - self.elapsed_s))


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
        """The sweep is waiting for other processes. `tasks` is their state, such as "2 running".

        A sweep on a cluster calls this about once a second.
        """

    def joined(self, device: Device, first: Result) -> None:
        """A cluster task has delivered the sweep's first result from this model of device."""

    def building(self, done: int, total: int) -> None:
        """Builder processes have finished `done` of the `total` builds for the next points."""
        self.waiting(f"building kernels, {done} of {total}")

    def measuring(self, point: Point) -> None:
        """This point is about to be sent to a worker."""

    def measured(self, result: Result, progress: Progress) -> None:
        """This result is now in the journal."""

    def printed(self, text: str) -> None:
        """An experiment's `answer` function has printed this text."""

    def diagnosed(self, plan: Plan, folder: SweepFolder, diagnosed: Diagnosed) -> None:
        """Measuring has ended, with these results. The report and MLflow are still to come."""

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


class StatusLine(NoticeCollector):
    """Sums up a sweep in one line, which `runner.run` shows in a terminal or in a notebook."""

    def __init__(self, show: Callable[[float, str], None]) -> None:
        """`show` takes the part of the sweep that is done, from 0 to 1, and the line."""
        super().__init__()
        self._show = show
        self._name, self._state, self._fraction = "", "", 0.0
        self._budget_s: float | None = None
        self._measured = self._failed = 0
        self._began = self._shown_at = time.monotonic()

    def started(self, plan: Plan, devices: list[Device], folder: SweepFolder, done: int) -> None:
        self._name, self._budget_s = f"{plan.name}: ", plan.settings.budget_s
        self._update(", ".join([plan.describe(), *(device.name for device in devices)]))

    def waiting(self, tasks: str) -> None:
        self._update(tasks)

    def measured(self, result: Result, progress: Progress) -> None:
        self._measured += 1
        self._failed += result.status.failed
        left_s = progress.time_left_s(self._budget_s)
        self._fraction = progress.elapsed_s / (progress.elapsed_s + left_s)
        parts = [f"{progress.done}/{progress.total}"]
        parts += [f"{self._failed} failed"] if self._failed else []
        # The first point is small, so an estimate from it alone would be far off.
        can_estimate = progress.is_reliable and self._measured > 1 and left_s >= 1
        parts += [f"about {units.duration(left_s)} left"] if can_estimate else []
        self._state = ", ".join(parts)
        if self._measured == 1 or time.monotonic() - self._shown_at > STATUS_EVERY_S:
            self._update()

    def logging(self) -> None:
        self._update("logging to MLflow")

    def notice(self, text: str) -> None:
        super().notice(text)
        self._update(text)

    def ended(self, results: Sequence[Result], folder: SweepFolder, interrupted: bool) -> None:
        """Show the line that stays in a notebook."""
        self._state, self._fraction = "", self._fraction if interrupted else 1.0
        elapsed = units.duration(time.monotonic() - self._began)
        ending = f", interrupted after {elapsed}" if interrupted else f" in {elapsed}"
        self._update(f"{tally(results) or 'no results'}{ending}. Folder: {folder.path}")

    def _update(self, doing: str = "") -> None:
        self._show(self._fraction, self._name + ", ".join(filter(None, (self._state, doing))))
        self._shown_at = time.monotonic()
