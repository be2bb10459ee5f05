"""Compute a confidence interval of the median from sample ranks, for any distribution."""

import functools
import math
from collections.abc import Sequence

# With fewer samples, even the range from the smallest to the largest sample contains the true
# median with less than 95% confidence.
MIN_SAMPLES = 6
_EXACT_UP_TO = 1000


def median_interval(ascending: Sequence[float]) -> tuple[float, float] | None:
    """Return the 95% interval of the median of sorted samples, or None if there are too few."""
    if len(ascending) < MIN_SAMPLES:
        return None
    dropped = _dropped(len(ascending))
    return ascending[dropped], ascending[-1 - dropped]


@functools.cache
def _dropped(count: int) -> int:
    """Return how many samples can be dropped from each end while the interval keeps 95%.

    The number of samples below the true median is binomial, and each tail may have a probability of
    1/40. For large counts the normal approximation is used.
    """
    if count > _EXACT_UP_TO:
        return math.floor((count - 1 - 1.96 * math.sqrt(count)) / 2)
    dropped, ways = 0, 1 + count
    while 40 * ways <= 2**count:
        dropped += 1
        ways += math.comb(count, dropped + 1)
    return dropped
