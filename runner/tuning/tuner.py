"""Search for the fastest variant, params and work-group of each problem.

A *problem* is what stays fixed in a search, such as the size and the dtype. A *trial* measures one
candidate point once. The fastest candidates, the *leaders*, are then measured again to rank them.
"""

import statistics
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace

from runner import units
from runner.devices.supervisor import Supervisor
from runner.manifest.formula import Undefined
from runner.manifest.manifest import Variant
from runner.manifest.validation import LOCAL_NAMES
from runner.plan.search_space import MAX_SPACE, problem_params, tunables, work_group_changes_problem
from runner.process.child import DeadlineReached
from runner.results.naming import param_axis
from runner.results.point import Point
from runner.results.result import Result, Status
from runner.sweep.progress import Progress
from runner.sweep.scheduler import Scheduler
from runner.tuning.search import InOrder, Search, Settings, TpeSearch
from runner.workload.outcome import PointAborted
from runner.workload.resolved_point import ResolvedPoint, resolve_point
from runner.workload.workload import build_workload

DEFAULT_TRIALS = 100  # This limit applies if the user sets neither `trials` nor `budget`.
LEADERS = 4
FINAL_ROUNDS = 5
MAX_FINALS_FRACTION = 0.4  # At most this part of a budget is kept for measuring the leaders again.


@dataclass
class Candidate:
    """A point that passed its trial. If it is a leader, `finals` holds its later results."""

    point: Point
    trial: Result
    finals: list[Result] = field(default_factory=list)

    @property
    def times_s(self) -> list[float]:
        return [result.time_s or 0.0 for result in self.finals]

    @property
    def time_s(self) -> float:
        return statistics.median(self.times_s)


@dataclass
class TuningResult:
    """The outcome of the search for one problem, such as matmul at size 1024 in float."""

    problem: Point
    valid: int  # The number of points in the search space that the device can run.
    trials: list[Result] = field(default_factory=list)
    # The leaders whose output was verified in every round, fastest first.
    ranking: list[Candidate] = field(default_factory=list)
    default: Candidate | None = None  # The manifest's default point, if it passed its trial.


def _can_win(result: Result) -> bool:
    return result.status is Status.OK and result.verified


