"""Tests of the guided search and its model, on made-up costs."""

import itertools
from collections import deque

import numpy as np
import pytest

from runner.tuning import search as search_module
from runner.tuning.model import Features, Model, normal_scores
from runner.tuning.search import GuidedSearch

SPACE = [
    {"kind": kind, "a": 2**a, "b": b}
    for kind, a, b in itertools.product("xy", range(12), range(20))
    if a != b
]


def bowl(at):
    """The least cost is 1, at one point of `SPACE`. Points with a large `b` fail."""
    cost = 1 + (at["kind"] == "x") + abs(at["a"].bit_length() - 9) + abs(at["b"] - 5)
    return None if at["b"] > 17 else cost


def run(search, space, cost, trials, ahead=None):
    """Return the points that a search tries, if it is asked for `ahead` points at a time."""
    coming, tried = deque(), []
    for left in range(trials, 0, -1):
        while len(coming) < min(ahead or search.lookahead, left):
            coming.append(search.ask())
        tried.append(coming.popleft())
        search.tell(tried[-1], cost(space[tried[-1]]))
    return tried


@pytest.mark.parametrize("lookahead", [1, 7])
def test_the_search_finds_the_best_point_and_never_repeats_one(lookahead):
    for seed in range(3):
        tried = run(GuidedSearch(SPACE, seed, lookahead), SPACE, bowl, 56)
        assert (tried[0], len(set(tried))) == (0, 56)
        assert 1 in [bowl(SPACE[index]) for index in tried]


def test_the_points_depend_on_the_seed_and_not_on_when_they_are_asked_for():
    early, late, other = (
        run(GuidedSearch(SPACE, seed, 6), SPACE, bowl, 30, ahead)
        for seed, ahead in [(0, 6), (0, 1), (1, 6)]
    )
    assert early == late != other


def test_a_search_learns_from_trials_that_another_strategy_chose():
    search, earlier = GuidedSearch(SPACE, 0), range(3, len(SPACE), 11)
    for index in earlier:
        search.tell(index, bowl(SPACE[index]))
    tried = run(search, SPACE, bowl, 8)
    assert not set(tried) & set(earlier)
    assert 1 in [bowl(SPACE[index]) for index in tried]


@pytest.mark.parametrize(
    "cost", [lambda at: None, lambda at: 1.0, lambda at: 1.0 + len(repr(at)) % 5]
)
@pytest.mark.parametrize(
    "space",
    [
        [{"a": 0}, {"a": 1}],
        [{"a": value} for value in (-3, 0, 0.5, 1e300, True, *range(30, 45))],
        [{"a": value} for value in ("x", "y", *range(20))],
        [{"variant": "p", "a": a} for a in range(12)] + [{"variant": "q", "b": 2}, {"b": 64}],
        [{"local_x": x, "local_y": 256 // x, "a": a} for x in (1, 4, 16, 64) for a in range(5)],
    ],
)
def test_any_space_is_searched_to_its_last_point(space, cost, monkeypatch):
    monkeypatch.setattr(search_module, "MAX_MODELLED", 12)
    tried = run(GuidedSearch(space, 0, 3), space, cost, len(space))
    assert sorted(tried) == list(range(len(space)))


def test_a_choice_considers_a_bounded_number_of_points(monkeypatch):
    sizes, predict = [], Model.expected_improvement

    def counting(model, candidates, tried, *rest):
        sizes.append((len(candidates), len(tried)))
        return predict(model, candidates, tried, *rest)

    monkeypatch.setattr(Model, "expected_improvement", counting)
    space = [{"a": a, "b": b} for a in range(200) for b in range(100)]
    search = GuidedSearch(space, 0)
    for index in range(0, len(space), 20):
        search.tell(index, 1.0 + index % 7)
    search.ask()
    ((candidates, modelled),) = sizes
    assert candidates <= 3 * search_module.MAX_CANDIDATES
    assert modelled == search_module.MAX_MODELLED


def test_the_fit_finds_which_axis_matters():
    features = Features([{"a": a, "b": b} for a in range(8) for b in range(8)])
    tried = np.random.default_rng(0).permutation(64)[:40]
    scores = normal_scores(np.sin(tried // 8 / 1.5))
    weights = Model(features, features.weights).fitted(tried, scores).weights
    assert weights[:2].sum() > 10 * weights[2:].sum()


def test_a_pending_point_is_less_promising_than_it_was():
    features = Features([{"a": a} for a in range(20)])
    model, tried = Model(features, features.weights), np.array([0, 3, 19])
    at, scores = np.array([10]), np.array([-1.0, 1.0, 0.0])
    before, after = (model.expected_improvement(at, tried, scores, p) for p in (at[:0], at))
    assert after < before / 2
