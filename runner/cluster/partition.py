"""Deal a plan's missing points into shares of about equal work, one for each task."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from runner.config.launcher import Launcher, LauncherKind
from runner.devices import nominal
from runner.results.point import Point
from runner.sweep.estimate import weigh
from runner.sweep.scheduler import PendingPoints

FIXED_S = 0.01  # what a point costs, however small
SLURM_TASKS = 16  # the most, unless `tasks` or `array_parallelism` says otherwise
LOCAL_TASKS = 2
_SIZE_BITS = 7  # Sizes that agree in so many leading bits are weighed once.


@dataclass(frozen=True)
class Share:
    """A point's rounds stay together, and so are measured on one device."""

    selector: str
    positions: tuple[int, ...]  # among the selector's points


@dataclass(frozen=True)
class Deal:
    shares: list[Share]
    costs_s: dict[str, float]  # of one round, by point id
    total_s: float


def deal(backlog: PendingPoints, launcher: Launcher) -> Deal:
    plan, costs_s = backlog.plan, {}
    work: dict[str, dict[int, float]] = {}
    for selector in plan.devices:
        kind = "cpu" if plan.device_kinds.get(selector, selector) == "cpu" else "gpu"
        weights: dict[Point, float] = {}
        for position, point in enumerate(plan.points(selector)):
            if rounds := sum(backlog.lacks(point, r) for r in range(plan.settings.rounds)):
                near = replace(point, shape=tuple(map(_rounded, point.shape)))
                if not weights.get(near):  # A size that is skipped says nothing of its neighbours.
                    weights[near] = weigh(point, plan, nominal.DEVICES[kind], nominal.RATES[kind])
                costs_s[point.id] = FIXED_S + weights[near]
                work.setdefault(selector, {})[position] = rounds * costs_s[point.id]
    counts = _apportion(work, launcher)
    shares = [Share(s, positions) for s in work for positions in _balance(work[s], counts[s])]
    return Deal(shares, costs_s, sum(sum(own.values()) for own in work.values()))


def _apportion(work: dict[str, dict[int, float]], launcher: Launcher) -> dict[str, int]:
    """Each selector gets a task, and each further task goes to the one whose tasks are longest."""
    totals = {selector: sum(own.values()) for selector, own in work.items()}
    most = {selector: len(own) for selector, own in work.items()}
    if not launcher.tasks:  # Nothing ends before the largest point does, so more would only queue.
        most = {s: min(most[s], math.ceil(totals[s] / max(work[s].values()))) for s in work}
    default = SLURM_TASKS if launcher.backend is LauncherKind.SLURM else LOCAL_TASKS
    tasks = min(launcher.tasks or launcher.at_once or default, sum(most.values()))
    counts = dict.fromkeys(work, 1)
    for _ in range(tasks - len(work)):
        counts[
            max((s for s in work if counts[s] < most[s]), key=lambda s: totals[s] / counts[s])
        ] += 1
    return counts


def _balance(costs_s: dict[int, float], count: int) -> Sequence[tuple[int, ...]]:
    """The dearest point first, each to the lightest share. So each spans the range of sizes."""
    shares: list[list[int]] = [[] for _ in range(count)]
    loads = [(0.0, index) for index in range(count)]
    for position in sorted(costs_s, key=costs_s.__getitem__, reverse=True):
        load_s, index = loads[0]
        shares[index].append(position)
        heapq.heapreplace(loads, (load_s + costs_s[position], index))
    return [tuple(sorted(share)) for share in shares]


def _rounded(side: int) -> int:
    dropped = max(side.bit_length() - _SIZE_BITS, 0)
    return side >> dropped << dropped
