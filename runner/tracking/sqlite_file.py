"""Look after a SQLite store's file, without MLflow: its health, its journal mode, its place."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import unquote, urlparse

import psutil

from runner.errors import UserError

ARTIFACTS = "mlartifacts"  # the folder beside the database
_BUSY_S = 2.0
# SQLite's write-ahead log (WAL) is indexed in memory that all users of the database must share, so
# it can corrupt a database on a network disk. Any file system that is not listed may be one.
_LOCAL_FILE_SYSTEMS = frozenset(
    {
        "apfs",
        "bcachefs",
        "btrfs",
        "ext2",
        "ext3",
        "ext4",
        "f2fs",
        "hfs",
        "overlay",
        "tmpfs",
        "xfs",
        "zfs",
    }
)


def is_on_local_disk(path: Path) -> bool:
    real = path.resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if real.is_relative_to(m.mountpoint)]
    # The deepest mount holds the file. Of two in one place, such as autofs and NFS, the later does.
    mounts.sort(key=lambda mount: len(mount.mountpoint))
    return bool(mounts) and mounts[-1].fstype in _LOCAL_FILE_SYSTEMS


def prepare(path: Path) -> None:
    """Make an existing store safe to use where it is now, or refuse a file that is no store."""
    try:
        with closing(sqlite3.connect(path, timeout=_BUSY_S)) as database:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            # Neither step can be taken on a read-only or busy store. The next sweep tries again.
            with suppress(sqlite3.OperationalError):
                if not is_on_local_disk(path):
                    database.execute("PRAGMA journal_mode=DELETE")
            with suppress(sqlite3.OperationalError):
                if {"experiments", "runs"} <= tables:
                    _follow_artifacts(database, path.parent / ARTIFACTS)
    except sqlite3.Error as error:
        if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
            return  # Another process is writing, and MLflow waits longer than we do.
        # MLflow would try to open it again and again, for almost two minutes.
        raise UserError(
            f"SQLite cannot use {path}: {error}. Move it away, so that a new store is made, or "
            "name another with tracking.uri=."
        ) from None


def holds_sweep(path: Path, sweep_tag: str) -> bool:
    query = "SELECT 1 FROM tags WHERE key = 'sweep' AND value = ? LIMIT 1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(path, timeout=_BUSY_S)) as database:
        return database.execute(query, [sweep_tag]).fetchone() is not None
    return False


def _follow_artifacts(database: sqlite3.Connection, artifacts: Path) -> None:
    """Point a store that has moved at the artifacts that moved with it.

    MLflow keeps their absolute location, and has no call to change it. It would show no report, and
    would create the old folder again for the next one.
    """
    new = artifacts.as_uri()
    for (old,) in database.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall():
        if not (old and old.startswith("file:") and old.endswith(f"/{ARTIFACTS}")):
            continue  # not an experiment of ours
        place = Path(unquote(urlparse(old).path))
        if place == artifacts or place.exists():
            continue
        with database:
            names = {"old": old, "new": new}
            database.execute(
                "UPDATE experiments SET artifact_location = :new WHERE artifact_location = :old",
                names,
            )
            database.execute(
                "UPDATE runs SET artifact_uri = :new || substr(artifact_uri, length(:old) + 1) "
                "WHERE substr(artifact_uri, 1, length(:old) + 1) = :old || '/'",
                names,
            )
