"""Judge escape counts, which are chaotic near the set's edge: two right kernels can differ there.

Each orbit is followed with a bound on what rounding can have done to it. A pixel's count must be
exact unless that bound reaches the escape radius first; then it must be at least that step.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

PIXELS_AT_A_TIME = 2**15


def within_rounding(
    steps: NDArray[np.uint32], dx: float, dy: float, STEPS: int, dtype: np.dtype[Any]
) -> str | None:
    height, width = steps.shape
    cx, cy = (np.arange(width) + 0.5) * dx - 2, (np.arange(height) + 0.5) * dy - 1.5
    points = (cx + 1j * cy[:, None]).ravel()
    parts = np.array_split(points, 1 + points.size // PIXELS_AT_A_TIME)
    bounds = [_bounds(part, STEPS, float(np.finfo(dtype).eps)) for part in parts]
    least, most = np.concatenate(bounds, axis=1).reshape(2, height, width)
    wrong = (steps < least) | (steps > most)
    if not wrong.any():
        return None
    at = np.unravel_index(wrong.argmax(), wrong.shape)
    expected = least[at] if least[at] == most[at] else f"{least[at]} to {most[at]}"
    return (
        f"{wrong.sum():,} of {wrong.size:,} elements of steps are wrong. "
        f"The first is steps[{at[0]}, {at[1]}] = {steps[at]}, expected {expected}."
    )


def _bounds(c: NDArray[np.complex128], limit: int, epsilon: float) -> NDArray[np.int64]:
    """The fewest and the most steps that each point can rightly take."""
    bounds = np.full((2, c.size), limit)
    index, z, error = np.arange(c.size), np.zeros_like(c), np.zeros(c.size)
    for step in range(limit):
        radius = np.abs(z)
        margin = error + 4 * epsilon
        ended = radius > 2 - margin
        if ended.any():
            bounds[0, index[ended]] = step
            bounds[1, index[radius > 2 + margin]] = step
            kept = ~ended
            index, c, z, error, radius = index[kept], c[kept], z[kept], error[kept], radius[kept]
        z, error = z * z + c, (2 * radius + error) * error + 16 * epsilon
    return bounds
