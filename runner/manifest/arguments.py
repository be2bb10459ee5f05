"""The schema of one kernel argument, which is one entry of a manifest's `args`.

Editors show the docstrings of these classes and fields to users. After changing one, regenerate
`conf/manifest.schema.json` as `json_schema.py` describes.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    NonNegativeFloat,
    ValidationError,
    field_validator,
    model_validator,
)

from runner.errors import UserError, unknown
from runner.manifest import formula
from runner.manifest.data.files import is_data_file
from runner.manifest.fields import FUNCTION, Formula, Identifier, Role, Section, Sides, TypeName

IMAGE = "image2d_t"
SAMPLER = "sampler_t"
Addressing = Literal["none", "clamp_to_edge", "clamp", "repeat", "mirrored_repeat"]


class Distribution(Section):
    """Random input data, generated from the sweep's seed. Give exactly one of the fields."""

    uniform: tuple[float, float] | None = None
    """[low, high]: uniformly distributed numbers from low up to, but not including, high."""
    normal: tuple[float, float] | None = None
    """[mean, sd]: normally distributed numbers with this mean and standard deviation."""
    integers: tuple[int, int] | None = None
    """[low, high]: whole numbers from low up to, but not including, high."""

    @model_validator(mode="after")
    def _is_one_valid_distribution(self) -> Self:
        if sum(value is not None for value in (self.uniform, self.normal, self.integers)) != 1:
            raise ValueError("give one of uniform, normal and integers")
        bounds = self.uniform or self.integers
        if bounds and bounds[0] >= bounds[1]:
            raise ValueError("the low end must be under the high end, which is excluded")
        if self.normal and self.normal[1] < 0:
            raise ValueError("the standard deviation cannot be negative")
        return self


class FormulaDistribution(Section):
    """Random input data whose bounds are formulas, such as {integers: [0, n]}. Give one field."""

    uniform: tuple[Formula, Formula] | None = None
    """[low, high]: uniformly distributed numbers from low up to, but not including, high."""
    normal: tuple[Formula, Formula] | None = None
    """[mean, sd]: normally distributed numbers with this mean and standard deviation."""
    integers: tuple[Formula, Formula] | None = None
    """[low, high]: whole numbers from low up to, but not including, high."""

    @model_validator(mode="after")
    def _is_one_distribution(self) -> Self:
        if sum(value is not None for value in (self.uniform, self.normal, self.integers)) != 1:
            raise ValueError("give one of uniform, normal and integers")
        return self

    @property
    def kind(self) -> str:
        """The name of the field that is given."""
        return "uniform" if self.uniform else "normal" if self.normal else "integers"

    @property
    def formulas(self) -> tuple[str, ...]:
        return self.uniform or self.normal or self.integers or ()


def _as_distribution(fields: dict[str, Any]) -> Distribution | FormulaDistribution:
    """Parse a distribution. Bounds that read no name, such as 2**16, are evaluated at once."""
    with suppress(ValidationError):
        return Distribution.model_validate(fields)
    for kind, bounds in fields.items():
        if kind in Distribution.model_fields and not (
            isinstance(bounds, list) and len(bounds) == 2
        ):
            raise ValueError(f"{kind} takes two numbers or formulas in brackets, not {bounds}")
    declared = FormulaDistribution.model_validate(fields)
    if any(map(formula.names_in, declared.formulas)):
        return declared
    try:
        bounds = [formula.number(text, {}) for text in declared.formulas]
    except UserError as error:
        raise ValueError(str(error)) from None
    return Distribution.model_validate({declared.kind: bounds})


class Tolerance(Section):
    """The allowed error. An element may differ from its expected value e by atol + rtol × |e|."""

    rtol: NonNegativeFloat | None = None
    """The relative tolerance.

    The default is 1e-4 for float, 1e-10 for double, 1e-2 for half and 0 for integers.
    """
    atol: NonNegativeFloat | None = None
    """The absolute tolerance.

    By default, the runner estimates how much error rounding can cause in each element, and allows
    that much.
    """

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.rtol is None and self.atol is None:
            raise ValueError("give rtol, atol or both")
        return self


def _as_tolerance(value: Any) -> Any:
    """Decide whether `value` is meant as a number or as a `Tolerance`.

    If pydantic tried both types, its first error could be about the form that the user did not
    write.
    """
    if isinstance(value, list):
        raise ValueError(f"give a number or {{rtol: R, atol: A}}, not {value}")
    return Tolerance.model_validate(value) if isinstance(value, dict) else value


DeclaredTolerance = Annotated[NonNegativeFloat | Tolerance | None, BeforeValidator(_as_tolerance)]


class Csr(Section):
    """Splits the matrix in this argument's data file into the three arrays of the CSR format.

    This argument gets the stored values, row by row. Two other arguments get their places.
    """

    shape: tuple[Formula, Formula]
    """The matrix's numbers of rows and columns, as formulas: [rows, cols]."""
    row_starts: Identifier
    """The argument that gets the index of each row's first value, and then the number of values."""
    columns: Identifier
    """The argument that gets the column of each value, counted from 0."""


