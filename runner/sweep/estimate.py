"""How long the rest of a sweep will take.

A point's weight is the least time that the device's ceilings allow it. Its cost is a fixed part
and a multiple of its weight, both learnt from the points so far.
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
from runner.workload.workload import build_workload, declared_work

SAMPLED_SIZES = 64  # of each grid, for its total weight


@dataclass
class _Ratio:
    amount: float = 0.0
    per: float = 0.0

    def add(self, amount: float, per: float) -> None:
        self.amount += amount
        self.per += per

    def value(self, default: float) -> float:
        return self.amount / self.per if self.per else default


class Estimator:
    def __init__(
        self, plan: Plan, devices: dict[str, Device], ceilings: Ceilings, left: int, abreast: float
    ) -> None:
        """One device's `ceilings` weigh every point; the learnt multiple corrects for others.

        `left` points are to come, on average `abreast` at a time.
        """
        self._plan = plan
        self._devices = devices
        self._ceilings = ceilings
        self._abreast = abreast
        self._points_left = left
        self._weight_left = self._mean_weight() * left
        self._fixed = _Ratio()
        self._overall = _Ratio()
        self._by_series: dict[object, _Ratio] = defaultdict(_Ratio)

    @property
    def least_s(self) -> float:
        return max(self._weight_left, 0.0) / self._abreast if self._points_left else 0.0

    @property
    def remaining_s(self) -> float:
        fixed_s = self._points_left * self.fixed_s / self._abreast
        return fixed_s + self.least_s * self._overall.value(1.0)

    @property
    def fixed_s(self) -> float:
        return self._fixed.value(0.0)

    def cost_s(self, point: Point) -> float:
        return self.fixed_s + self._weight(point) * self._by_series[_series(point)].value(1.0)

    def record(self, point: Point, result: Result, elapsed_s: float) -> None:
        weight = self._weight(point)
        self._points_left -= 1
        self._weight_left -= weight
        series = self._by_series[_series(point)]
        is_first = not series.per  # It paid for a build and a warm-up.
        busy_s = 0.0
        if result.time_s is not None:
            trip_s = result.total_s or 0.0
            busy_s = trip_s + _samples(point) * point.launches_per_sample * result.time_s
            series.add(busy_s, weight)
            self._overall.add(busy_s, weight)
        if not is_first:
            self._fixed.add(max(elapsed_s - busy_s, 0.0), 1)

    def _weight(self, point: Point) -> float:
        return weigh(point, self._plan, self._devices[point.device], self._ceilings)

    def _mean_weight(self) -> float:
        total, grids = 0.0, [grid for grid in self._plan.grids if grid.device in self._devices]
        for grid in grids:
            count = min(len(grid.sizes), SAMPLED_SIZES)
            indices = (int((i + 0.5) * len(grid.sizes) / count) for i in range(count))
            each = max(1, 4 * SAMPLED_SIZES // count)
            points = [p for i in indices for p in itertools.islice(grid.points(i), each)]
            total += sum(map(self._weight, points)) * len(grid) / len(points)
        return total / sum(map(len, grids))


def weigh(point: Point, plan: Plan, device: Device, ceilings: Ceilings) -> float:
    try:
        workload = build_workload(resolve_point(point, plan.manifests[point.kernel], device))
        work = declared_work(
            workload, {COUNT: 0} if workload.resolved.variant.spec.counting else {}
        )
    except (PointAborted, UserError):  # The worker reports it.
        return 0.0
    if any(array.nbytes > device.max_buffer_bytes for array in workload.arrays):
        return 0.0
    typical = nominal.RATES["cpu" if device.kind == "cpu" else "gpu"]  # where a probe failed
    launch_s = max(
        (work.flops or 0) / (ceilings.float_gflops or typical.float_gflops),
        work.bytes / (ceilings.memory_gbps or typical.memory_gbps),
    )
    upload_s = workload.footprint_bytes / (ceilings.h2d_gbps or typical.h2d_gbps)
    launches = 1 + _samples(point) * point.launches_per_sample
    return (launches * launch_s + upload_s) / 1e9


def _samples(point: Point) -> int:
    automatic = point.iterations == "auto" or point.timing is Timing.AMORTIZED
    return MIN_SAMPLES if automatic else int(point.iterations)


def _series(point: Point) -> object:
    return point.kernel, point.variant, point.dtype, point.timing, point.device
