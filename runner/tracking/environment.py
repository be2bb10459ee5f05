"""MLflow's settings, wherever the user has set none."""

import os

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # By default, each call to a server that is down retries for four minutes. With these, a call
    # is tried again at once and after about two seconds, or when a Retry-After header says.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # most of the server's start-up time
}


def apply_defaults() -> None:
    """Call before `mlflow` is imported or started."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
