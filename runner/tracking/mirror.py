"""What the mirror process serves: it reads the journal, and logs what MLflow lacks."""

import itertools
import signal
from dataclasses import replace

from runner.analysis.findings.diagnosis import own_findings
from runner.export.table import Table
from runner.plan.grid import swept_params
from runner.plan.stored import read_stored
from runner.process.watchdog import Watchdog
from runner.results.folder import SweepFolder, SweepInfo
from runner.results.outputs import saved_answer
from runner.tracking import environment, ui
from runner.tracking.content import finding_tags, run_content, sweep_tag
from runner.tracking.passwords import redact, scrub
from runner.tracking.summaries import series_contents, sweep_content
from runner.tracking.target import Logged, Target
from runner.tracking.uri import is_server

environment.apply_defaults()

from runner.tracking import store  # noqa: E402 (MLflow reads its settings on import)
from runner.tracking.overview import Overview  # noqa: E402
from runner.tracking.runs import CALL_S, Runs, SweepRuns  # noqa: E402

CREATE_S = 180.0  # for a database, whose tables may have to be created first
CONNECT_S = 12.0  # for a server, so that one that never answers is not waited for on each retry


class Mirror:
    """Every call names the same folder and target; the first connects."""

    _sweep: SweepInfo

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._runs: Runs | None = None
        self._origins: set[tuple[str, str]] = set()
        self._stopping = False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_stopping", True))

    def catch_up(self, folder: SweepFolder, target: Target) -> Logged:
        runs = self._connect(folder, target)
        for result in self._reader:
            if self._stopping:
                break
            if not runs.has(result.key):
                if result.host and (result.host, result.device_id) not in self._origins:
                    self._origins.add((result.host, result.device_id))
                    self._sweep = folder.describe()  # Its shard may be newer than what we know.
                findings = own_findings(result, self._sweep.device(result.device_id))
                runs.log(run_content(result, findings, self._sweep, self._also))
        page = ui.table(self._points.experiment_id, self._points.sweep)
        logged = Logged(redact(target.uri), self._name, len(runs), runs.added, page)
        return replace(logged, stopped_early=self._stopping)

    def finish(self, folder: SweepFolder, target: Target) -> Logged:
        """Catch up, then add what needs all the points: some findings, the series, the files."""
        logged, runs = self.catch_up(folder, target), self._connect(folder, target)
        if self._stopping:
            return logged
        self._watchdog.expect("diagnosis")
        table = Table(folder)
        self._sweep = table.sweep
        for result, findings in table.diagnosed:
            if not self._stopping and runs.has(result.key):  # Tasks may still be adding some.
                runs.update_findings(result.key, finding_tags(result, findings))
        if not self._stopping:
            self._points.discard_unfinished()
            logged = self._sum_up(table, target, logged)
        return replace(logged, stopped_early=self._stopping)

    def _sum_up(self, table: Table, target: Target, logged: Logged) -> Logged:
        """In an experiment of its own, where thousands of point runs cannot bury a series."""
        self._watchdog.expect("run", CALL_S)
        name = f"{target.experiment} series"
        experiment = store.open_experiment(self._points.client, target.uri, name)
        shelf = replace(self._points, experiment_id=experiment.experiment_id)
        overview = Overview(shelf)
        self._watchdog.expect("summary")
        content = sweep_content(table.diagnosed, self._sweep, saved_answer(table.folder))
        run_id = overview.log_sweep(content)
        self._watchdog.expect("summary")
        report = ui.report(shelf.experiment_id, run_id)
        contents = series_contents(table.diagnosed, self._sweep, report)
        count = overview.log_series(itertools.takewhile(lambda _: not self._stopping, contents))
        logged = replace(logged, page=ui.charts(shelf.experiment_id, shelf.sweep), series=count)
        if self._stopping:
            return logged
        overview.withdraw_others()
        shelf.discard_unfinished()
        try:
            overview.attach(run_id, table)
        except Exception as error:  # Artifacts have stores of their own, each with its own errors.
            return replace(logged, unattached=" ".join(scrub(str(error), target.uri).split())[:300])
        return logged

    def _connect(self, folder: SweepFolder, target: Target) -> Runs:
        if self._runs is None:
            self._watchdog.expect("connection", CONNECT_S if is_server(target.uri) else CREATE_S)
            self._sweep, self._reader = folder.describe(), folder.reader()
            self._also = swept_params(read_stored(self._sweep.plan).grids)
            several = len(self._sweep.all_devices) > 1 or self._sweep.shards  # which may bring more
            self._also += ["device"] * bool(several)
            client = store.open_store(target.uri)
            experiment = store.open_experiment(client, target.uri, target.experiment)
            self._name, tag = experiment.name, sweep_tag(self._sweep)
            self._points = SweepRuns(client, experiment.experiment_id, tag, self._watchdog)
            self._runs = Runs(self._points)
        return self._runs
