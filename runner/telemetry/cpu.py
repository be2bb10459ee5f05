"""Find out how much time other programs took from the cores that a CPU device runs on.

Linux counts the time that each core was busy. What the runner's own processes used is subtracted,
and the rest belongs to other programs.
"""

import math
import os
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import psutil

from runner.process.child import CHILD_MAIN
from runner.results.device import Device
from runner.telemetry.sensors import Sensors

PROC = Path("/proc")
TICK_S = 0.01  # Linux reports these times in hundredths of a second.
# The counters are too coarse for a shorter period, so short samples are judged together with the
# time just before them.
SHORTEST_PERIOD_S = 0.25
COUNT_EVERY_S = 0.1
# Other programs are load if they take this many cores, or this fraction of a few cores.
LOAD_CORES = 0.5
LOAD_FRACTION = 0.15
NAME_EVERY_S = 5.0  # Finding the busy programs means reading every process, so it is done rarely.
MAX_NAMES = 3


@dataclass(frozen=True)
class Counters:
    """The totals at one moment. Only differences between two of these mean anything."""

    at_s: float  # A time on time.monotonic().
    busy_s: float  # The time in which our cores ran any program.
    # The time in which they were idle, or in which a hypervisor ran another virtual machine.
    unused_s: float
    own_s: float  # The processor time of the runner's own processes.


def cpu_sensors(device: Device) -> "CpuSensors | None":
    """Return the sensors of a CPU device on Linux."""
    if device.kind == "cpu" and (PROC / "thread-self" / "children").exists():
        return CpuSensors()
    return None


def other_cores(before: Counters, after: Counters, cores: int) -> float:
    """Return how many cores other programs certainly used between two moments, on average."""
    period_s = after.at_s - before.at_s
    # Linux samples the busy time at each timer interrupt, so it is noisy. It measures the idle time
    # exactly, but some sandboxes report none. So both must show the load.
    not_idle_s = cores * period_s - (after.unused_s - before.unused_s)
    busy_s = min(after.busy_s - before.busy_s, not_idle_s)
    rounding_s = TICK_S * (1 + math.sqrt(cores))
    return max(0.0, busy_s - (after.own_s - before.own_s) - rounding_s) / period_s


class CpuSensors(Sensors):
    """Watches the cores that this process may run on. It reports load only."""

    def __init__(self) -> None:
        self._cores = {f"cpu{number}" for number in os.sched_getaffinity(0)}
        # Each entry is at least COUNT_EVERY_S after the last, so this reaches back far enough.
        self._history = deque([self._count()], maxlen=32)
        self._verdict: str | None = None
        self._judged_at = -math.inf
        self._names, self._named_at = "", -math.inf

    def mark(self) -> None:
        if time.monotonic() - self._history[-1].at_s >= COUNT_EVERY_S:
            self._history.append(self._count())

    def other_load(self, since: float) -> str | None:
        if time.monotonic() - self._judged_at < COUNT_EVERY_S:
            return self._verdict
        self.mark()
        after = self._history[-1]
        # The counters of `since` itself may be up to COUNT_EVERY_S older than that.
        latest_start = min(since, after.at_s - SHORTEST_PERIOD_S)
        earlier = [counters for counters in self._history if counters.at_s <= latest_start]
        before = earlier[-1] if earlier else self._history[0]
        cores = len(self._cores)
        used = other_cores(before, after, cores) if before is not after else 0.0
        self._verdict = None
        if used >= min(LOAD_CORES, LOAD_FRACTION * cores):
            self._verdict = (
                f"Other programs used at least {used:.1f} of the device's {cores} cores"
                f"{self._busy_programs()}."
            )
        self._judged_at = after.at_s
        return self._verdict

    def _count(self) -> Counters:
        busy = unused = 0
        for line in (PROC / "stat").read_text().splitlines():
            name, _, ticks = line.partition(" ")
            if name in self._cores:
                user, nice, system, idle, waiting, hard, soft, stolen = map(int, ticks.split()[:8])
                busy += user + nice + system + hard + soft
                unused += idle + waiting + stolen
        own_s = sum(map(_processor_time_s, _own_processes()))
        return Counters(time.monotonic(), busy * TICK_S, unused * TICK_S, own_s)

    def _busy_programs(self) -> str:
        """Name some other processes that are running now, as the end of a sentence."""
        if time.monotonic() - self._named_at >= NAME_EVERY_S:
            own = set(_own_processes())
            names = [
                f"{process.info['name']} (process {process.pid})"
                for process in psutil.process_iter(["name", "status"])
                if process.info["status"] == psutil.STATUS_RUNNING and process.pid not in own
            ]
            self._names = f", among them {', '.join(names[:MAX_NAMES])}" if names else ""
            self._named_at = time.monotonic()
        return self._names


def _own_processes() -> list[int]:
    """List the runner's own processes: the sweep's, its child processes, and their children.

    The sweep's process is this worker's parent. Not all its children are the runner's: a shell can
    replace itself with the runner, which then inherits the shell's background jobs.
    """
    sweep, worker = os.getppid(), os.getpid()
    found = [worker, *(pid for pid in _children(sweep) if pid != worker and _is_runners(pid))]
    for pid in found:
        found += _children(pid)
    return [sweep, *found]


def _children(pid: int) -> list[int]:
    """List the processes that a process's main thread has started."""
    return [int(word) for word in _read(f"{pid}/task/{pid}/children").split()]


def _is_runners(pid: int) -> bool:
    return CHILD_MAIN.encode() in _read(f"{pid}/cmdline")


def _processor_time_s(pid: int) -> float:
    """Return the processor time of a process and of its children that have ended."""
    fields = _read(f"{pid}/stat").rpartition(b")")[2].split()
    return sum(map(int, fields[11:15])) * TICK_S


def _read(name: str) -> bytes:
    """Read a file of one process. It counts as empty if the process has just ended."""
    try:
        return (PROC / name).read_bytes()
    except OSError:
        return b""
