"""Output that suits a terminal or a pipe. Names, reasons and logs are never read as markup."""

import re
import sys
from collections.abc import Collection, Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from runner.cli.streams import Expendable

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
