"""Finish the reduction on the host, and judge the total."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def sums_add_up(x: NDArray[Any], sums: NDArray[Any], tolerance: float) -> str | None:
    """Random terms cancel, so the scale is theirs: the size that such a sum typically has.

    In float, that still shows one typical term left out of a few million.
    """
    expected, total = x.sum(dtype=np.float64), sums.sum(dtype=np.float64)
    scale = abs(expected) + np.sqrt(np.einsum("i,i", x, x, dtype=np.float64))
    if abs(total - expected) <= tolerance * scale:
        return None
    return f"The {sums.size} partial sums add up to {total:.9g}, expected {expected:.9g}."
