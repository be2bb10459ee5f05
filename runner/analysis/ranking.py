"""Decide which point is best. The terminal, the report, MLflow and `tune` all ask this module.

`contest` ranks points that solve one problem at one size. `rank` holds a contest at every size of
every problem in a sweep, and sums them up as a few ranges of sizes.

A point beats another only if `compare` would call it faster. Otherwise the two *tie*, which
only means that either may be the faster one.
"""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from runner.analysis.compare import statistics as changes
from runner.analysis.compare.statistics import GPU_NOISE, HOST_NOISE, Noise, Verdict
from runner.analysis.problems import Problem, Problems
from runner.analysis.series import PointRounds, group_by
from runner.analysis.spans import comparable_points
from runner.results.naming import Series, curve_axis, curve_step, fixed_dims, series, size_text
from runner.results.point import Timing
from runner.results.result import Result, Status

MAX_RANGES = 4  # The sizes of one problem are summed up in at most this many ranges.
MAX_LISTED_SIZES = 3


@dataclass(frozen=True)
class Cost:
    """The figure by which points are ranked. Less is better."""

    name: str
    of: Callable[[Result], float | None]


TIME = Cost("time", lambda result: result.time_s)
ENERGY = Cost("energy", lambda result: result.energy_j)


@dataclass(frozen=True, slots=True)
class Entry:
    """A measured point in a contest."""

    point: PointRounds
    series: Series
    # The point without the rounds in which other programs used the device, if any others remain.
    counted: PointRounds
    value: float  # The median of the cost over the counted rounds.


@dataclass(frozen=True, slots=True)
class Contest:
    """The points of one problem at one size, best first."""

    entries: tuple[Entry, ...]
    # The entries that cannot be told from the first, including the first. One entry means no tie.
    leaders: tuple[Entry, ...]
    # The runner-up against the first: `slower`, `same` or `inconclusive`. None without a runner-up.
    verdict: Verdict | None
    noise: Noise

    @property
    def best(self) -> Entry:
        return self.entries[0]

    @property
    def is_tie(self) -> bool:
        return len(self.leaders) > 1

    @property
    def margin(self) -> float | None:
        """The runner-up's cost divided by the best's."""
        return self.entries[1].value / self.best.value if self.entries[1:] else None

    def entry(self, key: Series) -> Entry | None:
        return next((entry for entry in self.entries if entry.series == key), None)


@dataclass(frozen=True)
class Standing:
    """One series over a range of sizes, with what a reader must know before choosing it."""

    entries: tuple[Entry, ...]  # The smallest size is first.
    warnings: tuple[str, ...]  # Each one follows the series' name, as in "is unverified".

    @property
    def first(self) -> Result:
        return self.entries[0].point.first


@dataclass(frozen=True)
class SizeRange:
    """Neighbouring sizes that have the same winner, or the same tie."""

    contests: tuple[Contest, ...]
    winner: Standing  # In a tie, this is the series that is ahead.
    runner_up: Standing | None
    margin: float | None  # The median over the sizes of the runner-up's cost over the winner's.
    tied: tuple[Standing, ...]  # The series that tie with the winner. It is empty for a clear win.
    is_same: bool  # True for a tie whose series are shown to be equal within the noise threshold.
    compared_at: int  # The number of sizes at which both the winner and the runner-up have figures.
    ahead_at: int  # The number of those sizes at which the winner has the lower cost.
    beaten_at: int  # The number of sizes at which another series clearly beats the winner.

    @property
    def is_tie(self) -> bool:
        return bool(self.tied)

    @property
    def sizes(self) -> str:
        """Name the range, as in `n=64`, `n=64 to 512` or `dims.k=16 to 256 (m=64 n=64)`."""
        first, last = (self.contests[index].best.point.first for index in (0, -1))
        fixed = f" ({fixed_dims(first)})" if fixed_dims(first) else ""
        return name_sizes(first, last) + fixed


