"""A sweep in a few lines: its best points, its findings and its failures."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from runner.analysis.findings.diagnosis import ADVICE, Diagnosed, Finding
from runner.analysis.series import PointRounds
from runner.results.naming import point_title, reason_kind, series_title, title
from runner.results.rates import rates
from runner.results.result import Result, Status
from runner.units import figure, seconds


@dataclass(frozen=True)
class Unit:
    """How a kernel's throughput is told."""

    name: str
    work: str  # the field of a result that counts it

    def rate(self, result: Result, time_s: float | None) -> float | None:
        work: float | None = getattr(result, self.work)
        return work / time_s / 1e9 if work and time_s else None

    def of(self, point: PointRounds) -> float | None:
        return point.median(lambda result: self.rate(result, result.time_s))


UNITS = Unit("GFLOPS", "flops"), Unit("Gitems/s", "items"), Unit("GB/s", "bytes")


@dataclass(frozen=True)
class ResultGroup:
    """Results with the same finding or the same reason, of which one is shown."""

    example: Result
    count: int

    def where(self, swept_axes: Iterable[str]) -> str:
        return title(self.example, swept_axes) + (f" and {self.count - 1} more" * (self.count > 1))


def unit_for(points: Iterable[PointRounds]) -> Unit:
    """The first that all these points have."""
    measured = [result for point in points for result in point.measured[:1]]
    return next((u for u in UNITS if all(getattr(r, u.work) for r in measured)), UNITS[-1])


def by_kernel(points: Iterable[PointRounds]) -> dict[str, list[PointRounds]]:
    grouped = defaultdict(list)
    for point in points:
        grouped[point.first.kernel].append(point)
    return grouped


def tally(results: Iterable[Result]) -> str:
    statuses = Counter(result.status for result in results)
    return ", ".join(f"{statuses[status]} {status}" for status in Status if statuses[status])


def reasons(results: Iterable[Result]) -> list[ResultGroup]:
    """Failures first, then skipped points."""
    groups = defaultdict(list)
    for result in results:
        if result.status is not Status.OK:
            groups[reason_kind(result)].append(result)
    alike = (ResultGroup(group[0], len(group)) for group in groups.values())
    return sorted(alike, key=lambda each: not each.example.status.failed)


def findings(diagnosed: Diagnosed) -> list[tuple[Finding, ResultGroup]]:
    """One for each code, the gravest first, at the largest size that shows it."""
    by_code = defaultdict(list)
    for result, found in diagnosed:
        for finding in found:
            by_code[finding.code].append((result, finding))
    digest = []
    for hits in (by_code[code] for code in ADVICE if code in by_code):
        result, finding = max(hits, key=lambda hit: hit[0].shape)
        digest.append((finding, ResultGroup(result, len(hits))))
    return digest


def headline(points: Iterable[PointRounds], swept_axes: Sequence[str]) -> list[str]:
    """For each kernel, its best point and what that beats."""
    kernels = by_kernel(point for point in points if point.measured)
    lines = [" ".join(_sentences(own, swept_axes)) for own in kernels.values()]
    return lines or ["No point was measured."]


def _sentences(points: list[PointRounds], swept_axes: Sequence[str]) -> Iterator[str]:
    unit, best = unit_for(points), max(points, key=lambda point: point.pace)
    rate = unit.of(best)
    claim = f"{figure(rate)} {unit.name} in " if rate else ""
    claim += seconds(best.time_s) + (" (unverified)" if best.unverified else "")
    share, bound = best.median(lambda r: rates(r).pct_roofline), rates(best.measured[0]).bound
    if bound == "launch":
        claim += ", bound by its launch"
    elif share:
        claim += f", with the kernel at {share:.0f}% of the {bound} ceiling"
    lead = "Best is " if len(points) > 1 else ""
    yield f"{lead}{point_title(best.first, swept_axes)}: {claim}."
    rivals = [point for point in points if point.first.shape == best.first.shape]
    worst = min(rivals, key=lambda point: point.pace)
    if worst is not best:
        name = series_title(worst.first, swept_axes) + (" (unverified)" if worst.unverified else "")
        yield f"That is {figure(best.pace / worst.pace)}× the slowest at this size, {name}."
    if speedup := best.median(lambda result: rates(result).speedup):
        yield f"It runs at {figure(speedup)}× the speed of NumPy on the host."
