"""The points of a plan that have no result yet, and which of them a budget has room for.

Measure a plan's missing points into its journal, within its budget.
"""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from runner.devices.concurrency import needs_quiet_host, turns
from runner.devices.selection import DeviceFinder
from runner.devices.supervisor import Supervisor
from runner.plan.plan import Plan
from runner.process.child import DeadlineReached, first_due
from runner.results.device import Ceilings, Device
from runner.results.journal import JournalWriter
from runner.results.point import Point
from runner.results.result import Result, result_key
from runner.sweep.estimate import Estimator
from runner.sweep.mirror_client import MirrorClient
from runner.sweep.progress import Progress, ProgressListener
from runner.workload.outcome import WRONG_RESULTS, Outcome, WorkerOptions


class PendingPoints:
    def __init__(
        self, plan: Plan, results: Iterable[Result], only: tuple[str, Sequence[int]] | None = None
    ) -> None:
        """`only` narrows it to one selector, and to these positions among that one's points."""
        self.plan = plan
        self._done: set[str] = set()
        self.failed_kernels: set[str] = set()  # with a wrong or implausible result
        for result in results:
            self._remember(result)
        self._only = frozenset(only[1]) if only else None
        self.total = plan.n_points * plan.settings.rounds
        self.left = self.total - len(self._done)
        if only:
            rounds = range(plan.settings.rounds)
            self.left = sum(1 for round_ in rounds for _ in self.missing(only[0], round_))

    def note(self, result: Result) -> None:
        self._remember(result)
        self.left -= 1

    def _remember(self, result: Result) -> None:
        self._done.add(result.key)
        if result.status in WRONG_RESULTS:
            self.failed_kernels.add(result.kernel)

    def lacks(self, point: Point, round_: int) -> bool:
        return result_key(point.id, round_) not in self._done

    def missing(self, selector: str, round_: int) -> Iterator[Point]:
        points = self.plan.points(selector)
        if (only := self._only) is not None:
            points = itertools.compress(points, (i in only for i in itertools.count()))
        return (point for point in points if self.lacks(point, round_))

    def affordable(
        self, selector: str, round_: int, estimator: Estimator, deadline: Callable[[], float]
    ) -> Iterator[Point]:
        """Missing points. Each must have its result before the next is taken.

        Where not all can fit, no large point gets more than half of the time left. One that was
        passed over may fit once the estimate is better.
        """
        measured = passed_over = True
        while measured and passed_over:
            measured = passed_over = False
            for point in self.missing(selector, round_):
                if (left_s := deadline() - time.monotonic()) <= 0:
                    return
                most_s = max(left_s / 2, 2 * estimator.fixed_s)
                if estimator.remaining_s > left_s and estimator.cost_s(point) > most_s:
                    passed_over = True
                else:
                    measured = True
                    yield point


@dataclass(frozen=True)
class Station:
    supervisor: Supervisor
    ceilings: Ceilings
    quiet_host: bool


@dataclass
class _Lane:
    """One device in its turn, and the point that it is busy with."""

    station: Station
    points: Iterator[Point]
    point: Point
    since: float  # its last result, so that MLflow's turns count as a point's cost


