"""Test that each finding is reported when it applies, and not in a similar case."""

from dataclasses import replace

import pytest
from kit import GPU, result

from runner.analysis.findings.diagnosis import ADVICE, diagnose
from runner.results.device_state import DeviceState
from runner.results.folder import SweepInfo
from runner.results.point import Timing
from runner.results.resources import Resources
from runner.results.result import Status

SWEEP = SweepInfo("id", "name", "", "", {"auto": GPU}, {}, {})
MEMORY = {"flops": 1e6, "bytes": 8e6, "footprint_bytes": 8_000_000, "time_s": 2e-5}
STEADY = (0.01,) * 6
SLOW = {"time_s": 0.1}  # This is 7% of the roofline.
# One work-group of 256 work-items takes all the registers of a compute unit.
LARGE_TILE = Resources(255, 0, 0, 0, occupancy=0.125, groups_per_unit=1, limited_by="registers")
ROOMY = Resources(64, 0, 0, 0, occupancy=0.5, groups_per_unit=4, limited_by="registers")


def codes(*results):
    return [[finding.code for finding in found] for _, found in diagnose(results, SWEEP)]


# For each code: result fields that must give the finding, and similar ones that must not.
POINT_RULE_CASES = {
    "unverified": ({"verified": False}, {"verified": False, "status": Status.CRASHED}),
    "weak_check": ({"verified": False, "weak_check": "Zeros pass."}, {"weak_check": None}),
    "unused_param": ({"unused_param": "Nothing uses STEP."}, {"unused_param": None}),
    "transfer_bound": (
        {"timing": Timing.SYSTEM, "h2d_s": 0.006},
        {"timing": Timing.AMORTIZED, "h2d_s": 0.006},
    ),
    "launch_bound": ({"launch_floor_s": 0.005}, {"launch_floor_s": 0.002}),
    "underfilled": ({"work_groups": 16, "time_s": 0.1}, {"work_groups": 16}),
    "cache_resident": (MEMORY | {"cache": "warm"}, MEMORY),
    "noisy": ({"time_ci_high_s": 0.015}, {"time_ci_high_s": 0.011}),
    "drift": (
        {"samples_s": tuple(0.01 + i * 2e-4 for i in range(30))},
        {"samples_s": (0.01, 0.016) * 15},
    ),
    "cold_start": ({"warmup": 0, "samples_s": (0.05, *STEADY)}, {"samples_s": (*STEADY, 0.05)}),
    "repeats_optimised_away": ({"repeats_removed": True}, {"repeats_removed": False}),
    "shared_device": (
        {"device_state": DeviceState(other_load="Another process used the card.")},
        {"device_state": DeviceState(clock_mhz=1980)},
    ),
    "throttled": (
        {"device_state": DeviceState(1400, throttled_by="its power limit", max_clock_mhz=1980)},
        {"device_state": DeviceState(1400, max_clock_mhz=1980)},
    ),
    "printf": ({"resources": Resources(printf="See a.cl:3.")}, {"resources": Resources()}),
    "compiler_warning": (
        {"resources": Resources(compiler_warning="It warns.")},
        {"resources": Resources()},
    ),
    "host_gaps": ({"span_s": 0.02}, {"span_s": 0.011}),
    "spills": (
        SLOW | {"resources": replace(LARGE_TILE, spill_bytes=800)},
        {"time_s": 0.008, "resources": replace(LARGE_TILE, spill_bytes=800)},
    ),
    "low_occupancy": (SLOW | {"resources": LARGE_TILE}, {"resources": LARGE_TILE}),
    "partial_wave": (
        SLOW | {"resources": ROOMY, "work_groups": 410},
        SLOW | {"resources": ROOMY, "work_groups": 4010},
    ),
}


@pytest.mark.parametrize("code", POINT_RULE_CASES)
def test_each_point_rule_fires_only_when_it_applies(code):
    fires, quiet = POINT_RULE_CASES[code]
    assert codes(result(**fires)) == [[code]]
    assert codes(result(**quiet)) == [[]]


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"baseline_s": 0.02, "h2d_s": 0.05, "total_s": 0.06}, "transfer_bound"),
        ({"timing": Timing.WALL, "kernel_s": 0.004}, "launch_bound"),
        ({"first_launch_s": 0.5}, "cold_start"),
        (MEMORY | {"bytes": 8e7}, "cache_resident"),
    ],
)
def test_a_rule_with_two_conditions_also_fires_on_the_second(changes, code):
    assert codes(result(**changes)) == [[code]]


