"""Read the sweeps that a report shows, and choose which curves and points to draw."""

from dataclasses import dataclass
from functools import cached_property

from runner.analysis.findings.diagnosis import diagnose
from runner.analysis.series import Curve, PointRounds, curves, group_by, group_rounds, spaced
from runner.results.folder import SweepFolder
from runner.results.naming import point_title, varying_axes
from runner.results.result import Result


class ReportData:
    """One sweep's results, read once and grouped into points and curves for the report."""

    def __init__(self, folder: SweepFolder, prefix: str = "") -> None:
        """`prefix`, such as "A: ", starts this sweep's names in a report of several sweeps."""
        self.folder = folder
        self.prefix = prefix
        self.sweep = folder.describe()
        self.diagnosed = diagnose(folder.reader(self.sweep), self.sweep)
        self.results = [result for result, _ in self.diagnosed]
        self.points = group_rounds(self.results)
        self.curves = curves(self.points)
        self.swept_axes = varying_axes(curve.first for curve in self.curves)

    def device_name(self, result: Result) -> str:
        """Return the device's name, preceded by its id if the sweep used several devices."""
        several = "device" in self.swept_axes
        return f"{result.device_id} {result.device}" if several else result.device


@dataclass(frozen=True)
class PlotPoint:
    """A point together with the sweep that it belongs to, which is needed to name it."""

    data: ReportData
    point: PointRounds

    @property
    def name(self) -> str:
        title = point_title(self.point.first, self.data.swept_axes)
        return self.data.prefix + title + self.point.caveat


@dataclass(frozen=True)
class Line:
    """A curve together with the sweep that it belongs to, drawn as one line of a chart."""

    data: ReportData
    curve: Curve
    number: int  # This chooses the line's colour, which is the same in every chart.

    @cached_property
    def name(self) -> str:
        return self.data.prefix + self.curve.title(self.data.swept_axes)

    @cached_property
    def throughput(self) -> float:
        """The best throughput on the curve, or 0 if none of its points was measured."""
        return max(point.throughput for point in self.curve.points)

    def plot_point(self, point: PointRounds) -> PlotPoint:
        return PlotPoint(self.data, point)


def lines_of(sweeps: list[ReportData]) -> list[Line]:
    pairs = ((data, curve) for data in sweeps for curve in data.curves)
    return [Line(data, curve, number) for number, (data, curve) in enumerate(pairs)]


def by_kernel(lines: list[Line]) -> dict[str, list[Line]]:
    return group_by(lines, lambda line: line.curve.first.kernel)


def fastest(lines: list[Line], count: int) -> list[Line]:
    """Keep about `count` lines: the fastest of each kernel in equal numbers, in their old order."""
    if len(lines) <= count:
        return lines
    kernels = by_kernel(lines).values()
    ranked = (sorted(group, key=lambda line: -line.throughput) for group in kernels)
    kept = (line for group in ranked for line in group[: max(count // len(kernels), 1)])
    return sorted(kept, key=lambda line: line.number)


def selection(lines: list[Line], count: int) -> tuple[list[PlotPoint], str]:
    """Pick about `count` measured points that represent all lines.

    Also return a sentence for the caption if some points were left out, or else "".
    """
    lines = [line for line in lines if line.throughput]
    total = sum(len(line.curve.measured) for line in lines)
    kept = fastest(lines, count)
    per_line = total if total <= count else max(count // len(kept), 1)
    picked = [line.plot_point(p) for line in kept for p in spaced(line.curve.measured, per_line)]
    picked.sort(key=lambda entry: (entry.point.first.kernel, entry.point.first.shape))
    if len(picked) == total:
        return picked, ""
    which = "sizes across the range" if per_line > 1 else "the largest size"
    which += " of the fastest series" if len(kept) < len(lines) else " of each series"
    return picked, f" Shown: {len(picked)} of {total:,} points, {which}."
