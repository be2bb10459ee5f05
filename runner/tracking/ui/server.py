"""Start MLflow's web UI for the `ui` verb, and ask it for the latest sweep."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, NoReturn

from runner.errors import UserError
from runner.tracking.passwords import scrub
from runner.tracking.target import set_mlflow_defaults
from runner.tracking.ui import pages, ports, web_app

START_S = 120.0

# MLflow's server starts further processes. This shell script runs the server, and kills the whole
# process group when the server stops or when the script's standard input closes. That input is a
# pipe from our process, so it closes even if we are killed.
_GUARD = '("$@" </dev/null; kill -KILL 0) & read -r _; kill -KILL 0'

_APP = "opencl-runner"  # The name of `web_app` among MLflow's application plugins.


class Server:
    """An MLflow server that listens only on this machine. The `ui` verb owns it.

    The server stops when `close` is called, or when our process ends.
    """

    def __init__(self, uri: str, port: int) -> None:
        if cause := ports.why_unusable(port):
            raise UserError(f"Port {port} cannot be used: {cause}. Choose another with --port.")
        self._uri, self._port = uri, port
        set_mlflow_defaults()
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (open until close)
        self._plugin = tempfile.TemporaryDirectory(prefix="opencl-runner-")
        _write_plugin(Path(self._plugin.name))
        python_path = os.pathsep.join(filter(None, [self._plugin.name, os.getenv("PYTHONPATH")]))
        server = ["-P", "-m", "mlflow", "server", "--host", ports.LOOPBACK, "--port", str(port)]
        server += ["--workers", "1", "--app-name", _APP]
        self._process = subprocess.Popen(
            ["sh", "-c", _GUARD, "sh", sys.executable, *server],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            # The URI may contain a password, and other users can read a process's arguments. So it
            # is passed in the environment.
            env=os.environ | {"MLFLOW_BACKEND_STORE_URI": uri, "PYTHONPATH": python_path},
            start_new_session=True,
        )

    def latest_link(self) -> str:
        """Wait for the server to start, and return the link to the latest sweep."""
        deadline = time.monotonic() + START_S
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                return _latest_link(self._port)
            except _Refused as error:
                raise self._failure(f"cannot read the store ({error})") from None
            except (OSError, HTTPException):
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
        self._plugin.cleanup()

    def _failure(self, what: str) -> UserError:
        """Build an error that quotes the last exception in the server's log."""
        self._log.seek(0)
        lines = scrub(self._log.read().decode(errors="replace"), self._uri).strip().splitlines()
        errors = [line for line in lines if re.match(r"[\w.]*(Error|Exception):", line)]
        return UserError(f"MLflow's server {what}. {' '.join((errors or lines)[-1:])[:400]}")


class _Refused(HTTPException):
    """The server answered a request with an error."""


def running_link(port: int) -> str:
    """Return the link to the latest sweep on the server that another `ui` has started."""
    try:
        return _latest_link(port)
    except (OSError, HTTPException):  # That server may still be starting.
        return ports.address(port)


def _latest_link(port: int) -> str:
    """Ask the server on this port for the latest sweep, and return the link to its charts.

    The link leads to the sweep's points if it is still running, and to its sweep run if it has no
    figures. Raises OSError or HTTPException if the server gives no answer.
    """
    root = f"{ports.address(port)}/"
    ids = [found["experiment_id"] for found in _search(port, "experiments", max_results=1000)]

    def latest(*conditions: str) -> Any:
        order = {"order_by": ["attributes.start_time DESC"], "max_results": 1}
        runs = _search(port, "runs", experiment_ids=ids, filter=" and ".join(conditions), **order)
        return runs[0] if runs else None

    if not (run := latest("tags.sweep != ''")):
        return root
    sweep = pages.of_sweep(_values(run, "tags")["sweep"])
    if _values(run, "tags").get("kind") == "point":
        return root + pages.table_page(run["info"]["experiment_id"], [sweep], "", pages.COLUMNS)
    drawn = sweep, "tags.kind = 'series'", pages.HAS_FIGURES
    curve = latest(*drawn, "params.sizes LIKE '% to %'")
    if series := curve or latest(*drawn):
        step = _values(curve, "tags").get("step", "size") if curve else None
        charts = pages.Charts(pages.rate_metric(_values(series, "metrics")), step)
        return root + pages.charts_page(series["info"]["experiment_id"], [sweep], charts)
    info = (latest(sweep, "tags.kind = 'sweep'") or run)["info"]
    return root + pages.run_page(info["experiment_id"], info["run_id"])


def _values(run: Any, part: str) -> dict[str, Any]:
    """Return the "tags" or the "metrics" of a run that the REST API returned."""
    return {item["key"]: item.get("value") for item in run["data"].get(part, [])}


def _search(port: int, what: str, **request: object) -> Any:
    with closing(HTTPConnection(ports.LOOPBACK, port, timeout=START_S)) as connection:
        path, headers = f"/api/2.0/mlflow/{what}/search", {"Content-Type": "application/json"}
        connection.request("POST", path, json.dumps(request), headers)
        response = connection.getresponse()
        if response.status != 200:
            raise _Refused(f"HTTP {response.status}")
        return json.load(response).get(what, [])


def _write_plugin(folder: Path) -> None:
    """Make `folder` a place on Python's path in which MLflow finds `web_app`.

    MLflow looks for an application among the entry points of installed packages. The runner may be
    run from a checkout that is not installed, so the entry point is written here.
    """
    (folder / "runner").symlink_to(Path(__file__).resolve().parents[2])
    metadata = folder / "opencl_runner_ui-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: opencl-runner-ui\nVersion: 0\n")
    entry_point = f"{_APP} = {web_app.__name__}:{web_app.create_app.__name__}"
    (metadata / "entry_points.txt").write_text(f"[mlflow.app]\n{entry_point}\n")
