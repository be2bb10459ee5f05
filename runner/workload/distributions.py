"""The random distributions of `init`: their defaults, their values and their sub-ranges."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.manifest.arguments import Distribution

_FLOATS = Distribution(uniform=(-1, 1))
_INTEGERS = Distribution(integers=(0, 100))


def default_distribution(dtype: np.dtype[Any]) -> Distribution:
    return _FLOATS if dtype.kind == "f" else _INTEGERS


def draw(
    generator: np.random.Generator, distribution: Distribution, dtype: np.dtype[Any], count: int
) -> NDArray[Any]:
    if distribution.integers:
        whole = np.dtype(np.int64) if dtype.kind == "f" else dtype
        return np.asarray(generator.integers(*distribution.integers, count, dtype=whole))
    if distribution.normal:
        values = generator.normal(*distribution.normal, count)
    else:
        low, high = distribution.uniform or (0, 1)
        values = generator.uniform(low, high, count)
        if dtype.kind == "f":  # Rounding to the narrower type must not reach the excluded end.
            values = np.minimum(values, np.nextafter(dtype.type(high), dtype.type(low)))
    if dtype.kind == "f":
        return values
    return np.asarray(np.clip(np.floor(values), np.iinfo(dtype).min, np.iinfo(dtype).max))


def sub_range(distribution: Distribution, width: float, place: float) -> Distribution:
    """The part of a distribution that is `width` as wide, with neither of its ends.

    `place` is the share of the remaining room that lies below the part. A range around zero shrinks
    towards zero instead: sums then cancel as they did, and an absolute tolerance still suits them.
    """
    if distribution.normal:
        mean, deviation = distribution.normal
        moved = mean - np.sign(mean) * min(abs(mean) / 4, place * deviation)
        return Distribution(normal=(moved, width * deviation))
    bounds: Any = distribution.uniform or distribution.integers
    low, high = bounds
    if low < 0 < high:
        place = -low / (high - low)
    room = (1 - width) * (high - low)
    if distribution.uniform:
        start, end = low + place * room, high - (1 - place) * room
        return Distribution(uniform=(start, end)) if start < end else distribution
    start, end = low + max(1, round(place * room)), high - max(1, round((1 - place) * room))
    return Distribution(integers=(start, end)) if end - start >= 2 else distribution
