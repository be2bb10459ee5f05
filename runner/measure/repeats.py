"""Find out whether the compiler removed a kernel's loop of repeats.

A manifest's `repeats` names a param that counts the iterations of a loop in the kernel. If the loop
does the same work each time, a compiler may run it only once, and the rate would be far too high.
So the kernel is timed with other counts, to see whether its time follows them.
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
# These launches can be far longer than the point's own, so `timeout` is multiplied by this.
TIMEOUT_FACTOR = 32

FEWER = 8
MORE = (8, 128, 2048)
# The kernel is timed with the count divided by FEWER, and multiplied by each of MORE. If the time
# grows by the factor GROWTH, it follows the count.
GROWTH = 3.0
FLAT = 1.3  # If the time grows by less than this factor, it does not follow the count.
# A short loop may have been merged if one iteration of a long loop takes this many times as long as
# one of its own.
MERGED_ABOVE = 1.5
# The test for a merged loop uses at least this many repeats, because noise can make two repeats
# take as long as one.
MERGED_OVER = 4
# If the longest loops cannot be run, the time must be flat from 1 to at least this many repeats
# before the loop is called removed.
FLAT_OVER = 128
ATTEMPTS = 3

# A function that times the kernel with a number of repeats. It returns None if the kernel cannot be
# run with that number.
Timer = Callable[[int], float | None]


def time_with_repeats(
    session: DeviceSession, builds: BuildCache, buffers: PointBuffers, repeats: int
) -> float | None:
    """Build the kernel with another count of repeats, and return its fastest time of a few.

    The launches use the point's buffers. Return None if the kernel cannot be run with this count.
    """
    resolved = _with_repeats(buffers.workload.resolved, repeats)
    try:
        workload, build = builds.prepare(resolved, session.instruments.guard_overhead)
        launch = build.executable.bind(workload, buffers.memory)
        sampler = Sampler(session, launch, buffers, workload.is_cold, timeout_factor=TIMEOUT_FACTOR)
        samples = sampler.collect(partial(sampler.kernel, strict=False), Fixed(SAMPLES))
    except (PointAborted, UserError):
        # A formula of the manifest may fail for a count that its author never meant to use.
        return None
    return min(sample.time_s for sample in samples)


def _with_repeats(resolved: ResolvedPoint, repeats: int) -> ResolvedPoint:
    """Change only the count of repeats. The variant, work-group and other params stay the same."""
    name = str(resolved.variant.spec.repeats)
    value = _typed_like(resolved.params[name], repeats)
    return replace(
        resolved,
        params=resolved.params | {name: value},
        given=resolved.given | {name: python_value(value)},
    )


def _typed_like(model: Value, number: int) -> Value:
    """Write `number` as a literal of the same C type as `model`, such as 48u if `model` is 6u."""
    is_float = isinstance(python_value(model), float)
    if not isinstance(model, str):
        return float(number) if is_float else number
    suffix = model[len(model.rstrip("fFhHlL" if is_float else "uUlL")) :]
    return f"{number}.0{suffix}" if is_float else f"{number}{suffix}"


def loop_was_removed(repeats: int, time_with: Timer) -> bool | None:
    """Whether the kernel's time ignores its count of repeats. None means there is no evidence.

    A busy machine can only add time, which can make a loop look removed or kept. So each attempt
    judges by the fastest times so far, and no single attempt decides.
    """
    fastest_s: dict[int, float] = {}

    def fastest_with(count: int) -> float | None:
        if (time_s := time_with(count)) is not None:
            fastest_s[count] = min(time_s, fastest_s.get(count, time_s))
        return fastest_s.get(count)

    verdicts = []
    for _ in range(ATTEMPTS):
        verdicts.append(_judge(repeats, fastest_with))
        # Two attempts are enough for a kept loop, which is the usual case and the slowest to time.
        if verdicts == [False, False]:
            break
    return verdicts[-1]


def _judge(repeats: int, time_with: Timer) -> bool | None:
    """Make one attempt to decide whether the loop was removed.

    Memory traffic or launch overhead can hide the cost of a few repeats. So if the time looks flat,
    ever larger counts are tried.
    """
    if repeats <= 1:
        return False
    if (declared_s := time_with(repeats)) is None:
        return None
    fewer_s = time_with(max(1, repeats // FEWER))
    if fewer_s is not None and declared_s >= GROWTH * fewer_s:
        return False
    longest, longest_s = repeats, declared_s
    for factor in MORE:
        if (more_s := time_with(repeats * factor)) is None:
            return _judge_short_range(longest, longest_s, time_with)
        if more_s >= GROWTH * declared_s:
            if more_s / factor <= MERGED_ABOVE * declared_s:
                return False
            return _was_merged(repeats, fewer_s, time_with)
        longest, longest_s = repeats * factor, more_s
    return True


def _was_merged(repeats: int, fewer_s: float | None, time_with: Timer) -> bool | None:
    """Whether the compiler unrolled and merged the short loop, although it kept a long one.

    A slow long loop does not prove that: it may be compiled worse, or lose its cores to another
    program. So the short loop counts as merged only if it takes about as long as one with fewer
    repeats.
    """
    short_s = time_with(max(repeats, MERGED_OVER))
    return None if fewer_s is None or short_s is None else short_s < FLAT * fewer_s


def _judge_short_range(longest: int, longest_s: float, time_with: Timer) -> bool | None:
    """Decide for a kernel that cannot run long loops: compare one repeat with the most it can."""
    if (single_s := time_with(1)) is None:
        return None
    for factor in (4, 2):
        if (more_s := time_with(longest * factor)) is not None:
            longest, longest_s = longest * factor, more_s
            break
    if longest_s >= GROWTH * single_s:
        return False
    return True if longest >= FLAT_OVER and longest_s < MERGED_ABOVE * single_s else None
