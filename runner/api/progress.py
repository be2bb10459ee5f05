"""Show the progress of `runner.run` as one line that is updated in place."""

import html
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# A display takes the part of the sweep that is done, from 0 to 1, and a line of text.
Display = Callable[[float, str], None]


@contextmanager
def open_display(is_wanted: bool) -> Iterator[Display | None]:
    """Yield the display for a notebook or a terminal. Output to a pipe or a file gets None."""
    if is_wanted and _in_notebook():
        yield _NotebookLine().show
    elif is_wanted and sys.stderr and sys.stderr.isatty():
        with _terminal_bar() as show:
            yield show
    else:
        yield None


def _in_notebook() -> bool:
    """Whether this process is a Jupyter kernel. IPython in a terminal has no `kernel`."""
    ipython = sys.modules.get("IPython")
    return bool(ipython and hasattr(ipython.get_ipython(), "kernel"))


class _NotebookLine:
    """One output of a notebook's cell, which each update replaces. It needs no widgets."""

    def __init__(self) -> None:
        self._handle: object = None

    def show(self, fraction: float, text: str) -> None:
        bundle = {
            "text/plain": f"{fraction:4.0%} {text}",
            "text/html": f'<progress value="{fraction:.3f}"></progress> {html.escape(text)}',
        }
        display = sys.modules["IPython.display"]
        if self._handle is None:
            self._handle = display.display(bundle, raw=True, display_id=True).display_id
        else:
            display.update_display(bundle, raw=True, display_id=self._handle)


@contextmanager
def _terminal_bar() -> Iterator[Display]:
    """Draw a bar on standard error, and remove it at the end."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = BarColumn(24), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    # `auto_refresh` is off, because its thread would use the CPU during timed launches.
    with Progress(
        *columns,
        console=Console(stderr=True, force_jupyter=False),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task("", total=1)
        yield lambda done, text: bar.update(task, completed=done, description=text, refresh=True)
