"""Predict how good an untried point is from the trials so far, with a Gaussian process.

Two points are expected to perform alike if their *features* are close. Each feature has a weight,
which is fitted to the trials, so the model learns which params matter for this kernel.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import ndtr, ndtri

from runner.manifest.formula import Value
from runner.manifest.validation import LOCAL_NAMES

Settings = Mapping[str, Value]  # One point's value on each axis, such as {"TILE": 16}.
Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]

# The weights that the fit starts from. A weight is the distance between a feature's extremes, and
# two points at the distance d have the correlation exp(-d).
MAGNITUDE_WEIGHT = 2.0
WORK_ITEMS_WEIGHT = 1.0
CHOICE_WEIGHT = 0.7  # For a switch, or for values that have no order.
EXACT_VALUE_WEIGHT = 0.3  # Neighbouring numbers can differ a lot, such as tiles of 7 and of 8.
POWER_OF_TWO_WEIGHT = 0.2
NOISE = 0.02  # The fraction of the scores' variance that is taken for noise, before the fit.
MAX_LOG_CHANGE = 5.0  # The fit may multiply or divide a weight by e to this power.
FIT_STEPS = 12
# An axis that reaches this value is probably a size. Warps, cache lines and memory banks come in
# powers of two, so other sizes are less often the best. They get this fraction of the attention.
SIZE_FROM = 32
OTHER_SIZE_PRIOR = 0.3


@dataclass(frozen=True)
class _Feature:
    values: Floats  # One for each point of the space.
    weight: float
    is_ordered: bool  # If False, all that matters is whether two values are equal.


class Features:
    """The points of one search space as numbers. The search that creates it owns it.

    `ranks` has a row for each point, and a column for each axis that varies. `prior` says how
    promising each point is before any trial, from 0 to 1.
    """

    def __init__(self, space: Sequence[Settings]) -> None:
        self.prior = np.ones(len(space))
        columns: dict[bytes, Indices] = {}
        features: list[_Feature] = []
        for name in dict.fromkeys(name for settings in space for name in settings):
            # Where variants compete, a point can lack an axis. That counts as the lowest value.
            values = [settings.get(name, -math.inf) for settings in space]
            is_numeric = not any(isinstance(value, str) for value in values)
            distinct = sorted(dict.fromkeys(values), key=float if is_numeric else str)
            rank_of = {value: rank for rank, value in enumerate(distinct)}
            ranks = np.array([rank_of[value] for value in values], np.intp)
            # An axis that only repeats another is left out, as `local_x` is if a param sets it.
            if len(distinct) == 1 or ranks.tobytes() in columns:
                continue
            columns[ranks.tobytes()] = ranks
            numbers = np.array(distinct if is_numeric else [], float)
            if len(numbers) > 2:
                features += _number_features(numbers, ranks)
            else:
                features.append(_Feature(ranks.astype(float), CHOICE_WEIGHT, is_ordered=False))
            if is_numeric and numbers[-1] >= SIZE_FROM:
                is_other_size = (numbers > 0) & ~_is_power_of_two(numbers)
                self.prior[is_other_size[ranks]] *= OTHER_SIZE_PRIOR
        features += _work_items_feature(space)
        self.ranks = np.column_stack(list(columns.values()))
        self.weights = np.array([feature.weight for feature in features])
        self._values = np.column_stack([feature.values for feature in features])
        self._is_ordered = np.array([feature.is_ordered for feature in features])

    def differences(self, points: Indices) -> Floats:
        """Return each feature's squared difference for each pair, as [point, point, feature]."""
        values = self._values[points]
        steps = values[:, None] - values
        return np.where(self._is_ordered, steps**2, steps != 0)

    def correlations(self, these: Indices, those: Indices, weights: Floats) -> Floats:
        """Return exp(-weighted sum of the differences) for each pair, without storing the terms."""
        one, other, ordered = self._values[these], self._values[those], self._is_ordered
        # SciPy's Hamming distance is a weighted mean. Every space has an unordered feature.
        distance = cdist(one[:, ~ordered], other[:, ~ordered], "hamming", w=weights[~ordered])
        distance *= weights[~ordered].sum()
        if ordered.any():
            distance += cdist(one[:, ordered], other[:, ordered], "sqeuclidean", w=weights[ordered])
        correlations: Floats = np.exp(-distance)
        return correlations


def _number_features(numbers: Floats, ranks: Indices) -> Iterator[_Feature]:
    """Describe an axis of sorted `numbers` by the magnitude, the exact value and the alignment."""
    is_positive = numbers[0] > 0 and math.isfinite(numbers[-1])
    places = np.log(numbers) if is_positive else np.arange(len(numbers), dtype=float)
    yield _Feature(_from_0_to_1(places)[ranks], MAGNITUDE_WEIGHT, is_ordered=True)
    yield _Feature(ranks.astype(float), EXACT_VALUE_WEIGHT, is_ordered=False)
    is_aligned = _is_power_of_two(numbers)
    if numbers[-1] > 8 and not is_aligned[numbers > 0].all():
        yield _Feature(is_aligned[ranks].astype(float), POWER_OF_TWO_WEIGHT, is_ordered=False)