class Scheduler:
    def __init__(
        self,
        backlog: PendingPoints,
        journal: JournalWriter,
        finder: DeviceFinder,
        devices: dict[str, Device],
        mirror: MirrorClient | None,
        listener: ProgressListener,
    ) -> None:
        self.plan: Plan = backlog.plan
        self._backlog = backlog
        self._journal = journal
        self._finder = finder
        self.devices = devices
        self._mirror = mirror
        self._listener = listener
        self._turns = turns(self.plan, devices)
        self._served: set[str] = set()  # the selectors with a result from this loop
        self._estimator: Estimator | None = None
        self.started = time.monotonic()
        self.deadline = self.started + (self.plan.settings.budget_s or math.inf)
        self.refused = False  # a manifest did not match its kernel

    def run(self, round_: int) -> None:
        """Turns share the time left equally. A second go hands out what some did not need."""
        for _ in range(min(len(self._turns), 2)):
            due = [own for turn in self._turns if (own := self._unfinished(turn, round_))]
            for index, turn in enumerate(due):
                now = time.monotonic()
                self._take_turn(turn, round_, now + (self.deadline - now) / (len(due) - index))

    @contextmanager
    def station(self, selector: str) -> Iterator[Station]:
        """A new worker on the device that `selector` chose."""
        plan, device = self.plan, self.devices[selector]
        options = WorkerOptions(
            seed=plan.settings.seed,
            timeout_s=plan.settings.timeout_s,
            baseline=plan.settings.baseline,
            sampling=plan.sampling,
            quiet_host=needs_quiet_host(plan, selector, device),
            failed_kernels=frozenset(self._backlog.failed_kernels),
        )
        if self._mirror and options.quiet_host:
            self._mirror.settle()
        log, notify = self._journal.log, self._listener.notice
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
        until = self._limit(point.device, self.deadline)
        outcome = station.supervisor.measure(point, round_, until, self._cut_off_at(point))
        self._keep(point, outcome)
        self._announce(station, outcome.result, progress(outcome.result))
        return outcome.result

    def _take_turn(self, selectors: list[str], round_: int, until: float) -> None:
        """Keep each of these devices busy with one point at a time."""
        with ExitStack() as stack:
            stations = {
                selector: stack.enter_context(self.station(selector))
                for selector in selectors
                if time.monotonic() < self._limit(selector, until)
            }
            lanes = []
            for selector, station in stations.items():  # only now, so that each probe ran alone
                self._estimator = estimator = self._estimator or self._new_estimator(station)
                limit = partial(self._limit, selector, until)
                points = self._backlog.affordable(selector, round_, estimator, limit)
                if first := next(points, None):
                    lanes.append(_Lane(station, points, first, time.monotonic()))
                    self._begin(lanes[-1], round_)
            while lanes:
                lane = lanes.pop(self._first_due(lanes, until) if len(lanes) > 1 else 0)
                try:
                    outcome = lane.station.supervisor.collect(self._limit(lane.point.device, until))
                except DeadlineReached:
                    lane.station.supervisor.stop()
                    continue
                self._keep(lane.point, outcome)
                account = partial(self._account, estimator, lane, lane.point, outcome.result)
                # The next point waits for the bookkeeping only if that would disturb it, or the
                # estimate decides whether it fits.
                if lane.station.quiet_host or until < math.inf:
                    account()
                    busy = self._advance(lane, round_)
                else:
                    busy = self._advance(lane, round_)
                    account()
                if busy:
                    lanes.append(lane)

    def _advance(self, lane: _Lane, round_: int) -> bool:
        """Begin the lane's next point, if there is one."""
        if following := next(lane.points, None):
            lane.point = following
            self._begin(lane, round_)
        return following is not None

    def _begin(self, lane: _Lane, round_: int) -> None:
        self._listener.measuring(lane.point)
        lane.station.supervisor.begin(lane.point, round_, self._cut_off_at(lane.point))

    def _first_due(self, lanes: list[_Lane], until: float) -> int:
        workers = [lane.station.supervisor.worker() for lane in lanes]
        return first_due(workers, [self._limit(lane.point.device, until) for lane in lanes])

    def _keep(self, point: Point, outcome: Outcome) -> None:
        self._journal.append(outcome.result)
        self._backlog.note(outcome.result)
        self._served.add(point.device)
        self.refused |= outcome.refusal

    def _announce(self, station: Station, result: Result, progress: Progress) -> None:
        self._listener.measured(result, progress)
        if self._mirror:
            self._mirror.note_result(station.quiet_host)

    def _unfinished(self, selectors: list[str], round_: int) -> list[str]:
        return [one for one in selectors if any(self._backlog.missing(one, round_))]

    def _limit(self, selector: str, until: float) -> float:
        """However small the budget, one point is measured on each device."""
        return until if selector in self._served else math.inf

    def _cut_off_at(self, point: Point) -> float:
        """A device's first point has no `_limit`, but the budget still ends a script that hangs."""
        return math.inf if point.device in self._served else self.deadline

    def _new_estimator(self, station: Station) -> Estimator:
        abreast = len(self.devices) / len(self._turns)
        return Estimator(self.plan, self.devices, station.ceilings, self._backlog.left, abreast)

    def _account(self, estimator: Estimator, lane: _Lane, point: Point, result: Result) -> None:
        now, total = time.monotonic(), self._backlog.total
        estimator.record(point, result, now - lane.since)
        lane.since = now
        done = total - self._backlog.left
        elapsed_s = now - self.started
        progress = Progress(done, total, elapsed_s, estimator.remaining_s, estimator.least_s)
        self._announce(lane.station, result, progress)
