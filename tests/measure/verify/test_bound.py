"""The bound for each element, declared tolerances, and the error figures."""

import json
import math
import re

import numpy as np
import pytest
import yaml
from kit import RIGHT, ROOT, load_manifest, refused, write_kernel

from runner.errors import UserError
from runner.manifest.code import scripts

BYTES = {"x": {"type": "uchar", "init": {"integers": [0, 256]}}, "y": {"type": "uchar"}}
SERIAL = {"global_size": [1], "local_size": [1]}
SECOND = ", global int *z"


def second_output(**fields):
    return {"z": {"type": "int", "shape": ["n"], "role": "out", **fields}}


@pytest.mark.parametrize("mask", ["-1e4", "-1e8", "-1e30"])
@pytest.mark.parametrize("form", ["{mask}", "{mask} + {value}"], ids=["replaced", "added"])
def test_a_mask_excuses_no_other_element(lab, mask, form):
    body = (
        f"if (i < n) y[i] = i % 8 ? {form.format(mask=mask + 'f', value='x[i]')} : 1.001f * x[i];"
    )
    expected = f"np.where(np.arange(n) % 8, {form.format(mask=mask, value='x')}, x)"
    refused(lab.measure(body, reference={"y": expected}), "wrong_output", r"1\d\d of 1,000")


@pytest.mark.parametrize(
    ("args", "value", "expected"),
    [
        ({}, "i % 2 ? -1e6f * (2 + x[i]) : 0", "np.where(np.arange(n) % 2, -1e6 * (2 + x), x)"),
        ({"x": {"init": "host.py:wide"}}, "x[i] < 1e-10f ? 0 : 2 * x[i]", "2 * x"),
        ({}, "i < n / 2 ? 0 : exp(60.0f * i / n)", "np.exp(60 * np.arange(n) / n)"),
        ({}, "2 * x[i] + 2e-5f", "2 * x"),
    ],
    ids=["varied mask", "wide input", "no input", "offset"],
)
def test_large_elements_that_all_differ_excuse_no_small_one(lab, args, value, expected):
    (lab.folder / "host.py").write_text(
        "def wide(n, rng):\n    return 10 ** rng.uniform(-20, 20, n)\n"
    )
    result = lab.measure(f"y[i] = {value};", args=args, reference={"y": expected})
    refused(result, "wrong_output", r"^[\d,]+ of 1,000")


@pytest.mark.parametrize(("share", "status"), [(1, "ok"), (0.94, "wrong_output")])
def test_a_long_sum_of_halves_is_held_to_a_sum_in_float(lab, share, status):
    body = f"float s = 0; for (int j = 0; j < n * {share}; j++) s += vload_half(j, x);"
    body += "vstore_half(s / n, 0, y);"
    args = {"x": {"type": "half", "init": {"uniform": [0, 1]}}, "y": {"type": "half", "shape": [1]}}
    result = lab.measure(body, args=args, reference={"y": "x.mean()"}, n=2**16, **SERIAL)
    assert result.status == status, result.reason


def test_a_few_close_pairs_excuse_no_missing_neighbour(any_lab):
    body = (
        "float e = 0; for (int j = 1; j <= J; j++) e += pown(x[i] - x[(i + j) % n], -6); y[i] = e;"
    )
    fields = {
        "params": {"J": [8, 7]},
        "reference": {"y": "sum((x - np.roll(x, -j)) ** -6 for j in range(1, 9))"},
        "n": 4096,
    }
    assert any_lab.measure(body, **fields).verified
    short = any_lab.measure(body, at={"params": {"J": 7}}, **fields)
    refused(short, "wrong_output", r"^[123],\d{3} of 4,096")


@pytest.mark.parametrize("scale", [1e-6, 1])
def test_the_end_of_a_running_sum_does_not_excuse_its_start(lab, scale):
    body = "double s = 0; for (int j = 0; j < n; j++) { y[j] = j == 9 ? s : s + x[j]; s += x[j]; }"
    args = {"x": {"init": {"uniform": [0, scale]}}}
    result = lab.measure(body, args=args, reference={"y": "np.cumsum(x)"}, n=2**22, **SERIAL)
    refused(result, "wrong_output", r"^1 of 4,194,304 .* y\[9\]")


