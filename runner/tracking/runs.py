"""Create and update one sweep's runs in an MLflow store.

Every operation can be repeated safely. After a crash, a second call completes the runs that were
left unfinished, and creates no duplicates.
"""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from runner.export.table import Table, write_csv
from runner.process.watchdog import Watchdog
from runner.results import outputs
from runner.results.folder import SOURCES
from runner.tracking.content import (
    RESULT_TAG,
    RunContent,
    keeping_edits,
    short_hash,
    with_note_hash,
)

CALL_S = 20.0  # The time limit for logging one run, or for fetching one page of a search.
_PAGE_SIZE = 250
# The number of metrics in one call. MLflow accepts 1,000 values in a call, including params.
_BATCH_SIZE = 800
UPLOAD_S = 300.0  # The time limit for uploading a sweep's files.

# Existing stores have these two tags, so their names must not change.
_KEY = "runner.key"  # A hash of `RunContent.key`, which identifies a summary run.
_CONTENT_HASH = "runner.seal"  # A hash of the run's content, set once the run is completely logged.
_ATTACHED = (outputs.REPORT, outputs.ANSWER, "config.yaml", "sweep.json")


@dataclass(frozen=True)
class SweepRuns:
    """The MLflow calls on the runs of one sweep in one experiment. The `Mirror` owns it.

    Each method first tells the watchdog how long the call may take, so that a store that hangs is
    detected.
    """

    client: MlflowClient
    experiment_id: str
    sweep: str  # The value of the runs' `sweep` tag, from `content.sweep_tag`.
    watchdog: Watchdog

    def __iter__(self) -> Iterator[Run]:
        return self._search(f"tags.sweep = '{self.sweep}'")

    def discard_unfinished(self) -> None:
        """Delete the runs that are still RUNNING. Call this only after all runs are logged.

        Such runs are duplicates: when MLflow retries a request to create a run, it can create two.
        """
        for run in list(self._search(f"tags.sweep = '{self.sweep}' and status = 'RUNNING'")):
            self.withdraw(run)

    def withdraw(self, run: Run) -> None:
        """Mark a run as superseded and delete it."""
        self.retag(run.info.run_id, {"kind": "superseded"})
        if run.info.status == "RUNNING":
            self.client.set_terminated(run.info.run_id, "KILLED")
        self.client.delete_run(run.info.run_id)

    def _search(self, query: str) -> Iterator[Run]:
        token = None
        while True:
            self.watchdog.expect("search", CALL_S)
            page = self.client.search_runs(
                [self.experiment_id], query, max_results=_PAGE_SIZE, page_token=token
            )
            yield from page
            if not (token := page.token):
                return

    def create(self, content: RunContent, tags: dict[str, str]) -> str:
        self.watchdog.expect("run", CALL_S)
        run = self.client.create_run(self.experiment_id, content.time_ms, tags, content.name)
        return str(run.info.run_id)

    def complete(self, run_id: str, content: RunContent) -> None:
        """Log the params and metrics of a created run, and then set its final status."""
        when = content.time_ms
        params = [Param(name, value) for name, value in content.params.items()]
        for start in range(0, len(content.metrics) or 1, _BATCH_SIZE):
            self.watchdog.expect("run", CALL_S)
            batch = content.metrics[start : start + _BATCH_SIZE]
            metrics = [Metric(name, value, when, step) for name, value, step in batch]
            self.client.log_batch(run_id, metrics, [] if start else params, synchronous=True)
        self.client.set_terminated(run_id, content.status, when)

    def retag(self, run_id: str, tags: dict[str, str]) -> None:
        self.watchdog.expect("run", CALL_S)
        updated = [RunTag(name, value) for name, value in tags.items()]
        self.client.log_batch(run_id, tags=updated, synchronous=True)


@dataclass(frozen=True, slots=True)
class _KnownRun:
    """What `PointRuns` remembers about one run. `findings` is the value of that tag."""

    id: str
    complete: bool
    findings: str


