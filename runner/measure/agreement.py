"""Whether an output agrees with its expected values. Pure NumPy."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CHUNK = 2**16  # elements at a time, so that temporaries stay in cache
_TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-10}


@dataclass(frozen=True)
class Mismatch:
    count: int
    first: int  # flat index


def default_tolerance(dtype: np.dtype[Any]) -> float:
    return _TOLERANCES[dtype.itemsize] if dtype.kind == "f" else 0.0


def holds_poison(values: NDArray[Any], poison: int) -> NDArray[np.bool_]:
    pattern = np.full(4, poison, np.uint16).view(f"u{values.itemsize}")[0]
    return np.asarray(values.view(pattern.dtype) == pattern)


def mismatch(
    actual: NDArray[Any],
    expected: NDArray[Any],
    tolerance: float,
    poison: int,
    slack: NDArray[Any] | None = None,
) -> Mismatch | None:
    """An element may be off by `tolerance` × (its expected magnitude + the expected RMS) + `slack`.

    An expected NaN or infinity must be met exactly, and poison does not pass for a NaN.
    """
    actual, expected = actual.reshape(-1), expected.reshape(-1)
    rms = functools.cache(lambda: _rms(expected))  # not needed while all is equal
    count, first = 0, 0
    with np.errstate(all="ignore"):
        for part in _chunks(actual.size):
            got, want = actual[part], expected[part]
            good = got == want
            if (tolerance or slack is not None) and not good.all():
                wide = want.astype(np.float64)
                allowed = tolerance * np.abs(wide) + tolerance * rms()
                if slack is not None:
                    allowed += slack.reshape(-1)[part]
                good |= (np.abs(got - wide) <= allowed) & np.isfinite(wide)
            if actual.dtype.kind == "f" and not good.all():
                good |= np.isnan(got) & np.isnan(want) & ~holds_poison(got, poison)
            if not good.all():
                first = first if count else part.start + int(good.argmin())
                count += good.size - int(np.count_nonzero(good))
    return Mismatch(count, first) if count else None


def _rms(values: NDArray[Any]) -> float:
    """Of the finite values, scaled so that squares neither overflow nor vanish."""
    norms, count = [0.0], 0
    for part in _chunks(values.size):
        finite = np.abs(values[part].astype(np.float64))
        if not np.isfinite(largest := finite.max()):
            finite = finite[np.isfinite(finite)]
            largest = finite.max(initial=0)
        count += finite.size
        if largest:
            finite /= largest
            norms.append(largest * np.sqrt(np.square(finite, out=finite).sum() / values.size))
    return float(np.hypot.reduce(norms) * np.sqrt(values.size / max(count, 1)))


def _chunks(size: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, size, _CHUNK))
