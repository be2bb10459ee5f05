"""Our own parsers: sizes, axes, durations, formulas and passwords."""

from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.config.axis import parse_axis
from runner.errors import UserError
from runner.manifest import formula
from runner.manifest.spelling import parse_count, parse_shape
from runner.plan.plan import coarse_to_fine
from runner.plan.settings import parse_duration
from runner.tracking.passwords import redact

SIDES = st.lists(st.integers(1, 10**9), min_size=1, max_size=4)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        *[("1024", 1024), ("4k", 4096), ("4K", 4096), ("1M", 2**20), ("1m", 2**20), ("1G", 2**30)],
        *[("1e6", 10**6), ("1E6", 10**6), ("2.5e3", 2500), ("1.5k", 1536), ("1_000", 1000)],
    ],
)
def test_counts(text, count):
    assert parse_count(text) == count


@pytest.mark.parametrize("text", ["", "k", "1.5", "1.000", "024", "1e-3", "4kb", "1e99", "٣"])
def test_what_is_no_count(text):
    with pytest.raises(UserError):
        parse_count(text)


@given(SIDES, st.sampled_from(["x", "X", "×", " x "]))
def test_every_spelling_of_a_shape_agrees(sides, cross):
    assert parse_shape(cross.join(map(str, sides))) == parse_shape(str(sides)) == tuple(sides)


@given(st.text("0123456789xXkKme.,[]()-_ :'\"rangpow", max_size=14))
def test_any_size_text_gives_shapes_or_a_message(text):
    with suppress(UserError):
        axis = parse_axis("size", text)
        assert len(axis) >= 1
        assert min(parse_shape(next(iter(axis)))) >= 1


@given(st.integers(-50, 50), st.integers(1, 50), st.integers(1, 9), st.integers(0, 99))
def test_a_range_is_pythons_and_mixes_with_values(start, length, step, extra):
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
def test_axes(key, text, values):
    assert list(parse_axis(key, text)) == values


@given(st.integers(0, 999), st.integers(0, 59), st.integers(1, 59))
def test_durations_add_up(hours, minutes, seconds):
    total = 3600 * hours + 60 * minutes + seconds
    assert parse_duration("budget", f"{hours}h{minutes}M {seconds}s") == total
    assert parse_duration("budget", str(total)) == total


@pytest.mark.parametrize("text", ["0", "0s", "-5s", "soon", "1,5h", "5x", "1.2.3", "1h30"])
def test_what_is_no_duration(text):
    with pytest.raises(UserError, match="90s"):
        parse_duration("budget", text)


@given(st.integers(0, 3000))
def test_the_order_holds_each_size_once(count):
    assert sorted(coarse_to_fine(count)) == list(range(count))


def test_any_prefix_of_the_order_covers_the_range():
    order = list(coarse_to_fine(8065))
    assert order[:3] == [0, 8064, 4032]
    for length in (9, 100, 1000):
        prefix = sorted(order[:length])
        assert max(b - a for a, b in pairwise(prefix)) <= 2 * 8065 / length


@given(st.integers(1, 10**6), st.integers(1, 999))
def test_formulas_follow_python(n, tile):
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
def test_refused_formulas(text, cause):
    with pytest.raises(UserError, match=cause):
        formula.integer(text, {"n": 9})


@given(st.text("QZ@:/%?&#!", min_size=1, max_size=12))
def test_a_password_is_hidden_whatever_it_holds(password):
    address = f"postgresql://user:{password}@localhost:5432/runs"
    assert redact(address) == "postgresql://user:***@localhost:5432/runs"
