"""The distinct values of an axis. Those of a long range are counted without being listed."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar, overload

from runner.config.axis import LISTED_UP_TO, Axis, FloatRange

T = TypeVar("T")


def distinct_values(axis: Axis, convert: Callable[[str], Iterable[T]]) -> Sequence[T]:
    """`convert` gives the values that one item stands for, and just one for a range's number."""
    parts: list[_Listed[T] | _Span[T]] = []
    for part in axis.parts:
        if isinstance(part, tuple) or len(part) <= LISTED_UP_TO:
            parts.append(_Listed(value for item in part for value in convert(str(item))))
        else:
            parts.append(_Span(part, convert))
    if any(isinstance(part, _Span) for part in parts):
        return LongAxis(parts)
    return tuple(_Listed(itertools.chain(*parts)))


def has_value(values: Sequence[Any], value: object) -> bool:
    """As `in`, except that 2 is not 2.0: a compiler tells them apart."""
    if isinstance(values, LongAxis):
        return value in values
    return any(own == value and type(own) is type(value) for own in values)


class _Listed(Generic[T]):
    """Values in their first order, each once."""

    def __init__(self, values: Iterable[T]) -> None:
        self._typed = dict.fromkeys((type(value), value) for value in values)

    def __iter__(self) -> Iterator[T]:
        return (value for _, value in self._typed)

    def __len__(self) -> int:
        return len(self._typed)

    def __contains__(self, value: object) -> bool:
        return (type(value), value) in self._typed


@dataclass(frozen=True)
class _Span(Generic[T]):
    """A long range, whose numbers are converted as they are needed."""

    numbers: range | FloatRange
    convert: Callable[[str], Iterable[T]]

    def __post_init__(self) -> None:
        for index in (0, len(self) - 1):  # If a number is out of bounds, one of the ends is.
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

    def count_shared(self, earlier: Sequence["_Listed[T] | _Span[T]"]) -> int:
        """How many of its values are also in one of `earlier`."""
        spans = [part for part in earlier if isinstance(part, _Span) and self._overlaps(part)]
        listed = _Listed(value for part in earlier if isinstance(part, _Listed) for value in part)
        shared = sum(value in self and not any(value in span for span in spans) for value in listed)
        ranges = [span.numbers for span in spans if isinstance(span.numbers, range)]
        if isinstance(self.numbers, range) and len(ranges) == len(spans):
            is_shared = bytearray(len(self) if spans else 0)
            for other in ranges:
                _mark_shared(self.numbers, other, is_shared)
            return shared + is_shared.count(1)
        if spans:
            shared += sum(any(value in span for span in spans) for value in self)
        return shared

    def _overlaps(self, other: "_Span[T]") -> bool:
        ours, theirs = (
            sorted((span.numbers[0], span.numbers[len(span) - 1])) for span in (self, other)
        )
        return ours[0] <= theirs[1] and theirs[0] <= ours[1]

    def _at(self, index: int) -> T:
        (value,) = self.convert(str(self.numbers[index]))
        return value


def _mark_shared(own: range, other: range, is_shared: bytearray) -> None:
    """The numbers that two ranges share are evenly spaced, so the first two give them all."""
    low, high = sorted((other[0], other[-1]))
    ends = sorted(((low - own.start) // own.step, (high - own.start) // own.step))
    window = range(max(ends[0], 0), min(ends[1] + 1, len(own)))
    first = list(itertools.islice((index for index in window if own[index] in other), 2))
    if first:
        indices = range(first[0], window.stop, first[-1] - first[0] or len(own))
        is_shared[indices.start : indices.stop : indices.step] = b"\1" * len(indices)


class LongAxis(Sequence[T]):
    """The values of an axis with a long range. A `Grid` holds it in place of a tuple."""

    def __init__(self, parts: Sequence[_Listed[T] | _Span[T]]) -> None:
        self._parts = parts

    def __iter__(self) -> Iterator[T]:
        for index, part in enumerate(self._parts):
            earlier = self._parts[:index]
            yield from (value for value in part if not any(value in one for one in earlier))

    def __len__(self) -> int:
        return self._count

    def __contains__(self, value: object) -> bool:
        return any(value in part for part in self._parts)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[T]: ...
    def __getitem__(self, index: int | slice) -> T | Sequence[T]:
        return tuple(self)[index]

    @cached_property
    def _count(self) -> int:
        count = 0
        for index, part in enumerate(self._parts):
            earlier = self._parts[:index]
            if isinstance(part, _Span):
                count += len(part) - part.count_shared(earlier)
            else:
                count += sum(not any(value in one for one in earlier) for value in part)
        return count