@dataclass(frozen=True)
class Ranking:
    """The answer to "which is best" for one problem, along one axis of sizes."""

    problem: Problem
    ranges: tuple[SizeRange, ...]  # The smallest sizes are first.

    @cached_property
    def contests(self) -> list[Contest]:
        return [each for sizes in self.ranges for each in sizes.contests]

    @property
    def is_contested(self) -> bool:
        return any(sizes.runner_up for sizes in self.ranges)


def contest(
    points: Iterable[PointRounds], on_gpu: bool, cost: Cost = TIME, comparisons: int = 1
) -> Contest | None:
    """Rank points that solve one problem at one size. Return None if none has the figure.

    If a call is among them, each pipeline's entry has its span as its time. `comparisons` is the
    number of contests that are judged together, as in `compare`.
    """
    points = comparable_points(list(points))
    entries = sorted(filter(None, (_entry(p, cost) for p in points)), key=lambda one: one.value)
    if not entries:
        return None
    best = entries[0]
    by_events = on_gpu and cost is TIME and best.point.first.timing is Timing.KERNEL
    noise = GPU_NOISE if by_events else HOST_NOISE
    leaders, verdicts = [best], []
    for rival in entries[1:]:
        verdicts.append(_verdict(best, rival, cost, noise, comparisons))
        if on_gpu and rival.counted.measured[0].is_loaded:
            verdicts[-1] = Verdict.INCONCLUSIVE  # The rival's own speed is not known.
        if verdicts[-1] is Verdict.SLOWER:
            break
        leaders.append(rival)
    return Contest(tuple(entries), tuple(leaders), verdicts[0] if verdicts else None, noise)


def rank(points: Iterable[PointRounds], problems: Problems, cost: Cost = TIME) -> list[Ranking]:
    """Rank the points of a sweep. Return one ranking for each problem that has a measured point.

    Pass the failed points too, so that a series that fails at some sizes gets its warning.
    """
    points = list(points)
    warnings = _Warnings(points)
    rankings = []
    measured = (point for point in points if point.measured)
    for problem, members in group_by(measured, lambda point: problems.of(point.first)).items():
        members = comparable_points(members)  # No curve may mix times and spans.
        members.sort(key=lambda point: _size_order(point.first))
        by_size = group_by(members, lambda point: problems.size_of(point.measured[0])).values()
        on_gpu = problems.on_gpu(members[0].first)
        contested = max(sum(len(rivals) > 1 for rivals in by_size), 1)
        # With `dims.m=8,16 dims.k=64,256,1k`, each value of m has its own ranges of k.
        for along in group_by(by_size, lambda rivals: fixed_dims(rivals[0].first)).values():
            contests = (contest(rivals, on_gpu, cost, contested) for rivals in along)
            if held := list(filter(None, contests)):
                ranges = (_size_range(part, *claim, warnings) for claim, part in _split(held))
                rankings.append(Ranking(problem, tuple(ranges)))
    return rankings


def name_sizes(*ends: Result) -> str:
    """Name one size or the ends of a range, as in `n=64` or `dims.k=16 to 256`."""
    axis = curve_axis(ends[0]) if ends[0].along else "n"
    values = (str(curve_step(end)) if end.along else size_text(end.shape) for end in ends)
    return f"{axis}={' to '.join(dict.fromkeys(values))}"


def _size_order(result: Result) -> tuple[int, ...]:
    sides = result.shape
    # A kernel with dims [n] and one with dims [m, n, k] both have the size 64 at `size=64`.
    return (round(math.prod(sides) ** (1 / len(sides))), *sides)


def _entry(point: PointRounds, cost: Cost) -> Entry | None:
    quiet = changes.unloaded(point.measured)
    counted = PointRounds.of(quiet) if 0 < len(quiet) < len(point.measured) else point
    value = counted.median(cost.of)
    return Entry(point, series(point.first), counted, value) if value else None


