"""Sweeps through submitit's local launcher and through joblib. `test_slurm.py` has a real Slurm."""

import os
import signal
import socket

import psutil
import pytest
from hydra.core.config_store import ConfigStore
from kit import wait_for
from nodes import asked, is_gone, measured, shard_sizes, without_device, write_gated_kernel

from runner.cluster.job_folder import JobFolder, MeasureSpec
from runner.cluster.partition import partition
from runner.cluster.run import require_no_tasks
from runner.cluster.task import run_task
from runner.config.launcher import LauncherKind
from runner.devices import nominal
from runner.errors import UserError
from runner.plan.request import Request
from runner.sweep.resume import changed_launcher
from runner.sweep.scheduler import PendingPoints

SLURM = "hydra/launcher=submitit_slurm"


@pytest.mark.slow
def test_submitit_survives_a_requeue_and_a_kill_with_no_device_and_keeps_no_password(cli, tmp_path):
    # One task has the sizes 8 and 24, the other 16 and 32. Each gets a signal at its second point.
    write_gated_kernel(tmp_path, 24, 32)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        uri = f"http://me:s3cret@127.0.0.1:{closed.getsockname()[1]}"
        env = without_device(tmp_path) | {"MLFLOW_TRACKING_URI": uri}
        process = cli.start(
            *cli.quick(),
            "kernel=twice.yaml",
            "size=8,16,24,32",
            "tracking=mlflow",
            "hydra/launcher=submitit_local",
            "hydra.launcher.timeout_min=100",
            f"tracking.uri={uri}",
            "hydra.output_subdir=dump",
            env=env,
        )
        signalled = {}
        for number in (signal.SIGKILL, signal.SIGUSR2):  # SIGUSR2 makes submitit requeue.
            size, pid, *_ = wait_for(
                lambda: next(
                    (a for a in asked(tmp_path) if a[0] > 16 and a[0] not in signalled), None
                )
            )
            task = psutil.Process(pid)
            assert "s3cret" not in str(task.environ())
            os.kill(pid, number)
            wait_for(lambda task=task: is_gone(task))
            (tmp_path / f"hold-{size}").unlink()
            signalled[size] = number
        text, _ = process.communicate(timeout=120)
    killed, _ = signalled
    assert process.returncode == 1, text
    assert "1 task ended early, with 1 point to go" in text
    shards = shard_sizes(tmp_path / "sweep")
    assert measured(tmp_path / "sweep") == sorted({8, 16, 24, 32} - {killed})
    assert sorted(name[-1] for name in shards) == ["0", "0", "1"]  # The last digit is the attempt.

    files = [path for path in (tmp_path / "sweep").rglob("*") if path.is_file()]
    assert {".pkl", ".jsonl"} <= {path.suffix for path in files}
    assert any(path.name == "overrides.yaml" for path in files)
    assert [path for path in files if b"s3cret" in path.read_bytes()] == []
    assert "s3cret" not in text


def test_joblib_times_one_point_at_a_time_stops_at_ctrl_c_and_resumes(cli, tmp_path):
    write_gated_kernel(tmp_path, 24, 32)
    process = cli.start(
        *cli.quick(),
        "kernel=twice.yaml",
        "size=8,16,24,32",
        "hydra/launcher=joblib",
        "hydra.launcher.n_jobs=2",
    )
    wait_for(lambda: len(asked(tmp_path)) == 2)
    job_folder = JobFolder(tmp_path / "sweep/launches/0")
    wait_for(lambda: len(list(job_folder.running_tasks())) == 2)
    started = psutil.Process(process.pid).children(recursive=True)
    workers = [one for one in started if "runner.devices.selection:create_worker" in one.cmdline()]
    assert [worker.ppid() for worker in workers] == [asked(tmp_path)[0][1]]
    process.send_signal(signal.SIGINT)
    text, _ = process.communicate(timeout=60)
    assert (process.returncode, "The tasks are stopped" in text) == (130, True), text
    wait_for(lambda: all(map(is_gone, started)), 10)
    assert len(asked(tmp_path)) == 2  # The other task never got the device.

    for size in (24, 32):
        (tmp_path / f"hold-{size}").unlink()
    done = cli("resume", "sweep", "tasks=1")
    assert (done.status, "1 task in joblib" in done.text) == (0, True), done.text
    assert measured(done.folder) == [8, 16, 24, 32]
    assert done.results.device_id.nunique() == 1
    assert set(done.results.host) == {socket.gethostname()}


