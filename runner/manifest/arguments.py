"""One entry of a manifest's `args`."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, NonNegativeFloat, field_validator, model_validator

from runner.errors import unknown
from runner.manifest.fields import FUNCTION, Role, Section, Sides

IMAGE = "image2d_t"
SAMPLER = "sampler_t"


class Distribution(Section):
    """Seeded random data. Exactly one field is set."""

    uniform: tuple[float, float] | None = None
    normal: tuple[float, float] | None = None
    integers: tuple[int, int] | None = None

    @model_validator(mode="after")
    def _one_range(self) -> Self:
        if sum(value is not None for value in (self.uniform, self.normal, self.integers)) != 1:
            raise ValueError("give one of uniform, normal and integers")
        bounds = self.uniform or self.integers
        if bounds and bounds[0] >= bounds[1]:
            raise ValueError("the low end must be under the high end, which is excluded")
        if self.normal and self.normal[1] < 0:
            raise ValueError("the standard deviation cannot be negative")
        return self


class Tolerance(Section):
    """An element may be off by atol + rtol × its expected magnitude."""

    rtol: NonNegativeFloat | None = None
    """By default 1e-4 for float, 1e-10 for double, 1e-2 for half and 0 for integers."""
    atol: NonNegativeFloat | None = None
    """By default, what rounding can do to each element."""

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.rtol is None and self.atol is None:
            raise ValueError("give rtol, atol or both")
        return self


def _as_tolerance(value: Any) -> Any:
    """Choose the form here, so that an error is about the form that was written."""
    if isinstance(value, list):
        raise ValueError(f"give a number or {{rtol: R, atol: A}}, not {value}")
    return Tolerance.model_validate(value) if isinstance(value, dict) else value


DeclaredTolerance = Annotated[NonNegativeFloat | Tolerance | None, BeforeValidator(_as_tolerance)]


class Argument(Section):
    type: str
    """An OpenCL scalar or vector type, `real`, a name from `structs`, image2d_t or sampler_t."""
    value: Any = None
    """A scalar's formula. A vector takes a list of them, and a struct one for each field."""
    shape: Sides | None = None
    """A buffer's sides, row-major. An image's are [height, width]."""
    role: Role | None = None
    """With null_pointer, the kernel gets NULL in place of a buffer, and no shape is needed."""
    init: Distribution | str | None = None
    """zeros, a distribution, data.npy or file.py:function."""
    reset: bool = False
    """For scratch: whether it starts afresh for every sample, and not only for every point."""
    tolerance: DeclaredTolerance = None
    """For an output, in place of the manifest's."""
    pixel: str = "float4"
    """An image's channels, such as float, uchar4 or half2."""
    normalized: bool = False
    """An integer image that reads as 0 to 1, or a sampler with coordinates from 0 to 1."""
    addressing: Literal["none", "clamp_to_edge", "clamp", "repeat", "mirrored_repeat"] = (
        "clamp_to_edge"
    )
    filter: Literal["nearest", "linear"] = "nearest"

    @field_validator("init", mode="before")
    @classmethod
    def _known_init(cls, init: Any) -> Any:
        if isinstance(init, dict):
            return Distribution.model_validate(init)
        text = str(init)
        if init is None or text == "zeros" or text.endswith(".npy") or FUNCTION.fullmatch(text):
            return init
        forms = ["zeros", "{uniform: [lo, hi]}", "{normal: [mean, sd]}", "{integers: [lo, hi]}"]
        raise ValueError(unknown("init", init, [*forms, "data.npy", "file.py:function"]))

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = {name for name in self.model_fields_set if getattr(self, name) is not None}
        buffer = {"shape", "role", "init", *(["reset"] if self.role == "scratch" else [])}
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
            # A variant that changes only the role still inherits the buffer's shape and init.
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
        if self.type == IMAGE and (len(self.shape or ()) != 2 or self.role == "local"):
            raise ValueError("an image has the shape [height, width], and is not local")
        return self


def value_formulas(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from value_formulas(part)
    elif value is not None:
        yield str(value)
