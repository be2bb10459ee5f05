"""Test the words for where an output's wrong elements lie."""

import numpy as np
import pytest

from runner.inspection.wrong_elements import describe

INDEX = np.arange(4096)
ROW, COLUMN = np.indices((96, 80))
CASES = {
    "Every element of y": INDEX >= 0,
    "the last 5 elements (from 4,091 on)": INDEX > 4090,
    "the last element.": INDEX == 4095,
    "Only y[77] is wrong": INDEX == 77,
    "elements 256 to 511": INDEX // 256 == 1,
    "every fourth element, from element 3 on": INDEX % 4 == 3,
    "the last 3 elements of every 4.": INDEX % 4 > 0,
    "the first element of every 100, the edge of a tile": INDEX % 100 == 0,
    "the first element and the last element of every 64, the edge": (INDEX + 1) % 64 < 2,
    "the last 3 rows (from 93 on)": ROW > 92,
    "the last row.": ROW == 95,
    "the last 2 rows (from 94 on), and in the last 4 columns": (ROW > 93) | (COLUMN > 75),
    "the last 16 rows (from 80 on), and there in the first 16 columns": (ROW > 79) & (COLUMN < 16),
    "the first row and the last row, and in the first column and the last column": (
        (ROW % 95 == 0) | (COLUMN % 79 == 0)
    ),
    "the last column of every 16, the edge of a tile": COLUMN % 16 == 15,
    "the last row of every 8, the edge of a tile, and in the last column of every 8": (
        (ROW % 8 == 7) | (COLUMN % 8 == 7)
    ),
    "every fourth column, from column 1 on": COLUMN % 4 == 1,
    "every third element, from element 0 on, in the order of memory": (ROW * 80 + COLUMN) % 3 == 0,
    "all but the diagonal": ROW != COLUMN,
    "the triangle below the diagonal": ROW > COLUMN,
}


@pytest.mark.parametrize("words", CASES)
def test_each_pattern_is_named(words):
    assert words in describe("y", CASES[words])


@pytest.mark.parametrize("words", ["the last 3 rows (from 93 on)", *list(CASES)[14:17]])
def test_elements_that_are_right_by_chance_do_not_hide_a_pattern(words):
    kept = np.random.default_rng(0).random(ROW.shape) < 0.9
    assert words in describe("y", CASES[words] & kept)


def test_a_flat_buffer_is_read_in_the_rows_of_the_problem():
    text = describe("y", (ROW > 92).reshape(-1), dims=(96, 80))
    assert "the last 3 rows (from 93 on), in rows of 80" in text


@pytest.mark.parametrize("shape", [(4096,), (96, 80), (16, 16, 16)])
@pytest.mark.parametrize("share", [0.003, 0.05, 0.5, 0.97])
def test_noise_gets_no_pattern(shape, share):
    for seed in range(5):
        wrong = np.random.default_rng(seed).random(shape) < share
        assert "no regular pattern" in describe("y", wrong, dims=(64,))


def test_the_few_elements_that_swapped_indices_leave_in_place_make_no_pattern():
    index = np.arange(7000)
    assert "Nearly all" in describe("y", index.reshape(100, 70) != index.reshape(70, 100).T)
