"""Parse the axes `size` and `dims.NAME` into shapes, and choose the dims that curves run along."""

import functools
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Sequence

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

    def __init__(self, ranges: list[range], shapes: dict[Shape, str], rank: int) -> None:
        """`shapes` has the listed shapes and the ends of the ranges, each with its text."""
        self._rank = rank
        self._texts = shapes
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

    def text(self, index: int) -> str:
        """Return a shape as it was typed, which is what `${size}` stands for."""
        shape = self[index]
        return self._texts.get(shape) or str(shape[0])

    def samples(self) -> list[str]:
        """Return the text of each listed shape, and of the ends of each range."""
        return list(self._texts.values())

    def differ_in(self, dims: Sequence[int]) -> bool:
        """Return whether every two shapes differ in at least one of the dims at these indices."""
        if len(self) == 1 or len(dims) == self._rank:
            return True
        return bool(dims) and not self._others

    def varying_dims(self) -> list[int]:
        """Return the indices of the dims that are not the same in all shapes."""
        return [dim for dim in range(self._rank) if len({s[dim] for s in self._texts}) > 1]


class GridSizes:
    """The shapes of a grid: each shape of `size` with each combination of the `dims.NAME` axes."""

    def __init__(self, base: Sizes, dims: tuple[str, ...], dim_axes: dict[str, str]) -> None:
        self.base = base
        self._sides = {
            index: parse_sizes(dim_axes[dim], (dim,), f"dims.{dim}")
            for index, dim in enumerate(dims)
            if dim in dim_axes
        }
        self._combinations = math.prod(map(len, self._sides.values()))

    def __len__(self) -> int:
        return len(self.base) * self._combinations

    def __getitem__(self, index: int) -> Shape:
        if not self._sides:
            return self.base[index]
        index, rest = divmod(range(len(self))[index], self._combinations)
        shape = list(self.base[index])
        for dim, sides in reversed(self._sides.items()):
            rest, place = divmod(rest, len(sides))
            (shape[dim],) = sides[place]
        return tuple(shape)

    def text(self, index: int) -> str:
        return self.base.text(index // self._combinations)

    def longest_axis(self, replaced: Collection[int]) -> tuple[str | None, list[int]]:
        """Return the axis with the most values, and the indices of the dims that it varies.

        The axis is "size", or None for one of the dims. `size` wins a tie, and then the first dim.
        `replaced` has the indices of any further dims that do not come from `size`.
        """
        own = [dim for dim in self.base.varying_dims() if dim not in (*self._sides, *replaced)]
        longest = max(self._sides, key=lambda dim: len(self._sides[dim]), default=None)
        if longest is not None and len(self._sides[longest]) > (len(self.base) if own else 1):
            return None, [longest]
        return "size", own


def along_listed(shapes: Collection[Shape]) -> tuple[int, ...]:
    """Choose `Result.along` for shapes that were listed whole, such as 64x64x16 and 64x64x32.

    Curves run over whole sizes, with the first dim as their step, wherever that gives good curves.
    Otherwise they run along the dims with the most values.
    """
    if len({shape[0] for shape in shapes}) == len(shapes):
        return ()
    # Dims that take their values in step with each other are grouped, as m and n are in 8x8x2.
    groups = defaultdict(list)
    for dim, sides in enumerate(zip(*shapes, strict=True)):
        ranks = {side: rank for rank, side in enumerate(dict.fromkeys(sides))}
        groups[tuple(map(ranks.get, sides))].append(dim)
    counts = {tuple(dims): len(set(pattern)) for pattern, dims in groups.items()}
    best, first = max(counts, key=counts.__getitem__), next(iter(counts))
    is_product = math.prod(counts.values()) == len(shapes)
    return best if best != (0,) and (is_product or counts[first] == 1) else ()


@functools.lru_cache(maxsize=32)
def parse_sizes(text: str, dims: tuple[str, ...], key: str = "size") -> Sizes:
    """Parse the axis `size`. With another `key`, such as `dims.k`, `dims` is that one dim."""
    parts = parse_axis(key, text).parts
    ranges = [part for part in parts if isinstance(part, range)]
    listed = (str(value) for part in parts if not isinstance(part, range) for value in part)
    ends = (str(end) for span in ranges for end in (span[0], span[-1]))
    try:
        shapes = {
            parse_size(value, dims) if key == "size" else (parse_side(value),): value
            for value in (*listed, *ends)
        }
    except UserError as error:
        raise UserError(f"{key}={text}: {error}.") from None
    return Sizes(ranges, shapes, len(dims))


def parse_side(text: str) -> int:
    side, *others = parse_shape(text)
    if others:
        raise UserError(f"a dim is one number, not {text}. Set several dims with size={text}")
    return side


def parse_size(text: str, dims: tuple[str, ...]) -> Shape:
    """Parse one size. The last side is repeated for every dim: with three dims, 8x4 is 8x4x4."""
    shape = parse_shape(text)
    if len(shape) > len(dims):
        raise UserError(
            f"it has {len(shape)} sides, and the kernel's dims are {', '.join(dims)}. "
            "For several sizes, write them with commas and no brackets"
        )
    return shape + shape[-1:] * (len(dims) - len(shape))


def _is_cube(shape: Shape) -> bool:
    return len(set(shape)) == 1
