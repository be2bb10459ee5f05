"""Summarise a sweep in a few lines: its best points, its findings and its failures."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from runner.analysis.findings.diagnosis import ADVICE, Diagnosed, Finding
from runner.analysis.series import PointRounds, group_by
from runner.results.naming import point_title, reason_kind, series_title, title
from runner.results.rates import rates
from runner.results.result import Result, Status
from runner.units import figure, seconds


@dataclass(frozen=True)
class Unit:
    """A unit of throughput, such as GFLOPS, and the kind of work that it counts."""

    name: str
    work: str  # The name of the `Result` field that holds the work, such as "flops".

    def rate(self, result: Result, time_s: float | None) -> float | None:
        work: float | None = getattr(result, self.work)
        return work / time_s / 1e9 if work and time_s else None

    def of(self, point: PointRounds) -> float | None:
        """Return the point's throughput in this unit, as the median over its rounds."""
        return point.median(lambda result: self.rate(result, result.time_s))


UNITS = Unit("GFLOPS", "flops"), Unit("Gitems/s", "items"), Unit("GB/s", "bytes")


@dataclass(frozen=True)
class ResultGroup:
    """Results that have the same finding or failure reason: one example, and their number."""

    example: Result
    count: int

    def where(self, swept_axes: Iterable[str]) -> str:
        """Name the group, for example `matmul naive 8x8 n=64 and 3 more`."""
        name = title(self.example, swept_axes)
        return f"{name} and {self.count - 1} more" if self.count > 1 else name


def unit_for(points: Iterable[PointRounds]) -> Unit:
    """Return the first of `UNITS` in which all these points have a figure, or else GB/s."""
    measured = [result for point in points for result in point.measured[:1]]
    return next((u for u in UNITS if all(getattr(r, u.work) for r in measured)), UNITS[-1])


def tally(results: Iterable[Result]) -> str:
    """Count the results by status, for example "12 ok, 1 crashed"."""
    statuses = Counter(result.status for result in results)
    return ", ".join(f"{statuses[status]} {status}" for status in Status if statuses[status])


def reasons(results: Iterable[Result]) -> list[ResultGroup]:
    """Group the results that are not `ok` by their reason. Failures come before skipped points."""
    by_reason = group_by((r for r in results if r.status is not Status.OK), reason_kind)
    groups = (ResultGroup(members[0], len(members)) for members in by_reason.values())
    return sorted(groups, key=lambda group: not group.example.status.failed)


def findings(diagnosed: Diagnosed) -> list[tuple[Finding, ResultGroup]]:
    """Return one entry for each finding code, the most serious code first.

    The entry's example is the result with the largest size among those that have the finding.
    """
    pairs = ((result, finding) for result, found in diagnosed for finding in found)
    by_code = group_by(pairs, lambda pair: pair[1].code)
    entries = []
    for hits in (by_code[code] for code in ADVICE if code in by_code):
        result, finding = max(hits, key=lambda hit: hit[0].shape)
        entries.append((finding, ResultGroup(result, len(hits))))
    return entries


def headline(points: Iterable[PointRounds], swept_axes: Sequence[str]) -> list[str]:
    """Return one line for each kernel, which names its best point and compares it with others."""
    kernels = group_by((p for p in points if p.measured), lambda point: point.first.kernel)
    lines = [" ".join(_sentences(measured, swept_axes)) for measured in kernels.values()]
    return lines or ["No point was measured."]


def _sentences(points: list[PointRounds], swept_axes: Sequence[str]) -> Iterator[str]:
    unit, best = unit_for(points), max(points, key=lambda point: point.throughput)
    rate = unit.of(best)
    claim = f"{figure(rate)} {unit.name} in " if rate else ""
    claim += seconds(best.time_s) + best.caveat
    percent, bound = best.median(lambda r: rates(r).pct_roofline), rates(best.measured[0]).bound
    if bound == "launch":
        claim += ", bound by its launch"
    elif percent:
        claim += f", with the kernel at {percent:.0f}% of the {bound} ceiling"
    lead = "Best is " if len(points) > 1 else ""
    yield f"{lead}{point_title(best.first, swept_axes)}: {claim}."
    same_size = [point for point in points if point.first.shape == best.first.shape]
    worst = min(same_size, key=lambda point: point.throughput)
    if worst is not best:
        name = series_title(worst.first, swept_axes) + worst.caveat
        ratio = best.throughput / worst.throughput
        yield f"That is {figure(ratio)}× the slowest at this size, {name}."
    if speedup := best.median(lambda result: rates(result).speedup):
        yield f"It runs at {figure(speedup)}× the speed of NumPy on the host."
