"""The grid: every combination of axis values for one kernel, variant, timing mode and device."""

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
# The values of an axis are a tuple or a `LongAxis`. In `sweep.json`, both are written as a list.
Values = Annotated[Sequence[T], AfterValidator(tuple), PlainSerializer(list)]


@dataclass(frozen=True)
class Grid:
    """The values of each axis, from which points are generated on demand.

    A `Plan` owns its grids. They are stored in `sweep.json`, so the field names are fixed.
    """

    kernel: str
    # None stands for the default variant of the device.
    variant: str | None
    timing: Timing
    device: str
    dims: tuple[str, ...]
    # This is the unparsed text of the axis, such as `range(128,8193)`. `sizes` has its shapes.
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
        """The values that two grids must have in common before a point can be in both."""
        return self.kernel, self.variant, self.timing, self.device, sorted(self.params)

    def __len__(self) -> int:
        return len(self.sizes) * math.prod(map(len, self._inner_axes()))

    def __contains__(self, point: Point) -> bool:
        """Return whether the grid has `point`, which must come from a grid of the same `family`."""
        settings = point.dtype, point.iterations, point.warmup, point.cache, point.host_memory
        params = [value for _, value in point.params]
        pairs = zip([point.local_size, *settings, *params], self._inner_axes(), strict=True)
        return point.shape in self.sizes and all(has_value(axis, value) for value, axis in pairs)

    def points(self, size_index: int) -> Iterator[Point]:
        """Yield every point whose shape is `self.sizes[size_index]`."""
        shape, names = self.sizes[size_index], sorted(self.params)
        combinations = itertools.product(*self._inner_axes())
        for local_size, dtype, iterations, warmup, cache, memory, *values in combinations:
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
        """Return the values of every axis except `size`."""
        settings = self.dtypes, self.iterations, self.warmups, self.caches, self.host_memories
        return [self.local_sizes, *settings, *(self.params[name] for name in sorted(self.params))]


def swept_params(grids: Iterable[Grid]) -> list[str]:
    """Return the axis name of each param that these grids sweep. See `param_axis`."""
    return list(dict.fromkeys(param_axis(name) for grid in grids for name in grid.params))
