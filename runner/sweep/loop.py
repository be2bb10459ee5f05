"""Measure a plan's missing points into its journal, within its budget."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from runner.measure.options import Options
from runner.plan.plan import Chunk, Plan
from runner.results.device import Ceilings, Device
from runner.results.folder import SweepFolder
from runner.results.journal import JournalWriter
from runner.results.point import Point, Timing
from runner.results.record import Result, result_key
from runner.sweep.child import Overdue
from runner.sweep.devices import DeviceFinder
from runner.sweep.estimate import Estimator
from runner.sweep.listener import Listener, Progress
from runner.sweep.mirror_link import MirrorLink
from runner.sweep.supervisor import Supervisor


@dataclass(frozen=True)
class Station:
    supervisor: Supervisor
    ceilings: Ceilings
    quiet_host: bool


class Loop:
    def __init__(
        self,
        plan: Plan,
        folder: SweepFolder,
        journal: JournalWriter,
        finder: DeviceFinder,
        devices: dict[str, Device],
        mirror: MirrorLink | None,
        listener: Listener,
    ) -> None:
        self.plan = plan
        self._folder = folder
        self._journal = journal
        self._finder = finder
        self.devices = devices
        self._mirror = mirror
        self._listener = listener
        self._done = {result.key for result in folder.reader()}
        self._estimator: Estimator | None = None
        self.started = self._last_result = time.monotonic()
        self.deadline = self.started + (plan.settings.budget_s or math.inf)
        self.done_before = len(self._done)
        self.refused = False  # a manifest did not match its kernel

    def run(self, chunk: Chunk) -> None:
        if self._is_spent() or next(iter(self._missing(chunk)), None) is None:
            return
        with self.station(chunk.device) as station, suppress(Overdue):
            if self._estimator is None:
                self._estimator = Estimator(
                    self.plan, self.devices, station.ceilings, len(self._done)
                )
            # A point that was passed over may fit once the estimate is better.
            while self._pass(chunk, station, self._estimator):
                pass

    @contextmanager
    def station(self, selector: str) -> Iterator[Station]:
        """A new worker on the device that `selector` chose."""
        plan, device = self.plan, self.devices[selector]
        host_clock = any(g.timing is not Timing.KERNEL for g in plan.grids if g.device == selector)
        options = Options(
            seed=plan.settings.seed,
            timeout_s=plan.settings.timeout_s,
            baseline=plan.settings.baseline,
            sampling=plan.sampling,
            quiet_host=device.kind == "cpu" or host_clock or plan.settings.baseline,
        )
        if self._mirror and options.quiet_host:
            self._mirror.settle()
        log, notify = self._folder.log, self._listener.notice
        supervisor = Supervisor(self._finder.worker, device, plan.manifests, options, log, notify)
        try:
            yield Station(supervisor, supervisor.start()[1], options.quiet_host)
        finally:
            supervisor.stop()

    def measure(
        self, station: Station, point: Point, round_: int, progress: Callable[[Result], Progress]
    ) -> Result:
        """Measure a point into the journal. Raises Overdue if the budget ends first."""
        self._listener.measuring(point)
        outcome = station.supervisor.measure(point, round_, self._deadline_now())
        self._journal.append(outcome.result)
        self._done.add(outcome.result.key)
        self.refused |= outcome.refusal
        self._listener.measured(outcome.result, progress(outcome.result))
        if self._mirror:
            self._mirror.note_result(station.quiet_host)
        return outcome.result

    def _pass(self, chunk: Chunk, station: Station, estimator: Estimator) -> bool:
        """Go through the missing points once. Returns whether another pass may measure more."""
        measured = passed_over = False
        for point in self._missing(chunk):
            if self._is_spent():
                return False
            weight = estimator.weight(point)
            if self._would_crowd_out(point, weight, estimator):
                passed_over = True
            else:
                progress = partial(self._progress, estimator, point, weight)
                self.measure(station, point, chunk.round, progress)
                measured = True
        return measured and passed_over

    def _missing(self, chunk: Chunk) -> Iterable[Point]:
        points = self.plan.points(chunk.device)
        return (point for point in points if result_key(point.id, chunk.round) not in self._done)

    def _deadline_now(self) -> float:
        """However small the budget, one point is measured."""
        return self.deadline if len(self._done) > self.done_before else math.inf

    def _is_spent(self) -> bool:
        return time.monotonic() >= self._deadline_now()

    def _would_crowd_out(self, point: Point, weight: float, estimator: Estimator) -> bool:
        """Where not all can fit, no large point gets more than half of the time left."""
        left_s = self._deadline_now() - time.monotonic()
        cost_s = estimator.cost_s(point, weight)
        return estimator.remaining_s > left_s and cost_s > max(left_s / 2, 2 * estimator.fixed_s)

    def _progress(
        self, estimator: Estimator, point: Point, weight: float, result: Result
    ) -> Progress:
        now = time.monotonic()
        estimator.record(point, weight, result, now - self._last_result)  # MLflow's turns included
        self._last_result = now
        total = self.plan.n_points * self.plan.settings.rounds
        return Progress(
            len(self._done), total, now - self.started, estimator.remaining_s, estimator.least_s
        )
