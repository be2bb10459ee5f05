"""The same search in NumPy, a level at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

UNREACHED = -1


def depths_from_zero(neighbours: NDArray[Any]) -> dict[str, NDArray[np.int32]]:
    depths = np.full(len(neighbours), UNREACHED, np.int32)
    depths[0] = depth = 0
    while (frontier := np.flatnonzero(depths == depth)).size:
        depth += 1
        targets = neighbours[frontier].ravel()
        depths[targets[depths[targets] == UNREACHED]] = depth
    return {"depths": depths}
