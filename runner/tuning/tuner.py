"""Search for the best variant, params and work-group of each problem.

A *trial* measures one candidate point once. The best candidates, the *leaders*, are then measured
again in a *final*. This module only chooses what to measure, and `analysis.tuning` reads the answer
from the journal. Each choice depends only on the results so far, so a resumed search runs the same
code as a new one.
"""

import itertools
import math
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from runner.analysis.problems import Problems
from runner.analysis.search_record import Objective, SearchRecord, read_record
from runner.analysis.series import group_by
from runner.analysis.spans import comparable
from runner.analysis.tuning import FINAL_ROUNDS, MIN_FINAL_ROUNDS, read_tuning
from runner.devices.builder_pool import BuilderPool, BuildKey, with_build_time
from runner.devices.concurrency import can_run_concurrently
from runner.devices.supervisor import Supervisor
from runner.errors import UserError
from runner.invocation import command
from runner.process.child import DeadlineReached
from runner.results.folder import SweepFolder
from runner.results.point import Point
from runner.results.result import Result, Status
from runner.sweep.progress import Progress
from runner.sweep.scheduler import Amend, Scheduler
from runner.tuning.options import SearchOptions
from runner.tuning.search import GuidedSearch, InOrder, Search, lookahead_for
from runner.tuning.space import SearchSpace, search_spaces
from runner.workload.outcome import RunningBuilders

DEFAULT_TRIALS = 100  # This limit applies if the user sets neither `trials` nor `budget`.
LEADERS = 4
MAX_TRIALS_WITHOUT_ENERGY = 3
MAX_FINALS_FRACTION = 0.4  # At most this part of a budget is kept for measuring the leaders again.
# This many first trials are slow, because the worker and the builders start during them. The
# estimate of the time left ignores them.
START_UP_TRIALS = 2
MIN_TRIALS_FOR_ESTIMATE = 8  # The estimate is shown after this many further trials.


@dataclass
class _ProblemState:
    """One problem with its results so far, in the order of measurement."""

    space: SearchSpace
    results: list[Result]
    limit: float  # The most trials. It is infinite if only the budget limits them.

    @property
    def tried(self) -> list[Result]:
        """The trials, and the points that were skipped because the device cannot run them."""
        return [result for result in self.results if not result.round]

    @property
    def trials_left(self) -> int:
        trials = sum(result.status is not Status.SKIPPED for result in self.tried)
        return int(max(0, min(self.limit - trials, len(self.space.points) - len(self.tried))))

    @property
    def open_final(self) -> list[Result]:
        """The results of the last final, unless a trial has followed it."""
        return list(itertools.takewhile(lambda result: result.round, reversed(self.results)))


