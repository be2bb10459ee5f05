"""Output that suits a terminal or a pipe. Names, reasons and logs are never read as markup.

Standard output and error whose reader may go away, as in `| head`, or whose disk may fill.
"""

import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PIPE_WIDTH = 1000


class Terminal:
    def __init__(self) -> None:
        sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
        self.console = Console(markup=False, emoji=False, highlight=False)
        self.interactive = self.console.is_terminal and not self.console.is_dumb_terminal
        if not self.console.is_terminal:
            self.console.width = _PIPE_WIDTH

    def outlive_output(self) -> None:
        """From now on, output that cannot be written is dropped, and ends nothing."""
        self.console.file = Expendable(sys.stdout)  # type: ignore[assignment]

    def say(self, text: str = "", style: str = "", label: str = "") -> None:
        """`style` colours the label, if any. Long lines are not cut, so paths stay whole."""
        parts = [(label, style), _plain(text)] if label else [(_plain(text), style)]
        self.console.print(Text.assemble(*parts), soft_wrap=True)

    def notice(self, text: str) -> None:
        self.say(text, "yellow", "Note: ")

    def table(
        self, header: Sequence[str], rows: Iterable[Sequence[str]], left: Collection[str]
    ) -> None:
        """Columns are right-aligned, but for those in `left`."""
        lines = box.SIMPLE_HEAD if self.interactive else None
        table = Table(box=lines, pad_edge=False, show_edge=False, collapse_padding=self.interactive)
        for name in header:
            table.add_column(
                _plain(name), justify="left" if name in left else "right", overflow="fold"
            )
        for row in rows:
            table.add_row(*map(_plain, row))
        self.console.print(table)


def _plain(text: str) -> str:
    return _CONTROLS.sub("\N{REPLACEMENT CHARACTER}", text)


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
