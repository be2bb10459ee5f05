"""The object that runs in the mirror process. It logs the results that MLflow does not have."""

import importlib
import itertools
import signal
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from runner.analysis.findings.diagnosis import point_findings
from runner.analysis.recorded import with_seed_and_options
from runner.analysis.series import curves, group_rounds
from runner.analysis.spans import as_compared, is_by_span
from runner.analysis.tuning import read_tuning
from runner.export.table import Table
from runner.plan.grid import swept_params
from runner.plan.stored import read_stored
from runner.process.watchdog import Watchdog
from runner.results.folder import SweepFolder, SweepInfo
from runner.startup import collect_garbage_rarely
from runner.tracking import summaries
from runner.tracking.content import point_note, run_content, speedups, sweep_tag
from runner.tracking.edits import NOTE, text_hash
from runner.tracking.passwords import redact, scrub
from runner.tracking.repeat import SavedPoints
from runner.tracking.runs.sqlite_writer import writer_for
from runner.tracking.target import Logged, Target, set_mlflow_defaults
from runner.tracking.ui import artifacts, pages
from runner.tracking.ui.links import Links, charts_of, experiment_notes
from runner.tracking.uri import is_server

set_mlflow_defaults()

from runner.tracking import store  # noqa: E402 (MLflow reads its settings on import)
from runner.tracking.runs.calls import CALL_S, SEAL, SweepRuns  # noqa: E402
from runner.tracking.runs.point_runs import PointRuns  # noqa: E402
from runner.tracking.runs.summary_runs import SummaryRuns  # noqa: E402

# The time limit for opening a database, whose tables may have to be created first.
CREATE_S = 180.0
# The time limit for connecting to a server. It is short, so that a server that never answers does
# not cost a full time-out for each of MLflow's retries.
CONNECT_S = 12.0
UPLOAD_S = 300.0  # The time limit for uploading a sweep's files.


@dataclass(frozen=True)
class _Summary:
    """What the mirror keeps between logging a sweep's summary runs and attaching its files."""

    logged: Logged
    run_id: str  # This is the id of the sweep run.
    seal: str | None  # The hash of the files that this run already has.
    table_file: artifacts.TableFile


