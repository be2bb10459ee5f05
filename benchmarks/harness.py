"""What the benchmarks share: run a sweep as a user does, and report figures against targets."""

import importlib.util
import os
import shlex
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path

import pandas as pd

import runner
from runner import UserError
from runner.devices.selection import DeviceFinder
from runner.results.device import Device

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

ROWS: list[tuple[str, str, str, str]] = []  # These are the rows reported so far.


class Unavailable(Exception):
    """This machine lacks a device or a peer."""


def command(folder: Path, *overrides: str) -> list[str]:
    """A sweep that keeps its results, and its MLflow store, in `folder`."""
    places = [f"out={folder / 'sweep'}"]
    if "tracking=none" not in overrides:
        places.append(f"tracking.uri=sqlite:///{folder / 'mlflow.db'}")
    return [sys.executable, "-m", "runner", *places, *overrides]


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def empty_caches(folder: Path) -> dict[str, str]:
    """Return environment variables that move the caches of builds and ceilings into `folder`."""
    names = ("CUDA_CACHE_PATH", "POCL_CACHE_DIR", "XDG_CACHE_HOME")
    return {name: str(folder / name.lower()) for name in names}


@contextmanager
def in_background(code: str) -> Iterator[None]:
    """Run Python code in another process. The block begins when that code has printed a line."""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        try:
            if not (process.stdout and process.stdout.readline()):
                raise RuntimeError("The process in the background did not start.")
            yield
        finally:
            process.kill()


@contextmanager
def busy_cpu(processes: int) -> Iterator[None]:
    """Keep this many other processes busy. Each ends by itself after an hour."""
    code = "import signal\nsignal.alarm(3600)\nprint(flush=True)\nwhile True: pass"
    with ExitStack() as stack:
        for _ in range(processes):
            stack.enter_context(in_background(code))
        yield


def sweep(*overrides: str) -> pd.DataFrame:
    with scratch() as folder:
        timed_s(command(folder, "tracking=none", *overrides))
        return runner.load(folder / "sweep")


def logged_points(folder: Path) -> int:
    """Count the finished point runs in the MLflow store of a `command`."""
    if not (folder / "mlflow.db").exists():
        return 0
    with closing(sqlite3.connect(folder / "mlflow.db")) as store:
        (runs,) = store.execute(
            "SELECT count(*) FROM runs JOIN tags USING (run_uuid) "
            "WHERE status = 'FINISHED' AND key = 'kind' AND value = 'point'"
        ).fetchone()
    return int(runs)


def timed_s(arguments: list[str]) -> float:
    """How long a command takes. Its output is shown only if it fails."""
    started = time.monotonic()
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{shlex.join(arguments)} failed:\n{done.stdout}{done.stderr}")
    return time.monotonic() - started


@cache
def device(kind: str) -> Device:
    """The device that `device=KIND` chooses."""
    with DeviceFinder(print, "a benchmark") as finder:
        try:
            return finder.find(kind)[0]
        except UserError:
            raise Unavailable(f"there is no working {kind.upper()}") from None


def require_module(name: str) -> None:
    if not importlib.util.find_spec(name):
        raise Unavailable(f"{name} is not installed")


@contextmanager
def if_available(what: str) -> Iterator[None]:
    try:
        yield
    except Unavailable as reason:
        report(what, f"not run: {reason}")


def report(what: str, measured: str, target: str = "", met: bool | None = None) -> None:
    verdict = "" if met is None else "met" if met else "MISSED"
    ROWS.append((what, measured, target, verdict))
    against_target = f"  [target {target}: {verdict}]" if verdict else ""
    print(f"{what}: {measured}{against_target}", flush=True)
