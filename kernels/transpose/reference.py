"""The two halves of a transpose, on a matrix zero-filled to whole tiles."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[Any]


def coarse(a: Matrix, TILE: int) -> dict[str, Matrix]:
    """Tiles go to the mirrored place, and are not turned."""
    return {"b": _rearranged(a, TILE, (2, 1, 0, 3))}


def fine(a: Matrix, TILE: int) -> dict[str, Matrix]:
    """Tiles are turned, and stay in place."""
    return {"b": _rearranged(a, TILE, (0, 3, 2, 1))}


def _rearranged(a: Matrix, tile: int, axes: tuple[int, ...]) -> Matrix:
    whole = np.pad(a, [(0, -side % tile) for side in a.shape])
    tiles = whole.reshape(-1, tile, whole.shape[1] // tile, tile).transpose(axes)
    return tiles.reshape(tiles.shape[0] * tile, -1)
