"""Faulty kernels get no figure, and a reason that a person can act on."""

import pytest
from kit import RIGHT, load_manifest, point, refused

from runner.measure import launches
from runner.measure.timing.sampler import Sampler
from runner.results.point import Timing

INTEGERS = {"x": {"type": "int"}, "y": {"type": "int"}}
COUNTER = {"seen": {"type": "int", "shape": ["n"], "role": "scratch"}}


@pytest.mark.parametrize("scale", [1e-7, 1, 1e7])
@pytest.mark.parametrize(
    ("body", "pattern"),
    [
        ("", r"1,000 of 1,000 .* y\[0\] = nan, expected -?\d.*never written"),
        ("if (i < n / 2) y[i] = 2 * x[i];", r"500 of 1,000 .* y\[500\]"),
        ("if (i < n) y[i] = (i < 992 ? 2 : 3) * x[i];", r"8 of 1,000 .* y\[992\]"),
        (
            "if (i < n) y[i] = (i == 77 ? 2.02f : 2) * x[i];",
            r"1 of 1,000 .* y\[77\] = \d.*expected \d",
        ),
        ("if (i < n) y[i] = i == 5 ? NAN : 2 * x[i];", r"y\[5\] = nan"),
        ("if (i < n) y[i] = i == 5 ? INFINITY : 2 * x[i];", r"y\[5\] = inf"),
        ("if (i < n) y[i] += 2 * x[i];", "1,000 of 1,000"),
    ],
    ids=["nothing", "half", "last tile", "one element", "nan", "infinity", "adds"],
)
def test_wrong_floats_are_refused_at_any_scale(any_lab, body, pattern, scale):
    args = {"x": {"init": {"uniform": [scale, 2 * scale]}}}
    refused(any_lab.measure(body, args=args), "wrong_output", pattern)


def test_integers_are_exact(any_lab):
    args = INTEGERS | {"x": {"type": "int", "init": {"integers": [10**8, 10**9]}}}
    result = any_lab.measure("if (i < n) y[i] = 2 * x[i] + (i == 9);", args=args)
    refused(result, "wrong_output", r"1 of 1,000 .* y\[9\]")


def test_an_integer_that_equals_its_poison_must_still_be_written(any_lab):
    args = {"x": {"type": "uchar"}, "y": {"type": "uchar"}}
    result = any_lab.measure("if (i < n - 1) y[i] = 0xA5;", args=args, reference={"y": "0xA5"})
    refused(result, "wrong_output", r"y\[999\]")


def test_an_idle_variant_does_not_inherit_the_output_of_a_correct_one(any_lab):
    variants = {"right": {"defines": {"WORK": 1}}, "idle": {"defines": {"WORK": 0}}}
    manifest = load_manifest(any_lab.write(f"if (WORK) {RIGHT}", variants=variants))
    point_runner = any_lab.point_runner(manifest)
    right, idle = (point_runner.measure(point(manifest, 1000, name), 0).result for name in variants)
    assert (right.status, idle.status) == ("ok", "wrong_output")


@pytest.mark.parametrize(("long_s", "most_at_once"), [(-1.0, 6), (1.0, 1)])
def test_a_later_size_of_a_built_program_is_verified_too(
    any_lab, monkeypatch, long_s, most_at_once
):
    counts, kernels = [], Sampler.kernels
    monkeypatch.setattr(launches, "LONG_LAUNCH_S", long_s)
    monkeypatch.setattr(
        Sampler, "kernels", lambda self, n, *rest: counts.append(n) or kernels(self, n, *rest)
    )
    manifest = load_manifest(any_lab.write(f"if (n != 500) {RIGHT}"))
    point_runner = any_lab.point_runner(manifest, quiet_host=False)  # The check may overlap.
    results = [
        point_runner.measure(point(manifest, n, iterations=9), 0).result for n in (100, 500, 900)
    ]
    assert [(r.status, len(r.samples_s)) for r in results] == [
        ("ok", 9),
        ("wrong_output", 0),
        ("ok", 9),
    ]
    assert max(counts) == most_at_once


