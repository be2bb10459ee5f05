"""A point's rounds taken together, and the curves that such points make over size."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

from runner import units
from runner.results.naming import Series, series, series_title
from runner.results.result import Result, Status

Item = TypeVar("Item")


@dataclass(frozen=True, slots=True)
class PointRounds:
    """One point in all its rounds. If it failed in any, it has no figures."""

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
    def time_s(self) -> float:
        return self.median(lambda result: result.time_s) or math.inf

    @property
    def pace(self) -> float:
        """Work in a second. It ranks the points of one kernel, and is 0 without figures."""
        return (self.first.work or 1) / self.time_s

    def median(self, figure: Callable[[Result], float | None]) -> float | None:
        if len(self.measured) == 1:  # the usual case, and a report asks it of every point
            return figure(self.measured[0])
        values = [value for result in self.measured if (value := figure(result)) is not None]
        return statistics.median(values) if values else None

    def rounds_s(self) -> list[float]:
        """One time for each round, though two grids may both have measured the point in it."""
        times = defaultdict(list)
        for result in self.measured:
            if result.time_s:
                times[result.round].append(result.time_s)
        return [statistics.median(each) for each in times.values()]

    def interval_s(self) -> tuple[float, float] | None:
        """The range of the rounds' medians. For one round, its median's 95% interval."""
        if len(times := self.rounds_s()) > 1:
            return min(times), max(times)
        low = self.median(lambda result: result.time_ci_low_s)
        high = self.median(lambda result: result.time_ci_high_s)
        return (low, high) if low and high else None


@dataclass(frozen=True)
class Curve:
    """Points that differ only in size, smallest first. No two have the same first dimension."""

    points: tuple[PointRounds, ...]
    shapes: str  # such as `nx512`, where the series had to be split; otherwise empty

    @property
    def first(self) -> Result:
        return self.points[0].first

    @property
    def measured(self) -> list[PointRounds]:
        return [point for point in self.points if point.measured]

    def title(self, swept_axes: Iterable[str] = ()) -> str:
        mark = " (unverified)" if any(point.unverified for point in self.points) else ""
        return series_title(self.first, swept_axes, self.shapes) + mark


def pool(results: Iterable[Result]) -> list[PointRounds]:
    """In the order first measured."""
    numbers: dict[Series, int] = {}  # A series' own key is too large to keep for each point.
    rounds = defaultdict(list)
    for result in results:
        rounds[numbers.setdefault(series(result), len(numbers)), result.shape].append(result)
    return [PointRounds.of(each) for each in rounds.values()]


def curves(points: Iterable[PointRounds]) -> list[Curve]:
    grouped = defaultdict(list)
    for point in points:
        grouped[series(point.first)].append(point)
    return [
        Curve(tuple(sorted(family, key=lambda point: point.first.shape)), shapes)
        for members in grouped.values()
        for shapes, family in _families(members).items()
    ]


def spaced(items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` items, evenly from the first to the last."""
    if len(items) <= count or count < 2:
        return list(items[-count:])
    return [items[round(step * (len(items) - 1) / (count - 1))] for step in range(count)]


def thinned(points: Sequence[PointRounds], count: int) -> list[PointRounds]:
    """At most `count` points: both ends, and the fastest and slowest of each stretch between."""
    if len(points) <= count:
        return list(points)
    width, kept = math.ceil(2 * len(points) / (count - 2)), {0, len(points) - 1}
    paces = [point.pace for point in points]
    for start in range(0, len(points), width):
        stretch = range(start, min(start + width, len(points)))
        kept |= {min(stretch, key=paces.__getitem__), max(stretch, key=paces.__getitem__)}
    return [points[index] for index in sorted(kept)]


def _families(points: list[PointRounds]) -> dict[str, list[PointRounds]]:
    """Shapes that share a first dimension are told apart by their other dimensions."""
    shapes = [point.first.shape for point in points]
    if len({shape[0] for shape in shapes}) == len(shapes):
        return {"": points}
    oblong = {shape[1:] for shape in shapes if len(set(shape)) > 1}
    families = defaultdict(list)
    for point, shape in zip(points, shapes, strict=True):
        cube = "x".join("n" * len(shape))
        families[f"nx{units.extent(shape[1:])}" if shape[1:] in oblong else cube].append(point)
    return families