def _verdict(best: Entry, rival: Entry, cost: Cost, noise: Noise, comparisons: int) -> Verdict:
    """Judge `rival` as `compare` would, with `best` as the old point."""
    rounds = [_rounds(entry.counted, cost) for entry in (best, rival)]
    kept = [changes.undisturbed(values) for values in rounds] if noise.shared else rounds
    change = changes.change(kept[0], kept[1], noise, comparisons)
    if noise.shared and cost is TIME and changes.is_load(change, best.counted, rival.counted):
        return Verdict.INCONCLUSIVE
    if change.verdict is Verdict.SLOWER or (change.verdict is Verdict.SAME and kept == rounds):
        return change.verdict
    return Verdict.INCONCLUSIVE


def _rounds(point: PointRounds, cost: Cost) -> list[float]:
    """Return the cost in each round."""
    known = (result for result in point.measured if cost.of(result))
    by_round = group_by(known, lambda result: result.round).values()
    return [statistics.median(cost.of(result) or 0 for result in results) for results in by_round]


class _Outcome(Enum):
    """What a range of sizes claims about the series that is ahead."""

    WINS = auto()
    TIES = auto()
    IS_ALONE = auto()  # No other series has figures.


_Claim = tuple[Series, _Outcome]


def _outcome(held: Contest) -> _Outcome:
    if held.verdict is None:
        return _Outcome.IS_ALONE
    return _Outcome.TIES if held.is_tie else _Outcome.WINS


def _split(contests: list[Contest]) -> list[tuple[_Claim, list[Contest]]]:
    """Split the sizes into the few ranges whose claims fit the contests best.

    Each new range has a price, so that noise at single sizes does not start one. With few sizes the
    price is so low that every change of winner is reported.
    """
    leading = dict.fromkeys(each.best.series for each in contests)
    claims = [(key, outcome) for key in leading for outcome in _Outcome]
    if len(leading) == 1 and len(set(map(_outcome, contests))) == 1:
        return [((contests[0].best.series, _outcome(contests[0])), contests)]
    misfits = [_misfits(each, leading) for each in contests]
    price = 0.2 if len(contests) <= 16 else math.log2(len(contests)) / 2
    while len(starts := _cheapest_path(misfits, price)) > MAX_RANGES:
        price *= 2
    ends = [start for start, _ in starts[1:]] + [len(contests)]
    return [(claims[c], contests[start:end]) for (start, c), end in zip(starts, ends, strict=True)]


def _misfits(held: Contest, leading: Iterable[Series]) -> list[float]:
    """Say how wrong each claim is at one size: each `_Outcome` in turn, for each series.

    A range may never claim that a series is alone where it is not, so that misfit is infinite.
    """
    values = {entry.series: entry.value for entry in held.entries}
    leaders, outcome = {entry.series for entry in held.leaders}, _outcome(held)
    misfits = []
    for key in leading:
        behind = min(math.log(values.get(key, math.inf) / held.best.value), 1) / 2
        if key not in leaders:
            misfits += [1 + behind, 1 + behind, math.inf]
        elif outcome is _Outcome.IS_ALONE:
            misfits += [0.45, 0.45, 0]
        elif outcome is _Outcome.TIES:
            misfits += [0.5 + behind, behind, math.inf]
        else:
            misfits += [0, 0.5, math.inf]
    return misfits


def _cheapest_path(misfits: list[list[float]], price: float) -> list[tuple[int, int]]:
    """Return the first size and the claim of each range, as indices, by Viterbi's algorithm."""
    totals = [0.0] * len(misfits[0])
    paths = [[(0, claim)] for claim in range(len(totals))]
    for index, row in enumerate(misfits):
        lowest = min(totals)
        cheapest = paths[totals.index(lowest)]
        for claim, misfit in enumerate(row):
            if totals[claim] > lowest + price:
                totals[claim], paths[claim] = lowest + price, [*cheapest, (index, claim)]
            totals[claim] += misfit
    return paths[totals.index(min(totals))]