@pytest.mark.parametrize(
    "changes",
    [
        SLOW | {"resources": LARGE_TILE, "work_groups": 100},
        SLOW | {"resources": replace(ROOMY, spill_bytes=8)},
        SLOW | {"resources": ROOMY, "work_groups": 500},
        {"resources": ROOMY, "work_groups": 410},
        {"time_s": 1e-5, "span_s": 2e-5, "flops": 1e5, "bytes": 1e5, "launch_floor_s": 1e-6},
    ],
    ids=["persistent", "small spill", "no idle unit", "faster than its waves", "short gap"],
)
def test_a_kernel_that_would_gain_nothing_is_not_told_to_change(changes):
    assert codes(result(**changes)) == [[]]


@pytest.mark.parametrize("code", ["low_occupancy", "host_gaps"])
def test_a_kernel_is_not_blamed_for_the_time_that_other_programs_took(code):
    shared = result(**POINT_RULE_CASES[code][0], device_state=DeviceState(other_load="Busy."))
    assert codes(shared) == [["shared_device"]]


@pytest.mark.parametrize(
    ("code", "evidence"),
    [
        ("throttled", "because of its power limit. It ran at 1,400 MHz, and can reach 1,980."),
        ("low_occupancy", "12%: with its 255 registers for each work-item, a compute unit holds"),
        ("partial_wave", "waves of 400. The last wave has only 10, so 90 of 100 compute units"),
        ("host_gaps", "The device waits between them for 50% of the time."),
    ],
)
def test_the_evidence_has_the_figures(code, evidence):
    ((_, (finding,)),) = diagnose([result(**POINT_RULE_CASES[code][0])], SWEEP)
    assert evidence in finding.evidence


def curve(sizes, time_of=lambda n: 2 * n**3 / 1e13, flops_of=lambda n: 2.0 * n**3):
    return [result(n, time_of(n), flops=flops_of(n)) for n in sizes]


def test_a_healthy_sweep_has_no_findings():
    assert not any(codes(*curve(range(1024, 8193, 64))))


def test_a_dip_at_one_size_is_a_cliff_but_a_lasting_drop_is_not():
    sizes = range(4000, 4010)
    dip = curve(sizes, lambda n: 0.05 if n == 4004 else 0.013)
    assert codes(*dip) == [["cliff"] if n == 4004 else [] for n in sizes]
    assert not any(codes(*curve(sizes, lambda n: 0.05 if n >= 4004 else 0.013)))
    other_variant = [replace(r, variant=str(r.time_s)) for r in dip]
    assert not any(codes(*other_variant))
    dip[4] = replace(dip[4], device_state=DeviceState(other_load="Another program was seen."))
    assert codes(*dip) == [["shared_device"] if n == 4004 else [] for n in sizes]


def test_flops_mismatch_needs_a_different_growth_rate_and_not_just_a_jump():
    sizes = (1024, 2048, 4096, 8192, 16384)
    diagnosed = diagnose(curve(sizes, lambda n: n**2 / 1e9), SWEEP)
    assert [[f.code for f in found] for _, found in diagnosed] == [["flops_mismatch"]] * 5
    assert "time grows as size^2.0 and the FLOP count as size^3.0" in diagnosed[0][1][0].evidence
    out_of_cache = curve(sizes, lambda n: 2 * n**3 / 1e13 * (6 if n > 4096 else 1))
    assert not any(codes(*out_of_cache))


def test_a_removed_loop_is_found_even_if_the_manifest_declares_no_repeats():
    def along(time_of):
        return [
            result(time_s=time_of(r), params={"R": r}, flops=None, items=1e6 * r) for r in (1, 100)
        ]

    assert codes(*along(lambda r: 0.01)) == [[], ["repeats_optimised_away"]]
    assert codes(*along(lambda r: 0.01 * r)) == [[], []]


def test_every_code_has_advice():
    assert set(ADVICE) == {*POINT_RULE_CASES, "cliff", "flops_mismatch"}
