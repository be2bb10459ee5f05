"""Lay out long tables of sweeps as text or Markdown, and build the table of `list`.

The columns are padded here, because Rich takes over a second for a table of a thousand rows, and
would break a folder's name across lines.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len

from runner import markdown
from runner.analysis.search_record import is_search
from runner.history import skim
from runner.history.catalog import Notify, SavedSweep
from runner.results.folder import RERUN_OF
from runner.results.result import Status


@dataclass(frozen=True)
class Section:
    """One table, with an optional title above it. A column that is empty is left out."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Collection[str] = ()  # These columns are aligned to the right.

    def filled_rows(self) -> list[list[str]]:
        """Return the header and the rows, each cell on one line, without the empty columns."""
        kept = [i for i in range(len(self.header)) if any(row[i] for row in self.rows)]
        return [[" ".join(row[i].split()) for i in kept] for row in (self.header, *self.rows)]


@dataclass(frozen=True)
class Listing:
    """What `list` or `history` prints: tables with sentences below them, or the same as JSON."""

    sections: list[Section]
    sentences: list[str]
    records: Callable[[], list[dict[str, Any]]]

    def as_text(self) -> str:
        parts = ["\n".join(filter(None, [s.title, *_aligned(s)])) for s in self.sections]
        return "\n\n".join(filter(None, [*parts, "\n".join(self.sentences)]))

    def as_markdown(self) -> str:
        parts = []
        for section in self.sections:
            header, *rows = section.filled_rows()
            parts += [f"**{markdown.text(section.title)}**"] if section.title else []
            parts.append(markdown.table(header, rows))
        return "\n\n".join([*parts, *(f"- {markdown.text(text)}" for text in self.sentences)])


def _aligned(section: Section) -> list[str]:
    rows = section.filled_rows()
    columns = []
    for column in zip(*rows, strict=True):
        width = max(map(cell_len, column))
        pad = str.rjust if column[0] in section.numeric else str.ljust
        columns.append([pad(cell, width - cell_len(cell) + len(cell)) for cell in column])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def began(sweep: SavedSweep) -> str:
    return f"{sweep.info.started:%Y-%m-%d %H:%M}"


def sweep_listing(sweeps: list[SavedSweep], notify: Notify) -> Listing:
    """Describe each sweep, and each copy of one, in one row."""
    names = {sweep.info.id: str(sweep.folder.path) for sweep in sweeps}
    records, rows = [], []
    for sweep in sweeps:
        copies = (SavedSweep(copy, sweep.info) for copy in sweep.copies)
        for each in (*copies, sweep):
            counts = skim.count_statuses(each, notify)
            notes = _notes(each, counts, names)
            notes += [] if each is sweep else [f"copy of {sweep.folder.path}"]
            tally = ", ".join(f"{count} {status}" for status, count in counts.items()) or "none"
            info = each.info
            facts = [began(each), info.name, info.label or "", info.short_commit]
            rows.append([str(each.folder.path), *facts, tally, "; ".join(notes)])
            details = {"name": info.name, "command": info.command, "results": counts}
            records.append(each.record() | details | {"notes": notes})
    header = ("folder", "began", "name", "label", "commit", "results", "note")
    return Listing([Section("", header, rows)] if rows else [], [], lambda: records)


def _notes(sweep: SavedSweep, counts: dict[Status, int], names: dict[str, str]) -> list[str]:
    """`names` maps the id of each listed sweep to its folder."""
    notes = ["tune"] if is_search(sweep.info) else []
    if original := sweep.info.provenance.get(RERUN_OF):
        notes.append(f"rerun of {names.get(original, original)}")
    if sweep.folder.is_in_use():
        notes.append("running")
    if (missing := (sweep.info.planned_results or 0) - sum(counts.values())) > 0:
        notes.append(f"{missing} to go")
    return notes
