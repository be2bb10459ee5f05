"""Turn the axes of one composed configuration into grids."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from runner import units
from runner.config.axis import MAX_POINTS, parse_axis, pick
from runner.config.schema import CHOICES
from runner.errors import UserError, unknown
from runner.manifest.code.literals import SWITCH_WORDS, c_number
from runner.manifest.formula import Value
from runner.manifest.manifest import DEFAULT_VARIANT, Manifest, Variant
from runner.manifest.spelling import parse_count, parse_shape
from runner.plan.grid import Grid
from runner.plan.search_space import candidates, work_groups
from runner.plan.values import LongAxis, distinct_values
from runner.results.device import Device
from runner.results.point import DRIVER, Count, Timing

T = TypeVar("T")
FindDevices = Callable[[str], list[Device]]
_PLAIN_AXES = ("dtype", "iterations", "warmup", "cache", "host_memory")


def require_size(points: int) -> None:
    if points > MAX_POINTS:
        raise UserError(
            f"The grid has {points:,} points, over the limit of {MAX_POINTS:,}. "
            "Give a range a step, or sweep fewer axes."
        )


class Expansion:
    """One kernel's share of a block. A device is looked up only where the points depend on it."""

    def __init__(
        self,
        config: dict[str, Any],
        manifest: Manifest,
        only_on: str | None,
        find: FindDevices,
        search: bool,
    ) -> None:
        self._config = config
        self._manifest = manifest
        self._find = find
        self._search = search
        keys = [key for key in ("size", "local_size", *_PLAIN_AXES) if config[key] is not None]
        self._axes = {key: parse_axis(key, config[key], CHOICES.get(key, ())) for key in keys}
        self.params = {n: parse_axis(f"params.{n}", text) for n, text in config["params"].items()}
        require_size(math.prod(map(len, [*self._axes.values(), *self.params.values()])))
        self.targets = [
            (device, name, self._variant(name, device))
            for device in self._devices()
            if only_on is None or find(device)[0].kind == only_on
            for name in self._variant_names()
        ]

    def grids(self, timing: Timing) -> Iterator[Grid]:
        for device, name, variant in self.targets:
            spec, size = variant.spec, self._config["size"] or variant.spec.size
            if size is None:
                raise UserError(f"{self._manifest.path} has no `size`. Add one, or pass size=.")
            yield Grid(
                *(self._manifest.name, name, timing, device, spec.dims, size),
                local_sizes=self._work_groups(variant, device),
                params=self._params(variant),
                dtypes=self._named("dtype"),
                iterations=self._converted("iterations", lambda text: _count(text, least=1)),
                warmups=self._converted("warmup", lambda text: _count(text, least=0)),
                caches=self._named("cache"),
                host_memories=self._named("host_memory"),
            )

    def _params(self, variant: Variant) -> dict[str, Sequence[Value]]:
        listed = variant.spec.params
        searched = candidates(variant) if self._search else {}
        given = {
            name: distinct_values(axis, partial(_param_values, name, listed[name]))
            for name, axis in self.params.items()
            if name in listed
        }
        return {**searched, **given}

    def _work_groups(self, variant: Variant, device: str) -> Sequence[str | None]:
        if self._search and "local_size" not in self._axes:
            return work_groups(variant.spec, self._find(device)[0])
        return self.local_sizes()

    def local_sizes(self) -> Sequence[str | None]:
        return self._converted("local_size", _local_size) if "local_size" in self._axes else (None,)

    def local_sizes_by_rank(self) -> Sequence[str | None]:
        """The same, but with only the first value of each range: all of them are 1-D."""
        if not isinstance(local_sizes := self.local_sizes(), LongAxis):
            return local_sizes
        parts = self._axes["local_size"].parts
        items = (
            item for part in parts for item in (part if isinstance(part, tuple) else [part[0]])
        )
        return [_local_size(str(item)) for item in items]

    def _devices(self) -> list[str]:
        selectors: list[str] = []
        for value in parse_axis("device", self._config["device"]):
            every = value.lower() == "all"
            selectors += [device.id for device in self._find("all")] if every else [value.lower()]
        return list(dict.fromkeys(selectors))

    def _variant_names(self) -> list[str | None]:
        named = list(self._manifest.variants)
        options = list(dict.fromkeys([*named, "all", DEFAULT_VARIANT]))
        names: list[str | None] = []
        for value in parse_axis("variant", self._config["variant"] or DEFAULT_VARIANT, named):
            name = pick(f"{self._manifest.name} variant", value, options)
            by_device = name == DEFAULT_VARIANT and not (self._config["variant"] and name in named)
            names += named if name == "all" else [None if by_device else name]
        return list(dict.fromkeys(names))

    def _variant(self, name: str | None, device: str) -> Variant:
        on_gpu, on_cpu = (self._manifest.variant(name, kind) for kind in ("gpu", "cpu"))
        layouts = {(v.spec.dims, v.spec.size, v.spec.rank) for v in (on_gpu, on_cpu)}
        if on_gpu is on_cpu or (len(layouts) == 1 and not self.params and not self._search):
            return on_gpu
        return self._manifest.variant(name, self._find(device)[0].kind)

    def _named(self, key: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(pick(key, value, CHOICES[key]) for value in self._axes[key]))

    def _converted(self, key: str, convert: Callable[[str], T]) -> Sequence[T]:
        try:
            return distinct_values(self._axes[key], lambda text: [convert(text)])
        except UserError as error:
            raise UserError(f"{key}={self._config[key]}: {str(error).rstrip('.')}.") from None


def require_use(expansions: Sequence[Expansion], manifests: Sequence[Manifest]) -> None:
    """A param or a work-group may pass some variants by, but not all that it is given to."""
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
            others = [
                v.name for m in manifests for v in m.variants.values() if name in v.spec.params
            ]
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


def _count(text: str, least: int) -> Count:
    if text.lower() == "auto":
        return "auto"
    if text.isalpha():
        raise UserError(unknown("value", text, ["auto", "a number"]))
    if (count := parse_count(text)) < least:
        raise UserError(f"it must be auto, or at least {least}")
    return count


def _local_size(text: str) -> str:
    if text.isalpha():
        return pick("local_size", text, [DRIVER, "64", "16x16"])
    return units.extent(parse_shape(text))


def _param_values(name: str, listed: tuple[Value, ...], text: str) -> Sequence[Value]:
    return listed if text.lower() == "all" else [_param_value(name, listed, text)]


def _param_value(name: str, listed: tuple[Value, ...], text: str) -> Value:
    """Any value is allowed, of the kind that the manifest lists.

    `2.0` stays a float, and `2.0f` or `0xFF` stays text, so that the compiler gets what was typed.
    A whole number becomes a float where the manifest lists floats only.
    """
    takes_text = any(isinstance(value, str) for value in listed)
    takes_integers = not all(isinstance(value, float) for value in listed)
    word = text.lower()
    if re.fullmatch(r"[-+]?0[0-7]+", word) and c_number(text) is not None:  # octal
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
