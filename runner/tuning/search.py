"""Strategies that choose which point of a search space to measure next, never the same twice."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

import numpy as np
from threadpoolctl import ThreadpoolController

from runner.tuning.model import Features, Floats, Indices, Model, Settings, normal_scores

# A search chooses up to this many points before it needs the first one's result, so that they can
# be built at the same time. The number is fixed, so that every machine tries the same points.
# Trials run in order, so with a smaller number the builders stand idle behind one slow build. With
# a larger number, each choice is based on fewer results, and the search finds slower points.
MAX_LOOKAHEAD = 16
MIN_BATCHES = 6  # A short search looks less far ahead, so that it can learn at least this often.
RANDOM_START = 10  # The guided search chooses at least this many points without its model.
MIN_RESULTS = 4  # The model is used only once it has this many results.
FIT_EVERY = 10  # The model's weights are fitted again after this many results.
# These limits keep the cost of a choice the same for any size of space and any number of trials.
MAX_CANDIDATES = 1000
MAX_MODELLED = 200
CENTRES = 3  # The neighbours of this many best points are always candidates.


class Search(Protocol):
    """A search strategy. The tuner calls `ask` for a point, measures it, and then calls `tell`."""

    lookahead: int  # The tuner may have asked for this many points that it has not reported yet.

    def ask(self) -> int:
        """Return the index of a point that was neither returned nor reported before."""

    def tell(self, index: int, cost: float | None) -> None:
        """Report a point's time or energy. It is None if the point failed, or was not verified.

        Points are reported in the order of `ask`. A resumed search first reports the points that
        the journal has, which `ask` then never returns.
        """


class InOrder:
    """The exhaustive search: it tries every point, in the order of the search space."""

    lookahead = MAX_LOOKAHEAD

    def __init__(self) -> None:
        self._next = 0
        self._chosen: set[int] = set()

    def ask(self) -> int:
        while self._next in self._chosen:
            self._next += 1
        self._chosen.add(self._next)
        return self._next

    def tell(self, index: int, cost: float | None) -> None:
        self._chosen.add(index)


def lookahead_for(trials: float) -> int:
    """Return how far a guided search with this limit looks ahead, if its points need builds."""
    return max(1, int(min(MAX_LOOKAHEAD, trials / MIN_BATCHES)))


class GuidedSearch:
    """Bayesian optimisation: point 0, a few random points, and then the most promising ones.

    Choice number n depends only on the seed, on the choices before it, and on the results of all
    but the last `lookahead - 1` of those. So it does not matter when `ask` is called, and a resumed
    search goes on exactly as it would have without the interruption.
    """

    def __init__(self, space: Sequence[Settings], seed: int, lookahead: int = 1) -> None:
        """`space` must have at least two different points."""
        self.lookahead = lookahead
        self._seed = seed
        self._features = Features(space)
        self._chosen: list[int] = []
        self._costs: list[float] = []  # They belong to the first points of `_chosen`.
        self._is_free = np.ones(len(space), bool)
        self._threads = ThreadpoolController()
        self._model = lru_cache(1)(self._fit_model)
        self._neighbours = lru_cache(4 * CENTRES)(self._find_neighbours)

    def ask(self) -> int:
        number = len(self._chosen)
        random = np.random.default_rng([self._seed, number])
        known = min(len(self._costs), number - self.lookahead + 1)
        if not number:
            index = 0
        elif number < RANDOM_START or known < MIN_RESULTS or len(set(self._costs[:known])) == 1:
            index = self._at_random(random)  # Equal costs, such as only failures, teach nothing.
        else:
            # BLAS threads keep spinning after their work, which would disturb a CPU's samples.
            with self._threads.limit(limits=1):
                index = self._most_promising(known, random)
        self._choose(index)
        return index

    def tell(self, index: int, cost: float | None) -> None:
        if len(self._costs) == len(self._chosen):
            self._choose(index)
        self._costs.append(cost or math.inf)

    def _choose(self, index: int) -> None:
        self._chosen.append(index)
        self._is_free[index] = False

    def _at_random(self, random: np.random.Generator) -> int:
        chances = self._features.prior * self._is_free
        return int(random.choice(len(chances), p=chances / chances.sum()))

    def _most_promising(self, known: int, random: np.random.Generator) -> int:
        """Choose among random points and the best points' neighbours, by `known` results."""
        tried, scores = self._observations(known)
        centres = tried[np.argsort(-scores, kind="stable")[:CENTRES]].tolist()
        groups = [
            np.flatnonzero(self._is_free),
            np.concatenate([self._neighbours(centre, 1) for centre in centres]),
            self._neighbours(centres[0], 2),
        ]
        free = (group[self._is_free[group]] for group in groups)
        samples = [random.choice(g, min(len(g), MAX_CANDIDATES), replace=False) for g in free]
        candidates = np.unique(np.concatenate(samples))
        pending = np.array(self._chosen[known:], np.intp)
        model = self._model(known - known % FIT_EVERY)
        promise = model.expected_improvement(candidates, tried, scores, pending)
        return int(candidates[np.argmax(promise * self._features.prior[candidates])])

    def _observations(self, known: int) -> tuple[Indices, Floats]:
        """Return the first `known` trials with their scores. Of many, keep the best and latest."""
        scores = normal_scores(np.array(self._costs[:known]))
        best = np.argsort(-scores, kind="stable")[: MAX_MODELLED // 2]
        latest = np.setdiff1d(np.arange(known), best)[-(MAX_MODELLED // 2) :]
        kept = np.union1d(best, latest)
        return np.array(self._chosen, np.intp)[kept], scores[kept]

    def _fit_model(self, known: int) -> Model:
        model = Model(self._features, self._features.weights)
        return model.fitted(*self._observations(known)) if known else model

    def _find_neighbours(self, centre: int, axes: int) -> Indices:
        """Return the points that differ from `centre` on exactly this many axes."""
        ranks = self._features.ranks
        return np.flatnonzero(np.count_nonzero(ranks != ranks[centre], axis=1) == axes)
