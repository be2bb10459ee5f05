"""Time a point again with other numbers of repeats.

Whether a loop of repeats inside a kernel really runs, judged by how its time responds.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from runner.errors import UserError
from runner.manifest.code.literals import python_value
from runner.manifest.formula import Value
from runner.measure.buffers import PointBuffers
from runner.measure.builds import BuildCache
from runner.measure.session import DeviceSession
from runner.measure.timing.sampler import Sampler
from runner.measure.timing.stopping import Fixed
from runner.workload.outcome import PointAborted
from runner.workload.resolved_point import ResolvedPoint

SAMPLES = 4
PATIENCE = 32  # times `timeout`: these launches are longer than the user asked for

FEWER = 8
MORE = (8, 128, 2048)
GROWTH = 3.0  # a time that grows this much follows the repeats
FLAT = 1.3  # a time that grows less than this does not
MERGED_ABOVE = 1.5  # the time that the repeats would take at the long loop's pace, over their own
MERGED_OVER = 4  # repeats at least, since noise can make two take as long as one
FLAT_OVER = 128  # the range of counts that must be flat, if the longest loops cannot be run
ATTEMPTS = 3

# Times the kernel at a number of repeats, or gives None if it cannot be run with that number.
Timer = Callable[[int], float | None]


def time_with_repeats(
    session: DeviceSession, builds: BuildCache, buffers: PointBuffers, repeats: int
) -> float | None:
    """The fastest of a few launches on the point's own buffers. None if it cannot be run."""
    resolved = _with_repeats(buffers.workload.resolved, repeats)
    try:
        workload, build = builds.prepare(resolved, session.instruments.guard_overhead)
        launch = build.executable.bind(workload, buffers.memory)
        sampler = Sampler(session, launch, buffers, workload.is_cold, patience=PATIENCE)
        samples = sampler.collect(partial(sampler.kernel, strict=False), Fixed(SAMPLES))
    except (PointAborted, UserError):
        # A formula of the manifest may fail for a count that its author never meant to use.
        return None
    return min(sample.time_s for sample in samples)


def _with_repeats(resolved: ResolvedPoint, repeats: int) -> ResolvedPoint:
    """Nothing is chosen anew: the variant, the work-group and the other params stay as timed."""
    name = str(resolved.variant.spec.repeats)
    value = _typed_like(resolved.params[name], repeats)
    return replace(
        resolved,
        params=resolved.params | {name: value},
        given=resolved.given | {name: python_value(value)},
    )


def _typed_like(model: Value, number: int) -> Value:
    """The literal for `number` that has the C type of `model`, such as 48u for 6u."""
    is_float = isinstance(python_value(model), float)
    if not isinstance(model, str):
        return float(number) if is_float else number
    suffix = model[len(model.rstrip("fFhHlL" if is_float else "uUlL")) :]
    return f"{number}.0{suffix}" if is_float else f"{number}{suffix}"


def loop_was_removed(repeats: int, time_with: Timer) -> bool | None:
    """None if the counts that can be run give no evidence either way.

    A busy machine only ever adds time. So a loop is called removed only if the fastest times of
    several attempts still say so.
    """
    fastest_s: dict[int, float] = {}

    def fastest_with(count: int) -> float | None:
        if (time_s := time_with(count)) is not None:
            fastest_s[count] = min(time_s, fastest_s.get(count, time_s))
        return fastest_s.get(count)

    for _ in range(ATTEMPTS):
        if not (removed := _judge(repeats, fastest_with)):
            return removed
    return True


def _judge(repeats: int, time_with: Timer) -> bool | None:
    """Memory traffic or the launch can hide a few repeats, so a flat time is tried with more."""
    if repeats <= 1:
        return False
    if (own_s := time_with(repeats)) is None:
        return None
    fewer_s = time_with(max(1, repeats // FEWER))
    if fewer_s is not None and own_s >= GROWTH * fewer_s:
        return False
    longest, longest_s = repeats, own_s
    for factor in MORE:
        if (more_s := time_with(repeats * factor)) is None:
            return _judge_short_range(longest, longest_s, time_with)
        if more_s >= GROWTH * own_s:
            if more_s / factor <= MERGED_ABOVE * own_s:
                return False
            return _was_merged(repeats, fewer_s, time_with)
        longest, longest_s = repeats * factor, more_s
    return True


def _was_merged(repeats: int, fewer_s: float | None, time_with: Timer) -> bool | None:
    """A short loop can be unrolled and merged where a long one is kept.

    But a long loop can also be compiled worse, or lose its cores to another program. So the short
    one must take no longer than fewer repeats do.
    """
    short_s = time_with(max(repeats, MERGED_OVER))
    return None if fewer_s is None or short_s is None else short_s < FLAT * fewer_s


def _judge_short_range(longest: int, longest_s: float, time_with: Timer) -> bool | None:
    """Compare a single repeat with about the most that can be run."""
    if (single_s := time_with(1)) is None:
        return None
    for factor in (4, 2):
        if (more_s := time_with(longest * factor)) is not None:
            longest, longest_s = longest * factor, more_s
            break
    if longest_s >= GROWTH * single_s:
        return False
    return True if longest >= FLAT_OVER and longest_s < MERGED_ABOVE * single_s else None
