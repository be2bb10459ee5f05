"""The object that runs in the mirror process. It logs the results that MLflow does not have."""

import itertools
import signal
from dataclasses import replace

from runner.analysis.findings.diagnosis import point_findings
from runner.export.table import Table
from runner.plan.grid import swept_params
from runner.plan.stored import read_stored
from runner.process.watchdog import Watchdog
from runner.results.folder import SweepFolder, SweepInfo
from runner.results.outputs import saved_answer
from runner.tracking import ui
from runner.tracking.content import finding_tags, run_content, sweep_tag
from runner.tracking.passwords import redact, scrub
from runner.tracking.summaries import series_contents, sweep_content
from runner.tracking.target import Logged, Target, set_mlflow_defaults
from runner.tracking.uri import is_server

set_mlflow_defaults()

from runner.tracking import store  # noqa: E402 (MLflow reads its settings on import)
from runner.tracking.runs import CALL_S, PointRuns, SummaryRuns, SweepRuns  # noqa: E402

# The time limit for opening a database, whose tables may have to be created first.
CREATE_S = 180.0
# The time limit for connecting to a server. It is short, so that a server that never answers does
# not cost a full time-out for each of MLflow's retries.
CONNECT_S = 12.0


class Mirror:
    """Copies one sweep's journal to MLflow. It lives in the mirror process.

    The first call connects to the store, and every later call must name the same folder and target.
    SIGTERM makes the current call return early, after the run that is being logged.
    """

    _sweep: SweepInfo

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._runs: PointRuns | None = None
        self._seen_devices: set[tuple[str, str]] = set()
        self._stopping = False
        signal.signal(signal.SIGTERM, self._stop)

    def _stop(self, *_: object) -> None:
        self._stopping = True

    def catch_up(self, folder: SweepFolder, target: Target) -> Logged:
        """Log a run for each result in the journal that does not have one yet."""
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
                findings = point_findings(result, self._sweep.device(result.device_id))
                runs.log(run_content(result, findings, self._sweep, self._swept_axes))
        page = ui.table_page(self._sweep_runs.experiment_id, self._sweep_runs.sweep)
        uri = redact(target.uri)
        return Logged(uri, self._name, len(runs), runs.added, page, stopped_early=self._stopping)

    def finish(self, folder: SweepFolder, target: Target) -> Logged:
        """Catch up, then log what depends on the whole sweep.

        That is the findings that compare several points, the series runs, and the sweep's files.
        """
        logged, runs = self.catch_up(folder, target), self._connect(folder, target)
        if self._stopping:
            return logged
        self._watchdog.expect("diagnosis")
        table = Table(folder)
        self._sweep = table.sweep
        for result, findings in table.diagnosed:
            # A result has no run yet if a cluster task added it after `catch_up`.
            if not self._stopping and runs.has(result.key):
                runs.update_findings(result.key, finding_tags(result, findings))
        if not self._stopping:
            self._sweep_runs.discard_unfinished()
            logged = self._log_summaries(table, target, logged)
        return replace(logged, stopped_early=self._stopping)

    def _log_summaries(self, table: Table, target: Target, logged: Logged) -> Logged:
        """Log the series runs and the report run.

        They go in a separate experiment, because they would be hard to find among thousands of
        point runs.
        """
        self._watchdog.expect("run", CALL_S)
        name = f"{target.experiment} series"
        experiment = store.open_experiment(self._sweep_runs.client, target.uri, name)
        sweep_runs = replace(self._sweep_runs, experiment_id=experiment.experiment_id)
        summary_runs = SummaryRuns(sweep_runs)
        self._watchdog.expect("summary")
        content = sweep_content(table.diagnosed, self._sweep, saved_answer(table.folder))
        run_id = summary_runs.log_sweep(content)
        self._watchdog.expect("summary")
        report = ui.report_link(sweep_runs.experiment_id, run_id)
        contents = series_contents(table.diagnosed, self._sweep, report)
        count = summary_runs.log_series(itertools.takewhile(lambda _: not self._stopping, contents))
        page = ui.charts_page(sweep_runs.experiment_id, sweep_runs.sweep)
        logged = replace(logged, page=page, series=count)
        if self._stopping:
            return logged
        summary_runs.withdraw_obsolete()
        sweep_runs.discard_unfinished()
        try:
            summary_runs.attach(run_id, table)
        except Exception as error:  # Each kind of artifact store raises its own types of exception.
            return replace(
                logged, upload_error=" ".join(scrub(str(error), target.uri).split())[:300]
            )
        return logged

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
            self._name, tag = experiment.name, sweep_tag(self._sweep)
            self._sweep_runs = SweepRuns(client, experiment.experiment_id, tag, self._watchdog)
            self._runs = PointRuns(self._sweep_runs)
        return self._runs
