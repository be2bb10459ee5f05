"""Standard output and error whose reader may go away, as in `| head`, or whose disk may fill."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO


class Expendable:
    """Wraps a stream for a sweep, which must go on when it fails. Later output is discarded."""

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
    """Send the rest to /dev/null. Python exits with status 120 if its last flush fails."""
    with open(os.devnull, "wb") as null:  # noqa: PTH123
        os.dup2(null.fileno(), stream.fileno())


def complain(text: str) -> None:
    print(text, file=Expendable(sys.stderr), flush=True)


def open_missing() -> None:
    """After `>&-`, the next file that is opened, such as the journal, would become the output."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115 (never closed)
