"""Expand the axes of one resolved config into grids of points."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from runner import units
from runner.config.axis import MAX_POINTS, parse_axis, pick
from runner.config.interpolation import LINK, MAX_PINNED, PointConfig
from runner.config.schema import CHOICES
from runner.errors import UserError, unknown
from runner.manifest.data.dims import data_dims
from runner.manifest.data.files import is_data_file
from runner.manifest.formula import Value
from runner.manifest.manifest import DEFAULT_VARIANT, Manifest, Variant
from runner.manifest.spelling import Shape, parse_shape
from runner.manifest.types import parse_dtype
from runner.plan.grid import Grid, Link
from runner.plan.manifests import Fields
from runner.plan.search_space import candidates, work_groups
from runner.plan.sizes import GridSizes, along_listed, parse_sizes
from runner.plan.values import LongAxis, distinct_values, parse_value
from runner.results.device import Device
from runner.results.naming import size_text
from runner.results.point import DRIVER, Timing

# This function returns the devices that a selector, such as `gpu` or `all`, matches.
FindDevices = Callable[[str], list[Device]]
Params = dict[str, Sequence[Value]]


def require_size(points: int) -> None:
    """Refuse a sweep that has more than `MAX_POINTS` points."""
    if points > MAX_POINTS:
        raise UserError(
            f"The grid has {points:,} points, over the limit of {MAX_POINTS:,}. "
            "Give a range a step, or sweep fewer axes."
        )


@dataclass
class Expansion:
    """The parsed axes of one manifest in one block of an experiment or command line.

    `Request` creates one for each such pair and asks it for grids. Looking for devices is slow, so
    `find` is called only when the points depend on the device, as with `device=all`.
    """

    config: PointConfig
    manifest: Manifest
    fields: Fields
    only_on: str | None
    find: FindDevices
    warn: Callable[[str], None]
    # `tune` sets this. Params and work-group sizes that are not given then take all their candidate
    # values.
    search: bool
    default_size: str | None  # `check` sets this, to replace the manifest's `size`.
    all_has_rivals: bool = True  # Whether `variant=all` includes the rivals.

    def __post_init__(self) -> None:
        axes, links = self.config.axes, self.config.links
        texts = {key: text for key, text in axes.items() if key not in ("variant", "device")}
        self._axes = {k: parse_axis(k, text, CHOICES.get(k, ())) for k, text in texts.items()}
        require_size(math.prod(map(len, self._axes.values())))
        self._read = {key for text in links.values() for key in LINK.findall(text)}
        self.keys = list(dict.fromkeys([*axes, *links, *sorted(self._read)]))
        # Each target is a device selector, a variant's name (None for the default) and the variant.
        self.targets = [
            (device, name, self._variant(name, device))
            for device in self._devices()
            if self.only_on is None or self.find(device)[0].kind == self.only_on
            for name in self._variant_names()
        ]

    def grids(self, timing: Timing) -> Iterator[Grid]:
        """Yield the grids of each combination of a device and a variant. Usually each has one."""
        dtypes = tuple(dict.fromkeys(map(parse_dtype, self._axes["dtype"])))
        for device, name, variant in self.targets:
            for params, links in self._params_and_links(variant):
                if not (sizes := self._size_and_dims(variant, params)):
                    continue
                grid = Grid(
                    kernel=self.manifest.name,
                    variant=name,
                    timing=timing,
                    device=device,
                    dims=variant.spec.dims,
                    size=sizes[0],
                    dim_axes=sizes[1],
                    local_sizes=self._local_sizes(variant, device),
                    params=params,
                    dtypes=dtypes,
                    iterations=self._values("iterations", "auto"),
                    warmups=self._values("warmup", "auto"),
                    caches=self._choices("cache"),
                    host_memories=self._choices("host_memory"),
                    seeds=self._values("seed", 0),
                    fields=self.fields,
                    links=links,
                )
                self._require_sources(grid)
                self._warn_of_misfit(grid, variant, sizes[2])
                yield replace(grid, along=_along(grid))

    def _params_and_links(self, variant: Variant) -> Iterator[tuple[Params, tuple[Link, ...]]]:
        """Yield the values of the swept params, and the links, for each grid of a variant.

        A param or a dim that the variant lacks is left out, and so is a call's `local_size`. If a
        link reads it, each of its values gets a grid. So does each value of a param on which the
        shape of a data file depends.
        """
        spec = variant.spec
        own = {*(f"params.{name}" for name in spec.params), *(f"dims.{d}" for d in spec.dims)}
        links = [
            Link(key, text, spec.params.get(key.removeprefix("params."), ()) if "." in key else ())
            for key, text in self.config.links.items()
            if key in own or "." not in key
            if not (key == "local_size" and spec.call)
        ]
        links.sort(key=lambda link: (link.key != "size", not link.sets_shape))
        read = {key for link in links for key in link.sources}
        params: Params = dict(candidates(variant)) if self.search else {}
        for name, listed in spec.params.items():
            if (key := f"params.{name}") in self._axes:
                params[name] = self._param_values(key, listed)
            elif key in self.config.links:
                params.pop(name, None)
            elif key in read:
                params.setdefault(name, listed[:1])
        fixed = {key: self._foreign_values(key) for key in sorted(read - own) if "." in key}
        if spec.call and "local_size" in read:
            fixed["local_size"] = self._values("local_size", None)
        for name in sorted(_names_in_data_shapes(variant) & params.keys()):
            fixed[f"params.{name}"] = params[name]
        if math.prod(map(len, fixed.values())) > MAX_PINNED:
            raise UserError(
                f"For variant {variant.name}, {' and '.join(fixed)} can have at most {MAX_PINNED} "
                "values. Sweep fewer, or leave that variant out."
            )
        for row in itertools.product(*fixed.values()):
            values = dict(zip(fixed, row, strict=True))
            single = {n: (values[f"params.{n}"],) for n in params if f"params.{n}" in values}
            yield params | single, tuple(link.filled_in(values) for link in links)

    def _param_values(self, key: str, listed: tuple[Value, ...]) -> Sequence[Value]:
        def convert(text: str) -> Sequence[Value]:
            return listed if text.lower() == "all" else [parse_value(key, text, listed)]

        return distinct_values(self._axes[key], convert)

    def _foreign_values(self, key: str) -> Sequence[Value]:
        """Return the values of a param or a dim that a link reads, in a variant that lacks it."""
        specs = (variant.spec for variant in self.manifest.variants.values())
        group, _, name = key.partition(".")
        listed = next((s.params[name] for s in specs if group == "params" and name in s.params), ())
        if key in self._axes:
            return self._param_values(key, listed) if listed else list(self._axes[key])
        if not listed:
            raise UserError(
                f"An interpolation reads ${{{key}}}, which is not set, and which "
                f"{self.manifest.name} does not have.{_near_miss(key, [self.manifest])}"
            )
        return listed[:1]

    def _size_and_dims(
        self, variant: Variant, params: Params
    ) -> tuple[str, dict[str, str], dict[str, int]] | None:
        """Return the text of `size` and of each dim, and the dims that the data files determine.

        The user's `size` and `dims.NAME` come first, then the data files, then the manifest's size.
        Return None if the data files of one version cannot be used, so that the others still run.
        """
        spec, given = variant.spec, self.config.axes | self.config.links
        # A link gives each point its own size, so the grid's size is then only a placeholder.
        size = "1" if "size" in self.config.links else given.get("size")
        try:
            in_files = data_dims(variant, {name: next(iter(v)) for name, v in params.items()})
        except UserError as error:
            if not (size or spec.size or self.fields):
                raise
            self.warn(str(error))
            if not (size or spec.size):
                return None
            in_files = {}
        dim_axes = {} if size else {dim: str(side) for dim, side in in_files.items()}
        dim_axes |= {
            d: self.config.axes[f"dims.{d}"] for d in spec.dims if f"dims.{d}" in self._axes
        }
        missing = [dim for dim in spec.dims if dim not in dim_axes and f"dims.{dim}" not in given]
        if not missing and "size" not in self._read:
            if size and size != "1" and not _is_one_shape(size, dim_axes, spec.dims):
                self.warn(
                    f"size={given['size']} has no effect on {self.manifest.name}, "
                    "because each of its dims is set."
                )
            size = "1"
        if not size and len(in_files) == len(spec.dims):
            size = size_text(list(in_files.values()))  # A link reads this as `${size}`.
        size = size or self.default_size or spec.size
        if size is None:
            keys = " ".join(f"dims.{dim}=" for dim in missing) if dim_axes and missing else "size="
            raise UserError(f"{self.manifest.path} has no `size`. Add one, or pass {keys}.")
        return size, dim_axes, in_files

    def _warn_of_misfit(self, grid: Grid, variant: Variant, in_files: dict[str, int]) -> None:
        """Warn if a size that the user gave does not fit the data files."""
        if not in_files or any(link.sets_shape for link in grid.links):
            return
        shapes = (dict(zip(grid.dims, grid.sizes[i], strict=True)) for i in range(len(grid.sizes)))
        if wrong := next((sides for sides in shapes if sides | in_files != sides), None):
            dim = next(dim for dim in in_files if wrong[dim] != in_files[dim])
            key = f"dims.{dim}" if f"dims.{dim}" in self._axes else "size"
            files = dict.fromkeys(
                str(a.init) for a in variant.spec.args.values() if is_data_file(a.init)
            )
            others = " ".join(f"dims.{other}=" for other in grid.dims if other not in in_files)
            self.warn(
                f"{key}={self.config.axes[key]} gives {dim}={wrong[dim]}, but the data in "
                f"{', '.join(files)} has {dim}={in_files[dim]}. "
                f"Points that do not fit are skipped. Leave `{key}` out to take the dims "
                "from the data"
                + (f", and set the others with {others}." if others and key == "size" else ".")
            )

    def _require_sources(self, grid: Grid) -> None:
        """Refuse a link that gives a bad value, or a size that is computed from its own sides."""
        for link in grid.links:
            if link.key == "size":
                dims = (key for key in link.sources if key.startswith("dims."))
                if key := next((key for key in dims if key not in self._axes), None):
                    raise UserError(f"size={link.text} reads {key}, which is not set. Pass {key}=.")
            grid.link_values(link)

    def _local_sizes(self, variant: Variant, device: str) -> Sequence[str | None]:
        if variant.spec.call:
            return (None,)
        if self.search and "local_size" not in self.keys:
            return work_groups(variant.spec, self.find(device)[0])
        return self._values("local_size", None)

    def local_sizes_by_rank(self) -> Sequence[str | None]:
        """Return enough values of `local_size=` to check their number of dimensions.

        Every value of a range is 1-D, so only the first value of a long range is returned.
        """
        if not isinstance(local_sizes := self._values("local_size", None), LongAxis):
            return local_sizes
        items: list[object] = []
        for part in self._axes["local_size"].parts:
            items += part if isinstance(part, tuple) else [part[0]]
        return [parse_value("local_size", str(item)) for item in items]

    def _devices(self) -> list[str]:
        selectors: list[str] = []
        for value in parse_axis("device", self.config.axes["device"]):
            is_all = value.lower() == "all"
            selectors += [device.id for device in self.find("all")] if is_all else [value.lower()]
        return list(dict.fromkeys(selectors))

    def _variant_names(self) -> list[str | None]:
        """Return the names that `variant=` selects.

        None stands for the device's default variant.
        """
        named, text = list(self.manifest.variants), self.config.axes.get("variant")
        options = list(dict.fromkeys([*named, "all", DEFAULT_VARIANT]))
        names: list[str | None] = []
        for value in parse_axis("variant", text or DEFAULT_VARIANT, named):
            name = pick(f"{self.manifest.name} variant", value, options)
            is_default = name == DEFAULT_VARIANT and not (text and name in named)
            if name == "all":
                names += named if self.all_has_rivals else self._without_rivals()
            else:
                names.append(None if is_default else name)
        return list(dict.fromkeys(names))

    def _without_rivals(self) -> list[str]:
        """Name the variants that are no rivals, or all variants if there is no other kind."""
        variants = self.manifest.variants
        return [name for name in variants if not variants[name].spec.rival] or list(variants)

    def _variant(self, name: str | None, device: str) -> Variant:
        """Return the variant from which the grid takes its dims, size and params.

        The default variant can differ between GPUs and CPUs. The device is looked up only if that
        difference can change the grid.
        """
        on_gpu, on_cpu = (self.manifest.variant(name, kind) for kind in ("gpu", "cpu"))
        layouts = {(v.spec.dims, v.spec.size, v.spec.rank, _data_args(v)) for v in (on_gpu, on_cpu)}
        has_params = any(key.startswith("params.") for key in self.keys)
        if on_gpu is on_cpu or (len(layouts) == 1 and not has_params and not self.search):
            return on_gpu
        return self.manifest.variant(name, self.find(device)[0].kind)

    def _choices(self, key: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(pick(key, value, CHOICES[key]) for value in self._axes[key]))

    def _values(self, key: str, otherwise: Any) -> Sequence[Any]:
        """Return the distinct values of the axis `key`, or `otherwise` if it is unset or linked."""
        if key not in self._axes:
            return (otherwise,)
        try:
            return distinct_values(self._axes[key], lambda text: [parse_value(key, text)])
        except UserError as error:
            raise UserError(f"{key}={self.config.axes[key]}: {str(error).rstrip('.')}.") from None


def _data_args(variant: Variant) -> tuple[tuple[object, tuple[str, ...]], ...]:
    """Return the file and the shape of each argument that is read from a data file."""
    args = variant.spec.args.values()
    return tuple((arg.init, arg.shape or ()) for arg in args if is_data_file(arg.init))


def _names_in_data_shapes(variant: Variant) -> set[str]:
    sides = (side for _, shape in _data_args(variant) for side in shape)
    return {name for side in sides for name in variant.spec.dependencies(side)}


def _is_one_shape(size: str, dim_axes: dict[str, str], dims: tuple[str, ...]) -> bool:
    """Return whether `size` is a single shape, which the dims' axes only repeat."""
    sizes = GridSizes(parse_sizes(size, dims), dims, dim_axes)
    return len(sizes) == 1 and sizes[0] == sizes.base[0]


