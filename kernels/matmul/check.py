"""Freivalds' check of a matrix product: C x must equal A (B x) for a random x. It costs O(n²).

That finds the suspect rows. They are computed in full, and each of their elements is held to the
runner's own bound: `rtol` × (its magnitude + its sensitivity to rounding).

The screen needs the precision of a float. With halves and integers, every row is computed in full.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.floating[Any]]

ROUNDING = 3  # the residual allowed, in units of epsilon * sqrt(n * k) * the row's typical element
SAMPLE = 16  # rows or columns from which the typical element of a column or a row is estimated
CORNER = 64  # rows and columns
ROWS_AT_A_TIME = 256
MAX_EXACT_WORK = 2**28  # multiply-adds to spend on counting, once an element is known to be wrong


def freivalds(
    a: Matrix, b: Matrix, c: Matrix, tolerance: float, seed: int, atol: float = 0.0
) -> str | None:
    if c.dtype.kind != "f":
        return _wrong_integers(a, b, c)
    if c.dtype == np.float16:
        return _wrong_halves(a, b, c, tolerance, atol)
    suspects = _suspect_rows(a, b, c, tolerance, seed)
    if suspects.size > ROWS_AT_A_TIME and c.size * len(b) > MAX_EXACT_WORK:
        # Where most is wrong, a corner shows that at a fraction of the cost.
        corner = a[:CORNER], b[:, :CORNER].copy(), c[:CORNER, :CORNER]
        if complaint := freivalds(*corner, tolerance, seed, atol):
            return f"{suspects.size:,} rows of c are suspect. In its top left corner, {complaint}"
    count, first, worst, worst_excess, done = 0, "", "", 0.0, 0
    needed_atol = needed_rtol = 0.0
    while done < suspects.size and (not count or done * b.size < MAX_EXACT_WORK):
        rows = suspects[done : done + ROWS_AT_A_TIME]
        done += rows.size
        exact, sensitivity = _exact_rows(a[rows], b)
        distance = np.nan_to_num(np.abs(c[rows] - exact), nan=np.inf, posinf=np.inf)
        # A device may flush a denormal to zero.
        absolute = atol or tolerance * sensitivity + np.finfo(c.dtype).tiny
        excess = distance - (tolerance * np.abs(exact) + absolute)
        wrong = excess > 0
        if not wrong.any():
            continue
        count += int(wrong.sum())
        first = first or _describe(c, exact, rows, int(wrong.argmax()))
        if excess.max() > worst_excess:
            worst, worst_excess = _describe(c, exact, rows, int(excess.argmax())), excess.max()
        needed_atol = max(needed_atol, (distance - tolerance * np.abs(exact)).max())
        scale = np.abs(exact) + (0 if atol else sensitivity)
        needed_rtol = max(needed_rtol, ((distance - atol)[wrong] / scale[wrong]).max())
    if not count:
        return None
    message = f"{count:,} of {c.size:,} elements of c are wrong"
    if done < suspects.size:
        message += f" in the first {done:,} of {suspects.size:,} suspect rows"
    message += f". The first is {first}. The worst is {worst}."
    if np.isfinite(needed_atol):  # Each figure is a little high, so that its rounding still passes.
        message += f" They need an atol of {1.005 * needed_atol:.3g}"
        message += f" or an rtol of {1.005 * needed_rtol:.3g}."
    return message


def _wrong_integers(a: NDArray[Any], b: NDArray[Any], c: NDArray[Any]) -> str | None:
    """Integers wrap around, and must be exact."""
    largest = [max(-int(matrix.min()), int(matrix.max())) for matrix in (a, b)]
    # BLAS is far faster than NumPy's integer product, and is exact while the sums fit a double.
    if largest[0] * largest[1] * len(b) <= 2**53:
        exact = (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64).astype(c.dtype)
    else:
        exact = a @ b
    return _complaint(c, exact, c != exact)


def _wrong_halves(a: Matrix, b: Matrix, c: Matrix, rtol: float, atol: float) -> str | None:
    """Each of the k additions may round to half, so the error can grow as the root of k.

    That bound could hide a small fault in every element, so the error of all of C has one too.
    """
    exact, sensitivity = _exact_rows(a, b)
    # No kernel can be right where the answer overflows, so only the other elements are judged.
    fits = np.isfinite(exact.astype(c.dtype))
    distance, magnitude = np.where(fits, np.abs(c - exact), 0), np.where(fits, np.abs(exact), 0)
    drift = float(np.finfo(c.dtype).eps) * np.sqrt(len(b)) / 2
    absolute = atol or (rtol + drift) * sensitivity + np.finfo(c.dtype).smallest_subnormal
    wrong = fits & ~(distance <= (rtol + drift) * magnitude + absolute)
    if complaint := _complaint(c, exact, wrong):
        return complaint
    error, norm = np.linalg.norm(distance), np.linalg.norm(np.maximum(magnitude, sensitivity)[fits])
    if not atol and c.size >= CORNER and error > max(rtol, drift / 2) * norm:
        return f"c is off by {error / norm:.1%} as a whole, which is more than rounding explains."
    return None


def _complaint(c: NDArray[Any], exact: NDArray[Any], wrong: NDArray[np.bool_]) -> str | None:
    if not wrong.any():
        return None
    first = _describe(c, exact, np.arange(len(c)), int(wrong.argmax()))
    return f"{int(wrong.sum()):,} of {c.size:,} elements of c are wrong. The first is {first}."


def _suspect_rows(a: Matrix, b: Matrix, c: Matrix, tolerance: float, seed: int) -> NDArray[np.intp]:
    """One wrong element shifts its row's residual by about its own relative error.

    Every row and column is measured by its own typical element, so a large one excuses no other.
    In float at 8192, the screen passes errors up to 0.3% of that, and rounding leaves about 0.1%.
    """
    k, n = b.shape
    column_scales = _rms(b[:: k // SAMPLE + 1], axis=0)
    known = column_scales[column_scales > 0]
    column_scales[column_scales == 0] = known.min() if known.size else 1
    if not np.isfinite(column_scales).all():
        return np.arange(len(c))
    rng = np.random.default_rng([seed, n])
    # Unequal magnitudes, so that two errors in a row do not cancel.
    x = (rng.choice([-1, 1], n) * rng.uniform(1, 1.5, n) / column_scales).astype(c.dtype)
    allowed = max(tolerance, ROUNDING * np.finfo(c.dtype).eps * np.sqrt(n * k))
    residuals = np.abs(c @ x - a @ (b @ x))
    # The start of a row mostly shows that it is large enough, and saves reading all of it again.
    suspects = np.flatnonzero(_too_far(residuals, allowed, c[:, :SAMPLE] / column_scales[:SAMPLE]))
    if suspects.size > ROWS_AT_A_TIME:
        return suspects
    return suspects[_too_far(residuals[suspects], allowed, c[suspects] / column_scales)]


def _too_far(residuals: Matrix, allowed: float, scaled_rows: Matrix) -> NDArray[np.bool_]:
    limits = allowed * _rms(scaled_rows, axis=1)
    return np.asarray(~(residuals <= limits) | ~np.isfinite(limits))


def _exact_rows(a_rows: Matrix, b: Matrix) -> tuple[Matrix, Matrix]:
    """The rows of the product in double, and the root of each element's sum of squared terms."""
    exact, squares = np.zeros((2, len(a_rows), b.shape[1]))
    step = 2**18 // b.shape[1] + 1  # so that each slice of b is converted within the cache
    for start in range(0, len(b), step):
        left = a_rows[:, start : start + step].astype(np.float64)
        right = b[start : start + step].astype(np.float64)
        exact += left @ right
        squares += np.square(left) @ np.square(right, out=right)
    return exact, np.sqrt(squares)


def _describe(c: Matrix, exact: Matrix, rows: NDArray[np.intp], index: int) -> str:
    row, column = np.unravel_index(index, exact.shape)
    value, expected = c[rows[row], column], c.dtype.type(exact[row, column])
    return f"c[{rows[row]}, {column}] = {value!s}, expected {expected!s}"


def _rms(values: Matrix, axis: int) -> Matrix:
    """Squares that overflow or underflow only make their rows suspects."""
    return np.asarray(np.sqrt(np.mean(np.square(values), axis=axis)))
