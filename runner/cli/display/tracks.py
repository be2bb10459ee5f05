"""Lay out the answer of `history`: a table for each point, and a sentence for each change."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from runner.analysis.compare.statistics import Verdict
from runner.analysis.compare.verdicts import ADVISED_ROUNDS
from runner.cli.display.listing import Listing, Section, began
from runner.history.catalog import SavedSweep
from runner.history.causes import SOURCE_UNCHANGED, causes
from runner.history.timeline import Entry, Track
from runner.results.folder import RERUN_OF
from runner.results.naming import axes, point_title, size_text, varying_axes
from runner.units import counted, figure, seconds

MAX_TRACKS = 20  # At most this many points get a table. JSON has all of them.
MAX_CHANGES = 20  # At most this many changes get a sentence.
HEADER = ("began", "commit", "label", "time", "ratio", "verdict", "folder", "note")


def track_listing(tracks: list[Track], limit: int | None) -> Listing:
    """`limit` is how many of a point's last sweeps to show. Its changes are always shown."""
    tracks = sorted(tracks, key=lambda t: (t.entries[-1].point.first.kernel, _shape(t)))
    swept = [a for a in varying_axes(t.entries[-1].point.first for t in tracks) if a != "device"]
    # Points that got worse are the ones to look at, and then those with the longest history.
    important = sorted(tracks, key=lambda track: (not _got_worse(track), -len(track.entries)))
    chosen = set(important[:MAX_TRACKS])
    shown = [track for track in tracks if track in chosen]
    sections = [_section(track, _title(track, swept), limit) for track in shown]
    sentences = list(_summary(shown, swept))
    if len(shown) < len(tracks):
        worse = sum(map(_got_worse, important[MAX_TRACKS:]))
        sentences.append(
            f"Not shown: {len(tracks) - len(shown):,} more points, of which {worse:,} got slower "
            "or broke. Select fewer, or use --format json."
        )
    return Listing(sections, sentences, lambda: [_record(t, swept, limit) for t in tracks])


def _shape(track: Track) -> tuple[int, ...]:
    return track.entries[-1].point.first.shape


def _got_worse(track: Track) -> bool:
    rows = (entry.row for entry in track.entries)
    return any(row and row.verdict in (Verdict.SLOWER, Verdict.BROKEN) for row in rows)


def _title(track: Track, swept: list[str]) -> str:
    return point_title(track.entries[-1].point.first, swept)


def _kept(track: Track, limit: int | None) -> list[Entry]:
    first_recent = len(track.entries) - (limit or len(track.entries))
    return [e for index, e in enumerate(track.entries) if index >= first_recent or e.is_change]


def _section(track: Track, title: str, limit: int | None) -> Section:
    entries = _kept(track, limit)
    title += f", on {track.entries[-1].device.label}"
    if len(entries) < len(track.entries):
        title += f": the last {limit} of {len(track.entries)} sweeps, and every change"
    return Section(title, HEADER, list(map(_cells, entries)), numeric=("time", "ratio"))


def _cells(entry: Entry) -> list[str]:
    sweep, point, row = entry.sweep, entry.counted, entry.row
    return [
        began(sweep),
        sweep.info.short_commit,
        sweep.info.label or "",
        seconds(point.time_s) if point.measured else point.status.value,
        f"{row.change.ratio:.3f}" if row and row.change else "",
        row.verdict.value if row else "",
        str(sweep.folder.path),
        "; ".join(_notes(entry)),
    ]


def _notes(entry: Entry) -> list[str]:
    notes = ["unverified"] if entry.point.unverified else []
    notes += ["shared_device"] if any(r.is_loaded for r in entry.counted.measured) else []
    if entry.row and entry.row.set_aside:
        notes.append(f"{counted(entry.row.set_aside, 'round')} set aside")
    notes += ["rerun"] if RERUN_OF in entry.sweep.info.provenance else []
    if entry.skips_sweeps and entry.against:
        notes.append(f"against {entry.against.folder.path}")
    return notes + [cause for cause in _causes(entry) if cause != SOURCE_UNCHANGED]


