"""What the benchmarks share: run a sweep as a user does, and report figures against targets."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

import runner

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


def command(folder: Path, *overrides: str) -> list[str]:
    """A sweep that keeps its results, and its MLflow store, in `folder`."""
    places = [f"out={folder / 'sweep'}", f"tracking.uri=sqlite:///{folder / 'mlflow.db'}"]
    return [sys.executable, "-m", "runner", *places, *overrides]


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def sweep(*overrides: str) -> pd.DataFrame:
    with scratch() as folder:
        arguments = command(folder, "tracking=none", *overrides)
        subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)
        return runner.load(folder / "sweep")


def report(what: str, measured: str, target: str = "", met: bool | None = None) -> None:
    verdict = "" if met is None else f"  [target {target}: {'met' if met else 'MISSED'}]"
    print(f"{what}: {measured}{verdict}", flush=True)
