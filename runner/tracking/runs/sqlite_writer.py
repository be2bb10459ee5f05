"""Write many finished runs to MLflow's SQLite store in one transaction.

MLflow's client has no call for several runs, and needs three calls and about 30 SQL statements for
each. That takes as long as a point on a fast GPU. This module inserts the same rows itself.

MLflow does not promise that its tables stay as they are. So the writer starts only after the client
has logged one run, and the store holds exactly the rows that the writer would have made for it.
"""

import math
import re
import secrets
import sqlite3
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

from runner.tracking.content import MAX_TAG, Amendment, RunContent, StoredValues
from runner.tracking.edits import NAME
from runner.tracking.sqlite_file import commit_without_fsync
from runner.tracking.uri import sqlite_path

Rows = dict[str, list[tuple[object, ...]]]  # The keys are the names of tables.

# The tables that hold a run, and their columns. The others refer to `runs`, so it comes first.
_COLUMNS = {
    "runs": (
        "run_uuid, experiment_id, name, status, start_time, end_time, artifact_uri, user_id, "
        "source_type, source_name, entry_point_name, source_version, lifecycle_stage, deleted_time"
    ),
    "tags": "run_uuid, key, value",
    "params": "run_uuid, key, value",
    "metrics": "run_uuid, key, value, is_nan, timestamp, step",
    "latest_metrics": "run_uuid, key, value, is_nan, timestamp, step",
}
_USER_TO_DELETED_TIME = ("unknown", "UNKNOWN", "", "", "", "active", None)
# MLflow accepts such a name as it is, and appends a run's folder to such a location as it is.
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,249}", re.ASCII)
_PLAIN_LOCATION = re.compile(r"(/|[a-z][a-z0-9+-]*://)[^?#;]*[^?#;/]")
_BUSY_S = 20.0  # MLflow's own connections wait this long for another writer.
# The ids of one transaction's runs begin with this many equal digits. MLflow's indices are sorted
# by id, so the rows then lie on a few pages of the file, and not on a hundred for each run.
_SHARED_DIGITS = 3


class SqliteWriter:
    """Writes new runs to one store, if it is known to write them right. The `Mirror` owns it."""

    def __init__(self, path: Path) -> None:
        self._address = f"{path.absolute().as_uri()}?mode=rw"
        self._agrees: bool | None = None  # This is None until `compare` has seen a run.

    def compare(self, experiment_id: str, run_id: str, content: RunContent) -> None:
        """Decide whether to write runs, from the first one that MLflow's client has logged."""
        if self._agrees is not None or not (_is_plain(content) and content.metrics):
            return
        with self._connection() as database:
            if location := _artifact_location(database, experiment_id):
                ours = _rows(experiment_id, location, [(run_id, content)])
                self._agrees = _has_exactly(database, run_id, ours)

    @property
    def is_usable(self) -> bool:
        return bool(self._agrees)

    def can_write(self, content: RunContent) -> bool:
        return self.is_usable and _is_plain(content)

    def write(self, experiment_id: str, contents: Sequence[RunContent]) -> list[str] | None:
        """Write all these runs or none, and return their ids. `can_write` must hold for each.

        None means that the experiment needs MLflow's client, for example because it was deleted.
        """
        start = secrets.token_hex(16)[:_SHARED_DIGITS]
        ids = [start + secrets.token_hex(16)[_SHARED_DIGITS:] for _ in contents]
        with self._connection() as database, database:
            database.execute("BEGIN IMMEDIATE")
            if not (location := _artifact_location(database, experiment_id)):
                return None
            _insert(database, _rows(experiment_id, location, zip(ids, contents, strict=True)))
        return ids

    def read(self, run_ids: Iterable[str]) -> list[StoredValues]:
        queries = [
            f"SELECT key, value FROM {table} WHERE run_uuid = ?"
            for table in ("params", "latest_metrics", "tags")
        ]
        with self._connection() as database:
            return [
                StoredValues(*(dict(database.execute(query, [run_id])) for query in queries))
                for run_id in run_ids
            ]

    def amend(self, amendments: Sequence[Amendment]) -> None:
        """Make all these changes or none. `can_write` must hold for the content of each."""
        rows: Rows = defaultdict(list)
        for amendment in amendments:
            _add_values(rows, amendment.run_id, amendment.content)
        removed = [(each.run_id, name) for each in amendments for name in each.removed_tags]
        with self._connection() as database, database:
            database.execute("BEGIN IMMEDIATE")
            database.executemany("DELETE FROM tags WHERE run_uuid = ? AND key = ?", removed)
            _insert(database, rows)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._address, _BUSY_S, uri=True)) as database:
            commit_without_fsync(database)
            database.execute("PRAGMA foreign_keys=ON")
            yield database