class _Warnings:
    """Finds what speaks against a series, from its own results and the sweep's failures."""

    def __init__(self, points: list[PointRounds]) -> None:
        failed = [point for point in points if point.failure]
        wrong = (point for point in failed if point.status is Status.WRONG_OUTPUT)
        self._failed = group_by(failed, lambda point: series(point.first))
        by_code = group_by(wrong, lambda point: _code(point.first))
        self._wrong_at = {code: _listed(own) for code, own in by_code.items()}
        self._sizes = Counter(series(point.first) for point in points if failed)

    def standing(self, entries: Sequence[Entry]) -> Standing:
        warnings = [self._failures(entries[0]), _unverified(entries), _load(entries)]
        return Standing(tuple(entries), tuple(filter(None, warnings)))

    def _failures(self, entry: Entry) -> str:
        if own := self._failed.get(entry.series):
            statuses = list(dict.fromkeys(point.status for point in own))
            what = f"fails ({', '.join(statuses)})"
            if statuses == [Status.WRONG_OUTPUT]:
                what = "gives wrong output"
            total = self._sizes[entry.series]
            return f"{what} at {len(own):,} of its {total:,} sizes: {_listed(own)}"
        if sizes := self._wrong_at.get(_code(entry.point.first)):
            return f"gives wrong output with other settings, at {sizes}"
        return ""


def _code(result: Result) -> tuple[str | None, ...]:
    """Return a key that is equal for results of the same kernel function."""
    swept = (result.fields.get(f"kernel.{field}") for field in ("source", "code", "entry"))
    return result.kernel, result.variant, *swept


def _listed(points: list[PointRounds]) -> str:
    results = sorted((point.first for point in points), key=_size_order)
    sizes = list(dict.fromkeys(size_text(result.shape) for result in results))
    more = len(sizes) - MAX_LISTED_SIZES
    return "n=" + ", ".join(sizes[:MAX_LISTED_SIZES]) + (f" and {more:,} more" if more > 0 else "")


def _share(count: int, entries: Sequence[Entry]) -> str:
    return "" if count == len(entries) else f" at {count:,} of these {len(entries):,} sizes"


def _unverified(entries: Sequence[Entry]) -> str:
    count = sum(entry.point.unverified for entry in entries)
    return f"is unverified{_share(count, entries)}, so its output may be wrong" if count else ""


def _load(entries: Sequence[Entry]) -> str:
    if count := sum(entry.counted.measured[0].is_loaded for entry in entries):
        return f"was measured while other programs used the device{_share(count, entries)}"
    if any(entry.counted is not entry.point for entry in entries):
        return "shared the device with other programs in some rounds, which are not counted"
    return ""


def _size_range(
    contests: list[Contest], key: Series, outcome: _Outcome, warnings: _Warnings
) -> SizeRange:
    is_tie = outcome is _Outcome.TIES
    by_series = group_by((e for each in contests for e in each.entries), lambda entry: entry.series)
    own = [(each, entry) for each in contests if (entry := each.entry(key))]
    nearest: Counter[Series] = Counter()
    ties: Counter[Series] = Counter()
    for each, entry in own:
        nearest.update([other.series for other in each.entries[:2] if other is not entry][:1])
        ties.update(other.series for other in each.leaders if other is not entry)
    rival = next((name for name, _ in (ties if is_tie else nearest).most_common(1)), None)
    ratios = [o.value / entry.value for each, entry in own if rival and (o := each.entry(rival))]
    often = [name for name, count in ties.most_common() if name == rival or 2 * count > len(own)]
    verdicts = Counter(each.verdict for each in contests if each.is_tie)
    return SizeRange(
        contests=tuple(contests),
        winner=warnings.standing(by_series[key]),
        runner_up=warnings.standing(by_series[rival]) if rival else None,
        # On a logarithmic scale, 2× and 0.5× have the median 1, whichever series is the winner.
        margin=math.exp(statistics.median(map(math.log, ratios))) if ratios else None,
        tied=tuple(warnings.standing(by_series[name]) for name in often) if is_tie else (),
        is_same=is_tie and 2 * verdicts[Verdict.SAME] > verdicts.total(),
        compared_at=len(ratios),
        ahead_at=sum(ratio > 1 for ratio in ratios),
        beaten_at=sum(all(one is not entry for one in each.leaders) for each, entry in own),
    )
