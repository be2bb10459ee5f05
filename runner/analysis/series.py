"""Group results into points (all rounds of one point) and into curves (points over size)."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

from runner import units
from runner.results.naming import Series, curve_axis, curve_step, fixed_dims, series, series_title
from runner.results.result import Result, Status

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, slots=True)
class PointRounds:
    """The results of one point in all its rounds.

    `measured` holds the `ok` results. It is empty if any round failed, so that a point that was
    wrong even once gets no throughput figure. `failure` is the first failed result.
    """

    results: tuple[Result, ...]
    measured: tuple[Result, ...]
    failure: Result | None

    @classmethod
    def of(cls, results: Sequence[Result]) -> Self:
        failure = next((result for result in results if result.status.failed), None)
        measured = () if failure else tuple(r for r in results if r.status is Status.OK)
        return cls(tuple(results), measured, failure)

    @property
    def first(self) -> Result:
        return self.results[0]

    @property
    def status(self) -> Status:
        return Status.OK if self.measured else (self.failure or self.first).status

    @property
    def unverified(self) -> bool:
        return not all(result.verified for result in self.measured)

    @property
    def caveat(self) -> str:
        """The text to append to this point's name or figures: " (unverified)", or nothing."""
        return " (unverified)" if self.unverified else ""

    @property
    def time_s(self) -> float:
        """The median time over the rounds, or infinity if the point was not measured."""
        return self.median(lambda result: result.time_s) or math.inf

    @property
    def throughput(self) -> float:
        """The work per second, which ranks the points of one kernel. It is 0 if not measured."""
        return (self.first.work or 1) / self.time_s

    def median(self, figure: Callable[[Result], float | None]) -> float | None:
        """Return the median of `figure(result)` over the measured rounds, ignoring None."""
        # One round is the usual case, and a report calls this for every point, so it is made fast.
        if len(self.measured) == 1:
            return figure(self.measured[0])
        values = [value for result in self.measured if (value := figure(result)) is not None]
        return statistics.median(values) if values else None

    def rounds_s(self) -> list[float]:
        """Return one time for each round.

        Overlapping grids can measure a point twice in a round. The median of those is used.
        """
        rounds = group_by(self.measured, lambda result: result.round).values()
        times_s = ([result.time_s for result in results if result.time_s] for results in rounds)
        return [statistics.median(each) for each in times_s if each]

    def interval_s(self) -> tuple[float, float] | None:
        """Return the range of the rounds' times, or for one round its median's 95% interval."""
        if len(times := self.rounds_s()) > 1:
            return min(times), max(times)
        low = self.median(lambda result: result.time_ci_low_s)
        high = self.median(lambda result: result.time_ci_high_s)
        return (low, high) if low and high else None


@dataclass(frozen=True)
class Curve:
    """Points that differ only in size, smallest first.

    No two points of a curve have the same `step`.
    """

    points: tuple[PointRounds, ...]
    # For a curve along some of the dims, this names the others, as in "m=512 n=512". If a series of
    # whole sizes had to be split, it names the shapes, such as "nx512". Otherwise it is empty.
    shapes: str

    @property
    def first(self) -> Result:
        return self.points[0].first

    @property
    def measured(self) -> list[PointRounds]:
        return [point for point in self.points if point.measured]

    @property
    def axis(self) -> str:
        """The name of the axis along which the curve runs: `size`, or one such as `dims.k`."""
        return curve_axis(self.first)

    def step(self, point: PointRounds) -> int:
        """Return a point's position on `axis`: its x value in a chart, and its step in MLflow."""
        return curve_step(point.first)

    def title(self, swept_axes: Iterable[str] = ()) -> str:
        mark = " (unverified)" if any(point.unverified for point in self.points) else ""
        return series_title(self.first, swept_axes, self.shapes) + mark


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Group items by key. The groups, and the items in each, keep their order of appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def group_rounds(results: Iterable[Result]) -> list[PointRounds]:
    """Group results by point, in the order in which the points were first measured."""
    # Each series gets a number, because storing its full key for every point takes much memory.
    numbers: dict[Series, int] = {}
    points = group_by(results, lambda r: (numbers.setdefault(series(r), len(numbers)), r.shape))
    return [PointRounds.of(rounds) for rounds in points.values()]


def curves(points: Iterable[PointRounds]) -> list[Curve]:
    """Group points into curves, each over whole sizes or along the dims that its grid varies."""
    found = []
    groups = group_by(points, lambda point: (series(point.first), fixed_dims(point.first)))
    for (_, fixed), group in groups.items():
        for shapes, members in _split_by_shape(group).items():
            members.sort(key=lambda point: (curve_step(point.first), point.first.shape))
            found.append(Curve(tuple(members), " ".join(filter(None, (fixed, shapes)))))
    return found


def spaced(items: Sequence[Item], count: int) -> list[Item]:
    """Pick at most `count` items, evenly spaced from the first item to the last."""
    if len(items) <= count or count < 2:
        return list(items[-count:])
    return [items[round(step * (len(items) - 1) / (count - 1))] for step in range(count)]


def thinned(points: Sequence[PointRounds], count: int) -> list[PointRounds]:
    """Pick at most `count` points of a curve without losing its peaks and dips.

    The curve is cut into equal segments. The fastest and the slowest point of each segment are
    kept, and so are the curve's two ends.
    """
    if len(points) <= count:
        return list(points)
    width, kept = math.ceil(2 * len(points) / (count - 2)), {0, len(points) - 1}
    throughputs = [point.throughput for point in points]
    for start in range(0, len(points), width):
        segment = range(start, min(start + width, len(points)))
        kept.add(min(segment, key=throughputs.__getitem__))
        kept.add(max(segment, key=throughputs.__getitem__))
    return [points[index] for index in sorted(kept)]


def _split_by_shape(points: list[PointRounds]) -> dict[str, list[PointRounds]]:
    """Split a series in which several shapes have the same step.

    For example, 64x64 and 64x32 go to the groups "nxn" and "nx32". A series that needs no split is
    returned as one group with the name "".
    """
    shapes = [point.first.shape for point in points]
    if len({curve_step(point.first) for point in points}) == len(shapes):
        return {"": points}
    non_square = {shape[1:] for shape in shapes if len(set(shape)) > 1}
    groups = defaultdict(list)
    for point, shape in zip(points, shapes, strict=True):
        cube = "x".join("n" * len(shape))
        groups[f"nx{units.extent(shape[1:])}" if shape[1:] in non_square else cube].append(point)
    return groups