class PointRuns:
    """Keeps exactly one run for each result of a sweep. The `Mirror` owns it.

    It reads the existing runs once, so that it can tell without a request which results are logged.
    """

    def __init__(self, sweep_runs: SweepRuns) -> None:
        self._runs = sweep_runs
        self._known: dict[str, _KnownRun] = {}
        for run in sweep_runs:
            key, complete = run.data.tags.get(RESULT_TAG), run.info.status != "RUNNING"
            if key and not self.has(key):  # If a result has two runs, the complete one is used.
                findings = run.data.tags.get("findings", "")
                self._known[key] = _KnownRun(run.info.run_id, complete, findings)
        self.added = 0

    def __len__(self) -> int:
        return len(self._known)

    def has(self, key: str) -> bool:
        """Whether the result with this key has a complete run."""
        return key in self._known and self._known[key].complete

    def log(self, content: RunContent) -> None:
        """Log a result. If a killed process left its run unfinished, that run is completed."""
        known = self._known.get(content.key)
        run_id = known.id if known else self._runs.create(content, with_note_hash(content.tags))
        self._runs.complete(run_id, content)
        self._known[content.key] = _KnownRun(run_id, True, content.tags.get("findings", ""))
        self.added += 1

    def update_findings(self, key: str, tags: dict[str, str]) -> None:
        """Rewrite a run's findings if they have changed, as they can when more sizes arrive."""
        run = self._known[key]
        if run.findings != tags["findings"]:
            self._runs.watchdog.expect("run", CALL_S)
            stored = self._runs.client.get_run(run.id).data.tags
            self._runs.retag(run.id, keeping_edits(tags, stored))


class SummaryRuns:
    """Keeps a sweep's series runs and its report run up to date. The `Mirror` owns it.

    More rounds change a median, but MLflow cannot change a logged value. So a series whose content
    has changed gets a new run, and its old run is deleted.
    """

    def __init__(self, sweep_runs: SweepRuns) -> None:
        self._runs = sweep_runs
        # If two runs have the same key, the complete one is sorted last and so is used.
        runs = sorted(sweep_runs, key=lambda run: run.info.status != "RUNNING")
        self._existing = {key: run for run in runs if (key := run.data.tags.get(_KEY))}
        self._attached_hash: str | None = None  # The hash of the files that were last uploaded.

    def log_sweep(self, content: RunContent) -> str:
        """Create or update the report run, and return its id.

        This run has no metrics, so it never needs to be replaced, and links to it stay valid.
        """
        key = _hashed(content.key)
        if not (run := self._existing.pop(key, None)):
            run_id = self._runs.create(content, with_note_hash(content.tags) | {_KEY: key})
        else:
            run_id = run.info.run_id
            self._attached_hash = run.data.tags.get(_CONTENT_HASH)
            self._runs.retag(run_id, keeping_edits(content.tags, run.data.tags))
        self._runs.complete(run_id, content)
        return str(run_id)

    def log_series(self, contents: Iterable[RunContent]) -> int:
        """Log each new or changed series, and return the number of series.

        Call this after `log_sweep`.
        """
        count = 0
        for content in contents:
            count += 1
            key, content_hash = _hashed(content.key), _hashed(content)
            if old := self._existing.pop(key, None):
                if old.data.tags.get(_CONTENT_HASH) == content_hash:
                    continue
                self._withdraw(old)
            tags = keeping_edits(content.tags, old.data.tags if old else {})
            run_id = self._runs.create(content, tags | {_KEY: key})
            self._runs.complete(run_id, content)
            self._runs.retag(run_id, {_CONTENT_HASH: content_hash})
        return count

    def withdraw_obsolete(self) -> None:
        """Delete the runs that `log_sweep` and `log_series` were not given.

        A run becomes obsolete when its series is split in two, as more shapes are measured.
        """
        while self._existing:
            self._withdraw(self._existing.popitem()[1])

    def attach(self, run_id: str, table: Table) -> None:
        """Upload the report, config, sources and results.csv, unless they have not changed."""
        root = table.folder.path.resolve()
        candidates = [*(root / name for name in _ATTACHED), *sorted((root / SOURCES).rglob("*"))]
        candidates = [path for path in candidates if path.parent.name != "__pycache__"]
        # Symbolic links are skipped. In a folder that came from someone else, a link could point to
        # any file on this machine.
        files = [path for path in candidates if path.is_file() and path.resolve() == path]
        hashes = [short_hash(path.read_bytes()) for path in files]
        content_hash = _hashed([len(table.diagnosed), *hashes])
        if content_hash == self._attached_hash:
            return
        self._runs.watchdog.expect("upload", UPLOAD_S)
        with tempfile.TemporaryDirectory() as scratch:
            for path in files:
                copy = Path(scratch, path.relative_to(root))
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
            with Path(scratch, "results.csv").open("w", encoding="utf-8", newline="") as file:
                write_csv(table, file)
            self._runs.client.log_artifacts(run_id, scratch)
        self._runs.retag(run_id, {_CONTENT_HASH: content_hash})

    def _withdraw(self, run: Run) -> None:
        self._runs.retag(run.info.run_id, {_CONTENT_HASH: "none"})
        self._runs.withdraw(run)


def _hashed(value: object) -> str:
    return short_hash(repr(value).encode())
