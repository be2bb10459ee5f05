"""A deadline that a child process writes to shared memory, and that its parent enforces.

Writing it makes no system call and wakes no process, so it does not disturb a timed launch.
"""

import math
import mmap
import struct
import time
from dataclasses import dataclass

_LAYOUT = struct.Struct("dd32p200p")
SIZE = _LAYOUT.size


@dataclass(frozen=True)
class Activity:
    """What a child process last said that it was doing, and how long that may take."""

    began: float  # A time on time.monotonic(), which is the same clock in all processes.
    allowed_s: float  # This is infinite for code on the host, such as a manifest's reference.
    what: str  # The kind of work, such as "build" or "launch".
    subject: str  # What the work is done on, such as the name of a probe. It may be empty.


class Watchdog:
    """Shared memory that holds one `Activity`. The child writes it, and the parent reads it."""

    def __init__(self, descriptor: int = -1) -> None:
        """Map the open file `descriptor`, of `SIZE` bytes. By default, nothing is shared."""
        self._memory = mmap.mmap(descriptor, SIZE)

    def expect(self, what: str, within_s: float = math.inf, subject: str = "") -> None:
        """Announce a new activity. The parent kills the child if it lasts over `within_s`."""
        self._memory[:] = _LAYOUT.pack(time.monotonic(), within_s, what.encode(), subject.encode())

    def activity(self) -> Activity:
        began, allowed_s, what, subject = _LAYOUT.unpack(self._memory[:])
        # A long subject is truncated, possibly in the middle of a UTF-8 character.
        return Activity(began, allowed_s, what.decode(), subject.decode(errors="ignore"))