class Tuner:
    """Runs or continues the searches of one `tune`. The verb, or `runner.tune`, creates it."""

    def __init__(self, options: SearchOptions) -> None:
        self._options = options
        self.spaces: list[SearchSpace] = []

    def run(self, scheduler: Scheduler, folder: SweepFolder) -> None:
        """Search each unfinished problem in turn. The budget is split equally between them."""
        self._scheduler = scheduler
        self._ends_s: list[float] = []  # Each result arrived this many seconds after the start.
        problems = Problems(folder.describe(), folder)
        self.spaces = search_spaces(
            scheduler.plan, scheduler.devices, problems, scheduler.finder.through_cuda
        )
        results = list(folder.reader())
        record = self._save_record(folder, results)
        self._objective = record.objective
        states = self._unfinished(folder, record, results)
        if results and not states:
            scheduler.listener.notice(_nothing_left(record, results, folder))
        self._total = sum(
            state.trials_left + min(len(state.space.points), LEADERS + 1) * FINAL_ROUNDS
            for state in states
        )
        deadline, problems_left = scheduler.deadline, len(states)
        for selector, on_device in group_by(states, lambda s: s.space.default.device).items():
            self._build_times_s: dict[BuildKey, float | None] = {}
            with scheduler.supervise(selector) as supervisor:
                for state in on_device:
                    budget_s = (deadline - time.monotonic()) / problems_left
                    scheduler.deadline = time.monotonic() + budget_s
                    self._run_trials(supervisor, state, budget_s)
                    self._run_final(supervisor, state)
                    problems_left -= 1

    def _save_record(self, folder: SweepFolder, results: list[Result]) -> SearchRecord:
        """Write search.json. What this command does not give is kept from the search's start."""
        earlier = read_record(folder, folder.describe(), results)
        trials = self._options.trials or earlier.trials
        limit = trials or (None if self._scheduler.plan.settings.budget_s else DEFAULT_TRIALS)
        problems = tuple(space.record for space in self.spaces)
        record = SearchRecord(self._options.objective or earlier.objective, trials, limit, problems)
        record.save(folder)
        return record

    def _unfinished(
        self, folder: SweepFolder, record: SearchRecord, results: list[Result]
    ) -> list[_ProblemState]:
        tuning = read_tuning(folder, results=results)
        answers = tuning.problems if tuning else ()
        return [
            _ProblemState(space, own, record.limit or math.inf)
            for space, own, answer in zip(self.spaces, record.split(results), answers, strict=True)
            if not answer.is_finished
        ]

    def _run_trials(self, supervisor: Supervisor, state: _ProblemState, budget_s: float) -> None:
        """Measure untried points, until the limit of trials or the end of `budget_s`."""
        if not state.trials_left:
            return
        points, began = list(state.space.points), time.monotonic()
        search = self._strategy(state)
        coming: deque[int] = deque()
        until = math.inf  # The scheduler gives even a tiny budget one result.
        with closing(self._builder_pool(state.space)) as builders:
            while trials_left := state.trials_left:
                while len(coming) < min(search.lookahead, trials_left):
                    coming.append(search.ask())
                try:
                    builders.prepare([points[index] for index in coming], trials_left, until)
                except DeadlineReached:
                    return
                point = points[coming[0]]
                amend = partial(builders.amend, point)
                try:
                    result = self._measure(supervisor, state, point, 0, amend, builders.running)
                except DeadlineReached:
                    supervisor.stop()  # The launch that missed the deadline may still be running.
                    return
                search.tell(coming.popleft(), self._objective.cost(result))
                self._require_energy(state, result)
                until = began + budget_s - min(self._final_s(state), MAX_FINALS_FRACTION * budget_s)
                if time.monotonic() > until:
                    return

    def _builder_pool(self, space: SearchSpace) -> BuilderPool:
        plan, selector = self._scheduler.plan, space.default.device
        device, notify = self._scheduler.devices[selector], self._scheduler.listener.notice
        # A call's time can include the host's work between its launches.
        quiet_host = not can_run_concurrently(plan, selector, device) or space.builds.has_calls
        timeout_s = plan.settings.timeout_s
        return BuilderPool(space.builds, device, quiet_host, timeout_s, notify, self._build_times_s)

    def _strategy(self, state: _ProblemState) -> Search:
        """Choose the search strategy, and tell it the trials that the journal already has."""
        space, settings = state.space.points, self._scheduler.plan.settings
        fits = len(space) <= state.limit and not settings.budget_s
        search: Search = InOrder()
        if not fits and len(space) > 1:
            lookahead = lookahead_for(state.limit) if state.space.builds.count > 1 else 1
            search = GuidedSearch(list(space.values()), settings.seed, lookahead)
        indices = {point.id: index for index, point in enumerate(space)}
        for result in state.tried:
            search.tell(indices[result.point_id], self._objective.cost(result))
        return search

    def _require_energy(self, state: _ProblemState, result: Result) -> None:
        """End a search for the least energy if its first or its last few good trials have none."""
        if self._objective is not Objective.ENERGY or result.status is not Status.OK:
            return
        good = [trial for trial in state.tried if trial.status is Status.OK]
        if any(trial.energy_j for trial in good[-MAX_TRIALS_WITHOUT_ENERGY:]):
            return
        on_gpu = self._scheduler.devices[state.space.default.device].kind == "gpu"
        if on_gpu and result.device_state and result.is_loaded:
            raise UserError(
                f"objective=energy needs {result.device} to itself, because its energy counter "
                f"includes other programs. {result.device_state.other_load} Continue with "
                "`resume` when the GPU is free."
            )
        raise UserError(
            f"objective=energy needs a device that reports its energy, and {result.device} "
            "reported none. The runner reads energy through NVML, from NVIDIA GPUs. Choose such a "
            "GPU with device=, or leave `objective` out to search for the least time."
        )

    def _passed(self, state: _ProblemState) -> list[Result]:
        """Return the trials that can win, the best first."""
        passed = filter(self._objective.cost, comparable(state.tried))
        return sorted(passed, key=lambda result: self._objective.cost(result) or 0.0)

    def _final_s(self, state: _ProblemState) -> float:
        """Estimate the seconds that the final will take, from the samples of the best trial."""
        best = self._passed(state)[:1]
        return sum((LEADERS + 1) * FINAL_ROUNDS * (2 * sum(r.samples_s) + 0.05) for r in best)

    def _run_final(self, supervisor: Supervisor, state: _ProblemState) -> None:
        """Measure the leaders, the default point and a baseline variant in several rounds.

        A round is never cut short, and the first two rounds run even if the budget is spent.
        """
        points = {point.id: point for point in state.space.points}
        passed = [points[result.point_id] for result in self._passed(state)]
        # Other programs' load can have left the default's trial with a time but no energy.
        timed = {result.point_id for result in state.tried if Objective.TIME.cost(result)}
        default = [point for point in list(points.values())[:1] if point.id in timed]
        leaders = list(dict.fromkeys([*passed[:LEADERS], *default]))
        ids = {leader.id for leader in leaders}
        begun = [result for result in state.open_final if result.point_id in ids]
        baseline = self._scheduler.plan.baseline_of(state.space.default) if leaders else None
        first_round = 1 + max((result.round for result in state.results), default=0)
        # A final that was cut short is completed. After a whole one, which other programs' load
        # must have spoiled, further rounds are added.
        if 0 < len(begun) < len(leaders) * FINAL_ROUNDS:
            first_round = min(result.round for result in begun)
        deadline, self._scheduler.deadline = self._scheduler.deadline, math.inf
        for count, round_ in enumerate(range(first_round, first_round + FINAL_ROUNDS)):
            if count >= MIN_FINAL_ROUNDS and time.monotonic() > deadline:
                break
            # Each round starts with a different leader. The baseline comes before them, so that it
            # is marked as the baseline even if it is a leader too.
            rotated = [leaders[(offset + round_) % len(leaders)] for offset in range(len(leaders))]
            for point in filter(None, [baseline, *rotated]):
                if self._scheduler.pending.is_missing(point, round_):
                    key = state.space.builds.keys.get(point)
                    build_s = self._build_times_s.get(key) if key else None
                    amend = partial(with_build_time, build_s=build_s)
                    self._measure(supervisor, state, point, round_, amend)

    def _measure(
        self,
        supervisor: Supervisor,
        state: _ProblemState,
        point: Point,
        round_: int,
        amend: Amend,
        builders: RunningBuilders | None = None,
    ) -> Result:
        supervisor.builders = builders
        result = self._scheduler.measure(supervisor, point, round_, amend)
        state.results.append(result)
        self._ends_s.append(time.monotonic() - self._scheduler.started)
        self._scheduler.publish(supervisor, result, _progress(self._ends_s, self._total))
        return result


def _progress(ends_s: Sequence[float], total: int) -> Progress:
    """Estimate the time left until there are `total` results.

    `ends_s` has the time at which each result so far arrived, in seconds from the search's start.
    """
    done, elapsed_s = len(ends_s), ends_s[-1]
    after_start_up = done - START_UP_TRIALS
    if after_start_up > 0:
        trial_s = (elapsed_s - ends_s[START_UP_TRIALS - 1]) / after_start_up
    else:
        trial_s = elapsed_s / done
    remaining_s = trial_s * max(total - done, 0)
    is_reliable = after_start_up >= MIN_TRIALS_FOR_ESTIMATE
    return Progress(done, max(total, done), elapsed_s, remaining_s, 0.0, is_reliable)


def _nothing_left(record: SearchRecord, results: list[Result], folder: SweepFolder) -> str:
    """Tell the user that a resumed search was finished, and how to search further."""
    tried = max(sum(not result.round for result in own) for own in record.split(results))
    largest = max(len(problem.point_ids) for problem in record.problems)
    text = "This search is finished, so nothing is measured."
    if tried < largest:
        further = command("resume", folder.path, f"trials={min(2 * tried, largest)}")
        text += f" To search further: {further}"
    return text
