"""OpenCL's scalar and vector types, and their layout in NumPy."""

import functools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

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
_NAME = re.compile(rf"({'|'.join(SCALARS)}|real)(2|3|4|8|16)?")


@dataclass(frozen=True)
class ClType:
    name: str  # as OpenCL C spells it
    dtype: np.dtype[Any]  # of one component
    width: int

    @property
    def stored_width(self) -> int:
        """A 3-vector takes the room of a 4-vector."""
        return 4 if self.width == 3 else self.width

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * self.stored_width


def canonical(name: str) -> str:
    return re.sub(r"^unsigned$", "uint", re.sub(r"^unsigned\s+", "u", name.strip()))


def is_builtin(name: str) -> bool:
    return not name.startswith("real") and _NAME.fullmatch(name) is not None


@functools.cache
def cltype(name: str, real: str) -> ClType:
    """The type called `name`, where `real` stands for the type given."""
    match = _NAME.fullmatch(canonical(name))
    if not match:
        raise UserError(unknown("type", name, [*SCALARS, "real"]) + " A vector is like float4")
    scalar = real if match[1] == "real" else match[1]
    return ClType(scalar + (match[2] or ""), np.dtype(SCALARS[scalar]), int(match[2] or 1))
