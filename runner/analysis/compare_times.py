"""Whether a time has changed, judged by the spread between rounds.

The samples of one round share a process, its memory and the machine's state, so they agree far
better than two runs of the same code do. Only a round's median counts as an observation.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from scipy.special import stdtrit

CONFIDENCE = 0.95  # that all the intervals of a comparison hold at once


class Verdict(StrEnum):
    BROKEN = "broken"  # was ok, and now fails
    SLOWER = "slower"
    FASTER = "faster"
    FIXED = "fixed"
    INCONCLUSIVE = "inconclusive"
    SAME = "same"


@dataclass(frozen=True)
class Noise:
    threshold: float  # the smallest change that counts, as a fraction
    band: float  # the factor by which one round may differ from another of the same code
    shared: bool = False  # other programs may take turns on the timed processor


GPU_NOISE = Noise(threshold=0.01, band=1.25)
HOST_NOISE = Noise(threshold=0.05, band=2.0, shared=True)


@dataclass(frozen=True)
class Change:
    """The new time over the old."""

    ratio: float
    low: float
    high: float
    verdict: Verdict


def change(old_s: Sequence[float], new_s: Sequence[float], noise: Noise, points: int) -> Change:
    """From each round's median. `points` is how many are judged together with this one."""
    old, new = [math.log(t) for t in old_s], [math.log(t) for t in new_s]
    centre = statistics.fmean(new) - statistics.fmean(old)
    # The band holds for any number of rounds: with only two, a t interval can hide a tenfold loss.
    low = min(new) - max(old) - math.log(noise.band)
    high = max(new) - min(old) + math.log(noise.band)
    margin = math.log1p(noise.threshold)
    if min(len(old), len(new)) == 1:
        slower, faster, same = low > 0 and centre > margin, high < 0 and centre < -margin, False
    else:
        half_width = _welch_half_width(old, new, (1 - CONFIDENCE) / points)  # Bonferroni
        low, high = max(low, centre - half_width), min(high, centre + half_width)
        slower, faster, same = low > margin, high < -margin, -margin <= low <= high <= margin
    verdicts = {Verdict.SLOWER: slower, Verdict.FASTER: faster, Verdict.SAME: same}
    verdict = next((name for name, holds in verdicts.items() if holds), Verdict.INCONCLUSIVE)
    return Change(math.exp(centre), math.exp(low), math.exp(high), verdict)


def _welch_half_width(old: list[float], new: list[float], risk: float) -> float:
    first, second = (statistics.variance(side) / len(side) for side in (old, new))
    if not first + second:
        return 0.0
    freedom = (first + second) ** 2 / (first**2 / (len(old) - 1) + second**2 / (len(new) - 1))
    return float(stdtrit(freedom, 1 - risk / 2)) * math.sqrt(first + second)
