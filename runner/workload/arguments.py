"""A manifest's arguments at one point: shapes and values in numbers."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.manifest import formula
from runner.manifest.arguments import IMAGE, SAMPLER, Argument, Distribution
from runner.manifest.fields import Role
from runner.manifest.formula import Names
from runner.manifest.spelling import Shape
from runner.manifest.types import ElementType
from runner.units import extent
from runner.workload.outcome import skip


@dataclass(frozen=True)
class Array:
    name: str
    position: int
    type: ElementType
    shape: Shape
    role: Role
    init: Distribution | str | None
    image: bool = False
    normalized: bool = False
    reset: bool = False

    @cached_property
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


@dataclass(frozen=True, eq=False)
class Scalar:
    name: str
    type: ElementType
    packed: NDArray[Any]  # its bytes are the argument

    @property
    def value(self) -> Any:
        """As the kernel gets it: 0.1 as a float is not 0.1 as a double."""
        if self.type.width > 1:
            return self.packed[: self.type.width]
        return self.packed[0] if self.type.members else self.packed[0].item()


class NullPointer(Scalar):
    """A buffer argument that is NULL. Like any scalar it has a value and no memory.

    Its `type` is that of the elements. The manifest's Python gets None for it.
    """

    @property
    def value(self) -> None:
        return None


@dataclass(frozen=True)
class ImageSampler:
    name: str
    normalized: bool
    addressing: str
    filter: str


ResolvedArgument = Array | Scalar | ImageSampler


def element_type_name(declared: Argument) -> str | None:
    return {IMAGE: declared.pixel, SAMPLER: None}.get(declared.type, declared.type)


def resolve(
    name: str, position: int, declared: Argument, kind: ElementType | None, names: Names
) -> ResolvedArgument:
    if kind is None:
        return ImageSampler(name, declared.normalized, declared.addressing, declared.filter)
    if declared.role == "null_pointer":
        return NullPointer(name, kind, np.empty(0))
    if declared.shape and declared.role:
        shape = sides(f"The shape of {name}", declared.shape, names)
        image = declared.type == IMAGE
        return Array(
            name,
            position,
            kind,
            shape,
            declared.role,
            declared.init,
            image,
            declared.normalized,
            declared.reset,
        )
    packed = np.zeros(kind.stored_width, kind.dtype)
    for place, part, text in kind.components(declared.value):
        target = packed.reshape(()) if kind.members else packed
        for step in place:
            target = target[step] if isinstance(step, str) else target[step, ...]
        target[...] = _number(name, part, text, names)
    return Scalar(name, kind, packed)


def sides(field: str, formulas: tuple[str, ...], names: Names) -> Shape:
    shape = tuple(formula.integer(side, names) for side in formulas)
    if min(shape) < 1:
        raise skip(f"{field} is {extent(shape)} here; each side must be at least 1.")
    return shape


def _number(name: str, kind: ElementType, text: str, names: Names) -> int | float:
    if kind.dtype.kind == "f":
        return float(formula.number(text, names))
    value, limits = formula.integer(text, names), np.iinfo(kind.dtype)
    if not limits.min <= value <= limits.max:
        raise skip(
            f"Argument {name} would be {value:,}; {kind.name} holds {limits.min:,} to "
            f"{limits.max:,}. Use a wider type in the kernel and the manifest."
        )
    return value
