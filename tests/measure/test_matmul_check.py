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


def freivalds(a, b, c, seed=0):
    offered = {"a": a, "b": b, "c": c, "tolerance": 1e-4, "seed": seed}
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
