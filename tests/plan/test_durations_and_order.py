"""Parsing durations, the coarse-to-fine order of sizes, and hiding a tracking URI's password."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.errors import UserError
from runner.plan.plan import coarse_to_fine
from runner.plan.settings import parse_duration
from runner.tracking.passwords import redact


@given(st.integers(0, 999), st.integers(0, 59), st.integers(1, 59))
def test_durations_add_up(hours, minutes, seconds):
    total = 3600 * hours + 60 * minutes + seconds
    assert parse_duration("budget", f"{hours}h{minutes}M {seconds}s") == total
    assert parse_duration("budget", str(total)) == total


@pytest.mark.parametrize("text", ["0", "0s", "-5s", "soon", "1,5h", "5x", "1.2.3", "1h30"])
def test_text_that_is_not_a_duration_is_refused(text):
    with pytest.raises(UserError, match="90s"):
        parse_duration("budget", text)


@given(st.integers(0, 3000))
def test_the_order_has_each_size_once(count):
    assert sorted(coarse_to_fine(count)) == list(range(count))


def test_any_prefix_of_the_order_covers_the_range():
    order = list(coarse_to_fine(8065))
    assert order[:3] == [0, 8064, 4032]
    for length in (9, 100, 1000):
        prefix = sorted(order[:length])
        assert max(b - a for a, b in pairwise(prefix)) <= 2 * 8065 / length


@given(st.text("QZ@:/%?&#!", min_size=1, max_size=12))
def test_a_password_is_hidden_whatever_characters_it_has(password):
    address = f"postgresql://user:{password}@localhost:5432/runs"
    assert redact(address) == "postgresql://user:***@localhost:5432/runs"
