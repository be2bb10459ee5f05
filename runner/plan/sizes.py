"""Parse the axis `size` into its distinct shapes, ordered from smallest to largest."""

import functools
import math
from bisect import bisect_left

import numpy as np

from runner.config.axis import parse_axis
from runner.errors import UserError
from runner.manifest.spelling import Shape, parse_shape


class Sizes:
    """The shapes of one `size` axis, as a sequence that is sorted by number of elements.

    Most shapes are cubes, which means that all their sides are equal. A range can give millions of
    cubes, so they are stored as one NumPy array of side lengths. The other shapes are stored in a
    list, together with their indices in the whole sequence.
    """

    def __init__(self, ranges: list[range], shapes: set[Shape], rank: int) -> None:
        self._rank = rank
        cubes = np.array([shape[0] for shape in shapes if _is_cube(shape)], np.int64)
        arrays = (np.arange(span.start, span.stop, span.step, dtype=np.int64) for span in ranges)
        sides = np.sort(np.concatenate([cubes, *arrays]))
        self._sides = sides[np.diff(sides, prepend=0) > 0]
        others = [shape for shape in shapes if not _is_cube(shape)]
        self._others = sorted(others, key=lambda shape: (math.prod(shape), shape))
        self._other_indices = [
            place + bisect_left(self._sides, math.prod(shape), key=lambda side: int(side) ** rank)
            for place, shape in enumerate(self._others)
        ]

    def __len__(self) -> int:
        return len(self._sides) + len(self._others)

    def __getitem__(self, index: int) -> Shape:
        index = range(len(self))[index]
        before = bisect_left(self._other_indices, index)
        if self._other_indices[before : before + 1] == [index]:
            return self._others[before]
        return (int(self._sides[index - before]),) * self._rank

    def __contains__(self, shape: Shape) -> bool:
        if not _is_cube(shape):
            return shape in self._others
        return shape[0] in self._sides[self._sides.searchsorted(shape[0]) :][:1]


@functools.lru_cache(maxsize=8)
def parse_sizes(text: str, dims: tuple[str, ...]) -> Sizes:
    parts = parse_axis("size", text).parts
    ranges = [part for part in parts if isinstance(part, range)]
    listed = (str(value) for part in parts if not isinstance(part, range) for value in part)
    ends = (str(end) for span in ranges for end in (span[0], span[-1]))
    try:
        shapes = {_fill_dims(parse_shape(value), dims) for value in (*listed, *ends)}
    except UserError as error:
        raise UserError(f"size={text}: {error}.") from None
    return Sizes(ranges, shapes, len(dims))


def _fill_dims(shape: Shape, dims: tuple[str, ...]) -> Shape:
    """Repeat the last side until every dim has one: with three dims, 8x4 becomes 8x4x4."""
    if len(shape) > len(dims):
        raise UserError(
            f"it has {len(shape)} sides, and the kernel's dims are {', '.join(dims)}. "
            "For several sizes, write them with commas and no brackets"
        )
    return shape + shape[-1:] * (len(dims) - len(shape))


def _is_cube(shape: Shape) -> bool:
    return len(set(shape)) == 1
