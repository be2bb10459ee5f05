"""Finish the reduction on the host, and hold the total to the runner's own bound."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def sums_add_up(x: NDArray[Any], sums: NDArray[Any], rtol: float, atol: float) -> str | None:
    """The total may be off by `rtol` × (its magnitude + its sensitivity to rounding).

    That sensitivity is the root of the sum of the squared terms. In float, the bound still shows
    one typical term left out of a few million.
    """
    if x.dtype.kind != "f":  # Integers wrap around, and must be exact.
        wrapped, found = x.sum(dtype=x.dtype), sums.sum(dtype=x.dtype)
        message = f"The {sums.size} partial sums add up to {found}, expected {wrapped}."
        return None if found == wrapped else message
    expected, total = x.sum(dtype=np.float64), sums.sum(dtype=np.float64)
    scale = abs(expected) + (0 if atol else np.sqrt(np.einsum("i,i", x, x, dtype=np.float64)))
    distance = abs(total - expected)
    if distance <= rtol * scale + atol:
        return None
    message = f"The {sums.size} partial sums add up to {total:.9g}, expected {expected:.9g}."
    if np.isfinite(distance):  # Each figure is a little high, so that its rounding still passes.
        message += f" That needs an atol of {1.005 * (distance - rtol * abs(expected)):.3g}"
        message += f" or an rtol of {1.005 * (distance - atol) / scale:.3g}."
    return message