def _causes(entry: Entry) -> list[str]:
    if not (entry.row and entry.against):
        return []
    return causes(entry.against.info, entry.sweep.info, [entry.row.pair])


def _summary(tracks: list[Track], swept: list[str]) -> Iterator[str]:
    """Yield a sentence for each change, the oldest first, and say what was left undecided."""
    changes = [(track, entry) for track in tracks for entry in track.entries if entry.is_change]
    changes.sort(key=lambda change: change[1].sweep.order)
    if len(changes) > MAX_CHANGES:
        yield f"These are the last {MAX_CHANGES} of {len(changes)} changes."
    for track, entry in changes[-MAX_CHANGES:]:
        yield f"{_title(track, swept)} {_change(entry)}"
    rows = [entry.row for track in tracks for entry in track.entries if entry.row]
    if not changes:
        yield "No change was found." if rows else "No point is in two sweeps, so none is compared."
    undecided = (row for row in rows if row.change and row.verdict is Verdict.INCONCLUSIVE)
    if single := [row for row in undecided if row.rounds == 1]:
        yield (
            f"Inconclusive with one round: {counted(len(single), 'comparison')}. One round shows "
            f"only a change beyond {max(row.noise.band for row in single):g}×. To see smaller "
            f"ones, `rerun` those sweeps with rounds={ADVISED_ROUNDS}."
        )


def _change(entry: Entry) -> str:
    """Finish a sentence whose subject is the point, as in "got slower at commit 3f2a1bc: ..."."""
    assert entry.row
    assert entry.against
    row, place, before = entry.row, _place(entry.sweep), _place(entry.against)
    if place == before:
        place, before = f"in {entry.sweep.title}", f"in {entry.against.title}"
    if row.change:
        caveat = " (unverified)" if row.unverified else ""
        claim = f"got {row.verdict} {place}: {figure(row.change.ratio)}× the time {before}{caveat}"
    elif row.verdict is Verdict.BROKEN:
        claim = f"broke {place}: {entry.point.status}"
    else:
        claim = f"was fixed {place}"
    sentences = [f"{claim}; {'; '.join(_causes(entry))}."]
    if entry.skips_sweeps:
        sentences.append("The change may have begun in a sweep between them.")
    if row.always_loaded:
        sentences.append("The load of other programs may have changed the time.")
    return " ".join(sentences)


def _place(sweep: SavedSweep) -> str:
    """Name the version of the sources that a sweep ran: its commit, or else the sweep itself."""
    if not (commit := sweep.info.short_commit):
        return f"in {sweep.title}"
    if commit.endswith("-dirty"):
        return f"with uncommitted edits on commit {commit.removesuffix('-dirty')}"
    return f"at commit {commit}"


def _record(track: Track, swept: list[str], limit: int | None) -> dict[str, Any]:
    last = track.entries[-1]
    return {
        "point": _title(track, swept),
        "device": last.device.label,
        "axes": axes(last.point.first) | {"size": size_text(last.point.first.shape)},
        "sweeps": [_entry_record(entry) for entry in _kept(track, limit)],
    }


def _entry_record(entry: Entry) -> dict[str, Any]:
    point, row = entry.counted, entry.row
    change = asdict(row.change) if row and row.change else dict.fromkeys(("ratio", "low", "high"))
    return {
        **entry.sweep.record(),
        "source_hash": point.first.source_hash,
        "status": point.status,
        "verified": bool(point.measured) and not point.unverified,
        "time_s": point.time_s if math.isfinite(point.time_s) else None,
        "rounds_s": point.rounds_s(),
        **change,
        "verdict": row.verdict if row else None,
        "against": str(entry.against.folder.path) if entry.against else None,
        "notes": _notes(entry),
    }
