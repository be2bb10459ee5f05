"""Summarise a sweep in a few lines: its best points, its findings and its failures."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from runner.analysis.baseline import speedup_interval, speedup_of
from runner.analysis.compare.statistics import HOST_NOISE
from runner.analysis.compare.verdicts import ADVISED_ROUNDS
from runner.analysis.findings.diagnosis import ADVICE, Diagnosed, Finding
from runner.analysis.problems import Problems
from runner.analysis.ranking import Ranking, SizeRange, Standing, name_sizes, rank
from runner.analysis.series import PointRounds, group_by
from runner.analysis.spans import is_by_span
from runner.results.naming import (
    fixed_dims,
    point_title,
    reason_kind,
    series_title,
    title,
    with_actual_values,
)
from runner.results.rates import rates
from runner.results.result import Result, Status
from runner.units import counted, figure, seconds

MAX_ANSWERS = 8  # After this many lines, further problems are only counted.
MAX_TIED = 2  # A tie names this many series besides the one that is ahead.
# A larger lead that noise could cause is called "not decided". "Tie" would read as "equal".
MAX_TIE_MARGIN = 1.05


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
    # The other variants that were skipped for the same reason, such as a missing driver.
    other_variants: tuple[str, ...] = ()

    def where(self, swept_axes: Iterable[str]) -> str:
        """Name the group, for example `matmul naive 8x8 n=64 and 3 more`."""
        name = title(self.example, swept_axes)
        also = f", also of {', '.join(self.other_variants)}" if self.other_variants else ""
        return f"{name} and {self.count - 1} more{also}" if self.count > 1 else name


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
    by_kind = group_by((r for r in results if r.status is not Status.OK), reason_kind).values()
    groups = []
    for kinds in group_by(by_kind, lambda members: _shared_skip(members[0])).values():
        first = kinds[0][0]
        others = dict.fromkeys(m[0].variant for m in kinds if m[0].variant != first.variant)
        groups.append(ResultGroup(first, sum(map(len, kinds)), tuple(others)))
    return sorted(groups, key=lambda group: not group.example.status.failed)


def _shared_skip(result: Result) -> tuple[str, ...]:
    """Return a key that joins the variants of a kernel that were skipped with the same words."""
    return reason_kind(result) if result.status.failed else (result.kernel, result.reason)


def short_reason(reason: str) -> str:
    """Shorten a reason to its first line, plus the first error if a compiler log follows."""
    first, *log = reason.splitlines() or [""]
    errors = [line for line in log if "error" in line.lower()]
    return f"{first} {errors[0]}" if errors else first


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


@dataclass(frozen=True)
class Answer:
    """One statement of which point is best, and the warnings that belong to it."""

    text: str
    warnings: tuple[str, ...] = ()

    @property
    def line(self) -> str:
        return " ".join([self.text, *(f"Warning: {warning}" for warning in self.warnings)])


def headline(
    points: Iterable[PointRounds], swept_axes: Sequence[str], problems: Problems | None = None
) -> list[str]:
    """Say which point is best: one line for each problem and range of sizes.

    Without `problems`, all variants of a kernel are taken to compute the same answer.
    """
    rankings = rank(points, problems or Problems())
    return [answer.line for answer in answers(rankings, swept_axes)]


def answers(rankings: Sequence[Ranking], swept_axes: Sequence[str]) -> list[Answer]:
    """Put rankings into words. Problems in which several series compete come first."""
    found: list[Answer] = []
    names = _Names(rankings, swept_axes)
    contested = [ranking for ranking in rankings if ranking.is_contested]
    ordered = [*contested, *(ranking for ranking in rankings if not ranking.is_contested)]
    kernels = Counter(ranking.ranges[0].winner.first.kernel for ranking in rankings)
    for count, ranking in enumerate(ordered):
        if len(found) >= MAX_ANSWERS:
            left = counted(len(ordered) - count, "more problem")
            return [*found, Answer(f"Not shown: {left}, with other answers or settings.")]
        has_kin = kernels[ranking.ranges[0].winner.first.kernel] > 1
        alone = " No other point solves this problem." if contested and has_kin else ""
        for sizes in ranking.ranges:
            text = _claim(sizes, names, is_only_range=len(ranking.ranges) == 1)
            text += "" if ranking.is_contested else alone
            found.append(Answer(text, tuple(_warnings(sizes, names))))
    return found or [Answer("No point was measured.")]


class _Names:
    """Names the series in a sweep's answers, without the sampling settings that all share."""

    def __init__(self, rankings: Sequence[Ranking], swept_axes: Sequence[str]) -> None:
        self._swept_axes = swept_axes
        entries = [e for ranking in rankings for each in ranking.contests for e in each.entries]
        # A title leaves out a setting that has its default value.
        self._uniform: dict[str, Any] = {
            name: "auto"
            for name in ("iterations", "warmup")
            if len({getattr(entry.point.first, name) for entry in entries}) == 1
        }

    def point(self, point: PointRounds) -> str:
        return point_title(replace(point.first, **self._uniform), self._swept_axes)

    def series(self, standing: Standing) -> str:
        first = replace(standing.first, **self._uniform)
        example = first if len(standing.entries) > 1 else with_actual_values(first)
        return series_title(example, self._swept_axes)


