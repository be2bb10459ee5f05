"""Measure a plan's missing points into its journal, within its budget."""

import math
import time
from collections.abc import Iterable
from contextlib import suppress

from runner.measure.options import Options
from runner.plan.plan import Chunk, Plan
from runner.results.device import Device
from runner.results.folder import SweepFolder
from runner.results.journal import JournalWriter
from runner.results.point import Point, Timing
from runner.results.record import result_key
from runner.sweep.child import Overdue
from runner.sweep.devices import DeviceFinder
from runner.sweep.estimate import Estimator
from runner.sweep.listener import Listener, Progress
from runner.sweep.mirror_link import MirrorLink
from runner.sweep.supervisor import Supervisor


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
        self._plan = plan
        self._folder = folder
        self._journal = journal
        self._finder = finder
        self._devices = devices
        self._mirror = mirror
        self._listener = listener
        self._done = {result.key for result in folder.reader()}
        self._estimator: Estimator | None = None
        self._started = time.monotonic()
        self._deadline = self._started + (plan.settings.budget_s or math.inf)
        self.done_before = len(self._done)
        self.refused = False  # a manifest did not match its kernel

    def run(self, chunk: Chunk) -> None:
        if self._is_spent() or next(iter(self._missing(chunk)), None) is None:
            return
        plan, device = self._plan, self._devices[chunk.device]
        host_clock = any(
            g.timing is not Timing.KERNEL for g in plan.grids if g.device == chunk.device
        )
        options = Options(
            seed=plan.settings.seed,
            timeout_s=plan.settings.timeout_s,
            baseline=plan.settings.baseline,
            sampling=plan.sampling,
            quiet_host=device.kind == "cpu" or host_clock or plan.settings.baseline,
        )
        if self._mirror and options.quiet_host:
            self._mirror.settle()
        supervisor = Supervisor(
            self._finder.worker,
            device,
            plan.manifests,
            options,
            self._folder.log,
            self._listener.notice,
        )
        try:
            ceilings = supervisor.start()[1]
            estimator = self._estimator or Estimator(plan, self._devices, ceilings, len(self._done))
            self._estimator = estimator
            # A point that was passed over may fit once the estimate is better.
            with suppress(Overdue):
                while self._pass(chunk, supervisor, estimator, options.quiet_host):
                    pass
        finally:
            supervisor.stop()

    def _pass(
        self, chunk: Chunk, supervisor: Supervisor, estimator: Estimator, quiet: bool
    ) -> bool:
        """Go through the missing points once. Returns whether another pass may measure more."""
        measured = passed_over = False
        for point in self._missing(chunk):
            if self._is_spent():
                return False
            weight, began = estimator.weight(point), time.monotonic()
            if self._would_crowd_out(point, weight, estimator):
                passed_over = True
                continue
            self._listener.measuring(point)
            outcome = supervisor.measure(point, chunk.round, self._deadline_now())
            self._journal.append(outcome.result)
            self._done.add(outcome.result.key)
            self.refused |= outcome.refusal
            measured = True
            estimator.record(point, weight, outcome.result, time.monotonic() - began)
            self._listener.measured(outcome.result, self._progress(estimator))
            if self._mirror:
                self._mirror.note_result(quiet)
        return measured and passed_over

    def _missing(self, chunk: Chunk) -> Iterable[Point]:
        points = self._plan.points(chunk.device)
        return (point for point in points if result_key(point.id, chunk.round) not in self._done)

    def _deadline_now(self) -> float:
        """However small the budget, one point is measured."""
        return self._deadline if len(self._done) > self.done_before else math.inf

    def _is_spent(self) -> bool:
        return time.monotonic() >= self._deadline_now()

    def _would_crowd_out(self, point: Point, weight: float, estimator: Estimator) -> bool:
        """Where not all can fit, no large point gets more than half of the time left."""
        left_s = self._deadline_now() - time.monotonic()
        cost_s = estimator.cost_s(point, weight)
        return estimator.remaining_s > left_s and cost_s > max(left_s / 2, 2 * estimator.fixed_s)

    def _progress(self, estimator: Estimator) -> Progress:
        total = self._plan.n_points * self._plan.settings.rounds
        elapsed_s = time.monotonic() - self._started
        return Progress(len(self._done), total, elapsed_s, estimator.remaining_s, estimator.least_s)