@pytest.mark.parametrize("args", [{}, INTEGERS], ids=["float", "int"])
@pytest.mark.parametrize("body", ["", "if (i < n - 3) y[i] = x[i];"])
def test_unwritten_output_is_caught_without_a_reference(any_lab, body, args):
    refused(any_lab.measure(body, args=args, reference=None), "wrong_output", "never written")


@pytest.mark.parametrize(
    ("stray", "pattern"),
    [
        ("y[n] = 0;", r"past the end of y, at element 1001 of 1001 \(byte offset 4004\)"),
        ("y[-1] = 0;", r"before the start of y, at element -1 .*offset -4\)"),
        ("y[n + 1000] += 1;", "past the end of y, at element 2001"),
        ("y[n] = x[n];", "past the end of y"),
        ("x[n] = 0;", "past the end of x"),
        ("x[7] = 0;", "changed its input x, first at element 7"),
        ("x[1000] = -x[1000];", "changed its input x, first at element 1000"),
    ],
)
def test_a_write_outside_the_outputs_is_refused_with_its_offset(lab, stray, pattern):
    result = lab.measure(f"{RIGHT} if (i == n - 1) {stray}", n=1001)
    refused(result, "wrong_output", pattern)


def test_a_guard_hit_after_rounding_suggests_round_up(any_lab):
    body = "y[i] = 2 * x[i];"
    refused(any_lab.measure(body, n=1001), "wrong_output", "round_up: false")
    refused(any_lab.measure(body, n=1001, round_up=False), "skipped", "does not divide")
    assert any_lab.measure(body, n=1000, round_up=False).status == "ok"


@pytest.mark.parametrize("timing", ["kernel", "wall", "system", "amortized"])
@pytest.mark.parametrize("later", ["y[i] = 0;", ";", "y[i] = 2 * x[i], x[i] = 0;"])
def test_a_kernel_that_goes_wrong_in_later_launches_is_refused(any_lab, later, timing):
    body = f"if (i >= n) return; if (seen[i]++ < 2) y[i] = 2 * x[i]; else {later}"
    at = {"timing": Timing(timing), "iterations": 3}
    result = any_lab.measure(body, args=COUNTER, at=at)
    refused(result, "wrong_output", "first launch was right, but not the last")


def test_swapped_operands_do_not_verify(any_lab):
    args = {"z": {"type": "float", "shape": ["n"], "role": "in"}}
    fields = {"args": args, "reference": {"y": "x - z"}}
    assert any_lab.measure("if (i < n) y[i] = x[i] - z[i];", **fields).status == "ok"
    refused(any_lab.measure("if (i < n) y[i] = z[i] - x[i];", **fields), "wrong_output", "wrong")


def test_a_build_failure_names_the_source_line_and_is_not_built_again(any_lab):
    path = any_lab.write("y[i] = missing;", params={"A": 1, "B": 2})
    manifest = load_manifest(path)
    point_runner = any_lab.point_runner(manifest)
    first = point_runner.measure(point(manifest, 8), 0).result
    refused(first, "build_failed", any_lab.source.body_line_pattern + ".*missing")
    # A second build would now fail with another reason.
    path.with_suffix(any_lab.source.suffix).unlink()
    assert point_runner.measure(point(manifest, 16), 0).result.reason == first.reason


@pytest.mark.parametrize("field", ["flops", "bytes"])
def test_an_impossible_rate_points_at_its_formula(any_lab, field):
    n = any_lab.session.device.cache_bytes // 8 + 1024
    result = any_lab.measure(n=n, at={"local_size": "256"}, **{field: "2 * n * n"})
    refused(result, "implausible", rf"`{field}: 2 \* n \* n` .* ceiling")


def test_cached_data_and_matrix_units_may_exceed_the_ceilings(lab):
    assert lab.measure(bytes="1e6 * n").status == "ok"
    assert lab.measure(flops="1e9 * n", ceiling_factor=1e9).status == "ok"
