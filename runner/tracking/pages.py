"""Addresses within MLflow's UI."""

from urllib.parse import quote, urlencode

_CLASSIC = {"workflowType": "machine_learning"}  # Without it, the UI opens on its GenAI page.


def table(experiment_id: str, sweep: str) -> str:
    return _runs(experiment_id, searchFilter=f"tags.sweep = '{sweep}'")


def charts(experiment_id: str, sweep: str) -> str:
    return _runs(experiment_id, searchFilter=f"tags.sweep = '{sweep}'", compareRunsMode="CHART")


def report(experiment_id: str, run_id: str) -> str:
    """Relative, for a link in a run's description."""
    return (
        f"#/experiments/{experiment_id}/runs/{run_id}/artifacts/report.html?{urlencode(_CLASSIC)}"
    )


def _runs(experiment_id: str, **view: str) -> str:
    return f"/#/experiments/{experiment_id}/runs?{urlencode(_CLASSIC | view, quote_via=quote)}"