@pytest.mark.parametrize(
    ("args", "body", "expected"),
    [
        ({"y": {"role": "inout"}}, "y[i] += BIG + FACTOR * x[i];", "y + BIG + 2 * x"),
        ({"x": {"type": "int"}}, "y[i] = BIG + FACTOR * x[i];", "BIG + 2.0 * x"),
        (
            {"x": {"type": "float3"}, "y": {"type": "float3"}},
            "y[i] = FACTOR * x[i]; y[i].x = 1e9f;",
            "np.where([1, 0, 0], 1e9, 2 * x)",
        ),
    ],
    ids=["inout", "integer input", "vector"],
)
def test_large_elements_excuse_nothing_in_any_kind_of_argument(lab, args, body, expected):
    fields = {
        "args": args,
        "params": {"FACTOR": [2.0, 2.02]},
        "reference": {"y": expected.replace("BIG", "1e8 * (np.arange(n) < 9)")},
    }
    body = body.replace("BIG", "1e8f * (i < 9)").replace("FACTOR", "(float)FACTOR")
    assert lab.measure(body, **fields).verified
    assert lab.measure(body, at={"params": {"FACTOR": 2.02}}, **fields).status == "wrong_output"


@pytest.mark.parametrize("update", ["-= 0.01f * x[i]", "+= 0.01f"])
def test_an_update_under_the_tolerance_must_be_the_right_one(lab, update):
    args = {"y": {"role": "inout", "init": {"uniform": [200, 300]}}}
    result = lab.measure(f"y[i] {update};", args=args, reference={"y": "y + 0.01 * x"})
    refused(result, "wrong_output", "over half of their update")


@pytest.mark.parametrize("kind", ["int", "float"])
def test_an_exact_tie_is_no_rounding(lab, kind):
    fields = {
        "args": {"x": {"type": kind, "init": {"integers": [0, 100]}}},
        "reference": {"y": "1.5 * (x > 50)"},
    }
    assert lab.measure("y[i] = 1.5f * (x[i] > 50);", **fields).verified
    assert lab.measure("y[i] = 1.5f * (x[i] >= 50);", **fields).status == "wrong_output"


def test_a_reference_that_holds_only_in_float(lab):
    magic = "(0x5F3759DF - (abs(x).view(np.int32) >> 1)).view(np.float32)"
    body = "y[i] = as_float(0x5F3759DF - (as_int(fabs(x[i])) >> 1)) + OFF;"
    fields = {"reference": {"y": magic}, "params": {"OFF": [0, 1]}}
    right = lab.measure(body, **fields)
    assert (right.verified, right.rel_error) == (True, 0)
    assert lab.measure(body, at={"params": {"OFF": 1}}, **fields).status == "wrong_output"


def test_the_reference_gets_the_kernels_types_first_and_no_noise_unless_needed(lab):
    log = lab.folder / "calls"
    (lab.folder / "host.py").write_text(
        f"def twice(x):\n    print(x.dtype, file=open({str(log)!r}, 'a'), flush=True)\n"
        "    return {'y': 2 * x}\n"
    )
    assert lab.measure(reference="host.py:twice").verified
    calls = log.read_text().split()
    assert calls == ["float32", "float64"] * 2  # on the samples' data, and on fresh data


def suggested(reason):
    return [yaml.safe_load(form) for form in re.findall(r"\{[^}]*\}", reason)]


@pytest.mark.parametrize("declared", [None, 0, 1e-3, {"atol": 1e-3}, {"rtol": 1e-5}])
def test_the_suggested_tolerances_are_the_smallest_that_pass(lab, declared):
    fields = {"args": {"x": {"init": {"uniform": [1, 2]}}}}
    body = "y[i] = i == 7 ? 2.01f * x[i] : i == 700 ? 2.2f * x[i] : 2 * x[i];"
    result = lab.measure(body, tolerance=declared, **fields)
    refused(result, "wrong_output", r"first is y\[7\] .* worst is y\[700\] = \d")
    with_atol, with_rtol = suggested(result.reason)
    for name, form in (("atol", with_atol), ("rtol", with_rtol)):
        value = float(form[name])
        for factor, start in ((1, "The samples were right|$"), (0.98, "1 of 1,000")):
            again = lab.measure(body, tolerance=form | {name: factor * value}, **fields)
            assert re.match(start, again.reason), again.reason


