"""Test the energy of a launch with a scripted counter, and `span_s`, on which it rests."""

import itertools
import math
import time
from threading import Event

import pytest
from kit import Lab, built_in, load_manifest, point

from runner.measure.timing import energy
from runner.results.columns import as_row
from runner.results.point import Timing
from runner.telemetry.monitor import SWITCH_VARIABLE
from runner.telemetry.sensors import Sensors


@pytest.mark.parametrize("phase_s", [0.0, 0.031, 0.099])
def test_the_power_does_not_depend_on_where_the_steps_fall(phase_s, monkeypatch):
    """The counter moves every 100 ms, and takes 5 ms to read. The card begins at a lower power."""
    monkeypatch.setattr(energy, "POLL_PAUSE_S", 0)
    now = [0.0]

    def read_j():
        now[0] += 0.0053
        stepped_s = math.floor((now[0] + phase_s) / 0.1) * 0.1
        return 9000 + 100 * min(stepped_s, 0.3) + 600 * max(stepped_s - 0.3, 0)

    assert energy.mean_power_w(read_j, Event(), lambda: now[0]) == pytest.approx(600, rel=0.002)


def test_a_counter_that_does_not_move_gives_no_power():
    ticks = itertools.count()
    assert energy.mean_power_w(lambda: 5.0, Event(), lambda: next(ticks) / 10) is None


class SteadyCounter(Sensors):
    """A device that always draws 250 W."""

    load = None

    def energy_j(self):
        return 250 * time.monotonic()

    def other_load(self, since):
        return self.load


@pytest.fixture
def counter(lab, monkeypatch):
    monkeypatch.setattr(energy, "SETTLE_S", 0.01)
    monkeypatch.setattr(energy, "WINDOW_S", 0.2)
    monkeypatch.setattr(lab.session.monitor, "sensors", SteadyCounter())
    return lab.session.monitor.sensors


def test_energy_is_the_power_times_the_time_of_a_launch(lab, counter, monkeypatch):
    monkeypatch.setattr(lab.session.queue, "span_s", lambda first, last: 0.004)
    monkeypatch.setattr(energy, "SHORT_LAUNCH_S", 0)
    manifest = load_manifest(lab.write(flops="n"))
    point_runner = lab.point_runner(manifest, energy=True)
    row = as_row(point_runner.measure(point(manifest, 1000), 0).result)
    assert row["verified"]
    assert row["energy_j"] == pytest.approx(1.0, rel=0.1)
    assert row["power_w"] == pytest.approx(row["energy_j"] / 0.004)
    assert row["gflops_per_w"] == pytest.approx(1e-6 / row["energy_j"])

    counter.load = "Other programs used the GPU."
    assert point_runner.measure(point(manifest, 1000), 0).result.energy_j is None


def test_a_kernel_that_finds_its_output_in_place_saves_no_energy(lab, counter):
    body = """if (i >= n || y[i] == 2 * x[i]) return;
    volatile float wait = 0;
    for (int step = 0; step < 2000; step++) wait += 1;
    y[i] = 2 * x[i];"""
    manifest = load_manifest(lab.write(body))
    result = lab.point_runner(manifest, energy=True).measure(point(manifest, 1000), 0).result
    # Launches that skipped their work would give less than a hundredth of this.
    assert result.energy_j > 0.1 * 250 * result.time_min_s


@pytest.mark.parametrize("timing", ["kernel", "wall", "system", "amortized"])
def test_a_pipelines_span_includes_the_gaps_between_its_launches(any_lab, timing):
    scan = built_in("scan")
    at = point(scan, 100_000, timing=Timing(timing))
    pipeline = any_lab.point_runner(scan).measure(at, 0).result
    assert pipeline.span_s > pipeline.kernel_s
    single = any_lab.measure(at={"timing": Timing(timing)})
    assert single.span_s == single.kernel_s


@pytest.mark.gpu
def test_a_real_card_gives_its_state_and_energy(tmp_path, monkeypatch):
    monkeypatch.delenv(SWITCH_VARIABLE)
    lab = Lab(Lab.open("gpu"), tmp_path)
    if not lab.session.device.compute_capability:
        pytest.skip("Only NVIDIA's cards have sensors so far.")
    matmul = built_in("matmul")
    result = lab.point_runner(matmul, energy=True).measure(point(matmul, 2048), 0).result
    state = result.device_state
    assert 100 < state.clock_mhz <= state.max_clock_mhz
    assert 5 < state.power_w < 2000
    assert 5 < state.temperature_c < 110
    # Other tests may be using the card, and there is then no figure.
    assert result.energy_j is None or 5 < result.energy_j / result.kernel_s < 2000
