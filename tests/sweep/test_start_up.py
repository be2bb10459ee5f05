"""The processes that start early must not run beside samples, or miss the user's settings."""

import os
import time

import psutil
import pytest
from kit import write_kernel

from runner import UserError, dispatch
from runner.devices import selection
from runner.plan.request import Request
from runner.sweep.progress import ProgressListener


def children(factory):
    return [child for child in psutil.Process().children() if factory in " ".join(child.cmdline())]


class Witness(ProgressListener):
    """Notes the state of the mirror at each point, and what is done when the results are shown."""

    def __init__(self):
        self.states = []

    def measuring(self, point):
        (mirror,) = children("mirror_client:")
        deadline = time.monotonic() + 5  # A signal takes a moment to arrive.
        while mirror.status() != psutil.STATUS_STOPPED and time.monotonic() < deadline:
            time.sleep(0.01)
        self.states.append(mirror.status())

    def diagnosed(self, plan, folder, diagnosed):
        self.shown = len(diagnosed), (folder.path / "report.html").exists()


def test_the_mirror_is_suspended_during_a_cpus_points_and_then_logs_them(
    cli, tmp_path, store, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_kernel(tmp_path)
    tracking = ["tracking=mlflow", f"tracking.uri={store}"]
    request, witness = (
        Request([*cli.quick(), "kernel=twice.yaml", "size=8,9", *tracking]),
        Witness(),
    )
    outcome = dispatch.start(request, "", witness)
    assert witness.states == [psutil.STATUS_STOPPED] * 2
    assert witness.shown == (2, False)
    assert outcome.logged.runs == 2
    assert not children("mirror_client:")


def test_nothing_starts_early_while_another_sweep_has_the_cpu():
    other = selection.DeviceLocks("another sweep", print)
    other.acquire({"cpu": "the CPU"})
    try:
        with selection.early_worker(), dispatch._head_start(Request(["kernel=saxpy"])):
            assert not children("create_worker") + children("mirror_client:")
    finally:
        other.release_except(())
    with selection.early_worker():
        assert len(children("create_worker")) == 1
    assert not children("create_worker")


def test_an_early_worker_is_replaced_if_the_environment_has_changed(monkeypatch):
    with selection.early_worker(), selection.DeviceFinder(print, "a test") as finder:
        monkeypatch.setenv("SET_BY_HYDRA", "1")
        assert finder.listed
        (worker,) = children("create_worker")
        assert worker.environ()["SET_BY_HYDRA"] == os.environ["SET_BY_HYDRA"]


def test_a_missing_folder_for_the_locks_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENCL_RUNNER_LOCKS", str(tmp_path / "gone"))
    with selection.early_worker(), pytest.raises(UserError, match="OPENCL_RUNNER_LOCKS names"):
        selection.DeviceFinder(print, "a test").find("cpu")
