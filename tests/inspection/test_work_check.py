"""Test the counts from Oclgrind, and the verdicts on a manifest's `flops` and `bytes`."""

import math
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import GPU, load_manifest, point, require, write_kernel

from runner.check.oclgrind import start_counting_simulator
from runner.check.oclgrind_counts import Count, Executed, read_counts
from runner.inspection.work_check import (
    OutOfTime,
    Verdict,
    bytes_ratio,
    check_work,
    flops_ratio,
    judge,
)
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import Work


def test_oclgrind_counts_lanes_doubles_built_in_functions_and_every_stage(tmp_path):
    require("oclgrind")
    code = """
        kernel void wide(int n, global float *x, global float *y) {
            const int i = get_global_id(0);
            const float4 a = vload4(i, x), product = a * a;
            vstore4(fma(a, a, product + 1) + dot(a, product), i, y);
        }
        kernel void narrow(int n, global float *x, global float *y) {
            const int i = get_global_id(0);
            const double2 pair = (double2)(x[i], y[i]) * 1.1 + 0.3;
            y[i] = sqrt(pair.x - pair.y);
        }"""
    stages = [
        {"entry": "wide", "args": ["n", "x", "y"], "global_size": ["n // 4"]},
        {"entry": "narrow", "args": ["n", "x", "y"], "global_size": ["n"]},
    ]
    manifest = load_manifest(write_kernel(tmp_path, code=code, stages=stages, global_size=None))
    with closing(start_counting_simulator(tmp_path / "log")) as child:
        count = child.remote.count(manifest, point(manifest, 64), GPU, 0, 60)
    flops = 16 * (4 + 4 + 8 + 7 + 4) + 64 * (4 + 1)
    assert count.executed == Executed(flops, special=64, global_bytes=16 * 32 + 64 * 12)
    assert (count.declared.flops, count.buffer_bytes) == (64, 512)


def test_a_heavy_kernel_is_counted_at_a_smaller_size_and_integer_work_is_not_compared(tmp_path):
    require("oclgrind")
    reals = {name: {"type": "real"} for name in "xy"}
    path = write_kernel(tmp_path, "if (i < n) y[i] = x[i] * 0.3f;", args=reals, flops="16 * n * n")
    manifest = load_manifest(path)
    integers = point(manifest, 10**6, dtype="int")
    blank = resolve_point(integers, manifest, GPU).blank_result(0)
    flops = check_work(manifest, integers, GPU, blank).flops
    assert (flops.shape, flops.verdict) == ((256,), Verdict.NOT_COMPARED)


@given(st.integers(1, 10**12), st.sampled_from(["", ",", ".", "\N{NARROW NO-BREAK SPACE}"]))
def test_counts_are_read_in_any_locale(times, separator):
    number = f"{times:,}".replace(",", separator)
    lines = [
        "Instructions executed for kernel 'a':",
        f"{number:>16} - call llvm.fmuladd.v8f32()",
        f"{1:>16} - load local ({number} bytes)",
        f"{number:>16} - call _Z10atomic_addPU3AS1Vii()",
        f"{number:>16} - call _Z3minii()",
    ]
    expected = Executed(16 * times, atomics=times, global_bytes=8 * times, local_bytes=times)
    assert read_counts("\n".join(lines)) == expected


def padded(side, tile):
    return side + -side % tile


def matmul(m, n, k):
    return 2 * m * n * k


# Each case has the executed FLOPs, the declared ones, the first shape and the verdict.
CASES = {
    "right": (matmul, matmul, (16, 16, 16), Verdict.AGREES),
    "half": (matmul, lambda m, n, k: m * n * k, (16, 16, 16), Verdict.WRONG),
    "double": (matmul, lambda m, n, k: 4 * m * n * k, (16, 16, 16), Verdict.WRONG),
    "a missing dim": (matmul, lambda m, n, k: 2 * m * n, (16, 16, 16), Verdict.WRONG),
    "3 for 2": (lambda n: 2 * n, lambda n: 3 * n, (4096,), Verdict.WRONG),
    "padding": (lambda m, n, k: matmul(m, n, padded(k, 64)), matmul, (16, 16, 16), Verdict.AGREES),
    "odd padding": (lambda n: padded(n, 60), lambda n: n, (32,), Verdict.UNDECIDED),
    "a border": (lambda *s: math.prod(x - 8 for x in s), lambda *s: math.prod(s), (16,) * 3, None),
    "a fixed cost": (lambda n: n + 70_000, lambda n: n, (4096,), Verdict.AGREES),
    "a fixed cost, and double": (lambda n: n + 70_000, lambda n: 2 * n, (4096,), Verdict.WRONG),
    "a huge fixed cost": (lambda n: n + 10**9, lambda n: n, (4096,), Verdict.UNDECIDED),
    "integers": (lambda n: 0, lambda n: n, (4096,), Verdict.NOT_COMPARED),
}


@pytest.mark.parametrize("name", CASES)
def test_only_a_difference_that_stays_as_the_size_grows_is_blamed(name):
    executed, declared, first, verdict = CASES[name]

    def count(shape):
        if math.prod(shape) > 2**24:
            raise OutOfTime
        return Count(Executed(executed(*shape)), Work(declared(*shape), 0, None), 0)

    assert judge(flops_ratio, first, count).verdict is (verdict or Verdict.AGREES)


@pytest.mark.parametrize(("declared", "ratio"), [(100, 1), (300, 1), (50, 2), (800, 0.5)])
def test_a_function_may_count_as_no_flop_or_as_many(declared, ratio):
    assert flops_ratio(Count(Executed(100, special=10), Work(declared, 0, None), 0)) == ratio


@pytest.mark.parametrize(("declared", "ratio"), [(100, 1), (900, 1), (25, 4), (2000, 0.5)])
def test_bytes_may_lie_between_the_buffers_and_all_accesses(declared, ratio):
    assert bytes_ratio(Count(Executed(global_bytes=1000), Work(None, declared, None), 100)) == ratio
