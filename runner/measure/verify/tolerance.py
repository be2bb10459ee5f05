"""How much error is allowed: by the manifest, by an output's type, and by who chose the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.manifest import arguments
from runner.manifest.types import float_limits, is_float

_DEFAULT_RTOLS = {"bfloat16": 4e-2, "float16": 1e-2, "float32": 1e-4, "float64": 1e-10}


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `rtol` × its expected magnitude, plus an absolute part.

    The absolute part is `atol`. Where that is None, `bound.py` works it out for each element, and
    `sensitivity_rtol` multiplies the element's sensitivity to its inputs.
    """

    rtol: float
    atol: float | None
    sensitivity_rtol: float

    @property
    def is_exact(self) -> bool:
        return self.rtol == 0 and self.atol == 0


@dataclass(frozen=True)
class Strictness:
    """The error that is allowed on top of the tolerance, on data that the runner chose.

    Such data can be much harder on a correct kernel than the manifest's own data. For example, a
    million equal floats add up 1% wrong, and a sub-range shrinks the outputs but not the absolute
    error of `cos`. The faults that such data is there to find are far larger than that.
    """

    max_drift: float = 0.0  # The largest relative error to allow for a long serial sum.
    floor_factor: float = 1.0  # It multiplies the absolute error that every float may have.
    # Whether the inputs may repeat one value, or leave the reference's own domain or range.
    extreme: bool = False

    def drift(self, epsilon: float, terms: int) -> float:
        """The relative error of a serial sum of `terms` floats. It is larger for equal terms."""
        last_rounding = min(1.0, epsilon * terms)  # The sum's last rounding, relative to one term.
        return min(self.max_drift, last_rounding ** (1 if self.extreme else 2) / 4)


ON_TIMED_DATA = Strictness()
ON_FRESH_DATA = Strictness(max_drift=0.01, floor_factor=8)
ON_EXTREME_DATA = Strictness(max_drift=0.05, floor_factor=8, extreme=True)


def resolve_tolerance(
    declared: float | arguments.Tolerance | None, dtype: np.dtype[Any], beside_floats: bool = False
) -> Tolerance:
    """Turn the manifest's `tolerance` into the one for an output of this type.

    `beside_floats` says that the same declaration also covers a float output. Its relative part
    then applies to the floats only, so that it cannot let an integer index be off by one.
    """
    default = _DEFAULT_RTOLS[dtype.name] if is_float(dtype) else 0.0
    takes_rtol = is_float(dtype) or not beside_floats
    if isinstance(declared, arguments.Tolerance):
        rtol = declared.rtol if declared.rtol is not None and takes_rtol else default
        atol = 0.0 if declared.atol is None and declared.rtol == 0 else declared.atol
        return Tolerance(rtol, atol, min(rtol, default))
    if declared is None or not takes_rtol:
        return Tolerance(default, None, default)
    return Tolerance(declared, None if declared else 0.0, declared)


def tolerance_in_half(
    declared: float | arguments.Tolerance | None, half: np.dtype[Any]
) -> Tolerance:
    """Return the tolerance for a float output of any width, of a kernel that computes in half.

    `half` is float16 or bfloat16. A relative tolerance under its precision was written for the
    kernel's other types, so the default replaces it. A tolerance of 0 still means exact.
    """
    tolerance = resolve_tolerance(declared, half)
    is_too_fine = 0 < tolerance.rtol < float(float_limits(half).eps)
    return resolve_tolerance(None, half) if is_too_fine else tolerance