class Argument(Section):
    """One kernel argument. A scalar needs a `value`. A buffer needs a `shape` and a `role`."""

    type: TypeName
    """The type of the scalar, or of each element of the buffer.

    It is an OpenCL type such as `int` or `float4`, a name from `structs`, `image2d_t` or
    `sampler_t`. `real` stands for the type that `dtype=` selects.

    A formula in braces makes the type follow a param, as in "float{VW}" or "{T}". A vector width
    of 1 gives the scalar type.
    """
    value: Any = None
    """The formula for a scalar argument, such as `n` or `2.5`.

    A vector takes a list of formulas, or one formula for all its components. A struct takes a
    mapping with a formula for each field.
    """
    shape: Sides | None = None
    """The buffer's length in each dimension, as formulas in row-major order: [rows, columns].

    The shape of an image is [height, width].
    """
    role: Role | None = None
    """How the kernel uses the buffer.

    `in`: the kernel only reads it.

    `out`: the kernel writes every element.

    `inout`: the kernel updates it or writes part of it. It is restored before every sample.

    `scratch`: it is temporary storage, and its content is not verified.

    `local`: it is local memory of the work-group.

    `null_pointer`: the kernel gets NULL, and no `shape` is needed.
    """
    init: Distribution | FormulaDistribution | str | None = None
    """The buffer's initial data: `zeros`, a distribution, a data file or `file.py:function`.

    A data file is a NumPy array (.npy, .npz), an image or a Matrix Market file (.mtx). Its shape
    determines the dims that the buffer's `shape` names.

    By default, an input is uniformly random in [-1, 1), or in [0, 100) for integers.
    """
    csr: Csr | None = None
    """Reads the file of `init` as a sparse matrix, whose values this argument holds."""
    reset: bool = False
    """If true, a `scratch` buffer is initialised before every sample, not once for each point."""
    tolerance: DeclaredTolerance = None
    """The tolerance for this output. It replaces the manifest's top-level `tolerance`."""
    pixel: TypeName = "float4"
    """The type of one pixel of an image, such as `float`, `uchar4` or `half2`."""
    normalized: bool = False
    """Whether an image's pixel values, or a sampler's coordinates, are scaled to end at 1.

    The kernel reads a normalized integer image as floats: a `uchar` of 255 reads as 1.0. A
    normalized sampler takes coordinates from 0 to 1 instead of pixel numbers.
    """
    addressing: Addressing = "clamp_to_edge"
    """How a sampler treats coordinates that are outside the image."""
    filter: Literal["nearest", "linear"] = "nearest"
    """Whether a sampler returns the nearest pixel or interpolates between pixels."""

    @field_validator("init", mode="before")
    @classmethod
    def _known_init(cls, init: Any) -> Any:
        if isinstance(init, dict):
            return _as_distribution(init)
        text = str(init)
        if init is None or text == "zeros" or is_data_file(text) or FUNCTION.fullmatch(text):
            return init
        forms = ["zeros", "{uniform: [lo, hi]}", "{normal: [mean, sd]}", "{integers: [lo, hi]}"]
        files = ["data.npy", "data.npz", "image.png", "matrix.mtx", "file.py:function"]
        raise ValueError(unknown("init", init, [*forms, *files]))

    @property
    def init_formulas(self) -> tuple[str, ...]:
        """The bounds of `init`, if they are formulas that read a name."""
        return self.init.formulas if isinstance(self.init, FormulaDistribution) else ()

    @model_validator(mode="after")
    def _fields_fit_the_kind(self) -> Self:
        given = {name for name in self.model_fields_set if getattr(self, name) is not None}
        buffer = {"shape", "role", "init", "csr"}
        if self.role == "scratch":
            buffer.add("reset")
        if self.role in ("out", "inout"):
            buffer.add("tolerance")
        elif "tolerance" in given:
            raise ValueError("only an output, with role out or inout, takes a tolerance")
        if self.type == SAMPLER:
            kind, allowed = "a sampler", {"addressing", "filter", "normalized"}
        elif self.value is not None:
            kind, allowed = "a scalar with a value", {"value"}
        elif self.role == "null_pointer":
            if self.type == IMAGE:
                raise ValueError("OpenCL has no NULL image. Only a buffer can be a null_pointer")
            # `shape` and `init` are allowed here, because a variant that overrides only the role
            # still inherits them.
            kind, allowed = "a null_pointer", buffer
        elif not (self.shape and self.role):
            raise ValueError("give a value for a scalar, or a shape and a role for a buffer")
        elif self.type == IMAGE:
            kind, allowed = "an image", {*buffer, "pixel", "normalized"}
        else:
            kind, allowed = "a buffer", buffer
        if extra := sorted(given - allowed - {"type"}):
            raise ValueError(f"{kind} takes no {' or '.join(extra)}")
        if self.init and self.role in ("out", "local"):
            raise ValueError(f"role {self.role} takes no init. Use inout to start from known data")
        if self.csr and not is_data_file(self.init):
            raise ValueError("csr needs a data file as its init, such as `init: matrix.mtx`")
        if self.type == IMAGE and (len(self.shape or ()) != 2 or self.role == "local"):
            raise ValueError("an image has the shape [height, width], and is not local")
        return self


def value_formulas(value: Any) -> Iterator[str]:
    """Yield every formula in an argument's `value`, which may be a nested list or mapping."""
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from value_formulas(part)
    elif value is not None:
        yield str(value)
