"""The five-point mean, with each edge cell as its own missing neighbour."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def diffuse(grid: NDArray[Any], PAIRS: int) -> dict[str, NDArray[Any]]:
    for _ in range(2 * PAIRS):
        wide = np.pad(grid, 1, mode="edge")
        grid = 0.2 * (grid + wide[1:-1, :-2] + wide[1:-1, 2:] + wide[:-2, 1:-1] + wide[2:, 1:-1])
    return {"grid": grid}
