"""A deadline that a child process sets in shared memory, and that its parent enforces.

Setting it costs no system call and wakes nobody, so it can stand beside a timed span.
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
    """What a child process last announced."""

    began: float  # on time.monotonic(), which all processes of a machine share
    allowed_s: float  # infinite for code on the host, such as a manifest's reference
    what: str
    subject: str


class Watchdog:
    def __init__(self, descriptor: int = -1) -> None:
        """Map the file `descriptor` of `SIZE` bytes; by default, memory that nobody watches."""
        self._memory = mmap.mmap(descriptor, SIZE)

    def expect(self, what: str, within_s: float = math.inf, subject: str = "") -> None:
        """Announce the next activity, which replaces the last."""
        self._memory[:] = _LAYOUT.pack(time.monotonic(), within_s, what.encode(), subject.encode())

    def activity(self) -> Activity:
        began, allowed_s, what, subject = _LAYOUT.unpack(self._memory[:])
        # A long subject is cut short, possibly in the middle of a character.
        return Activity(began, allowed_s, what.decode(), subject.decode(errors="ignore"))
