"""Give a pipeline its span as its time, wherever it is compared with a call.

With `timing=kernel`, a pipeline's `time_s` is the sum of its launches. A call's time also includes
the gaps between its launches, so that comparison would favour the pipeline. The other timing modes
use the host's clock, which includes the gaps of both.

The functions here return copies for comparing and drawing. The columns keep the stored `time_s`.
"""

from collections.abc import Sequence
from dataclasses import replace

from runner.analysis.intervals import median_interval
from runner.analysis.problems import Problems
from runner.analysis.series import PointRounds
from runner.results.point import Timing
from runner.results.result import Result, Status

SPAN_NOTE = (
    "A call's time includes the gaps between its launches. So beside a call, a pipeline is rated "
    "and ranked by its span, which includes its gaps too."
)


def by_span(result: Result) -> Result:
    """Return a pipeline's result with the figures of its span in place of those of its time."""
    if not _has_gaps(result):
        return result
    low_s, high_s = median_interval(sorted(result.spans_s)) or (None, None)
    return replace(
        result,
        time_s=result.span_s,
        time_min_s=min(result.spans_s, default=None),
        time_ci_low_s=low_s,
        time_ci_high_s=high_s,
    )


def is_by_span(result: Result) -> bool:
    """Whether `by_span` has replaced this result's time. `kernel_s` then has the stored time."""
    return _has_gaps(result) and result.time_s == result.span_s


def comparable(results: Sequence[Result]) -> list[Result]:
    """Prepare results that all compete: if a call is among them, time the pipelines by span."""
    return list(map(by_span, results) if any(map(_is_timed_call, results)) else results)


def comparable_points(points: Sequence[PointRounds]) -> list[PointRounds]:
    """Do as `comparable` does, for points."""
    if not any(_is_timed_call(result) for point in points for result in point.measured[:1]):
        return list(points)
    return [
        PointRounds(tuple(map(by_span, p.results)), tuple(map(by_span, p.measured)), p.failure)
        for p in points
    ]


def as_compared(results: Sequence[Result], problems: Problems) -> list[Result]:
    """Prepare a sweep's results: time by span the pipelines whose problem a call also solves.

    That holds at every size, so that one curve never mixes times and spans.
    """
    with_call = {problems.of(result) for result in results if _is_timed_call(result)}
    if not with_call:
        return list(results)
    return [by_span(r) if _has_gaps(r) and problems.of(r) in with_call else r for r in results]


def _has_gaps(result: Result) -> bool:
    by_events = result.timing is Timing.KERNEL and result.kernel_s and result.span_s
    return bool(by_events) and result.span_s != result.kernel_s


def _is_timed_call(result: Result) -> bool:
    return result.is_call and result.status is Status.OK
