"""The `compare` verb: look for regressions between two sweeps, or along an axis of one sweep."""

import json
import math
import re
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from runner import markdown
from runner.analysis.compare.matching import Pairing, match_by_axis, match_sweeps
from runner.analysis.compare.verdicts import Comparison, Row, judge
from runner.analysis.series import PointRounds
from runner.cli.arguments import chosen_format, folders, output_path
from runner.cli.display.terminal import Terminal
from runner.errors import UserError
from runner.results.folder import SweepFolder
from runner.results.naming import axes, size_text
from runner.units import counted, seconds

FORMATS = {"table": ".txt", "markdown": ".md", "json": ".json"}
MAX_ROWS = 100  # Tables and Markdown show at most this many rows. JSON has all of them.
HEADER = ("point", "old", "new", "new/old", "interval", "verdict", "note")


def compare(options: Namespace) -> int:
    form = chosen_format(options, FORMATS)
    threshold = None if options.threshold is None else parse_threshold(options.threshold)
    sweeps = folders(options.words)
    output = output_path(options, sweeps)
    if output and form == "table":
        raise UserError("--output needs --format markdown or json. Redirect a table with >.")
    comparison = judge(_pairing(sweeps, options.by), threshold)
    if form == "table":
        _show(Terminal(), comparison)
    else:
        text = _as_json(comparison) if form == "json" else _as_markdown(comparison)
        if output:
            output.write_text(text + "\n", encoding="utf-8")
        Terminal().say(f"{comparison.summary} Wrote {output}." if output else text)
    return int(comparison.regressed)


def parse_threshold(text: str) -> float:
    """Parse `5%` or `0.05` as a fraction. A bare `5` is ambiguous, and is refused."""
    if match := re.fullmatch(r"([0-9]{1,9}\.?[0-9]*|\.[0-9]+) ?(%?)", text.strip()):
        value = float(match[1])
        if match[2] or value < 1:
            return value / 100 if match[2] else value
    raise UserError(f"--threshold {text} is not a valid percentage. Write it like 5% or 0.05.")


def _pairing(sweeps: list[SweepFolder], by: str | None) -> Pairing:
    if by is not None and len(sweeps) == 1:
        only = sweeps[0].describe()
        return match_by_axis(only, sweeps[0].reader(only), by)
    if by is not None or len(sweeps) != 2:
        raise UserError("Write `compare OLD NEW` for two sweeps, or `compare DIR --by AXIS`.")
    old, new = (sweep.describe() for sweep in sweeps)
    return match_sweeps(old, sweeps[0].reader(old), new, sweeps[1].reader(new))


def _listed(comparison: Comparison) -> tuple[list[list[str]], list[str]]:
    """Return the cells of the rows to show, and the notes to print below them."""
    rows, notes = comparison.rows, comparison.notes
    if len(rows) > MAX_ROWS:
        omitted = f"The {MAX_ROWS} most important of {len(rows)} points. --format json has all."
        return list(map(_cells, comparison.most_important(MAX_ROWS))), [omitted, *notes]
    by_size = sorted(rows, key=lambda r: (r.pair.new.first.kernel, r.pair.new.first.shape))
    return [_cells(row) for row in by_size], notes


def _cells(row: Row) -> list[str]:
    old, new, change = row.pair.old, row.pair.new, row.change
    times = [seconds(side.time_s) if side.measured else side.status.value for side in (old, new)]
    ratio = [f"{change.ratio:.3f}", f"{change.low:.3f} to {change.high:.3f}"] if change else []
    notes = ["unverified"] if row.unverified else []
    notes += [f"{counted(row.set_aside, 'round')} set aside"] if row.set_aside else []
    notes += [] if new.measured else (new.failure or new.first).reason.splitlines()[:1]
    return [row.pair.name, *times, *(ratio or ["", ""]), row.verdict.value, "; ".join(notes)]


def _show(terminal: Terminal, comparison: Comparison) -> None:
    rows, notes = _listed(comparison)
    has_notes = any(row[-1] for row in rows)
    width = len(HEADER) if has_notes else len(HEADER) - 1
    terminal.table(HEADER[:width], (row[:width] for row in rows), ("point", "verdict", "note"))
    terminal.say()
    for note in notes:
        terminal.say(note)
    terminal.say(comparison.summary, "bold red" if comparison.regressed else "bold")


def _as_markdown(comparison: Comparison) -> str:
    rows, notes = _listed(comparison)
    parts = [f"**{comparison.summary}**", markdown.table(HEADER, rows), *map(markdown.text, notes)]
    return "\n\n".join(parts)


def _as_json(comparison: Comparison) -> str:
    points = [
        {
            "point": row.pair.name,
            **(asdict(row.change) if row.change else dict.fromkeys(("ratio", "low", "high"))),
            "verdict": row.verdict,
            "threshold": row.noise.threshold,
            "rounds_set_aside": row.set_aside,
            "old": _side(row.pair.old),
            "new": _side(row.pair.new),
        }
        for row in comparison.rows
    ]
    verdict = {"regression": comparison.regressed, "summary": comparison.summary}
    return json.dumps(verdict | {"notes": comparison.notes, "points": points}, indent=1)


def _side(point: PointRounds) -> dict[str, Any]:
    return {
        "point_id": point.first.point_id,
        "axes": axes(point.first) | {"size": size_text(point.first.shape)},
        "status": point.status,
        "reason": (point.failure or point.first).reason,
        "verified": bool(point.measured) and not point.unverified,
        "time_s": point.time_s if math.isfinite(point.time_s) else None,
        "rounds_s": point.rounds_s(),
    }
