"""Strategies that choose which point of a search space to measure next, never the same twice."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from runner.manifest.formula import Value

Settings = Mapping[str, Value]  # One point's value on each axis, such as {"TILE": 16}.
RANDOM_START = 10  # The guided search uses its model only after this many trials.


class Search(Protocol):
    """A search strategy. The tuner calls `ask` for a point, measures it, and then calls `tell`."""

    def ask(self) -> int:
        """Return the index of the next point to measure, which was not reported before."""

    def tell(self, index: int, cost: float | None) -> None:
        """Report a point's time or energy. It is None if the point failed, or was not verified.

        A resumed search also reports points that `ask` did not return, and never gets them again.
        """


class InOrder:
    """The exhaustive search: it tries every point, in the order of the search space."""

    def __init__(self) -> None:
        self._next = 0
        self._tried: set[int] = set()

    def ask(self) -> int:
        while self._next in self._tried:
            self._next += 1
        return self._next

    def tell(self, index: int, cost: float | None) -> None:
        self._tried.add(index)


class TpeSearch:
    """A search that uses Optuna's TPE sampler, after trying point 0 and a few random points.

    TPE proposes a value for each axis. It may propose a point that breaks a constraint or was
    already measured, so the nearest valid, untried point is measured instead.
    """

    def __init__(self, space: Sequence[Settings], seed: int) -> None:
        import optuna  # This import is slow, and an exhaustive search does not need it.

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._optuna = optuna
        self._random = np.random.default_rng(seed)
        self._axes: dict[str, optuna.distributions.BaseDistribution] = {}
        columns, ordered = [], []
        for name in dict.fromkeys(name for settings in space for name in settings):
            values = [settings.get(name, -math.inf) for settings in space]
            ordered.append(not any(isinstance(value, str) for value in values))
            distinct = sorted(set(values), key=float if ordered[-1] else str)
            ranks = {value: rank for rank, value in enumerate(distinct)}
            columns.append([ranks[value] for value in values])
            self._axes[name] = (
                optuna.distributions.IntDistribution(0, len(ranks) - 1)
                if ordered[-1]
                else optuna.distributions.CategoricalDistribution(list(ranks.values()))
            )
        self._ranks, self._ordered = np.array(columns).T, np.array(ordered)
        self._untried = np.ones(len(space), bool)
        with warnings.catch_warnings(action="ignore"):  # Older Optuna warns about `multivariate`.
            sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True, n_startup_trials=0)
        self._study = optuna.create_study(sampler=sampler)

    def ask(self) -> int:
        asked = np.count_nonzero(~self._untried)
        if asked < RANDOM_START:
            # The first trial is point 0. After it, all points tie, so one is chosen at random.
            count = len(self._untried)
            distance = np.zeros(count, int) if asked else np.arange(count)
        else:
            trial = self._study.ask(self._axes)
            # TPE ignores a failed trial. `tell` adds the point that is really measured instead.
            self._study.tell(trial, state=self._optuna.trial.TrialState.FAIL)
            steps = np.abs(self._ranks - [trial.params[name] for name in self._axes])
            distance = np.where(self._ordered, steps, steps > 0).sum(axis=1)
        nearest = np.flatnonzero(self._untried & (distance == distance[self._untried].min()))
        return int(self._random.choice(nearest))

    def tell(self, index: int, cost: float | None) -> None:
        self._untried[index] = False
        params = dict(zip(self._axes, self._ranks[index].tolist(), strict=True))
        trial = self._optuna.create_trial(
            params=params, distributions=self._axes, value=cost or math.inf
        )
        self._study.add_trial(trial)
