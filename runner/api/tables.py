"""Read sweeps, comparisons and the answer of a search as pandas tables."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from runner.analysis import baseline
from runner.errors import UserError
from runner.export.table import Table
from runner.history import catalog
from runner.results import columns
from runner.results.folder import SweepFolder
from runner.results.result import Result

if TYPE_CHECKING:
    from runner.analysis.compare.matching import Pairing
    from runner.analysis.compare.verdicts import Row
    from runner.analysis.tuning import Leader, TunedProblem

FilePath = str | os.PathLike[str]
Sweep = FilePath | pd.DataFrame

# A search with no winner gives a table with no rows, which still has these columns.
_TUNING_TYPES = {
    "problem": "object",
    "rank": "int64",
    "overrides": "object",
    **dict.fromkeys(("time_s", "energy_j", "low", "high", "gain"), "float64"),
    **dict.fromkeys(("is_default", "is_tied"), "bool"),
    **dict.fromkeys(("gflops", "gbps", "pct_roofline", "speedup"), "float64"),
    "trials": "int64",
}


def load(folder: FilePath | Iterable[FilePath] = "latest", *more: FilePath) -> pd.DataFrame:
    """Return the results of one or more sweeps, with one row for each point and round.

    Name sweep folders, a folder that holds sweeps (such as "results"), or "latest". The columns
    `sweep` and `label` tell sweeps apart. A sweep may still be running. Times are in seconds, and
    giga is 10^9.
    """
    named: list[Any] = [folder, *more]
    if isinstance(folder, Iterable) and not isinstance(folder, str | os.PathLike | pd.DataFrame):
        named = [*folder, *more]
    if not named:
        raise UserError("runner.load was given an empty list. Name a sweep's folder.")
    notes: list[str] = []
    tables: dict[Path, Table] = {}
    for word in named:
        tables |= {table.folder.path.resolve(): table for table in _tables(word, notes)}
    for table in tables.values():
        notes += baseline.notes([result for result, _ in table.diagnosed], table.problems)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    frames = [table.frame() for table in tables.values()]
    frame = frames[0] if len(frames) == 1 else _joined(frames)
    frame.attrs["folders"] = {t.sweep.id: str(t.folder.path.absolute()) for t in tables.values()}
    return frame


def _folder(word: FilePath, notes: list[str]) -> SweepFolder:
    if not isinstance(word, str | os.PathLike):
        raise UserError(
            f"Name a sweep by its folder, not by a value of type {type(word).__name__}."
        )
    return catalog.resolve_folder(word, notes.append)


def _tables(word: FilePath, notes: list[str]) -> list[Table]:
    """Read the sweep that `word` names, or all sweeps under it. Pass over damaged ones there."""
    folder = _folder(word, notes)
    if (folder.path / "sweep.json").exists() or not folder.path.is_dir():
        return [Table(folder)]
    tables = []
    for sweep in catalog.find_sweeps(folder.path, notes.append):
        try:
            tables.append(Table(sweep.folder))
        except (UserError, OSError) as error:
            notes.append(catalog.passed_over(sweep.folder, error))
    if not tables:
        problem = f"{folder.path} has no sweep.json, and there is no sweep under it."
        raise UserError(" ".join([problem, *notes]))
    return tables


def _joined(frames: list[pd.DataFrame]) -> pd.DataFrame:
    # A sweep with no results has no column types of its own, and would change those of the others.
    joined = pd.concat([one for one in frames if len(one)] or frames[:1], ignore_index=True)
    joined.attrs = {}
    return joined


def compare(
    old: Sweep | None = None,
    new: Sweep | None = None,
    *,
    by: str | None = None,
    threshold: float | str | None = None,
) -> pd.DataFrame:
    """Compare two sweeps as the verb `compare` does, and return one row for each pair of points.

    A sweep is a folder, "latest", or a table from `run` or `load`, of which only the rows that it
    still has are compared. One sweep is compared with the last one before it that shares its
    points, and with none that is the latest. `by="variant"` compares along that axis of one sweep.
    `threshold` is the smallest change that counts, such as 0.05 or "5%".

    `ratio` is the new time over the old, and `low` to `high` is its interval. `attrs` has the
    "summary", the "notes", and "regression", which is True if a point is slower or broken.
    """
    # These import SciPy, which `run` and `load` do not need.
    from runner.analysis.compare.table import listed, parse_threshold
    from runner.analysis.compare.verdicts import judge

    smallest = None if threshold is None else parse_threshold(_threshold_text(threshold))
    notes: list[str] = []
    folders, pairing = _pairing([one for one in (old, new) if one is not None], by, notes)
    comparison = judge(pairing, smallest)
    for note in (*notes, *(note for note in comparison.notes if note.startswith("Warning: "))):
        warnings.warn(note.removeprefix("Warning: "), stacklevel=2)
    rows, _ = listed(comparison, limit=len(comparison.rows))
    frame = pd.DataFrame(map(_comparison_row, rows))
    frame = frame.astype(dict.fromkeys(("old_s", "new_s", "ratio", "low", "high"), "float64"))
    frame.attrs = {
        "summary": comparison.summary,
        "regression": comparison.regressed,
        "notes": comparison.notes,
        "compared": [str(folder.path.absolute()) for folder in folders],
    }
    return frame


def _threshold_text(threshold: float | str) -> str:
    return threshold if isinstance(threshold, str) else f"{threshold:.12f}".rstrip("0").rstrip(".")


def _pairing(
    sweeps: list[Sweep], by: str | None, notes: list[str]
) -> "tuple[list[SweepFolder], Pairing]":
    from runner.analysis.compare.matching import match_by_axis, match_sweeps
    from runner.history.previous import folders_to_compare

    if by is not None and len(sweeps) > 1:
        raise UserError("Write compare(old, new) for two sweeps, or compare(sweep, by=AXIS).")
    named = [_folder_of(s) if isinstance(s, pd.DataFrame) else _folder(s, notes) for s in sweeps]
    folders = folders_to_compare(named, by, notes.append)
    # The folders that the user left out come first.
    given = [None] * (len(folders) - len(sweeps)) + sweeps
    infos = [folder.describe() for folder in folders]
    results = [
        _kept_in(sweep, folder.reader(info))
        for sweep, folder, info in zip(given, folders, infos, strict=True)
    ]
    if by is not None:
        return folders, match_by_axis(infos[0], results[0], by)
    return folders, match_sweeps(infos[0], results[0], infos[1], results[1])


def _folder_of(frame: pd.DataFrame) -> SweepFolder:
    """Return the folder that a table was read from."""
    if frame.empty:
        raise UserError("This table has no rows, so there is nothing to compare.")
    sweeps = list(frame["sweep"].unique()) if "sweep" in frame else []
    if len(sweeps) > 1:
        raise UserError(
            f"This table has the rows of {len(sweeps)} sweeps. Select one, as in "
            f"table[table.sweep == {sweeps[0]!r}]."
        )
    known = frame.attrs.get("folders", {})
    if path := known.get(next(iter(sweeps), None)) or frame.attrs.get("folder"):
        return SweepFolder(Path(path))
    raise UserError(
        "This table does not say which folder it is from. Pass the sweep's folder, or a table "
        "from runner.run or runner.load."
    )


def _kept_in(sweep: Sweep | None, results: Iterable[Result]) -> Iterable[Result]:
    """If the sweep is a table, leave out the results whose rows the user has dropped."""
    if not isinstance(sweep, pd.DataFrame) or "overrides" in sweep:  # That is `tune`'s table.
        return results
    if not {"point_id", "round"} <= set(sweep.columns):
        raise UserError(
            "compare finds a table's rows by `point_id` and `round`. Keep those columns."
        )
    kept = set(zip(sweep["point_id"], sweep["round"], strict=True))
    return [result for result in results if (result.point_id, result.round) in kept]


def _comparison_row(row: "Row") -> dict[str, Any]:
    from runner.analysis.compare.table import note, record

    figures = record(row)
    old, new = figures.pop("old"), figures.pop("new")
    return {
        "point": figures.pop("point"),
        "old_s": old["time_s"],
        "new_s": new["time_s"],
        **figures,
        "note": note(row),
        "old_status": old["status"],
        "new_status": new["status"],
        **_axes(row.pair.new.first),
    }


def _axes(result: Result) -> dict[str, Any]:
    """Return the columns that name a point, with the names and types that they have in `load`."""
    row = columns.as_row(result, ())
    names = ("kernel", "variant", "size", "shape", "local_size", "dtype", "timing", "device")
    prefixes = ("params.", "dims.", "kernel.")
    return {
        name: value for name, value in row.items() if name in names or name.startswith(prefixes)
    }


def tuning_table(path: Path) -> pd.DataFrame:
    """Return the leaders of each problem of the search in `path`, and warn of what it lacks."""
    from runner.analysis.tuning import read_tuning  # This imports SciPy.

    folder = SweepFolder(path)
    tuning = read_tuning(folder)
    problems = tuning.problems if tuning else ()
    for problem in problems:
        for text in (*problem.warnings, *([] if problem.leaders else problem.sentences)):
            warnings.warn(f"{problem.name}: {text}", stacklevel=3)
    rows = [
        _leader_row(problem, rank, leader)
        for problem in problems
        for rank, leader in enumerate(problem.leaders, 1)
    ]
    frame = pd.DataFrame(rows, columns=None if rows else list(_TUNING_TYPES))
    frame = frame.astype(_TUNING_TYPES)
    frame.attrs = {"folder": str(path), "is_finished": bool(tuning and tuning.is_finished)}
    return frame


def _leader_row(problem: "TunedProblem", rank: int, leader: "Leader") -> dict[str, Any]:
    return {
        "problem": problem.name,
        "rank": rank,
        "overrides": leader.overrides,
        "time_s": leader.time_s,
        "energy_j": leader.rounds.median(lambda result: result.energy_j),
        "low": min(leader.costs),
        "high": max(leader.costs),
        "gain": problem.first.cost / leader.cost if problem.first else None,
        "is_default": leader.is_default,
        "is_tied": leader.is_tied,
        "gflops": leader.gflops,
        "gbps": leader.gbps,
        "pct_roofline": leader.pct_roofline,
        "speedup": baseline.speedup_of(leader.rounds),
        "trials": len(problem.trials),
        **_axes(leader.rounds.first),
    }
