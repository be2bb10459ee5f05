"""Derive the speed-ups of `baseline=VARIANT`, and say why a point has none.

The baseline's points are ordinary results, which may be measured before or after the others, in
another process or on another node. So a speed-up is not stored, and is derived whenever a sweep is
read. It always reflects all that the journal knows, such as a wrong output in a later round.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

from runner.analysis.compare.statistics import unloaded
from runner.analysis.findings.diagnosis import Diagnosed
from runner.analysis.intervals import MIN_SAMPLES
from runner.analysis.problems import Problems
from runner.analysis.search_record import is_search
from runner.analysis.series import PointRounds, group_by
from runner.analysis.spans import as_compared, comparable
from runner.results.folder import SweepInfo
from runner.results.naming import point_title, size_text
from runner.results.rates import rates, ratio
from runner.results.result import Result, Speedup, Status
from runner.units import counted


def baseline_variant(sweep: SweepInfo | None) -> str | None:
    """Return the name that the sweep was given in `baseline=VARIANT`, if any."""
    name: str | None = sweep.plan.get("settings", {}).get("baseline_variant") if sweep else None
    return name


def with_speedups(diagnosed: Diagnosed, problems: Problems) -> Diagnosed:
    """Fill in `speedup`, `baseline_s` and its interval, in each result that has a baseline."""
    if not baseline_variant(problems.sweep):
        return diagnosed
    results = [result for result, _ in diagnosed]
    filled = Baselines(results, problems).filled_in()
    return [(result, findings) for result, (_, findings) in zip(filled, diagnosed, strict=True)]


def notes(results: Sequence[Result], problems: Problems) -> list[str]:
    """Say why measured points have no speed-up, and what a reader must know of those that do."""
    return Baselines(results, problems).notes() if baseline_variant(problems.sweep) else []


def baseline_name(result: Result) -> str | None:
    """Name what the result's speed-up compares it with, as a title would."""
    if result.speedup:
        return result.speedup.baseline
    return "NumPy" if result.baseline_s else None


def speedup_of(point: PointRounds) -> float | None:
    """Return a point's speed-up, as the median over its rounds."""
    if point.measured and point.measured[0].is_baseline and point.measured[0].speedup:
        return 1.0
    return point.median(lambda result: rates(result).speedup)


def speedup_interval(point: PointRounds) -> tuple[float, float] | None:
    """Return the interval of a point's speed-up. Several rounds give the range that they allow."""
    if len(point.measured) == 1:
        derived = rates(point.measured[0])
        low, high = derived.speedup_ci_low, derived.speedup_ci_high
        return (low, high) if low and high else None
    ends = [
        speedup * (end_s or result.baseline_s) / result.baseline_s
        for result in point.measured
        if result.baseline_s and not result.is_baseline and (speedup := rates(result).speedup)
        for end_s in (result.baseline_ci_low_s, result.baseline_ci_high_s)
    ]
    return (min(ends), max(ends)) if ends else None


@dataclass(frozen=True)
class _Baseline:
    """One point of the baseline, with the rounds that count."""

    point: PointRounds
    objection: str | None  # Why it gives no speed-up, as in "is unverified there".
    is_loaded: bool