def test_flushing_small_values_needs_an_atol(lab):
    body = "const float p = exp(20 * (x[i] - 1)); y[i] = p < 1e-7f ? 0 : p;"
    fields = {"reference": {"y": "np.exp(20 * (x - 1))"}}
    refused(lab.measure(body, **fields), "wrong_output", r"\{atol: (9\.\d+e-08|1e-07)\}")
    assert lab.measure(body, tolerance={"atol": 1e-7}, **fields).verified


@pytest.mark.parametrize(
    ("tolerance", "offset", "status"),
    [
        ({"atol": 0.01, "rtol": 0}, 0.009, "ok"),
        ({"atol": 0.01, "rtol": 0}, 0.011, "wrong_output"),
        ({"atol": 0.01, "rtol": 0.01}, 0.029, "ok"),
        ({"atol": 0.01, "rtol": 0.01}, 0.031, "wrong_output"),
        ({"rtol": 0.01}, 0.019, "ok"),
        ({"rtol": 0.01}, 0.021, "wrong_output"),
        ({"rtol": 0}, 1e-6, "wrong_output"),
    ],
)
def test_an_element_may_be_off_by_atol_plus_rtol_times_its_magnitude(
    lab, tolerance, offset, status
):
    args = {"x": {"init": {"uniform": [1, 1.01]}}}
    result = lab.measure(f"y[i] = 2 * x[i] + {offset}f;", args=args, tolerance=tolerance)
    assert result.status == status, result.reason


@pytest.mark.parametrize(("offset", "status"), [(1, "ok"), (2, "wrong_output")])
def test_atol_counts_levels_of_an_integer(lab, offset, status):
    fields = {"args": BYTES, "reference": {"y": "x // 2"}, "tolerance": {"atol": 1}}
    result = lab.measure(f"y[i] = x[i] / 2 + {offset};", **fields)
    assert (result.status, result.max_abs_error) == (status, offset)


def test_the_last_bit_of_a_long_counts(lab):
    args = {"x": {"type": "long", "init": {"integers": [2**61, 2**62]}}, "y": {"type": "long"}}
    result = lab.measure("y[i] = x[i] + (i == 3);", args=args, reference={"y": "x"})
    assert (result.status, result.max_abs_error) == ("wrong_output", 1)


def test_an_output_has_a_tolerance_of_its_own(lab):
    fields = {"extra": SECOND, "reference": {"y": "2 * x", "z": 1000}}
    body = "y[i] = FACTOR * x[i]; z[i] = 1001;"
    right, wrong = body.replace("FACTOR", "2"), body.replace("FACTOR", "2.01f")
    result = lab.measure(right, args=second_output(), tolerance={"rtol": 0.01}, **fields)
    refused(result, "wrong_output", r"elements of z .*atol: 1\}.* on z\.")
    loose = second_output(tolerance={"atol": 1})
    assert lab.measure(right, args=loose, **fields).verified
    refused(lab.measure(wrong, args=loose, **fields), "wrong_output", "elements of y")


def test_a_check_can_take_both_parts_of_the_tolerance(lab):
    (lab.folder / "host.py").write_text(
        "def judge(y, tolerance, rtol, atol):\n    return repr((tolerance, rtol, atol))\n"
    )
    for declared, given in ((None, "0.0001, 0.0001, 0.0"), ({"rtol": 0.5, "atol": 2}, "0.5, 2.0")):
        assert given in lab.measure(check="host.py:judge", tolerance=declared).reason


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tolerance": {"atl": 1}}, "Did you mean 'atol'"),
        ({"tolerance": {}}, "give rtol, atol or both"),
        ({"tolerance": {"atol": -1}}, "tolerance.atol: .* greater than or equal to 0"),
        ({"args": {"x": {"tolerance": 1}}}, "only an output"),
    ],
)
def test_a_bad_tolerance_is_named(lab, fields, message):
    with pytest.raises(UserError, match=message):
        lab.measure(**fields)


