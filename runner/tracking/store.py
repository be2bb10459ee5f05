"""Open an MLflow store and an experiment in it, and create them if they do not exist."""

import itertools
import os
import sqlite3
import tempfile
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException
from sqlalchemy import Engine, event

from runner import locks
from runner.errors import UserError
from runner.plan.settings import DEFAULT_URI
from runner.tracking import sqlite_file
from runner.tracking.database import require_reachable
from runner.tracking.edits import NOTE, NOTE_HASH, keeping_edits
from runner.tracking.uri import (
    is_database_server,
    is_file_store,
    require_password,
    sqlite_path,
    sqlite_uri,
)

_ALLOW_FILE_STORE = "MLFLOW_ALLOW_FILE_STORE"
# Without this tag, MLflow's UI may show the experiment with its pages for generative AI.
_NOT_GENAI = {"mlflow.experimentKind": "custom_model_development"}


def open_store(uri: str) -> MlflowClient:
    require_password(uri)
    if path := sqlite_path(uri):
        create_database(path)
        sqlite_file.prepare(path)
        event.listen(Engine, "connect", sqlite_file.commit_without_fsync)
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
    """Return the experiment called `wanted`, creating it if needed.

    A deleted experiment still occupies its name. In that case "NAME (2)" is used, then "NAME (3)",
    and so on.
    """
    names = itertools.chain([wanted], (f"{wanted} ({number})" for number in itertools.count(2)))
    experiments = (
        client.get_experiment_by_name(name) or _create(client, uri, name) for name in names
    )
    return next(found for found in experiments if found.lifecycle_stage == "active")


def describe_experiment(
    client: MlflowClient, experiment: Experiment, note: str, further: Mapping[str, str]
) -> None:
    """Give an experiment this description, unless a user has written one, and `further` tags."""
    tags = keeping_edits({NOTE: note}, experiment.tags)
    if tags[NOTE_HASH] == experiment.tags.get(NOTE_HASH):
        return
    # On a shared server, a user may be allowed to add runs to an experiment but not to change it.
    with suppress(MlflowException):
        for name, value in {**further, **tags}.items():
            client.set_experiment_tag(experiment.experiment_id, name, value)


def _create(client: MlflowClient, uri: str, name: str) -> Experiment:
    """Create an experiment. For SQLite, its artifacts are stored next to the database file.

    MLflow's default would put them under the working directory of the first sweep.
    """
    database = sqlite_path(uri)
    artifacts = (database.parent / sqlite_file.ARTIFACTS).as_uri() if database else None
    try:
        return client.get_experiment(client.create_experiment(name, artifacts, _NOT_GENAI))
    except MlflowException:
        if raced := client.get_experiment_by_name(name):  # Another sweep has just created it.
            return raced
        raise


def create_database(path: Path) -> None:
    """Create an empty SQLite store, unless the file exists.

    Two processes that create one store at the same time crash, and a process that is killed midway
    leaves a broken file. So the store is built under a lock, in a draft file that is then renamed.
    """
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
                # With WAL, MLflow's UI can read the store while a sweep writes to it.
                if sqlite_file.is_on_local_disk(path):
                    new.execute("PRAGMA journal_mode=WAL")
        draft.replace(path)


def _exists(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0
