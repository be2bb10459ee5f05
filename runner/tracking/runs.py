"""One sweep's runs in an MLflow store: exactly one for each result, however often it is asked.

Tell a run's description that a user has edited from one that the mirror wrote.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from runner.process.watchdog import Watchdog
from runner.tracking.content import RESULT_TAG, RunContent

CALL_S = 20.0  # for one run, or one page of them
_PAGE = 250
_BATCH = 800  # metrics: a call takes 1,000 values, params included


@dataclass(frozen=True)
class SweepRuns:
    """One sweep's part of one experiment. Each call tells the watchdog how long it may take."""

    client: MlflowClient
    experiment_id: str
    sweep: str  # from `sweep_tag`
    watchdog: Watchdog

    def __iter__(self) -> Iterator[Run]:
        return self._search(f"tags.sweep = '{self.sweep}'")

    def discard_unfinished(self) -> None:
        """Call when every run is complete. A `create` that was retried can have made two."""
        for run in list(self._search(f"tags.sweep = '{self.sweep}' and status = 'RUNNING'")):
            self.withdraw(run)

    def withdraw(self, run: Run) -> None:
        self.retag(run.info.run_id, {"kind": "superseded"})
        if run.info.status == "RUNNING":
            self.client.set_terminated(run.info.run_id, "KILLED")
        self.client.delete_run(run.info.run_id)

    def _search(self, query: str) -> Iterator[Run]:
        token = None
        while True:
            self.watchdog.expect("search", CALL_S)
            page = self.client.search_runs(
                [self.experiment_id], query, max_results=_PAGE, page_token=token
            )
            yield from page
            if not (token := page.token):
                return

    def create(self, content: RunContent, tags: dict[str, str]) -> str:
        self.watchdog.expect("run", CALL_S)
        run = self.client.create_run(self.experiment_id, content.time_ms, tags, content.name)
        return str(run.info.run_id)

    def complete(self, run_id: str, content: RunContent) -> None:
        when = content.time_ms
        params = [Param(name, value) for name, value in content.params.items()]
        for start in range(0, len(content.metrics) or 1, _BATCH):
            self.watchdog.expect("run", CALL_S)
            batch = content.metrics[start : start + _BATCH]
            metrics = [Metric(name, value, when, step) for name, value, step in batch]
            self.client.log_batch(run_id, metrics, [] if start else params, synchronous=True)
        self.client.set_terminated(run_id, content.status, when)

    def retag(self, run_id: str, tags: dict[str, str]) -> None:
        self.watchdog.expect("run", CALL_S)
        updated = [RunTag(name, value) for name, value in tags.items()]
        self.client.log_batch(run_id, tags=updated, synchronous=True)


@dataclass(frozen=True, slots=True)
class _Run:
    id: str
    complete: bool
    findings: str


class Runs:
    def __init__(self, shelf: SweepRuns) -> None:
        self._shelf = shelf
        self._known: dict[str, _Run] = {}
        for run in shelf:
            key, complete = run.data.tags.get(RESULT_TAG), run.info.status != "RUNNING"
            if key and not self.has(key):  # Of two runs for one result, the complete one counts.
                self._known[key] = _Run(
                    run.info.run_id, complete, run.data.tags.get("findings", "")
                )
        self.added = 0

    def __len__(self) -> int:
        return len(self._known)

    def has(self, key: str) -> bool:
        return key in self._known and self._known[key].complete

    def log(self, content: RunContent) -> None:
        """A run that a killed process left RUNNING is completed, not repeated."""
        known = self._known.get(content.key)
        run_id = known.id if known else self._shelf.create(content, signed(content.tags))
        self._shelf.complete(run_id, content)
        self._known[content.key] = _Run(run_id, True, content.tags.get("findings", ""))
        self.added += 1

    def update_findings(self, key: str, tags: dict[str, str]) -> None:
        run = self._known[key]
        if run.findings != tags["findings"]:
            self._shelf.watchdog.expect("run", CALL_S)
            stored = self._shelf.client.get_run(run.id).data.tags
            self._shelf.retag(run.id, keeping_edits(tags, stored))


NOTE = "mlflow.note.content"
_WRITTEN = "runner.description"  # a hash of the description as the mirror wrote it

# Release 0.1.0 kept no hash, so its descriptions are known by their form.
_FENCED = re.compile(r"^(`{3,})\n.*?\n\1$", re.MULTILINE | re.DOTALL)
_TALLY = r"Results: [\w ,]+\. The report is among the artifacts\."
_HEADLINE = re.compile(rf"\A(- .*\n)+\n(?={_TALLY})")
_RELEASED_LINE = re.compile(
    rf"|{_TALLY}|- \*\*\w+\*\*: .*|\*\*\w+\*\*(: .*)?|\[Report\]\(.*"
    r"|The step is the size, .*(over rounds|has all)\."
)


def signed(tags: Mapping[str, str]) -> dict[str, str]:
    """`tags`, with the hash by which their description is later known as ours."""
    return {**tags, _WRITTEN: _hashed(tags[NOTE])} if NOTE in tags else dict(tags)


def keeping_edits(tags: Mapping[str, str], stored: Mapping[str, str]) -> dict[str, str]:
    """The `tags` to write over, or in place of, a run that has the tags `stored`."""
    if NOTE in tags and _is_edited(stored, tags[NOTE]):
        return signed(tags) | {NOTE: stored.get(NOTE, "")}
    return signed(tags)


def _is_edited(stored: Mapping[str, str], wanted: str) -> bool:
    note = stored.get(NOTE, "")
    if _WRITTEN in stored:
        return _hashed(note) != stored[_WRITTEN]
    # A sweep with no new result has nothing new to say, so any difference may be the user's.
    if (tally := re.search(_TALLY, wanted)) and tally[0] in note:
        return note != wanted
    lines = _FENCED.sub("", _HEADLINE.sub("", note)).splitlines()
    return not all(map(_RELEASED_LINE.fullmatch, lines))


def _hashed(note: str) -> str:
    return hashlib.sha256(note.encode(errors="replace")).hexdigest()[:16]
