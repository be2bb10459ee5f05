"""Signs that other programs, and not the code, changed a time on a shared processor.

Load only ever slows a kernel, and it comes in bursts that outlast a round. It moves a median, and
mostly spares the fastest sample. Slower code moves both.
"""

import math

from runner.analysis.compare_times import Change, Verdict
from runner.analysis.pooling import Pooled

DISTURBED_ABOVE = 1.5  # times the fastest round
FOLLOWS_FROM = 0.25  # of the median's change, which the fastest sample must share


def undisturbed(rounds_s: list[float]) -> list[float]:
    """Without the rounds that met a burst, if that leaves enough for an interval."""
    kept = [time_s for time_s in rounds_s if time_s <= DISTURBED_ABOVE * min(rounds_s)]
    return kept if len(kept) > 1 else rounds_s


def is_load(change: Change, old: Pooled, new: Pooled) -> bool:
    """Whether the median moved and left the fastest sample behind."""
    old_s, new_s = (
        min(result.time_min_s or 0 for result in point.measured) for point in (old, new)
    )
    if change.verdict not in (Verdict.SLOWER, Verdict.FASTER) or not (old_s and new_s):
        return False
    return math.log(new_s / old_s) / math.log(change.ratio) < FOLLOWS_FROM
