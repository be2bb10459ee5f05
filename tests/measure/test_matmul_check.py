"""The built-in matmul's `check` (Freivalds' test) finds small errors in a large product."""

import numpy as np
import pytest
from kit import ROOT, built_in

from runner.manifest.code import scripts


@pytest.fixture(scope="module")
def product():
    """A float product with the headline's row length and depth, and fewer rows."""
    rng = np.random.default_rng(0)
    a, b = (rng.random((rows, 8192), np.float32) * 2 - 1 for rows in (64, 8192))
    return a, b, a @ b


def freivalds(a, b, c, seed=0, tolerance=1e-4):
    offered = {"a": a, "b": b, "c": c, "tolerance": tolerance, "seed": seed}
    return scripts.call(built_in("matmul").data["check"], ROOT / "conf" / "kernel", offered)


@pytest.mark.parametrize("seed", range(3))
def test_matmuls_check_finds_one_element_off_by_a_hundredth_of_the_rms(product, seed):
    a, b, c = product
    assert freivalds(a, b, c, seed) is None
    wrong = c.copy()
    wrong[seed * 20, 8191 - seed] += (-1) ** seed * 0.01 * np.sqrt(np.mean(c**2))
    found = freivalds(a, b, wrong, seed)
    assert found.startswith(f"1 of 524,288 elements of c are wrong. The first is c[{seed * 20}, ")


def test_matmuls_check_finds_swapped_operands_and_swapped_elements(product):
    a, b = product[1][:300, :300], product[1][300:600, :300]
    assert "wrong" in freivalds(a, b, b @ a)
    c = a @ b
    c[5, [1, 2]] = c[5, [2, 1]]
    assert freivalds(a, b, c).startswith("2 of 90,000")


@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_matmuls_check_holds_integers_to_their_wrapped_value(dtype):
    a, b = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (2, 20, 20), dtype)
    c = a @ b
    assert freivalds(a, b, c) is None
    c[3, :2] ^= 128
    assert freivalds(a, b, c).startswith("2 of 400")


def test_matmuls_check_allows_a_serial_sum_in_half_and_no_more(product):
    a, b = product[0][:32, :4096].astype(np.float16), product[1][:4096, :32].astype(np.float16)
    c = np.zeros((32, 32), np.float16)
    for column, row in zip(a.T, b, strict=True):
        c += np.outer(column, row)
    assert freivalds(a, b, c, tolerance=0.01) is None
    assert "as a whole" in freivalds(a, b, c * np.float16(1.02), tolerance=0.01)
    c[1, 2] += 10  # A typical element is 21.
    assert freivalds(a, b, c, tolerance=0.01).startswith("1 of 1,024")
