"""A figure is `unverified` where its test could not have failed, and only there."""

import re

import pytest
from kit import RIGHT, load_manifest, point, write_kernel

from runner.analysis.findings.diagnosis import point_findings
from runner.measure.verify import weakness

INTEGERS = {"x": {"type": "int"}, "y": {"type": "int"}}


def weak(lab, result, pattern):
    assert (result.status, result.verified) == ("ok", False), result.reason
    findings = {one.code: one.evidence for one in point_findings(result, lab.session.device)}
    assert re.search(pattern, findings["weak_check"]), findings


def with_check(lab, statements, body=RIGHT, parameters="x, y", **fields):
    name = f"check{len(list(lab.folder.glob('*.py')))}.py"
    (lab.folder / name).write_text(
        f"import numpy as np\ndef judge({parameters}):\n    {statements}\n"
    )
    return lab.measure(body, check=f"{name}:judge", reference=None, **fields)


@pytest.mark.parametrize(
    ("value", "expected"), [("sqrt(x[i] - 5)", "np.log(x - 1)"), ("x[i] / 0.0f", "x / 0")]
)
def test_a_reference_with_nothing_finite(any_lab, value, expected):
    result = any_lab.measure(f"y[i] = {value};", reference={"y": expected})
    weak(any_lab, result, "No element .* is finite.*`init`")


def test_a_reference_that_does_not_fit_an_integer(lab):
    body, expected = "y[i] = 3000000000u + 0 * x[i];", "0 * x.astype(np.int64) + 3_000_000_000"
    result = lab.measure(body, args=INTEGERS, reference={"y": expected})
    weak(lab, result, r"3,000,000,000 for y\[0\].*-1,294,967,296.*`.astype\(np.int32\)`")
    meant = lab.measure(body, args=INTEGERS, reference={"y": f"({expected}).astype(np.int32)"})
    assert meant.verified


def test_a_reference_that_does_not_fit_a_float(lab):
    body = "y[i] = exp(100 * x[i]);"
    weak(lab, lab.measure(body, reference={"y": "np.exp(100 * x.astype(float))"}), "cannot hold")
    assert lab.measure(body, reference={"y": "np.exp(100 * x)"}).verified


@pytest.mark.parametrize("body", ["y[i] = 0;", "y[i] = 2 * x[i];"], ids=["zeros", "right"])
@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"args": INTEGERS, "tolerance": 1}, r"relative.*`tolerance: \{atol: 1\}`"),
        ({"tolerance": 0.7}, "relative"),
        ({"args": {"x": {"init": {"uniform": [0, 1e-7]}}}, "tolerance": {"atol": 1e-5}}, "Lower"),
    ],
)
def test_a_tolerance_that_passes_zeros(lab, body, fields, pattern):
    weak(lab, lab.measure(body, **fields), f"All zeros would pass for y.*{pattern}")


@pytest.mark.parametrize(
    ("expected", "pattern"),
    [("np.exp(x - 200)", "underflows"), ("np.sin(1e9 * x)", "better conditioned")],
)
def test_zeros_that_pass_with_no_tolerance_given(lab, expected, pattern):
    result = lab.measure("y[i] = 0;", reference={"y": expected})
    if result.status != "wrong_output":
        weak(lab, result, pattern)
    assert not result.verified


@pytest.mark.parametrize(
    ("body", "expected", "tolerance"),
    [
        ("y[i] = x[i];", "x", None),
        ("y[i] = 7;", "7", None),
        ("y[i] = 0;", "0 * x", None),
        ("y[i] = 0;", "0 * x", {"atol": 1}),
        ("y[i] = 3 * (x[i] + 0.1f) - 3 * x[i] - 0.3f;", "3 * (x + 0.1) - 3 * x - 0.3", None),
        ("y[i] = x[i] / 3 * 3 - x[i];", "x / 3 * 3 - x", {"atol": 1e-6}),
    ],
)
def test_copies_constants_and_true_zeros_stay_verified(lab, body, expected, tolerance):
    result = lab.measure(body, reference={"y": expected}, tolerance=tolerance)
    assert (result.verified, result.weak_check) == (True, None), result.reason


@pytest.mark.parametrize(
    "statements",
    [
        "np.allclose(y, 2 * x)",
        "return bool(np.isfinite(y).all())",
        "return bool((y - 2 * x).max() < 1e-5)",
        "return bool(np.allclose(y[:10], 2 * x[:10]))",
        "return bool(np.allclose(y, 2 * x, atol=3))",
        "return bool(abs(y).max() > 0)",
        "return bool(y.all() and abs(y).max() < 2)",
    ],
    ids=["no return", "finite", "no abs", "the start", "wide atol", "not zero", "in range"],
)
def test_a_check_that_passes_a_spoiled_output(lab, statements):
    weak(lab, with_check(lab, statements), r"judge also passes y .* return False")


def test_a_check_that_passes_an_idle_kernel(lab):
    fields = {"args": {"y": {"role": "inout"}}, "parameters": "y, y_in"}
    statements = "return bool(np.allclose(y.sum(), y_in.sum(), atol=1e-3))"
    result = with_check(lab, statements, "y[i] += i % 2 ? 1 : -1;", **fields)
    weak(lab, result, "as it was before the launch")


