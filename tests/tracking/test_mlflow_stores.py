"""Test MLflow stores that are busy, damaged, edited by hand, on a network disk, or moved."""

import csv
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs

import psutil
import pytest
from kit import GPU, ROOT, write_kernel
from sweeps import append, measured, rounds, write_sweep

from runner.errors import UserError
from runner.plan.request import Request
from runner.plan.stored import read_stored
from runner.process.watchdog import Watchdog
from runner.results.folder import SweepFolder
from runner.sweep import mirror_client, resume
from runner.sweep.folder import create_folder
from runner.sweep.mirror_client import MirrorClient
from runner.sweep.progress import ProgressListener
from runner.tracking import sqlite_file
from runner.tracking.edits import NAME, NOTE, NOTE_HASH, keeping_edits
from runner.tracking.target import Target


@pytest.fixture
def folder(tmp_path):
    return write_sweep(tmp_path / "sweep", [measured(1000), measured(2000)])


@pytest.fixture
def mirror(monkeypatch):
    """Return a function that mirrors a folder in this process and returns an MLflow client."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    from mlflow import MlflowClient

    from runner.tracking.mirror import Mirror

    def finish(folder, uri, experiment="matmul"):
        assert not Mirror(Watchdog()).finish(folder, Target(uri, experiment)).upload_error
        return MlflowClient(uri)

    return finish


def runs_of(client, kind):
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    return client.search_runs(experiments, f"tags.kind = '{kind}'")


def test_a_mirror_that_is_told_to_stop_is_reported_with_the_sync_command(folder, store):
    notices, listener = [], ProgressListener()
    listener.notice = notices.append
    with closing(MirrorClient(folder, Target(store, "other"), listener)) as link:
        link._start_logging()
        link.wait_until_idle()
        link._child.interrupt()
        link.finish()
    (notice,) = notices
    assert not link.is_complete
    assert "stopped by a signal, after 2 runs" in notice
    assert f"sync {folder.path} tracking.uri={store} tracking.experiment=other`" in notice


def test_a_mirror_that_is_logging_the_last_results_still_begins_the_summary(
    folder, store, monkeypatch
):
    """It then works on the series while the parent reads the results and writes the report."""
    monkeypatch.setattr(mirror_client, "LAST_RESULTS_S", 60)
    with closing(MirrorClient(folder, Target(store, "last"), ProgressListener())) as link:
        link._start_logging()
        link.wait_until_idle()
        link._start_logging()
        link.begin_summary()
        link.wait_until_idle()
    assert link.logged.series == 1


def test_a_busy_server_is_asked_again_and_one_that_stays_busy_is_given_up():
    statuses = [429, 200, 503, 200, 503, 503, 503, 200]

    class Busy(BaseHTTPRequestHandler):
        def do_GET(self):
            body = json.dumps({"experiment": {"experiment_id": "1", "name": "found"}}).encode()
            self.send_response(statuses.pop(0))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    script = (
        "import sys, runner.tracking.mirror, runner.tracking.store as store\n"
        "client = store.open_store(sys.argv[1])\n"
        "for _ in range(3): print(client.get_experiment_by_name('x').name)"
    )
    environment = {name: value for name, value in os.environ.items() if "MLFLOW_HTTP" not in name}
    with HTTPServer(("127.0.0.1", 0), Busy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = [sys.executable, "-c", script, f"http://127.0.0.1:{server.server_port}"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        server.shutdown()
    assert (done.stdout.split(), statuses) == (["found", "found"], [200]), done.stderr


def test_a_run_that_a_retry_created_twice_is_removed(folder, store, mirror):
    client = mirror(folder, store)
    for kind in ("point", "sweep"):
        run = runs_of(client, kind)[0]
        client.create_run(run.info.experiment_id, tags=run.data.tags)
    mirror(folder, store)
    statuses = [run.info.status for kind in ("point", "sweep") for run in runs_of(client, kind)]
    assert statuses == ["FINISHED"] * 3


def test_the_experiment_comes_from_the_key_then_the_variable_then_the_name(monkeypatch):
    def experiment(*words):
        return Request(["kernel=saxpy", *words]).plan(lambda _: [GPU]).settings.tracking_experiment

    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "team")
    assert (experiment(), experiment("tracking.experiment=mine")) == ("team", "mine")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "")
    assert experiment() == "saxpy"


def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path, folder, mirror):
    path = tmp_path / "mlflow.db"
    path.write_text("my notes\n" * 100)
    with pytest.raises(UserError, match=r"file is not a database\. Move it away"):
        mirror(folder, f"sqlite:///{path}")
    assert path.read_text() == "my notes\n" * 100


def test_a_folder_as_the_store_works_or_is_refused_with_advice(cli, folder):
    """Older MLflow versions accept a folder as the store. Newer ones refuse it."""
    from mlflow import environment_variables

    done = cli("sync", "sweep", "tracking.uri=./mlruns")
    if hasattr(environment_variables, "MLFLOW_ALLOW_FILE_STORE"):
        assert (done.status, " ... " in done.text) == (2, False)
        assert "`sync`, tracking.uri=sqlite:///mlflow.db. To keep the folder" in done.text
    else:
        assert "2 runs in experiment matmul" in done.text


def test_what_users_edit_is_kept_and_the_rest_follows_the_results(folder, store, mirror):
    client = mirror(folder, store)
    append(folder, [measured(3000)])
    mirror(folder, store)
    assert "Results: 3 ok" in runs_of(client, "sweep")[0].data.tags[NOTE]
    mine = {NOTE: "Mine", NAME: "My name", "mlflow.runColor": "#123456", "owner": "me"}
    for kind in ("sweep", "series"):
        for name, value in mine.items():
            client.set_tag(runs_of(client, kind)[0].info.run_id, name, value)
    experiment = client.get_experiment_by_name("matmul").experiment_id
    client.set_experiment_tag(experiment, NOTE, "Mine")
    client.set_experiment_tag(experiment, NOTE_HASH, "that of an earlier wording")
    for size in (4000, 5000):
        append(folder, [measured(size)])
        mirror(folder, store)
        (sweep,), (series,) = runs_of(client, "sweep"), runs_of(client, "series")
        assert mine.items() <= sweep.data.tags.items() & series.data.tags.items()
        assert (series.info.run_name, series.data.params["sizes"][-4:]) == ("My name", str(size))
    assert client.get_experiment(experiment).tags[NOTE] == "Mine"


def test_series_runs_follow_the_journal(tmp_path, store, mirror):
    def curve(run, metric):
        return {m.step: m.value for m in client.get_metric_history(run.info.run_id, metric)}

    def series_runs():
        return sorted(runs_of(client, "series"), key=lambda run: run.info.run_name)

    naive = [measured(n, variant="naive", verified=False, shape=(n, 8, 8)) for n in (1000, 2000)]
    results = [*rounds([1], 1000), *rounds([4], 2000), *naive]
    folder = write_sweep(tmp_path / "sweep", results, id="it's odd")
    (folder.path / "sources" / "link").symlink_to(tmp_path / "mlflow.db")
    # This file blocks the artifact folder. The runs must be logged all the same.
    (tmp_path / "mlartifacts").touch()
    with pytest.raises(AssertionError, match="Not a directory"):
        mirror(folder, store)
    (tmp_path / "mlartifacts").unlink()
    client = mirror(folder, store)
    slow, tiled = series_runs()
    assert slow.info.run_name.startswith("matmul naive 16x16 (unverified) · ")
    assert curve(tiled, "gflops") == {1000: 2, 2000: 4}

    # More rounds change a median. A second shape with the same first dimension splits a series.
    more = measured(1000, variant="naive", shape=(1000, 4, 4))
    append(folder, [*rounds([1, 2, 8], 1000)[1:], more])
    mirror(folder, store)
    narrow, wide, tiled = before = series_runs()
    assert narrow.info.run_name.startswith("matmul naive 16x16 nx4x4")
    assert list(curve(wide, "h2d_s")) == [1000, 2000]
    assert curve(tiled, "gflops") == {1000: 1, 2000: 4}
    address = re.search(
        r"\[Points by size\]\(#/experiments/(\d+)/runs\?(\S+)\)", wide.data.tags[NOTE]
    )
    points = client.search_runs([address[1]], parse_qs(address[2])["searchFilter"][0])
    assert sorted(run.data.params["shape"] for run in points) == ["1000x8x8", "2000x8x8"]

    # Leave one run as a killed mirror would. The next sync must complete it.
    client.delete_tag(narrow.info.run_id, "runner.seal")
    client.update_run(narrow.info.run_id, status="RUNNING")
    mirror(folder, store)
    assert [run.to_dictionary() for run in series_runs()] == [r.to_dictionary() for r in before]

    (files,) = tmp_path.glob("mlartifacts/*/artifacts")
    assert {str(path.relative_to(files)) for path in files.rglob("*") if path.is_file()} == {
        "config.yaml",
        "sweep.json",
        "results.csv",
        "sources/matmul/naive.cl",
        "sources/matmul/naive.cl.txt",
    }
    table = list(csv.DictReader((files / "results.csv").read_text().splitlines()))
    assert (len(table), json.loads(table[0]["samples_s"])) == (7, [1] * 6)


def test_the_points_of_a_running_sweep_already_lead_to_their_source(folder, store, mirror):
    from mlflow import MlflowClient

    from runner.tracking.mirror import Mirror

    Mirror(Watchdog()).catch_up(folder, Target(store, "matmul"))
    client = MlflowClient(store)
    (running,) = runs_of(client, "sweep")
    source = f"{running.info.run_id}/artifacts/sources/matmul/naive.cl.txt"
    assert source in runs_of(client, "point")[0].data.tags[NOTE]
    assert (folder.path.parent / "mlartifacts" / source).is_file()
    (finished,) = runs_of(mirror(folder, store), "sweep")
    assert (running.info.status, finished.info.status) == ("RUNNING", "FINISHED")
    assert finished.info.run_id == running.info.run_id


def everything_in(path):
    """Return all rows of a SQLite store, and the time at which each artifact was written."""
    with closing(sqlite3.connect(path)) as database:
        rows = [line for line in database.iterdump() if line.startswith("INSERT")]
    return rows, {file: file.stat().st_mtime_ns for file in path.parent.glob("mlartifacts/**/*")}


def test_sync_updates_the_runs_of_the_release_in_place_and_then_changes_nothing(tmp_path, mirror):
    from mlflow import MlflowClient

    shutil.copytree(ROOT / "tests/fixtures/format-1-project", tmp_path, dirs_exist_ok=True)
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        database.executescript((tmp_path / "mlflow.sql").read_text())
    uri, folder = f"sqlite:///{tmp_path}/mlflow.db", SweepFolder(tmp_path / "results/old")
    client, kinds = MlflowClient(uri), ("point", "series", "sweep")
    before = [run for kind in kinds for run in runs_of(client, kind)]
    for run in before:
        client.set_tag(run.info.run_id, "reviewed", "yes")

    mirror(folder, uri, "twice")
    after = [run for kind in kinds for run in runs_of(client, kind)]
    for old, new in zip(before, after, strict=True):
        assert (new.info.run_id, new.data.tags["reviewed"]) == (old.info.run_id, "yes")
        assert old.data.params.items() <= new.data.params.items()
        assert old.data.metrics.items() <= new.data.metrics.items()
        assert old.data.tags.keys() <= new.data.tags.keys()
        assert new.data.tags[NOTE] != old.data.tags[NOTE]
    point, series, _ = after
    assert f"rerun {folder.path} size=64" in point.data.tags[NOTE]
    assert point.data.tags["series"] == series.data.tags["series"]
    assert series.info.run_name.startswith("twice 8 iterations=6 · Dec 2")
    assert list(tmp_path.glob("mlartifacts/*/artifacts/sources/twice/twice.cl.txt"))
    assert "one measured point" in client.get_experiment_by_name("twice").tags[NOTE]

    synced = everything_in(tmp_path / "mlflow.db")
    mirror(folder, uri, "twice")
    assert everything_in(tmp_path / "mlflow.db") == synced


BEST = (
    "Best is matmul tiled 16x16 n=64: 2.00 GFLOPS in 262 µs (unverified), with the kernel at 3% "
    "of the compute ceiling."
)
FAILURE = "**crashed**: matmul tiled 16x16 n=3000\n\n````\nIt broke.\n```\n````"
RESULTS = "Results: 1 ok, 1 crashed. The report is among the artifacts."


@pytest.mark.parametrize(
    "released",
    [
        "",
        "- **noisy**: The median is known to ±9%. Close other programs.",
        f"[Report](#/page) · {BEST}\n\n{FAILURE}\n\n"
        "The step is the size, and a value is the median over rounds.",
        f"- {BEST} That is 1.50× the slowest at this size, matmul naive 8x8.\n\n{RESULTS}",
        f"```\nAn answer\nin two lines\n```\n\n{RESULTS}\n\n{FAILURE}",
    ],
)
def test_edits_are_detected_in_the_descriptions_of_the_release(released):
    wanted = {NOTE: f"New\n\n```\nAn answer\nin two lines\n```\n\n{RESULTS}\n\n{FAILURE}"}
    assert keeping_edits(wanted, {NOTE: released})[NOTE] == wanted[NOTE]
    edits = {"Mine", f"- Mine\n{released}", f"{released}\n\nMine"}
    edits |= {released.replace("ceiling.", "ceiling. Mine."), released.replace("two", "my two")}
    for edited in edits - {released}:
        assert keeping_edits(wanted, {NOTE: edited})[NOTE] == edited


@pytest.mark.parametrize(("file_system", "mode"), [("ext4", "wal"), ("nfs4", "delete")])
def test_the_write_ahead_log_is_for_local_disks_only(tmp_path, monkeypatch, file_system, mode):
    mounts = [("/", "xfs"), (tmp_path, "autofs"), (tmp_path, file_system), (f"{tmp_path}2", "xfs")]
    described = [SimpleNamespace(mountpoint=str(place), fstype=kind) for place, kind in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: described)
    path = tmp_path / "mlflow.db"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode=WAL")  # Release 0.1.0 turned on WAL in every store.
    sqlite_file.prepare(path)
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == (mode,)


@pytest.mark.parametrize(("released", "logged_before"), [(True, True), (False, False)])
def test_a_renamed_project_keeps_its_kernels_its_store_and_its_artifacts(
    tmp_path, empty_store, mirror, monkeypatch, released, logged_before
):
    old, new = tmp_path / "old name", tmp_path / "new name"
    write_kernel(old / "kernels")
    (old / "answer.py").write_text("def answer(): return 'yes'\n")
    (old / "study.yaml").write_text("kernel: kernels/twice.yaml\nanswer: answer.py:answer\n")
    monkeypatch.chdir(old)
    uri = f"sqlite:///{old}/mlflow.db"
    words = ["experiment=study.yaml", f"kernel.source={old}/kernels/twice.cl", "out=results/a"]
    request = Request([*words, f"tracking.uri={uri}"])
    made = create_folder(request.plan(lambda _: [GPU]), request.config, "", {"auto": GPU})
    append(made, [measured(1000)])
    if released:
        description = json.loads((made.path / "sweep.json").read_text())
        del description["plan"]["folder"]
        (made.path / "sweep.json").write_text(json.dumps(description))
    if logged_before:
        (old / "mlflow.db").write_bytes(empty_store.read_bytes())
        subprocess.run([sys.executable, "-m", "runner", "sync", made.path], check=True)
    monkeypatch.chdir(tmp_path)
    old.rename(new)

    folder, notices = SweepFolder(Path("new name/results/a")), []
    plan = read_stored(folder.describe().plan).restored(folder.path, notices.append)
    assert plan.manifests["twice"].path == new / "kernels/twice.yaml"
    assert plan.answers == (f"{new}/answer.py:answer",)
    settings = resume.with_moved_store(plan.settings, {}, folder, notices.append)
    assert (settings.tracking_uri, len(notices)) == (f"sqlite:///{new}/mlflow.db", 1)
    if logged_before:
        append(folder, [measured(2000)])
        assert len(runs_of(mirror(folder, settings.tracking_uri, "study"), "point")) == 2
        (table,) = new.glob("mlartifacts/*/artifacts/results.csv")
        assert len(table.read_text().splitlines()) == 3
    assert not old.exists()
