"""The median's confidence interval, from order statistics: it assumes no distribution."""

import functools
import math
from collections.abc import Sequence

MIN_SAMPLES = 6  # the fewest whose extremes hold the median with 95% confidence
_EXACT_UP_TO = 1000


def median_interval(ascending: Sequence[float]) -> tuple[float, float] | None:
    """The 95% interval, or None for too few samples."""
    if len(ascending) < MIN_SAMPLES:
        return None
    dropped = _dropped(len(ascending))
    return ascending[dropped], ascending[-1 - dropped]


@functools.cache
def _dropped(count: int) -> int:
    """The most samples that can go from each end, by the binomial distribution."""
    if count > _EXACT_UP_TO:
        return math.floor((count - 1 - 1.96 * math.sqrt(count)) / 2)
    dropped, ways = 0, 1 + count
    while 40 * ways <= 2**count:
        dropped += 1
        ways += math.comb(count, dropped + 1)
    return dropped