def _along(grid: Grid) -> tuple[int, ...]:
    """Choose the dims along which a grid's curves run: those of the axis with the most values."""
    sizes, keys = grid.sizes, [f"dims.{dim}" for dim in grid.dims]
    linked = {keys.index(link.key): link for link in grid.links if link.key in keys}
    if not (grid.dim_axes or linked):
        is_listed = len(sizes) == len(sizes.base.samples())
        return along_listed([sizes[index] for index in range(len(sizes))]) if is_listed else ()
    axis, dims = sizes.longest_axis(linked)
    moving = {axis, *(keys[dim] for dim in dims)}
    dims += [dim for dim, link in linked.items() if len(sizes) > 1 and moving & set(link.sources)]
    return () if len(dims) == len(keys) and dims[0] == 0 else tuple(dims)


def with_common_curves(grids: list[Grid]) -> list[Grid]:
    """Choose `along` for the grids that have one shape, whose curves run over several grids.

    Such grids come from `together`, and from `grids` that each set one value of a dim. They join
    the curves of the kernel's larger grids, if those all run along the same dims.
    """
    shapes: dict[object, dict[Shape, None]] = defaultdict(dict)
    chosen: dict[object, set[tuple[int, ...]]] = defaultdict(set)
    for grid in grids:
        if len(grid.sizes) > 1:
            chosen[grid.manifest_key, grid.dims].add(grid.along)
        else:
            shapes[grid.manifest_key, grid.dims][grid.sizes[0]] = None
    along = {
        key: chosen[key].pop() if len(chosen[key]) == 1 else along_listed(found)
        for key, found in shapes.items()
    }
    return [
        grid
        if len(grid.sizes) > 1 or any(link.sets_shape for link in grid.links)
        else replace(grid, along=along[grid.manifest_key, grid.dims])
        for grid in grids
    ]


