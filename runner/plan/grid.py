"""The grid: every combination of axis values for one kernel, variant, timing mode and device."""

import itertools
import math
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, PlainSerializer

from runner.config.interpolation import LINK
from runner.errors import UserError
from runner.manifest.formula import Value
from runner.manifest.spelling import Shape
from runner.plan.sizes import GridSizes, parse_side, parse_size, parse_sizes
from runner.plan.values import has_value, parse_value
from runner.results.naming import SEED_AXIS, param_axis
from runner.results.point import Count, Point, Timing, manifest_key

T = TypeVar("T")
# The values of an axis are a tuple or a `LongAxis`. In `sweep.json`, both are written as a list.
Values = Annotated[Sequence[T], AfterValidator(tuple), PlainSerializer(list)]


@dataclass(frozen=True)
class Link:
    """An axis whose value each point computes from other axes, as in `params.TILE=${size}`."""

    key: str
    text: str
    listed: tuple[Value, ...] = ()  # For a param, these are the manifest's values.

    @cached_property
    def sources(self) -> list[str]:
        """The keys that the text reads."""
        return list(dict.fromkeys(LINK.findall(self.text)))

    @property
    def sets_shape(self) -> bool:
        return self.key == "size" or self.key.startswith("dims.")

    def filled_in(self, values: Mapping[str, object]) -> "Link":
        """Return the link with these values in place of the keys that it reads."""
        return replace(self, text=LINK.sub(lambda m: str(values.get(m[1], m[0])), self.text))

    def value(self, known: dict[str, Any], dims: tuple[str, ...]) -> Any:
        """Return the value for a point whose other axes have the values in `known`."""
        text = LINK.sub(lambda match: str(known[match[1]]), self.text)
        try:
            if self.sets_shape:
                return parse_size(text, dims) if self.key == "size" else parse_side(text)
            return parse_value(self.key, text, self.listed)
        except UserError as error:
            problem = str(error).rstrip(".")
            raise UserError(f"{self.key}={self.text} gives {text}: {problem}.") from None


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
    # This has the unparsed text of each `dims.NAME` by name. It replaces that side of `size`.
    dim_axes: dict[str, str] = field(default_factory=dict)
    seeds: Values[int | None] = (None,)  # None stands for the sweep's one seed.
    fields: tuple[tuple[str, str], ...] = ()  # See `Point.fields`.
    # Each link replaces the value of its axis, which has one placeholder in the fields above. A
    # linked param is not in `params`. The links that set the shape come first.
    links: tuple[Link, ...] = ()
    along: tuple[int, ...] = ()  # See `Result.along`.
    # These points repeat earlier ones. Each pair is the start and the stop of a range of positions,
    # as `numbered_points` gives them.
    left_out: tuple[tuple[int, int], ...] = ()
    is_baseline: bool = False  # True for a grid that `baseline=VARIANT` added.

    @cached_property
    def sizes(self) -> GridSizes:
        return GridSizes(parse_sizes(self.size, self.dims), self.dims, self.dim_axes)

    @property
    def manifest_key(self) -> str:
        return manifest_key(self.kernel, self.fields)

    @cached_property
    def param_names(self) -> tuple[str, ...]:
        """The sorted names of the params that the grid sets, by a list of values or by a link."""
        keys = (link.key for link in self.links if link.key.startswith("params."))
        return tuple(sorted([*self.params, *(key.removeprefix("params.") for key in keys)]))

    @property
    def family(self) -> Hashable:
        """The values that two grids must have in common before a point can be in both."""
        return self.manifest_key, self.variant, self.timing, self.device, self.param_names

    @property
    def given(self) -> Hashable:
        """A key that is equal for two grids which leave the same axes to the manifest."""
        is_linked = any(link.key == "local_size" for link in self.links)
        return self.variant is None, is_linked or None not in self.local_sizes, self.param_names

    @property
    def is_plain(self) -> bool:
        """Whether the grid has no dims and no links. Only such a grid supports `in`."""
        return not (self.dim_axes or self.links)

    @property
    def may_repeat(self) -> bool:
        """Whether two sizes may give one shape, because they differ only in replaced dims."""
        linked = {link.key.removeprefix("dims.") for link in self.links}
        kept = [i for i, dim in enumerate(self.dims) if dim not in (*self.dim_axes, *linked)]
        return not self.sizes.base.differ_in(kept)

    def __len__(self) -> int:
        count = len(self.sizes) * math.prod(map(len, self._inner_axes.values()))
        return count - sum(stop - start for start, stop in self.left_out)

    def __contains__(self, point: Point) -> bool:
        """Return whether the grid has `point`, which must come from a grid of the same `family`."""
        settings = point.dtype, point.iterations, point.warmup, point.cache, point.host_memory
        values = [point.seed, point.local_size, *settings, *(value for _, value in point.params)]
        pairs = zip(values, self._inner_axes.values(), strict=True)
        has_shape = point.shape in self.sizes.base
        return has_shape and all(has_value(axis, value) for value, axis in pairs)

    def points(self, size_index: int) -> Iterator[Point]:
        """Yield every point of the size `self.sizes[size_index]`."""
        return (point for _, point in self.numbered_points(size_index))

    def numbered_points(self, size_index: int) -> Iterator[tuple[int, Point]]:
        """Yield the points of one size with their positions, which are consecutive over sizes."""
        shape, axes = self.sizes[size_index], self._inner_axes
        size = self.sizes.text(size_index) if self.links else ""
        positions = itertools.count(size_index, len(self.sizes))
        for position, row in zip(positions, itertools.product(*axes.values()), strict=False):
            if self.left_out and self._is_left_out(position):
                continue
            values = dict(zip(axes, row, strict=True))
            yield position, self._point(self._follow(values, size, shape), values)

    def link_values(self, link: Link) -> list[Any]:
        """Return the link's values at the listed values of its sources, and at their ranges' ends.

        This raises the errors that the points would raise, without going through all of them.
        """
        known: dict[str, Iterable[Any]] = {"size": self.sizes.base.samples()}
        known |= {key: itertools.islice(axis, 1000) for key, axis in self._inner_axes.items()}
        for dim, first, last in zip(self.dims, self.sizes[0], self.sizes[-1], strict=True):
            known[f"dims.{dim}"] = {first, last}
        rows = itertools.product(*(known[key] for key in link.sources))
        return [
            link.value(dict(zip(link.sources, row, strict=True)), self.dims)
            for row in itertools.islice(rows, 10_000)
        ]

    def _follow(self, values: dict[str, Any], size: str, shape: Shape) -> Shape:
        """Add the value of each link to `values`, and return the point's shape."""
        if not self.links:
            return shape
        values["size"] = size
        values.update(zip(self._dim_keys, shape, strict=True))
        for link in self.links:
            value = link.value(values, self.dims)
            if link.key == "size":
                sides = zip(self.dims, self._dim_keys, value, strict=True)
                values.update((key, side) for dim, key, side in sides if dim not in self.dim_axes)
            else:
                values[link.key] = value
        return tuple(values[key] for key in self._dim_keys)

    def _point(self, shape: Shape, values: dict[str, Any]) -> Point:
        return Point(
            kernel=self.kernel,
            variant=self.variant,
            shape=shape,
            local_size=values["local_size"],
            params=tuple((name, values[f"params.{name}"]) for name in self.param_names),
            dtype=values["dtype"],
            timing=self.timing,
            iterations=values["iterations"],
            warmup=values["warmup"],
            cache=values["cache"],
            host_memory=values["host_memory"],
            device=self.device,
            seed=values["seed"],
            fields=self.fields,
            along=self.along,
            follows=self._follows,
            is_baseline=self.is_baseline,
        )

    def _is_left_out(self, position: int) -> bool:
        after = bisect_right(self.left_out, position, key=lambda span: span[0])
        return after > 0 and position < self.left_out[after - 1][1]

    @cached_property
    def _dim_keys(self) -> list[str]:
        return [f"dims.{dim}" for dim in self.dims]

    @cached_property
    def _follows(self) -> tuple[tuple[str, str], ...]:
        """The links that read a size which varies, by axis name. See `Result.follows`."""
        follows = []
        for link in self.links if len(self.sizes) > 1 else ():
            if not link.sets_shape and {"size", *self._dim_keys}.intersection(link.sources):
                group, _, name = link.key.partition(".")
                axis = SEED_AXIS if group == "seed" else group
                follows.append((param_axis(name) if name else axis, link.text))
        return tuple(follows)

    @cached_property
    def _inner_axes(self) -> dict[str, Sequence[Any]]:
        """The values of every axis except the size and the dims, by key.

        The seed changes least often, because a new seed makes the worker draw its data again.
        """
        return {
            "seed": self.seeds,
            "local_size": self.local_sizes,
            "dtype": self.dtypes,
            "iterations": self.iterations,
            "warmup": self.warmups,
            "cache": self.caches,
            "host_memory": self.host_memories,
            **{f"params.{name}": self.params[name] for name in sorted(self.params)},
        }


def swept_params(grids: Iterable[Grid]) -> list[str]:
    """Return the axis name of each param that these grids sweep. See `param_axis`."""
    names = (name for grid in grids for name in (*grid.params, *grid.param_names))
    return list(dict.fromkeys(map(param_axis, names)))
