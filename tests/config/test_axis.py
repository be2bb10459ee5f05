"""Parsing the text of an axis into its values."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.config.axis import parse_axis
from runner.errors import UserError
from runner.manifest.spelling import parse_shape


@given(st.text("0123456789xXkKme.,[]()-_ :'\"rangpow", max_size=14))
def test_any_size_text_gives_shapes_or_a_message(text):
    with suppress(UserError):
        axis = parse_axis("size", text)
        assert len(axis) >= 1
        assert min(parse_shape(next(iter(axis)))) >= 1


@given(st.integers(-50, 50), st.integers(1, 50), st.integers(1, 9), st.integers(0, 99))
def test_a_range_matches_python_and_can_be_mixed_with_values(start, length, step, extra):
    axis = parse_axis("size", f"range({start},{start + length}, {step}),{extra}")
    assert list(map(int, axis)) == [*range(start, start + length, step), extra]


@pytest.mark.parametrize(
    ("key", "text", "values"),
    [
        ("size", "pow2:100:1k", ["128", "256", "512", "1024"]),
        ("size", "range(1k,4K,1k)", ["1024", "2048", "3072"]),
        ("size", "choice(8,16)", ["8", "16"]),
        ("size", "[8,4],16", ["[8,4]", "16"]),
        ("cache", "[cold, warm]", ["cold", "warm"]),
        ("params.A", "range(0.5,1.1,0.25)", ["0.5", "0.75", "1"]),
        ("device", "Intel(R) Core,'a, b',o'brien", ["Intel(R) Core", "a, b", "o'brien"]),
    ],
)
def test_each_form_of_an_axis_gives_its_values(key, text, values):
    assert list(parse_axis(key, text)) == values
