"""MLflow's settings, wherever the user has set none."""

import os

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # By default, each call to a server that is down retries for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # most of the server's start-up time
}


def apply_defaults() -> None:
    """Call before `mlflow` is imported or started."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
