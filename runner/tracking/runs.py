"""One sweep's runs in an MLflow store: exactly one for each result, however often it is asked."""

from dataclasses import dataclass

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from runner.tracking.content import RESULT_TAG, RunContent
from runner.watchdog import Watchdog

CALL_S = 20.0  # for one run, or one page of them
_PAGE = 250


@dataclass(frozen=True, slots=True)
class _Run:
    id: str
    complete: bool
    findings: str


class Runs:
    def __init__(
        self, client: MlflowClient, experiment_id: str, sweep_id: str, watchdog: Watchdog
    ) -> None:
        self._client = client
        self._experiment_id = experiment_id
        self._watchdog = watchdog
        self._known: dict[str, _Run] = {}
        self.added = 0
        token = None
        while True:
            watchdog.expect("search", CALL_S)
            query = f"tags.sweep = '{sweep_id}'"  # An id holds no quote.
            page = client.search_runs([experiment_id], query, max_results=_PAGE, page_token=token)
            for run in page:
                if key := run.data.tags.get(RESULT_TAG):
                    complete = run.info.status != "RUNNING"
                    self._known[key] = _Run(
                        run.info.run_id, complete, run.data.tags.get("findings", "")
                    )
            if not (token := page.token):
                break

    def __len__(self) -> int:
        return len(self._known)

    def has(self, key: str) -> bool:
        return key in self._known and self._known[key].complete

    def log(self, key: str, content: RunContent) -> None:
        """A run that a killed process left RUNNING is completed, not repeated."""
        self._watchdog.expect("run", CALL_S)
        client, when = self._client, content.time_ms
        if key in self._known:
            run_id = self._known[key].id
        else:
            run_id = client.create_run(
                self._experiment_id, when, content.tags, content.name
            ).info.run_id
        client.log_batch(
            run_id,
            metrics=[Metric(name, value, when, 0) for name, value in content.metrics.items()],
            params=[Param(name, value) for name, value in content.params.items()],
            synchronous=True,
        )
        client.set_terminated(run_id, content.status, when)
        self._known[key] = _Run(run_id, True, content.tags.get("findings", ""))
        self.added += 1

    def update_findings(self, key: str, tags: dict[str, str]) -> None:
        run = self._known[key]
        if run.findings != tags["findings"]:
            self._watchdog.expect("run", CALL_S)
            updated = [RunTag(name, value) for name, value in tags.items()]
            self._client.log_batch(run.id, tags=updated, synchronous=True)
