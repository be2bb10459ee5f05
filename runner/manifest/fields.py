"""The field types from which the manifest's schema is built.

Each type accepts the short forms that users write, such as `64` for `[64]`.
"""

import functools
import re
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)

from runner.errors import UserError, unknown
from runner.manifest import formula
from runner.manifest.spelling import parse_shape

T = TypeVar("T")


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _as_list(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


def _well_formed(text: str) -> str:
    try:
        formula.names_in(text)
    except UserError as error:
        raise ValueError(str(error)) from None
    return text


def _as_sides(value: Any) -> Any:
    """Convert a shape such as `16x16` or `4k`, or a single formula, to a list of sides."""
    if isinstance(value, str):
        with suppress(UserError):
            return list(parse_shape(value))
    return _as_list(value)


_Plain = str | float  # In the JSON Schema, a single value can be a string or a number.

Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=_Plain)]
Formula = Annotated[Text, AfterValidator(_well_formed)]
Identifier = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
# This is a kernel's name. In CUDA it can have namespaces and template arguments.
Entry = Annotated[
    str,
    StringConstraints(pattern=r"^(::)?[A-Za-z_][A-Za-z0-9_:]*( *<.*>)?$"),
    AfterValidator(lambda entry: " ".join(entry.split())),  # A pasted one can have no-break spaces.
]
# This is a list for which a single value can be written without brackets.
Several = Annotated[
    tuple[T, ...], BeforeValidator(_as_list, json_schema_input_type=list[_Plain] | _Plain)
]
# This is a shape, with one formula for each dimension.
Sides = Annotated[
    tuple[Formula, ...],
    Field(min_length=1),
    BeforeValidator(_as_sides, json_schema_input_type=list[_Plain] | _Plain),
]
LocalSize = Annotated[
    Sides | None, BeforeValidator(lambda sides: None if sides in ("driver", ["driver"]) else sides)
]
Role = Literal["in", "out", "inout", "scratch", "local", "null_pointer"]

# A manifest names a Python function as `file.py:function`.
FUNCTION = re.compile(r"(?P<file>.+\.py):(?P<function>\w+)")
# A type that follows a param has a formula in braces, as in `float{VW}`.
BRACES = re.compile(r"\{([^{}]*)\}")


@functools.cache
def is_pattern(text: str) -> bool:
    """Whether `text` is a type with braces. A formula can have braces only inside quotes."""
    return BRACES.search(text) is not None and not re.search("['\"]", BRACES.sub("", text))


def _braces_as_text(value: Any) -> Any:
    """YAML reads an unquoted `{T}` as a mapping with one key and no value. Undo that."""
    if isinstance(value, dict) and list(value.values()) == [None]:
        return f"{{{next(iter(value))}}}"
    return _as_text(value)


def _well_formed_type(text: str) -> str:
    if re.search(r"[{}$]", BRACES.sub("", text)):
        raise ValueError(f"'{text}' is not a type. One that follows a param is like float{{VW}}")
    for inner in BRACES.findall(text):
        _well_formed(inner)
    return text


def _well_formed_define(text: str) -> str:
    return _well_formed_type(text) if is_pattern(text) else _well_formed(text)


TypeName = Annotated[str, BeforeValidator(_braces_as_text), AfterValidator(_well_formed_type)]
# The value of a define is a formula, or a type that may follow a param.
Define = Annotated[
    str,
    BeforeValidator(_braces_as_text, json_schema_input_type=_Plain),
    AfterValidator(_well_formed_define),
]


class Section(BaseModel):
    """The base class of each mapping in a manifest. It is immutable and rejects unknown fields."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,  # A worker only unpickles manifests, so it starts sooner.
    )

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown("field", key, cls.model_fields))
        return data
