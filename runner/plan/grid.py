"""The product of the axes for one kernel, variant, timing mode and device."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from runner.errors import UserError
from runner.manifest.formula import Value
from runner.manifest.spelling import Shape, parse_shape
from runner.plan.axis import parse_axis
from runner.results.point import Count, Point, Timing


class Sizes:
    """The distinct shapes that a `size` names, smallest first."""

    def __init__(self, text: str, dims: Sequence[str]) -> None:
        self._rank = len(dims)
        parts = parse_axis("size", text).parts
        spans = [part for part in parts if isinstance(part, range)]
        listed = (value for part in parts if not isinstance(part, range) for value in part)
        try:
            ends = (str(end) for span in spans for end in (span[0], span[-1]))
            shapes = {self._filled(parse_shape(value), dims) for value in (*listed, *ends)}
        except UserError as error:
            raise UserError(f"size={text}: {error}.") from None
        # A cube is kept as its side, and a lone range as it is: either may number millions.
        self._items: Sequence[int | Shape]
        if len(parts) == len(spans) == 1:
            self._items = spans[0] if spans[0].step > 0 else spans[0][::-1]
            self._members: range | set[int | Shape] = self._items
        else:
            self._members = {*map(_compact, shapes), *itertools.chain(*spans)}
            self._items = sorted(self._members, key=self._volume)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> Shape:
        item = self._items[index]
        return (item,) * self._rank if isinstance(item, int) else item

    def __contains__(self, shape: Shape) -> bool:
        item = _compact(shape)
        return (isinstance(item, int) or isinstance(self._members, set)) and item in self._members

    def _volume(self, item: int | Shape) -> tuple[int, Shape]:
        return (item**self._rank, ()) if isinstance(item, int) else (math.prod(item), item)

    def _filled(self, shape: Shape, dims: Sequence[str]) -> Shape:
        """The last number fills the dims that are left."""
        if len(shape) > self._rank:
            raise UserError(
                f"it has {len(shape)} sides, and the kernel's dims are {', '.join(dims)}. "
                "For several sizes, write them with commas and no brackets"
            )
        return shape + shape[-1:] * (self._rank - len(shape))


def _compact(shape: Shape) -> int | Shape:
    return shape[0] if len(set(shape)) == 1 else shape


@dataclass(frozen=True)
class Grid:
    kernel: str
    variant: str | None
    timing: Timing
    device: str
    dims: tuple[str, ...]
    size: str
    local_sizes: tuple[str | None, ...]
    params: dict[str, tuple[Value, ...]]
    dtypes: tuple[str, ...]
    iterations: tuple[Count, ...]
    warmups: tuple[Count, ...]
    caches: tuple[str, ...]
    host_memories: tuple[str, ...]

    @cached_property
    def sizes(self) -> Sizes:
        return Sizes(self.size, self.dims)

    @property
    def family(self) -> tuple[object, ...]:
        """Only grids of one family can share a point."""
        return self.kernel, self.variant, self.timing, self.device, sorted(self.params)

    def __len__(self) -> int:
        return len(self.sizes) * math.prod(map(len, self._inner_axes()))

    def __contains__(self, point: Point) -> bool:
        """For a point of this grid's family."""
        values = (
            *(point.local_size, point.dtype, point.iterations, point.warmup),
            *(point.cache, point.host_memory, *(value for _, value in point.params)),
        )
        pairs = zip(values, self._inner_axes(), strict=True)
        return point.shape in self.sizes and all(value in axis for value, axis in pairs)

    def points(self, size_index: int) -> Iterator[Point]:
        shape, names = self.sizes[size_index], sorted(self.params)
        for local_size, dtype, iterations, warmup, cache, memory, *values in itertools.product(
            *self._inner_axes()
        ):
            yield Point(
                kernel=self.kernel,
                variant=self.variant,
                shape=shape,
                local_size=local_size,
                params=tuple(zip(names, values, strict=True)),
                dtype=dtype,
                timing=self.timing,
                iterations=iterations,
                warmup=warmup,
                cache=cache,
                host_memory=memory,
                device=self.device,
            )

    def _inner_axes(self) -> list[tuple[Any, ...]]:
        return [
            *(self.local_sizes, self.dtypes, self.iterations, self.warmups),
            *(
                self.caches,
                self.host_memories,
                *(self.params[name] for name in sorted(self.params)),
            ),
        ]
