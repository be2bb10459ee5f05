"""A random sparse matrix in CSR form, and its product with a vector."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def pattern(n: int, ENTRIES: int, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
    """Rows of uneven length, n * ENTRIES entries in all, each row's columns in order.

    Entries that fall on the same column add up, as CSR allows.
    """
    places = np.sort(rng.integers(0, n * n, n * ENTRIES))
    return {"starts": np.searchsorted(places, n * np.arange(n + 1)), "columns": places % n}


def product(
    starts: NDArray[Any], columns: NDArray[Any], values: NDArray[Any], x: NDArray[Any]
) -> dict[str, NDArray[Any]]:
    rows = np.repeat(np.arange(x.size), np.diff(starts))
    return {"y": np.bincount(rows, weights=values * x[columns], minlength=x.size)}
