"""The product of the axes for one kernel, variant, timing mode and device."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, PlainSerializer

from runner.manifest.formula import Value
from runner.plan.sizes import Sizes, parse_sizes
from runner.plan.values import has_value
from runner.results.naming import param_axis
from runner.results.point import Count, Point, Timing

T = TypeVar("T")
# A tuple, or a `LongAxis`. `sweep.json` lists either in full.
Values = Annotated[Sequence[T], AfterValidator(tuple), PlainSerializer(list)]


@dataclass(frozen=True)
class Grid:
    kernel: str
    variant: str | None
    timing: Timing
    device: str
    dims: tuple[str, ...]
    size: str
    local_sizes: Values[str | None]
    params: dict[str, Values[Value]]
    dtypes: tuple[str, ...]
    iterations: Values[Count]
    warmups: Values[Count]
    caches: tuple[str, ...]
    host_memories: tuple[str, ...]

    @cached_property
    def sizes(self) -> Sizes:
        return parse_sizes(self.size, self.dims)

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
        return point.shape in self.sizes and all(has_value(axis, value) for value, axis in pairs)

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

    def _inner_axes(self) -> list[Sequence[Any]]:
        settings = self.dtypes, self.iterations, self.warmups, self.caches, self.host_memories
        return [self.local_sizes, *settings, *(self.params[name] for name in sorted(self.params))]


def swept_params(grids: Iterable[Grid]) -> list[str]:
    """Their axes, as `results.naming` calls them."""
    return list(dict.fromkeys(param_axis(name) for grid in grids for name in grid.params))
