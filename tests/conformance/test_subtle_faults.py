"""Wrong or idle kernels that a plain comparison within a tolerance would pass."""

import pytest
from kit import RIGHT

from runner.results.point import Timing

HEAVY = "float v = x[i]; for (int r = 0; r < 20000; r++) v = v * one + (one - 1);"
ONE = {"one": {"type": "float", "value": 1}}


@pytest.mark.parametrize("expected", ["np.prod(1 + x / 100)", "100 * np.exp(x.sum() / 640)"])
def test_the_allowance_for_long_sums_is_bounded_for_any_reference(lab, expected):
    fields = {"args": {"y": {"shape": [1]}}, "reference": {"y": expected}, "n": 16384}
    assert lab.measure("if (i == 0) y[0] = 0;", **fields).status == "wrong_output"


@pytest.mark.parametrize(
    ("fraction", "status"), [(0, "wrong_output"), (0.5, "wrong_output"), (1, "ok")]
)
def test_an_update_under_the_tolerance_must_still_be_made(lab, fraction, status):
    args = {"y": {"role": "inout", "init": {"uniform": [320, 340]}}}
    body = f"if (i < n * (float){fraction}) y[i] += 0.05f * x[i];"
    assert lab.measure(body, args=args, reference={"y": "y + 0.05 * x"}).status == status


@pytest.mark.parametrize(("rest", "status"), [("2 * x[i]", "ok"), ("-7", "wrong_output")])
def test_a_huge_sentinel_does_not_widen_the_bound_of_other_elements(lab, rest, status):
    body = f"if (i < n) y[i] = x[i] > 0.9f ? 1e30f : {rest};"
    assert lab.measure(body, reference={"y": "np.where(x > 0.9, 1e30, 2 * x)"}).status == status


def test_a_check_verifies_only_the_outputs_it_takes_and_never_a_nan(lab):
    (lab.folder / "host.py").write_text(
        "def judge(x, y):\n    return not abs(y - 2 * x).max() > 0\n"
    )
    second = {
        "args": {"z": {"type": "float", "shape": ["n"], "role": "out"}},
    }
    body, check = f"{RIGHT} z[i] = -1;", "host.py:judge"
    assert not lab.measure(body, check=check, reference=None, **second).verified
    assert lab.measure(body, check=check, reference={"z": "-1"}, **second).verified
    assert lab.measure(body, check=check, reference={"z": "x"}, **second).status == "wrong_output"
    assert lab.measure("y[i] = NAN;", check=check).status == "wrong_output"
    assert not lab.measure("y[i] = NAN;", check=check, reference=None).verified


def test_a_kernel_that_remembers_its_result_in_scratch_is_implausible(any_lab):
    body = f"if (memo[i] == 0) {{ {HEAVY} memo[i] = 2 * v; }} y[i] = memo[i];"
    memo = {"type": "float", "shape": ["n"], "role": "scratch"}
    fields = {"n": any_lab.work_items(8192)}
    if any_lab.kind == "gpu":
        body = body.replace("20000", "500000")
    result = any_lab.measure(body, args=ONE | {"memo": memo}, **fields)
    assert (result.status, "reset: true" in result.reason) == ("implausible", True)
    assert any_lab.measure(body, args=ONE | {"memo": memo | {"reset": True}}, **fields).verified


def test_amortized_launches_that_skip_finished_work_are_implausible(lab):
    body = f"if (y[i] == 0) {{ {HEAVY} y[i] = 2 * v; }}"
    args = {"y": {"role": "inout", "init": "zeros"}} | ONE
    at = {"timing": Timing.AMORTIZED, "iterations": 32}
    result = lab.measure(body, args=args, n=lab.work_items(8192), at=at)
    assert (result.status, "timing=system" in result.reason) == ("implausible", True)


def test_a_tolerance_for_floats_leaves_integers_exact(lab):
    args = {"z": {"type": "int", "shape": ["n"], "role": "out"}}
    fields = {"args": args, "reference": {"y": "2 * x", "z": 100000}}
    assert lab.measure(f"{RIGHT} z[i] = 100001;", tolerance=1e-3, **fields).status == "wrong_output"


def test_an_integer_output_that_is_added_into_needs_no_reference_to_be_caught(any_lab):
    result = any_lab.measure("y[i] += 1;", args={"y": {"type": "int"}}, reference=None)
    assert "added into" in result.reason
