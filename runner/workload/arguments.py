"""A manifest's arguments at one point, with their formulas evaluated to shapes and values."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.manifest import formula
from runner.manifest.arguments import IMAGE, Argument, Distribution, FormulaDistribution
from runner.manifest.fields import Role
from runner.manifest.formula import Names
from runner.manifest.spelling import Shape
from runner.manifest.types import ElementType, is_float
from runner.units import extent
from runner.workload.distributions import at_point, require_fit
from runner.workload.outcome import skip


@dataclass(frozen=True)
class Array:
    """An argument that has elements: a buffer, an image or an array in local memory.

    It describes the argument and holds no data. `position` is its index in the manifest's `args`.
    """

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

    @property
    def python_shape(self) -> Shape:
        """The `shape` that an `init` function gets. It has no axis for a vector's components."""
        if self.type.is_flat:
            return (*self.shape[:-1], self.shape[-1] * self.type.width)
        return self.shape

    @property
    def stored_shape(self) -> Shape:
        """The shape in which a call gets the array. A vector of 3 components is stored as 4."""
        if self.type.width == 1 or self.type.is_flat:
            return self.python_shape
        return (*self.shape, self.type.stored_width)

    def view(self, memory: NDArray[np.uint8]) -> NDArray[Any]:
        """View raw bytes with this array's shape and dtype.

        A vector type adds a last axis. If a param sets its width, it lengthens the last axis.
        """
        values = memory.view(self.type.dtype).reshape(self.stored_shape)
        if self.type.width == 1 or self.type.is_flat:
            return values
        return values[..., : self.type.width]


@dataclass(frozen=True, eq=False)
class Scalar:
    """An argument that is passed by value: a number, a vector or a struct."""

    name: str
    type: ElementType
    packed: NDArray[Any]  # The kernel receives exactly the bytes of this array.

    @property
    def value(self) -> Any:
        """The value that the kernel receives. For example, 0.1 is rounded if the type is float."""
        components = self.packed[: self.type.width]
        # If a param sets the width, equal components count as one number, as they do at width 1.
        is_one_number = self.type.is_flat and (components == components[0]).all()
        if self.type.width > 1 and not is_one_number:
            return components
        return self.packed[0] if self.type.members else self.packed[0].item()


class NullPointer(Scalar):
    """A buffer argument that is NULL. It counts as a scalar because it needs no device memory.

    `type` is the type of the buffer's elements. A user's Python function receives None for it.
    """

    @property
    def value(self) -> None:
        return None


@dataclass(frozen=True)
class ImageSampler:
    """A sampler argument, which tells the kernel how to address and filter an image."""

    name: str
    normalized: bool
    addressing: str
    filter: str


ResolvedArgument = Array | Scalar | ImageSampler


def resolve(
    name: str, position: int, declared: Argument, kind: ElementType | None, names: Names
) -> ResolvedArgument:
    """Evaluate one argument's formulas with `names`. `kind` is None only for a sampler."""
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
            _init(name, declared, kind, names),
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
    """Evaluate the formulas of a shape, and skip the point if a side is less than 1."""
    shape = tuple(formula.integer(side, names) for side in formulas)
    if min(shape) < 1:
        raise skip(f"{field} is {extent(shape)} here; each side must be at least 1.")
    return shape


def _init(
    name: str, declared: Argument, kind: ElementType, names: Names
) -> Distribution | str | None:
    """Return an array's `init`, with the bounds of a distribution evaluated and checked."""
    init = declared.init
    if isinstance(init, FormulaDistribution):
        init = at_point(name, init, names)
    if isinstance(init, Distribution):
        require_fit(name, init, kind)
    return init


def _number(name: str, kind: ElementType, text: str, names: Names) -> int | float:
    """Evaluate one number of a scalar argument, and skip the point if its type cannot hold it."""
    given = formula.number(text, names)
    if is_float(kind.dtype):
        if kind.is_generic and kind.dtype.itemsize == 2:
            with np.errstate(all="ignore"):
                _require_kept(name, kind, given, float(kind.dtype.type(given)))
        return float(given)
    # A value such as 2.5 was written for the float types. An integer `real` truncates it, as in C.
    value = int(given) if kind.is_generic else formula.integer(text, names)
    _require_kept(name, kind, given, value)
    limits = np.iinfo(kind.dtype)
    if not limits.min <= value <= limits.max:
        raise skip(
            f"Argument {name} would be {value:,}; {kind.name} holds {limits.min:,} to "
            f"{limits.max:,}. Use a wider type in the kernel and the manifest."
        )
    return value


def _require_kept(name: str, kind: ElementType, given: float, stored: float) -> None:
    """Skip the point if converting a number to `kind` leaves nothing of it."""
    if math.isinf(stored) or (given and not stored):
        raise skip(
            f"Argument {name} is {given:g}, which becomes {stored:g} as a {kind.name}. "
            "Use another type or another value."
        )
