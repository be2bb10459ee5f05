"""Build the addresses of pages in MLflow's UI. Each address is relative to the UI's root.

MLflow reads a list's filter and order from the address, but not its columns or its charts. It
takes those only from the browser's storage, or from a saved view. A saved view is a tag of the
experiment, and MLflow loads all those tags whenever it creates a run: 300 of them add 9 ms to each
point. So an experiment gets only one saved view. The links name their columns and charts in
further parameters, which MLflow ignores and `open_link.js` applies.
"""

import json
import statistics
from collections.abc import Container, Sequence
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from runner import markdown
from runner.results.outputs import REPORT

# Without this query parameter, MLflow's UI opens on its page for generative AI.
_CLASSIC = {"workflowType": "machine_learning"}
# A run without this metric has no figures. MLflow would still list it in each chart's legend.
HAS_FIGURES = "metrics.time_s > 0"
RATES = ("gflops", "items_per_s", "gbps")  # A list is sorted by the first of these that it has.
# These columns suit the points of any sweep.
COLUMNS = (
    *("metrics.size", "metrics.gflops", "metrics.gbps", "metrics.time_s", "metrics.pct_roofline"),
    *("params.variant", "params.local_size", "tags.status", "tags.findings", "tags.label"),
)
_VIEW = "opencl-runner-points"
VIEW_TAG = f"mlflow.sharedViewState.{_VIEW}"


@dataclass(frozen=True)
class Charts:
    """How the charts of some series runs are drawn."""

    metric: str = RATES[0]  # The first chart shows this metric, and the runs are sorted by it.
    step: str | None = "size"  # What MLflow's step stands for. With None, the charts are bars.
    is_logarithmic: bool = False
    further: tuple[str, ...] = ()  # These metrics get a chart below the first.


@dataclass(frozen=True)
class SweepPages:
    """The pages of one sweep in one store. The `Mirror` creates it."""

    sweep: str  # The value of the runs' `sweep` tag.
    points_id: str  # The id of the experiment that holds the point runs.
    series_id: str  # The id of the experiment that holds the series runs and the sweep run.
    run_id: str  # The id of the sweep run.

    @property
    def sweep_run(self) -> str:
        return run_page(self.series_id, self.run_id)

    @property
    def report(self) -> str:
        return self.artifact(REPORT)

    def artifact(self, path: str) -> str:
        """Return the page that previews one of the sweep run's files."""
        return run_page(self.series_id, self.run_id, f"/artifacts/{quote(path)}")

    def points(self, conditions: Sequence[str], order: str, columns: Sequence[str]) -> str:
        return table_page(self.points_id, [of_sweep(self.sweep), *conditions], order, columns)

    def charts(self, charts: Charts) -> str:
        return charts_page(self.series_id, [of_sweep(self.sweep)], charts)


def of_sweep(sweep_tag: str) -> str:
    return f"tags.sweep = '{sweep_tag}'"


def rate_metric(available: Container[str]) -> str:
    """Return the metric by which to sort runs that have these metrics."""
    return next((name for name in RATES if name in available), "time_s")


def is_geometric(steps: Sequence[int]) -> bool:
    """Whether ascending steps, such as powers of two, would crowd at the left of a linear axis."""
    return len(steps) > 2 and 0 < steps[0] <= statistics.median(steps) < steps[-1] / 4


def run_page(experiment_id: str, run_id: str, tab: str = "") -> str:
    return f"#/experiments/{experiment_id}/runs/{run_id}{tab}?{urlencode(_CLASSIC)}"


def table_page(
    experiment_id: str, conditions: Sequence[str], order: str = "", columns: Sequence[str] = ()
) -> str:
    """Return the page that lists the runs which meet all `conditions`.

    `order` is a metric: a rate is sorted from high to low, and any other from low to high. Without
    it, the newest run comes first. A column is written like `metrics.gflops` or `tags.status`.
    """
    query = _CLASSIC | {"searchFilter": " and ".join(conditions)}
    if order:
        query["orderByKey"] = _column_id(f"metrics.{order}")
        query["orderByAsc"] = "false" if order in RATES else "true"
    if columns:
        query["columns"] = ",".join(columns)
    return _runs_page(experiment_id, query)


def charts_page(
    experiment_id: str, conditions: Sequence[str], charts: Charts, newest_first: bool = False
) -> str:
    """Return the page that charts the runs which have figures and meet all `conditions`.

    MLflow draws only the first ten runs until the user asks for more, so the order matters.
    """
    order = "" if newest_first else charts.metric
    query = {"compareRunsMode": "CHART", "chart": charts.metric}
    if charts.step:
        query["step"] = charts.step
    if charts.is_logarithmic:
        query["scale"] = "log"
    if charts.further:
        query["further"] = ",".join(charts.further)
    return f"{table_page(experiment_id, [*conditions, HAS_FIGURES], order)}&{urlencode(query)}"


def saved_view() -> str:
    """Return the value of `VIEW_TAG`: a view of an experiment's points, with `COLUMNS`."""
    ids = [_column_id(column) for column in COLUMNS]
    state = json.dumps({"selectedColumns": ids, "columnOrder": ids})
    # Older versions of MLflow read the state from the top level, and newer ones from `state`.
    return json.dumps({"name": "Points", "createdAt": 0, "state": state, "selectedColumns": ids})


def saved_view_page(experiment_id: str) -> str:
    return _runs_page(experiment_id, _CLASSIC | {"viewStateShareKey": _VIEW})


def link(words: str, page: str) -> str:
    """Return a link for a description, which is Markdown."""
    return f"[{markdown.text(words)}]({page})"


def _runs_page(experiment_id: str, query: dict[str, str]) -> str:
    return f"#/experiments/{experiment_id}/runs?{urlencode(query, safe=',', quote_via=quote)}"


def _column_id(column: str) -> str:
    kind, _, name = column.partition(".")
    return f"{kind}.`{name}`"
