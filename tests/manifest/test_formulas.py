"""Parsing counts and shapes, and evaluating formulas."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.errors import UserError
from runner.manifest import formula
from runner.manifest.spelling import parse_count, parse_shape

SIDES = st.lists(st.integers(1, 10**9), min_size=1, max_size=4)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("1024", 1024),
        ("4k", 4096),
        ("4K", 4096),
        ("1M", 2**20),
        ("1m", 2**20),
        ("1G", 2**30),
        ("1e6", 10**6),
        ("1E6", 10**6),
        ("2.5e3", 2500),
        ("1.5k", 1536),
        ("1_000", 1000),
    ],
)
def test_each_spelling_of_a_count_is_parsed(text, count):
    assert parse_count(text) == count


@pytest.mark.parametrize("text", ["", "k", "1.5", "1.000", "024", "1e-3", "4kb", "1e99", "٣"])
def test_text_that_is_not_a_count_is_refused(text):
    with pytest.raises(UserError):
        parse_count(text)


@given(SIDES, st.sampled_from(["x", "X", "×", " x "]))
def test_every_spelling_of_a_shape_agrees(sides, cross):
    assert parse_shape(cross.join(map(str, sides))) == parse_shape(str(sides)) == tuple(sides)


@given(st.integers(1, 10**6), st.integers(1, 999))
def test_formulas_give_the_same_values_as_python(n, tile):
    names = {"n": n, "T": tile}
    assert formula.integer("cdiv(n, T) * T", names) == (n + tile - 1) // tile * tile
    assert formula.integer("2 * n**3 + max(n, T) % 7", names) == 2 * n**3 + max(n, tile) % 7


@given(st.text("n0129+-*/%()<>=,. '_[]x", max_size=16))
def test_any_formula_gives_a_value_or_a_message(text):
    with suppress(UserError):
        assert isinstance(formula.evaluate(text, {"n": 9}), int | float | str)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("9**9**9", "over the limit"),
        ("1 << 10**9", "over the limit"),
        ("'a' * 10**9", "text"),
        ("'%0999999999d' % 1", "text has no remainder"),
        ("n^2", r"\*\*"),
        ("n.__class__", "only numbers"),
        ("open('x')", "only numbers"),
        ("1 / (n - 9)", "n=9"),
        ("n / 2", "whole number"),
        ("n+" * 300 + "1", "500 characters"),
    ],
)
def test_a_bad_formula_is_refused_with_its_cause(text, cause):
    with pytest.raises(UserError, match=cause):
        formula.integer(text, {"n": 9})
