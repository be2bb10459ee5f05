"""Say in words where the wrong elements of an output lie, such as "the last 3 rows".

Each candidate is a region that holds all the wrong elements. The one that describes them in the
fewest bits wins: a region costs bits for its own description, and more for each right element in
it. So a few elements that are right by chance do not hide a pattern, and noise gets none.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

MAX_LISTED = 4  # This many single elements, or places within a period, are listed one by one.
MOSTLY = 0.75  # A row or a column counts as wrong if this share of its elements is.
_PATTERN_BITS = 8  # This is the cost of using any pattern at all.
_PERIODS = (*range(2, 17), *(2**power for power in range(5, 13)))

_ALL = "Look at the formula, at the indices, and at the order and the types of the arguments."
_END = "Look at the bounds test, and at a size that was rounded down to whole tiles or vectors."
_EDGE = "Look at how the kernel and the reference treat the border."
_STRIDE = "Look at a stride, or at one lane of a vector."
_TILE = "Look at the halo of a tile, at a missing barrier, and at the last step of a loop."
_TRIANGLE = "Look for swapped indices, or for a loop that covers only half of the matrix."
_BLOCK = "Look at the offset of a work-group, and at the global size."
_SCATTERED = "Look for a race with `check`, or for a branch that only some values take."


@dataclass(frozen=True)
class Region:
    """A set of elements that has a short description."""

    text: str
    size: int
    advice: str
    bits: float = _PATTERN_BITS

    def cost(self, members: int) -> float:
        """Return the bits that it takes to name this region, and `members` elements inside it."""
        others = self.size - members
        ways = math.lgamma(self.size + 1) - math.lgamma(members + 1) - math.lgamma(others + 1)
        return self.bits + ways / math.log(2)


def describe(label: str, wrong: Mask, dims: Sequence[int] = (), tiles: Sequence[int] = ()) -> str:
    """Say where the true elements of `wrong` lie, and what that suggests. It must have some.

    A flat buffer is also read as rows of each length in `dims`. `tiles` are likely periods, such as
    the sides of the work-group.
    """
    count, flat = int(np.count_nonzero(wrong)), wrong.reshape(-1)
    if count == wrong.size:
        return f"Every element of {label} is wrong. {_ALL}"
    regions = list(_regions(wrong.squeeze(), tiles))
    if wrong.squeeze().ndim == 1:
        for width in dict.fromkeys(dims):
            if 1 < width < wrong.size and wrong.size % width == 0:
                for region in _regions(flat.reshape(-1, width), tiles):
                    # The shape is a guess, but one in the terms of the problem, so it wins a tie.
                    text = f"{region.text}, in rows of {width:,}"
                    regions.append(replace(region, text=text, bits=region.bits - 1))
    scattered = Region("", wrong.size, _SCATTERED, bits=0)
    best = min([scattered, *regions], key=lambda region: region.cost(count))
    if best is scattered and count <= MAX_LISTED:
        names = (f"{label}[{', '.join(map(str, index))}]" for index in np.argwhere(wrong))
        return f"Only {_listed(list(names))} {'is' if count == 1 else 'are'} wrong."
    if best is scattered:
        share = f"{100 * count / wrong.size:.2g}%" if count < 0.99 * wrong.size else "Nearly all"
        advice = _ALL if count > MOSTLY * wrong.size else _SCATTERED
        return f"{share} of the elements of {label} are wrong, in no regular pattern. {advice}"
    part = "all of which are" if count == best.size else f"of which {count:,} are"
    size = f"That is {best.size:,} elements, {part} wrong. " if best.size > 1 else ""
    return f"The wrong elements of {label} lie in {best.text}. {size}{best.advice}"


def _regions(wrong: Mask, tiles: Sequence[int]) -> Iterator[Region]:
    """Yield regions of several kinds, each of which holds all the wrong elements."""
    if wrong.ndim > 1:
        nouns = _axis_nouns(wrong.ndim)
        others = [tuple(set(range(wrong.ndim)) - {axis}) for axis in range(wrong.ndim)]
        shares = [wrong.mean(axis=axes) for axes in others]
        yield from _intersection(wrong, shares, nouns, tiles)
        yield from _union(wrong, shares, nouns, tiles)
    if wrong.ndim == 2:
        yield from _triangles(wrong)
    if flat := _along(np.flatnonzero(wrong), wrong.size, "element", tiles):
        is_matrix = wrong.ndim > 1
        text = f"{flat.text}, in the order of memory" if is_matrix else flat.text
        yield replace(flat, text=text, bits=flat.bits + _PATTERN_BITS * is_matrix)


def _axis_nouns(rank: int) -> list[str]:
    if rank <= 3:
        return ["plane", "row", "column"][-rank:]
    return [f"axis-{axis} position" for axis in range(rank)]


def _intersection(
    wrong: Mask, shares: list[NDArray[np.float64]], nouns: list[str], tiles: Sequence[int]
) -> Iterator[Region]:
    """Yield the block in which the rows and the columns that have a wrong element cross."""
    size, parts = 1, []
    for share, noun in zip(shares, nouns, strict=True):
        part = _along(np.flatnonzero(share), share.size, noun, tiles, wrong.size // share.size)
        size *= part.size if part else share.size
        parts += [part] if part else []
    if parts:
        text = ", and there in ".join(part.text for part in parts)
        yield Region(text, size, parts[0].advice, sum(part.bits for part in parts))


def _union(
    wrong: Mask, shares: list[NDArray[np.float64]], nouns: list[str], tiles: Sequence[int]
) -> Iterator[Region]:
    """Yield whole rows together with whole columns, as in a border or in the edges of tiles."""
    covered, outside, parts = np.zeros(wrong.shape, bool), 1, []
    for axis, (share, noun) in enumerate(zip(shares, nouns, strict=True)):
        # Every row crosses the wrong columns, so a wrong row is one that has far more than that.
        whole = np.flatnonzero(share - share.min() > MOSTLY * (1 - share.min()))
        part = _along(whole, share.size, noun, tiles, wrong.size // share.size)
        outside *= share.size - (part.size if part else 0)
        if part:
            np.moveaxis(covered, axis, 0)[whole] = True
            parts.append(part)
    if len(parts) > 1 and not (wrong & ~covered).any():
        text = ", and in ".join(part.text for part in parts)
        yield Region(text, wrong.size - outside, parts[0].advice, sum(one.bits for one in parts))


def _triangles(wrong: Mask) -> Iterator[Region]:
    rows, columns = np.ogrid[: wrong.shape[0], : wrong.shape[1]]
    for text, holds in (
        ("the diagonal", np.equal),
        ("all but the diagonal", np.not_equal),
        ("the triangle above the diagonal", np.less),
        ("the triangle below the diagonal", np.greater),
        ("the diagonal and the triangle above it", np.less_equal),
        ("the diagonal and the triangle below it", np.greater_equal),
    ):
        inside = holds(rows, columns)
        if not (wrong & ~inside).any():
            yield Region(text, int(np.count_nonzero(inside)), _TRIANGLE)


def _along(
    found: Indices, length: int, noun: str, tiles: Sequence[int], weight: int = 1
) -> Region | None:
    """Describe sorted positions on one axis, or return None if they have no pattern.

    Each position stands for `weight` elements. That makes even a single row worth naming.
    """
    if not 0 < found.size < length:
        return None
    regions = [_span(found, length, noun), *_ends(found, length, noun)]
    if found.size <= MAX_LISTED and weight > 1:
        text = f"{noun}s {_listed([f'{index:,}' for index in found])}"
        regions.append(Region(text, found.size, _BLOCK, 2 * found.size * math.log2(length) + 16))
    if regions[0].size > found.size:
        starts = found[np.diff(found, prepend=-2) > 1][:1000]
        steps = [*np.diff(starts)[:2], *(starts[2:] - starts[:-2])[:2]]
        # If nearly everything is wrong, the steps are those between a few lucky elements.
        guessed = map(int, steps) if found.size <= MOSTLY * length else ()
        for period in dict.fromkeys([*_PERIODS, *tiles, *guessed]):
            if 2 <= period <= length / 2:
                regions += _periodic(found, length, noun, period)
    regions = [region for region in regions if region.size < length]
    return min(regions, key=lambda region: region.cost(found.size), default=None)


def _span(found: Indices, length: int, noun: str) -> Region:
    first, last = int(found[0]), int(found[-1])
    size, bits = last - first + 1, _PATTERN_BITS + math.log2(length)
    if size == 1 and first in (0, length - 1):
        bits = 0
    if last == length - 1:
        start = f" (from {first:,} on)" if size > 1 else ""
        return Region(f"the last {_some(size, noun)}{start}", size, _END, bits)
    if first == 0:
        return Region(f"the first {_some(size, noun)}", size, _EDGE, bits)
    text = f"{noun}s {first:,} to {last:,}" if size > 1 else f"{noun} {first:,}"
    return Region(text, size, _BLOCK, bits + math.log2(length))


def _ends(found: Indices, length: int, noun: str) -> Iterator[Region]:
    if found.size > 1 and (found[0], found[-1]) == (0, length - 1):
        gap = int(np.diff(found).argmax())
        head, tail = int(found[gap]) + 1, length - int(found[gap + 1])
        text = f"the first {_some(head, noun)} and the last {_some(tail, noun)}"
        yield Region(text, head + tail, _EDGE, _PATTERN_BITS + 2 * math.log2(head + tail))


def _periodic(found: Indices, length: int, noun: str, period: int) -> Iterator[Region]:
    """Yield the positions that have the same remainders by `period` as those found."""
    if np.unique(found[: 4 * period] % period).size == period:
        return
    places = np.flatnonzero(np.bincount(found % period))
    size = int(places.size * (length // period) + np.count_nonzero(places < length % period))
    bits = _PATTERN_BITS + 2 * math.log2(period)
    if places.size == period:
        return
    if places.size == 1 and period <= 4:
        ordinal = ("second", "third", "fourth")[period - 2]
        yield Region(f"every {ordinal} {noun}, from {noun} {places[0]} on", size, _STRIDE, bits)
        return
    runs = [_span(places, period, noun), *_ends(places, period, noun)]
    if run := next((run for run in runs if run.size == places.size), None):
        text, is_edge = run.text.partition(" (")[0], run.advice != _BLOCK and period > 4
        edge = ", the edge of a tile" if is_edge and places.size <= period / 2 else ""
        yield Region(f"{text} of every {period:,}{edge}", size, _TILE if edge else _STRIDE, bits)
    elif places.size <= MAX_LISTED:
        text = f"{noun}s {_listed(list(map(str, places)))} of every {period:,}"
        yield Region(text, size, _STRIDE, bits + places.size * math.log2(period))


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}s" if count > 1 else noun


def _listed(items: list[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if items[1:] else items[0]
