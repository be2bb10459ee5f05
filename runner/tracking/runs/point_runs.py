"""Keep one run in MLflow for each result of a sweep."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from runner.tracking.content import RESULT_TAG, SPEEDUPS, Amendment, RunContent, StoredValues
from runner.tracking.edits import (
    NOTE,
    NOTE_HASH,
    keeping_edits,
    text_hash,
    with_note_hash,
)
from runner.tracking.runs.calls import (
    OPTIONAL_TAGS,
    SweepRuns,
    carried_tags,
    not_yet_logged,
    tag_changes,
)

# The number of runs in one transaction. Other sweeps wait for it, for about a tenth of a second.
_RUNS_AT_ONCE = 100


@dataclass(frozen=True, slots=True)
class _KnownRun:
    """What `PointRuns` remembers about one run."""

    id: str
    complete: bool
    note_hash: str | None  # The hash of the description that the mirror last wrote.
    speedups: dict[str, float]  # The run's values of the metrics in `SPEEDUPS`.


class PointRuns:
    """Keeps exactly one run for each result of a sweep. The `Mirror` owns it.

    It reads the existing runs once, so that it can tell without a request which results are logged.
    `log` and `update` may leave their work to `flush`, which does it for many runs at once.
    """

    def __init__(self, sweep_runs: SweepRuns) -> None:
        self._runs = sweep_runs
        self._known: dict[str, _KnownRun] = {}
        self._new: dict[str, RunContent] = {}
        self._changed: list[RunContent] = []
        self.added = 0
        left_over = []
        for run in sweep_runs:
            key, complete = run.data.tags.get(RESULT_TAG), run.info.status != "RUNNING"
            speedups = _speedups(run.data.metrics.items())
            if key and not self.has(key):  # If a result has two runs, the complete one is used.
                note_hash = run.data.tags.get(NOTE_HASH)
                self._known[key] = _KnownRun(run.info.run_id, complete, note_hash, speedups)
            elif key and complete and speedups != self._known[key].speedups:
                left_over.append(run)  # A mirror was killed in `_replace`.
        for run in left_over:
            sweep_runs.withdraw(run)

    def __len__(self) -> int:
        return len(self._known)

    def has(self, key: str) -> bool:
        """Whether the result with this key has a complete run."""
        return key in self._known and self._known[key].complete

    def is_current(self, key: str, note_hash: str, speedups: Mapping[str, float]) -> bool:
        known = self._known[key]
        return known.note_hash == note_hash and _are_equal(known.speedups, speedups)

    def log(self, content: RunContent) -> None:
        """Log a result. If a killed process left its run unfinished, that run is completed."""
        content = replace(content, tags=with_note_hash(content.tags))
        if known := self._known.get(content.key):
            self._runs.complete(known.id, content)
            self._known[content.key] = replace(known, complete=True)
        elif content.key in self._new:
            return
        elif self._runs.can_write_directly(content):
            self._new[content.key] = content
        else:
            self._remember(self._runs.log_with_client(content), content)
        self.added += 1
        if len(self._new) >= _RUNS_AT_ONCE:
            self.flush()

    def update(self, content: RunContent) -> None:
        """Rewrite a run's findings, description and speed-up, and add whatever else it lacks.

        Findings can change when more sizes arrive, and a run of an earlier release has no links.
        """
        logged, wanted = self._known[content.key].speedups, _speedups(content.metrics)
        if not _are_equal(logged, {name: wanted[name] for name in wanted.keys() & logged.keys()}):
            self._replace(content)
            return
        self._changed.append(content)
        if len(self._changed) >= _RUNS_AT_ONCE or not self._runs.can_write_directly(content):
            self.flush()

    def flush(self) -> None:
        if new := list(self._new.values()):
            for run_id, content in zip(self._runs.write_directly(new), new, strict=True):
                self._remember(run_id, content)
            self._new.clear()
        if changed := {self._known[content.key].id: content for content in self._changed}:
            stored = self._runs.stored_values(list(changed))
            self._runs.amend(list(map(_amendment, changed, changed.values(), stored)))
            for run_id, content in changed.items():
                self._remember(run_id, content)
            self._changed.clear()

    def _replace(self, content: RunContent) -> None:
        """Log a new run with the old run's tags, because MLflow cannot change a logged metric."""
        old = self._runs.fetch(self._known[content.key].id)
        tags = carried_tags(old.data.tags) | _updated_tags(content, old.data.tags)
        self._remember(self._runs.log(replace(content, tags=tags)), content)
        self._runs.withdraw(old)

    def _remember(self, run_id: str, content: RunContent) -> None:
        note_hash, speedups = text_hash(content.tags[NOTE]), _speedups(content.metrics)
        self._known[content.key] = _KnownRun(run_id, True, note_hash, speedups)


def _speedups(metrics: Iterable[tuple[str, float] | tuple[str, float, int]]) -> dict[str, float]:
    return {metric[0]: metric[1] for metric in metrics if metric[0] in SPEEDUPS}


def _are_equal(one: Mapping[str, float], other: Mapping[str, float]) -> bool:
    """Compare metrics. A database may round the last digits of a value."""
    return one.keys() == other.keys() and all(math.isclose(one[n], other[n]) for n in one)


def _updated_tags(content: RunContent, stored: Mapping[str, str]) -> dict[str, str]:
    """Return those tags of a point run that follow the results, and those that it lacks."""
    changing = {NOTE, *OPTIONAL_TAGS}
    tags = {n: v for n, v in content.tags.items() if n in changing or n not in stored}
    return keeping_edits(tags, stored)


def _amendment(run_id: str, content: RunContent, stored: StoredValues) -> Amendment:
    tags, removed = tag_changes(stored.tags, _updated_tags(content, stored.tags))
    return Amendment(run_id, replace(not_yet_logged(content, stored), tags=tags), removed)
