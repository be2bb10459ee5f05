"""Read times from the device's events, and check that clock against the host's."""

import time
from collections.abc import Sequence

from runner.backends.base import Event, Instruments, Queue
from runner.results.result import Status
from runner.workload.outcome import PointAborted

CALIBRATION_S = 0.004
# The two clocks are compared on a spinning kernel that runs for at least CALIBRATION_S. They agree
# if they differ by no more than this factor.
AGREEMENT = 1.25
# Other work on the host or the device lengthens the host's reading. So a single agreement is
# enough, and after each disagreement the kernel's length is doubled, up to about LONGEST_S.
LONGEST_S = 0.25
TRIES = 3  # The clock is called faulty after this many disagreements at the longest length.
# One hold keeps the device busy long enough for the host to enqueue a few launches.
HOLD_S = 100e-6
MAX_HOLDS = 100
# A driver takes only so many commands before it blocks the host, so a gate must open by itself.
GATE_TIMEOUT_S = 0.02


class EventClock:
    """A device's event clock, calibrated against the host's. The `DeviceSession` owns it.

    `fault` describes what is wrong with the clock, and is None if the clock can be trusted.
    """

    def __init__(self, queue: Queue, instruments: Instruments) -> None:
        self._queue = queue
        self._instruments = instruments
        self._iterations = 4096
        self._spin()  # This first launch includes JIT compilation, so its time is not used.
        while True:
            host_s = min(self._spin()[0], self._spin()[0])
            if host_s >= CALIBRATION_S or self._iterations >= 2**30:
                break
            self._iterations *= 2
        self._hold_iterations = max(1, round(self._iterations * HOLD_S / host_s))
        self.fault = self._calibrate()

    def hold_queue(self, launches: int) -> None:
        """Enqueue a gate or a spinning kernel, so that the next `launches` wait behind it.

        On an idle queue, a launch's event would include about 6 µs of the host's latency.
        """
        if not self._instruments.close_gate(GATE_TIMEOUT_S):
            self._instruments.spin(self._hold_iterations * min(1 + launches // 4, MAX_HOLDS))

    def hold_for(self, seconds: float) -> Event:
        """Enqueue a kernel that spins for about this long."""
        return self._instruments.spin(round(self._hold_iterations * seconds / HOLD_S))

    def total_s(self, events: Sequence[Event], within_s: float) -> float | None:
        """Return the total device time of these events, or None if it cannot be right.

        The host saw all the events finish within `within_s`, so their total cannot be much longer.
        """
        if self.fault:
            return None
        spans = [self._queue.elapsed_s(event) for event in events]
        if spans and not (min(spans) >= 0 and 0 < sum(spans) <= AGREEMENT * within_s + 1e-5):
            return None
        return sum(spans)

    def refusal(self, events: Sequence[Event], within_s: float) -> PointAborted:
        """Return the exception for a point whose events gave no usable time."""
        problem = self.fault or _describe(sum(map(self._queue.elapsed_s, events)), within_s)
        return PointAborted(
            Status.IMPLAUSIBLE,
            f"The device's event clock {problem}. Use timing=wall, which reads the host's clock.",
        )

    def _spin(self) -> tuple[float, float]:
        """Run the spinning kernel, and return its time by the host's and the device's clock."""
        self._queue.wait()
        started = time.perf_counter()
        event = self._instruments.spin(self._iterations)
        self._queue.wait()
        return time.perf_counter() - started, self._queue.elapsed_s(event)

    def _calibrate(self) -> str | None:
        """Compare the two clocks. Return None if they agree, or else a description of the fault."""
        tries = 0
        while tries < TRIES:
            host_s, device_s = self._spin()
            if host_s / AGREEMENT <= device_s <= host_s * AGREEMENT:
                self._hold_iterations = max(1, round(self._iterations * HOLD_S / device_s))
                return None
            if host_s < LONGEST_S and self._iterations < 2**31:
                self._iterations *= 2
            else:
                tries += 1
        return _describe(device_s, host_s)


def _describe(device_s: float, host_s: float) -> str:
    if device_s <= 0:
        return "gives zeros" if device_s == 0 else "runs backwards"
    return f"disagrees with the host's: it read {device_s:.3g} s where the host read {host_s:.3g} s"
