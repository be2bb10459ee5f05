"""Fixtures. Tests use a real OpenCL device and real MLflow stores; with no device they fail."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import forked
import pytest
from hypothesis import settings
from kit import ROOT, Lab

import runner

settings.register_profile(
    "seeded", derandomize=True, max_examples=150, deadline=None, database=None
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


@pytest.fixture(scope="session", autouse=True)
def _environment(tmp_path_factory):
    """Keep each test process away from the user's cache, device locks and MLflow server."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        patch.delenv("MLFLOW_EXPERIMENT_NAME", raising=False)
        patch.delenv("FORCE_COLOR", raising=False)
        patch.setenv("XDG_CACHE_HOME", str(home))
        patch.setenv("OPENCL_RUNNER_LOCKS", str(home))
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        yield


@dataclass
class Finished:
    status: int
    text: str  # stdout, then stderr
    folder: Path

    @property
    def results(self):
        return runner.load(self.folder)


class Cli:
    """`python -m runner` in the test's own folder."""

    def __init__(self, cwd):
        self.cwd = cwd
        self.started = []

    def start(self, *arguments, env=None, **popen):
        process = subprocess.Popen(
            [sys.executable, "-m", "runner", *map(str, arguments)],
            cwd=self.cwd,
            env=os.environ | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **popen,
        )
        self.started.append(process)
        return process

    def __call__(self, *arguments, out="sweep", **options):
        """`options`, such as `env`, get a new interpreter, as everything from `start` does."""
        if options:
            process = self.start(*arguments, **options)
            text, _ = process.communicate(timeout=240)
            status = process.returncode
        else:
            status, text = forked.run(list(map(str, arguments)), self.cwd, timeout_s=240)
        assert "Traceback" not in text, text
        return Finished(status, text, self.cwd / out)

    def sweep(self, *overrides, out="sweep", **options):
        """A quick sweep on the CPU, with no MLflow. `overrides` can change any of that."""
        return self(*self.quick(out), *overrides, out=out, **options)

    @staticmethod
    def quick(out="sweep"):
        return [
            "device=cpu",
            "tracking=none",
            "iterations=2",
            "warmup=0",
            "cache=warm",
            f"out={out}",
        ]


@pytest.fixture
def cli(tmp_path):
    command = Cli(tmp_path)
    yield command
    for process in command.started:
        process.kill()
        process.wait()
        process.stdout.close()


@pytest.fixture(scope="session")
def empty_store(_environment, tmp_path_factory):
    """An MLflow database to copy. Creating one takes seconds, so the test processes share it."""
    from runner.tracking.store import create_database

    base = tmp_path_factory.getbasetemp()
    path = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "empty.db"
    create_database(path)
    return path


@pytest.fixture
def store(empty_store, tmp_path):
    """The URI of the default store in the test's folder, for tests that are not about its birth."""
    return f"sqlite:///{shutil.copy(empty_store, tmp_path / 'mlflow.db')}"


@pytest.fixture(scope="session")
def cpu_session(_environment):
    return Lab.open("cpu")


@pytest.fixture
def lab(cpu_session, tmp_path):
    return Lab(cpu_session, tmp_path)


@pytest.fixture(scope="session")
def gpu_session(_environment):
    return Lab.open("gpu")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def any_lab(request, tmp_path):
    """For tests that are safe on a GPU too: no endless kernels, no writes beyond the guards."""
    return Lab(request.getfixturevalue(f"{request.param}_session"), tmp_path)
