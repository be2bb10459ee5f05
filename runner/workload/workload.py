"""Evaluate a manifest's formulas at one point, to get its arguments, macros, launches and work."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from runner import units
from runner.errors import UserError
from runner.manifest import formula
from runner.manifest.arguments import IMAGE, SAMPLER, value_formulas
from runner.manifest.code.macros import macro_text
from runner.manifest.fields import is_pattern
from runner.manifest.formula import Names
from runner.manifest.schema import Stage
from runner.manifest.spelling import MAX_COUNT, Shape
from runner.manifest.type_patterns import argument_type, fill
from runner.manifest.types import ElementType, element_type, is_bfloat16, is_float, require_pixel
from runner.manifest.validation import LOCAL_NAMES, is_type_name
from runner.workload.arguments import Array, ImageSampler, ResolvedArgument, resolve, sides
from runner.workload.outcome import skip
from runner.workload.resolved_point import ResolvedPoint

MAX_LAUNCHES = 100_000  # This limits the launches of one pipeline, with its loops unrolled.
LANE_BYTES = 4  # The float ceiling is measured with one number of this size in each lane.


@dataclass(frozen=True)
class Launch:
    """One kernel launch with concrete arguments and sizes.

    `rounded_up` says whether `global_size` was rounded up to a multiple of `local_size`.
    """

    entry: str | None  # The kernel's name, or None if the source has only one kernel.
    stage: str | None  # The launch's time is reported under this name. It is None without `stages`.
    arguments: tuple[ResolvedArgument, ...]
    global_size: Shape
    local_size: Shape | None
    rounded_up: bool
    global_offset: tuple[int, ...] | None = None

    @property
    def work_items(self) -> int:
        return math.prod(self.global_size)


@dataclass(frozen=True)
class Workload:
    """Everything that a back end needs to build and launch one point, as concrete values."""

    resolved: ResolvedPoint
    arguments: tuple[ResolvedArgument, ...]
    arrays: tuple[Array, ...]  # These are the arguments that need global memory.
    defines: tuple[tuple[str, str], ...]
    launches: tuple[Launch, ...]  # A call has none, because its function decides what to launch.
    # A kernel takes these buffers in constant memory. The set is empty until the kernel is built.
    constant_buffers: frozenset[str] = frozenset()

    @cached_property
    def footprint_bytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    @property
    def is_call(self) -> bool:
        return self.resolved.variant.spec.call is not None

    @property
    def is_cold(self) -> bool:
        """Whether the device's caches are flushed before each sample."""
        return self.resolved.point.cache == "cold"

    @cached_property
    def ceiling_factor(self) -> float:
        """The factor by which the kernel may beat the arithmetic ceiling of its `precision`.

        Matrix units raise it, through the manifest's `ceiling_factor`. So do numbers that are
        narrower than a float, if `dtype` or a param chose them: a lane of 32 bits can hold two
        halves or four bytes, and many devices compute on all of them at once.
        """
        text = self.resolved.variant.spec.ceiling_factor
        if (factor := formula.number(text, self.resolved.names)) < 1:
            raise UserError(f"`ceiling_factor: {text}` gives {factor:g}; it must be at least 1.")
        sizes = [array.type.dtype.itemsize for array in self.arrays if array.type.is_generic]
        real = element_type("real", self.resolved.point.dtype).nbytes
        return factor * (LANE_BYTES // min(LANE_BYTES, real, *sizes))

    @cached_property
    def half_type(self) -> np.dtype[Any] | None:
        """The 16-bit float that `dtype` or a param has chosen. The arithmetic may be in it too."""
        types = (one.type for one in self.arguments if not isinstance(one, ImageSampler))
        real = element_type("real", self.resolved.point.dtype)
        chosen = [real.dtype, *(kind.dtype for kind in types if kind.is_generic)]
        halves = [dtype for dtype in chosen if is_float(dtype) and dtype.itemsize == 2]
        return max(halves, key=is_bfloat16, default=None)

    @property
    def computes_in_half(self) -> bool:
        return self.half_type is not None

    @cached_property
    def precision(self) -> str:
        """The arithmetic ceiling that applies: "double" if all float buffers hold doubles."""
        floats = {code for array in self.arrays for code in array.type.scalars if code[0] == "f"}
        return "double" if floats == {"f8"} else "float"


def build_workload(
    resolved: ResolvedPoint, structs: Mapping[str, ElementType] | None = None
) -> Workload:
    """Compute a point's workload, or skip the point if the manifest rules it out.

    `structs` holds the struct layouts that the compiler reported, once the kernel has been built.
    """
    _require_applicable(resolved)
    spec, names = resolved.variant.spec, resolved.names
    for constraint in spec.constraints:
        if not formula.evaluate(constraint, names):
            values = formula.bindings(constraint, names)
            raise skip(f"The constraint '{constraint}' is false at {values}.")
    planner = _LaunchPlanner(resolved, structs or {})
    launches = tuple(itertools.islice(planner.launches(spec.pipeline, {}), MAX_LAUNCHES + 1))
    if not spec.call and not 0 < len(launches) <= MAX_LAUNCHES:
        raise skip(f"The stages must make from 1 to {MAX_LAUNCHES:,} launches.")
    arguments = tuple(planner.arguments.values())
    return Workload(
        resolved=resolved,
        arguments=arguments,
        arrays=tuple(a for a in arguments if isinstance(a, Array) and a.role != "local"),
        defines=_defines(resolved),
        launches=launches,
    )


class _LaunchPlanner:
    """Unrolls a manifest's stages into a flat sequence of launches for one point.

    In the methods, `indices` holds the current index of each enclosing loop, by its name.
    """

    def __init__(self, resolved: ResolvedPoint, structs: Mapping[str, ElementType]) -> None:
        self._resolved = resolved
        self._spec = resolved.variant.spec
        self._structs = structs
        self._first_indices = {stage.index: 0 for stage in self._spec.all_stages if stage.times}
        self.arguments = {name: self._argument(name, {}) for name in self._spec.args}

    def launches(self, stages: tuple[Stage, ...], indices: Names) -> Iterator[Launch]:
        names = {**self._resolved.names, **self._first_indices, **indices}
        for stage in stages:
            if stage.times is None:
                # In a loop, a global size may shrink to 0. Such a launch is left out.
                sizes = (formula.integer(side, names) for side in stage.global_size or ())
                if not indices or all(sizes):
                    yield self._launch(stage, names, indices)
                continue
            for index in range(min(formula.integer(stage.times, names), MAX_LAUNCHES + 1)):
                yield from self.launches(stage.stages, {**indices, stage.index: index})

    def _launch(self, stage: Stage, names: Names, indices: Names) -> Launch:
        local, formulas = self._resolved.local_size, stage.global_size or ()
        if stage.local_size and stage.local_size != self._spec.default_local_size:
            local = sides("local_size", stage.local_size, names)
            names = {**names, **dict(zip(LOCAL_NAMES, (*local, 1, 1), strict=False))}
        elif local and len(local) != len(formulas):
            local = None
        wanted, steps = sides("global_size", formulas, names), local or (1,) * len(formulas)
        rounded = tuple(side + -side % step for side, step in zip(wanted, steps, strict=True))
        if rounded != wanted and not self._spec.round_up:
            raise skip(
                f"local_size {units.extent(steps)} does not divide global_size "
                f"{units.extent(wanted)}, and round_up is false."
            )
        arguments = tuple(
            self._argument(name, indices)
            if self._depends_on_loop(name, indices)
            else self.arguments[name]
            for name in stage.args
        )
        label = stage.label if self._spec.stages else None
        offset = _global_offset(stage, names, rounded)
        return Launch(stage.entry, label, arguments, rounded, local, rounded != wanted, offset)

    def _depends_on_loop(self, name: str, indices: Names) -> bool:
        """Whether an argument's value uses a loop index, and so differs from launch to launch."""
        texts = value_formulas(self._spec.args[name].value) if indices else ()
        return any(formula.names_in(text) & indices.keys() for text in texts)

    def _argument(self, name: str, indices: Names) -> ResolvedArgument:
        args, names = self._spec.args, {**self._resolved.names, **self._first_indices, **indices}
        declared = args[name]
        if values := self._spec.csr_values(name):  # All three arrays come from one file.
            declared = declared.model_copy(update={"init": args[values].init})
        return resolve(name, list(args).index(name), declared, self._type(name), names)

    def _type(self, name: str) -> ElementType | None:
        """Return an argument's element type, or None for a sampler."""
        declared, resolved = self._spec.args[name], self._resolved
        if declared.type == SAMPLER:
            return None
        # A type that follows a param can be invalid at some values, such as a width of 5.
        try:
            kind = argument_type(self._spec, declared, resolved.names, resolved.point.dtype)
            if declared.type == IMAGE:
                require_pixel(kind.name, declared.normalized)
            elif declared.value is not None and kind.is_generic:
                list(kind.components(declared.value))
        except UserError as error:
            raise skip(
                f"Argument {name} has no valid type here: {str(error).rstrip('.')}."
            ) from None
        return self._structs.get(kind.name) or kind


def _global_offset(stage: Stage, names: Names, global_size: Shape) -> tuple[int, ...] | None:
    if not stage.global_offset:
        return None
    offset = tuple(formula.integer(side, names) for side in stage.global_offset)
    for first, count in zip(offset, global_size, strict=True):
        if not 0 <= first <= MAX_COUNT - count:
            raise skip(
                f"global_offset is {list(offset)} here; each side must be at least 0, and leave "
                "every global id under 2**63."
            )
    return offset


def _require_applicable(resolved: ResolvedPoint) -> None:
    """Skip a point whose dtype or work-group makes no sense for its variant."""
    variant, local = resolved.variant, resolved.local_size
    if resolved.point.dtype != "float" and not variant.follows_dtype:
        raise skip(f"dtype={resolved.point.dtype} changes nothing: the kernel uses no `real` type.")
    if not variant.spec.takes_dtype(resolved.point.dtype):
        raise skip(
            f"dtype={resolved.point.dtype} does not suit this kernel, whose manifest has "
            f"`dtypes: [{', '.join(variant.spec.dtypes)}]`."
        )
    if local is None:
        if used := variant.formula_names.intersection(LOCAL_NAMES):
            raise skip(f"The manifest's formulas use {min(used)}, so the driver cannot choose it.")
    elif variant.spec.call:
        raise skip(f"Variant {variant.name} is a call, so `local_size` does not apply to it.")
    elif len(local) != variant.spec.rank or min(local) < 1:
        raise skip(
            f"local_size {units.extent(local)} does not suit the "
            f"{variant.spec.rank}-D range of variant {variant.name}."
        )


def _defines(resolved: ResolvedPoint) -> tuple[tuple[str, str], ...]:
    """Return the name and the C text of each macro that the point's build defines."""
    spec, sources = resolved.variant.spec, resolved.variant.sources
    values = dict(resolved.params)
    for name, text in spec.defines.items():
        if text and is_pattern(text):
            values[name] = re.sub(
                r"^real(?=\d*$)", resolved.point.dtype, fill(text, resolved.names)
            )
        elif text and is_type_name(text):
            values[name] = text
        elif text in resolved.params:  # The param's text is kept, so that 2.0f stays a float.
            values[name] = resolved.params[text]
        else:
            values[name] = formula.evaluate(text or "1", resolved.names)
    real = {"REAL": resolved.point.dtype} if sources.takes_real else {}
    macros: dict[str, str | None] = {**real, **dict(sources.macros)}
    for name, value in values.items():
        macros[name] = macro_text(name, value, spec, sources.macro_uses)
    return tuple((name, text) for name, text in macros.items() if text is not None)


@dataclass(frozen=True)
class Work:
    """The work of one launch: floating-point operations, bytes moved, and user-defined items."""

    flops: float | None
    bytes: float
    items: float | None


def declared_work(workload: Workload, overrides: Names) -> Work:
    """Evaluate the manifest's `flops`, `bytes` and `items`, with some names overridden.

    Without a `bytes` formula, each input counts as read once and each output as written once.
    """
    spec = workload.resolved.variant.spec
    names = workload.resolved.names_with(overrides) if overrides else workload.resolved.names

    def amount(text: str | None) -> float | None:
        if text is None:
            return None
        if (value := formula.number(text, names)) < 0:
            raise UserError(f"The formula '{text}' gives {value:g}; work cannot be negative.")
        return float(value)

    moved = sum(array.nbytes for array in workload.arrays if array.is_input)
    moved += sum(array.nbytes for array in workload.arrays if array.is_output)
    declared_bytes = amount(spec.bytes)
    return Work(
        flops=amount(spec.flops),
        bytes=moved if declared_bytes is None else declared_bytes,
        items=amount(spec.items),
    )
