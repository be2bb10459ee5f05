"""Compare sweep folders, and lay out a comparison as rows of text or of numbers.

The `compare` verb, the report and `runner.compare` all use these, so they show the same figures.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from runner.analysis.compare.matching import Pairing, match_by_axis, match_sweeps
from runner.analysis.compare.verdicts import Comparison, Row
from runner.analysis.series import PointRounds
from runner.errors import UserError
from runner.results.folder import SweepFolder
from runner.results.naming import axes, size_text
from runner.units import counted, seconds

MAX_ROWS = 100  # A table for people shows at most this many rows.
HEADER = ("point", "old", "new", "new/old", "interval", "verdict", "note")


def parse_threshold(text: str) -> float:
    """Parse `5%` or `0.05` as a fraction. A bare `5` is ambiguous, and is refused."""
    if match := re.fullmatch(r"([0-9]{1,9}\.?[0-9]*|\.[0-9]+) ?(%?)", text.strip()):
        value = float(match[1])
        if match[2] or value < 1:
            return value / 100 if match[2] else value
    raise UserError(f"--threshold {text} is not a valid percentage. Write it like 5% or 0.05.")


def pair_folders(sweeps: Sequence[SweepFolder], by: str | None = None) -> Pairing:
    """Pair the points of two sweeps, or with `by` the points along that axis of one sweep."""
    if by is not None and len(sweeps) == 1:
        only = sweeps[0].describe()
        return match_by_axis(only, sweeps[0].reader(only), by)
    if by is not None or len(sweeps) != 2:
        raise UserError("Write `compare OLD NEW` for two sweeps, or `compare DIR --by AXIS`.")
    old, new = (sweep.describe() for sweep in sweeps)
    return match_sweeps(old, sweeps[0].reader(old), new, sweeps[1].reader(new))


def listed(comparison: Comparison, limit: int = MAX_ROWS) -> tuple[list[Row], list[str]]:
    """Return the rows to show, in their order, and the notes to print below them."""
    rows, notes = comparison.rows, comparison.notes
    if len(rows) > limit:
        omitted = f"The {limit} most important of {len(rows)} points. --format json has all."
        return comparison.most_important(limit), [omitted, *notes]
    return sorted(rows, key=lambda r: (r.pair.new.first.kernel, r.pair.new.first.shape)), notes


def cells(row: Row) -> list[str]:
    """Return a row as text, with one cell for each name in `HEADER`."""
    old, new, change = row.pair.old, row.pair.new, row.change
    times = [seconds(side.time_s) if side.measured else side.status.value for side in (old, new)]
    ratio = [f"{change.ratio:.3f}", f"{change.low:.3f} to {change.high:.3f}"] if change else []
    return [row.pair.name, *times, *(ratio or ["", ""]), row.verdict.value, note(row)]


def note(row: Row) -> str:
    """Return what a reader must know about a row: why it failed, or why its figure is in doubt."""
    new = row.pair.new
    notes = ["unverified"] if row.unverified else []
    notes += ["shared_device"] if row.always_loaded else []
    notes += [f"{counted(row.set_aside, 'round')} set aside"] if row.set_aside else []
    notes += [] if new.measured else (new.failure or new.first).reason.splitlines()[:1]
    return "; ".join(notes)


def record(row: Row) -> dict[str, Any]:
    """Return a row as JSON data, with all its digits."""
    return {
        "point": row.pair.name,
        **(asdict(row.change) if row.change else dict.fromkeys(("ratio", "low", "high"))),
        "verdict": row.verdict.value,
        "threshold": row.noise.threshold,
        "rounds_set_aside": row.set_aside,
        "old": _side(row.pair.old),
        "new": _side(row.pair.new),
    }


def _side(point: PointRounds) -> dict[str, Any]:
    return {
        "point_id": point.first.point_id,
        "axes": axes(point.first) | {"size": size_text(point.first.shape)},
        "status": point.status.value,
        "reason": (point.failure or point.first).reason,
        "verified": bool(point.measured) and not point.unverified,
        "time_s": point.time_s if math.isfinite(point.time_s) else None,
        "rounds_s": point.rounds_s(),
    }
