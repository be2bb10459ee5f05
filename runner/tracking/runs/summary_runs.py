"""Keep one run in MLflow for each series of a sweep, and one for the sweep itself."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from mlflow.entities import Run

from runner.palette import COLOURS
from runner.tracking.content import RunContent
from runner.tracking.edits import NAME, hashed, keeping_edits
from runner.tracking.runs.calls import SEAL, SweepRuns, carried_tags, not_yet_logged, values_of
from runner.tracking.summaries import SWEEP_NAME, is_curve
from runner.tracking.ui.colours import ColourChooser

_RECENT_RUNS = 20  # A new sweep avoids the colours and the names of at least this many other runs.
# This tag identifies a summary run by a hash of `RunContent.key`. Existing stores have it, so its
# name must not change.
_KEY = "runner.key"
_COLOUR = "mlflow.runColor"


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
        missing = not_yet_logged(content, values_of(run))
        if missing.params or missing.metrics or run.info.status != content.status:
            self._runs.complete(run.info.run_id, missing)
        self._runs.update_tags(run, tags)

    def _replace(self, old: Run | None, content: RunContent, tags: dict[str, str]) -> None:
        """Log a new run, and only then delete the old one, so that a crash loses no tag."""
        self._runs.log(replace(content, tags=carried_tags(old.data.tags if old else {}) | tags))
        if old:
            self._runs.withdraw(old)


def _tags(content: RunContent, stored: Mapping[str, str]) -> dict[str, str]:
    """Return the tags of a summary run, with the edits that a user has made to `stored`."""
    tags = keeping_edits(content.tags | {NAME: content.name}, stored)
    tags |= {name: stored[name] for name in ("label", "baseline") if name in stored}
    return tags | {_KEY: hashed(content.key)}


def _kept_colour(run: Run) -> str | None:
    """Return a run's colour, unless it is from a release that gave all sweeps the same colours."""
    colour: str | None = run.data.tags.get(_COLOUR)
    return colour if SWEEP_NAME in run.data.tags or colour not in COLOURS else None
