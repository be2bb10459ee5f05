"""What the mirror process serves: it reads the journal, and logs what MLflow lacks."""

import signal

from runner.analysis.diagnosis import diagnose, own_findings
from runner.results.folder import SweepFolder
from runner.tracking import environment
from runner.tracking.content import finding_tags, run_content
from runner.tracking.target import Logged, Target
from runner.tracking.uri import redact, sqlite_path
from runner.watchdog import Watchdog

environment.apply_defaults()

from runner.tracking import store  # noqa: E402 (MLflow reads its settings on import)
from runner.tracking.runs import CALL_S, Runs  # noqa: E402

CREATE_S = 180.0  # for a local database, which may have to be created first


class Mirror:
    """Every call names the same folder and target; the first connects."""

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._runs: Runs | None = None
        self._stopping = False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_stopping", True))

    def catch_up(self, folder: SweepFolder, target: Target) -> Logged:
        runs = self._connect(folder, target)
        for result in self._reader:
            if self._stopping:
                break
            if not runs.has(result.key):
                findings = own_findings(result, self._sweep.device(result.device_id))
                runs.log(result.key, run_content(result, findings, self._sweep))
        experiment = self._experiment
        return Logged(
            redact(target.uri), experiment.name, experiment.experiment_id, len(runs), runs.added
        )

    def finish(self, folder: SweepFolder, target: Target) -> Logged:
        """Catch up, then add the findings that need a point's neighbours."""
        logged, runs = self.catch_up(folder, target), self._connect(folder, target)
        self._watchdog.expect("diagnosis")
        for result, findings in diagnose(folder.reader(), self._sweep):
            if not self._stopping:
                runs.update_findings(result.key, finding_tags(findings))
        return logged

    def _connect(self, folder: SweepFolder, target: Target) -> Runs:
        if self._runs is None:
            self._watchdog.expect("connection", CREATE_S if sqlite_path(target.uri) else CALL_S)
            self._sweep, self._reader = folder.describe(), folder.reader()
            client = store.open_store(target.uri)
            self._experiment = store.open_experiment(client, target.experiment)
            self._runs = Runs(
                client, self._experiment.experiment_id, self._sweep.id, self._watchdog
            )
        return self._runs
