"""Read the sweeps that a report shows, and choose which curves and points to draw."""

from array import array
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from runner.analysis.baseline import baseline_variant, with_speedups
from runner.analysis.findings.diagnosis import diagnose
from runner.analysis.problems import Problems
from runner.analysis.series import Curve, PointRounds, curves, group_by, group_rounds, spaced
from runner.analysis.spans import SPAN_NOTE, as_compared, is_by_span
from runner.analysis.tuning import read_tuning
from runner.results.folder import SweepFolder
from runner.results.naming import point_title, varying_axes
from runner.results.result import Result

# The samples of a whole sweep might not fit in memory. Those beyond this number are read again if a
# chart needs them.
MAX_KEPT_SAMPLES = 4_000_000

LEADERS_NOTE = " A leader of the search has its final rounds, and any other point its one trial."


class ReportData:
    """One sweep's results, read once and grouped into points and curves for the report."""

    def __init__(self, folder: SweepFolder, name: str = "") -> None:
        """`name` tells this sweep from the others in a report of several sweeps."""
        self.folder = folder
        self.name = name
        self.prefix = f"{name}: " if name else ""
        self.sweep = folder.describe()
        self.problems = Problems(self.sweep, folder)
        self.baseline = baseline_variant(self.sweep)
        self._samples_s: dict[str, Sequence[float]] = {}
        self.diagnosed = with_speedups(diagnose(self._read(), self.sweep), self.problems)
        self.results = [result for result, _ in self.diagnosed]
        self.tuning = read_tuning(folder, self.sweep, self.results)
        # Every chart and table draws the times by which the points are ranked.
        compared = as_compared(self.results, self.problems)
        self.points = self._with_leaders_finals(group_rounds(compared))
        self.curves = curves(self.points)
        self.swept_axes = varying_axes(curve.first for curve in self.curves)

    def device_name(self, result: Result) -> str:
        """Return the device's name, preceded by its id if the sweep used several devices."""
        several = "device" in self.swept_axes
        return f"{result.device_id} {result.device}" if several else result.device

    def samples_s(self, keys: set[str]) -> dict[str, Sequence[float]]:
        """Return the samples of the results with these keys."""
        if keys <= self._samples_s.keys():
            return {key: self._samples_s[key] for key in keys}
        return {r.key: r.samples_s for r in self.folder.reader(self.sweep) if r.key in keys}

    def _read(self) -> Iterator[Result]:
        count = 0
        for result in self.folder.reader(self.sweep):
            count += len(result.samples_s)
            if count <= MAX_KEPT_SAMPLES:
                self._samples_s[result.key] = array("d", result.samples_s)
            yield result

    def _with_leaders_finals(self, points: list[PointRounds]) -> list[PointRounds]:
        """Keep only those rounds of a search's leaders that the tuner counts.

        Every chart and table then has the figures that `tune` printed.
        """
        problems = self.tuning.problems if self.tuning else ()
        finals = {
            one.rounds.first.point_id: one.rounds for each in problems for one in each.leaders
        }
        return [finals.get(point.first.point_id, point) for point in points]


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
        mark = " (baseline)" if self.curve.first.is_baseline else ""
        return self.data.prefix + self.curve.title(self.data.swept_axes) + mark

    @cached_property
    def throughput(self) -> float:
        """The best throughput on the curve, or 0 if none of its points was measured."""
        return max(point.throughput for point in self.curve.points)

    @property
    def answer(self) -> Hashable:
        """A key that is equal for lines that compute the same answer."""
        return self.data.problems.of(self.curve.first).answer

    def plot_point(self, point: PointRounds) -> PlotPoint:
        return PlotPoint(self.data, point)


def span_note(lines: list[Line]) -> str:
    """Return the sentences for the caption of figures that come from spans, or else ""."""
    results = (point.measured[0] for line in lines for point in line.curve.measured)
    return f" {SPAN_NOTE}" if any(map(is_by_span, results)) else ""


def lines_of(sweeps: list[ReportData]) -> list[Line]:
    pairs = ((data, curve) for data in sweeps for curve in data.curves)
    return [Line(data, curve, number) for number, (data, curve) in enumerate(pairs)]


def by_kernel(lines: list[Line]) -> dict[str, list[Line]]:
    return group_by(lines, lambda line: line.curve.first.kernel)


def by_problem(lines: list[Line]) -> dict[str, list[Line]]:
    """Group the lines that share a chart: one kernel's, and those of kernels with the same answer.

    Each group is named after its kernels.
    """
    kernels = by_kernel(lines)
    if len(kernels) == 1:
        return kernels
    answers = {kernel: {line.answer for line in own} for kernel, own in kernels.items()}
    family = {kernel: {kernel} for kernel in kernels}
    for kernel in kernels:
        joined = set().union(*(family[k] for k in kernels if answers[k] & answers[kernel]))
        family |= dict.fromkeys(joined, joined)
    names = {kernel: ", ".join(k for k in kernels if k in family[kernel]) for kernel in kernels}
    return group_by(lines, lambda line: names[line.curve.first.kernel])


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
    return picked, f" Shown: {len(picked):,} of {total:,} points, {which}."
