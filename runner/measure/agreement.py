"""Whether an output agrees with its expected values. Pure NumPy."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CHUNK = 2**16  # elements at a time, so that temporaries stay in cache
_ROUNDINGS = 8
_BY_CHANCE = 0.01  # the share of elements that rounding may leave as they were
_SENTINEL = 1e9
_SENTINEL_GAP = 1e4
_TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-10}


@dataclass(frozen=True)
class Mismatch:
    count: int
    first: int  # flat index


def default_tolerance(dtype: np.dtype[Any]) -> float:
    return _TOLERANCES[dtype.itemsize] if dtype.kind == "f" else 0.0


def holds_poison(values: NDArray[Any], poison: int) -> NDArray[np.bool_]:
    return np.asarray(_bits(values) == _repeated(poison, values))


def follows_poison(
    first: NDArray[Any], later: NDArray[Any], first_poison: int, later_poison: int
) -> NDArray[np.bool_]:
    """Integers that changed just as their poison did: never written, or only added to."""
    if first.itemsize < 4:  # A narrow one can move that far by chance.
        return holds_poison(first, first_poison) & holds_poison(later, later_poison)
    shift = _repeated(later_poison, later) - _repeated(first_poison, first)
    return np.asarray(_bits(later) - _bits(first) == shift)


def left_alone(
    actual: NDArray[Any], expected: NDArray[Any], before: NDArray[Any]
) -> Mismatch | None:
    """An update can be smaller than the tolerance. Leaving it out is wrong all the same."""
    unchanged = actual == before
    if actual.dtype.kind != "f" or np.count_nonzero(unchanged) <= _BY_CHANCE * actual.size:
        return None
    with np.errstate(all="ignore"):
        rounding = np.finfo(actual.dtype).eps * (np.abs(before) + _rms(expected.reshape(-1)))
        missed = unchanged & (np.abs(expected - before) > _ROUNDINGS * rounding)
    count = int(np.count_nonzero(missed))
    return Mismatch(count, int(missed.argmax())) if count > _BY_CHANCE * actual.size else None


def _bits(values: NDArray[Any]) -> NDArray[Any]:
    return values.view(f"u{values.itemsize}")


def _repeated(poison: int, like: NDArray[Any]) -> NDArray[Any]:
    return np.full(4, poison, np.uint16).view(f"u{like.itemsize}")[:1]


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
    """Of the finite values, but for a sentinel such as FLT_MAX, which would excuse any error."""
    rms, largest = _rms_under(values, np.inf)
    if largest < _SENTINEL:
        return rms
    others_rms, next_largest = _rms_under(values, largest)
    return others_rms if 0 < next_largest * _SENTINEL_GAP < largest else rms


def _rms_under(values: NDArray[Any], limit: float) -> tuple[float, float]:
    """The RMS and the largest of the magnitudes under `limit`, with no overflow in the squares."""
    norms, count, overall = [0.0], 0, 0.0
    for part in _chunks(values.size):
        kept = np.abs(values[part].astype(np.float64))
        if not (largest := kept.max()) < limit:
            kept = kept[kept < limit]
            largest = kept.max(initial=0)
        count, overall = count + kept.size, max(overall, float(largest))
        if largest:
            kept /= largest
            norms.append(largest * np.sqrt(np.square(kept, out=kept).sum() / values.size))
    return float(np.hypot.reduce(norms) * np.sqrt(values.size / max(count, 1))), overall


def _chunks(size: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, size, _CHUNK))
