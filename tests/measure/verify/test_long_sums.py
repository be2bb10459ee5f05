"""One wrong term in a long sum is too small for the bound, and must still be noticed."""

import pytest

N = 2**18


def measure(lab, loop, term="x[j]", end="sum", reference="x.sum()", init=(0, 1)):
    return lab.measure(
        f"float sum = {loop} sum += {term}; y[0] = {end};",
        n=N,
        args={"x": {"init": {"uniform": list(init)}}, "y": {"shape": [1]}},
        global_size=[1],
        local_size=[1],
        reference={"y": reference},
    )


WHOLE = "0; for (int j = 0; j < n; j++)"


@pytest.mark.parametrize(
    ("loop", "got"),
    [
        ("0; for (int j = 1; j < n; j++)", "0.99"),
        ("0; for (int j = 0; j < n - 1; j++)", "0.99"),
        ("1; for (int j = 0; j < n; j++)", "2.99"),
    ],
)
def test_a_sum_with_a_wrong_end_is_not_verified(any_lab, loop, got):
    result = measure(any_lab, loop)
    assert (result.status, result.verified) == ("ok", False)
    assert f"y[0] = {got}" in result.weak_check
    assert "expected 1.99" in result.weak_check


@pytest.mark.parametrize(
    ("term", "end", "reference", "init"),
    [
        ("x[j]", "sum", "x.sum()", (0, 1)),
        ("x[j] * x[j]", "sqrt(sum / n)", "np.sqrt(np.mean(x * x))", (-1, 1)),
        # In these, the inputs near zero count too, and their equal terms add up badly.
        ("exp(x[j])", "log(sum)", "np.log(np.exp(x).sum())", (0, 1)),
        ("fabs(x[j] - 0.3f)", "sum", "np.abs(x - 0.3).sum()", (0, 1)),
        ("log(x[j] + 1e-6f)", "sum", "np.log(x + 1e-6).sum()", (0, 1)),
        # This kernel may count on its range, which has no values near zero.
        ("x[j] < 1 ? NAN : x[j]", "sum", "x.sum()", (1, 2)),
    ],
)
def test_a_right_sum_stays_verified(any_lab, term, end, reference, init):
    result = measure(any_lab, WHOLE, f"({term})", end, reference, init)
    assert (result.status, result.verified, result.weak_check) == ("ok", True, None)
