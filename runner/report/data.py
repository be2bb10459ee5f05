"""The sweeps that a report shows, read once, with a name for each point and curve."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from runner.analysis.findings.diagnosis import diagnose
from runner.analysis.series import Curve, PointRounds, curves, pool, spaced
from runner.results.folder import SweepFolder
from runner.results.naming import point_title, varying
from runner.results.result import Result


class ReportData:
    def __init__(self, folder: SweepFolder, mark: str = "") -> None:
        """`mark` starts every name, where a report has several sweeps."""
        self.folder = folder
        self.mark = mark
        self.sweep = folder.describe()
        self.diagnosed = diagnose(folder.reader(self.sweep), self.sweep)
        self.results = [result for result, _ in self.diagnosed]
        self.points = pool(self.results)
        self.curves = curves(self.points)
        self.swept_axes = varying(curve.first for curve in self.curves)

    def device_name(self, result: Result) -> str:
        """With its id, where the sweep has several."""
        return (
            f"{result.device_id} {result.device}" if "device" in self.swept_axes else result.device
        )


@dataclass(frozen=True)
class PlotPoint:
    study: ReportData
    point: PointRounds

    @property
    def name(self) -> str:
        caveat = " (unverified)" if self.point.unverified else ""
        return self.study.mark + point_title(self.point.first, self.study.swept_axes) + caveat


@dataclass(frozen=True)
class Line:
    study: ReportData
    curve: Curve
    number: int  # picks its colour, the same in every chart

    @cached_property
    def name(self) -> str:
        return self.study.mark + self.curve.title(self.study.swept_axes)

    @cached_property
    def pace(self) -> float:
        return max(point.pace for point in self.curve.points)

    def spots(self, points: Iterable[PointRounds]) -> list[PlotPoint]:
        return [PlotPoint(self.study, point) for point in points]


def lines_of(studies: list[ReportData]) -> list[Line]:
    owned = ((study, curve) for study in studies for curve in study.curves)
    return [Line(study, curve, number) for number, (study, curve) in enumerate(owned)]


def by_kernel(lines: list[Line]) -> dict[str, list[Line]]:
    grouped = defaultdict(list)
    for line in lines:
        grouped[line.curve.first.kernel].append(line)
    return grouped


def fastest(lines: list[Line], count: int) -> list[Line]:
    """In their own order, and with a share for each kernel."""
    if len(lines) <= count:
        return lines
    kernels = by_kernel(lines).values()
    ranked = (sorted(own, key=lambda line: -line.pace) for own in kernels)
    kept = (line for own in ranked for line in own[: max(count // len(kernels), 1)])
    return sorted(kept, key=lambda line: line.number)


def selection(lines: list[Line], count: int) -> tuple[list[PlotPoint], str]:
    """About `count` measured points that stand for all, and a sentence if some are left out."""
    lines = [line for line in lines if line.pace]
    total = sum(len(line.curve.measured) for line in lines)
    kept = fastest(lines, count)
    each = total if total <= count else max(count // len(kept), 1)
    spots = [spot for line in kept for spot in line.spots(spaced(line.curve.measured, each))]
    spots.sort(key=lambda spot: (spot.point.first.kernel, spot.point.first.shape))
    which = "sizes across the range" if each > 1 else "the largest size"
    which += " of the fastest series" if len(kept) < len(lines) else " of each series"
    return spots, f" Shown: {len(spots)} of {total:,} points, {which}." * (len(spots) < total)
