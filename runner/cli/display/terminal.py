"""Print text and tables in a form that suits a terminal, a pipe or a file."""

import re
import sys
from collections.abc import Collection, Iterable, Sequence

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from runner.cli.streams import FailSafeStream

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
