"""The timing modes, their breakdown, the clock and the ceilings."""

import os
import statistics
import time
from dataclasses import replace

import pytest
from kit import Lab, load_manifest, point, write_kernel

from runner.backends.opencl import context as queue
from runner.backends.opencl.instruments import Instruments
from runner.backends.opencl.probes import Probes
from runner.backends.opencl.program import Kernel
from runner.measure import ceilings
from runner.measure.buffers import PointBuffers
from runner.measure.timing.event_clock import Clock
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


@pytest.fixture
def commands(monkeypatch):
    """A letter for each command on the point's data: Poison, Restore, Flush, Up, Launch, Down."""
    seen = []

    def spy(owner, name, letter, only=lambda _: True):
        original = getattr(owner, name)

        def recorded(self, *arguments):
            seen.append(letter if only(self) else "")
            return original(self, *arguments)

        monkeypatch.setattr(owner, name, recorded)

    for name in ("poison", "restore", "upload", "download"):
        spy(PointBuffers, name, name[0].upper())
    spy(Instruments, "flush", "F")
    spy(Kernel, "launch", "L", lambda kernel: kernel.name == "twice")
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
def test_what_a_sample_is(lab, commands, at, after_verification):
    manifest = load_manifest(write_kernel(lab.folder))
    point_runner = lab.point_runner(manifest)
    point_runner.measure(point(manifest, 8, iterations=3, **at), 0)
    commands.clear()
    point_runner.measure(point(manifest, 1000, iterations=3, **at), 0)
    assert "".join(commands).startswith("PULD" + after_verification)


def test_a_fixed_count_under_six_has_no_interval(lab):
    result = lab.measure(at={"iterations": 5})
    assert (len(result.samples_s), result.time_ci_low_s, result.time_ci_high_s) == (5, None, None)


def test_the_driver_can_choose_the_work_group(any_lab):
    result = any_lab.measure(n=1001, at={"local_size": "driver"})
    assert (result.status, result.local_size, result.work_items) == ("ok", "driver", 1001)


def test_inputs_follow_the_seed_and_not_the_order(lab):
    (lab.folder / "host.py").write_text("def tell(x):\n    return str(x[-3:])\n")
    manifest = load_manifest(write_kernel(lab.folder, check="host.py:tell"))

    def data(seed, *sizes):
        point_runner = lab.point_runner(manifest, seed=seed)
        return [point_runner.measure(point(manifest, n), 0).result.reason for n in sizes][-1]

    assert data(0, 300_000) == data(0, 10, 300_000) == data(0, 900_000, 300_000) != data(1, 300_000)


@pytest.mark.parametrize(
    ("factor", "symptom"),
    [(0, "gives zeros"), (-1, "runs backwards"), (42, "disagrees"), (1 / 42, "disagrees")],
)
def test_a_faulty_event_clock(tmp_path, monkeypatch, factor, symptom):
    true_s = queue.elapsed_s
    monkeypatch.setattr(queue, "elapsed_s", lambda event: factor * true_s(event))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    lab = Lab(Lab.open("cpu"), tmp_path)
    result = lab.measure()
    assert result.status == "implausible"
    assert symptom in result.reason
    assert "timing=wall" in result.reason
    wall = lab.measure(at={"timing": Timing.WALL})
    assert (wall.status, wall.kernel_s, wall.time_s > 0) == ("ok", None, True)


def test_a_right_clock_is_trusted_on_a_device_that_others_use(lab, monkeypatch):
    spin = Instruments.spin
    monkeypatch.setattr(Instruments, "spin", lambda *call: (time.sleep(0.02), spin(*call))[1])
    assert Clock(lab.session.queue, lab.session.instruments).fault is None


def test_a_clock_that_fails_after_its_calibration(lab, monkeypatch):
    assert lab.measure().status == "ok"
    monkeypatch.setattr(queue, "elapsed_s", lambda event: 0.0)
    assert lab.measure().status == "implausible"


def test_ceilings_are_cached_and_only_ever_raised(lab, monkeypatch):
    measured = ceilings.CeilingCache(lab.session).ceilings
    assert min(measured.float_gflops, measured.memory_gbps, measured.h2d_gbps) > 0
    monkeypatch.setattr(Probes, "gflops", lambda *_: 1e-3)
    keeper = ceilings.CeilingCache(lab.session)
    keeper.probe_again("float")
    assert keeper.ceilings == measured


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
    manifest = load_manifest(write_kernel(lab.folder))
    point_runner = lab.point_runner(manifest)
    point_runner.keeper.ceilings = replace(point_runner.keeper.ceilings, float_gflops=1e-6)
    result = point_runner.measure(point(manifest, 1000), 0).result
    assert result.status == "ok"
    assert result.peak_gflops > 1e-6


def test_a_removed_loop_never_inflates_a_rate(any_lab):
    fields = {"params": {"R": 1000}, "repeats": "R", "flops": "n * R", "n": 200_000}
    removed = any_lab.measure("float v = x[i]; for (int r = 0; r < R; r++) y[i] = 2 * v;", **fields)
    assert (removed.repeats_removed, removed.flops) == (True, 200_000)
    body = "float v = x[i]; for (int r = 0; r < R; r++) v = v * one + (one - 1); y[i] = 2 * v;"
    args = {"one": {"type": "float", "value": 1}}
    kept = any_lab.measure(body, args=args, extra=", float one", **fields)
    assert (kept.repeats_removed, kept.flops) == (False, 200_000_000)


def test_the_baseline_times_the_reference(lab):
    script = "import time\ndef slow(x):\n    time.sleep(0.01)\n    return {'y': 2 * x}\n"
    (lab.folder / "host.py").write_text(script)
    manifest = load_manifest(write_kernel(lab.folder, reference="host.py:slow"))
    assert lab.point_runner(manifest).measure(point(manifest, 8), 0).result.baseline_s is None
    assert (
        lab.point_runner(manifest, baseline=True).measure(point(manifest, 8), 0).result.baseline_s
        >= 0.01
    )
