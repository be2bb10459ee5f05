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

from runner.process.child import CHILD_MAIN
from runner.results.device import Device
from runner.telemetry.sensors import Sensors
from runner.units import counted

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
    if device.kind == "cpu" and os.access(PROC / "thread-self" / "children", os.R_OK):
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
                f"Other programs used at least {used:.1f} of the device's {counted(cores, 'core')}"
                f"{self._busy_programs()}."
            )
        self._judged_at = after.at_s
        return self._verdict

    def _count(self) -> Counters:
        busy = unused = 0
        for line in _read("stat").splitlines():
            name, _, ticks = line.partition(" ")
            if name in self._cores:
                user, nice, system, idle, waiting, hard, soft, stolen = map(int, ticks.split()[:8])
                busy += user + nice + system + hard + soft
                unused += idle + waiting + stolen
        own_s = sum(_status(pid).processor_s for pid in _own_processes())
        return Counters(time.monotonic(), busy * TICK_S, unused * TICK_S, own_s)

    def _busy_programs(self) -> str:
        """Name some other processes that are running on our cores, as the end of a sentence."""
        if time.monotonic() - self._named_at >= NAME_EVERY_S:
            others = {int(path.name) for path in PROC.glob("[0-9]*")} - _own_processes()
            names = [
                f"{status.name} (process {status.pid})"
                for status in map(_status, sorted(others))
                if status.is_running and status.core in self._cores
            ]
            self._names = f", among them {', '.join(names[:MAX_NAMES])}" if names else ""
            self._named_at = time.monotonic()
        return self._names


def _own_processes() -> set[int]:
    """Find the runner's own processes: the sweep's, its child processes, and their descendants.

    Not all children of the sweep's process are the runner's: a shell can replace itself with the
    runner, which then inherits the shell's background jobs.
    """
    worker, parent = os.getpid(), _status(os.getppid())
    sweep = parent.pid
    # Under a local launcher, the parent is only one task. All tasks are then in the session of the
    # sweep's child process that launched them.
    if parent.session != parent.pid and CHILD_MAIN in _command(parent.session):
        sweep = _status(parent.session).parent
    found = [worker]
    for pid in set(_children(sweep)) - {worker}:
        # A child that has just ended has no command line, and its time must not seem to vanish.
        if CHILD_MAIN in (command := _command(pid)) or not command:
            found.append(pid)
    for pid in found:
        found += _children(pid)
    return {sweep, parent.pid, *found}


def _children(pid: int) -> list[int]:
    """List the processes that a process's main thread has started."""
    return [int(word) for word in _read(f"{pid}/task/{pid}/children").split()]


def _command(pid: int) -> str:
    return _read(f"{pid}/cmdline")


@dataclass(frozen=True)
class _Status:
    """Some fields of /proc/PID/stat. The defaults stand for a process that cannot be seen."""

    pid: int
    name: str = ""
    is_running: bool = False
    parent: int = 0
    session: int = 0
    processor_s: float = 0.0  # This includes the time of its children that have ended.
    core: str = ""  # The core that it last ran on, such as "cpu3".


def _status(pid: int) -> _Status:
    # The name is in brackets, and may itself have spaces and brackets.
    name, _, rest = _read(f"{pid}/stat").partition("(")[2].rpartition(")")
    if len(fields := rest.split()) < 37:
        return _Status(pid)
    return _Status(
        pid,
        name,
        is_running=fields[0] == "R",
        parent=int(fields[1]),
        session=int(fields[3]),
        processor_s=sum(map(int, fields[11:15])) * TICK_S,
        core=f"cpu{fields[36]}",
    )


def _read(name: str) -> str:
    """Read a file in /proc. It counts as empty if it is hidden, or its process has just ended."""
    try:
        # Linux cuts a process's name after 15 bytes, even inside a character.
        return (PROC / name).read_bytes().decode(errors="replace")
    except OSError:
        return ""
