"""The timing modes, their breakdown, the clock and the ceilings."""

import os
import re
import statistics
import time
from dataclasses import replace

import pytest
from kit import load_manifest, point
from threadpoolctl import threadpool_info, threadpool_limits

from runner.measure import ceilings
from runner.measure.buffers import PointBuffers
from runner.measure.timing import event_clock
from runner.measure.timing.baseline import Baseline
from runner.measure.timing.event_clock import EventClock
from runner.results.columns import BREAKDOWN
from runner.results.point import Timing


@pytest.mark.parametrize("timing", Timing)
@pytest.mark.parametrize(("cache", "memory"), [("cold", "pinned"), ("warm", "pageable")])
def test_every_mode_fills_the_whole_breakdown(any_lab, timing, cache, memory):
    at = {"timing": timing, "cache": cache, "host_memory": memory}
    result = any_lab.measure(n=100_000, at=at | {"iterations": "auto", "warmup": "auto"})
    assert all(getattr(result, name) > 0 for name in BREAKDOWN), result
    assert len(result.samples_s) >= 6
    assert result.time_s == statistics.median(result.samples_s)
    assert result.time_min_s <= result.time_ci_low_s <= result.time_s <= result.time_ci_high_s
    assert (
        result.time_s == result.kernel_s if timing == "kernel" else result.time_s > result.kernel_s
    )
    assert (result.time_s == result.total_s) == (timing == "system")
    assert (result.flops, result.bytes) == (100_000, 800_000)


def spy_on_launches(lab, monkeypatch, note):
    """Call `note` each time that the user's kernel is enqueued."""
    build = lab.session.compiler.build

    def build_with_spy(workload):
        executable = build(workload)
        bind = executable.bind

        def bind_with_spy(*arguments):
            launch = bind(*arguments)
            return replace(launch, enqueue=lambda: note() or launch.enqueue())

        executable.bind = bind_with_spy
        return executable

    monkeypatch.setattr(lab.session.compiler, "build", build_with_spy)


def spy(monkeypatch, owner, name, note):
    """Call `note` with the same arguments before each call of the method `name`."""
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: note(*arguments) or original(*arguments))


@pytest.fixture
def commands(lab, monkeypatch):
    """A list that gets one letter for each command on the point's data.

    The letters stand for Poison, Restore, Flush, Upload, Launch and Download.
    """
    seen = []
    for name in ("poison", "restore", "upload", "download"):
        spy(monkeypatch, PointBuffers, name, lambda _, name=name: seen.append(name[0].upper()))
    spy(monkeypatch, lab.session.instruments, "flush", lambda: seen.append("F"))
    spy_on_launches(lab, monkeypatch, lambda: seen.append("L"))
    return seen


@pytest.mark.parametrize(
    ("at", "after_verification"),
    [
        ({"timing": Timing.KERNEL, "cache": "cold"}, "PRFL" * 3),
        ({"timing": Timing.WALL, "warmup": 2}, "PRL" * 5),
        ({"timing": Timing.SYSTEM, "cache": "cold"}, "PFULD" * 3),
        ({"timing": Timing.AMORTIZED, "cache": "cold"}, "PFULLLD" * 6),
    ],
)
def test_each_timing_mode_issues_its_commands_in_order(lab, commands, at, after_verification):
    manifest = load_manifest(lab.write())
    point_runner = lab.point_runner(manifest)
    point_runner.measure(point(manifest, 8, iterations=3, **at), 0)
    commands.clear()
    point_runner.measure(point(manifest, 1000, iterations=3, **at), 0)
    assert "".join(commands).startswith("PULD" + after_verification)


def test_a_kernel_sample_waits_in_the_queue_behind_a_spinning_kernel(lab, commands, monkeypatch):
    """On an idle queue, the launch's event would include the host's latency."""
    manifest = load_manifest(lab.write())
    point_runner = lab.point_runner(manifest)
    point_runner.measure(point(manifest, 8, cache="cold"), 0)
    instruments, lengths = lab.session.instruments, []
    hold = "close_gate" if lab.source.backend == "cuda" else "spin"  # A gate spins until it opens.
    spy(monkeypatch, instruments, hold, lambda _: commands.append("S"))
    spy(monkeypatch, instruments, hold, lengths.append)
    spy(monkeypatch, lab.session.queue, "wait", lambda: commands.append("W"))
    commands.clear()
    point_runner.measure(point(manifest, 1000, iterations=3, cache="cold"), 0)
    # The Spin comes after the Flush and just before the Launch, with no Wait between those two.
    assert len(re.findall("PRFW?SL", "".join(commands))) == 3
    assert len(lengths) == 3
    assert min(lengths) > 0


def blas_threads():
    return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")


@pytest.mark.parametrize(("quiet_host", "in_launches"), [(True, 1), (False, 2)])
def test_blas_keeps_to_one_thread_on_a_quiet_host_except_for_the_baseline(
    lab, monkeypatch, quiet_host, in_launches
):
    """Idle BLAS threads spin for a while, and would take cores from a timed launch."""
    launches, baselines = set(), set()
    with threadpool_limits(limits=2, user_api="blas"):
        lab = lab.reopened()
        spy_on_launches(lab, monkeypatch, lambda: launches.add(blas_threads()))
        spy(monkeypatch, Baseline, "samples_s", lambda *_: baselines.add(blas_threads()))
        manifest = load_manifest(lab.write())
        point_runner = lab.point_runner(manifest, quiet_host=quiet_host, baseline=True)
        for size in (8, 16):
            assert point_runner.measure(point(manifest, size), 0).result.status == "ok"
    assert (launches, baselines) == ({in_launches}, {2})


