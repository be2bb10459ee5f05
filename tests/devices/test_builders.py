"""Tests of building the coming points in other processes."""

import math
import os
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from kit import GPU, Lab, load_manifest, point, result, wait_for, write_kernel
from scripted_builder import BUILD_S, builders, use_two_scripted_builders

from runner.devices import builder_pool
from runner.devices.builder import Builder
from runner.devices.builder_pool import (
    COUNT_VARIABLE,
    BuilderPool,
    BuildKey,
    NeededBuilds,
    affordable_builders,
)
from runner.devices.selection import DeviceFinder
from runner.devices.supervisor import Supervisor
from runner.errors import UserError
from runner.process.child import ChildProcess, DeadlineReached
from runner.results.device import usable_cores
from runner.results.point import Point
from runner.workload.outcome import RunningBuilders, WorkerOptions
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import build_workload


class Trials:
    """A pool of two scripted builders, for points that each need a build."""

    def __init__(self, folder, names, quiet_host, timeout_s):
        self.folder, self.notices = folder, []
        self.coming = [Point("k", None, (1,), params=(("K", name),)) for name in names]
        builds = {one: BuildKey("opencl", "k", "", one.params) for one in self.coming}
        needed = NeededBuilds({}, builds)
        self.pool = BuilderPool(needed, GPU, quiet_host, timeout_s, self.notices.append, {})

    def next(self, worker_s=0.01, until=math.inf):
        """Go through one trial, whose build takes the worker `worker_s`. Return its `build_s`."""
        self.pool.prepare(self.coming[:4], len(self.coming), until)
        return self.pool.amend(self.coming.pop(0), result(build_s=worker_s)).build_s

    def files(self, suffix):
        return {path.stem for path in self.folder.glob(f"*.{suffix}")}


@pytest.fixture
def trials(tmp_path, monkeypatch):
    use_two_scripted_builders(monkeypatch, tmp_path)
    made = []

    def make(*names, quiet_host=False, timeout_s=60):
        made.append(Trials(tmp_path, ["first", *names], quiet_host, timeout_s))
        assert made[-1].next(worker_s=6.0) == 6.0  # This slow build makes the builders worthwhile.
        assert not builders()
        return made[-1]

    yield make
    for one in made:
        one.pool.close()
    assert not builders()


def test_builds_go_on_beside_a_gpus_trials_until_the_budget_or_the_pool_ends(trials):
    search = trials("a", "hang")
    assert search.next() == BUILD_S
    wait_for(lambda: "hang" in search.files("begun"))
    with pytest.raises(DeadlineReached):
        search.next(until=time.monotonic() + 0.05)
    assert (search.files("built"), len(builders())) == ({"a"}, 2)


def test_the_pool_names_its_builders_and_counts_the_busy_ones(trials):
    search = trials("a", "hang")
    assert search.pool.running is None
    search.next()
    assert search.pool.running == RunningBuilders(frozenset(one.pid for one in builders()), 1)


def test_the_workers_blas_keeps_to_the_free_cores_for_that_point_only(tmp_path, monkeypatch):
    """Idle BLAS threads spin, and would starve the builders, which have a low priority."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    (tmp_path / "host.py").write_text(
        "from threadpoolctl import threadpool_info\n"
        "def judge(y):\n"
        "    pools = [one for one in threadpool_info() if one['user_api'] == 'blas']\n"
        "    return f\"{max(one['num_threads'] for one in pools)} threads\"\n"
    )
    manifest = load_manifest(write_kernel(tmp_path, check="host.py:judge"))
    options, reasons = WorkerOptions(0, 60, False, {}, quiet_host=False), []
    with DeviceFinder(print, "a test") as finder:
        device, manifests = finder.find("cpu")[0], {manifest.name: manifest}
        supervisor = Supervisor(finder.worker, device, manifests, options, None, print)
        try:
            for running in (RunningBuilders(frozenset(), usable_cores()), None):
                supervisor.builders = running
                reasons.append(supervisor.measure(point(manifest, 8), 0, math.inf).result.reason)
        finally:
            supervisor.stop()
    assert reasons == ["1 threads", "2 threads"]


def test_no_build_runs_beside_samples_that_need_a_quiet_host(trials):
    search = trials("a", "slow", "b", "c", "d", "e", quiet_host=True)
    for built in [{"a", "slow", "b", "c"}] * 4 + [{"a", "slow", "b", "c", "d", "e"}] * 2:
        assert search.next() == BUILD_S
        assert search.files("begun") == search.files("built") == built


def test_a_build_that_crashes_or_hangs_is_left_to_the_worker(trials):
    search = trials("crash", "hang", "a", timeout_s=0.4)
    assert [search.next() for _ in range(3)] == [0.01, 0.01, BUILD_S]
    assert search.notices == []


def test_the_builders_stop_if_the_worker_has_to_build_again(trials):
    search = trials(*"abcdefgh")
    for _ in range(8):
        search.next(worker_s=BUILD_S)
    (notice,) = search.notices
    assert "does not seem to cache" in notice
    assert "h" not in search.files("begun")


def test_the_search_goes_on_if_a_builder_cannot_open_the_device(trials, tmp_path):
    (tmp_path / "refuse").touch()
    search = trials("a", "b")
    assert [search.next(), search.next()] == [0.01, 0.01]
    (notice,) = search.notices
    assert "exclusive mode" in notice


@pytest.mark.parametrize(
    ("cores", "device_gib", "point_gib", "quiet_host", "count"),
    [
        (16, 80, 1, False, 14),
        (8, 80, 1, False, 6),
        (8, 80, 1, True, 8),
        (2, 80, 1, False, 0),
        (1, 80, 1, True, 0),
        (16, 8, 1, False, 2),
        (16, 80, 20, False, 0),
    ],
)
def test_builders_leave_cores_and_memory_to_the_trials(
    monkeypatch, cores, device_gib, point_gib, quiet_host, count
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))
    monkeypatch.setattr(builder_pool, "free_host_bytes", lambda: 2**37)
    device = replace(GPU, global_bytes=device_gib * 2**30)
    assert affordable_builders(device, point_gib * 2**30, quiet_host) == count


@pytest.mark.parametrize("text", ["many", "-1", "17"])
def test_a_bad_number_of_builders_is_refused(monkeypatch, text):
    monkeypatch.setenv(COUNT_VARIABLE, text)
    with pytest.raises(UserError, match="a number from 0 to 16"):
        builder_pool.requested_builders()


def test_the_worker_finds_a_real_builders_work_in_the_drivers_cache(tmp_path):
    """The typedef costs a second build, which the builder must compile and must not run."""
    code = """typedef float number;
    kernel void twice(int n, global number *x, global number *y) { y[0] = x[0] * K; }"""
    session = Lab.open("cpu", "Portable Computing Language")
    manifest = load_manifest(write_kernel(tmp_path, code=code, params={"K": [7919, "nonsense"]}))
    good, bad = (point(manifest, 8, params={"K": value}) for value in (7919, "nonsense"))

    def cached():
        return set(Path(os.environ["XDG_CACHE_HOME"]).glob("pocl/**/program.bc"))

    before = cached()
    with closing(ChildProcess(Builder)) as builder:
        manifests = {manifest.name: manifest}
        assert builder.remote.open(session.device, manifests, {"opencl"}) == {"opencl"}
        assert builder.remote.build(bad, 60) is None
        assert builder.remote.build(good, 60) > 0
    built = cached()
    session.compiler.build(build_workload(resolve_point(good, manifest, session.device)))
    assert (len(built - before), cached()) == (2, built)