def _warnings(sizes: SizeRange, names: _Names) -> Iterator[str]:
    others = sizes.tied[:MAX_TIED] or filter(None, [sizes.runner_up])
    doubtful = (standing for standing in (sizes.winner, *others) if standing.warnings)
    for warnings, (first, *rest) in group_by(doubtful, lambda each: each.warnings).items():
        also = f" The same holds for {' and '.join(map(names.series, rest))}." if rest else ""
        yield f"{names.series(first)} {'. It '.join(warnings)}.{also}"


def _claim(sizes: SizeRange, names: _Names, is_only_range: bool) -> str:
    """Name the winner of a range of sizes, its runner-up, the margin and its best figures."""
    points = [entry.counted for entry in sizes.winner.entries]
    peak, winner = max(points, key=lambda point: point.throughput), names.series(sizes.winner)
    at_peak = f" at {name_sizes(peak.first)}" if len(sizes.contests) > 1 else ""
    if sizes.runner_up is None and is_only_range:
        curve = f"{winner} {fixed_dims(peak.first)}".rstrip()
        subject = f"{curve} peaks{at_peak}" if at_peak else names.point(peak)
        return f"{subject}: {_figures(peak, is_one_of_many=bool(at_peak))}"
    subject = "It"
    if sizes.runner_up is None or sizes.margin is None:
        claim = f"At {sizes.sizes}, only {winner} has figures."
    elif sizes.is_tie:
        claim, subject = _without_winner(sizes, sizes.margin, names), "The leader"
    elif sizes.margin > 1:
        lead = _lead(sizes, sizes.margin, f"the runner-up, {names.series(sizes.runner_up)}")
        claim = f"Best at {sizes.sizes} is {winner}: {lead}."
    else:  # The faster series runs at only a few sizes, such as the multiples of its tile.
        lead = _lead(sizes, sizes.margin, names.series(sizes.runner_up))
        claim = f"At {sizes.sizes}, {winner} is ahead or alone at most sizes, but has {lead}."
    claim += f" {subject} {f'peaks{at_peak} with' if at_peak else 'reaches'} "
    claim += _figures(peak, is_one_of_many=bool(at_peak))
    claim += _baseline_doubt(sizes, peak)
    if sizes.beaten_at:
        claim += (
            f" Another is faster at {sizes.beaten_at:,} of these {len(sizes.contests):,} sizes."
        )
    return claim


def _baseline_doubt(sizes: SizeRange, peak: PointRounds) -> str:
    """Warn if NumPy, which is timed beside each rival, was much faster beside one than another."""
    held = next(each for each in sizes.contests if any(e.counted is peak for e in each.entries))
    beside_numpy = (e.counted for e in held.entries if not e.counted.measured[0].speedup)
    timings = (point.median(lambda result: result.baseline_s) for point in beside_numpy)
    times_s = list(filter(None, timings))
    if not times_s or max(times_s) <= HOST_NOISE.band * min(times_s):
        return ""
    return (
        f" But NumPy's own timings at this size differ by {figure(max(times_s) / min(times_s))}×."
    )


