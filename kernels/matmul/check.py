"""Freivalds' check of a matrix product: C x must equal A (B x) for a random x. It costs O(n²)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.floating[Any]]

ROUNDING = 3  # the residual allowed, in units of epsilon * sqrt(n * k) * RMS
ROWS_AT_A_TIME = 256


def freivalds(a: Matrix, b: Matrix, c: Matrix, tolerance: float, seed: int) -> str | None:
    """Screen every row, then compute the suspect rows in full and judge their elements.

    One wrong element shifts its row's residual by at least its own error. In float at 8192,
    the screen passes residuals up to 0.3% of the RMS, and rounding leaves about 0.1%.
    """
    k, n = b.shape
    rng = np.random.default_rng([seed, n])
    # Unequal magnitudes, so that two errors in a row do not cancel.
    x = (rng.choice([-1, 1], n) * rng.uniform(1, 1.5, n)).astype(c.dtype)
    expected = a @ (b @ x)
    rms = _rms(expected) / np.sqrt(n) / _rms(x)
    allowed = rms * max(tolerance, ROUNDING * np.finfo(c.dtype).eps * np.sqrt(n * k))
    suspects = np.flatnonzero(~(np.abs(c @ x - expected) <= allowed))
    if not suspects.size:
        return None

    wide_b, count, first = b.astype(np.float64), 0, ""
    for start in range(0, suspects.size, ROWS_AT_A_TIME):
        rows = suspects[start : start + ROWS_AT_A_TIME]
        exact = a[rows].astype(np.float64) @ wide_b
        # A tiny C can be small by chance, while its terms set the size of its rounding.
        scale = max(_rms(exact), np.sqrt(k) * _rms(a[rows]) * _rms(wide_b[:ROWS_AT_A_TIME]))
        wrong = ~(np.abs(c[rows] - exact) <= tolerance * (np.abs(exact) + scale))
        if wrong.any() and not count:
            row, column = np.unravel_index(wrong.argmax(), wrong.shape)
            value, wanted = c[rows[row], column], c.dtype.type(exact[row, column])
            first = f"c[{rows[row]}, {column}] = {value!s}, expected {wanted!s}"
        count += int(wrong.sum())
    return (
        f"{count:,} of {c.size:,} elements of c are wrong. The first is {first}." if count else None
    )


def _rms(values: Matrix) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))
