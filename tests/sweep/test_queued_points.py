"""A GPU's worker has its next point before it finishes this one. Faults must still hit only one.

These sweeps run on the CPU, which the scheduler is made to treat like a GPU.
"""

import os

import psutil
import pytest
from kit import ENDLESS, OUT_OF_BOUNDS, RIGHT, wait_for, write_kernel

import runner

LIKE_A_GPU = """
import sys
if "runner.process.child_main" not in sys.orig_argv:
    from runner.sweep import batches, scheduler
    scheduler.needs_quiet_host = lambda *_: False
    batches.SLOW_BUILD_S = float("inf")  # No build then makes the sweep pause for builders.
"""
# With this after LIKE_A_GPU, every build counts as slow, and a file gets the builders' progress.
NOTE_BUILDS = """
    import pathlib
    from runner.cli.display.progress import ProgressDisplay
    batches.SLOW_BUILD_S, noted = 0, pathlib.Path("building")
    ProgressDisplay.building = lambda _, done, total: noted.write_text(f"{done} of {total}")
"""


@pytest.fixture
def like_a_gpu(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(LIKE_A_GPU)
    return {"PYTHONPATH": f"{tmp_path / 'site'}{os.pathsep}{os.environ['PYTHONPATH']}"}


def test_each_fault_fails_only_its_own_point(cli, tmp_path, like_a_gpu):
    faults = f"if (n == 16) {OUT_OF_BOUNDS} if (n == 40) {ENDLESS} if (n == 56) y[n + i] = 0;"
    write_kernel(tmp_path, f"{faults} {RIGHT}")
    done = cli.sweep("kernel=twice.yaml", "size=range(8,65,8)", "timeout=3s", env=like_a_gpu)
    failed = {16: "crashed", 40: "timed_out", 56: "wrong_output"}
    found = sorted(zip(done.results["size"], done.results.status, strict=True))
    assert found == [(n, failed.get(n, "ok")) for n in range(8, 65, 8)]


def test_the_worker_goes_on_without_the_parent_and_a_suspended_point_is_repeated(
    cli, tmp_path, like_a_gpu, gated
):
    """The order is 8, 16 and 12. Nothing is queued behind a sweep's first point."""
    process = cli.start(*cli.quick(), gated, "size=8,12,16", env=like_a_gpu)
    wait_for((tmp_path / "began16").exists)
    parent = psutil.Process(process.pid)
    (worker,) = parent.children()
    for one in (parent, worker):
        one.suspend()
    wait_for(lambda: parent.status() == worker.status() == psutil.STATUS_STOPPED)
    (tmp_path / "go").touch()
    worker.resume()
    wait_for((tmp_path / "began12").exists)
    parent.resume()
    assert "suspended during twice n=16, so that is measured again" in process.stdout.read()
    results = runner.load(tmp_path / "sweep")
    assert (process.wait(), list(results["size"]), set(results.status)) == (0, [8, 16, 12], {"ok"})


def test_a_sweep_measures_each_point_once_around_a_batch_of_builds(cli, tmp_path, like_a_gpu):
    """PoCL caches its builds, as NVIDIA's driver does. One of these builds fails."""
    write_kernel(tmp_path, f"\n#if K == 3\n#error\n#endif\n{RIGHT}", params={"K": [1]})
    (tmp_path / "site/sitecustomize.py").write_text(LIKE_A_GPU + NOTE_BUILDS)
    words = "kernel=twice.yaml", "device=Portable", "size=8,16", "params.K=1,2,3,4"
    done = cli.sweep(*words, env=like_a_gpu | {"OPENCL_RUNNER_BUILDERS": "2"})
    assert (tmp_path / "building").read_text() == "3 of 3"
    rows = done.results.groupby("params.K")
    assert list(rows.status.agg(list)) == [[s, s] for s in ("ok", "ok", "build_failed", "ok")]
    assert list(rows.build_s.nunique()) == [1, 1, 0, 1]