def _lead(sizes: SizeRange, margin: float, rival: str) -> str:
    """Give the margin over a rival, and say if it rests on only some of the range's sizes."""
    median = "a median of " if sizes.compared_at > 1 else ""
    return f"{median}{figure(margin)}× the speed of {rival}{_where_compared(sizes)}"


def _where_compared(sizes: SizeRange) -> str:
    if sizes.compared_at == len(sizes.contests):
        return ""
    return f" (at the {counted(sizes.compared_at, 'size')} where both have figures)"


def _without_winner(sizes: SizeRange, margin: float, names: _Names) -> str:
    """Describe a range in which no series is shown to be the fastest."""
    first, second = names.series(sizes.winner), names.series(sizes.tied[0])
    tie = f"Tie at {sizes.sizes} between {first} and {second}{_where_compared(sizes)}"
    if sizes.is_same:
        claim = f"{tie}: they are within {sizes.contests[0].noise.threshold:.0%} of each other."
    elif 1 / MAX_TIE_MARGIN <= margin <= MAX_TIE_MARGIN:
        median = "a median of " if sizes.compared_at > 1 else ""
        claim = f"{tie}: they differ by {median}{abs(margin - 1):.1%}, and {_doubt(sizes, margin)}"
    else:
        claim = f"Not decided at {sizes.sizes}: {first} has {_lead(sizes, margin, second)}"
        if sizes.compared_at > 1:
            claim += f" and is ahead at {sizes.ahead_at:,} of {sizes.compared_at:,} sizes"
        claim += f", but {_doubt(sizes, margin)}"
    others = list(map(names.series, sizes.tied[1:MAX_TIED]))
    if more := len(sizes.tied[MAX_TIED:]):
        others.append(f"{more:,} more")
    return f"{claim} Not ruled out either: {' and '.join(others)}." if others else claim


def _doubt(sizes: SizeRange, margin: float) -> str:
    """Say why a lead is no win, and what would decide it."""
    noise, second = sizes.contests[0].noise, sizes.tied[0]
    rounds = min(len(each.entries[0].counted.rounds_s()) for each in (sizes.winner, second))
    advice = f" Measure with rounds={ADVISED_ROUNDS}." if rounds < ADVISED_ROUNDS else ""
    if rounds == 1 and margin <= noise.band:
        return f"with one round a win needs over {noise.band:g}×.{advice}"
    if any(entry.counted.measured[0].is_loaded for entry in second.entries):
        return "the load of other programs could cause that."
    return f"noise could cause that.{advice}"


def _figures(point: PointRounds, is_one_of_many: bool) -> str:
    """Describe a point's speed, as the end of a sentence and perhaps one more sentence."""
    unit = unit_for([point])
    rate = unit.of(point)
    claim = f"{figure(rate)} {unit.name} in " if rate else ""
    claim += seconds(point.time_s) + point.caveat
    if is_by_span(point.measured[0]):
        claim += " including the gaps between its launches"
    percent, bound = point.median(lambda r: rates(r).pct_roofline), rates(point.measured[0]).bound
    if bound == "launch":
        claim += ", bound by its launch"
    elif percent:
        claim += f", with the kernel at {percent:.0f}% of the {bound} ceiling"
    subject = "At that size it" if is_one_of_many and point.measured[0].speedup else "It"
    return f"{claim}.{speedup_sentence(subject, point)}"


def speedup_sentence(subject: str, point: PointRounds) -> str:
    """Give a point's speed-up as a sentence with a space before it, or return "" if it has none."""
    speedup, first = speedup_of(point), point.measured[0]
    if not speedup or first.is_baseline:
        return ""
    if not first.speedup:
        return f" {subject} runs at {figure(speedup)}× the speed of NumPy on the host."
    interval = speedup_interval(point)
    ends = f" ({' to '.join(map(figure, interval))})" if interval else ""
    baseline = f"the baseline, {first.speedup.baseline}"
    return f" {subject} runs at {figure(speedup)}×{ends} the speed of {baseline}."
