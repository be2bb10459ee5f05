"""Search each problem's variants, params and work-groups, then measure the leaders again."""

import statistics
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace

from runner import units
from runner.manifest.formula import Undefined
from runner.manifest.manifest import Variant
from runner.manifest.validation import LOCAL_NAMES
from runner.plan.search_space import MAX_SPACE, problem_params, tunables, work_group_changes_problem
from runner.process.child import DeadlineReached
from runner.results.naming import param_axis
from runner.results.point import Point
from runner.results.result import Result, Status
from runner.sweep.progress import Progress
from runner.sweep.scheduler import Scheduler, Station
from runner.tuning.search import Guided, InOrder, Search, Settings
from runner.workload.outcome import PointAborted
from runner.workload.resolved_point import ResolvedPoint, resolve_point
from runner.workload.workload import build_workload

DEFAULT_TRIALS = 100  # with neither `trials` nor `budget`
LEADERS = 4
FINAL_ROUNDS = 5
MOST_FOR_FINALS = 0.4  # of a budget


@dataclass
class Contender:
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
class Tuned:
    """One problem: a size, a dtype and so on."""

    problem: Point
    valid: int
    trials: list[Result] = field(default_factory=list)
    ranking: list[Contender] = field(default_factory=list)  # verified in every round, best first
    default: Contender | None = None


def counts(result: Result) -> bool:
    return result.status is Status.OK and result.verified


class Tuning:
    def __init__(self, trials: int | None) -> None:
        self._trials = trials
        self.tuned: list[Tuned] = []

    def __call__(self, loop: Scheduler) -> None:
        self._loop, self._done = loop, 0
        deadline = loop.deadline
        limit = self._trials or (MAX_SPACE if loop.plan.settings.budget_s else DEFAULT_TRIALS)
        spaces = {selector: self._spaces(selector) for selector in loop.plan.devices}
        sizes = [len(space) for own in spaces.values() for space in own.values()]
        self._total = sum(min(n, limit) + min(n, LEADERS + 1) * FINAL_ROUNDS for n in sizes)
        for selector, own in spaces.items():
            with loop.station(selector) as station:
                for problem, space in own.items():
                    share_s = (deadline - time.monotonic()) / (len(sizes) - len(self.tuned))
                    self.tuned.append(Tuned(problem, len(space)))
                    leaders = self._search(station, space, limit, share_s)
                    self._finals(station, leaders)

    def _spaces(self, selector: str) -> dict[Point, dict[Point, Settings]]:
        """The points that the manifest allows, by problem. The manifest's default comes first."""
        plan, device = self._loop.plan, self._loop.devices[selector]
        spaces: dict[Point, dict[Point, Settings]] = defaultdict(dict)
        seen, defaults = set(), {}
        namesakes: dict[str, str] = {}  # the first variant with each task
        facts: dict[tuple[str, str], tuple[list[str], str]] = {}
        for point in plan.points(selector):
            resolved = resolve_point(point, plan.manifests[point.kernel], device)
            variant, key = resolved.variant, (point.kernel, resolved.variant.name)
            if key not in facts:
                facts[key] = tunables(variant.spec, variant.sources), _task(variant)
            searched, task = facts[key]
            fixed = tuple(pair for pair in point.params if pair[0] not in searched)
            # Variants compete only if they compute the same thing.
            namesake = namesakes.setdefault(repr((point.kernel, task)), variant.name)
            local_size = point.local_size if work_group_changes_problem(variant.spec) else None
            problem = replace(point, variant=namesake, local_size=local_size, params=fixed)
            settings, space = _settings(resolved), spaces[problem]
            if problem not in defaults:
                plain = replace(problem, variant=point.variant)
                defaults[problem] = _settings(
                    resolve_point(plain, plan.manifests[point.kernel], device)
                )
            if resolved.local_size and resolved.tuned:  # A trial's result names its own work-group.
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
        self, station: Station, space: dict[Point, Settings], limit: int, share_s: float
    ) -> list[Contender]:
        tuned, points, began = self.tuned[-1], list(space), time.monotonic()
        fits = len(points) <= limit and not self._loop.plan.settings.budget_s
        seed = self._loop.plan.settings.seed
        search: Search = (
            InOrder() if fits or len(points) < 2 else Guided(list(space.values()), seed)
        )
        contenders = []
        self._loop.deadline = began + share_s
        try:
            while len(tuned.trials) < min(limit, tuned.valid):
                index = search.ask()
                result = self._measure(station, points[index], 0)
                if result.status is Status.SKIPPED:  # by the device, which costs no trial
                    tuned.valid -= 1
                else:
                    tuned.trials.append(result)
                search.tell(index, result.time_s if counts(result) else None)
                if counts(result):
                    contenders.append(Contender(points[index], result))
                    tuned.default = contenders[-1] if index == 0 else tuned.default
                finals_s = (LEADERS + 1) * FINAL_ROUNDS * _sampled_s(contenders)
                if time.monotonic() - began > share_s - min(finals_s, MOST_FOR_FINALS * share_s):
                    break
        except DeadlineReached:
            station.supervisor.stop()  # That launch may still be running.
        leaders = sorted(contenders, key=lambda one: one.trial.time_s or 0.0)[:LEADERS]
        return leaders + ([tuned.default] if tuned.default and tuned.default not in leaders else [])

    def _finals(self, station: Station, leaders: list[Contender]) -> None:
        """The best of many noisy trials is partly lucky, so the trial's own time does not count.

        Every round is whole, and two are measured even past the budget.
        """
        deadline, self._loop.deadline = self._loop.deadline, float("inf")
        for round_ in range(1, FINAL_ROUNDS + 1):
            if round_ > 2 and time.monotonic() > deadline:
                break
            for turn in range(len(leaders)):  # Each round starts with another leader.
                leader = leaders[(turn + round_) % len(leaders)]
                leader.finals.append(self._measure(station, leader.point, round_))
        sound = (leader for leader in leaders if all(map(counts, leader.finals)))
        self.tuned[-1].ranking = sorted(sound, key=lambda leader: leader.time_s)

    def _measure(self, station: Station, point: Point, round_: int) -> Result:
        self._done += 1

        def progress(_: Result) -> Progress:
            elapsed_s = time.monotonic() - self._loop.started
            remaining_s = elapsed_s / self._done * max(self._total - self._done, 0)
            return Progress(self._done, max(self._total, self._done), elapsed_s, remaining_s, 0.0)

        return self._loop.measure(station, point, round_, progress)


def _settings(resolved: ResolvedPoint) -> Settings:
    sides = dict(zip(LOCAL_NAMES, resolved.local_size or (), strict=False))
    params = {param_axis(name): value for name, value in resolved.params.items()}
    return {"variant": resolved.variant.name, **params, **sides}


def _task(variant: Variant) -> str:
    """Equal for variants that turn inputs of the same shapes into the same answer."""
    spec = variant.spec
    shapes = [arg.shape for arg in spec.args.values() if arg.role in ("in", "inout")]
    # A param of the work formulas may belong to one variant alone, as a tile in `bytes` does.
    without_work = spec.model_copy(update={"flops": None, "bytes": None, "items": None})
    fixed = problem_params(without_work, variant.sources) - set(spec.tunables or ())
    defaults = {name: spec.params[name][0] for name in sorted(fixed)}
    return repr((spec.reference, spec.check, shapes, defaults))


def _sampled_s(contenders: list[Contender]) -> float:
    """Roughly what measuring a leader again will cost."""
    best = min(contenders, key=lambda one: one.trial.time_s or 0.0, default=None)
    return 2 * sum(best.trial.samples_s) + 0.05 if best else 0.0
