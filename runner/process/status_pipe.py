"""Let a child process send lines of status to its parent while a call is running.

The child waits until the parent has shown each line. So the parent never draws while the child's
worker takes timed samples on the same cores.
"""

import json
import os
import select
from collections.abc import Callable
from pathlib import Path

_LINES, _RECEIPTS = "status", "receipts"
_RECEIPT_WAIT_S = 1.0
_MAX_TEXT = 300  # With JSON's escapes, a line stays under the size that a pipe writes in one piece.


class StatusReceiver:
    """The parent's end. It creates two named pipes in `folder`, and must be closed."""

    def __init__(self, folder: Path, show: Callable[[float, str], None]) -> None:
        self._show = show
        for name in (_LINES, _RECEIPTS):
            os.mkfifo(folder / name)
        # A named pipe that is opened in both directions neither blocks nor reports an end of file.
        self._lines = os.open(folder / _LINES, os.O_RDWR)
        self._receipts = os.open(folder / _RECEIPTS, os.O_RDWR)

    def fileno(self) -> int:
        """A file descriptor that becomes readable when `receive` has a line to show."""
        return self._lines

    def receive(self) -> None:
        try:
            self._show(*json.loads(os.read(self._lines, 2**16).splitlines()[-1]))
        finally:
            os.write(self._receipts, b".")

    def close(self) -> None:
        os.close(self._lines)
        os.close(self._receipts)


class StatusSender:
    """The child's end of the pipes in `folder`. They stay open for the life of the process."""

    def __init__(self, folder: Path) -> None:
        self._lines = os.open(folder / _LINES, os.O_WRONLY)
        self._receipts = os.open(folder / _RECEIPTS, os.O_RDONLY)
        self._is_owed_receipt = False

    def send(self, fraction: float, text: str) -> None:
        """Send one line. While the parent is suspended, lines are dropped and nothing waits."""
        if self._is_owed_receipt and not self._take_receipt(0):
            return
        printable = "".join(c if c.isprintable() else " " for c in text[:_MAX_TEXT])
        os.write(self._lines, json.dumps([fraction, printable]).encode() + b"\n")
        self._is_owed_receipt = True
        self._take_receipt(_RECEIPT_WAIT_S)

    def _take_receipt(self, within_s: float) -> bool:
        if select.select([self._receipts], [], [], within_s)[0]:
            os.read(self._receipts, 2**16)
            self._is_owed_receipt = False
        return not self._is_owed_receipt
