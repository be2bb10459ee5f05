"""Define what the mirror process is given and what it returns, and MLflow's default settings.

This module does not import `mlflow`, so the main process can use it.
"""

import os
from dataclasses import dataclass

_MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # By default, MLflow retries each call to a server that is down for four minutes. With these
    # settings it retries twice: at once, and after about two seconds. A Retry-After header from the
    # server changes those delays.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    # Job execution would take most of the server's start-up time.
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


@dataclass(frozen=True)
class Target:
    """Where to log a sweep: an MLflow tracking URI and the name of an experiment."""

    uri: str
    experiment: str


@dataclass(frozen=True)
class Logged:
    """What the mirror process has logged so far. It returns this record from each call."""

    uri: str  # The password in this URI is hidden.
    experiment: str
    runs: int  # The number of this sweep's results that have a run in the store.
    added: int  # How many of those runs this process logged.
    page: str  # The address of the sweep's page, relative to the root of MLflow's UI.
    series: int = 0
    upload_error: str = (
        ""  # If the sweep's files could not be uploaded as artifacts, this says why.
    )
    stopped_early: bool = False  # True if SIGTERM stopped the mirror, so that runs may be missing.


def set_mlflow_defaults() -> None:
    """Set MLflow's environment variables, except those that the user has set.

    Call this before `mlflow` is imported or started.
    """
    for name, value in _MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)
