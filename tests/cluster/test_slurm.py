"""Sweeps through a real Slurm. `make test-slurm` starts one, and runs these tests against it."""

import re
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest
from kit import wait_for
from nodes import asked, measured, shard_sizes, without_device, write_gated_kernel

pytestmark = pytest.mark.slurm

SIZES = [8, 16, 24, 32, 40, 48]
SLURM = ("hydra/launcher=submitit_slurm", "hydra.launcher.partition=bench")


def slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def submit(cli, *overrides, **options):
    """Start a sweep on Slurm. Return the submitter's process, and the id of its job."""
    sizes = f"size={','.join(map(str, SIZES))}"
    process = cli.start(*cli.quick(), "kernel=twice.yaml", sizes, *SLURM, *overrides, **options)
    found = (re.search(r"Slurm job (\d+)", line) for line in process.stdout)
    return process, next(filter(None, found))[1]


def held_task(folder, size):
    return wait_for(lambda: next((row[2] for row in asked(folder) if row[0] == size), None))


def point_runs(folder):
    if not (folder / "mlflow.db").exists():
        return 0
    with closing(sqlite3.connect(folder / "mlflow.db")) as store:
        query = "SELECT count(*) FROM tags WHERE key = 'kind' AND value = 'point'"
        return store.execute(query).fetchone()[0]


@pytest.fixture(autouse=True)
def _empty_queue():
    yield
    for job in slurm("squeue", "--noheader", "--format=%F").split():
        slurm("scancel", job)
    wait_for(lambda: not slurm("squeue", "--noheader"))


def test_a_cancelled_task_is_resumed_through_the_cluster(cli, tmp_path):
    write_gated_kernel(tmp_path, 32)  # Size 32 is the second of its task's two points.
    env = without_device(tmp_path)
    settings = ("gres=token:1", "timeout_min=30", "array_parallelism=2")
    process, job = submit(
        cli, "tasks=3", "tracking=mlflow", *(f"hydra.launcher.{one}" for one in settings), env=env
    )
    task = f"{job}_{held_task(tmp_path, 32)}"
    shown = slurm("scontrol", "show", "job", task)
    assert all(fact in shown for fact in ("Partition=bench", "TimeLimit=00:30:00", "token:1"))
    wait_for(lambda: point_runs(tmp_path))  # The submitter logs while the tasks run.
    slurm("scancel", task)
    text, _ = process.communicate(timeout=120)
    assert (process.returncode, "1 task ended early, with 1 point to go" in text) == (1, True), text
    assert measured(tmp_path / "sweep") == [size for size in SIZES if size != 32]
    (script,) = (tmp_path / "sweep").rglob("*_submission.sh")
    assert "--array=0-2%2" in script.read_text()

    (tmp_path / "hold-32").unlink()
    done = cli("resume", "sweep", env=env)
    assert (done.status, "1 task in Slurm job" in done.text) == (0, True), done.text
    assert measured(tmp_path / "sweep") == sorted(done.results["size"]) == SIZES
    assert "6 runs in experiment twice, and 1 series" in done.text
    assert point_runs(tmp_path) == 6
    assert {"node0", "node1", "node2"} <= set(done.results.host)


def test_a_requeued_task_continues_where_it_stopped(cli, tmp_path):
    write_gated_kernel(tmp_path, 24)
    process, job = submit(cli, "tasks=2")
    task = f"{job}_{held_task(tmp_path, 24)}"
    slurm("scontrol", "requeue", task)
    wait_for(lambda: slurm("squeue", "--noheader", "--format=%T", f"--jobs={task}") == "PENDING\n")
    (tmp_path / "hold-24").unlink()
    text, _ = process.communicate(timeout=200)
    assert (process.returncode, measured(tmp_path / "sweep")) == (0, SIZES), text
    assert len(shard_sizes(tmp_path / "sweep")) == 3


def test_ctrl_c_cancels_the_array(cli, tmp_path):
    write_gated_kernel(tmp_path, 24)
    process, job = submit(cli, "tasks=3", "hydra.launcher.array_parallelism=1")
    held_task(tmp_path, 24)
    process.send_signal(signal.SIGINT)
    text, _ = process.communicate(timeout=60)
    assert (process.returncode, f"Slurm job {job} is cancelled" in text) == (130, True), text
    wait_for(lambda: not slurm("squeue", "--noheader"), 20)
    (tmp_path / "hold-24").unlink()
    done = cli("resume", "sweep", "hydra/launcher=basic")
    assert (done.status, measured(tmp_path / "sweep"), done.results.device_id.nunique()) == (
        0,
        SIZES,
        1,
    )


def test_tasks_outlive_a_killed_submitter_and_resume_waits_for_them(cli, tmp_path):
    write_gated_kernel(tmp_path, 24)
    process, job = submit(cli, "tasks=2")
    held_task(tmp_path, 24)
    process.kill()
    process.wait()
    early = cli("resume", "sweep")
    assert (early.status, f"scancel {job}" in early.text) == (2, True), early.text
    (tmp_path / "hold-24").unlink()
    wait_for(lambda: not slurm("squeue", "--noheader"))
    done = cli("resume", "sweep")
    assert (done.status, measured(tmp_path / "sweep"), "Launch" in done.text) == (0, SIZES, False)


def test_a_first_job_lists_the_devices_and_different_nodes_get_different_device_ids(cli, tmp_path):
    write_gated_kernel(tmp_path)
    odd_tasks_get_one_core = "if ((SLURM_ARRAY_TASK_ID % 2)); then taskset -p 1 $$; fi\n"
    (tmp_path / "node.sh").write_text(odd_tasks_get_one_core)
    done = cli.sweep(
        "kernel=twice.yaml",
        "size=8,16",
        "device=all",
        "tasks=99",
        *SLURM,
        "hydra.launcher.use_srun=false",
        "hydra.launcher.setup=['source node.sh']",
        env=without_device(tmp_path),
    )
    assert (done.status, "a first job asks a node" in done.text) == (0, True), done.text
    assert done.results.device_id.is_unique
    assert set(done.results.groupby("device").size()) == {2}
    assert not list(tmp_path.glob(".survey-*"))
