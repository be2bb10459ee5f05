"""A correct kernel is never refused."""

import pytest
from kit import RIGHT, accepted, load_manifest, point

from runner.results.point import Timing


@pytest.mark.parametrize("timing", Timing)
@pytest.mark.parametrize("iterations", [1, 100])
def test_a_kernel_that_updates_in_place_is_accepted(any_lab, iterations, timing):
    fields = {"args": {"y": {"role": "inout"}}, "reference": {"y": "y + 2 * x"}}
    at = {"iterations": iterations, "timing": timing}
    accepted(any_lab.measure("if (i < n) y[i] += 2 * x[i];", at=at, **fields))


@pytest.mark.parametrize("iterations", [1, 100])
def test_a_histogram_with_atomics_is_accepted(any_lab, iterations):
    args = {
        "x": {"type": "int"},
        "y": {"type": "int", "shape": [100], "role": "inout", "init": "zeros"},
    }
    reference = {"y": "np.bincount(x, minlength=100)"}
    body = "if (i < n) " + any_lab.source.atomic_increment("y + x[i]")
    accepted(any_lab.measure(body, args=args, reference=reference, at={"iterations": iterations}))


def test_a_long_sum_that_cancels_passes_in_any_order_unless_terms_are_missing(lab):
    body = "float sum = 0; for (int j = 0; j < n - SHORT; j++) sum += x[j]; y[0] = sum;"
    path = lab.write(
        body,
        args={"x": {"init": "host.py:cancelling"}, "y": {"shape": [1]}},
        params={"SHORT": [0, 100]},
        global_size=[1],
        local_size=[1],
        reference={"y": "x.sum()"},
    )
    (lab.folder / "host.py").write_text(
        "def cancelling(n, rng):\n    x = rng.uniform(-1, 1, n)\n    return x - x.mean()\n"
    )
    manifest = load_manifest(path)
    for seed in range(3):
        point_runner = lab.point_runner(manifest, seed=seed)
        accepted(point_runner.measure(point(manifest, 2**18), 0).result)
        short = point_runner.measure(point(manifest, 2**18, params={"SHORT": 100}), 0).result
        assert short.status == "wrong_output"


def test_a_reference_may_round_worse_than_the_kernel(lab):
    accepted(lab.measure(reference={"y": "2 * x + 1e5 - 1e5"}))


@pytest.mark.parametrize(
    ("value", "expected"),
    [("0", "0 * x"), ("sqrt(x[i])", "np.sqrt(x)"), ("x[i] / (x[i] > 0)", "x / (x > 0)")],
)
def test_an_output_may_be_zero_nan_or_infinite_if_the_reference_is(any_lab, value, expected):
    accepted(any_lab.measure(f"if (i < n) y[i] = {value};", reference={"y": expected}))


def test_an_unwritten_output_does_not_match_a_nan_reference(any_lab):
    assert any_lab.measure("", reference={"y": "np.nan"}).status == "wrong_output"


def test_rounding_may_differ_from_launch_to_launch(any_lab):
    body = "if (i < n) y[i] = (2 + 1e-6f * (seen[i]++ % 7)) * x[i];"
    args = {"seen": {"type": "int", "shape": ["n"], "role": "scratch"}}
    accepted(
        any_lab.measure(
            body,
            args=args,
        )
    )


def test_the_devices_largest_work_group_is_tried(any_lab):
    accepted(any_lab.measure(at={"local_size": str(any_lab.session.device.max_work_group)}))


def test_without_a_reference_a_kernel_runs_unverified(any_lab):
    result = any_lab.measure(reference=None)
    assert (result.status, result.verified) == ("ok", False)


def test_an_output_that_the_reference_leaves_out_is_unverified(lab):
    args = {"z": {"type": "uchar", "shape": ["n"], "role": "out"}}
    result = lab.measure(
        f"{RIGHT} if (i < n) z[i] = i;",
        args=args,
    )
    assert (result.status, result.verified) == ("ok", False)


@pytest.mark.parametrize(
    ("verdict", "status"),
    [
        ("assert (y == y_in + x).all()", "ok"),
        ("assert (y == y_in).all()", "wrong_output"),
        ("return False", "wrong_output"),
        ("return 'off by one'", "wrong_output"),
    ],
)
def test_a_check_judges_in_place_of_a_reference(lab, verdict, status):
    (lab.folder / "host.py").write_text(f"def judge(x, y, y_in):\n    {verdict}\n")
    fields = {"args": {"y": {"role": "inout"}}, "check": "host.py:judge"}
    assert lab.measure("if (i < n) y[i] += x[i];", **fields).status == status