def test_a_fixed_count_under_six_has_no_interval(lab):
    result = lab.measure(at={"iterations": 5})
    assert (len(result.samples_s), result.time_ci_low_s, result.time_ci_high_s) == (5, None, None)


def test_inputs_follow_the_seed_and_not_the_order(lab):
    (lab.folder / "host.py").write_text("def tell(x):\n    return str(x[-3:])\n")
    manifest = load_manifest(lab.write(check="host.py:tell"))

    def data(seed, *sizes):
        point_runner = lab.point_runner(manifest, seed=seed)
        return [point_runner.measure(point(manifest, n), 0).result.reason for n in sizes][-1]

    assert data(0, 300_000) == data(0, 10, 300_000) == data(0, 900_000, 300_000) != data(1, 300_000)


@pytest.mark.parametrize(
    ("factor", "symptom"),
    [(0, "gives zeros"), (-1, "runs backwards"), (42, "disagrees"), (1 / 42, "disagrees")],
)
def test_a_faulty_event_clock_is_refused_and_wall_timing_still_works(
    lab, tmp_path, monkeypatch, factor, symptom
):
    lab = lab.reopened()
    true_s = lab.session.queue.elapsed_s
    monkeypatch.setattr(event_clock, "LONGEST_S", 0.01)  # No length would make it agree.
    monkeypatch.setattr(lab.session.queue, "elapsed_s", lambda event: factor * true_s(event))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    result = lab.measure()
    assert result.status == "implausible"
    assert symptom in result.reason
    assert "timing=wall" in result.reason
    wall = lab.measure(at={"timing": Timing.WALL})
    assert (wall.status, wall.kernel_s, wall.time_s > 0) == ("ok", None, True)


def test_a_correct_clock_is_trusted_on_a_busy_device(lab, monkeypatch):
    spy(monkeypatch, lab.session.instruments, "spin", lambda _: time.sleep(0.02))
    assert EventClock(lab.session.queue, lab.session.instruments).fault is None


def test_a_clock_that_fails_after_its_calibration_is_refused(lab, monkeypatch):
    assert lab.measure().status == "ok"
    monkeypatch.setattr(lab.session.queue, "elapsed_s", lambda event: 0.0)
    assert lab.measure().status == "implausible"


def test_ceilings_are_cached_and_only_ever_raised(lab, monkeypatch):
    measured = ceilings.CeilingCache(lab.session).ceilings
    assert min(measured.float_gflops, measured.memory_gbps, measured.h2d_gbps) > 0
    monkeypatch.setattr(lab.session.probes, "gflops", lambda *_: 1e-3)
    cache = ceilings.CeilingCache(lab.session)
    cache.probe_again("float")
    assert cache.ceilings == measured


def test_an_old_ceiling_is_probed_again_and_the_higher_one_kept(lab, tmp_path, monkeypatch):
    measured = ceilings.CeilingCache(lab.session).ceilings
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    busy = replace(measured, memory_gbps=1e-6, h2d_gbps=1e9)
    monkeypatch.setattr(ceilings.CeilingCache, "_probe_all", lambda _: busy)
    ceilings.CeilingCache(lab.session)
    monkeypatch.setattr(ceilings.CeilingCache, "_probe_all", lambda _: measured)
    assert ceilings.CeilingCache(lab.session).ceilings == busy
    os.utime(next(tmp_path.glob("*/ceilings-*.json")), (0, 0))
    assert ceilings.CeilingCache(lab.session).ceilings == replace(measured, h2d_gbps=1e9)


def test_a_verified_result_above_a_ceiling_has_it_probed_again(lab):
    manifest = load_manifest(lab.write())
    point_runner = lab.point_runner(manifest)
    point_runner.ceiling_cache.ceilings = replace(
        point_runner.ceiling_cache.ceilings, float_gflops=1e-6
    )
    result = point_runner.measure(point(manifest, 1000), 0).result
    assert result.status == "ok"
    assert result.peak_gflops > 1e-6


def test_a_removed_loop_never_inflates_a_rate(any_lab):
    n = any_lab.work_items(204_800)
    fields = {"params": {"R": 1000}, "repeats": "R", "flops": "n * R", "n": n}
    removed = any_lab.measure("float v = x[i]; for (int r = 0; r < R; r++) y[i] = 2 * v;", **fields)
    assert (removed.repeats_removed, removed.flops) == (True, n), removed.reason
    body = "float v = x[i]; for (int r = 0; r < R; r++) v = v * one + (one - 1); y[i] = 2 * v;"
    args = {"one": {"type": "float", "value": 1}}
    kept = any_lab.measure(body, args=args, **fields)
    assert (kept.repeats_removed, kept.flops) == (False, 1000 * n), kept.reason


def test_the_baseline_times_the_reference(lab):
    script = "import time\ndef slow(x):\n    time.sleep(0.01)\n    return {'y': 2 * x}\n"
    (lab.folder / "host.py").write_text(script)
    manifest = load_manifest(lab.write(reference="host.py:slow"))
    assert lab.point_runner(manifest).measure(point(manifest, 8), 0).result.baseline_s is None
    assert (
        lab.point_runner(manifest, baseline=True).measure(point(manifest, 8), 0).result.baseline_s
        >= 0.01
    )
