"""MLflow's own server on loopback, which ends with the process that started it.

Addresses within MLflow's UI.
"""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from typing import Any, NoReturn
from urllib.parse import quote, urlencode

from runner.errors import UserError
from runner.tracking import environment
from runner.tracking.passwords import scrub

LOOPBACK = "127.0.0.1"
START_S = 120.0

# MLflow starts processes of its own. The shell ends them all once its input closes, as it does
# however we end, or once the server has stopped by itself.
_GUARD = '("$@" </dev/null; kill -KILL 0) & read -r _; kill -KILL 0'


class Server:
    def __init__(self, uri: str, port: int) -> None:
        _require_free(port)
        self._uri, self._port = uri, port
        self.address = f"http://{LOOPBACK}:{port}"
        environment.apply_defaults()
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (open until close)
        server = ["-P", "-m", "mlflow", "server", "--host", LOOPBACK, "--port", str(port)]
        self._process = subprocess.Popen(
            ["sh", "-c", _GUARD, "sh", sys.executable, *server, "--workers", "1"],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            env=os.environ | {"MLFLOW_BACKEND_STORE_URI": uri},  # Any user can read arguments.
            start_new_session=True,
        )

    def latest_page(self) -> str:
        """Waits for the server. The last sweep's charts, or its points while it has no series."""
        deadline = time.monotonic() + START_S
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError, HTTPException):
                return self._latest_page()
            time.sleep(0.2)
        raise self._failure("did not start")

    def wait(self) -> NoReturn:
        self._process.wait()
        raise self._failure("has stopped")

    def close(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        self._log.close()

    def _latest_page(self) -> str:
        experiments = self._search("experiments", max_results=1000)
        ids = [experiment["experiment_id"] for experiment in experiments]
        latest = {"order_by": ["attributes.start_time DESC"], "max_results": 1}
        runs = self._search("runs", experiment_ids=ids, filter="tags.sweep != ''", **latest)
        if not runs:
            return "/"
        tags = {tag["key"]: tag.get("value") for tag in runs[0]["data"]["tags"]}
        page = table if tags.get("kind") == "point" else charts
        return page(runs[0]["info"]["experiment_id"], tags["sweep"])

    def _search(self, what: str, **request: object) -> Any:
        with closing(HTTPConnection(LOOPBACK, self._port, timeout=START_S)) as connection:
            path, headers = f"/api/2.0/mlflow/{what}/search", {"Content-Type": "application/json"}
            connection.request("POST", path, json.dumps(request), headers)
            response = connection.getresponse()
            if response.status != 200:
                raise self._failure(f"cannot read the store (HTTP {response.status})")
            return json.load(response).get(what, [])

    def _failure(self, what: str) -> UserError:
        self._log.seek(0)
        lines = scrub(self._log.read().decode(errors="replace"), self._uri).strip().splitlines()
        errors = [line for line in lines if re.match(r"[\w.]*(Error|Exception):", line)]
        return UserError(f"MLflow's server {what}. {' '.join((errors or lines)[-1:])[:400]}")


def _require_free(port: int) -> None:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise UserError(
            f"Port {port} cannot be used: {cause}. Choose another with --port."
        ) from None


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
