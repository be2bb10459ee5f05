"""Everything that a point needs, in numbers: its buffers, its scalars, its build and its range."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner import units
from runner.errors import UserError
from runner.manifest import formula
from runner.manifest.cltypes import ClType, cltype
from runner.manifest.consistency import LOCAL_NAMES
from runner.manifest.formula import Names
from runner.manifest.schema import Argument, Distribution, Role
from runner.manifest.spelling import Shape
from runner.measure.choice import Choice
from runner.measure.failure import skip


@dataclass(frozen=True)
class Array:
    name: str
    position: int
    type: ClType
    shape: Shape
    role: Role
    init: Distribution | str | None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.type.nbytes

    @property
    def is_input(self) -> bool:
        return self.role in ("in", "inout")

    @property
    def is_output(self) -> bool:
        return self.role in ("out", "inout")

    def view(self, memory: NDArray[np.uint8]) -> NDArray[Any]:
        """The array's bytes as NumPy sees them: a vector type adds a last axis."""
        values = memory.view(self.type.dtype)
        if self.type.width == 1:
            return values.reshape(self.shape)
        return values.reshape(*self.shape, self.type.stored_width)[..., : self.type.width]


@dataclass(frozen=True)
class Scalar:
    name: str
    type: ClType
    value: int | float

    def packed(self) -> NDArray[Any]:
        return np.full(self.type.stored_width, self.value, self.type.dtype)


@dataclass(frozen=True)
class Case:
    choice: Choice
    arguments: tuple[Array | Scalar, ...]
    arrays: tuple[Array, ...]  # the arguments in global memory
    defines: tuple[tuple[str, str], ...]
    global_size: Shape
    rounded_up: bool

    @property
    def footprint_bytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    @property
    def precision(self) -> str:
        """Which arithmetic ceiling applies: double if all its floating-point buffers are."""
        sizes = {array.type.dtype.itemsize for array in self.arrays if array.type.dtype.kind == "f"}
        return "double" if sizes == {8} else "float"


def lay_out(choice: Choice) -> Case:
    """Raises a skip where the manifest rules the point out."""
    spec, names = choice.variant.spec, choice.names
    _require_applicable(choice)
    for constraint in spec.constraints:
        if not formula.evaluate(constraint, names):
            values = formula.bindings(constraint, names)
            raise skip(f"The constraint '{constraint}' is false at {values}.")
    arguments = tuple(
        _argument(name, position, declared, choice)
        for position, (name, declared) in enumerate(spec.args.items())
    )
    wanted = sides("global_size", spec.global_size, names)
    local = choice.local_size or (1,) * len(wanted)
    global_size = tuple(-(-side // step) * step for side, step in zip(wanted, local, strict=True))
    if global_size != wanted and not spec.round_up:
        raise skip(
            f"local_size {units.extent(local)} does not divide global_size "
            f"{units.extent(wanted)}, and round_up is false."
        )
    defines = {"REAL": choice.point.dtype, **choice.params}
    for name, text in spec.defines.items():
        defines[name] = 1 if text is None else formula.evaluate(text, names)
    return Case(
        choice=choice,
        arguments=arguments,
        arrays=tuple(a for a in arguments if isinstance(a, Array) and a.role != "local"),
        defines=tuple((name, _literal(value)) for name, value in defines.items()),
        global_size=global_size,
        rounded_up=global_size != wanted,
    )


def sides(field: str, formulas: tuple[str, ...], names: Names) -> Shape:
    shape = tuple(formula.integer(side, names) for side in formulas)
    if min(shape) < 1:
        raise skip(f"{field} is {units.extent(shape)} here; each side must be at least 1.")
    return shape


def _require_applicable(choice: Choice) -> None:
    variant, local = choice.variant, choice.local_size
    if choice.point.dtype != "float" and not variant.follows_dtype:
        raise skip(f"dtype={choice.point.dtype} changes nothing: the kernel uses no `real` type.")
    if local is None:
        if used := variant.formula_names.intersection(LOCAL_NAMES):
            raise skip(f"The manifest's formulas use {min(used)}, so the driver cannot choose it.")
    elif len(local) != len(variant.spec.global_size) or min(local) < 1:
        raise skip(
            f"local_size {units.extent(local)} does not suit the "
            f"{len(variant.spec.global_size)}-D range of variant {variant.name}."
        )


def _argument(name: str, position: int, declared: Argument, choice: Choice) -> Array | Scalar:
    kind = cltype(declared.type, choice.point.dtype)
    if declared.shape and declared.role:
        shape = sides(f"The shape of {name}", declared.shape, choice.names)
        return Array(name, position, kind, shape, declared.role, declared.init)
    if declared.value is None:
        raise UserError(f"args.{name} has neither a value nor a shape.")
    if kind.dtype.kind == "f":
        return Scalar(name, kind, float(formula.number(declared.value, choice.names)))
    value, limits = formula.integer(declared.value, choice.names), np.iinfo(kind.dtype)
    if not limits.min <= value <= limits.max:
        raise skip(
            f"Argument {name} would be {value:,}; {kind.name} holds {limits.min:,} to "
            f"{limits.max:,}. Use a wider type in the kernel and the manifest."
        )
    return Scalar(name, kind, value)


def _literal(value: int | float | str) -> str:
    return str(int(value)) if isinstance(value, bool) else str(value)