def test_the_error_of_right_and_wrong_rows(lab):
    fields = {"args": {"x": {"init": {"uniform": [1, 1.0001]}}}}
    exact = lab.measure(**fields)
    assert (exact.rel_error, exact.max_abs_error) == (0, 0)
    for offset, status in ((1e-4, "ok"), (1, "wrong_output")):
        result = lab.measure(f"y[i] = 2 * x[i] + (i < 250) * {offset:f}f;", **fields)
        assert result.status == status
        assert result.max_abs_error == pytest.approx(offset, rel=0.01)
        assert result.rel_error == pytest.approx(offset / 4, rel=0.01)
    assert lab.measure("").rel_error == math.inf


def test_the_error_is_measured_from_the_reference_in_double(lab):
    body = "TYPE s = 0; for (int j = 0; j < n; j++) y[j] = s += x[j];"
    fields = {"args": {"x": {"init": {"uniform": [0, 1]}}}, "reference": {"y": "np.cumsum(x)"}}
    rough, fine = (
        lab.measure(body.replace("TYPE", kind), n=2**18, **fields, **SERIAL).rel_error
        for kind in ("float", "double")
    )
    assert fine < 6e-8 < 5e-7 < rough


def test_a_check_alone_gives_no_error(lab):
    (lab.folder / "host.py").write_text("def judge(x, y):\n    return (y == 2 * x).all()\n")
    result = lab.measure(RIGHT, check="host.py:judge")
    assert (result.verified, result.rel_error, result.max_abs_error) == (True, None, None)


@pytest.mark.parametrize("scaled", ["a", "b"])
def test_large_rows_or_columns_excuse_no_others_in_matmuls_check(scaled):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-1, 1, (2, 300, 300)).astype(np.float32)
    (a if scaled == "a" else b.T)[:10] *= 1e6
    check = load_manifest(ROOT / "conf/kernel/matmul.yaml").data["check"]
    offered = {"a": a, "b": b, "c": a @ b, "tolerance": 1e-4, "seed": 0}
    assert scripts.call(check, ROOT / "conf/kernel", offered) is None
    offered["c"][200, 200] += 0.05
    complaint = scripts.call(check, ROOT / "conf/kernel", offered)
    assert complaint.startswith("1 of 90,000 elements of c are wrong. The first is c[200, 200]")
    assert re.search(r"atol of 0\.0(49|50)", complaint)


@pytest.mark.usefixtures("store")
def test_errors_reach_every_output_and_the_report_plots_them_against_speed(cli, tmp_path):
    from mlflow import MlflowClient

    factors = {
        "exact": "2",
        "near": "2.00002",
        "nearer": "2.000002",
        "wrong": "3",
        "nan": "1e38 * 1e38",
    }
    variants = {name: {"defines": {"FACTOR": factor}} for name, factor in factors.items()}
    write_kernel(tmp_path, "if (i < n) y[i] = (float)FACTOR * x[i];", variants=variants)
    done = cli.sweep("kernel=twice.yaml", "variant=all", "tracking=mlflow")
    errors = done.results.set_index("variant").rel_error.to_dict()
    expected = {"exact": 0, "near": 1e-5, "nearer": 1e-6, "wrong": 0.5, "nan": math.inf}
    assert errors == pytest.approx(expected, rel=0.1)
    rows = json.loads(cli("export", "sweep", "--format", "json").text, parse_constant=pytest.fail)
    assert rows[-1]["max_abs_error"] == "Infinity"

    client = MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}")
    experiment = client.get_experiment_by_name("twice").experiment_id
    runs = client.search_runs([experiment], "tags.kind = 'point' and metrics.rel_error > 0.1")
    assert {run.data.params["variant"] for run in runs} == {"wrong", "nan"}

    page = (done.folder / "report.html").read_text()
    figures = json.loads(re.search(r'id="figures">(.*?)</script>', page)[1])
    (chart,) = (one for one in figures if "relative error" in str(one["layout"].get("xaxis")))
    plotted = [trace["x"][0] for trace in chart["data"]]
    assert plotted == pytest.approx([1e-7, 1e-5, 1e-6], rel=0.1)
    same = cli.sweep("kernel=twice.yaml", "variant=near", "local_size=8,16", out="same")
    assert "Speed against error" not in (same.folder / "report.html").read_text()
