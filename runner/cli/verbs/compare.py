"""The `compare` verb: look for regressions between two sweeps, or along an axis of one sweep."""

import json
from argparse import Namespace

from runner import markdown
from runner.analysis.compare.table import (
    HEADER,
    cells,
    listed,
    pair_folders,
    parse_threshold,
    record,
)
from runner.analysis.compare.verdicts import Comparison, judge
from runner.cli.arguments import chosen_format, folders, notice, output_path
from runner.cli.display.terminal import Terminal
from runner.errors import UserError
from runner.history.catalog import SavedSweep
from runner.history.previous import folders_to_compare

FORMATS = {"table": ".txt", "markdown": ".md", "json": ".json"}


def compare(options: Namespace) -> int:
    form = chosen_format(options, FORMATS)
    threshold = None if options.threshold is None else parse_threshold(options.threshold)
    sweeps = folders_to_compare(folders(options.words), options.by, notice)
    output = output_path(options, sweeps)
    if output and form == "table":
        raise UserError("--output needs --format markdown or json. Redirect a table with >.")
    comparison = judge(pair_folders(sweeps, options.by), threshold)
    compared = [SavedSweep(folder, folder.describe()) for folder in sweeps]
    if form == "table":
        _show(Terminal(), comparison, compared)
    else:
        text = (_as_json if form == "json" else _as_markdown)(comparison, compared)
        if output:
            output.write_text(text + "\n", encoding="utf-8")
        Terminal().say(f"{comparison.summary} Wrote {output}." if output else text)
    return int(comparison.regressed)


def _names(sweeps: list[SavedSweep]) -> list[str]:
    """Return a line for each sweep that says which one it is."""
    sides = ("Old", "New") if len(sweeps) == 2 else ("Sweep",)
    lines = []
    for side, sweep in zip(sides, sweeps, strict=True):
        commit = sweep.info.short_commit
        lines.append(f"{side}: {sweep.title}" + (f", commit {commit}" if commit else ""))
    return lines


def _show(terminal: Terminal, comparison: Comparison, sweeps: list[SavedSweep]) -> None:
    shown, notes = listed(comparison)
    rows = [cells(row) for row in shown]
    has_notes = any(row[-1] for row in rows)
    width = len(HEADER) if has_notes else len(HEADER) - 1
    terminal.table(HEADER[:width], (row[:width] for row in rows), ("point", "verdict", "note"))
    terminal.say()
    for note in (*_names(sweeps), *notes):
        terminal.say(note)
    terminal.say(comparison.summary, "bold red" if comparison.regressed else "bold")


def _as_markdown(comparison: Comparison, sweeps: list[SavedSweep]) -> str:
    shown, notes = listed(comparison)
    rows = [cells(row) for row in shown]
    notes = [*_names(sweeps), *notes]
    parts = [f"**{comparison.summary}**", markdown.table(HEADER, rows), *map(markdown.text, notes)]
    return "\n\n".join(parts)


def _as_json(comparison: Comparison, sweeps: list[SavedSweep]) -> str:
    points = [record(row) for row in comparison.rows]
    verdict = {"regression": comparison.regressed, "summary": comparison.summary}
    details = {"notes": comparison.notes, "sweeps": [s.record() for s in sweeps], "points": points}
    return json.dumps(verdict | details, indent=1)
