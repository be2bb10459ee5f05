"""Show a running sweep: a bar on a terminal, plain lines in a pipe."""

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
LINE_EVERY_S = 10.0  # in a pipe, after the first few results
FIRST_LINES = 3
SAME_FAILURE_SHOWN = 3
LONG_SWEEP_S = 30 * 60
ESTIMATE_TRUSTED_AFTER_S = 20.0


class Display(ProgressListener):
    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        terminal.outlive_output()
        # No refresh thread: it would run during timed launches.
        self._bar = Bar(
            *(BarColumn(24), TaskProgressColumn(), TextColumn("{task.description}", markup=False)),
            console=terminal.console,
            auto_refresh=False,
            transient=True,
        )
        self._task = self._bar.add_task("", total=1)
        self._state = self._tasks = ""
        self._devices = 0
        self._drawn = self._printed = 0.0
        self._measured = 0
        self._failures: Counter[tuple[str, ...]] = Counter()
        self._budget_s: float | None = None
        self._swept_params: list[str] = []
        self._warned = False
        self._last_was_slow = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def started(self, plan: Plan, devices: list[Device], folder: SweepFolder, done: int) -> None:
        self._budget_s, self._swept_params = plan.settings.budget_s, plan.swept_params
        self._swept_params += ["device"] * (len(devices) > 1)
        for device in devices:
            name = f"{device.id}: " * (len(devices) > 1) + device.label
            self._terminal.say(f"{name}, driver {device.driver}", "bold", "Device  ")
        parts = [f"{plan.name}: {plan.describe()}"]
        parts += [f"{done} already measured"] if done else []
        parts += [f"budget {units.duration(self._budget_s)}"] if self._budget_s else []
        self._terminal.say(", ".join(parts), "bold", "Sweep   ")
        if self._terminal.interactive:
            self._bar.start()
            self._draw("starting", force=True)

    def submitted(self, tasks: str) -> None:
        self._terminal.say(tasks, "bold", "Launch  ")
        self._printed = time.monotonic()

    def waiting(self, tasks: str) -> None:
        self._draw(tasks, force=True)
        quiet_s = time.monotonic() - self._printed
        if not self._terminal.interactive and tasks != self._tasks and quiet_s > LINE_EVERY_S:
            self._terminal.say(f"[{self._state or 'waiting'}] {tasks}")
            self._tasks, self._printed = tasks, time.monotonic()

    def joined(self, device: Device, first: Result) -> None:
        facts = f"{units.counted(device.compute_units, 'compute unit')}, driver {device.driver}"
        text = f"{device.id}: {device.label}, {facts}, first on {first.host}"
        self._terminal.say(text, "bold", "Device  ")
        self._devices += 1
        self._swept_params += ["device"] * (self._devices == 2)

    def measuring(self, point: Point) -> None:
        self._draw(f"{point.kernel} {size_text(point.shape)}", force=self._last_was_slow)

    def measured(self, result: Result, progress: Progress) -> None:
        self._measured += 1
        self._last_was_slow = time.monotonic() - self._drawn > REDRAW_S
        left_s = progress.remaining_s
        if self._budget_s:
            left_s = max(0, min(left_s, self._budget_s - progress.elapsed_s))
        # One small point says little of the large ones.
        estimate = (
            f", about {units.duration(left_s)} left"
            if progress.elapsed_s > 1 and self._measured > 1 and left_s >= 1
            else ""
        )
        self._state = f"{progress.done}/{progress.total}{estimate}"
        self._bar.update(self._task, completed=progress.elapsed_s / (progress.elapsed_s + left_s))
        if result.status.failed:
            self._show_failure(result)
        elif self._line_is_due(progress):
            self._terminal.say(
                f"[{self._state}] {title(result, self._swept_params)}: {_outcome(result)}"
            )
            self._printed = time.monotonic()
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
        return self._measured <= FIRST_LINES or time.monotonic() - self._printed > LINE_EVERY_S

    def _draw(self, doing: str, force: bool) -> None:
        if self._terminal.interactive and (force or time.monotonic() - self._drawn > REDRAW_S):
            self._bar.update(self._task, description=f"{self._state}  {doing}", refresh=True)
            self._drawn = time.monotonic()

    def _show_failure(self, result: Result) -> None:
        kind = reason_kind(result)
        self._failures[kind] += 1
        seen = self._failures[kind]
        if seen <= SAME_FAILURE_SHOWN:
            reason = result.reason if seen == 1 else result.reason.splitlines()[0].rstrip(":")
            more = " (More like this are counted at the end.)" * (seen == SAME_FAILURE_SHOWN)
            text = f"{title(result, self._swept_params)}: {reason}{more}"
            self._terminal.say(text, "bold red", f"{result.status}  ")

    def _warn_if_long(self, progress: Progress) -> None:
        if self._warned or self._budget_s:
            return
        if progress.least_s > LONG_SWEEP_S:
            estimate = f"at least {units.duration(progress.least_s)}, even at this device's peak"
        elif progress.elapsed_s > ESTIMATE_TRUSTED_AFTER_S and progress.remaining_s > LONG_SWEEP_S:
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
    rate = (
        f"{units.figure(derived.gflops)} GFLOPS"
        if derived.gflops
        else f"{units.figure(derived.gbps or 0)} GB/s"
    )
    return f"{units.seconds(result.time_s or 0)}, {rate}{'' if result.verified else ', unverified'}"