def writer_for(uri: str) -> SqliteWriter | None:
    """Return a writer for a SQLite URI without options. Only MLflow knows what those mean."""
    path = sqlite_path(uri)
    return SqliteWriter(path) if path and "?" not in uri else None


def _is_plain(content: RunContent) -> bool:
    """Whether MLflow would store this run as it is, and would not refuse or shorten any of it."""
    names = {*content.tags, *content.params, *(name for name, _, _ in content.metrics)}
    texts = (content.name, *content.tags.values(), *content.params.values())
    return (
        bool(content.name and content.tags.get(NAME, content.name))
        and content.time_ms > 0  # For 0, MLflow takes the current time.
        and all(map(_is_plain_name, names))
        and max(map(len, texts)) <= MAX_TAG
    )


@cache
def _is_plain_name(name: str) -> bool:
    return name != "mlflow.user" and bool(_PLAIN_NAME.fullmatch(name))


def _artifact_location(database: sqlite3.Connection, experiment_id: str) -> str | None:
    """Return where an experiment keeps its artifacts, unless it is deleted or that is unusual."""
    query = (
        "SELECT artifact_location FROM experiments "
        "WHERE experiment_id = ? AND lifecycle_stage = 'active'"
    )
    (location,) = database.execute(query, [int(experiment_id)]).fetchone() or [None]
    return str(location) if location and _PLAIN_LOCATION.fullmatch(location) else None


def _rows(experiment_id: str, location: str, runs: Iterable[tuple[str, RunContent]]) -> Rows:
    """Return the rows that MLflow makes for these runs, each of which is an id and a content."""
    rows: Rows = defaultdict(list)
    for run_id, content in runs:
        name, time_ms = content.tags.get(NAME, content.name), content.time_ms
        head = run_id, int(experiment_id), name, content.status, time_ms, time_ms
        rows["runs"].append((*head, f"{location}/{run_id}/artifacts", *_USER_TO_DELETED_TIME))
        if NAME not in content.tags:
            rows["tags"].append((run_id, NAME, name))
        _add_values(rows, run_id, content)
    return rows


def _add_values(rows: Rows, run_id: str, content: RunContent) -> None:
    rows["tags"] += ((run_id, name, value) for name, value in content.tags.items())
    rows["params"] += ((run_id, name, value) for name, value in content.params.items())
    latest = {}  # A run's content has at most one value for each name and step.
    for name, value, step in sorted(content.metrics, key=lambda metric: metric[2]):
        latest[name] = run_id, name, _finite(value), int(math.isnan(value)), content.time_ms, step
        rows["metrics"].append(latest[name])
    rows["latest_metrics"] += latest.values()


def _insert(database: sqlite3.Connection, rows: Rows) -> None:
    for table, columns in _COLUMNS.items():
        verb = "INSERT OR REPLACE" if table == "tags" else "INSERT"
        marks = re.sub(r"\w+", "?", columns)
        database.executemany(f"{verb} INTO {table} ({columns}) VALUES ({marks})", rows[table])


def _finite(value: float) -> float:
    """MLflow stores a NaN as 0 with a flag, and an infinity as the largest number."""
    if math.isfinite(value):
        return value
    return 0.0 if math.isnan(value) else math.copysign(sys.float_info.max, value)


def _has_exactly(database: sqlite3.Connection, run_id: str, rows: Rows) -> bool:
    """Whether all that the store holds of a run is `rows`, with no further table or column."""
    referring = database.execute(
        'SELECT tables.name, keys."from" FROM sqlite_master AS tables '
        "JOIN pragma_foreign_key_list(tables.name) AS keys "
        "WHERE tables.type = 'table' AND keys.\"table\" = 'runs'"
    ).fetchall()
    for table, column in {*referring, *((table, "run_uuid") for table in _COLUMNS)}:
        try:
            cursor = database.execute(f'SELECT * FROM "{table}" WHERE {column} = ?', [run_id])
        except sqlite3.OperationalError:  # The table or the column no longer exists.
            return False
        stored_names = [description[0] for description in cursor.description]
        stored = [frozenset(zip(stored_names, row, strict=True)) for row in cursor]
        names = _COLUMNS.get(table, "").split(", ")
        ours = [frozenset(zip(names, row, strict=True)) for row in rows.get(table, ())]
        if Counter(stored) != Counter(ours):
            return False
    return True
