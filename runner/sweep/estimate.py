"""Estimate how long the rest of a sweep will take.

A point's *weight* is the time that it would take if the device ran at its ceilings. Its *busy
time*, which is that of its samples and one round trip, is a multiple of its weight. The rest of its
time is *overhead*. Both are learnt from the results so far.

A *set-up point* is the first one of a build and work-group. It compiles, warms up and gets further
checks, so its overhead can be a hundred times that of an *ordinary point*. A sweep over sizes
begins with its few set-up points, and a sweep over params has no others. So they are counted apart.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from runner.analysis.intervals import MIN_SAMPLES
from runner.devices import nominal
from runner.errors import UserError
from runner.manifest.validation import COUNT
from runner.plan.grid import Grid
from runner.plan.plan import Plan
from runner.results.device import Ceilings, Device
from runner.results.point import Point, Timing
from runner.results.result import Result
from runner.workload.outcome import PointAborted
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import Work, Workload, build_workload, declared_work

SAMPLED_SIZES = 64  # A grid's weight and builds are extrapolated from this many of its sizes.
# Times are extrapolated only to points of this many times the weight of the heaviest one so far.
# A budget may leave out all heavy points, so after MANY_POINTS the estimate is shown in any case.
MAX_EXTRAPOLATION = 4
MANY_POINTS = 50
# The overhead is known after this many points, if they also took this long. One pause of the host
# among fewer points would be multiplied by all the points that are left.
MIN_POINTS = 3
MIN_OBSERVED_S = 1.0


@dataclass
class _Ratio:
    """The ratio of two running sums, such as measured seconds per second of weight."""

    amount: float = 0.0
    per: float = 0.0

    def add(self, amount: float, per: float) -> None:
        self.amount += amount
        self.per += per

    def value(self, default: float) -> float:
        return self.amount / self.per if self.per else default


@dataclass
class _Overhead:
    """The overhead of one kind of point, as a straight line over the weight, by least squares.

    It grows with the weight because a larger output takes longer to check.
    """

    count: int = 0
    elapsed_s: float = 0.0
    heaviest: float = 0.0
    _mean_s: float = 0.0
    _mean_weight: float = 0.0
    _squares: float = 0.0  # These two are sums over the deviations from the means.
    _products: float = 0.0

    def add(self, weight: float, overhead_s: float, elapsed_s: float) -> None:
        self.count += 1
        self.elapsed_s += elapsed_s
        self.heaviest = max(self.heaviest, weight)
        deviation = weight - self._mean_weight
        self._mean_weight += deviation / self.count
        self._mean_s += (overhead_s - self._mean_s) / self.count
        self._squares += deviation * (weight - self._mean_weight)
        self._products += deviation * (overhead_s - self._mean_s)

    def at(self, weight: float) -> float:
        if not self._squares:
            return self._mean_s
        # Noise must not give a line that falls, or that is negative for a light point.
        slope = min(max(self._products / self._squares, 0.0), self._mean_s / self._mean_weight)
        weight = min(weight, MAX_EXTRAPOLATION * self.heaviest)
        return self._mean_s + slope * (weight - self._mean_weight)

    def is_known_at(self, weight: float) -> bool:
        is_near = weight <= MAX_EXTRAPOLATION * self.heaviest or self.count >= MANY_POINTS
        return is_near and self.count >= MIN_POINTS and self.elapsed_s >= MIN_OBSERVED_S


@dataclass
class _Family:
    """The points of one variant, timing mode and device. Variants can differ a lot in speed."""

    points_left: float = 0.0
    weight_left: float = 0.0
    busy: _Ratio = field(default_factory=_Ratio)  # Failed points count too, with no busy time.
    measured: int = 0
    heaviest: float = 0.0

    @property
    def has_only_light_results(self) -> bool:
        """Whether the points so far are too small to predict the remaining ones.

        A tiny launch runs far below the ceilings, so its rate says nothing about a large one.
        """
        is_far = self.weight_left > MAX_EXTRAPOLATION * self.heaviest * self.points_left > 0
        return is_far and self.measured < MANY_POINTS


@dataclass
class Estimator:
    """Predicts the time for one point, and for all remaining points. A `Scheduler` owns it."""

    plan: Plan
    devices: dict[str, Device]
    # All points are weighed with one device's ceilings. The learnt multiples correct for others.
    ceilings: Ceilings
    points_left: int
    devices_at_once: float  # The average number of devices that measure at the same time.

    def __post_init__(self) -> None:
        self._families: dict[Hashable, _Family] = defaultdict(_Family)
        self._by_series: dict[Hashable, _Ratio] = defaultdict(_Ratio)
        self._overall = _Ratio()
        self._ordinary, self._set_up = _Overhead(), _Overhead()
        self._any_overhead = _Ratio()  # This is the mean over points of every kind.
        self._builds: set[Hashable] = set()
        self._largest_bytes = 0
        self._weight_left = self._set_ups_left = 0.0
        grids = [grid for grid in self.plan.grids if grid.device in self.devices]
        # This is above 1 with several rounds, and below 1 in a resumed sweep.
        visits = self.points_left / sum(map(len, grids))
        for grid in grids:
            weight, set_ups = self._survey(grid)
            family = self._families[_family(grid)]
            family.points_left += len(grid) * visits
            family.weight_left += weight * visits
            self._weight_left += weight * visits
            self._set_ups_left += set_ups * visits

    @property
    def least_s(self) -> float:
        """The time that the remaining points would take at the device's ceilings."""
        return self._mean_weight * self.points_left / self.devices_at_once

    @property
    def remaining_s(self) -> float:
        return (self._busy_left_s + self.points_left * self.fixed_s) / self.devices_at_once

    @property
    def is_reliable(self) -> bool:
        """Whether enough is known to show `remaining_s` to the user."""
        if any(family.has_only_light_results for family in self._families.values()):
            return False
        usual = self._set_up if self._set_up_share > 0.5 else self._ordinary
        # If the samples outweigh even the overhead of the first points, that need not be known.
        is_minor = self.points_left * self._any_overhead.value(math.inf) < self._busy_left_s
        return is_minor or usual.is_known_at(self._mean_weight)

    @property
    def fixed_s(self) -> float:
        """The mean overhead of the remaining points."""
        return self._overhead_s(self._mean_weight)

    def cost_s(self, point: Point) -> float:
        weight = self._weight(point)
        return self._overhead_s(weight) + weight * self._by_series[_series(point)].value(1.0)

    def record(self, point: Point, result: Result, elapsed_s: float) -> None:
        """Learn from a finished point, which took `elapsed_s` including all overhead."""
        weight, busy_s = self._weight_of_result(point, result), 0.0
        if result.time_s is not None:
            round_trip_s = result.total_s or 0.0
            busy_s = round_trip_s + _samples(point) * point.launches_per_sample * result.time_s
            self._by_series[_series(point)].add(busy_s, weight)
            self._overall.add(busy_s, weight)
        self.points_left -= 1
        self._weight_left -= weight
        family = self._families[_family(point)]
        family.points_left -= 1
        family.weight_left -= weight
        family.busy.add(busy_s, weight)
        family.measured += 1
        family.heaviest = max(family.heaviest, weight)

        overhead_s = max(elapsed_s - busy_s, 0.0)
        if kind := self._kind_of(point, result):
            kind.add(weight, overhead_s, elapsed_s)
        self._any_overhead.add(overhead_s, 1)

    def _kind_of(self, point: Point, result: Result) -> _Overhead | None:
        """Record a point's build and size, and return the kind of overhead that it shows.

        Return None if its overhead was a one-time cost, which later points will not have.
        """
        is_first = not self._builds  # It calibrates the clock, among other things.
        is_largest = (result.footprint_bytes or 0) > self._largest_bytes  # It allocates memory.
        self._largest_bytes = max(self._largest_bytes, result.footprint_bytes or 0)
        # All results of one build have the same `build_s`, and a new worker builds again.
        build = _series(point), point.params, result.local_size, result.round, result.build_s
        if build in self._builds:
            return None if is_largest else self._ordinary
        self._builds.add(build)
        self._set_ups_left -= 1
        return None if is_first else self._set_up

    @property
    def _mean_weight(self) -> float:
        return max(self._weight_left, 0.0) / max(self.points_left, 1)

    @property
    def _set_up_share(self) -> float:
        return min(max(self._set_ups_left, 0.0) / max(self.points_left, 1), 1.0)

    @property
    def _busy_left_s(self) -> float:
        overall = self._overall.value(1.0)
        left = (family for family in self._families.values() if family.points_left >= 0.5)
        return sum(max(one.weight_left, 0.0) * one.busy.value(overall) for one in left)

    def _overhead_s(self, weight: float) -> float:
        share = self._set_up_share
        return share * self._set_up.at(weight) + (1 - share) * self._ordinary.at(weight)

    def _weight(self, point: Point) -> float:
        return weigh(point, self.plan, self.devices[point.device], self.ceilings)

    def _weight_of_result(self, point: Point, result: Result) -> float:
        """Return `_weight(point)`. A result that holds the declared work saves computing it."""
        work_was_measured = result.counting_s is not None or result.repeats_removed
        if result.bytes is None or result.footprint_bytes is None or work_was_measured:
            return self._weight(point)
        work, device = Work(result.flops, result.bytes, result.items), self.devices[point.device]
        return _time_at_ceilings_s(point, work, result.footprint_bytes, device, self.ceilings)

    def _survey(self, grid: Grid) -> tuple[float, float]:
        """Estimate a grid's total weight and its number of set-up points, from a sample."""
        device, count = self.devices[grid.device], min(len(grid.sizes), SAMPLED_SIZES)
        indices = (int((i + 0.5) * len(grid.sizes) / count) for i in range(count))
        per_size = max(1, 4 * SAMPLED_SIZES // count)
        points = [p for i in indices for p in itertools.islice(grid.points(i), per_size)]
        weight, builds = 0.0, set()
        for point in points:
            workload, its_weight = _weighed(point, self.plan, device, self.ceilings)
            weight += its_weight
            from_size = (workload.defines, workload.resolved.local_size) if workload else None
            builds.add((point.params, point.local_size, point.dtype, from_size))
        combinations = math.prod(map(len, (grid.local_sizes, grid.dtypes, *grid.params.values())))
        sampled = min(combinations, len({build[:-1] for build in builds}))
        per_combination = len(builds) / max(sampled, 1)
        if per_combination > count / 2:  # The size is a macro, so the other sizes need builds too.
            per_combination *= len(grid.sizes) / count
        set_ups = min(combinations * per_combination, len(grid))
        return weight * len(grid) / max(len(points), 1), set_ups


def weigh(point: Point, plan: Plan, device: Device, ceilings: Ceilings) -> float:
    """Return the seconds that the point would take at these ceilings, or 0 if it cannot run."""
    return _weighed(point, plan, device, ceilings)[1]


def _weighed(
    point: Point, plan: Plan, device: Device, ceilings: Ceilings
) -> tuple[Workload | None, float]:
    try:
        workload = build_workload(resolve_point(point, plan.manifests[point.manifest_key], device))
        counts = {COUNT: 0} if workload.resolved.variant.spec.counting else {}
        work = declared_work(workload, counts)
    except (PointAborted, UserError):  # The worker reports this error when it gets the point.
        return None, 0.0
    if any(array.nbytes > device.max_buffer_bytes for array in workload.arrays):
        return None, 0.0
    return workload, _time_at_ceilings_s(point, work, workload.footprint_bytes, device, ceilings)


def _time_at_ceilings_s(
    point: Point, work: Work, footprint_bytes: int, device: Device, ceilings: Ceilings
) -> float:
    # A typical rate replaces any ceiling whose probe failed.
    typical = nominal.RATES["cpu" if device.kind == "cpu" else "gpu"]
    launch_s = max(
        (work.flops or 0) / (ceilings.float_gflops or typical.float_gflops),
        work.bytes / (ceilings.memory_gbps or typical.memory_gbps),
    )
    upload_s = footprint_bytes / (ceilings.h2d_gbps or typical.h2d_gbps)
    launches = 1 + _samples(point) * point.launches_per_sample
    return (launches * launch_s + upload_s) / 1e9


def _samples(point: Point) -> int:
    automatic = point.iterations == "auto" or point.timing is Timing.AMORTIZED
    return MIN_SAMPLES if automatic else int(point.iterations)


def _family(of: Point | Grid) -> Hashable:
    return of.manifest_key, of.variant, of.timing, of.device


def _series(point: Point) -> Hashable:
    return _family(point), point.dtype
