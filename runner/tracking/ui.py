"""Start MLflow's web UI for the `ui` verb, and build the addresses of pages in that UI."""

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
from runner.tracking.passwords import scrub
from runner.tracking.target import set_mlflow_defaults

LOOPBACK = "127.0.0.1"
START_S = 120.0

# MLflow's server starts further processes. This shell script runs the server, and kills the whole
# process group when the server stops or when the script's standard input closes. That input is a
# pipe from our process, so it closes even if we are killed.
_GUARD = '("$@" </dev/null; kill -KILL 0) & read -r _; kill -KILL 0'

# Without this query parameter, MLflow's UI opens on its page for generative AI.
_CLASSIC = {"workflowType": "machine_learning"}


class Server:
    """An MLflow server that listens only on this machine. The `ui` verb owns it.

    The server stops when `close` is called, or when our process ends.
    """

    def __init__(self, uri: str, port: int) -> None:
        _require_free(port)
        self._uri, self._port = uri, port
        self.address = f"http://{LOOPBACK}:{port}"
        set_mlflow_defaults()
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (open until close)
        server = ["-P", "-m", "mlflow", "server", "--host", LOOPBACK, "--port", str(port)]
        self._process = subprocess.Popen(
            ["sh", "-c", _GUARD, "sh", sys.executable, *server, "--workers", "1"],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            # The URI may contain a password, and other users can read a process's arguments. So it
            # is passed in the environment.
            env=os.environ | {"MLFLOW_BACKEND_STORE_URI": uri},
            start_new_session=True,
        )

    def latest_page(self) -> str:
        """Wait for the server to start, and return the address of the latest sweep's page.

        That is the page with the sweep's charts, or its table of points if it has no series runs
        yet.
        """
        deadline = time.monotonic() + START_S
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError, HTTPException):
                return self._latest_page()
            time.sleep(0.2)
        raise self._failure("did not start")

    def wait(self) -> NoReturn:
        """Block while the server runs. Raises UserError if the server stops by itself."""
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
        page = table_page if tags.get("kind") == "point" else charts_page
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
        """Build an error that quotes the last exception in the server's log."""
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


def table_page(experiment_id: str, sweep: str) -> str:
    """Return the address of the page that lists one sweep's runs."""
    query = _CLASSIC | {"searchFilter": f"tags.sweep = '{sweep}'"}
    return f"/#/experiments/{experiment_id}/runs?{urlencode(query, quote_via=quote)}"


def charts_page(experiment_id: str, sweep: str) -> str:
    """Return the address of the page that charts the metrics of one sweep's runs."""
    return f"{table_page(experiment_id, sweep)}&compareRunsMode=CHART"


def report_link(experiment_id: str, run_id: str) -> str:
    """Return the relative address of a run's report.html, for a link in a run's description."""
    query = urlencode(_CLASSIC)
    return f"#/experiments/{experiment_id}/runs/{run_id}/artifacts/report.html?{query}"
