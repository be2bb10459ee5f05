"""A manifest's scalar, vector and struct types, and how NumPy arrays represent them."""

import functools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.errors import UserError, unknown

SCALARS = {
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint": "u4",
    "long": "i8",
    "ulong": "u8",
    "half": "f2",
    "float": "f4",
    "double": "f8",
}
BFLOAT16 = "bfloat16"  # CUDA has this scalar type too. OpenCL C and NumPy itself do not.
# These are the values of `dtype=`, for which the type `real` and the macro REAL stand.
_INTEGERS = [name for name, code in SCALARS.items() if code[0] != "f"]
DTYPES = ("float", "double", "half", BFLOAT16, *_INTEGERS)
_DTYPE_SPELLINGS = {
    **{name: name for name in DTYPES},
    **{np.dtype(code).name: name for name, code in SCALARS.items()},  # Such as uint8 and float16.
    **{f"{code[0]}{8 * int(code[1])}": name for name, code in SCALARS.items()},  # Such as u8.
    "bf16": BFLOAT16,
    "fp16": "half",
    "fp32": "float",
    "fp64": "double",
    "single": "float",
}
WIDTHS = ("", "2", "3", "4", "8", "16")
_NAME = re.compile(rf"({'|'.join(DTYPES)}|real)({'|'.join(WIDTHS)})")
_WIDTH_ONE = re.compile(rf"^({'|'.join(DTYPES)}|real)1\b")
_LENGTH = re.compile(r"\s*\[([1-9][0-9]{0,5})\]")

Structs = Mapping[str, Mapping[str, str]]
# A place is the path of field names and indices to one number in a value, such as ("pos", 2).
Place = tuple[str | int, ...]
# A component is one number of a value: its place, its type, and the formula that computes it.
Component = tuple[Place, "ElementType", str]


@dataclass(frozen=True)
class Member:
    """One field of a struct type. Its `offset` is in bytes from the start of the struct."""

    name: str
    type: "ElementType"
    count: int | None  # This is the total length of an array field, or None for other fields.
    offset: int
    rank: int = 0  # This is an array field's number of dimensions in C. NumPy stores it flat.


@dataclass(frozen=True)
class ElementType:
    """The type of a scalar argument or of one buffer element: a number, a vector or a struct."""

    name: str  # This is the name in OpenCL C, such as `float4`.
    # For a vector, this is the type of one component. For a struct, it is a structured dtype.
    dtype: np.dtype[Any]
    width: int = 1
    members: tuple[Member, ...] = ()
    # This is true if the point chose the type, through `real` or a param. The manifest's values and
    # data were then written for several types, and may not suit this one.
    is_generic: bool = field(default=False, compare=False)
    # This is true if a param sets the vector width. NumPy then gets no axis for the components, so
    # that the manifest's Python sees the same array at every width.
    is_flat: bool = field(default=False, compare=False)
    is_packed: bool = False  # This is true for a 3-vector on CUDA, which has no fourth component.

    @property
    def is_generic_integer(self) -> bool:
        return self.is_generic and self.dtype.kind in "iu"

    @property
    def stored_width(self) -> int:
        """The number of components in memory. OpenCL stores a 3-vector as a 4-vector."""
        return 4 if self.width == 3 and not self.is_packed else self.width

    @functools.cached_property
    def nbytes(self) -> int:
        return self.dtype.itemsize * self.stored_width

    @property
    def alignment(self) -> int:
        own = self.dtype.itemsize if self.is_packed else self.nbytes
        return max((member.type.alignment for member in self.members), default=own)

    @functools.cached_property
    def scalars(self) -> set[str]:
        """The NumPy type codes, such as `f4` or `bfloat16`, of all the numbers in this type."""
        inner = (code for member in self.members for code in member.type.scalars)
        return set(inner) or {BFLOAT16 if is_bfloat16(self.dtype) else self.dtype.str[1:]}

    def components(self, value: Any, place: Place = ()) -> Iterator[Component]:
        """Split an argument's `value` from the manifest into its formulas, each with its place.

        A single formula for a vector or an array is yielded once, and applies to all its elements.
        """
        if self.members:
            names = [member.name for member in self.members]
            if not isinstance(value, dict) or set(value) != set(names):
                raise UserError(f"{self.name} needs a value for each of {', '.join(names)}")
            for member in self.members:
                member_place = (*place, member.name)
                yield from member.type._elements(value[member.name], member.count, member_place)
        elif isinstance(value, list) and self.width > 1:
            yield from replace(self, width=1)._elements(value, self.width, place)
        elif isinstance(value, list | dict):
            raise UserError(f"{self.name} takes one formula, not {value}")
        else:
            yield place, self, str(value)

    def _elements(self, value: Any, count: int | None, place: Place) -> Iterator[Component]:
        """Yield the components of `count` values of this type. None means a single value."""
        if count is None or not isinstance(value, list):
            yield from self.components(value, place)
        elif len(value) != count:
            raise UserError(f"{value} has {len(value)} values, and {count} are needed")
        else:
            for index, part in enumerate(value):
                yield from self.components(part, (*place, index))


