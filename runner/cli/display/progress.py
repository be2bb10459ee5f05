"""Show a running sweep's progress: as a bar on a terminal, and as plain lines in a pipe."""

import time
from collections import Counter
from typing import Self

from rich.progress import BarColumn, TaskProgressColumn, TextColumn
from rich.progress import Progress as Bar

from runner import units
from runner.cli.display.terminal import Terminal
from runner.plan.plan import Plan
from runner.results.device import Device
from runner.results.folder import SweepFolder
from runner.results.naming import reason_kind, size_text, title
from runner.results.point import Point
from runner.results.rates import rates
from runner.results.result import Result, Status
from runner.sweep.progress import Progress, ProgressListener

REDRAW_S = 0.1
# In a pipe, the first `FIRST_LINES` results each get a line. After that, lines are at least this
# far apart.
LINE_EVERY_S = 10.0
FIRST_LINES = 3
SAME_FAILURE_SHOWN = 3
LONG_SWEEP_S = 30 * 60
ESTIMATE_TRUSTED_AFTER_S = 20.0


class ProgressDisplay(ProgressListener):
    """Prints the progress of one sweep. Use it in a `with` block, which removes the bar at exit."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        terminal.ignore_write_errors()
        # `auto_refresh` is off, because its thread would use the CPU during timed launches.
        text = TextColumn("{task.description}", markup=False)
        columns = BarColumn(24), TaskProgressColumn(), text
        self._bar = Bar(*columns, console=terminal.console, auto_refresh=False, transient=True)
        self._task = self._bar.add_task("", total=1)
        self._state = self._tasks = ""
        self._devices = 0
        self._drawn_at = self._printed_at = 0.0
        self._measured = 0
        self._failures: Counter[tuple[str, ...]] = Counter()
        self._budget_s: float | None = None
        self._swept_axes: list[str] = []
        self._warned = False
        self._last_was_slow = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def started(self, plan: Plan, devices: list[Device], folder: SweepFolder, done: int) -> None:
        self._budget_s, self._swept_axes = plan.settings.budget_s, plan.swept_params
        if len(devices) > 1:
            self._swept_axes.append("device")
        for device in devices:
            name = f"{device.id}: {device.label}" if len(devices) > 1 else device.label
            self._terminal.say(f"{name}, driver {device.driver}", "bold", "Device  ")
        parts = [f"{plan.name}: {plan.describe()}"]
        if done and plan.searched:  # A search measures its leaders several times.
            parts.append(f"{units.counted(done, 'result')} so far")
        elif done:
            parts.append(f"{done} already measured")
        parts += [f"budget {units.exact_duration(self._budget_s)}"] if self._budget_s else []
        self._terminal.say(", ".join(parts), "bold", "Sweep   ")
        if self._terminal.interactive:
            self._bar.start()
            self._draw("starting", force=True)

    def submitted(self, tasks: str) -> None:
        self._terminal.say(tasks, "bold", "Launch  ")
        self._printed_at = time.monotonic()

    def waiting(self, tasks: str) -> None:
        self._draw(tasks, force=True)
        quiet_s = time.monotonic() - self._printed_at
        if not self._terminal.interactive and tasks != self._tasks and quiet_s > LINE_EVERY_S:
            self._terminal.say(f"[{self._state or 'waiting'}] {tasks}")
            self._tasks, self._printed_at = tasks, time.monotonic()

    def joined(self, device: Device, first: Result) -> None:
        facts = f"{units.counted(device.compute_units, 'compute unit')}, driver {device.driver}"
        text = f"{device.id}: {device.label}, {facts}, first on {first.host}"
        self._terminal.say(text, "bold", "Device  ")
        self._devices += 1
        if self._devices == 2:
            self._swept_axes.append("device")

    def measuring(self, point: Point) -> None:
        self._draw(f"{point.kernel} {size_text(point.shape)}", force=self._last_was_slow)

    def measured(self, result: Result, progress: Progress) -> None:
        self._measured += 1
        self._last_was_slow = time.monotonic() - self._drawn_at > REDRAW_S
        left_s = progress.time_left_s(self._budget_s)
        # The first point is small, so an estimate from it alone would be far off.
        is_early = progress.elapsed_s <= 1 or self._measured == 1
        can_estimate = progress.is_reliable and not is_early and left_s >= 1
        estimate = f", about {units.duration(left_s)} left" if can_estimate else ""
        self._state = f"{progress.done}/{progress.total}{estimate}"
        self._bar.update(self._task, completed=progress.elapsed_s / (progress.elapsed_s + left_s))
        if result.status.failed:
            self._show_failure(result)
        elif self._line_is_due(progress):
            name = title(result, self._swept_axes)
            self._terminal.say(f"[{self._state}] {name}: {_outcome(result)}")
            self._printed_at = time.monotonic()
        self._warn_if_long(progress)

    def printed(self, text: str) -> None:
        self._terminal.say(text)

    def logging(self) -> None:
        self._draw("logging to MLflow", force=True)
        self._last_was_slow = True

    def notice(self, text: str) -> None:
        self._terminal.notice(text)

    def _line_is_due(self, progress: Progress) -> bool:
        if self._terminal.interactive:
            return self._measured == 1 and progress.remaining_s > LINE_EVERY_S
        return self._measured <= FIRST_LINES or time.monotonic() - self._printed_at > LINE_EVERY_S

    def _draw(self, doing: str, force: bool) -> None:
        if self._terminal.interactive and (force or time.monotonic() - self._drawn_at > REDRAW_S):
            self._bar.update(self._task, description=f"{self._state}  {doing}", refresh=True)
            self._drawn_at = time.monotonic()

    def _show_failure(self, result: Result) -> None:
        """Print a failure. Repeats of it are shortened, and after a few they are not printed."""
        kind = reason_kind(result)
        self._failures[kind] += 1
        seen = self._failures[kind]
        if seen <= SAME_FAILURE_SHOWN:
            reason = result.reason if seen == 1 else result.reason.splitlines()[0].rstrip(":")
            more = " (More like this are counted at the end.)" if seen == SAME_FAILURE_SHOWN else ""
            text = f"{title(result, self._swept_axes)}: {reason}{more}"
            self._terminal.say(text, "bold red", f"{result.status}  ")

    def _warn_if_long(self, progress: Progress) -> None:
        """Warn once if a sweep that has no budget will take very long."""
        if self._warned or self._budget_s:
            return
        is_trusted = progress.is_reliable and progress.elapsed_s > ESTIMATE_TRUSTED_AFTER_S
        if progress.least_s > LONG_SWEEP_S:
            estimate = f"at least {units.duration(progress.least_s)}, even at this device's peak"
        elif is_trusted and progress.remaining_s > LONG_SWEEP_S:
            estimate = f"about {units.duration(progress.remaining_s)}"
        else:
            return
        self._warned = True
        self.notice(
            f"This sweep will take {estimate}. Add budget=10m for a coarser curve, or give the "
            "range a step, as in 'size=range(128,8193,512)'. Ctrl-C keeps what is measured."
        )


def _outcome(result: Result) -> str:
    if result.status is not Status.OK:
        return f"{result.status}. {result.reason}"
    derived = rates(result)
    gflops, gbps = derived.gflops, derived.gbps
    rate = f"{units.figure(gflops)} GFLOPS" if gflops else f"{units.figure(gbps or 0)} GB/s"
    return f"{units.seconds(result.time_s or 0)}, {rate}{'' if result.verified else ', unverified'}"
