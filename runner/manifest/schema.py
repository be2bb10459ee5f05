"""The fields of a manifest, with one variant's overrides already merged in."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    field_validator,
    model_validator,
)

from runner.errors import UserError, unknown
from runner.manifest import formula
from runner.manifest.cltypes import cltype
from runner.manifest.spelling import parse_shape


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _as_list(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


def _well_formed(text: str) -> str:
    try:
        formula.names_in(text)
    except UserError as error:
        raise ValueError(str(error)) from None
    return text


def _as_sides(value: Any) -> Any:
    """Take `16x16` and `4k` for a list of formulas."""
    if isinstance(value, str):
        try:
            return list(parse_shape(value))
        except UserError:
            pass
    return _as_list(value)


Text = Annotated[str, BeforeValidator(_as_text)]
Formula = Annotated[Text, AfterValidator(_well_formed)]
Identifier = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_as_list)]
Sides = Annotated[tuple[Formula, ...], BeforeValidator(_as_sides), Field(min_length=1)]
Choices = Annotated[tuple[int | float | str, ...], BeforeValidator(_as_list), Field(min_length=1)]
Role = Literal["in", "out", "inout", "scratch", "local"]

FUNCTION = re.compile(r"(?P<file>.+\.py):(?P<function>\w+)")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown("field", key, cls.model_fields))
        return data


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


class Argument(Section):
    type: str
    value: Formula | None = None
    shape: Sides | None = None
    role: Role | None = None
    init: Distribution | str | None = None

    @field_validator("type")
    @classmethod
    def _known_type(cls, name: str) -> str:
        try:
            cltype(name, "float")
        except UserError as error:
            raise ValueError(str(error)) from None
        return name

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
    def _scalar_or_buffer(self) -> Self:
        if self.value is not None:
            if self.shape or self.role or self.init:
                raise ValueError("a scalar has a value, and no shape, role or init")
        elif not (self.shape and self.role):
            raise ValueError("give a value for a scalar, or a shape and a role for a buffer")
        elif self.init and self.role in ("out", "local"):
            raise ValueError(f"role {self.role} takes no init. Use inout to start from known data")
        return self


class Counting(Section):
    """A second build, with `define` set, whose extra last argument tallies the work done."""

    define: Identifier
    type: Literal["uint", "ulong"] = "uint"
    shape: Sides = ("1",)


class Declaration(Section):
    name: Text | None = None
    source: Annotated[Texts, Field(min_length=1)]
    entry: Identifier | None = None
    include_dirs: Texts = ()
    options: Texts = ()
    devices: Annotated[tuple[Literal["gpu", "cpu"], ...], BeforeValidator(_as_list)] = ()
    dims: Annotated[tuple[Identifier, ...], BeforeValidator(_as_list), Field(min_length=1)]
    size: Text | None = None
    params: dict[Identifier, Choices] = {}
    defines: dict[Identifier, Formula | None] = {}
    constraints: Annotated[tuple[Formula, ...], BeforeValidator(_as_list)] = ()
    args: dict[Identifier, Argument]
    global_size: Annotated[Sides, Field(max_length=3)]
    local_size: Sides | None = None
    round_up: bool = True
    flops: Formula | None = None
    bytes: Formula | None = None
    items: Formula | None = None
    repeats: Identifier | None = None
    counting: Counting | None = None
    ceiling_factor: Annotated[float, Field(ge=1)] = 1
    reference: dict[Identifier, Text] | str | None = None
    check: str | None = None
    tolerance: Annotated[float, Field(ge=0)] | None = None

    @field_validator("size", mode="before")
    @classmethod
    def _list_is_a_shape(cls, size: Any) -> Any:
        return f"[{','.join(map(str, size))}]" if isinstance(size, list) else size

    @field_validator("local_size", mode="before")
    @classmethod
    def _driver_chooses(cls, sides: Any) -> Any:
        return None if sides in ("driver", ["driver"]) else sides

    @field_validator("reference", "check")
    @classmethod
    def _names_a_function(cls, value: Any) -> Any:
        if isinstance(value, str) and not FUNCTION.fullmatch(value):
            raise ValueError(
                f"'{value}' is not file.py:function. "
                "An expression goes under its output's name: reference: {y: a * x}"
            )
        return value

    @property
    def outputs(self) -> list[str]:
        return [name for name, arg in self.args.items() if arg.role in ("out", "inout")]