def _work_items_feature(space: Sequence[Settings]) -> Iterator[_Feature]:
    """Describe the work-items in a work-group, which decide occupancy whatever its shape is."""
    sides = np.log([[float(settings.get(name, 1)) for name in LOCAL_NAMES] for settings in space])
    items = sides.sum(axis=1).round(9)
    if np.count_nonzero(np.ptp(sides, axis=0)) > 1 and np.ptp(items):
        yield _Feature(_from_0_to_1(items), WORK_ITEMS_WEIGHT, is_ordered=True)


def _is_power_of_two(numbers: Floats) -> NDArray[np.bool_]:
    is_power: NDArray[np.bool_] = np.frexp(numbers)[0] == 0.5
    return is_power


def _from_0_to_1(numbers: Floats) -> Floats:
    scaled: Floats = (numbers - numbers.min()) / (np.ptp(numbers) or 1)
    return scaled


def normal_scores(costs: Floats) -> Floats:
    """Turn costs into scores that follow a normal distribution. The lowest cost scores highest.

    Only the order is kept. So a few very slow points do not hide the differences among the fast
    ones, and a point that failed, whose cost is infinite, simply comes last.
    """
    ordered = np.sort(costs)
    ranks = (np.searchsorted(ordered, costs, "left") + np.searchsorted(ordered, costs, "right")) / 2
    scores: Floats = -ndtri(ranks / len(costs))
    return scores


@dataclass(frozen=True)
class Model:
    """A Gaussian process over `features`, with one weight for each of them."""

    features: Features
    weights: Floats
    noise: float = NOISE

    def fitted(self, tried: Indices, scores: Floats) -> "Model":
        """Return the model that best explains `scores`, with weights near those of this one.

        This maximises the marginal likelihood, with a log-normal prior on each weight.
        """
        differences, count = self.features.differences(tried), len(tried)
        start = np.log([*self.weights, self.noise])

        def loss_and_gradient(logs: Floats) -> tuple[float, Floats]:
            weights, noise = np.exp(logs[:-1]), math.exp(logs[-1])
            correlations = np.exp(-(differences @ weights))
            factor = cholesky(correlations + noise * np.eye(count), lower=True)
            inverse = cho_solve((factor, True), np.eye(count))
            residuals = scores - inverse.sum(axis=0) @ scores / inverse.sum()
            solved = inverse @ residuals
            variance = residuals @ solved / count + 1e-9
            slope = (inverse - np.outer(solved, solved) / variance) / 2  # Of the loss, by entry.
            by_weight = -np.tensordot(slope * correlations, differences) * weights
            loss = count / 2 * math.log(variance) + np.log(factor.diagonal()).sum()
            change = logs - start
            return loss + change @ change / 2, np.append(by_weight, noise * slope.trace()) + change

        bounds = [(log - MAX_LOG_CHANGE, log + MAX_LOG_CHANGE) for log in start]
        best = minimize(
            loss_and_gradient,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            options={"maxiter": FIT_STEPS},
        )
        return Model(self.features, np.exp(best.x[:-1]), math.exp(best.x[-1]))

    def expected_improvement(
        self, candidates: Indices, tried: Indices, scores: Floats, pending: Indices
    ) -> Floats:
        """Return by how much each candidate is expected to beat the best of `scores`.

        The `pending` points are chosen, but have no score yet. They leave the predictions as they
        are, and reduce the uncertainty around them. That keeps the next choices apart.
        """
        chosen, count = np.concatenate([tried, pending]), len(tried)
        among = self.features.correlations(chosen, chosen, self.weights)
        factor = cholesky(among + self.noise * np.eye(len(chosen)), lower=True)
        # The first rows of a Cholesky factor do not depend on the later ones. So the first `count`
        # rows of each solution are those of a model that has no pending points.
        both = np.column_stack([np.ones(count), scores])
        ones, whitened = solve_triangular(factor[:count, :count], both, lower=True).T
        mean = ones @ whitened / (ones @ ones)
        residuals = whitened - mean * ones
        across = self.features.correlations(candidates, chosen, self.weights)
        explained = solve_triangular(factor, across.T, lower=True, check_finite=False)
        unexplained = np.maximum(1 - np.einsum("ij,ij->j", explained, explained), 1e-9)
        deviation = np.sqrt((residuals @ residuals / count + 1e-9) * unexplained)
        lead = (mean + residuals @ explained[:count] - scores.max()) / deviation
        density = np.exp(-(lead**2) / 2) / math.sqrt(2 * math.pi)
        improvement: Floats = deviation * (lead * ndtr(lead) + density)
        return improvement
