"""The random distributions of `init`: their bounds, their values and their sub-ranges."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.manifest import formula
from runner.manifest.arguments import Distribution, FormulaDistribution
from runner.manifest.formula import Names
from runner.manifest.types import ElementType, float_limits, is_float
from runner.workload.outcome import skip

DEVIATIONS = 4  # A normal distribution's range ends this many deviations from its mean.
_FLOATS = Distribution(uniform=(-1, 1))
_INTEGERS = Distribution(integers=(0, 100))


class PointDistribution(Distribution):
    """A distribution whose bounds were computed for one point, so other points may not share it."""


def at_point(name: str, declared: FormulaDistribution, names: Names) -> PointDistribution:
    """Evaluate the bounds of argument `name`, and skip the point if no value lies within them."""
    evaluate = formula.integer if declared.integers else formula.number
    first, second = (evaluate(text, names) for text in declared.formulas)
    described = f"args.{name}.init is {{{declared.kind}: [{', '.join(declared.formulas)}]}}"
    if declared.normal and second < 0:
        raise skip(
            f"{described}, whose standard deviation is {second:g} here. It cannot be negative."
        )
    if not declared.normal and first >= second:
        raise skip(
            f"{described}, which is the empty range [{first:,}, {second:,}) here. "
            "The high end is excluded."
        )
    return PointDistribution.model_validate({declared.kind: (first, second)})


def require_fit(name: str, distribution: Distribution, kind: ElementType) -> None:
    """Skip the point if the type of argument `name` cannot hold the distribution's values.

    A fixed range for a fixed type is the manifest's own choice, and is left alone.
    """
    is_computed = isinstance(distribution, PointDistribution)
    is_unusual = kind.is_generic and kind.dtype.str[1:] not in ("f4", "f8")
    for code in sorted(kind.scalars) if is_computed or is_unusual else ():
        if problem := _misfit(distribution, np.dtype(code)):
            ((form, (first, second)),) = distribution.model_dump(exclude_none=True).items()
            raise skip(
                f"args.{name}.init is {{{form}: [{first:.15g}, {second:.15g}]}} here, and "
                f"{kind.name} {problem}. Use another type or another range."
            )


def _misfit(distribution: Distribution, dtype: np.dtype[Any]) -> str | None:
    low: float
    high: float
    if distribution.normal:
        mean, deviation = distribution.normal
        low, high = mean - DEVIATIONS * deviation, mean + DEVIATIONS * deviation
    else:
        low, high = distribution.uniform or distribution.integers or (0, 1)
    if is_float(dtype):
        limits = float_limits(dtype)
        # Beyond this limit, a whole number could be rounded up to the excluded end.
        if distribution.integers and max(-low, high - 1) > (exact := 2 ** (limits.nmant + 1)):
            return f"holds whole numbers exactly only up to {exact:,}"
        if max(-low, high) > float(limits.max):
            return f"holds only numbers up to {float(limits.max):g}"
        return None
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    if low < least or high > most + 1:
        return f"holds only {least:,} to {most:,}"
    if not distribution.integers and low < high and math.ceil(high) - math.floor(low) < 2:
        return f"would turn every value into {math.floor(low)}"
    return None


def default_distribution(dtype: np.dtype[Any]) -> Distribution:
    return _FLOATS if is_float(dtype) else _INTEGERS


def draw(
    generator: np.random.Generator, distribution: Distribution, dtype: np.dtype[Any], count: int
) -> NDArray[Any]:
    if distribution.integers:
        whole = np.dtype(np.int64) if is_float(dtype) else dtype
        return np.asarray(generator.integers(*distribution.integers, count, dtype=whole))
    if distribution.normal:
        values = generator.normal(*distribution.normal, count)
    else:
        low, high = distribution.uniform or (0, 1)
        values = generator.uniform(low, high, count)
        if is_float(dtype):  # Rounding to the narrower type must not reach the excluded end.
            values = np.minimum(values, np.nextafter(dtype.type(high), dtype.type(low)))
    if is_float(dtype):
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
