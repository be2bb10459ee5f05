"""The inputs with which `audit` tries to break a kernel. Pure NumPy, so the parent can list them.

An input replaces the random data of every argument that it applies to. It stays inside a range that
the manifest declares. Data from a file, a function or `zeros` is never replaced.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.manifest.arguments import Distribution
from runner.manifest.types import is_float, split_fields
from runner.results.point import Point
from runner.workload.arguments import Array
from runner.workload.distributions import DEVIATIONS, default_distribution
from runner.workload.workload import Workload

USUAL = "usual"  # This input is the data of an ordinary sweep.
# A value far outside the default range of floats. It fits a half, and its square fits a float.
LARGE = 1e4


@dataclass(frozen=True)
class AuditPoint(Point):
    """A point that is launched once on the named input, and not timed."""

    input: str = USUAL


@dataclass(frozen=True)
class Range:
    """The values that one array may hold. Both ends are included."""

    low: float
    high: float
    dtype: np.dtype[Any]
    is_whole: bool
    is_declared: bool

    @property
    def is_open_float(self) -> bool:
        return is_float(self.dtype) and not self.is_declared

    @property
    def is_open_integer(self) -> bool:
        return not is_float(self.dtype) and not self.is_declared

    def nearest(self, value: float) -> float:
        return min(max(value, self.low), self.high)


def range_of(dtype: np.dtype[Any], init: Distribution | None) -> Range:
    distribution = init or default_distribution(dtype)
    is_whole = not is_float(dtype) or distribution.integers is not None
    low: float
    high: float
    if distribution.integers:
        low, high = distribution.integers[0], distribution.integers[1] - 1
    elif distribution.uniform:
        low, high = distribution.uniform
        if is_whole:
            low, high = int(np.floor(low)), int(np.ceil(high)) - 1
        else:
            high = float(np.nextafter(dtype.type(high), dtype.type(low)))
    else:
        mean, deviation = distribution.normal or (0, 1)
        low, high = mean - DEVIATIONS * deviation, mean + DEVIATIONS * deviation
        if is_whole:
            low, high = int(low), int(high)
    if not is_float(dtype):
        limits = np.iinfo(dtype)
        low, high = (min(max(end, limits.min), limits.max) for end in (low, high))
    return Range(low, high, dtype, is_whole, is_declared=init is not None)


# A function that fills an array with values from a range.
Fill = Callable[[NDArray[Any], Range, np.random.Generator], None]


@dataclass(frozen=True)
class AuditInput:
    """One of the inputs that `audit` tries: a way to fill a kernel's input arrays."""

    description: str
    applies: Callable[[Range], bool]
    fill: Fill
    # Integers outside their usual range may be bad indices, so such an input runs on a CPU first.
    widens_integers: bool = False

    def applies_to(self, workload: Workload) -> bool:
        random = (a for a in workload.arrays if a.is_input and not isinstance(a.init, str))
        return any(self.applies(one) for array in random for one in _ranges(array))


def _ranges(array: Array) -> list[Range]:
    init = array.init if isinstance(array.init, Distribution) else None
    fields = split_fields(array.name, np.empty(0, array.type.dtype)).values()
    return [range_of(field.dtype, init) for field in fields]


def _all_equal(value: Callable[[Range], float]) -> Fill:
    return lambda values, within, _: values.fill(value(within))


def _between(ends: Callable[[Range], tuple[float, float]]) -> Fill:
    def fill(values: NDArray[Any], within: Range, generator: np.random.Generator) -> None:
        low, high = ends(within)
        if within.is_whole:
            whole: Any = np.int64 if is_float(within.dtype) else within.dtype
            values[...] = generator.integers(int(low), int(high), values.shape, whole, True)
        else:
            values[...] = generator.uniform(low, high, values.shape)

    return fill


def _either(ends: Callable[[Range], tuple[float, float]]) -> Fill:
    def fill(values: NDArray[Any], within: Range, generator: np.random.Generator) -> None:
        values[...] = generator.choice(np.array(ends(within), within.dtype), values.shape)

    return fill


def _one_large(index: int) -> Fill:
    """Make the element at `index` large and all others near zero, so it dominates any sum."""

    def fill(values: NDArray[Any], within: Range, _: np.random.Generator) -> None:
        values.fill(within.nearest(0))
        values.flat[index] = (
            LARGE if within.is_open_float else max(within.high, within.low, key=abs)
        )

    return fill


def _inner_value(within: Range) -> float:
    value = within.low + (within.high - within.low) * 0.75
    return within.nearest(int(value)) if within.is_whole else value


def _type_limits(within: Range) -> tuple[float, float]:
    limits = np.iinfo(within.dtype)
    return limits.min, limits.max


def _has_both_signs(within: Range) -> bool:
    return within.low < 0 < within.high


def _always(_: Range) -> bool:
    return True


INPUTS = {
    "low_end": AuditInput(
        "every element at the low end of its range", _always, _all_equal(lambda r: r.low)
    ),
    "high_end": AuditInput(
        "every element at the high end of its range", _always, _all_equal(lambda r: r.high)
    ),
    "both_ends": AuditInput(
        "each element at one end of its range", _always, _either(lambda r: (r.low, r.high))
    ),
    "all_equal": AuditInput("all elements equal", _always, _all_equal(_inner_value)),
    "zeros": AuditInput("all zeros", _has_both_signs, _all_equal(lambda _: 0)),
    "positive": AuditInput("no negative values", _has_both_signs, _between(lambda r: (0, r.high))),
    "negative": AuditInput(
        "only negative values", _has_both_signs, _between(lambda r: (r.low, -int(r.is_whole)))
    ),
    "large_first": AuditInput("one large element, first", _always, _one_large(0)),
    "large_last": AuditInput("one large element, last", _always, _one_large(-1)),
    "wide": AuditInput(
        "floats from -100 to 100", lambda r: r.is_open_float, _between(lambda _: (-100, 100))
    ),
    "huge": AuditInput(
        "floats from -10,000 to 10,000",
        lambda r: r.is_open_float,
        _between(lambda _: (-LARGE, LARGE)),
    ),
    "offset": AuditInput(
        "floats from -201 to -200", lambda r: r.is_open_float, _between(lambda _: (-201, -200))
    ),
    "negative_integers": AuditInput(
        "integers from -100 to -1",
        lambda r: r.is_open_integer and r.dtype.kind == "i",
        _between(lambda _: (-100, -1)),
        widens_integers=True,
    ),
    "whole_range": AuditInput(
        "integers from the whole range of their type",
        lambda r: r.is_open_integer,
        _between(_type_limits),
        widens_integers=True,
    ),
    "type_limits": AuditInput(
        "each integer at one end of its type",
        lambda r: r.is_open_integer,
        _either(_type_limits),
        widens_integers=True,
    ),
}
