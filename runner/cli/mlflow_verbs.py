"""The verbs that deal with MLflow alone: `sync` and `ui`."""

import os
import shlex
import sys
from argparse import Namespace
from typing import NoReturn

from runner.cli.arguments import folder_and_overrides
from runner.cli.terminal import Terminal
from runner.errors import UserError
from runner.plan.overrides import parse_overrides
from runner.plan.settings import DEFAULT_URI
from runner.sweep import session
from runner.tracking import environment
from runner.tracking import uri as uris
from runner.tracking.target import Logged
from runner.units import counted

LOOPBACK = "127.0.0.1"


def sync(options: Namespace) -> int:
    logged = session.sync(*folder_and_overrides("sync", options.words))
    terminal = Terminal()
    terminal.say(f"Logged {counted(logged.added, 'new run')}.")
    show_link(terminal, logged)
    return 0


def show_link(terminal: Terminal, logged: Logged) -> None:
    terminal.say(
        f"{counted(logged.runs, 'run')} in experiment {logged.experiment}", "bold", "MLflow  "
    )
    if logged.uri.startswith("http"):
        terminal.say(f"        {logged.uri.rstrip('/')}{logged.page}")
        return
    command = ["python", "-m", "runner", "ui"]
    command += [] if logged.uri == uris.redact(_default_uri()) else [f"tracking.uri={logged.uri}"]
    terminal.say(f"        Start it with: {shlex.join(command)}")
    terminal.say(f"        Then open http://{LOOPBACK}:5000{logged.page}")


def ui(options: Namespace) -> NoReturn:
    overrides, port = parse_overrides(options.words), options.port or "5000"
    uri = uris.absolute(overrides.pop("tracking.uri", None) or _default_uri())
    if overrides:
        raise UserError(f"ui takes only tracking.uri= and --port, not {', '.join(overrides)}.")
    if uri.startswith("http"):
        raise UserError(f"{uris.redact(uri)} is a server already. Open it in a browser.")
    if (path := uris.sqlite_path(uri)) and not path.is_file():
        raise UserError(f"There is no MLflow store at {path}. Run a sweep, or pass tracking.uri=.")
    print(f"MLflow is starting at http://{LOOPBACK}:{port}. Ctrl-C stops it.", flush=True)
    environment.apply_defaults()
    os.environ["MLFLOW_BACKEND_STORE_URI"] = uri  # not an argument: any user can read those
    server = ["-m", "mlflow", "server", "--host", LOOPBACK, "--port", port]
    os.execv(sys.executable, [sys.executable, *server, "--workers", "1"])


def _default_uri() -> str:
    return uris.absolute(os.environ.get(uris.VARIABLE) or DEFAULT_URI)