def _numpy_format(member: Member) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """Return a struct member's NumPy type and shape. In an array, a 3-vector is padded to 4."""
    kind = member.type
    if kind.width == 1:
        return kind.dtype, (member.count,) if member.count else ()
    return kind.dtype, (member.count, kind.stored_width) if member.count else (kind.width,)


def struct(name: str, members: list[Member], nbytes: int) -> ElementType:
    """Build a struct type from members whose offsets are known. `nbytes` includes padding."""
    layout: Any = {
        "names": [member.name for member in members],
        "formats": [_numpy_format(member) for member in members],
        "offsets": [member.offset for member in members],
        "itemsize": nbytes,
    }
    return ElementType(name, np.dtype(layout), members=tuple(members))


def split_fields(label: str, values: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Split an array of structs into one plain array for each field, named like `bodies.mass`.

    An array of numbers is returned as it is, under `label`.
    """
    if values.dtype.names is None:
        return {label: values}
    parts = (split_fields(f"{label}.{name}", values[name]) for name in values.dtype.names)
    return {name: leaf for part in parts for name, leaf in part.items()}


def split_user_fields(label: str, value: Any) -> dict[str, NDArray[Any]]:
    """Split a value from the user's Python into one plain array for each struct field.

    Unlike `split_fields`, this also accepts a struct that is given as a dict of its fields.
    """
    if not isinstance(value, dict):
        return split_fields(label, np.asarray(value))
    parts = (split_user_fields(f"{label}.{name}", part) for name, part in value.items())
    return {name: leaf for part in parts for name, leaf in part.items()}


def element_name(label: str, index: tuple[Any, ...]) -> str:
    return f"{label}[{', '.join(map(str, index))}]"


def as_pairs(what: str, values: NDArray[Any], buffer: NDArray[Any]) -> NDArray[Any]:
    """Convert complex `values` to (real, imaginary) pairs, which is how `buffer` stores them.

    Real values are returned unchanged. `what` names the values in an error message.
    """
    if values.dtype.kind != "c":
        return values
    pairs = np.stack([values.real, values.imag], axis=-1)
    if pairs.size == buffer.size and buffer.shape[-1] % 2 == 0:
        interleaved = pairs.reshape(*values.shape[:-1], -1)
        return interleaved if interleaved.shape == buffer.shape else pairs
    if values.size == buffer.size:
        raise UserError(
            f"{what} is complex, and the buffer has room for only one part of each number. "
            "Declare it as float2 or double2, or take `.real`."
        )
    return pairs


@functools.cache
def canonical(name: str) -> str:
    """Shorten the name of an unsigned type: `unsigned int` and `unsigned` both become `uint`."""
    return re.sub(r"^unsigned$", "uint", re.sub(r"^unsigned\s+", "u", name.strip()))


def without_width_one(name: str) -> str:
    """Return the scalar's name for a vector of one component: `float1` gives `float`."""
    return _WIDTH_ONE.sub(r"\1", name)


def parse_dtype(text: str) -> str:
    """Return the usual name for a value of `dtype=`, such as `uchar` for `uint8` or `np.uint8`."""
    word = re.sub(r"^(np\.|numpy\.|torch\.|cl_)|_t$", "", canonical(text.lower()))
    if word not in _DTYPE_SPELLINGS:
        raise UserError(unknown("dtype", text, DTYPES))
    return _DTYPE_SPELLINGS[word]


def stored_as(written: str) -> str:
    """Return the plain type that is stored in memory for a type name that a driver reports.

    For example, `atomic_int` gives `int`, `bool` gives `uchar`, and `float[4]` gives `float`.
    """
    name = canonical(re.sub(r"\s*(\(.*\*.*\))?\s*\[.*$", "", written))
    name = canonical(re.sub(r"^atomic_|^_Atomic\((.*)\)$", r"\1", name.removeprefix("__global ")))
    return "uchar" if name in ("bool", "_Bool") else name


def is_builtin(name: str) -> bool:
    """Return whether `name` is one of OpenCL C's scalar or vector types. `real` is not."""
    return is_element_type(name) and not name.startswith(BFLOAT16)


def is_element_type(name: str) -> bool:
    """Return whether `name` is a scalar or vector type of some back end. `real` is not."""
    return not name.startswith("real") and _NAME.fullmatch(name) is not None


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__name__ == BFLOAT16


def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether this is a floating-point type. NumPy gives bfloat16 the `kind` of a struct."""
    return dtype.kind == "f" or is_bfloat16(dtype)


def is_number(dtype: np.dtype[Any]) -> bool:
    """Whether this is a type of real numbers or of booleans."""
    return dtype.kind in "biu" or is_float(dtype)


def with_bfloat16_as_float(value: Any) -> Any:
    """Convert an array of bfloat16 to float, which loses nothing. Return any other value as it is.

    NumPy cannot save such an array, and adds it up in bfloat16, so a sum of ones stops at 256.
    """
    is_narrow = isinstance(value, np.ndarray) and is_bfloat16(value.dtype)
    return value.astype(np.float32) if is_narrow else value


def float_limits(dtype: np.dtype[Any]) -> "np.finfo[Any]":
    """Return `np.finfo(dtype)`, which older versions of NumPy refuse for bfloat16."""
    limits: np.finfo[Any] = (_ml_dtypes() if is_bfloat16(dtype) else np).finfo(dtype)
    return limits


def _ml_dtypes() -> Any:
    """Return the package that gives NumPy a bfloat16. Only a sweep with that type imports it."""
    import ml_dtypes

    return ml_dtypes


def element_type(
    name: str, real: str, structs: Structs | None = None, packed: bool = False
) -> ElementType:
    """Return the type called `name`. `real` is the type that `real` stands for, such as `float`.

    A struct gets the default layout of OpenCL C. The worker later asks the compiler for the actual
    layout, which can differ. With `packed`, a 3-vector takes the room of three numbers, as in CUDA.
    """
    structs = structs or {}
    if name not in structs:
        return _builtin(_builtin_name(name, tuple(structs)), real, packed)
    if not structs[name]:
        raise UserError(f"struct {name} has no fields")
    others = {other: fields for other, fields in structs.items() if other != name}
    members, end = [], 0
    for label, text in structs[name].items():
        kind = element_type(_LENGTH.sub("", text), real, others, packed)
        lengths = _LENGTH.findall(text)
        count = math.prod(map(int, lengths)) if lengths else None
        members.append(Member(label, kind, count, _align(end, kind.alignment), len(lengths)))
        end = members[-1].offset + kind.nbytes * (count or 1)
    return struct(name, members, _align(end, max(member.type.alignment for member in members)))


def _align(offset: int, alignment: int) -> int:
    return (offset + alignment - 1) // alignment * alignment


def require_pixel(name: str, normalized: bool) -> None:
    """Raise UserError unless the type `name` can be the pixel type of an image."""
    kind = element_type(name, "float")
    if kind.width not in (1, 2, 4) or kind.dtype.itemsize > 4 or name.startswith("real"):
        raise UserError(f"a pixel has 1, 2 or 4 channels of at most 32 bits, unlike {name}")
    if normalized and (is_float(kind.dtype) or kind.dtype.itemsize > 2):
        raise UserError("only 8- and 16-bit integers can be `normalized`")


@functools.cache
def _builtin_name(name: str, structs: tuple[str, ...]) -> str:
    """Return the usual spelling of a built-in type. `structs` are offered if there is none."""
    name = without_width_one(name)
    if not _NAME.fullmatch(canonical(name)):
        if name[-1:].isdecimal() and _NAME.fullmatch(name.rstrip("0123456789")):
            raise UserError(f"there is no {name}. A vector has 2, 3, 4, 8 or 16 components")
        raise UserError(unknown("type", name, [*SCALARS, BFLOAT16, "real", "float4", *structs]))
    return canonical(name)


@functools.cache
def _builtin(name: str, real: str, packed: bool) -> ElementType:
    is_generic, name = name.startswith("real"), name.replace("real", real)
    scalar = BFLOAT16 if name.startswith(BFLOAT16) else name.rstrip("0123456789")
    width = int(name.removeprefix(scalar) or 1)
    dtype = np.dtype(SCALARS.get(scalar) or _ml_dtypes().bfloat16)
    return ElementType(name, dtype, width, is_generic=is_generic, is_packed=packed and width == 3)
