"""Decide whether a point's time has changed, using the spread between its rounds.

The samples of one round share a process, its memory and the machine's state. They agree much better
than two separate runs of the same code do. So each round counts as one observation, which is its
median.

On a CPU, other programs can also change a time. Their load only ever slows a kernel, and it comes
in bursts that last longer than a round. Load raises the median but usually leaves the fastest
sample unchanged, whereas slower code raises both.
"""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from runner.analysis.series import PointRounds
from runner.results.result import Result

CONFIDENCE = 0.95  # The probability that all intervals of one comparison contain their true ratios.


class Verdict(StrEnum):
    """The outcome of comparing one point. Members are listed from most to least important."""

    BROKEN = "broken"  # The point was `ok` before, and fails now.
    SLOWER = "slower"
    FASTER = "faster"
    FIXED = "fixed"
    INCONCLUSIVE = "inconclusive"
    SAME = "same"


@dataclass(frozen=True)
class Noise:
    """How much timings are expected to vary on one kind of device and clock."""

    threshold: float  # The smallest change that counts, as a fraction of the old time.
    band: float  # Two rounds of the same code may differ by up to this factor.
    shared: bool = False  # True if other programs may be using the processor that is timed.


GPU_NOISE = Noise(threshold=0.01, band=1.25)
HOST_NOISE = Noise(threshold=0.05, band=2.0, shared=True)


@dataclass(frozen=True)
class Change:
    """The new time divided by the old time, with that ratio's confidence interval and verdict."""

    ratio: float
    low: float
    high: float
    verdict: Verdict


def change(old_s: Sequence[float], new_s: Sequence[float], noise: Noise, points: int) -> Change:
    """Compare two lists of times that have one entry for each round.

    `points` is the number of points in the whole comparison. More points give wider intervals, so
    that the chance of any false alarm stays the same.
    """
    old, new = [math.log(t) for t in old_s], [math.log(t) for t in new_s]
    centre = statistics.fmean(new) - statistics.fmean(old)
    # `noise.band` limits the interval for any number of rounds. With only two rounds, Welch's
    # interval alone can be so wide that it hides a tenfold slowdown.
    low = min(new) - max(old) - math.log(noise.band)
    high = max(new) - min(old) + math.log(noise.band)
    margin = math.log1p(noise.threshold)
    if min(len(old), len(new)) == 1:
        slower, faster, same = low > 0 and centre > margin, high < 0 and centre < -margin, False
    else:
        # Dividing the risk by the number of points is the Bonferroni correction.
        half_width = _welch_half_width(old, new, (1 - CONFIDENCE) / points)
        low, high = max(low, centre - half_width), min(high, centre + half_width)
        slower, faster, same = low > margin, high < -margin, -margin <= low <= high <= margin
    verdicts = {Verdict.SLOWER: slower, Verdict.FASTER: faster, Verdict.SAME: same}
    verdict = next((name for name, holds in verdicts.items() if holds), Verdict.INCONCLUSIVE)
    return Change(math.exp(centre), math.exp(low), math.exp(high), verdict)


def _welch_half_width(old: list[float], new: list[float], risk: float) -> float:
    from scipy.special import stdtrit  # SciPy is slow to import, and one round does not need it.

    first, second = (statistics.variance(side) / len(side) for side in (old, new))
    if not first + second:
        return 0.0
    freedom = (first + second) ** 2 / (first**2 / (len(old) - 1) + second**2 / (len(new) - 1))
    return float(stdtrit(freedom, 1 - risk / 2)) * math.sqrt(first + second)


# A round is disturbed if it takes more than this many times the fastest round.
DISTURBED_ABOVE = 1.5
# A change is put down to load if the fastest sample moved by less than this fraction of the
# median's change, on a logarithmic scale.
LOAD_BELOW = 0.25


def undisturbed(rounds_s: list[float]) -> list[float]:
    """Drop the rounds that other programs' load slowed, unless fewer than two would remain."""
    kept = [time_s for time_s in rounds_s if time_s <= DISTURBED_ABOVE * min(rounds_s)]
    return kept if len(kept) > 1 else rounds_s


def is_load(change: Change, old: PointRounds, new: PointRounds) -> bool:
    """Whether a change looks like load: the median moved, but the fastest sample hardly did."""
    old_s, new_s = (
        min(result.time_min_s or 0 for result in point.measured) for point in (old, new)
    )
    if change.verdict not in (Verdict.SLOWER, Verdict.FASTER) or not (old_s and new_s):
        return False
    return math.log(new_s / old_s) / math.log(change.ratio) < LOAD_BELOW


def unloaded(results: Iterable[Result]) -> list[Result]:
    """Return the results during whose samples no other program used the device."""
    return [result for result in results if not result.is_loaded]
