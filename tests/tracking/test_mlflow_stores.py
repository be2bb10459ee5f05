"""Test MLflow stores that are busy, damaged, edited by hand, on a network disk, or moved."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from kit import GPU, write_kernel
from sweeps import append, measured, unmeasured, write_sweep

from runner.analysis.findings.diagnosis import diagnose
from runner.errors import UserError
from runner.plan.request import Request
from runner.plan.stored import read_stored
from runner.process.watchdog import Watchdog
from runner.results.folder import SweepFolder
from runner.results.result import Status
from runner.sweep import resume
from runner.sweep.folder import create_folder
from runner.sweep.mirror_client import MirrorClient
from runner.sweep.progress import ProgressListener
from runner.tracking import sqlite_file
from runner.tracking.content import NOTE, keeping_edits, run_content
from runner.tracking.summaries import series_contents, sweep_content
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


def test_edited_descriptions_are_kept_and_the_others_follow_the_results(folder, store, mirror):
    client = mirror(folder, store)
    append(folder, [measured(3000)])
    mirror(folder, store)
    assert "Results: 3 ok" in runs_of(client, "sweep")[0].data.tags[NOTE]
    for kind in ("sweep", "series"):
        client.set_tag(runs_of(client, kind)[0].info.run_id, NOTE, f"My {kind}")
    for size in (4000, 5000):
        append(folder, [measured(size)])
        mirror(folder, store)
        notes = [runs_of(client, kind)[0].data.tags[NOTE] for kind in ("sweep", "series")]
        assert notes == ["My sweep", "My series"]


def test_edits_are_detected_in_descriptions_that_have_no_stored_hash(folder):
    append(folder, [unmeasured(Status.CRASHED, "It broke.\n```", 3000), measured(verified=False)])
    sweep = folder.describe()
    diagnosed = diagnose(folder.reader(), sweep)
    contents = [
        sweep_content(diagnosed, sweep, ""),
        sweep_content(diagnosed, sweep, "An answer\nin two lines"),
        *series_contents(diagnosed, sweep, "#/report"),
        *(run_content(result, findings, sweep, []) for result, findings in diagnosed),
    ]
    for content in contents:
        written = content.tags.get(NOTE, "")
        assert keeping_edits({NOTE: "new"}, {NOTE: written})[NOTE] == "new"
        for edited in ("Mine", f"Mine\n\n{written}", f"{written}\n\nMine"):
            assert keeping_edits({NOTE: "new"}, {NOTE: edited})[NOTE] == edited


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
