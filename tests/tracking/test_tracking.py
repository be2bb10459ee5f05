"""Test the MLflow mirror with real stores, and with a real server on this machine."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import suppress
from subprocess import PIPE, STDOUT

import pandas as pd
import pytest
from kit import PASSWORD, RIGHT, ROOT, assert_no_password, wait_for, write_kernel

import runner
from runner.results.columns import NUMBERS


@pytest.fixture(scope="module")
def connect(_environment):
    from mlflow import MlflowClient

    return MlflowClient


def point_runs(client):
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    return client.search_runs(experiments, "tags.kind = 'point'", max_results=5000)


def assert_mirrored(client, *folders):
    frame = pd.concat(map(runner.load, folders))
    runs = point_runs(client)
    logged = sorted((run.data.params["point_id"], int(run.data.params["round"])) for run in runs)
    assert logged == sorted(zip(frame.point_id, frame["round"], strict=True))
    assert "RUNNING" not in {run.info.status for run in runs}


def test_each_result_is_one_run_with_its_provenance(cli, tmp_path, store, connect):
    write_kernel(tmp_path, f"if (n != 16) {RIGHT}", constraints="n != 24", params={"P": 3})
    for command in (["init"], ["add", "twice.*"], ["commit", "-m", "Add a kernel"]):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *identity, *command], cwd=tmp_path, check=True, capture_output=True)
    done = cli.sweep("kernel=twice.yaml", "size=8,16,24", "tracking=mlflow")
    assert re.search(r"Then open http://127\.0\.0\.1:50\d\d/#/experiments/", done.text)
    client = connect(store)
    runs = {int(run.data.metrics["size"]): run for run in point_runs(client)}
    assert {n: run.info.status for n, run in runs.items()} == {
        8: "FINISHED",
        16: "FAILED",
        24: "KILLED",
    }
    assert client.get_experiment(runs[8].info.experiment_id).name == "twice"

    row, ok = done.results.iloc[0], runs[8].data
    numbers = {name: row[name] for name in NUMBERS if pd.notna(row[name])}
    assert {name: ok.metrics[name] for name in numbers} == pytest.approx(numbers)
    assert (ok.params["params.P"], ok.params["local_size"]) == ("3", "8")
    assert (ok.tags["status"], ok.tags["verified"], ok.tags["device"]) == ("ok", "true", row.device)
    assert (
        ok.tags["findings"] == ",".join(row.findings) if row.findings else "findings" not in ok.tags
    )
    assert len(ok.tags["git_commit"]) == 40
    assert {"sweep", "driver", "source_hash", "version.pyopencl"} <= ok.tags.keys()
    assert not {"gflops", "gbps", "time_s"} & runs[16].data.metrics.keys()
    assert "16 of 16" in runs[16].data.tags["reason"]


def test_sync_completes_unfinished_runs_and_avoids_a_deleted_experiment(
    cli, tmp_path, store, connect
):
    old = shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "old")
    assert cli("sync", "old").status == 0
    client = connect(store)
    first, second, *_ = point_runs(client)
    client.update_run(first.info.run_id, status="RUNNING")
    client.delete_run(second.info.run_id)
    assert "Logged 2 new runs" in cli("sync", "old").text
    assert_mirrored(client, old)
    client.delete_experiment(first.info.experiment_id)
    assert "saxpy (2)" in cli("sync", "old").text
    assert_mirrored(client, old)


def test_two_sweeps_started_together_on_a_new_store(cli, tmp_path, connect):
    processes = []
    for name in "ab":
        # Separate lock folders let the two sweeps run at the same time, as if on different devices.
        (tmp_path / f"locks-{name}").mkdir()
        locks = {"OPENCL_RUNNER_LOCKS": str(tmp_path / f"locks-{name}")}
        processes.append(cli.start(*cli.quick(name), "size=8,16", "tracking=mlflow", env=locks))
    texts = [process.communicate(timeout=200)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    assert "Cannot log" not in "".join(texts)
    assert_mirrored(connect(f"sqlite:///{tmp_path}/mlflow.db"), tmp_path / "a", tmp_path / "b")


class Server:
    """A local MLflow server that a test can start and kill. The `server` fixture owns it."""

    def __init__(self, folder, store):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.uri = f"http://127.0.0.1:{self.port}"
        self.folder = folder
        self.store = store
        self.process = None

    def start(self):
        program = [sys.executable, "-m", "mlflow", "server", "--workers", "1"]
        address = ["--host", "127.0.0.1", "--port", str(self.port)]
        self.process = subprocess.Popen(
            [*program, *address, "--backend-store-uri", self.store],
            cwd=self.folder,
            env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        wait_for(self.answers, 180)

    def answers(self):
        # The first request that reads the store is slow. A sweep's time limit must not include it.
        address = f"{self.uri}/api/2.0/mlflow/experiments/search?max_results=1"
        with suppress(OSError), urllib.request.urlopen(address, timeout=120):
            return True
        return False

    def kill(self):
        if self.process and self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


@pytest.fixture
def server(tmp_path, store):
    made = Server(tmp_path, store)
    yield made
    made.kill()


# This runs a sweep that logs after every 8 results, and not after every 200.
LOGGING_EARLY = """
import runpy, runner.sweep.mirror_client as client
client.PAUSE_EVERY_RESULTS = 8
runpy.run_module("runner", run_name="__main__")
"""
# The ninth point waits, so the sweep cannot end before the server has died.
WAITING_REFERENCE = """
import os, time
sizes = set()
def twice(x):
    sizes.add(len(x))
    while len(sizes) == 9 and not os.path.exists({signal!r}):
        time.sleep(0.05)
    return {{"y": 2 * x}}
"""


@pytest.mark.slow
def test_a_server_that_is_down_or_dies_gives_only_one_warning(
    cli, tmp_path, server, connect, monkeypatch
):
    killed = tmp_path / "killed"
    (tmp_path / "waiting.py").write_text(WAITING_REFERENCE.format(signal=str(killed)))
    write_kernel(tmp_path, reference="waiting.py:twice")
    secret = server.uri.replace("//", f"//me:{PASSWORD}@")
    down = cli.sweep("kernel=twice.yaml", "tracking=mlflow", f"tracking.uri={secret}", out="down")
    assert (down.status, down.text.count("Cannot log to MLflow")) == (0, 1)

    server.start()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", secret)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")  # The first sweep has waited.
    synced = cli("sync", "down")
    assert (synced.status, f" {server.uri}/#/experiments/" in synced.text) == (0, True)
    assert_mirrored(connect(server.uri), down.folder)
    assert list(tmp_path.glob("mlartifacts/**/config.yaml"))

    midway = [*cli.quick("midway"), "kernel=twice.yaml", "size=range(1,10)", "tracking=mlflow"]
    command = [sys.executable, "-c", LOGGING_EARLY, *midway]
    process = subprocess.Popen(command, cwd=tmp_path, stdout=PIPE, stderr=STDOUT, text=True)
    cli.started.append(process)
    wait_for(lambda: len(point_runs(connect(server.uri))) > 1)
    server.kill()
    killed.touch()
    text, _ = process.communicate(timeout=120)
    assert (process.returncode, text.count("Cannot log to MLflow")) == (0, 1)
    refused = cli("sync", "midway")
    assert refused.status == 2

    # The server's own database holds what it had logged when it died.
    assert cli("resume", "midway", f"tracking.uri={server.store}").status == 0
    assert_mirrored(connect(server.store), down.folder, tmp_path / "midway")
    assert_no_password(tmp_path, down.text, synced.text, text, refused.text)