class Baselines:
    """Finds the baseline's like point for each result of one sweep."""

    def __init__(self, results: Sequence[Result], problems: Problems) -> None:
        self._results, self._problems = results, problems
        self._name = str(baseline_variant(problems.sweep))
        self._compared = as_compared(results, problems)
        own = group_by((r for r in self._compared if r.is_baseline), lambda r: r.point_id)
        judged = (self._judge(rounds) for rounds in own.values())
        self._by_setting = group_by(judged, lambda one: _size_and_settings(one.point.first))

    def filled_in(self) -> list[Result]:
        """Return the results in their order, with their speed-ups. No time is changed."""
        pairs = zip(self._results, self._compared, strict=True)
        return [self._with_speedup(result, compared) for result, compared in pairs]

    def notes(self) -> list[str]:
        # A search measures its baseline only in a final, so a trial may have none yet.
        first_round = 1 if self._problems.sweep and is_search(self._problems.sweep) else 0
        due = (r for r in self._results if r.status is Status.OK and r.round >= first_round)
        measured = {result.point_id: result for result in due}.values()
        others = [(result, self._like(result)) for result in measured if not result.is_baseline]
        lines = []
        if self._has_only_baseline_points():
            lines.append(
                f"Every point of this sweep is the baseline, {self._name}. "
                "Name the variants to compare with it in variant=."
            )
        for cause, group in group_by(others, lambda pair: self._objection(*pair)).items():
            if cause:
                where = _where([result for result, _ in group])
                lines.append(f"No speed-up for {where}: the baseline, {self._name}, {cause}.")
        rated = [(result, like) for result, like in others if like and not like.objection]
        if few := [r for r, like in rated if not (r.time_ci_low_s and like.point.interval_s())]:
            lines.append(
                f"The speed-up of {_where(few)} has no interval, because that needs {MIN_SAMPLES} "
                "samples of each time. Raise `iterations`."
            )
        if loaded := [result for result, like in rated if like.is_loaded]:
            lines.append(
                f"The speed-up of {_where(loaded)} may be too high: other programs used the device "
                f"while the baseline, {self._name}, was measured."
            )
        if unlike := [r for r, like in rated if not self._is_same_problem(r, like.point.first)]:
            lines.append(
                f"The baseline, {self._name}, does as much work as {_where(unlike)}, but computes "
                "another answer."
            )
        return lines

    def _has_only_baseline_points(self) -> bool:
        sweep = self._problems.sweep
        grids = sweep.plan["grids"] if sweep else []
        planned_others = (grid for grid in grids if not grid.get("is_baseline"))
        return not any(planned_others) and all(result.is_baseline for result in self._results)

    def _judge(self, rounds: list[Result]) -> _Baseline:
        point = PointRounds.of(rounds)
        quiet = unloaded(point.measured)
        objection = None
        if point.failure:
            objection = f"failed there ({point.status})"
        elif not point.measured:
            objection = "was skipped there"
        elif point.unverified:
            objection = "is unverified there, so its output may be wrong"
        elif not quiet and self._problems.on_gpu(point.first):
            objection = "shared the GPU with other programs there"
        return _Baseline(PointRounds.of(quiet) if quiet else point, objection, not quiet)

    def _like(self, result: Result) -> _Baseline | None:
        """Return the baseline's point for the problem that `result` solves.

        One of the same manifest comes first, and then one of another kernel. A variant of the same
        manifest may also compute another answer, as a copy does beside a transpose, if the work is
        the same.
        """
        candidates = self._by_setting.get(_size_and_settings(result), [])
        own = [one for one in candidates if one.point.first.manifest_key == result.manifest_key]
        foreign = [one for one in candidates if one.point.first.kernel != result.kernel]
        for one in (*own, *foreign):
            if self._is_same_problem(result, one.point.first):
                return one
        return next((one for one in own if _does_same_work(result, one.point)), None)

    def _is_same_problem(self, result: Result, other: Result) -> bool:
        problems = self._problems
        if problems.of(result) != problems.of(other):
            return False
        # A result that is not `ok` has no count of its work, on which `size_of` may depend.
        return other.status is not Status.OK or problems.size_of(result) == problems.size_of(other)

    def _objection(self, result: Result, like: _Baseline | None) -> str | None:
        if like:
            return like.objection
        sweep = self._problems.sweep
        stored = sweep.stored_manifest(result) if sweep else {}
        if self._name not in (stored.get("data", {}).get("variants") or {result.variant}):
            return f"is no variant of {result.kernel}, and did not solve the same problem"
        candidates = self._by_setting.get(_size_and_settings(result), [])
        if any(one.point.first.manifest_key == result.manifest_key for one in candidates):
            return "solves another problem, with another amount of work"
        return "has no result for that size and device"

    def _with_speedup(self, result: Result, compared: Result) -> Result:
        like = self._like(result) if result.status is Status.OK else None
        if not like or like.objection:
            return result
        baseline = like.point
        # A call that computes another answer is in no ranking with this result.
        if result.is_call or baseline.first.is_call:
            compared, *rounds = comparable([compared, *baseline.measured])
            baseline = PointRounds.of(rounds)
        low_s, high_s = baseline.interval_s() or (None, None)
        is_itself = result.point_id == baseline.first.point_id
        speedup = Speedup(
            baseline=self._name,
            ratio=baseline.time_s / (compared.time_s or baseline.time_s),
            low=None if is_itself else ratio(low_s, compared.time_ci_high_s),
            high=None if is_itself else ratio(high_s, compared.time_ci_low_s),
            with_copies=ratio(baseline.median(lambda one: one.total_s), result.total_s),
        )
        return replace(
            result,
            speedup=speedup,
            baseline_s=baseline.time_s,
            baseline_ci_low_s=low_s,
            baseline_ci_high_s=high_s,
        )


def _size_and_settings(result: Result) -> Hashable:
    """Return what a result and its baseline must have in common, whatever they compute."""
    sampling = result.timing, result.iterations, result.warmup, result.cache, result.host_memory
    return size_text(result.shape), result.dtype, result.device_id, result.seed, sampling


def _does_same_work(result: Result, baseline: PointRounds) -> bool:
    """Whether the work is equal. That of a baseline without figures is not known to differ."""
    return all(other.work == result.work for other in baseline.measured)


def _where(results: Iterable[Result]) -> str:
    first, *others = results
    return point_title(first) + (f" and {counted(len(others), 'more point')}" if others else "")
