"""Expand the axes of one composed config into grids of points."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from runner import units
from runner.config.axis import MAX_POINTS, parse_axis, pick
from runner.config.schema import CHOICES, PLAIN_AXES
from runner.errors import UserError, unknown
from runner.manifest.code.literals import SWITCH_WORDS, c_number
from runner.manifest.formula import Value
from runner.manifest.manifest import DEFAULT_VARIANT, Manifest, Variant
from runner.manifest.spelling import parse_count, parse_shape
from runner.manifest.types import parse_dtype
from runner.plan.grid import Grid
from runner.plan.search_space import candidates, work_groups
from runner.plan.values import LongAxis, distinct_values
from runner.results.device import Device
from runner.results.point import DRIVER, Count, Timing

T = TypeVar("T")
# This function returns the devices that a selector, such as `gpu` or `all`, matches.
FindDevices = Callable[[str], list[Device]]


def require_size(points: int) -> None:
    """Refuse a sweep that has more than `MAX_POINTS` points."""
    if points > MAX_POINTS:
        raise UserError(
            f"The grid has {points:,} points, over the limit of {MAX_POINTS:,}. "
            "Give a range a step, or sweep fewer axes."
        )


@dataclass
class Expansion:
    """The parsed axes of one kernel in one block of an experiment or command line.

    `Request` creates one for each such pair and asks it for grids. Looking for devices is slow, so
    `find` is called only when the points depend on the device, as with `device=all`.
    """

    config: dict[str, Any]
    manifest: Manifest
    only_on: str | None
    find: FindDevices
    # `tune` sets this. Params and work-group sizes that are not given then take all their candidate
    # values.
    search: bool

    def __post_init__(self) -> None:
        config = self.config
        keys = [key for key in ("size", "local_size", *PLAIN_AXES) if config[key] is not None]
        self._axes = {key: parse_axis(key, config[key], CHOICES.get(key, ())) for key in keys}
        self.params = {n: parse_axis(f"params.{n}", text) for n, text in config["params"].items()}
        require_size(math.prod(map(len, [*self._axes.values(), *self.params.values()])))
        # Each target is a device selector, a variant's name (None for the default) and the variant.
        self.targets = [
            (device, name, self._variant(name, device))
            for device in self._devices()
            if self.only_on is None or self.find(device)[0].kind == self.only_on
            for name in self._variant_names()
        ]

    def grids(self, timing: Timing) -> Iterator[Grid]:
        """Yield one grid for each combination of a device and a variant."""
        for device, name, variant in self.targets:
            size = self.config["size"] or variant.spec.size
            if size is None:
                raise UserError(f"{self.manifest.path} has no `size`. Add one, or pass size=.")
            yield Grid(
                kernel=self.manifest.name,
                variant=name,
                timing=timing,
                device=device,
                dims=variant.spec.dims,
                size=size,
                local_sizes=self._local_sizes_of(variant, device),
                params=self._params(variant),
                dtypes=tuple(dict.fromkeys(map(parse_dtype, self._axes["dtype"]))),
                iterations=self._converted(
                    "iterations", lambda text: _auto_or_count(text, least=1)
                ),
                warmups=self._converted("warmup", lambda text: _auto_or_count(text, least=0)),
                caches=self._choices("cache"),
                host_memories=self._choices("host_memory"),
            )

    def _params(self, variant: Variant) -> dict[str, Sequence[Value]]:
        """Return the values of each swept param. A param that the variant lacks is left out."""
        listed = variant.spec.params
        values: dict[str, Sequence[Value]] = dict(candidates(variant)) if self.search else {}
        for name, axis in self.params.items():
            if name in listed:
                values[name] = distinct_values(axis, partial(_param_values, name, listed[name]))
        return values

    def _local_sizes_of(self, variant: Variant, device: str) -> Sequence[str | None]:
        if self.search and "local_size" not in self._axes:
            return work_groups(variant.spec, self.find(device)[0])
        return self.local_sizes()

    def local_sizes(self) -> Sequence[str | None]:
        """Return the values of `local_size=`. None stands for the manifest's work-group size."""
        if "local_size" not in self._axes:
            return (None,)
        return self._converted("local_size", _as_local_size)

    def local_sizes_by_rank(self) -> Sequence[str | None]:
        """Return enough values of `local_size=` to check their number of dimensions.

        Every value of a range is 1-D, so only the first value of a long range is returned.
        """
        if not isinstance(local_sizes := self.local_sizes(), LongAxis):
            return local_sizes
        items: list[object] = []
        for part in self._axes["local_size"].parts:
            items += part if isinstance(part, tuple) else [part[0]]
        return [_as_local_size(str(item)) for item in items]

    def _devices(self) -> list[str]:
        selectors: list[str] = []
        for value in parse_axis("device", self.config["device"]):
            is_all = value.lower() == "all"
            selectors += [device.id for device in self.find("all")] if is_all else [value.lower()]
        return list(dict.fromkeys(selectors))

    def _variant_names(self) -> list[str | None]:
        """Return the names that `variant=` selects.

        None stands for the device's default variant.
        """
        named = list(self.manifest.variants)
        options = list(dict.fromkeys([*named, "all", DEFAULT_VARIANT]))
        names: list[str | None] = []
        for value in parse_axis("variant", self.config["variant"] or DEFAULT_VARIANT, named):
            name = pick(f"{self.manifest.name} variant", value, options)
            is_default = name == DEFAULT_VARIANT and not (self.config["variant"] and name in named)
            if name == "all":
                names += named
            else:
                names.append(None if is_default else name)
        return list(dict.fromkeys(names))

    def _variant(self, name: str | None, device: str) -> Variant:
        """Return the variant from which the grid takes its dims, size and params.

        The default variant can differ between GPUs and CPUs. The device is looked up only if that
        difference can change the grid.
        """
        on_gpu, on_cpu = (self.manifest.variant(name, kind) for kind in ("gpu", "cpu"))
        layouts = {(v.spec.dims, v.spec.size, v.spec.rank) for v in (on_gpu, on_cpu)}
        if on_gpu is on_cpu or (len(layouts) == 1 and not self.params and not self.search):
            return on_gpu
        return self.manifest.variant(name, self.find(device)[0].kind)

    def _choices(self, key: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(pick(key, value, CHOICES[key]) for value in self._axes[key]))

    def _converted(self, key: str, convert: Callable[[str], T]) -> Sequence[T]:
        """Return the distinct values of the axis `key`, each parsed by `convert`."""
        try:
            return distinct_values(self._axes[key], lambda text: [convert(text)])
        except UserError as error:
            raise UserError(f"{key}={self.config[key]}: {str(error).rstrip('.')}.") from None


