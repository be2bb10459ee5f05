"""Tests of the estimate of the time left, on scripted timings like those of an H100."""

import itertools
import random
from dataclasses import replace

import pytest
from kit import GPU, result, write_kernel

from runner.devices import nominal
from runner.plan.request import Request
from runner.sweep.estimate import Estimator
from runner.sweep.progress import Progress, StatusLine
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import build_workload

CEILINGS = replace(nominal.RATES["gpu"], float_gflops=66_800, memory_gbps=3_170, h2d_gbps=54)
SET_UP_S, BETWEEN_LAUNCHES_S, CHECK_BYTES_PER_S = 1.7, 0.005, 4e10
MATRIX = {"shape": ["n", "n"]}
FIELDS = {"args": {"x": MATRIX, "y": MATRIX}, "flops": "2 * n**3"}


def timeline(folder, *words, slow_variant=None, pause_at=None, **fields):
    """Run a scripted sweep. Return, after each result, the estimate over the true time left.

    That is None while the estimate is not reliable.
    """
    manifest = write_kernel(folder, **(FIELDS | fields))
    plan = Request([f"kernel={manifest}", *words]).plan(lambda _: [GPU])
    points = list(plan.points("auto"))
    rounds = range(plan.settings.rounds)
    estimator = Estimator(plan, {"auto": GPU}, CEILINGS, len(points) * len(rounds), 1)
    noise, builds, costs_s, estimates_s = random.Random(0), {}, [], []
    for round_, point in itertools.product(rounds, points):
        resolved = resolve_point(point, plan.manifests[point.manifest_key], GPU)
        workload, flops = build_workload(resolved), 2 * point.shape[0] ** 3
        nbytes, build = workload.footprint_bytes, (round_, point.variant, workload.defines)
        time_s = 12e-6 + flops / (3e12 if slow_variant and point.variant == slow_variant else 53e12)
        overhead_s = BETWEEN_LAUNCHES_S + nbytes / CHECK_BYTES_PER_S
        overhead_s += 0 if build in builds else SET_UP_S
        overhead_s += 0.3 if len(costs_s) == pause_at else 0
        measured = replace(
            resolved.blank_result(round_, 0),
            time_s=time_s,
            total_s=time_s + nbytes / 54e9,
            flops=flops,
            bytes=nbytes,
            footprint_bytes=nbytes,
            build_s=builds.setdefault(build, noise.uniform(0.5, 1)),
        )
        costs_s.append(6 * time_s + measured.total_s + overhead_s * noise.uniform(0.7, 1.3))
        estimator.record(point, measured, costs_s[-1])
        estimates_s.append(estimator.remaining_s if estimator.is_reliable else None)
    left_s = list(itertools.accumulate(reversed(costs_s[1:])))[::-1]
    return [s and s / true_s for s, true_s in zip(estimates_s, left_s, strict=False)]


FEW_BUILDS = {"defines": {"TILE": "n % 5"}}
PARAMS = {"params": {"A": list(range(20)), "B": list(range(5))}}
VARIANTS = {"variants": {"fast": None, "slow": None}, "slow_variant": "slow"}


@pytest.mark.parametrize(
    ("words", "script", "shown_by"),
    [
        (["size=range(128,8193,8)"], FEW_BUILDS, 40),
        (["size=range(128,8193,8)"], FEW_BUILDS | {"pause_at": 12}, 40),
        (["size=range(1,800)"], {}, 250),
        (["size=range(128,2049,8)"], {"defines": {"N": "n"}}, 5),
        (["size=512", "params.A=range(20)", "params.B=range(5)"], PARAMS, 5),
        (["size=range(256,8193,256)", "params.A=range(4)"], PARAMS, 40),
        (["size=range(128,8193,32)", "variant=fast,slow"], VARIANTS, 10),
        (["size=range(128,8193,128)", "rounds=4"], FEW_BUILDS, 40),
    ],
)
def test_the_estimate_is_within_a_factor_of_two_from_the_first(tmp_path, words, script, shown_by):
    ratios = timeline(tmp_path, *words, **script)
    assert ratios[0] is None
    assert any(ratios[:shown_by])
    shown = list(filter(None, ratios[: len(ratios) * 9 // 10]))
    assert 0.5 < min(shown) <= max(shown) < 2


@pytest.mark.parametrize("is_reliable", [False, True])
def test_an_unreliable_estimate_is_not_shown(monkeypatch, is_reliable):
    monkeypatch.setattr("runner.sweep.progress.STATUS_EVERY_S", -1)
    lines = []
    status = StatusLine(lambda _, line: lines.append(line))
    for done in (1, 2):
        status.measured(result(), Progress(done, 9, 5.0, 600.0, 1.0, is_reliable))
    assert ("left" in lines[-1]) == is_reliable
