"""Choose which point of a space to measure next. No point is chosen twice."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from runner.manifest.formula import Value

Settings = Mapping[str, Value]  # one point's place on each axis
RANDOM_START = 10


class Search(Protocol):
    def ask(self) -> int:
        """The index of a point that has not been asked for."""

    def tell(self, index: int, time_s: float | None) -> None:
        """None for a point that failed, or was not verified."""


class InOrder:
    def __init__(self) -> None:
        self._next = 0

    def ask(self) -> int:
        self._next += 1
        return self._next - 1

    def tell(self, index: int, time_s: float | None) -> None:
        pass


class Guided:
    """Optuna's TPE, after the first point and a few random ones.

    It proposes places on the axes, with no regard to constraints or to what has been measured.
    The nearest valid point that is still open is taken instead, so no trial is wasted.
    """

    def __init__(self, space: Sequence[Settings], seed: int) -> None:
        import optuna  # slow to import, and an exhaustive search does without it

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._optuna = optuna
        self._random = np.random.default_rng(seed)
        self._axes: dict[str, optuna.distributions.BaseDistribution] = {}
        columns, ordered = [], []
        for name in dict.fromkeys(name for settings in space for name in settings):
            values = [settings.get(name, -math.inf) for settings in space]
            ordered.append(not any(isinstance(value, str) for value in values))
            distinct = sorted(set(values), key=float if ordered[-1] else str)
            places = {value: place for place, value in enumerate(distinct)}
            columns.append([places[value] for value in values])
            self._axes[name] = (
                optuna.distributions.IntDistribution(0, len(places) - 1)
                if ordered[-1]
                else optuna.distributions.CategoricalDistribution(list(places.values()))
            )
        self._places, self._ordered = np.array(columns).T, np.array(ordered)
        self._open = np.ones(len(space), bool)
        with warnings.catch_warnings(action="ignore"):  # Older releases call it experimental.
            sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True, n_startup_trials=0)
        self._study = optuna.create_study(sampler=sampler)

    def ask(self) -> int:
        asked = np.count_nonzero(~self._open)
        if asked < RANDOM_START:
            distance = np.arange(len(self._open)) * (asked == 0)
        else:
            trial = self._study.ask(self._axes)
            self._study.tell(trial, state=self._optuna.trial.TrialState.FAIL)  # only a proposal
            steps = np.abs(self._places - [trial.params[name] for name in self._axes])
            distance = np.where(self._ordered, steps, steps > 0).sum(axis=1)
        nearest = np.flatnonzero(self._open & (distance == distance[self._open].min()))
        index = int(self._random.choice(nearest))
        self._open[index] = False
        return index

    def tell(self, index: int, time_s: float | None) -> None:
        params = dict(zip(self._axes, self._places[index].tolist(), strict=True))
        trial = self._optuna.create_trial(
            params=params, distributions=self._axes, value=time_s or math.inf
        )
        self._study.add_trial(trial)
