"""Shared fixtures. The tests use a real device and real MLflow stores, and fail with no device."""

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
        # The test processes are load for each other. tests/telemetry turns the sensors on again.
        patch.setenv("OPENCL_RUNNER_TELEMETRY", "off")
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        yield


@dataclass
class Finished:
    """A command that has ended: its exit status, its output and its sweep's folder."""

    status: int
    text: str  # Standard output and standard error are merged here.
    folder: Path

    @property
    def results(self):
        return runner.load(self.folder)


class Cli:
    """Runs `python -m runner` in the test's temporary folder."""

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
        """Run a command to its end.

        It normally runs in a fork of a preloaded process, which is quicker. With `options` for
        Popen, such as `env`, it runs in a new interpreter.
        """
        if options:
            process = self.start(*arguments, **options)
            text, _ = process.communicate(timeout=240)
            status = process.returncode
        else:
            status, text = forked.run(list(map(str, arguments)), self.cwd, timeout_s=240)
        assert "Traceback" not in text, text
        return Finished(status, text, self.cwd / out)

    def sweep(self, *overrides, out="sweep", **options):
        """Run a quick sweep on the CPU, with no MLflow. `overrides` can change those settings."""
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
    """The URI of a ready-made default store in the test's folder, which saves creating one."""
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
