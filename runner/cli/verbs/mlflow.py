"""The `sync` and `ui` verbs, which work on an MLflow store and measure nothing."""

import re
from argparse import Namespace
from contextlib import closing

from runner import dispatch
from runner.cli.arguments import folder_and_overrides
from runner.cli.display.terminal import Terminal
from runner.config.overrides import parse_overrides
from runner.errors import UserError
from runner.invocation import command
from runner.tracking import sqlite_file
from runner.tracking import uri as uris
from runner.tracking.passwords import redact
from runner.tracking.target import Logged
from runner.tracking.ui import ports
from runner.units import counted


def sync(options: Namespace) -> int:
    terminal = Terminal()
    logged = dispatch.sync(*folder_and_overrides("sync", options.words), terminal.notice)
    if logged.upload_error:
        terminal.notice(logged.upload_error)
    terminal.say(f"Logged {counted(logged.added, 'new run')}.")
    show_link(terminal, logged)
    return 0


def show_link(terminal: Terminal, logged: Logged) -> None:
    """Print how many runs were logged, and how to open them in MLflow's UI."""
    runs = f"{counted(logged.runs, 'run')} in experiment {logged.experiment}"
    terminal.say(f"{runs}, and {logged.series} series", "bold", "MLflow  ")
    if uris.is_server(logged.uri):
        terminal.say(f"        {uris.for_browser(logged.uri)}/{logged.page}")
        return
    if port := ports.serving_port(logged.uri):
        terminal.say(f"        {ports.address(port)}/{logged.page}")
        return
    port = ports.free_port()
    words = [] if port == ports.DEFAULT_PORT else ["--port", str(port)]
    if logged.uri != redact(uris.default()):
        words.append(f"tracking.uri={logged.uri}")
    terminal.say(f"        Start it with: {command('ui', *words)}")
    terminal.say(f"        Then open {ports.address(port)}/{logged.page}")


def ui(options: Namespace) -> int:
    """Serve MLflow's UI for a store until the user presses Ctrl-C."""
    # Every sweep imports this module for `show_link`, and needs no HTTP client.
    from runner.tracking.ui.server import Server, running_link

    overrides, port = parse_overrides(options.words), _port(options.port)
    uri = uris.absolute(overrides.pop("tracking.uri", None) or uris.default())
    if overrides:
        raise UserError(f"ui takes only tracking.uri= and --port, not {', '.join(overrides)}.")
    if uris.is_server(uri):
        raise UserError(f"{uris.for_browser(uri)} is a server already. Open it in a browser.")
    uris.require_password(uri)
    if (path := uris.sqlite_path(uri)) and not path.is_file():
        raise UserError(f"There is no MLflow store at {path}. Run a sweep, or pass tracking.uri=.")
    if path:
        sqlite_file.prepare(path)
    if uris.is_database_server(uri):
        from runner.tracking.database import require_reachable

        require_reachable(uri)
    terminal = Terminal()
    if (serving := ports.serving_port(uri)) and port in (None, serving):
        terminal.say("MLflow is already running for this store.")
        terminal.say(running_link(serving), "bold", "Open ")
    else:
        port = port or ports.DEFAULT_PORT
        with closing(Server(uri, port)) as server, ports.announced(uri, port):
            terminal.say("MLflow is starting. Ctrl-C stops it.")
            terminal.say(server.latest_link(), "bold", "Open ")
            server.wait()
    return 0


def _port(text: str | None) -> int | None:
    if text is None:
        return None
    if not re.fullmatch("[0-9]{1,5}", text) or not 0 < int(text) < 2**16:
        raise UserError(f"--port {text} is not a port. Give a number from 1 to 65535.")
    return int(text)
