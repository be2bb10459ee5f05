"""OpenCL's scalar, vector and struct types, and their layout in NumPy."""

import functools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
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
WIDTHS = ("", "2", "3", "4", "8", "16")
_NAME = re.compile(rf"({'|'.join(SCALARS)}|real)({'|'.join(WIDTHS)})")
_LENGTH = re.compile(r"\s*\[([1-9][0-9]{0,5})\]")

Structs = Mapping[str, Mapping[str, str]]
Place = tuple[str | int, ...]  # field names and indices, from a value down to one number


@dataclass(frozen=True)
class Member:
    name: str
    type: "ElementType"
    count: int | None  # of an array
    offset: int
    rank: int = 0  # how many indices the source gives it; in NumPy an array is flat


@dataclass(frozen=True)
class ElementType:
    name: str  # as OpenCL C spells it
    dtype: np.dtype[Any]  # of one component; for a struct, a structured one
    width: int = 1
    members: tuple[Member, ...] = ()

    @property
    def stored_width(self) -> int:
        """A 3-vector takes the room of a 4-vector."""
        return 4 if self.width == 3 else self.width

    @functools.cached_property
    def nbytes(self) -> int:
        return self.dtype.itemsize * self.stored_width

    @property
    def alignment(self) -> int:
        return max((member.type.alignment for member in self.members), default=self.nbytes)

    @functools.cached_property
    def scalars(self) -> set[str]:
        """The NumPy codes, such as `f4`, of the numbers in it."""
        inner = (code for member in self.members for code in member.type.scalars)
        return set(inner) or {self.dtype.str[1:]}

    def components(
        self, value: Any, place: Place = ()
    ) -> Iterator[tuple[Place, "ElementType", str]]:
        """Pair each formula of a manifest's `value` with its place. One fills a whole vector."""
        if self.members:
            names = [member.name for member in self.members]
            if not isinstance(value, dict) or set(value) != set(names):
                raise UserError(f"{self.name} needs a value for each of {', '.join(names)}")
            for member in self.members:
                yield from member.type._each(
                    value[member.name], member.count, (*place, member.name)
                )
        elif isinstance(value, list) and self.width > 1:
            yield from replace(self, width=1)._each(value, self.width, place)
        elif isinstance(value, list | dict):
            raise UserError(f"{self.name} takes one formula, not {value}")
        else:
            yield place, self, str(value)

    def _each(
        self, value: Any, count: int | None, place: Place
    ) -> Iterator[tuple[Place, "ElementType", str]]:
        if count is None or not isinstance(value, list):
            yield from self.components(value, place)
        elif len(value) != count:
            raise UserError(f"{value} has {len(value)} values, and {count} are needed")
        else:
            for index, part in enumerate(value):
                yield from self.components(part, (*place, index))


def struct(name: str, members: list[Member], nbytes: int) -> ElementType:
    def form(member: Member) -> tuple[np.dtype[Any], tuple[int, ...]]:
        kind = member.type
        lanes = () if kind.width == 1 else (kind.stored_width if member.count else kind.width,)
        return kind.dtype, (*([member.count] if member.count else []), *lanes)

    layout: Any = {
        "names": [member.name for member in members],
        "formats": [form(member) for member in members],
        "offsets": [member.offset for member in members],
        "itemsize": nbytes,
    }
    return ElementType(name, np.dtype(layout), members=tuple(members))


def leaves(label: str, values: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """An array of structs as one array of numbers for each field, such as `bodies.mass`."""
    if values.dtype.names is None:
        return {label: values}
    parts = (leaves(f"{label}.{name}", values[name]) for name in values.dtype.names)
    return {name: leaf for part in parts for name, leaf in part.items()}


def labelled(label: str, value: Any) -> dict[str, NDArray[Any]]:
    """As `leaves`, for what a user's code gives: a struct may be a dict of its fields."""
    if not isinstance(value, dict):
        return leaves(label, np.asarray(value))
    parts = (labelled(f"{label}.{name}", field) for name, field in value.items())
    return {name: leaf for part in parts for name, leaf in part.items()}


def element_name(label: str, index: tuple[Any, ...]) -> str:
    return f"{label}[{', '.join(map(str, index))}]"


def as_pairs(what: str, values: NDArray[Any], buffer: NDArray[Any]) -> NDArray[Any]:
    """Complex `values` as OpenCL stores them in `buffer`: the real part, then the imaginary."""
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
    return re.sub(r"^unsigned$", "uint", re.sub(r"^unsigned\s+", "u", name.strip()))


def stored_as(written: str) -> str:
    """The type in memory behind one that a driver reports: atomic, bool, or a row of an array."""
    name = canonical(re.sub(r"\s*(\(.*\*.*\))?\s*\[.*$", "", written))
    name = canonical(re.sub(r"^atomic_|^_Atomic\((.*)\)$", r"\1", name.removeprefix("__global ")))
    return "uchar" if name in ("bool", "_Bool") else name


def is_builtin(name: str) -> bool:
    return not name.startswith("real") and _NAME.fullmatch(name) is not None


def element_type(name: str, real: str, structs: Structs | None = None) -> ElementType:
    """The type called `name`, where `real` stands for the type given.

    A struct gets OpenCL C's natural layout, until the compiler has been asked for its own.
    """
    structs = structs or {}
    if name not in structs:
        if not _NAME.fullmatch(canonical(name)):
            raise UserError(unknown("type", name, [*SCALARS, "real", "float4", *structs]))
        return _builtin(canonical(name), real)
    if not structs[name]:
        raise UserError(f"struct {name} has no fields")
    others = {other: fields for other, fields in structs.items() if other != name}
    members, end = [], 0
    for field, text in structs[name].items():
        kind, lengths = element_type(_LENGTH.sub("", text), real, others), _LENGTH.findall(text)
        count = math.prod(map(int, lengths)) if lengths else None
        members.append(Member(field, kind, count, end + -end % kind.alignment, len(lengths)))
        end = members[-1].offset + kind.nbytes * (count or 1)
    return struct(name, members, end + -end % max(m.type.alignment for m in members))


def require_pixel(name: str, normalized: bool) -> None:
    kind = element_type(name, "float")
    if kind.width not in (1, 2, 4) or kind.dtype.itemsize > 4 or name.startswith("real"):
        raise UserError(f"a pixel has 1, 2 or 4 channels of at most 32 bits, and {name} has not")
    if normalized and (kind.dtype.kind == "f" or kind.dtype.itemsize > 2):
        raise UserError("only 8- and 16-bit integers can be `normalized`")


@functools.cache
def _builtin(name: str, real: str) -> ElementType:
    name = name.replace("real", real)
    scalar = name.rstrip("0123456789")
    return ElementType(name, np.dtype(SCALARS[scalar]), int(name.removeprefix(scalar) or 1))
