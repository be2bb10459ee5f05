"""Write to standard output and standard error, whether they are a terminal, a pipe or a file.

This module also handles streams that fail, as when the reader of `| head` exits or the disk is
full.
"""

import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PIPE_WIDTH = 1000


class Terminal:
    """Prints text and tables to standard output. Each verb creates one.

    Kernel names, reasons and compiler logs can contain any characters. So text is never read as
    Rich markup, and control characters are replaced.
    """

    def __init__(self) -> None:
        sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
        self.console = Console(markup=False, emoji=False, highlight=False)
        self.interactive = self.console.is_terminal and not self.console.is_dumb_terminal
        if not self.console.is_terminal:
            self.console.width = _PIPE_WIDTH

    def ignore_write_errors(self) -> None:
        """From now on, drop output that cannot be written, so that the sweep keeps running."""
        self.console.file = FailSafeStream(sys.stdout)  # type: ignore[assignment]

    def say(self, text: str = "", style: str = "", label: str = "") -> None:
        """Print `label` and `text`. `style` applies to the label, or to the text if it has none.

        Long lines are not wrapped, so that a path can be copied in one piece.
        """
        parts = [(label, style), _plain(text)] if label else [(_plain(text), style)]
        self.console.print(Text.assemble(*parts), soft_wrap=True)

    def notice(self, text: str) -> None:
        self.say(text, "yellow", "Note: ")

    def table(
        self, header: Sequence[str], rows: Iterable[Sequence[str]], left: Collection[str]
    ) -> None:
        """Print a table.

        The columns named in `left` are left-aligned, and the rest right-aligned.
        """
        lines = box.SIMPLE_HEAD if self.interactive else None
        table = Table(box=lines, pad_edge=False, show_edge=False, collapse_padding=self.interactive)
        for name in header:
            justify: JustifyMethod = "left" if name in left else "right"
            table.add_column(_plain(name), justify=justify, overflow="fold")
        for row in rows:
            table.add_row(*map(_plain, row))
        self.console.print(table)


def _plain(text: str) -> str:
    return _CONTROLS.sub("\N{REPLACEMENT CHARACTER}", text)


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
