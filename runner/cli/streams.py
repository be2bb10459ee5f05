"""Cope with output streams that fail, as when the reader of `| head` exits or the disk is full.

Every command imports this module, `--help` included, so it must not import Rich.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO


class FailSafeStream:
    """Wraps an output stream so that a write error is not raised.

    After the first error, all output to that stream is discarded.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with self._discarding_on_failure():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._discarding_on_failure():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _discarding_on_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            discard(self._stream)
            if self._stream is not sys.stderr and not isinstance(error, BrokenPipeError):
                complain(f"Warning: Cannot write the output: {error}. The sweep goes on.")


def discard(stream: TextIO) -> None:
    """Redirect a failed stream to /dev/null.

    Otherwise Python's final flush would fail too, and the exit status would become 120.
    """
    with open(os.devnull, "wb") as null:  # noqa: PTH123
        os.dup2(null.fileno(), stream.fileno())


def complain(text: str) -> None:
    """Print to standard error, ignoring any write error."""
    print(text, file=FailSafeStream(sys.stderr), flush=True)


def open_missing() -> None:
    """Open /dev/null for each standard stream that the shell closed, as `>&-` does.

    Otherwise the next file that is opened, such as the journal, would get that stream's file
    descriptor, and output would be written into it.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115 (never closed)
