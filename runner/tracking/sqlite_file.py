"""Check and repair the SQLite file of an MLflow store, without importing MLflow."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import unquote, urlparse

import psutil

from runner.errors import UserError

ARTIFACTS = "mlartifacts"  # The name of the artifact folder, which is next to the database file.
_BUSY_S = 2.0
# SQLite's write-ahead log (WAL) needs memory that is shared by all processes that use the database.
# On a network disk they cannot share it, and WAL can corrupt the database. Any file system that is
# not listed here is treated as a network disk.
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
    # The file is on the mount with the longest path. If two mounts have the same path, as autofs
    # and NFS do, it is on the one that is listed later.
    mounts.sort(key=lambda mount: len(mount.mountpoint))
    return bool(mounts) and mounts[-1].fstype in _LOCAL_FILE_SYSTEMS


def prepare(path: Path) -> None:
    """Make an existing store safe to use at its current location.

    This turns WAL off on a network disk, and corrects the artifact paths of a store that was moved.
    It raises UserError if SQLite cannot read the file.
    """
    try:
        with closing(sqlite3.connect(path, timeout=_BUSY_S)) as database:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            # Both steps fail on a store that is read-only or busy. The next sweep tries them again.
            with suppress(sqlite3.OperationalError):
                if not is_on_local_disk(path):
                    database.execute("PRAGMA journal_mode=DELETE")
            with suppress(sqlite3.OperationalError):
                if {"experiments", "runs"} <= tables:
                    _update_artifact_paths(database, path.parent / ARTIFACTS)
    except sqlite3.Error as error:
        if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
            return  # Another process is writing. MLflow will wait for it longer than we did.
        # Refuse now, because MLflow would keep trying to open the file for almost two minutes.
        raise UserError(
            f"SQLite cannot use {path}: {error}. Move it away, so that a new store is made, or "
            "name another with tracking.uri=."
        ) from None


def commit_without_fsync(connection: sqlite3.Connection, _pool_record: object = None) -> None:
    """Skip the fsync after each commit, if the store uses WAL.

    A power cut can then lose the latest runs, but cannot corrupt the store. `sync` logs the lost
    runs again.
    """
    if connection.execute("PRAGMA journal_mode").fetchone()[0] == "wal":
        connection.execute("PRAGMA synchronous=NORMAL")


def holds_sweep(path: Path, sweep_tag: str) -> bool:
    """Whether the store has a run of this sweep. An unreadable store counts as having none."""
    query = "SELECT 1 FROM tags WHERE key = 'sweep' AND value = ? LIMIT 1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(path, timeout=_BUSY_S)) as database:
        return database.execute(query, [sweep_tag]).fetchone() is not None
    return False


def _update_artifact_paths(database: sqlite3.Connection, artifacts: Path) -> None:
    """Update the artifact paths in a store that was moved together with its artifact folder.

    MLflow stores absolute artifact paths, and has no API to change them. Without this update it
    would show no report, and would create the old folder again for the next one.
    """
    new = artifacts.as_uri()
    for (old,) in database.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall():
        if not (old and old.startswith("file:") and old.endswith(f"/{ARTIFACTS}")):
            continue  # The runner did not create this experiment.
        old_path = Path(unquote(urlparse(old).path))
        if old_path == artifacts or old_path.exists():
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
