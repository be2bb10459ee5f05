"""Estimate how long the rest of a sweep will take.

A point's *weight* is the time that it would take if the device ran at its ceilings. Its estimated
cost is a fixed overhead plus a multiple of its weight. Both are learnt from the results so far.
"""

import itertools
from collections import defaultdict
from dataclasses import dataclass

from runner.analysis.intervals import MIN_SAMPLES
from runner.devices import nominal
from runner.errors import UserError
from runner.manifest.validation import COUNT
from runner.plan.plan import Plan
from runner.results.device import Ceilings, Device
from runner.results.point import Point, Timing
from runner.results.result import Result
from runner.workload.outcome import PointAborted
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import Work, build_workload, declared_work

SAMPLED_SIZES = 64  # A grid's total weight is extrapolated from this many of its sizes.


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
class Estimator:
    """Predicts the time for one point, and for all remaining points. A `Scheduler` owns it."""

    plan: Plan
    devices: dict[str, Device]
    # All points are weighed with one device's ceilings. The learnt multiples correct for others.
    ceilings: Ceilings
    points_left: int
    devices_at_once: float  # The average number of devices that measure at the same time.

    def __post_init__(self) -> None:
        self._weight_left = self._mean_weight() * self.points_left
        self._fixed = _Ratio()
        self._overall = _Ratio()
        self._by_series: dict[object, _Ratio] = defaultdict(_Ratio)

    @property
    def least_s(self) -> float:
        """The time that the remaining points would take at the device's ceilings."""
        return max(self._weight_left, 0.0) / self.devices_at_once if self.points_left else 0.0

    @property
    def remaining_s(self) -> float:
        fixed_s = self.points_left * self.fixed_s / self.devices_at_once
        return fixed_s + self.least_s * self._overall.value(1.0)

    @property
    def fixed_s(self) -> float:
        """The mean overhead of a point: its elapsed time minus the time of its timed work."""
        return self._fixed.value(0.0)

    def cost_s(self, point: Point) -> float:
        return self.fixed_s + self._weight(point) * self._by_series[_series(point)].value(1.0)

    def record(self, point: Point, result: Result, elapsed_s: float) -> None:
        """Learn from a finished point, which took `elapsed_s` including all overhead."""
        weight = self._weight_of_result(point, result)
        self.points_left -= 1
        self._weight_left -= weight
        series = self._by_series[_series(point)]
        # The first point of a series includes a build and a warm-up, so its overhead is untypical.
        is_first = not series.per
        busy_s = 0.0
        if result.time_s is not None:
            round_trip_s = result.total_s or 0.0
            busy_s = round_trip_s + _samples(point) * point.launches_per_sample * result.time_s
            series.add(busy_s, weight)
            self._overall.add(busy_s, weight)
        if not is_first:
            self._fixed.add(max(elapsed_s - busy_s, 0.0), 1)

    def _weight(self, point: Point) -> float:
        return weigh(point, self.plan, self.devices[point.device], self.ceilings)

    def _weight_of_result(self, point: Point, result: Result) -> float:
        """Return `_weight(point)`. A result that holds the declared work saves computing it."""
        work_was_measured = result.counting_s is not None or result.repeats_removed
        if result.bytes is None or result.footprint_bytes is None or work_was_measured:
            return self._weight(point)
        work, device = Work(result.flops, result.bytes, result.items), self.devices[point.device]
        return _time_at_ceilings_s(point, work, result.footprint_bytes, device, self.ceilings)

    def _mean_weight(self) -> float:
        total, grids = 0.0, [grid for grid in self.plan.grids if grid.device in self.devices]
        for grid in grids:
            count = min(len(grid.sizes), SAMPLED_SIZES)
            indices = (int((i + 0.5) * len(grid.sizes) / count) for i in range(count))
            per_size = max(1, 4 * SAMPLED_SIZES // count)
            points = [p for i in indices for p in itertools.islice(grid.points(i), per_size)]
            total += sum(map(self._weight, points)) * len(grid) / max(len(points), 1)
        return total / sum(map(len, grids))


def weigh(point: Point, plan: Plan, device: Device, ceilings: Ceilings) -> float:
    """Return the seconds that the point would take at these ceilings, or 0 if it cannot run."""
    try:
        workload = build_workload(resolve_point(point, plan.manifests[point.manifest_key], device))
        counts = {COUNT: 0} if workload.resolved.variant.spec.counting else {}
        work = declared_work(workload, counts)
    except (PointAborted, UserError):  # The worker reports this error when it gets the point.
        return 0.0
    if any(array.nbytes > device.max_buffer_bytes for array in workload.arrays):
        return 0.0
    return _time_at_ceilings_s(point, work, workload.footprint_bytes, device, ceilings)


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


def _series(point: Point) -> object:
    return point.manifest_key, point.variant, point.dtype, point.timing, point.device