def require_use(expansions: Sequence[Expansion], manifests: Sequence[Manifest]) -> None:
    """Refuse a `params.NAME` or a `local_size` that fits none of the selected variants.

    It is enough that one variant has the param, or has a range with that number of dimensions.
    """
    by_param: dict[str, list[Variant]] = defaultdict(list)
    by_local_size: dict[str | None, list[Variant]] = defaultdict(list)
    for expansion in expansions:
        for _, _, variant in expansion.targets:
            for name in expansion.params:
                by_param[name].append(variant)
            for text in expansion.local_sizes_by_rank():
                by_local_size[text].append(variant)
    for name, variants in by_param.items():
        declared = dict.fromkeys(param for variant in variants for param in variant.spec.params)
        if name not in declared:
            in_manifests = (v for manifest in manifests for v in manifest.variants.values())
            others = [variant.name for variant in in_manifests if name in variant.spec.params]
            hint = f" {name} belongs to variant={','.join(others)}." if others else ""
            chosen = ", ".join(dict.fromkeys(variant.name for variant in variants))
            raise UserError(f"For variant {chosen}: {unknown('param', name, declared)}{hint}")
    for text, variants in by_local_size.items():
        ranks = sorted({variant.spec.rank for variant in variants})
        if text not in (None, DRIVER) and len(sides := parse_shape(str(text))) not in ranks:
            example = units.extent((sides * 3)[: ranks[0]])
            raise UserError(
                f"local_size {text} is {len(sides)}-D, and the kernel's range is {ranks[0]}-D. "
                f"A comma separates points: write one work-group like {example}."
            )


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


def _param_values(name: str, listed: tuple[Value, ...], text: str) -> Sequence[Value]:
    return listed if text.lower() == "all" else [_param_value(name, listed, text)]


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
