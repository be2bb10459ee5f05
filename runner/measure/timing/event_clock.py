"""The device's event clock, checked against the host's."""

import time
from collections.abc import Sequence

from runner.backends.base import Event, Instruments, Queue
from runner.results.result import Status
from runner.workload.outcome import PointAborted

CALIBRATION_S = 0.004
AGREEMENT = 1.25  # the factor by which the clocks may differ over that span
# Other work on the host or the device lengthens the host's reading. So one agreement is enough,
# and the span grows until it outweighs such waits.
LONGEST_S = 0.25
TRIES = 3  # at the longest span
HOLD_S = 100e-6  # long enough for the host to enqueue a few launches
MAX_HOLDS = 100


class EventClock:
    def __init__(self, queue: Queue, instruments: Instruments) -> None:
        self._queue = queue
        self._instruments = instruments
        self._turns = 4096
        self._spin()  # holds the JIT
        while True:
            host_s = min(self._spin()[0], self._spin()[0])
            if host_s >= CALIBRATION_S or self._turns >= 2**30:
                break
            self._turns *= 2
        self._hold_turns = max(1, round(self._turns * HOLD_S / host_s))
        self.fault = self._calibrate()

    def hold_queue(self, launches: int) -> None:
        """Keep the queue busy, so that the next launches are waiting when their turn comes."""
        self._instruments.spin(self._hold_turns * min(1 + launches // 4, MAX_HOLDS))

    def span_s(self, events: Sequence[Event], within_s: float) -> float | None:
        """The events' total, which the host saw end in `within_s`. None for a faulty clock."""
        if self.fault:
            return None
        spans = [self._queue.elapsed_s(event) for event in events]
        if spans and not (min(spans) >= 0 and 0 < sum(spans) <= AGREEMENT * within_s + 1e-5):
            return None
        return sum(spans)

    def refusal(self, events: Sequence[Event], within_s: float) -> PointAborted:
        problem = self.fault or _describe(sum(map(self._queue.elapsed_s, events)), within_s)
        return PointAborted(
            Status.IMPLAUSIBLE,
            f"The device's event clock {problem}. Use timing=wall, which reads the host's clock.",
        )

    def _spin(self) -> tuple[float, float]:
        self._queue.wait()
        started = time.perf_counter()
        event = self._instruments.spin(self._turns)
        self._queue.wait()
        return time.perf_counter() - started, self._queue.elapsed_s(event)

    def _calibrate(self) -> str | None:
        tries = 0
        while tries < TRIES:
            host_s, device_s = self._spin()
            if host_s / AGREEMENT <= device_s <= host_s * AGREEMENT:
                self._hold_turns = max(1, round(self._turns * HOLD_S / device_s))
                return None
            if host_s < LONGEST_S and self._turns < 2**31:
                self._turns *= 2
            else:
                tries += 1
        return _describe(device_s, host_s)


def _describe(device_s: float, host_s: float) -> str:
    if device_s <= 0:
        return "gives zeros" if device_s == 0 else "runs backwards"
    return f"disagrees with the host's: it read {device_s:.3g} s where the host read {host_s:.3g} s"
