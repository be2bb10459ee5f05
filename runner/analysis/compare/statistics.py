"""Whether a time has changed, judged by the spread between rounds.

The samples of one round share a process, its memory and the machine's state, so they agree far
better than two runs of the same code do. Only a round's median counts as an observation.

Signs that other programs, and not the code, changed a time on a shared processor.

Load only ever slows a kernel, and it comes in bursts that outlast a round. It moves a median, and
mostly spares the fastest sample. Slower code moves both.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from scipy.special import stdtrit

from runner.analysis.series import PointRounds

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


DISTURBED_ABOVE = 1.5  # times the fastest round
FOLLOWS_FROM = 0.25  # of the median's change, which the fastest sample must share


def undisturbed(rounds_s: list[float]) -> list[float]:
    """Without the rounds that met a burst, if that leaves enough for an interval."""
    kept = [time_s for time_s in rounds_s if time_s <= DISTURBED_ABOVE * min(rounds_s)]
    return kept if len(kept) > 1 else rounds_s


def is_load(change: Change, old: PointRounds, new: PointRounds) -> bool:
    """Whether the median moved and left the fastest sample behind."""
    old_s, new_s = (
        min(result.time_min_s or 0 for result in point.measured) for point in (old, new)
    )
    if change.verdict not in (Verdict.SLOWER, Verdict.FASTER) or not (old_s and new_s):
        return False
    return math.log(new_s / old_s) / math.log(change.ratio) < FOLLOWS_FROM
