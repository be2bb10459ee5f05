"""Stopping criteria, which decide when a point has enough samples or enough warm-up."""

import statistics
from bisect import insort
from typing import Protocol

from runner.analysis.intervals import MIN_SAMPLES, median_interval

MAX_SAMPLES = 500
FIRST_CHECKPOINT = 24
SETTLE_WINDOW = 5
SETTLE_BAND = 0.03
SETTLE_MIN_S = 0.02  # A GPU's clock frequency takes this long to rise from idle.
SETTLE_CAP_S = 0.3


class StoppingCriterion(Protocol):
    """Receives each sample's time through `add`, and says through `done` when to stop."""

    def add(self, sample_s: float) -> None: ...

    def done(self, elapsed_s: float) -> bool: ...


class Fixed:
    """Stops after a fixed number of samples."""

    def __init__(self, count: int) -> None:
        self._left = count

    def add(self, sample_s: float) -> None:
        self._left -= 1

    def done(self, elapsed_s: float) -> bool:
        return self._left <= 0


class Converged:
    """Stops when the median is known well enough. This is `iterations=auto`.

    It takes at least 6 samples. Then it stops when the median's 95% interval is within the fraction
    `precision` on both sides, when doubling the samples has not narrowed that interval, at the time
    cap, or at MAX_SAMPLES.
    """

    def __init__(self, precision: float, time_cap_s: float) -> None:
        self._precision = precision
        self._time_cap_s = time_cap_s
        self._sorted: list[float] = []
        self._checkpoint = FIRST_CHECKPOINT
        self._noise_at_checkpoint = float("inf")
        self._noise = float("inf")
        self._stalled = False

    def add(self, sample_s: float) -> None:
        insort(self._sorted, sample_s)
        if interval := median_interval(self._sorted):
            median = statistics.median(self._sorted)
            self._noise = max(median - interval[0], interval[1] - median) / median
        if len(self._sorted) == self._checkpoint:
            self._stalled = self._noise >= self._noise_at_checkpoint
            self._noise_at_checkpoint = self._noise
            self._checkpoint *= 2

    def done(self, elapsed_s: float) -> bool:
        return len(self._sorted) >= MIN_SAMPLES and (
            self._noise <= self._precision
            or self._stalled
            or elapsed_s >= self._time_cap_s
            or len(self._sorted) >= MAX_SAMPLES
        )


class Settled:
    """Stops a warm-up when the times no longer change. This is `warmup=auto`.

    The medians of the last two windows of launches must be nearly equal. It also stops at a time
    cap.
    """

    def __init__(self) -> None:
        self._samples: list[float] = []

    def add(self, sample_s: float) -> None:
        self._samples.append(sample_s)

    def done(self, elapsed_s: float) -> bool:
        if elapsed_s >= SETTLE_CAP_S:
            return True
        if elapsed_s < SETTLE_MIN_S or len(self._samples) < 2 * SETTLE_WINDOW:
            return False
        earlier = statistics.median(self._samples[-2 * SETTLE_WINDOW : -SETTLE_WINDOW])
        latest = statistics.median(self._samples[-SETTLE_WINDOW:])
        return abs(latest - earlier) <= SETTLE_BAND * earlier
