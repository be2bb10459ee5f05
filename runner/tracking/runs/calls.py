"""Make the calls to MLflow that create, find, change and delete one sweep's runs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from runner.process.watchdog import Watchdog
from runner.tracking.content import Amendment, RunContent, StoredValues
from runner.tracking.edits import NAME
from runner.tracking.runs.sqlite_writer import SqliteWriter

CALL_S = 20.0  # The time limit for logging one run, or for fetching one page of a search.
_PAGE_SIZE = 250
# The number of metrics in one call. MLflow accepts 1,000 values in a call, including params.
_BATCH_SIZE = 800

# A hash of a series run's params and metrics, or of the sweep run's files. It is set once those are
# completely logged. Existing stores have this tag, so its name must not change.
SEAL = "runner.seal"
# A run loses these tags when its content no longer has them. Any other tag may be the user's.
OPTIONAL_TAGS = frozenset(("findings", "best_at"))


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
    writer: SqliteWriter | None  # Only a SQLite store has one.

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

    def latest_of_other_sweeps(self, count: int) -> list[Run]:
        self.watchdog.expect("search", CALL_S)
        query = f"tags.kind = 'series' and tags.sweep != '{self.sweep}'"
        limit = min(count, _PAGE_SIZE)
        # MLflow returns the newest run first.
        return list(self.client.search_runs([self.experiment_id], query, max_results=limit))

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

    def can_write_directly(self, content: RunContent) -> bool:
        return bool(self.writer and self.writer.can_write(content))

    def write_directly(self, contents: Sequence[RunContent]) -> list[str]:
        """Log new runs for which `can_write_directly` holds, all at once. Return their ids."""
        self.watchdog.expect("run", CALL_S)
        ids = self.writer.write(self.experiment_id, contents) if self.writer else None
        return ids or [self.log_with_client(content) for content in contents]

    def log(self, content: RunContent) -> str:
        """Log one new run, and return its id."""
        if self.can_write_directly(content):
            return self.write_directly([content])[0]
        return self.log_with_client(content)

    def log_with_client(self, content: RunContent) -> str:
        """Log a new run, and return its id.

        A run that is not complete has no seal, so that a later call checks its values.
        """
        unsealed = {name: value for name, value in content.tags.items() if name != SEAL}
        run_id: str = self.create(content, unsealed).info.run_id
        self.complete(run_id, content)
        if SEAL in content.tags:
            self.retag(run_id, {SEAL: content.tags[SEAL]})
        if self.writer:
            self.writer.compare(self.experiment_id, run_id, content)
        return run_id

    def create(self, content: RunContent, tags: Mapping[str, str]) -> Run:
        self.watchdog.expect("run", CALL_S)
        name = tags.get(NAME, content.name)
        return self.client.create_run(self.experiment_id, content.time_ms, dict(tags), name)

    def fetch(self, run_id: str) -> Run:
        self.watchdog.expect("run", CALL_S)
        return self.client.get_run(run_id)

    def complete(self, run_id: str, content: RunContent) -> None:
        """Log the params and metrics of a created run, and then set its final status."""
        self.log_values(run_id, content)
        self.client.set_terminated(run_id, content.status, content.time_ms)

    def log_values(self, run_id: str, content: RunContent) -> None:
        if not (content.params or content.metrics):
            return
        params = [Param(name, value) for name, value in content.params.items()]
        for start in range(0, len(content.metrics) or 1, _BATCH_SIZE):
            self.watchdog.expect("run", CALL_S)
            batch = content.metrics[start : start + _BATCH_SIZE]
            metrics = [Metric(name, value, content.time_ms, step) for name, value, step in batch]
            self.client.log_batch(run_id, metrics, [] if start else params, synchronous=True)

    def retag(self, run_id: str, tags: Mapping[str, str]) -> None:
        self.watchdog.expect("run", CALL_S)
        updated = [RunTag(name, value) for name, value in tags.items()]
        self.client.log_batch(run_id, tags=updated, synchronous=True)

    def update_tags(self, run: Run, tags: Mapping[str, str]) -> None:
        """Write those of `tags` that the run lacks, and delete our tags that no longer apply."""
        self._change_tags(run.info.run_id, *tag_changes(run.data.tags, tags))

    def stored_values(self, run_ids: Sequence[str]) -> list[StoredValues]:
        self.watchdog.expect("run", CALL_S)
        if self.writer and self.writer.is_usable:
            return self.writer.read(run_ids)
        return [values_of(self.fetch(run_id)) for run_id in run_ids]

    def amend(self, amendments: Sequence[Amendment]) -> None:
        self.watchdog.expect("run", CALL_S)
        if self.writer and all(self.writer.can_write(each.content) for each in amendments):
            self.writer.amend(amendments)
            return
        for each in amendments:
            self.log_values(each.run_id, each.content)
            self._change_tags(each.run_id, each.content.tags, each.removed_tags)

    def _change_tags(self, run_id: str, changed: Mapping[str, str], removed: Iterable[str]) -> None:
        for name in removed:
            self.client.delete_tag(run_id, name)
        if changed:
            self.retag(run_id, changed)

    def history(self, run: Run, metric: str) -> set[tuple[str, float, int]]:
        self.watchdog.expect("run", CALL_S)
        values = self.client.get_metric_history(run.info.run_id, metric)
        return {(metric, value.value, value.step) for value in values}


def values_of(run: Run) -> StoredValues:
    return StoredValues(run.data.params, run.data.metrics, run.data.tags)


def not_yet_logged(content: RunContent, stored: StoredValues) -> RunContent:
    params = {name: value for name, value in content.params.items() if name not in stored.params}
    metrics = [metric for metric in content.metrics if metric[0] not in stored.metrics]
    return replace(content, params=params, metrics=metrics)


def tag_changes(
    stored: Mapping[str, str], wanted: Mapping[str, str]
) -> tuple[dict[str, str], frozenset[str]]:
    """Return the tags that must be written, and the names of those that must be deleted."""
    changed = {name: value for name, value in wanted.items() if stored.get(name, "") != value}
    return changed, OPTIONAL_TAGS & (stored.keys() - wanted.keys())


def carried_tags(stored: Mapping[str, str]) -> dict[str, str]:
    """Return the tags that a run passes on to the run that replaces it."""
    return {name: value for name, value in stored.items() if name not in OPTIONAL_TAGS}
