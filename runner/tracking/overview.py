"""Keep a sweep's series runs and its report run equal to what its journal says.

MLflow cannot change a logged value, and more rounds change a median. So a series whose content has
changed gets a new run, and its old one is deleted. A run counts as whole once it has its seal.
"""

import hashlib
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from mlflow.entities import Run

from runner.export.formats import write_csv
from runner.export.table import Table
from runner.results import outputs
from runner.results.folder import SOURCES
from runner.tracking.content import RunContent
from runner.tracking.runs import SweepRuns, keeping_edits, signed

UPLOAD_S = 300.0

_KEY = "runner.key"
_SEAL = "runner.seal"
_ATTACHED = (outputs.REPORT, outputs.ANSWER, "config.yaml", "sweep.json")


class Overview:
    def __init__(self, shelf: SweepRuns) -> None:
        self._shelf = shelf
        # Of two runs with one key, the complete one comes last, and counts.
        runs = sorted(shelf, key=lambda run: run.info.status != "RUNNING")
        self._runs = {key: run for run in runs if (key := run.data.tags.get(_KEY))}
        self._attached: str | None = None  # the seal of the sweep's files

    def log_sweep(self, content: RunContent) -> str:
        """Its run has no metrics, so it stays the same run, and links to it hold."""
        key = _hashed(content.key)
        if not (run := self._runs.pop(key, None)):
            run_id = self._shelf.create(content, signed(content.tags) | {_KEY: key})
        else:
            run_id = run.info.run_id
            self._attached = run.data.tags.get(_SEAL)
            self._shelf.retag(run_id, keeping_edits(content.tags, run.data.tags))
        self._shelf.complete(run_id, content)
        return str(run_id)

    def log_series(self, contents: Iterable[RunContent]) -> int:
        """Call after `log_sweep`. Returns how many series there are."""
        count = 0
        for content in contents:
            count += 1
            key, seal = _hashed(content.key), _hashed(content)
            if old := self._runs.pop(key, None):
                if old.data.tags.get(_SEAL) == seal:
                    continue
                self._withdraw(old)
            tags = keeping_edits(content.tags, old.data.tags if old else {})
            run_id = self._shelf.create(content, tags | {_KEY: key})
            self._shelf.complete(run_id, content)
            self._shelf.retag(run_id, {_SEAL: seal})
        return count

    def withdraw_others(self) -> None:
        """A series can split in two as more shapes are measured."""
        while self._runs:
            self._withdraw(self._runs.popitem()[1])

    def attach(self, run_id: str, table: Table) -> None:
        root = table.folder.path.resolve()
        named = [*(root / name for name in _ATTACHED), *sorted((root / SOURCES).rglob("*"))]
        named = [path for path in named if path.parent.name != "__pycache__"]
        # A link in a folder from elsewhere could name any file of this machine.
        files = [path for path in named if path.is_file() and path.resolve() == path]
        seal = _hashed([len(table.diagnosed), *(_hashed(path.read_bytes()) for path in files)])
        if seal == self._attached:
            return
        self._shelf.watchdog.expect("upload", UPLOAD_S)
        with tempfile.TemporaryDirectory() as scratch:
            for path in files:
                copy = Path(scratch, path.relative_to(root))
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
            with Path(scratch, "results.csv").open("w", encoding="utf-8", newline="") as file:
                write_csv(table, file)
            self._shelf.client.log_artifacts(run_id, scratch)
        self._shelf.retag(run_id, {_SEAL: seal})

    def _withdraw(self, run: Run) -> None:
        self._shelf.retag(run.info.run_id, {_SEAL: "none"})
        self._shelf.withdraw(run)


def _hashed(value: object) -> str:
    data = value if isinstance(value, bytes) else repr(value).encode()
    return hashlib.sha256(data).hexdigest()[:16]
