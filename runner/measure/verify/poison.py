"""The bit patterns that fill an output before a launch, so that an unwritten element shows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.manifest.types import is_float
from runner.workload.arguments import Array

# These are 16-bit patterns. Repeated, the first is a NaN in every floating-point type, and one
# that no arithmetic makes. Integers have no such value, so they get one pattern before the verified
# launch and another before the samples: an element that matches both times was never written.
FLOAT_POISON = 0x7FFA
INTEGER_POISONS = (0xA5A5, 0x5A5A)
STRUCT_POISONS = (FLOAT_POISON, 0xFFF9)  # for both kinds of field: two NaNs with no byte in common


def poison_of(array: Array, later: bool) -> int:
    """`later` is true for every launch after the verified one."""
    if is_float(array.type.dtype):
        return FLOAT_POISON
    return (STRUCT_POISONS if array.type.members else INTEGER_POISONS)[later]


def holds_poison(values: NDArray[Any], poison: int) -> NDArray[np.bool_]:
    return np.asarray(_bits(values) == _repeated(poison, values))


def added_to_poison(actual: NDArray[Any], expected: NDArray[Any], poison: int) -> NDArray[np.bool_]:
    """Which integers are the poison plus their expected value, as after `+=` or `atomic_add`."""
    return np.asarray(_bits(actual) - _bits(expected) == _repeated(poison, actual))


def follows_poison(
    first: NDArray[Any], later: NDArray[Any], first_poison: int, later_poison: int
) -> NDArray[np.bool_]:
    """Which integers changed just as their poison did: they were never written, or added to."""
    if first.itemsize < 4:  # A narrow integer can move that far by chance.
        return holds_poison(first, first_poison) & holds_poison(later, later_poison)
    shift = _repeated(later_poison, later) - _repeated(first_poison, first)
    return np.asarray(_bits(later) - _bits(first) == shift)


def _bits(values: NDArray[Any]) -> NDArray[Any]:
    return values.view(f"u{values.itemsize}")


def _repeated(poison: int, like: NDArray[Any]) -> NDArray[Any]:
    return np.full(4, poison, np.uint16).view(f"u{like.itemsize}")[:1]
