"""Measure the points that have no result yet, within the budget, and append them to the journal."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from runner.devices.concurrency import concurrent_groups, needs_quiet_host
from runner.devices.selection import DeviceFinder
from runner.devices.supervisor import Supervisor
from runner.plan.plan import Plan
from runner.process.child import DeadlineReached, first_ready
from runner.results.device import Ceilings, Device
from runner.results.journal import JournalWriter
from runner.results.point import Point
from runner.results.result import Result, result_key
from runner.sweep.batches import Batch, BatchBuilder
from runner.sweep.estimate import Estimator
from runner.sweep.mirror_client import MirrorClient
from runner.sweep.progress import Progress, ProgressListener
from runner.workload.outcome import WRONG_RESULTS, WorkerOptions

# A function that adds to a result what only the caller knows, before the journal gets it.
Amend = Callable[[Result], Result]


class PendingPoints:
    """Tracks which points of a plan still need a result, in each round."""

    def __init__(
        self, plan: Plan, results: Iterable[Result], only: tuple[str, Sequence[int]] | None = None
    ) -> None:
        """`results` are the results that the sweep already has.

        A cluster task passes `only`: its device selector, and the indices of its points in
        `plan.points(selector)`. All other points are then ignored.
        """
        self.plan = plan
        self.failed_kernels: set[str] = set()  # These have a wrong or an implausible result.
        self._done: set[str] = set()
        self._only = frozenset(only[1]) if only else None
        self.total = self.left = plan.n_points * plan.settings.rounds
        for result in results:
            self.mark_done(result)
        self.left = self.total - len(self._done)
        if only:
            rounds = range(plan.settings.rounds)
            self.left = sum(1 for round_ in rounds for _ in self.missing(only[0], round_))

    def mark_done(self, result: Result) -> None:
        self._done.add(result.key)
        self.left -= 1
        if result.status in WRONG_RESULTS:
            self.failed_kernels.add(result.kernel)

    def is_missing(self, point: Point, round_: int) -> bool:
        return result_key(point.id, round_) not in self._done

    def missing(self, selector: str, round_: int) -> Iterator[Point]:
        points = self.plan.points(selector)
        if self._only is not None:
            points = (point for index, point in enumerate(points) if index in self._only)
        return (point for point in points if self.is_missing(point, round_))


@dataclass
class _BusyDevice:
    """A device that is measuring a point, with the points that it will measure next."""

    supervisor: Supervisor
    # Taking the next batch of points may start builder processes. They must not run during a
    # sample, so `advance` takes it only when the worker has finished all its points.
    batches: Iterator[Batch]
    builder: BatchBuilder | None
    # Whether the host may report the previous point and prepare the next one while the device is
    # measuring. This is False if work on the host would disturb the timing. It is also False under
    # a budget, because the next point is then chosen with the estimate that this result updates.
    may_overlap: bool
    # A point's cost is the time between two results, so that it includes any wait for MLflow.
    last_result_at: float = field(default_factory=time.monotonic)
    point: Point = field(init=False)
    batch: Batch = field(default_factory=lambda: Batch(iter(())))
    # The two points after `point`. They are taken from `batch` early, only with `may_overlap`.
    following: tuple[Point, ...] = ()

    def advance(self) -> bool:
        """Move on to the next point. Return False if there is none."""
        wanted = 3 if self.may_overlap else 1  # These are `point` and `following`.
        lacking = wanted - len(self.following)
        while not (points := (*self.following, *islice(self.batch.points, lacking))):
            if not (batch := next(self.batches, None)):
                return False
            # The clock restarts, so the estimate does not charge the builds to one point.
            self.batch, self.last_result_at = batch, time.monotonic()
        self.point, self.following = points[0], points[1:]
        return True


@dataclass
class Scheduler:
    """Sends points to the devices' workers, and writes each result to the journal.

    A sweep on this machine has one scheduler, and so does each task of a cluster run. Its creator
    owns the journal, the finder and the mirror, and closes them.
    """

    pending: PendingPoints
    journal: JournalWriter
    finder: DeviceFinder
    devices: dict[str, Device]  # The keys are device selectors.
    mirror: MirrorClient | None
    listener: ProgressListener
    refused: bool = False  # This becomes True when a manifest does not match its kernel.
    _estimator: Estimator | None = None

    def __post_init__(self) -> None:
        self.plan = self.pending.plan
        self.started = time.monotonic()
        self.deadline = self.started + (self.plan.settings.budget_s or math.inf)
        self._groups = concurrent_groups(self.plan, self.devices)
        self._has_result: set[str] = set()  # The selectors that this scheduler has a result from.
        self._shown_warnings: set[str] = set()
        self._uncached_ceilings: dict[str, Ceilings | None] = {}  # The keys are device selectors.

    def run_all_rounds(self) -> None:
        for round_ in range(self.plan.settings.rounds):
            self.run_round(round_)

    def run_round(self, round_: int) -> None:
        """Measure the missing points of one round, one group of devices after another.

        The remaining budget is split equally between the groups. A second pass gives unused time
        to the groups that still have points.
        """
        for _ in range(min(len(self._groups), 2)):
            groups = [left for group in self._groups if (left := self._unfinished(group, round_))]
            for index, group in enumerate(groups):
                now = time.monotonic()
                self._run_group(group, round_, now + (self.deadline - now) / (len(groups) - index))

    @contextmanager
    def supervise(self, selector: str) -> Iterator[Supervisor]:
        """Start a new worker on the selector's device, and stop it when the `with` block ends."""
        plan, device = self.plan, self.devices[selector]
        options = WorkerOptions(
            seed=plan.settings.seed,
            timeout_s=plan.settings.timeout_s,
            baseline=plan.settings.baseline,
            sampling=plan.sampling,
            quiet_host=needs_quiet_host(plan, selector, device),
            failed_kernels=frozenset(self.pending.failed_kernels),
            energy=plan.settings.energy,
            uncached_ceilings=self._uncached_ceilings.get(selector),
        )
        if self.mirror and options.quiet_host:
            self.mirror.keep_quiet()
        log, notify = self.journal.log, self.listener.notice
        supervisor = Supervisor(
            self.finder.worker, device, plan.manifests, options, log, notify, self._shown_warnings
        )
        try:
            supervisor.start()
            self._uncached_ceilings[selector] = supervisor.options.uncached_ceilings
            yield supervisor
        finally:
            supervisor.stop()

    def measure(
        self, supervisor: Supervisor, point: Point, round_: int, amend: Amend | None = None
    ) -> Result:
        """Measure one point into the journal, for a caller that chooses points, such as `tune`.

        Raises DeadlineReached if the budget ends first. Otherwise, pass the result to `publish`.
        """
        self._begin(supervisor, point, round_)
        return self._collect(supervisor, point, self.deadline, amend)

    def publish(self, supervisor: Supervisor, result: Result, progress: Progress) -> None:
        """Tell the listener and the MLflow mirror about a result that is now in the journal."""
        self.listener.measured(result, progress)
        if self.mirror:
            self.mirror.note_result(supervisor.options.quiet_host)

    def _run_group(self, selectors: list[str], round_: int, until: float) -> None:
        """Keep each device busy with one point at a time, until its points or the time run out."""
        with ExitStack() as stack:
            # All workers start before any point does, so that no point disturbs a ceiling's probe.
            supervisors = {
                selector: stack.enter_context(self.supervise(selector))
                for selector in selectors
                if time.monotonic() < self._deadline_for(selector, until)
            }
            busy = []
            for selector, supervisor in supervisors.items():
                self._estimator = estimator = self._estimator or self._new_estimator(supervisor)
                points = self._points_that_fit(selector, round_, estimator, until)
                device = self._busy_device(supervisor, points, until, len(supervisors) == 1)
                if device.advance():
                    busy.append(device)
                    self._begin(supervisor, device.point, round_, device.following)
            while busy:
                device = busy.pop(self._first_ready(busy, until) if len(busy) > 1 else 0)
                point, supervisor = device.point, device.supervisor
                amend = partial(device.builder.amend, point) if device.builder else None
                try:
                    result = self._collect(supervisor, point, until, amend)
                except DeadlineReached:
                    supervisor.stop()
                    continue
                # If the worker has points queued, its queue is refilled first, so that it never
                # waits for the progress display. If it is idle, the result is shown first, because
                # `advance` may then wait for builders, or need the estimate that `_report` updates.
                is_working = bool(device.following)
                if not is_working:
                    self._report(estimator, device, point, result)
                if device.advance():
                    self._begin(supervisor, device.point, round_, device.following)
                    busy.append(device)
                if is_working:
                    self._report(estimator, device, point, result)

    def _busy_device(
        self, supervisor: Supervisor, points: Iterator[Point], until: float, is_alone: bool
    ) -> _BusyDevice:
        """Decide whether the device's points are queued early, and whether they get builders.

        With several devices there are no builders, because the scheduler would serve no other
        device while it waits for them.
        """
        may_overlap = until == math.inf and not supervisor.options.quiet_host
        if not (may_overlap and is_alone):
            return _BusyDevice(supervisor, iter([Batch(points)]), None, may_overlap)
        builder = BatchBuilder(self.plan, supervisor.device, self.listener)
        return _BusyDevice(supervisor, builder.batches(points), builder, may_overlap)

    def _begin(
        self, supervisor: Supervisor, point: Point, round_: int, following: Sequence[Point] = ()
    ) -> None:
        self.listener.measuring(point)
        # A device's first point may run past the budget. But if the user's Python code hangs in
        # that point, the end of the budget must still stop it.
        is_first = point.device not in self._has_result
        supervisor.begin(point, round_, self.deadline if is_first else math.inf, following)

    def _collect(
        self, supervisor: Supervisor, point: Point, until: float, amend: Amend | None = None
    ) -> Result:
        """Wait for the worker's result, and append it to the journal."""
        outcome = supervisor.collect(self._deadline_for(point.device, until))
        result = amend(outcome.result) if amend else outcome.result
        self.journal.append(result)
        self.pending.mark_done(result)
        self._has_result.add(point.device)
        self.refused |= outcome.manifest_at_fault
        return result

    def _report(
        self, estimator: Estimator, device: _BusyDevice, point: Point, result: Result
    ) -> None:
        """Update the estimate of the remaining time, and publish the result."""
        now, total = time.monotonic(), self.pending.total
        estimator.record(point, result, now - device.last_result_at + device.batch.build_share_s)
        device.last_result_at = now
        done, elapsed_s = total - self.pending.left, now - self.started
        estimate = estimator.remaining_s, estimator.least_s, estimator.is_reliable
        self.publish(device.supervisor, result, Progress(done, total, elapsed_s, *estimate))

    def _points_that_fit(
        self, selector: str, round_: int, estimator: Estimator, until: float
    ) -> Iterator[Point]:
        """Yield the points that have no result yet, and that can be measured within the budget.

        If the budget is too short for all, a point that needs over half of the time left is
        postponed. It is considered again after the others, because each result improves the
        estimate. So with a budget, the caller must measure each point before it asks for the next.
        """
        measured = postponed = True
        while measured and postponed:
            measured = postponed = False
            for point in self.pending.missing(selector, round_):
                if (left_s := self._deadline_for(selector, until) - time.monotonic()) <= 0:
                    return
                allowed_s = max(left_s / 2, 2 * estimator.fixed_s)
                if estimator.remaining_s > left_s and estimator.cost_s(point) > allowed_s:
                    postponed = True
                else:
                    measured = True
                    yield point

    def _first_ready(self, busy: list[_BusyDevice], until: float) -> int:
        workers = [device.supervisor.worker() for device in busy]
        return first_ready(workers, [self._deadline_for(one.point.device, until) for one in busy])

    def _unfinished(self, selectors: list[str], round_: int) -> list[str]:
        return [selector for selector in selectors if any(self.pending.missing(selector, round_))]

    def _deadline_for(self, selector: str, until: float) -> float:
        """A device's first point has no deadline, so even a tiny budget gives it one result."""
        return until if selector in self._has_result else math.inf

    def _new_estimator(self, supervisor: Supervisor) -> Estimator:
        at_once = len(self.devices) / len(self._groups)
        return Estimator(self.plan, self.devices, supervisor.ceilings, self.pending.left, at_once)