def require_use(expansions: Sequence[Expansion], grids: Sequence[Sequence[Grid]]) -> None:
    """Refuse a `params.NAME`, a `dims.NAME` or a `local_size` that fits no selected variant.

    It is enough that one variant has the name, or has a range with that number of dimensions.
    `grids` has the grids of each expansion.
    """
    by_key: dict[str, list[Variant]] = defaultdict(list)
    by_local_size: dict[str | None, list[Variant]] = defaultdict(list)
    for expansion, own in zip(expansions, grids, strict=True):
        variants = [variant for _, _, variant in expansion.targets]
        for key in (*expansion.config.axes, *expansion.config.links):
            by_key[key] += variants
        links = ((grid, link) for grid in own for link in grid.links if link.key == "local_size")
        linked = {text for grid, link in links for text in grid.link_values(link)}
        for text in (*expansion.local_sizes_by_rank(), *sorted(linked)):
            by_local_size[text] += variants
    for key, variants in by_key.items():
        group, _, name = key.partition(".")
        declared = (
            dict.fromkeys(n for v in variants for n in getattr(v.spec, group)) if name else {}
        )
        if name and variants and name not in declared:
            chosen = ", ".join(dict.fromkeys(variant.name for variant in variants))
            hint = _near_miss(key, [expansion.manifest for expansion in expansions])
            what = group.removesuffix("s")
            raise UserError(f"For variant {chosen}: {unknown(what, name, declared)}{hint}")
    for text, variants in by_local_size.items():
        ranks = sorted({variant.spec.rank for variant in variants if not variant.spec.call})
        if variants and not ranks and text not in (None, DRIVER):
            chosen = ", ".join(dict.fromkeys(variant.name for variant in variants))
            raise UserError(
                f"For variant {chosen}: a `call` chooses its own work-groups, so local_size={text} "
                "cannot apply. Leave it out, or give the call a param."
            )
        if (
            ranks
            and text not in (None, DRIVER)
            and len(sides := parse_shape(str(text))) not in ranks
        ):
            example = units.extent((sides * 3)[: ranks[0]])
            raise UserError(
                f"local_size {text} is {len(sides)}-D, and the kernel's range is {ranks[0]}-D. "
                f"A comma separates points: write one work-group like {example}."
            )


def _near_miss(key: str, manifests: Sequence[Manifest]) -> str:
    """Return a sentence that says what an unknown `params.NAME` or `dims.NAME` is, or nothing."""
    group, _, name = key.partition(".")
    variants = [variant for manifest in manifests for variant in manifest.variants.values()]
    if owners := dict.fromkeys(v.name for v in variants if name in getattr(v.spec, group)):
        return f" {name} belongs to variant={','.join(owners)}."
    other, noun = ("params", "param") if group == "dims" else ("dims", "dimension")
    for variant in variants:
        for known in getattr(variant.spec, other):
            if known.lower() == name.lower():
                return f" {known} is a {noun}: write {other}.{known}=."
        if name in variant.spec.args and variant.spec.args[name].value is not None:
            return f" {name} is an argument: write kernel.args.{name}.value=."
    return ""
