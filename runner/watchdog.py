"""A deadline that a child process sets in shared memory, and that its parent enforces.

Setting it costs no system call and wakes nobody, so it can stand beside a timed span.
"""

import math
import mmap
import struct
import time
from dataclasses import dataclass

_LAYOUT = struct.Struct("dd32p80p")
SIZE = _LAYOUT.size


@dataclass(frozen=True)
class Activity:
    deadline: float  # on time.monotonic(), which all processes of a machine share
    allowed_s: float
    what: str
    subject: str


class Watchdog:
    def __init__(self, descriptor: int = -1) -> None:
        """Map the file `descriptor` of `SIZE` bytes; by default, memory that nobody watches."""
        self._memory = mmap.mmap(descriptor, SIZE)

    def expect(self, what: str, within_s: float = math.inf, subject: str = "") -> None:
        """Announce the next activity, which replaces the last."""
        deadline = time.monotonic() + within_s
        self._memory[:] = _LAYOUT.pack(deadline, within_s, what.encode(), subject.encode())

    def activity(self) -> Activity:
        deadline, allowed_s, what, subject = _LAYOUT.unpack(self._memory[:])
        return Activity(deadline, allowed_s, what.decode(), subject.decode())
