"""Divide a sweep's missing points between cluster tasks, so that each has about the same work."""

import heapq
import math
from dataclasses import dataclass, replace

from runner.config.launcher import Launcher, LauncherKind
from runner.devices import nominal
from runner.results.point import Point
from runner.sweep.estimate import weigh
from runner.sweep.scheduler import PendingPoints

FIXED_S = 0.01  # Even the smallest point takes about this long.
# The largest number of tasks, unless the user sets `tasks` or `array_parallelism`.
SLURM_TASKS = 16
LOCAL_TASKS = 2
_SIZE_BITS = 7  # To save time, sizes whose leading 7 bits are equal get the same cost estimate.

_Costs = dict[int, float]  # Maps a point's index in `plan.points(selector)` to its cost in seconds.


@dataclass(frozen=True)
class Partition:
    """The points of each task, and the estimated costs that were used to divide them."""

    # For each task: its device selector, and the indices of its points in `plan.points(selector)`.
    # One task measures all rounds of a point, so they all run on the same device.
    tasks: list[tuple[str, tuple[int, ...]]]
    costs_s: dict[str, float]  # Maps a point's id to the estimated time for one round of it.
    total_s: float


def partition(pending: PendingPoints, launcher: Launcher) -> Partition:
    """Estimate each point's cost on a typical GPU or CPU, and assign the points to tasks."""
    plan, costs_s = pending.plan, {}
    work: dict[str, _Costs] = {}
    for selector in plan.devices:
        kind = "cpu" if plan.device_kinds.get(selector, selector) == "cpu" else "gpu"
        weights: dict[Point, float] = {}
        for position, point in enumerate(plan.points(selector)):
            if rounds := sum(pending.is_missing(point, r) for r in range(plan.settings.rounds)):
                near = replace(point, shape=tuple(map(_rounded, point.shape)))
                # A size that will be skipped weighs 0. That weight is not reused for similar sizes.
                if not weights.get(near):
                    weights[near] = weigh(point, plan, nominal.DEVICES[kind], nominal.RATES[kind])
                costs_s[point.id] = FIXED_S + weights[near]
                work.setdefault(selector, {})[position] = rounds * costs_s[point.id]
    tasks = []
    for selector, count in _count_tasks(work, launcher).items():
        tasks += [(selector, positions) for positions in _balance(work[selector], count)]
    return Partition(tasks, costs_s, sum(sum(costs.values()) for costs in work.values()))


def _count_tasks(work: dict[str, _Costs], launcher: Launcher) -> dict[str, int]:
    """Decide how many tasks each device selector gets.

    Every selector gets one. Each further task goes to the selector with the most work per task.
    """
    totals = {selector: sum(costs.values()) for selector, costs in work.items()}
    limits = {selector: len(costs) for selector, costs in work.items()}
    if not launcher.tasks:
        # The sweep takes at least as long as its largest point. Tasks that are shorter than that
        # point would not end it any sooner.
        for selector, costs in work.items():
            limits[selector] = min(len(costs), math.ceil(totals[selector] / max(costs.values())))
    default = SLURM_TASKS if launcher.backend is LauncherKind.SLURM else LOCAL_TASKS
    tasks = min(launcher.tasks or launcher.at_once or default, sum(limits.values()))
    counts = dict.fromkeys(work, 1)
    for _ in range(tasks - len(work)):
        below_limit = [selector for selector in work if counts[selector] < limits[selector]]
        busiest = max(below_limit, key=lambda selector: totals[selector] / counts[selector])
        counts[busiest] += 1
    return counts


def _balance(costs_s: _Costs, count: int) -> list[tuple[int, ...]]:
    """Assign the points longest first, each to the task with the least work so far.

    As a result, every task gets both small and large sizes.
    """
    tasks: list[list[int]] = [[] for _ in range(count)]
    loads = [(0.0, index) for index in range(count)]
    for position in sorted(costs_s, key=costs_s.__getitem__, reverse=True):
        load_s, index = loads[0]
        tasks[index].append(position)
        heapq.heapreplace(loads, (load_s + costs_s[position], index))
    return [tuple(sorted(positions)) for positions in tasks]


def _rounded(side: int) -> int:
    dropped = max(side.bit_length() - _SIZE_BITS, 0)
    return side >> dropped << dropped
