"""Parse the values of an axis, and remove its duplicates without listing a long range.

`params.TILE=range(1,9000001),16` has nine million distinct values. This module counts them and
tests membership by arithmetic, so that planning needs little time and memory.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from runner import units
from runner.config.axis import LISTED_UP_TO, Axis, FloatRange, pick
from runner.errors import UserError, unknown
from runner.manifest.code.literals import SWITCH_WORDS, c_number
from runner.manifest.formula import Value
from runner.manifest.spelling import parse_count, parse_shape
from runner.results.point import DRIVER, Count

T = TypeVar("T")


def parse_value(key: str, text: str, listed: tuple[Value, ...] = ()) -> Any:
    """Parse one value of `local_size`, `iterations`, `warmup`, `seed` or `params.NAME`.

    For a param, `listed` has the manifest's values.
    """
    if key.startswith("params."):
        return _param_value(key.removeprefix("params."), listed, text)
    if key == "local_size":
        return _as_local_size(text)
    if key == "seed":
        return _as_seed(text)
    return _auto_or_count(text, least=1 if key == "iterations" else 0)


def _as_seed(text: str) -> int:
    if (seed := int(text) if text.isdecimal() else parse_count(text)) < 0:
        raise UserError("it must be at least 0")
    return seed


def _auto_or_count(text: str, least: int) -> Count:
    if text.lower() == "auto":
        return "auto"
    if text.isalpha():
        raise UserError(unknown("value", text, ["auto", "a number"]))
    if (count := parse_count(text)) < least:
        raise UserError(f"it must be auto, or at least {least}")
    return count


def _as_local_size(text: str) -> str:
    if text.isalpha():
        return pick("local_size", text, [DRIVER, "64", "16x16"])
    return units.extent(parse_shape(text))


def _param_value(name: str, listed: tuple[Value, ...], text: str) -> Value:
    """Parse one value of `params.NAME=`. `listed` has the manifest's values for that param.

    The value need not be among the listed ones, but it must be a number if they all are. `2.0`
    stays a float, and `2.0f` or `0xFF` stays text, so that the compiler gets what the user typed.
    An integer becomes a float if the manifest lists only floats.
    """
    takes_text = any(isinstance(value, str) for value in listed)
    takes_integers = not all(isinstance(value, float) for value in listed)
    word = text.lower()
    # An octal literal, such as 010, stays text.
    if re.fullmatch(r"[-+]?0[0-7]+", word) and c_number(text) is not None:
        return text
    if takes_integers and re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,38})", word):
        return int(text)
    if takes_integers and ("." not in word or word.endswith(("k", "m", "g"))):
        with suppress(UserError):
            return parse_count(text)
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    if word in SWITCH_WORDS and not takes_text:
        return SWITCH_WORDS[word]
    if not takes_text and c_number(text) is None:
        raise UserError(f"params.{name}={text} must be a number like {listed[0]}, or all.")
    return text


def distinct_values(axis: Axis, convert: Callable[[str], Iterable[T]]) -> Sequence[T]:
    """Return the converted values of `axis` in their original order, without duplicates.

    `convert` turns the text of one item into the values that it stands for. `all` can stand for
    several values, but a number from a range must give exactly one.
    """
    parts: list[_ValueSet[T] | _LongRange[T]] = []
    for part in axis.parts:
        if isinstance(part, tuple) or len(part) <= LISTED_UP_TO:
            parts.append(_ValueSet(value for item in part for value in convert(str(item))))
        else:
            parts.append(_LongRange(part, convert))
    if any(isinstance(part, _LongRange) for part in parts):
        return LongAxis(parts)
    return tuple(_ValueSet(itertools.chain(*parts)))


def has_value(values: Sequence[Any], value: object) -> bool:
    """Test `value in values`, but treat 2 and 2.0 as different, because a C compiler does."""
    if isinstance(values, LongAxis):
        return value in values
    return any(item == value and type(item) is type(value) for item in values)


class _ValueSet(Generic[T]):
    """A set of values that keeps their order, and treats 2 and 2.0 as different values."""

    def __init__(self, values: Iterable[T]) -> None:
        self._typed = dict.fromkeys((type(value), value) for value in values)

    def __iter__(self) -> Iterator[T]:
        return (value for _, value in self._typed)

    def __len__(self) -> int:
        return len(self._typed)

    def __contains__(self, value: object) -> bool:
        return (type(value), value) in self._typed


@dataclass(frozen=True)
class _LongRange(Generic[T]):
    """A range with too many numbers to list. Each number is converted when it is needed."""

    numbers: range | FloatRange
    convert: Callable[[str], Iterable[T]]

    def __post_init__(self) -> None:
        # Converting both ends now raises the error for any number that is out of bounds.
        for index in (0, len(self) - 1):
            self._at(index)

    def __iter__(self) -> Iterator[T]:
        return map(self._at, range(len(self)))

    def __len__(self) -> int:
        return len(self.numbers)

    def __contains__(self, value: object) -> bool:
        try:
            index = round((float(str(value)) - self.numbers.start) / self.numbers.step)
        except (ValueError, OverflowError):
            return False
        return 0 <= index < len(self) and has_value([self._at(index)], value)

    def count_shared(self, earlier: Sequence["_ValueSet[T] | _LongRange[T]"]) -> int:
        """Return how many values of this range are also in at least one of the `earlier` parts."""
        others = [part for part in earlier if isinstance(part, _LongRange) and self._overlaps(part)]
        sets = [part for part in earlier if isinstance(part, _ValueSet)]
        listed = (value for value in _ValueSet(itertools.chain(*sets)) if value in self)
        shared = sum(not any(value in other for other in others) for value in listed)
        ranges = [other.numbers for other in others if isinstance(other.numbers, range)]
        if isinstance(self.numbers, range) and len(ranges) == len(others):  # All are integers.
            is_shared = bytearray(len(self) if others else 0)
            for numbers in ranges:
                _mark_shared(self.numbers, numbers, is_shared)
            return shared + is_shared.count(1)
        if others:
            shared += sum(any(value in other for other in others) for value in self)
        return shared

    def _overlaps(self, other: "_LongRange[T]") -> bool:
        low, high = _bounds(self.numbers)
        other_low, other_high = _bounds(other.numbers)
        return low <= other_high and other_low <= high

    def _at(self, index: int) -> T:
        (value,) = self.convert(str(self.numbers[index]))
        return value


def _bounds(numbers: range | FloatRange) -> list[float]:
    """Return the smallest and the largest number of a range, which may count up or down."""
    return sorted((numbers[0], numbers[-1]))


def _mark_shared(numbers: range, other: range, is_shared: bytearray) -> None:
    """Set `is_shared[i]` to 1 wherever `numbers[i]` is also in `other`.

    The numbers that two ranges have in common are evenly spaced. So it is enough to find the first
    two, and to mark the rest with one slice.
    """
    low, high = sorted((other[0], other[-1]))
    ends = sorted(((low - numbers.start) // numbers.step, (high - numbers.start) // numbers.step))
    window = range(max(ends[0], 0), min(ends[1] + 1, len(numbers)))
    first = list(itertools.islice((index for index in window if numbers[index] in other), 2))
    if first:
        indices = range(first[0], window.stop, first[-1] - first[0] or len(numbers))
        is_shared[indices.start : indices.stop : indices.step] = b"\1" * len(indices)


class LongAxis(Sequence[T]):
    """The distinct values of an axis that contains a long range.

    A `Grid` holds one of these where it would otherwise hold a tuple of values.
    """

    def __init__(self, parts: Sequence[_ValueSet[T] | _LongRange[T]]) -> None:
        self._parts = parts

    def __iter__(self) -> Iterator[T]:
        return itertools.chain.from_iterable(map(self._new_values, range(len(self._parts))))

    def __len__(self) -> int:
        return self._count

    def __contains__(self, value: object) -> bool:
        return any(value in part for part in self._parts)

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]

    @cached_property
    def _count(self) -> int:
        count = 0
        for index, part in enumerate(self._parts):
            if isinstance(part, _LongRange):
                count += len(part) - part.count_shared(self._parts[:index])
            else:
                count += sum(1 for _ in self._new_values(index))
        return count

    def _new_values(self, index: int) -> Iterator[T]:
        """Yield the values of the part at `index` that no earlier part has."""
        earlier = self._parts[:index]
        return (value for value in self._parts[index] if not any(value in part for part in earlier))
