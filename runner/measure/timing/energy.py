"""Measure the energy of one launch: the device's power while it repeats the launch, times its time.

A card's energy counter moves in steps, about ten times a second. A window that began and ended
between steps would be wrong by up to one step. So the power comes from the moments at which the
counter moves.
"""

import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event

from runner.backends.base import BoundLaunch
from runner.measure.buffers import PointBuffers
from runner.measure.session import DeviceSession
from runner.results.point import AMORTIZED_LAUNCHES

SETTLE_S = 0.5  # The power needs this long to rise after the launches begin.
WINDOW_S = 1.5
MIN_STEPS = 3  # With fewer steps in the window, the counter is too coarse to give a figure.
POLL_PAUSE_S = 0.002
# The host waits for the device after this much work. That leaves it idle for under 1% of the time.
BATCH_S = 0.03
MAX_BATCH_LAUNCHES = 2000
# A repeated launch saves work if it takes less than this fraction of a launch on restored buffers.
SAVES_WORK_BELOW = 0.5

# The host cannot keep the queue full of shorter launches, and their events then include its delay.
SHORT_LAUNCH_S = 50e-6

Step = tuple[float, float]  # The time at which the counter moved, and its new value in joules.


@dataclass(frozen=True)
class Energy:
    """The whole card's power while it repeats a launch, and the energy of one such launch."""

    power_w: float
    launch_j: float


def mean_power_w(
    read_j: Callable[[], float | None],
    stop: Event,
    clock: Callable[[], float] = time.monotonic,
) -> float | None:
    """Watch an energy counter for one window, or until `stop`, and return its slope."""
    steps: list[Step] = []
    began = read_at = clock()
    last_j = read_j()
    while clock() - began < SETTLE_S + WINDOW_S and not stop.wait(POLL_PAUSE_S):
        before, read_at = read_at, clock()
        energy_j = read_j()
        if energy_j is not None and energy_j != last_j and read_at - began >= SETTLE_S:
            steps.append(((before + read_at) / 2, energy_j))
        last_j = energy_j
    if len(steps) < MIN_STEPS:
        return None
    # A line through all the steps averages out the delay with which each one was seen.
    return statistics.linear_regression(*zip(*steps, strict=True)).slope


class EnergyMeter:
    """Repeats one point's launch back to back, with a warm cache, and measures its energy."""

    def __init__(self, session: DeviceSession, launch: BoundLaunch, buffers: PointBuffers) -> None:
        self._session = session
        self._launch = launch
        self._buffers = buffers

    def measure(self, launch_s: float) -> Energy | None:
        """Measure a launch whose samples took `launch_s`. Return None if that is not possible."""
        sensors = self._session.monitor.sensors
        if sensors.energy_j() is None or self._session.clock.fault:
            return None
        launches = max(1, min(round(BATCH_S / launch_s), MAX_BATCH_LAUNCHES))
        in_a_row = self._launches_in_a_row(launches)
        began, stop, times_s = time.monotonic(), Event(), []
        # Reading the counter takes milliseconds. A thread does it, so that the queue stays full.
        with ThreadPoolExecutor(1) as thread:
            power = thread.submit(mean_power_w, sensors.energy_j, stop)
            try:
                while not power.done():
                    last_s = self._run_batch(max(1, launches // in_a_row), in_a_row)[-1]
                    if time.monotonic() - began >= SETTLE_S:
                        times_s.append(last_s)
            finally:
                stop.set()
        power_w = power.result()
        # The counter is the whole card's, so it would include the energy of other programs.
        if not (power_w and times_s) or sensors.other_load(began):
            return None
        # A card that reaches its power limit slows down, so the time is taken beside the power.
        time_s = statistics.median(times_s)
        if launch_s < SHORT_LAUNCH_S:
            time_s = min(time_s, launch_s)
        return Energy(power_w, power_w * time_s)

    def _launches_in_a_row(self, wanted: int) -> int:
        """Return how many launches may follow each other before the buffers are restored.

        Restoring the buffers takes energy too, so it is done rarely. But a kernel that updates its
        data must not run on until the values overflow, or until it has nothing left to do.
        """
        if any(array.role == "inout" or array.reset for array in self._buffers.workload.arrays):
            wanted = min(wanted, AMORTIZED_LAUNCHES)
        self._session.clock.hold_queue(len(self._launch.stages))
        first_s, last_s = self._run_batch(1, wanted)
        return 1 if last_s < SAVES_WORK_BELOW * first_s else wanted

    def _run_batch(self, groups: int, in_a_row: int) -> Sequence[float]:
        """Run `groups` times `in_a_row` launches. Return the first launch's time and the last's."""
        queue = self._session.queue
        self._session.expect_launch()
        launched = []
        for _ in range(groups):
            self._buffers.poison()
            self._buffers.restore()
            launched += [self._launch.enqueue() for _ in range(in_a_row)]
        queue.wait()
        launched[-1][-1].wait()  # This raises the error of a failed launch.
        return [queue.span_s(events[0], events[-1]) for events in (launched[0], launched[-1])]