class Tuner:
    """Runs the searches of the `tune` verb, and collects one entry in `results` per problem."""

    def __init__(self, trials: int | None) -> None:
        self._trials = trials
        self.results: list[TuningResult] = []

    def run(self, scheduler: Scheduler) -> None:
        """Search each problem in turn. The remaining budget is split equally between them."""
        self._scheduler, self._done = scheduler, 0
        deadline = scheduler.deadline
        limit = self._trials or (MAX_SPACE if scheduler.plan.settings.budget_s else DEFAULT_TRIALS)
        spaces = {selector: self._spaces(selector) for selector in scheduler.plan.devices}
        sizes = [len(space) for problems in spaces.values() for space in problems.values()]
        self._total = sum(min(n, limit) + min(n, LEADERS + 1) * FINAL_ROUNDS for n in sizes)
        for selector, problems in spaces.items():
            with scheduler.supervise(selector) as supervisor:
                for problem, space in problems.items():
                    budget_s = (deadline - time.monotonic()) / (len(sizes) - len(self.results))
                    self.results.append(TuningResult(problem, len(space)))
                    leaders = self._search(supervisor, space, limit, budget_s)
                    self._rank_leaders(supervisor, leaders)

    def _spaces(self, selector: str) -> dict[Point, dict[Point, Settings]]:
        """Return the valid points of each problem, with the manifest's default point first."""
        plan, device = self._scheduler.plan, self._scheduler.devices[selector]
        spaces: dict[Point, dict[Point, Settings]] = defaultdict(dict)
        seen, defaults = set(), {}
        first_variants: dict[str, str] = {}  # The first variant that computes each thing.
        facts: dict[tuple[str, str], tuple[list[str], str]] = {}
        for point in plan.points(selector):
            manifest = plan.manifests[point.manifest_key]
            resolved = resolve_point(point, manifest, device)
            variant, key = resolved.variant, (point.kernel, resolved.variant.name)
            if key not in facts:
                facts[key] = tunables(variant.spec, variant.sources), _computation(variant)
            searched, computation = facts[key]
            fixed = tuple(pair for pair in point.params if pair[0] not in searched)
            # Variants that compute the same thing are one problem, named after the first of them.
            first_variant = first_variants.setdefault(
                repr((point.kernel, computation)), variant.name
            )
            local_size = point.local_size if work_group_changes_problem(variant.spec) else None
            problem = replace(point, variant=first_variant, local_size=local_size, params=fixed)
            settings, space = _settings(resolved), spaces[problem]
            if problem not in defaults:
                default = replace(problem, variant=point.variant)
                defaults[problem] = _settings(resolve_point(default, manifest, device))
            # If the work-group came from a `tuned` row, write it into the point, so that the
            # trial's result says which work-group was measured.
            if resolved.local_size and resolved.tuned:
                point = replace(point, local_size=units.extent(resolved.local_size))
            with suppress(PointAborted, Undefined):
                build_workload(resolved)
                if (identity := (problem, *settings.items())) not in seen:
                    seen.add(identity)
                    space[point] = settings
        return {
            problem: dict(sorted(space.items(), key=lambda pair: pair[1] != defaults[problem]))
            for problem, space in spaces.items()
        }

    def _search(
        self, supervisor: Supervisor, space: dict[Point, Settings], limit: int, budget_s: float
    ) -> list[Candidate]:
        """Run up to `limit` trials within `budget_s`. Return the leaders and the default point."""
        tuned, points, began = self.results[-1], list(space), time.monotonic()
        fits = len(points) <= limit and not self._scheduler.plan.settings.budget_s
        search: Search = InOrder()
        if not fits and len(points) > 1:
            search = TpeSearch(list(space.values()), self._scheduler.plan.settings.seed)
        candidates = []
        self._scheduler.deadline = began + budget_s
        try:
            while len(tuned.trials) < min(limit, tuned.valid):
                index = search.ask()
                result = self._measure(supervisor, points[index], 0)
                if result.status is Status.SKIPPED:  # The device cannot run it, so it is no trial.
                    tuned.valid -= 1
                else:
                    tuned.trials.append(result)
                search.tell(index, result.time_s if _can_win(result) else None)
                if _can_win(result):
                    candidates.append(Candidate(points[index], result))
                    tuned.default = candidates[-1] if index == 0 else tuned.default
                finals_s = (LEADERS + 1) * FINAL_ROUNDS * _remeasure_s(candidates)
                if time.monotonic() - began > budget_s - min(
                    finals_s, MAX_FINALS_FRACTION * budget_s
                ):
                    break
        except DeadlineReached:
            supervisor.stop()  # The launch that missed the deadline may still be running.
        leaders = sorted(candidates, key=lambda one: one.trial.time_s or 0.0)[:LEADERS]
        if tuned.default and tuned.default not in leaders:
            leaders.append(tuned.default)
        return leaders

    def _rank_leaders(self, supervisor: Supervisor, leaders: list[Candidate]) -> None:
        """Measure the leaders again in several rounds, and rank them by those times alone.

        The trial's time is not used, because the best of many noisy trials is partly luck. A round
        is never cut short, and the first two rounds run even if the budget is spent.
        """
        deadline, self._scheduler.deadline = self._scheduler.deadline, float("inf")
        for round_ in range(1, FINAL_ROUNDS + 1):
            if round_ > 2 and time.monotonic() > deadline:
                break
            for offset in range(len(leaders)):  # Each round starts with a different leader.
                leader = leaders[(offset + round_) % len(leaders)]
                leader.finals.append(self._measure(supervisor, leader.point, round_))
        verified = (leader for leader in leaders if all(map(_can_win, leader.finals)))
        self.results[-1].ranking = sorted(verified, key=lambda leader: leader.time_s)

    def _measure(self, supervisor: Supervisor, point: Point, round_: int) -> Result:
        self._done += 1
        result = self._scheduler.measure(supervisor, point, round_)
        elapsed_s = time.monotonic() - self._scheduler.started
        remaining_s = elapsed_s / self._done * max(self._total - self._done, 0)
        progress = Progress(self._done, max(self._total, self._done), elapsed_s, remaining_s, 0.0)
        self._scheduler.publish(supervisor, result, progress)
        return result


def _settings(resolved: ResolvedPoint) -> Settings:
    sides = dict(zip(LOCAL_NAMES, resolved.local_size or (), strict=False))
    params = {param_axis(name): value for name, value in resolved.params.items()}
    return {"variant": resolved.variant.name, **params, **sides}


def _computation(variant: Variant) -> str:
    """Return a key that is equal for variants with the same input shapes and expected output."""
    spec = variant.spec
    shapes = [arg.shape for arg in spec.args.values() if arg.role in ("in", "inout")]
    # The work formulas are left out. They can use a param that only one variant has, such as a
    # tile size in `bytes`, and that does not change what is computed.
    without_work = spec.model_copy(update={"flops": None, "bytes": None, "items": None})
    fixed = problem_params(without_work, variant.sources) - set(spec.tunables or ())
    defaults = {name: spec.params[name][0] for name in sorted(fixed)}
    return repr((spec.reference, spec.check, shapes, defaults))


def _remeasure_s(candidates: list[Candidate]) -> float:
    """Estimate the seconds that one more measurement of the fastest candidate will take."""
    best = min(candidates, key=lambda one: one.trial.time_s or 0.0, default=None)
    return 2 * sum(best.trial.samples_s) + 0.05 if best else 0.0