class Mirror:
    """Copies one sweep's journal to MLflow. It lives in the mirror process.

    The first call connects to the store, and every later call must name the same folder and target.
    SIGTERM makes the current call return early, after the run that is being logged.
    """

    _sweep: SweepInfo

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._runs: PointRuns | None = None
        self._links: Links | None = None
        self._seen_devices: set[tuple[str, str]] = set()
        # The hashes of the descriptions written here, by result key and hash of the findings.
        self._note_hashes: dict[tuple[str, int], str] = {}
        self._summary: _Summary | None = None
        self._stopping = False
        signal.signal(signal.SIGTERM, self._stop)

    def _stop(self, *_: object) -> None:
        self._stopping = True

    def preload_database_support(self) -> None:
        """Import MLflow's SQL store, which takes half as long again as MLflow itself."""
        self._watchdog.expect("start", CREATE_S)
        with suppress(ImportError):  # Opening the store then reports what is missing.
            importlib.import_module("mlflow.store.tracking.sqlalchemy_store")

    def catch_up(self, folder: SweepFolder, target: Target) -> Logged:
        """Log a run for each result in the journal that does not have one yet."""
        had_links = self._links is not None
        logged = self._log_points(folder, target)
        if self._links and not had_links and not self._stopping:
            # The points link to their sources. If this upload fails, `finish` tries it again.
            with suppress(Exception):
                self._upload(self._links.pages.run_id, artifacts.sources(folder), None)
        return logged

    def summarise(self, folder: SweepFolder, target: Target) -> Logged:
        """Do the part of `finish` that does not need the report, while the parent writes that."""
        logged = self._summarise(folder, target)
        if self._summary and not self._stopping:
            self._watchdog.expect("summary")
            with suppress(Exception):  # `finish` then tries again, and reports the error.
                self._summary.table_file.prepare()
        return logged

    def finish(self, folder: SweepFolder, target: Target) -> Logged:
        """Catch up, then log what depends on the whole sweep.

        That is the findings that compare several points, the series runs, and the sweep's files.
        """
        logged = self._summarise(folder, target)
        summary, self._summary = self._summary, None
        if summary and not self._stopping:
            with closing(summary.table_file):
                logged = replace(logged, upload_error=self._attach_files(summary, target))
        return replace(logged, stopped_early=self._stopping)

    def _summarise(self, folder: SweepFolder, target: Target) -> Logged:
        """Bring all runs up to date, unless `summarise` has done so for the same results."""
        logged, runs = self._log_points(folder, target), self._connect(folder, target)
        if self._stopping:
            return logged
        if self._summary and self._summary.logged.runs == logged.runs:
            return self._summary.logged
        links = self._open_sweep_run(folder, target)
        self._watchdog.expect("diagnosis")
        collect_garbage_rarely()
        table = Table(folder)
        self._sweep = table.sweep
        self._update_points(runs, table, links)
        if not self._stopping:
            self._sweep_runs.discard_unfinished()
            self._summary = self._log_summaries(table, logged, links)
            logged = self._summary.logged
        return replace(logged, stopped_early=self._stopping)

    def _update_points(self, runs: PointRuns, table: Table, links: Links) -> None:
        """Give the point runs the findings and the speed-ups that depend on other results."""
        for result, findings in table.diagnosed:
            # A result has no run yet if a cluster task added it after `_log_points`.
            if self._stopping or not runs.has(result.key):
                continue
            self._watchdog.expect("run", CALL_S)
            note_hash = self._note_hashes.get((result.key, hash(tuple(findings))))
            note_hash = note_hash or text_hash(point_note(result, findings, links))
            if not runs.is_current(result.key, note_hash, speedups(result)):
                runs.update(run_content(result, findings, self._sweep, self._swept_axes, links))
        runs.flush()

    def _log_points(self, folder: SweepFolder, target: Target) -> Logged:
        runs = self._connect(folder, target)
        for result in self._reader:
            if self._stopping:
                break
            if not runs.has(result.key):
                if result.host and (result.host, result.device_id) not in self._seen_devices:
                    self._seen_devices.add((result.host, result.device_id))
                    # This result may come from a shard that was created after we last read the
                    # folder, so the shards' devices are read again.
                    self._sweep = folder.describe()
                links = self._open_sweep_run(folder, target)
                filled = with_seed_and_options(result, self._sweep)
                findings = point_findings(filled, self._sweep.device(result.device_id))
                content = run_content(filled, findings, self._sweep, self._swept_axes, links)
                self._note_hashes[result.key, hash(tuple(findings))] = text_hash(content.tags[NOTE])
                runs.log(content)
        runs.flush()
        of_sweep = [pages.of_sweep(self._sweep_runs.sweep)]
        page = pages.table_page(self._sweep_runs.experiment_id, of_sweep, "", pages.COLUMNS)
        uri, name = redact(target.uri), self._experiment.name
        return Logged(uri, name, len(runs), runs.added, page, stopped_early=self._stopping)

    def _log_summaries(self, table: Table, logged: Logged, links: Links) -> _Summary:
        """Log the series runs, and complete the sweep run."""
        runs, diagnosed, sweep = self._summary_runs, table.diagnosed, self._sweep
        self._watchdog.expect("summary")
        results = [result for result, _ in diagnosed]
        all_curves = curves(group_rounds(results))
        tuning = read_tuning(table.folder, sweep, results)
        name = runs.distinct_name(summaries.name_of_sweep(sweep), len(all_curves))
        self._watchdog.expect("summary")
        content = summaries.sweep_content(diagnosed, table.folder, sweep, name, links, tuning)
        sweep_run = runs.log_sweep(content)
        self._watchdog.expect("summary")
        by_span = {r.key for r in as_compared(results, table.problems) if is_by_span(r)}
        contents = summaries.series_contents(diagnosed, sweep, name, links, tuning, by_span)
        count = runs.log_series(itertools.takewhile(lambda _: not self._stopping, contents))
        has_figures = any(curve.measured for curve in all_curves)
        page = links.pages.charts(charts_of(all_curves)) if has_figures else links.pages.sweep_run
        if not self._stopping:
            runs.withdraw_obsolete()
            self._series_runs.discard_unfinished()
        logged, seal = replace(logged, page=page, series=count), sweep_run.data.tags.get(SEAL)
        return _Summary(logged, links.pages.run_id, seal, artifacts.TableFile(table))

    def _attach_files(self, summary: _Summary, target: Target) -> str:
        """Upload the sweep's files if they have changed. Return why that failed, or else ""."""
        table = summary.table_file.table
        try:
            files = artifacts.sweep_files(table.folder)
            if (seal := artifacts.content_hash(files, table)) != summary.seal:
                self._upload(summary.run_id, files, summary.table_file)
                self._series_runs.retag(summary.run_id, {SEAL: seal})
        except Exception as error:  # Each kind of artifact store raises its own types of exception.
            return " ".join(scrub(str(error), target.uri).split())[:300]
        return ""

    def _upload(
        self, run_id: str, files: artifacts.Files, table: artifacts.TableFile | None
    ) -> None:
        self._watchdog.expect("upload", UPLOAD_S)
        with artifacts.gathered(files, table) as scratch:
            self._sweep_runs.client.log_artifacts(run_id, scratch)

    def _open_sweep_run(self, folder: SweepFolder, target: Target) -> Links:
        """Find or create the sweep run, to which every other run links.

        It goes with the series runs in a separate experiment, because they would be hard to find
        among thousands of point runs.
        """
        if self._links is None:
            self._watchdog.expect("run", CALL_S)
            client, points_id = self._sweep_runs.client, self._sweep_runs.experiment_id
            series = store.open_experiment(client, target.uri, f"{target.experiment} series")
            points_note, series_note = experiment_notes(points_id, series.experiment_id)
            view = {pages.VIEW_TAG: pages.saved_view()}
            store.describe_experiment(client, self._experiment, points_note, view)
            store.describe_experiment(client, series, series_note, {})
            self._series_runs = replace(self._sweep_runs, experiment_id=series.experiment_id)
            self._summary_runs = SummaryRuns(self._series_runs)
            run = self._summary_runs.open_sweep(summaries.unfinished_sweep_content(self._sweep))
            ids = points_id, series.experiment_id, run.info.run_id
            sweep_pages = pages.SweepPages(self._sweep_runs.sweep, *ids)
            self._links = Links(sweep_pages, SavedPoints(folder, self._sweep))
        return self._links

    def _connect(self, folder: SweepFolder, target: Target) -> PointRuns:
        if self._runs is None:
            self._watchdog.expect("connection", CONNECT_S if is_server(target.uri) else CREATE_S)
            self._sweep, self._reader = folder.describe(), folder.reader()
            self._swept_axes = swept_params(read_stored(self._sweep.plan).grids)
            # A sweep with shards may gain more devices while it is being logged.
            if len(self._sweep.all_devices) > 1 or self._sweep.shards:
                self._swept_axes.append("device")
            client = store.open_store(target.uri)
            experiment = store.open_experiment(client, target.uri, target.experiment)
            self._experiment, tag = experiment, sweep_tag(self._sweep)
            self._sweep_runs = SweepRuns(
                client, experiment.experiment_id, tag, self._watchdog, writer_for(target.uri)
            )
            self._runs = PointRuns(self._sweep_runs)
        return self._runs
