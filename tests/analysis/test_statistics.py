"""Test confidence intervals, stopping criteria and rates, using literal numbers."""

import itertools
from dataclasses import replace

import pytest
from kit import GPU, result

from runner.analysis.intervals import median_interval
from runner.measure.repeats import loop_was_removed
from runner.measure.timing.stopping import Converged, Settled
from runner.results.rates import Rates, rates
from runner.results.result import Status


@pytest.mark.parametrize(
    ("count", "ranks"),
    [(5, None), (6, (1, 6)), (8, (1, 8)), (9, (2, 8)), (20, (6, 15)), (100, (40, 61))],
)
def test_the_interval_has_the_tabulated_ranks(count, ranks):
    assert median_interval(range(1, count + 1)) == ranks


def test_the_approximation_continues_the_exact_ranks():
    assert median_interval(range(1000))[0] == 468
    assert median_interval(range(1002))[0] == 469


def taken(rule, samples, each_s=0.0):
    for count, sample in enumerate(samples, 1):
        rule.add(sample)
        if rule.done(count * each_s):
            return count
    return None


def test_auto_takes_six_samples_at_least():
    assert taken(Converged(0.01, 0.5), itertools.repeat(1.0)) == 6
    assert taken(Converged(0.01, 0.5), itertools.cycle([1.0, 2.0]), each_s=10) == 6


def test_auto_goes_on_until_an_outlier_leaves_the_interval():
    assert taken(Converged(0.01, 0.5), [1.5] + [1.0] * 99) == 9


def test_auto_stops_when_noise_stops_falling_or_at_its_cap():
    assert taken(Converged(0.01, 0.5), itertools.cycle([1.0, 2.0])) == 48
    assert taken(Converged(0.01, 0.5), itertools.cycle([1.0, 2.0]), each_s=0.05) == 10


def test_warm_up_ends_when_times_settle():
    assert taken(Settled(), [9, 8, 7, 6, 5] + [4] * 99, each_s=0.01) == 13
    assert taken(Settled(), (0.9**i for i in range(999)), each_s=0.01) == 30


@pytest.mark.parametrize(
    ("repeats", "time_with", "removed"),
    [
        (2000, lambda repeats: 1.0, True),
        (2000, lambda repeats: 5 + 0.1 * repeats, False),
        (4, lambda repeats: max(100, repeats), False),
        (4, lambda repeats: 1.0 if repeats <= 8 else repeats, True),
        (1, lambda repeats: 1.0, False),
    ],
    ids=["flat", "linear", "hidden by memory", "merged when short", "no loop"],
)
def test_a_removed_loop_is_detected_from_its_times(repeats, time_with, removed):
    assert loop_was_removed(repeats, time_with) is removed


def test_rates_match_the_figures_of_the_timer_puzzle():
    sdk = rates(result(1024, time_s=0.1942, kernel_s=0.0075, total_s=0.1942))
    assert sdk.gflops == sdk.system_gflops == pytest.approx(11.06, abs=0.005)
    assert sdk.kernel_gflops == pytest.approx(286.3, abs=0.05)
    assert rates(result(1024, time_s=2.8841 / 16)).gflops == pytest.approx(11.91, abs=0.005)
    copied_once = rates(result(1024, time_s=0.5565 / 16)).gflops
    assert copied_once * 1e9 / 2**30 == pytest.approx(57.5, abs=0.05)


def test_theoretical_peaks():
    assert replace(GPU, compute_units=22, lanes=16 * 4, clock_mhz=800).theoretical_gflops == 2252.8
    assert replace(GPU, compute_units=1, lanes=80, clock_mhz=680).theoretical_gflops == 108.8
    assert replace(GPU, clock_mhz=0).theoretical_gflops is None


def test_the_roofline_gives_the_limiting_resource_and_the_percentage():
    compute = rates(result(time_s=0.01, flops=1e11, bytes=1e9, baseline_s=0.026))
    assert (compute.bound, compute.pct_roofline) == ("compute", pytest.approx(50))
    assert (compute.speedup, compute.system_speedup) == pytest.approx((2.6, 2))
    memory = rates(result(time_s=0.01, flops=1e9, bytes=8e9))
    assert (memory.bound, memory.pct_roofline, memory.gbps) == ("memory", 80, 800)
    assert rates(result(8, time_s=4e-6)).bound == "launch"


@pytest.mark.parametrize("status", [status for status in Status if status is not Status.OK])
def test_only_ok_results_have_rates(status):
    assert rates(result(status=status)) == Rates()