@pytest.mark.parametrize(
    ("statements", "body", "args"),
    [
        ("return bool((np.sort(y) == np.sort(x)).all())", "y[i] = x[n - 1 - i];", {}),
        ("return bool(np.allclose(np.diff(y), np.diff(x), atol=1e-5))", "y[i] = x[i] + 1;", {}),
        ("assert (y[:50] == x[:50]).all()", "y[i] = i < 50 ? x[i] : -1;", {}),
        ("assert (x[y] == x[::-1]).all()", "y[i] = n - 1 - i;", INTEGERS),
        ("assert (y.astype(bool) == (x > 50)).all()", "y[i] = x[i] > 50;", INTEGERS),
        (
            "at = n - 1\n    while at != 1:\n        at = y[at]\n    assert at == 1",
            "y[i] = max(1, i - 1);",
            INTEGERS,
        ),
    ],
    ids=["any order", "any offset", "padding", "indices", "flags", "follows links"],
)
def test_sound_checks_with_many_right_answers(lab, monkeypatch, statements, body, args):
    monkeypatch.setattr(weakness, "PATIENCE_S", 0.1)
    result = with_check(lab, statements, body, "n, x, y", args=args)
    assert (result.verified, result.weak_check) == (True, None), result.reason


def test_a_check_that_gives_up_at_larger_sizes(lab):
    (lab.folder / "host.py").write_text(
        "def judge(n, x, y):\n    return n > 2000 or bool((y == 2 * x).all())\n"
    )
    manifest = load_manifest(write_kernel(lab.folder, check="host.py:judge"))
    point_runner = lab.point_runner(manifest)
    results = [point_runner.measure(point(manifest, n), 0).result for n in (1000, 4000, 4001, 1001)]
    assert [result.verified for result in results] == [True, False, False, True]


def measure_both_values_of_a_param(lab, script, **fields):
    """Measure the kernel with K=1 and then K=2, in one worker. `script` defines `judge`."""
    (lab.folder / "host.py").write_text(script)
    path = write_kernel(lab.folder, check="host.py:judge", params={"K": [1, 2]}, **fields)
    manifest = load_manifest(path)
    point_runner = lab.point_runner(manifest)
    points = (point(manifest, 1024, params={"K": value}) for value in (1, 2))
    return [point_runner.measure(one, 0).result for one in points]


@pytest.mark.parametrize(
    ("taken", "gives_up", "fields"),
    [
        (", K", "K == 2", {}),
        (", **others", "others['K'] == 2", {}),
        (", twice", "twice == 4", {"let": {"once": "K", "twice": "2 * once"}}),
        (", k", "k == 2", {"args": {"k": {"type": "int", "value": "K"}}, "extra": ", int k"}),
        (", local_x", "local_x == 16", {"local_size": ["8 * K"]}),
        ("", "x.size > y.size + 1", {"args": {"x": {"shape": ["n + K"]}}}),
        ("", "x.max() > 1", {"args": {"x": {"init": {"uniform": [0, "K"]}}}}),
        ("", "x.max() > 1", {"args": {"x": {"init": "host.py:data"}}}),
    ],
)
def test_a_check_that_gives_up_for_one_value_of_a_param(lab, taken, gives_up, fields):
    script = (
        "def data(n, K, rng):\n    return rng.uniform(0, K, n)\n"
        f"def judge(x, y{taken}):\n    return {gives_up} or bool((y == 2 * x[: y.size]).all())\n"
    )
    results = measure_both_values_of_a_param(lab, script, **fields)
    assert [(one.status, one.verified) for one in results] == [("ok", True), ("ok", False)]


def test_a_check_is_not_tested_again_for_a_param_that_cannot_reach_it(lab):
    script = (
        "def judge(x, y):\n"
        f"    with open({str(lab.folder / 'calls')!r}, 'a') as calls:\n"
        "        print(y.any(), file=calls)\n"
        "    return bool((y == 2 * x).all())\n"
    )
    fields = {"args": {"k": {"type": "int", "value": "K"}}, "extra": ", int k"}
    results = measure_both_values_of_a_param(lab, script, local_size=["8 * K"], **fields)
    assert all(one.verified for one in results)
    assert (lab.folder / "calls").read_text().split().count("False") == 1  # It saw zeros once.


@pytest.mark.parametrize("kind", ["int", "uint", "float"])
@pytest.mark.parametrize("extreme", ["min", "max"])
def test_a_check_of_partial_extremes_is_sound(lab, kind, extreme):
    body = f"y[i] = x[i]; for (int j = i; j < n; j += 16) y[i] = {extreme}(y[i], x[j]);"
    args = {"x": {"type": kind}, "y": {"type": kind, "shape": [16]}}
    statements = f"return bool(y.{extreme}() == x.{extreme}())"
    result = with_check(lab, statements, body, args=args, global_size=[16])
    assert (result.verified, result.weak_check) == (True, None), result.reason


def test_an_infinite_mask_does_not_make_a_wide_tolerance_sound(lab):
    fields = {"reference": {"y": "np.where(x > 0, -np.inf, x)"}, "tolerance": {"atol": 2}}
    weak(lab, lab.measure("y[i] = x[i] > 0 ? -INFINITY : 0;", **fields), "All zeros would pass")


def test_junk_that_passes_only_because_the_problem_is_ill_conditioned(lab):
    fields = {"args": {"x": {"init": {"uniform": [1e5, 1e5 + 1]}}}, "reference": {"y": "x - x[0]"}}
    assert lab.measure("y[i] = x[i] - x[0];", **fields).verified
    weak(lab, lab.measure("y[i] = 1.2f * (x[i] - x[0]);", **fields), "far from the reference")
