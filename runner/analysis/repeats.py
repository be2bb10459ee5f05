"""Whether a loop of repeats inside a kernel really runs, judged by how its time responds."""

from collections.abc import Callable

FEWER = 8
MORE = (8, 128, 2048)
GROWTH = 3.0  # less than this is no response
MERGED_ABOVE = 1.5  # the time that the repeats would take at the long loop's pace, over their own


def loop_was_removed(repeats: int, time_with: Callable[[int], float | None]) -> bool:
    """`time_with` times the kernel at a number of repeats, or gives None if it cannot.

    Memory traffic or the launch can hide a few repeats, so a flat time is tried with ever more.
    """
    if repeats <= 1 or (own_s := time_with(repeats)) is None:
        return False
    fewer_s = time_with(repeats // FEWER) if repeats >= FEWER else None
    if fewer_s is not None and own_s >= GROWTH * fewer_s:
        return False
    for factor in MORE:
        more_s = time_with(repeats * factor)
        if more_s is None:
            break
        if more_s >= GROWTH * own_s:
            # A short loop can be unrolled and merged where a long one is kept.
            return more_s / factor > MERGED_ABOVE * own_s
    return True