def partitioned(*overrides):
    request = Request([SLURM, "device=gpu", *overrides])
    plan = request.plan(lambda selector: [nominal.DEVICES[selector]])
    return plan, partition(PendingPoints(plan, []), request.launcher).tasks


def test_tasks_have_equal_work_and_every_point_once():
    plan, tasks = partitioned("kernel=matmul", "size=range(8,20000,499),30000", "tasks=4")
    sizes = [point.shape[0] for point in plan.points("gpu")]
    assert sorted(sum((positions for _, positions in tasks), ())) == list(range(len(sizes)))
    flops = [sum(sizes[position] ** 3 for position in positions) for _, positions in tasks]
    assert max(flops) < 1.15 * min(flops)
    counts = sorted(len(positions) for _, positions in tasks)
    assert counts[-1] > 1.5 * counts[0]  # The largest size is a quarter of all the work.


def test_tasks_follow_the_launchers_limit_and_each_device_gets_some():
    _, tasks = partitioned(
        "kernel=saxpy", "size=range(1,99)", "device=gpu,cpu", "hydra.launcher.array_parallelism=6"
    )
    assert sorted(selector for selector, _ in tasks) == ["cpu"] * 3 + ["gpu"] * 3
    assert len(partitioned("kernel=matmul", "size=pow2:1k:32k")[1]) == 2  # A third would not help.


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["hydra.launcher.partition=a"], "needs a launcher"),
        (["tasks=4"], "needs a launcher"),
        ([SLURM, "tasks=0"], "from 1"),
        ([SLURM, "hydra.launcher.partiton=a"], "Did you mean 'partition'"),
        ([SLURM, "hydra.launcher.timeout_min=soon"], "timeout_min"),
        ([SLURM, "hydra.launcher.nodes=2"], "copies of each task"),
    ],
)
def test_bad_launcher_settings_are_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        Request(overrides)


def test_a_missing_plugin_names_its_package(monkeypatch):
    Request([])  # Hydra has now found its plugins.
    monkeypatch.delitem(ConfigStore.instance().repo["hydra"]["launcher"], "submitit_slurm.yaml")
    with pytest.raises(UserError, match="pip install hydra-submitit-launcher"):
        Request([SLURM])


def test_resume_keeps_the_launchers_settings_unless_it_changes_the_launcher():
    first = Request([SLURM, "hydra.launcher.partition=a,b", "tasks=3"]).launcher
    again = changed_launcher(first, {"hydra.launcher.gres": "gpu:1"})
    assert (again.backend, again.tasks) == (LauncherKind.SLURM, 3)
    assert again.overrides == first.overrides | {"hydra.launcher.gres": "gpu:1"}
    other = changed_launcher(first, {"hydra/launcher": "joblib"})
    assert other.overrides == {"hydra/launcher": "joblib"}
    assert changed_launcher(first, {"hydra/launcher": "basic"}) is None


def test_resume_is_refused_while_tasks_run_and_disables_queued_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    job_folder = JobFolder(tmp_path / "launches/0")
    job_folder.path.mkdir(parents=True)
    job_folder.write_spec(1, MeasureSpec("cpu", (0,), 60, None))
    with job_folder.lock(0, print), pytest.raises(UserError, match="in use by task 0"):
        require_no_tasks(job_folder.sweep)
    assert job_folder.has_specs()
    require_no_tasks(job_folder.sweep)
    # If the task still had its spec, it would write an error status, since there is no sweep here.
    run_task(job_folder, 1)
    assert job_folder.count_statuses() == 0
