"""Create and update one sweep's runs in an MLflow store.

Every operation can be repeated safely. After a crash, a second call completes the runs that were
left unfinished, and creates no duplicates.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from runner.palette import COLOURS
from runner.process.watchdog import Watchdog
from runner.tracking.content import RESULT_TAG, RunContent
from runner.tracking.edits import NAME, NOTE, NOTE_HASH, hashed, keeping_edits, with_note_hash
from runner.tracking.summaries import SWEEP_NAME, is_curve
from runner.tracking.ui.colours import ColourChooser

CALL_S = 20.0  # The time limit for logging one run, or for fetching one page of a search.
_PAGE_SIZE = 250
# The number of metrics in one call. MLflow accepts 1,000 values in a call, including params.
_BATCH_SIZE = 800
_RECENT_RUNS = 20  # A new sweep avoids the colours and the names of at least this many other runs.

# Existing stores have these two tags, so their names must not change.
_KEY = "runner.key"  # A hash of `RunContent.key`, which identifies a summary run.
# A hash of a series run's params and metrics, or of the sweep run's files. It is set once those are
# completely logged.
SEAL = "runner.seal"
_COLOUR = "mlflow.runColor"
# A run loses these tags when its content no longer has them. Any other tag may be the user's.
_OPTIONAL_TAGS = frozenset(("findings", "best_at"))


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
        stored = run.data.tags
        for name in _OPTIONAL_TAGS & (stored.keys() - tags.keys()):
            self.client.delete_tag(run.info.run_id, name)
        if changed := {
            name: value for name, value in tags.items() if stored.get(name, "") != value
        }:
            self.retag(run.info.run_id, changed)

    def history(self, run: Run, metric: str) -> set[tuple[str, float, int]]:
        self.watchdog.expect("run", CALL_S)
        values = self.client.get_metric_history(run.info.run_id, metric)
        return {(metric, value.value, value.step) for value in values}


@dataclass(frozen=True, slots=True)
class _KnownRun:
    """What `PointRuns` remembers about one run."""

    id: str
    complete: bool
    note_hash: str | None  # The hash of the description that the mirror last wrote.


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
                note_hash = run.data.tags.get(NOTE_HASH)
                self._known[key] = _KnownRun(run.info.run_id, complete, note_hash)
        self.added = 0

    def __len__(self) -> int:
        return len(self._known)

    def has(self, key: str) -> bool:
        """Whether the result with this key has a complete run."""
        return key in self._known and self._known[key].complete

    def is_current(self, key: str, note_hash: str) -> bool:
        return self._known[key].note_hash == note_hash

    def log(self, content: RunContent) -> None:
        """Log a result. If a killed process left its run unfinished, that run is completed."""
        if not (known := self._known.get(content.key)):
            tags = with_note_hash(content.tags)
            known = _KnownRun(self._runs.create(content, tags).info.run_id, False, tags[NOTE_HASH])
        self._runs.complete(known.id, content)
        self._known[content.key] = replace(known, complete=True)
        self.added += 1

    def update(self, content: RunContent) -> None:
        """Rewrite a run's findings and description, and add whatever else it lacks.

        Findings can change when more sizes arrive, and a run of an earlier release has no links.
        """
        run = self._runs.fetch(self._known[content.key].id)
        stored = run.data.tags
        self._runs.log_values(run.info.run_id, _not_yet_logged(content, run))
        tags = {n: v for n, v in content.tags.items() if n in (NOTE, "findings") or n not in stored}
        self._runs.update_tags(run, keeping_edits(tags, stored))


class SummaryRuns:
    """Keeps a sweep's series runs and its sweep run up to date. The `Mirror` owns it.

    A run is updated in place if possible. But more rounds change a median, and MLflow cannot change
    a logged value. Such a series gets a new run with the old run's tags, and the old is deleted.
    """

    def __init__(self, sweep_runs: SweepRuns) -> None:
        self._runs = sweep_runs
        # A killed mirror can leave two runs with one key. The complete and newer one is used.
        runs = [run for run in sweep_runs if _KEY in run.data.tags]
        runs.sort(key=lambda run: (run.info.status != "RUNNING", run.info.start_time))
        self._existing = {run.data.tags[_KEY]: run for run in runs}
        self._obsolete = {run.info.run_id: run for run in runs}
        self._others: list[Run] = []

    def open_sweep(self, content: RunContent) -> Run:
        """Return the sweep run, and create it if it is new.

        This run has no metrics, so it never needs to be replaced, and links to it stay valid.
        """
        key = hashed(content.key)
        if key not in self._existing:
            self._existing[key] = self._runs.create(content, _tags(content, {}))
        self._obsolete.pop(self._existing[key].info.run_id, None)
        return self._existing[key]

    def distinct_name(self, wanted: str, series_count: int) -> str:
        """Return the sweep's name, with a number added if a recent sweep has the same name.

        Call this before `log_series`, which avoids the colours of the same recent sweeps.
        """
        self._others = self._runs.latest_of_other_sweeps(_RECENT_RUNS + 2 * series_count)
        if chosen := [n for r in self._existing.values() if (n := r.data.tags.get(SWEEP_NAME))]:
            return str(chosen[0])
        taken = {run.data.tags.get(SWEEP_NAME) for run in self._others}
        names = [wanted, *(f"{wanted} #{number}" for number in range(2, len(taken) + 2))]
        return next(name for name in names if name not in taken)

    def log_sweep(self, content: RunContent) -> Run:
        # The run is fetched again, because the user may have edited it while the sweep ran.
        run = self._runs.fetch(self.open_sweep(content).info.run_id)
        self._runs.update_tags(run, _tags(content, run.data.tags))
        if run.info.status != content.status:
            self._runs.complete(run.info.run_id, content)
        return run

    def log_series(self, contents: Iterable[RunContent]) -> int:
        """Log each new or changed series, and return the number of series."""
        others = [(r.data.tags.get(_KEY, ""), r.data.tags.get(_COLOUR, "")) for r in self._others]
        colours = ColourChooser(filter(None, map(_kept_colour, self._existing.values())), others)
        count = 0
        for content in contents:
            count += 1
            key = hashed(content.key)
            old = self._existing.get(key)
            if old:  # The user may have edited it while the sweep ran.
                old = self._runs.fetch(self._obsolete.pop(old.info.run_id).info.run_id)
            tags = _tags(content, old.data.tags if old else {})
            tags[_COLOUR] = (old and _kept_colour(old)) or colours.choose(key)
            tags[SEAL] = hashed((content.params, content.metrics))
            if old and (old.data.tags.get(SEAL) == tags[SEAL] or self._agrees(old, content)):
                self._update(old, content, tags)
            else:
                self._replace(old, content, tags)
        return count

    def withdraw_obsolete(self) -> None:
        """Delete the runs that `log_sweep` and `log_series` were not given.

        A run becomes obsolete when its series is split in two, as more shapes are measured.
        """
        while self._obsolete:
            self._runs.withdraw(self._obsolete.popitem()[1])

    def _agrees(self, run: Run, content: RunContent) -> bool:
        """Whether each param and curve that the run has is the same in `content`."""
        if any(run.data.params.get(name, value) != value for name, value in content.params.items()):
            return False
        return all(
            self._runs.history(run, name) == {each for each in content.metrics if each[0] == name}
            for name in filter(is_curve, run.data.metrics)
        )

    def _update(self, run: Run, content: RunContent, tags: dict[str, str]) -> None:
        missing = _not_yet_logged(content, run)
        if missing.params or missing.metrics or run.info.status != content.status:
            self._runs.complete(run.info.run_id, missing)
        self._runs.update_tags(run, tags)

    def _replace(self, old: Run | None, content: RunContent, tags: dict[str, str]) -> None:
        """Log a new run, and only then delete the old one, so that a crash loses no tag."""
        carried = {
            n: v for n, v in (old.data.tags if old else {}).items() if n not in _OPTIONAL_TAGS
        }
        # A run that is not complete has no seal, and `_agrees` then checks its values.
        unsealed = {name: value for name, value in (carried | tags).items() if name != SEAL}
        run_id = self._runs.create(content, unsealed).info.run_id
        self._runs.complete(run_id, content)
        self._runs.retag(run_id, {SEAL: tags[SEAL]})
        if old:
            self._runs.withdraw(old)


def _tags(content: RunContent, stored: Mapping[str, str]) -> dict[str, str]:
    """Return the tags of a summary run, with the edits that a user has made to `stored`."""
    tags = keeping_edits(content.tags | {NAME: content.name}, stored)
    if "label" in stored:
        tags["label"] = stored["label"]
    return tags | {_KEY: hashed(content.key)}


def _kept_colour(run: Run) -> str | None:
    """Return a run's colour, unless it is from a release that gave all sweeps the same colours."""
    colour: str | None = run.data.tags.get(_COLOUR)
    return colour if SWEEP_NAME in run.data.tags or colour not in COLOURS else None


def _not_yet_logged(content: RunContent, run: Run) -> RunContent:
    params = {name: value for name, value in content.params.items() if name not in run.data.params}
    metrics = [metric for metric in content.metrics if metric[0] not in run.data.metrics]
    return replace(content, params=params, metrics=metrics)
