"""Open an MLflow store and an experiment in it, creating either safely."""

import itertools
import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException
from sqlalchemy import Engine, event

from runner import locks
from runner.errors import UserError
from runner.plan.settings import DEFAULT_URI
from runner.tracking import sqlite_file
from runner.tracking.database import require_reachable
from runner.tracking.uri import (
    is_database_server,
    is_file_store,
    require_password,
    sqlite_path,
    sqlite_uri,
)

_ALLOW_FILE_STORE = "MLFLOW_ALLOW_FILE_STORE"
_NOT_GENAI = {"mlflow.experimentKind": "custom_model_development"}


def open_store(uri: str) -> MlflowClient:
    require_password(uri)
    if path := sqlite_path(uri):
        create_database(path)
        sqlite_file.prepare(path)
        event.listen(Engine, "connect", _commit_without_fsync)
    elif is_database_server(uri):
        require_reachable(uri)
    try:
        return MlflowClient(uri)
    except MlflowException as error:
        if not (is_file_store(uri) and _ALLOW_FILE_STORE in str(error)):
            raise
        raise UserError(
            "This MLflow no longer keeps runs in a folder. Use a database: give the sweep, or "
            f"`sync`, tracking.uri={DEFAULT_URI}. To keep the folder, set {_ALLOW_FILE_STORE}=true."
        ) from None


def open_experiment(client: MlflowClient, uri: str, wanted: str) -> Experiment:
    """A deleted experiment keeps its name, so then the first free `NAME (2)` is used."""
    names = itertools.chain([wanted], (f"{wanted} ({number})" for number in itertools.count(2)))
    experiments = (
        client.get_experiment_by_name(name) or _create(client, uri, name) for name in names
    )
    return next(found for found in experiments if found.lifecycle_stage == "active")


def _create(client: MlflowClient, uri: str, name: str) -> Experiment:
    """A local database's artifacts lie beside it, and not in whichever folder a sweep began."""
    database = sqlite_path(uri)
    artifacts = (database.parent / sqlite_file.ARTIFACTS).as_uri() if database else None
    try:
        return client.get_experiment(client.create_experiment(name, artifacts, _NOT_GENAI))
    except MlflowException:
        if raced := client.get_experiment_by_name(name):  # Another sweep was first.
            return raced
        raise


def create_database(path: Path) -> None:
    """Two creators crash each other and a killed one ruins the file: so lock, draft and rename."""
    if _exists(path):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with locks.hold(path.with_name(f"{path.name}.lock"), str(os.getpid()), lambda _: None):
        if _exists(path):
            return
        draft = path.with_name(f"{path.name}.part")
        draft.unlink(missing_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            migrated = Path(scratch, "mlflow.db")
            MlflowClient(sqlite_uri(migrated)).search_experiments()
            with closing(sqlite3.connect(migrated)) as old, closing(sqlite3.connect(draft)) as new:
                old.backup(new)
                if sqlite_file.is_on_local_disk(path):  # Then the UI can read while a sweep writes.
                    new.execute("PRAGMA journal_mode=WAL")
        draft.replace(path)


def _exists(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _commit_without_fsync(connection: Any, _record: Any) -> None:
    """With WAL, a power cut can then lose the last runs, which `sync` restores, and no more."""
    if connection.execute("PRAGMA journal_mode").fetchone()[0] == "wal":
        connection.execute("PRAGMA synchronous=NORMAL")
