"""Compare one output with its expected values, with a bound for each element. Pure NumPy.

A comparison starts with a cheap bound, which needs only the expected values. The elements outside
it are *suspects*. Further evaluations of the reference then show how far rounding can move each
suspect, and widen its bound. The suspects that remain are wrong.

docs/verification.md gives the formula, and the reason for each of its terms.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.manifest.types import float_limits, is_float
from runner.measure.verify.poison import holds_poison
from runner.measure.verify.tolerance import (
    Strictness,
    Tolerance,
    resolve_tolerance,
)

Values = NDArray[Any]
Doubles = NDArray[np.float64]

# A correct computation may be off by this many roundings of the type that it computes in.
ROUNDINGS = 16
# Arrays are compared this many elements at a time, so that NumPy's temporaries stay in cache.
CHUNK = 2**15
# Where only an array's typical magnitude matters, it is estimated from about this many elements.
SAMPLE = 4096
# A kernel's error may be this many times the average error of the reference in float. OpenCL lets
# `cos` be off by 4 ulp, and NumPy's errors have a geometric mean of about 0.15 ulp.
REFERENCE_ERRORS = 32
# The reference's own error excuses at most this share of the output's RMS. So an inexact
# reference does not let an even less exact kernel pass.
MAX_REFERENCE_ERROR = 0.01
# An element counts as hardly tested if its relative error is over this, and it passed only because
# it lies at a pole or a tie.
GROSS_ERROR = 0.01
# The errors of the elements that passed show the kernel's noise only if there are this many.
LEAST_PASSED = 32
# A double's binary exponent lies between minus and plus this number.
_EXPONENTS = 1100
_SAFE_TO_SQUARE = (1e-100, 1e100)


@dataclass(frozen=True)
class ErrorFigures:
    """The error of an output against its reference. It is infinite if a NaN replaces a number."""

    rel_error: float
    max_abs_error: float

    def worst(self, other: "ErrorFigures | None") -> "ErrorFigures":
        if other is None:
            return self
        return ErrorFigures(
            max(self.rel_error, other.rel_error), max(self.max_abs_error, other.max_abs_error)
        )


@dataclass(frozen=True)
class InputFacts:
    """The facts about a reference's inputs that the error bound depends on."""

    largest_size: int  # The number of elements in the largest input.
    # Returns the lowest decile of the inputs' magnitudes, or infinity if there is no input.
    magnitude: Callable[[], float]
    strictness: Strictness

    def typical(self) -> float:
        """Estimate how large the inputs are. For data that is uniform in [0, 1), this gives 1."""
        return 10 * self.magnitude()


class Comparison:
    """Compares one output, or one field of a struct output, with the reference's values.

    All arrays are flat. Call the methods under `np.errstate(all="ignore")`.
    """

    def __init__(
        self,
        actual: Values,
        expected: Values,
        tolerance: Tolerance,
        inputs: InputFacts,
        poison: int,
    ) -> None:
        """`expected` is in the reference's own type, which may be wider than the output's."""
        self.actual, self.expected = actual.reshape(-1), expected.reshape(-1)
        self.tolerance = tolerance
        self._inputs = inputs
        self._poison = poison
        self.is_float = is_float(actual.dtype)
        self._storage_epsilon = float(float_limits(actual.dtype).eps) if self.is_float else 0.0
        self.epsilon = arithmetic_epsilon(actual.dtype) if self.is_float else 0.0
        # The rounding error of a serial sum grows as the square root of its number of terms. That
        # number is unknown, so it is estimated as the number of inputs for each output element.
        self._accumulation = 0.0
        if tolerance.rtol:
            terms = inputs.largest_size / actual.size
            self._accumulation = inputs.strictness.drift(self.epsilon, inputs.largest_size)
            if tolerance.atol is None and tolerance.rtol >= self._default.rtol:
                self._accumulation += self.epsilon * math.sqrt(terms) / 2
        self.finite_count = 0  # How many expected values are neither NaN nor infinite.
        self.largest = 0.0  # The largest finite magnitude among the expected values.
        self._norm = 0.0
        self._other: Values | None = None
        self.suspects, self.error = self._apply_cheap_bound()
        self.widest_allowance = 0.0  # The widest bound that any suspect needed to pass.
        self.half_drift = 0.0  # The relative error that was needed and allowed for sums in half.
        self.hardly_tested = 0  # How many elements passed with an error over GROSS_ERROR.
        self._sensitivity = np.zeros(self.suspects.size)
        self._rounding = np.zeros(self.suspects.size)

    def _apply_cheap_bound(self) -> tuple[NDArray[np.intp], ErrorFigures]:
        suspects, error_norm, max_error = [np.empty(0, np.intp)], 0.0, 0.0
        for part in chunks(self.actual.size):
            distance, magnitude = self._distances(part, self.expected)
            if not math.isfinite(largest := magnitude.max()):
                finite = np.isfinite(magnitude)
                self.finite_count -= magnitude.size - int(np.count_nonzero(finite))
                magnitude[~finite] = 0
                largest = magnitude.max()
            self.finite_count += magnitude.size
            self.largest = max(self.largest, float(largest))
            self._norm = math.hypot(self._norm, _norm(magnitude, largest))
            if farthest := distance.max():
                max_error = max(max_error, float(farthest))
                error_norm = math.hypot(error_norm, _norm(distance, farthest))
                outside = distance > self._relative * magnitude
                if outside.any():  # The floor takes time to compute, and is rarely needed.
                    outside = distance > self._relative * magnitude + self._floor
                    suspects.append(part.start + np.flatnonzero(outside))
        relative = error_norm and (error_norm / self._norm if self._norm else math.inf)
        return np.concatenate(suspects), ErrorFigures(relative, max_error)

    def accept_matches(self, other: Values) -> None:
        """Clear the suspects that are within the cheap bound of `other`.

        `other` is the same reference, evaluated in another precision.
        """
        self._other = other = other.reshape(-1)
        distance, magnitude = self._distances(self.suspects, other)
        self.keep(distance > self._relative * _finite_or_zero(magnitude) + self._floor)

    def allow_reference_rounding(self, rounded: Values) -> None:
        """Allow the kernel an error like that of `rounded`, the reference evaluated in float.

        This covers cancellation inside a formula such as 1 - cos(x). One element's error may be
        small by luck, so it is averaged over the elements with the same binary exponent.
        """
        if not (self.is_float and self.can_widen):
            return
        rounded = rounded.reshape(-1)
        logs, counts = np.zeros(2 * _EXPONENTS), np.zeros(2 * _EXPONENTS)
        for part in chunks(rounded.size):
            expected = self.expected[part].astype(np.float64)
            least = np.maximum(self.epsilon / 100 * np.abs(expected), np.finfo(np.float64).tiny)
            log_errors = np.log(np.maximum(np.abs(rounded[part] - expected), least))
            known = np.isfinite(log_errors)
            bins = np.frexp(expected[known])[1] + _EXPONENTS
            logs += np.bincount(bins, log_errors[known], logs.size)
            counts += np.bincount(bins, None, counts.size)
        errors = _finite_or_zero(np.exp(logs / counts))
        # If the float reference rounds a tiny element to zero, its error is only as large as that
        # element. A kernel may round the other way, so use the error of the next larger elements.
        lost = ~(errors < np.ldexp(1 / 8, np.arange(errors.size) - _EXPONENTS)) | (counts == 0)
        for exponent in np.flatnonzero(lost[:-1])[::-1]:
            errors[exponent] = max(errors[exponent], errors[exponent + 1])
        typical = errors[np.frexp(self.expected[self.suspects].astype(np.float64))[1] + _EXPONENTS]
        of_inputs = _finite_or_zero(ROUNDINGS * self.epsilon * self._inputs.typical())
        most = np.maximum(MAX_REFERENCE_ERROR * self.rms, of_inputs)
        share = min(1.0, self.tolerance.rtol / self._default.rtol)
        self._widen(0.0, share * np.minimum(REFERENCE_ERRORS * typical, most))

    def allow_input_rounding(self, up: Values, down: Values, noise: float) -> None:
        """Widen each suspect's bound by how far a rounding of the float inputs moves it.

        `up` and `down` are the reference's values with a relative `noise` added to the inputs, and
        subtracted from them. This also covers a value that jumps at a tie, or lies next to a pole.
        """
        center = self._as_stored(self.expected[self.suspects])
        sides = [self._as_stored(side.reshape(-1)[self.suspects]) for side in (up, down)]
        moves = [np.abs(side - center) for side in sides]
        sensitivity = _finite_or_zero(np.minimum(*moves)) / noise
        rounding = np.maximum(*map(_finite_or_zero, moves))
        if self.is_float:
            # If noise in both directions shrinks a large value, it lies at a pole: anything passes.
            at_pole = np.maximum(*map(np.abs, sides)) < np.abs(center) / 2
            rounding[at_pole & (np.abs(center) > ROUNDINGS * self._typical)] = np.inf
        still_suspect = np.ones(self.suspects.size, bool)
        for side, values in zip(sides, (up, down), strict=True):
            # Noise can turn a number into NaN or infinity, as in sqrt(0). The kernel may do so too.
            at_edge = np.isfinite(side) != np.isfinite(center)
            distance = self._distances(self.suspects, values.reshape(-1))[0]
            still_suspect &= ~(at_edge & (distance <= _finite_or_zero(np.abs(side))))
        self._widen(sensitivity if self.is_float else 0.0, rounding, still_suspect)

    def allow_sensitivity(self, near: Values, far: Values, noise: float) -> None:
        """Measure each suspect's sensitivity to the exact inputs, such as integers.

        `near` and `far` are the reference's values with `noise`, and twice that, in those inputs.
        A step such as `x > 50` must not widen the bound, since an integer is never rounded. Both
        evaluations lie past the step, so their difference holds only the smooth change.
        """
        near, far = (side.reshape(-1)[self.suspects].astype(np.float64) for side in (near, far))
        self._widen(_finite_or_zero(np.abs(far - near)) / noise, 0.0)

    def allow_even_noise(self) -> None:
        """Allow elements near zero the same absolute error as the small elements that passed.

        Some rounding depends on no input, such as that of the angle in `sin(0.01f * i)`. It leaves
        errors of both signs in all elements, and exceeds the relative bound only near zero. A
        constant offset, or a fault in the small elements alone, gets no such allowance.
        """
        if not (self.is_float and self.suspects.size and self.tolerance.atol is None):
            return
        sample = np.arange(0, self.actual.size, self.actual.size // (8 * SAMPLE) | 1)
        expected = self._as_stored(self.expected[sample])
        errors, median = self.actual[sample] - expected, self._magnitude(0.5)
        passed = np.abs(errors) <= self._relative * np.abs(expected)
        errors = errors[passed & (np.abs(expected) <= median)]
        if errors.size >= LEAST_PASSED and abs(errors.mean()) < np.abs(errors).mean() / 2:
            most = self.tolerance.sensitivity_rtol * min(median, self._inputs.typical())
            self._widen(0.0, min(8 * np.quantile(np.abs(errors), 0.99), most))

    def allow_sums_in_half(self, half: np.dtype[Any], flops: float) -> None:
        """Allow the rounding of a serial sum in `half`, which is float16 or bfloat16.

        So wide a bound could hide a small fault in every element. It is therefore given only if the
        error of the whole output is no larger than such rounding explains.
        """
        epsilon, least_rtol = float(float_limits(half).eps), resolve_tolerance(None, half).rtol
        if not (self.is_float and self.suspects.size and self.tolerance.rtol >= least_rtol):
            return
        terms = max(self._inputs.largest_size, flops / 2) / self.actual.size
        drift = epsilon * math.sqrt(max(terms, 1)) / 2
        is_rounding = self.error.rel_error <= max(drift / 2, 4 * epsilon)
        if self.tolerance.atol is None and (is_rounding or self.actual.size < LEAST_PASSED):
            self.half_drift = drift
            self._accumulation += drift
            self._widen(0.0, 0.0)

    def assume_typical_sensitivity(self) -> None:
        """Give integers a typical magnitude as their sensitivity, which noise cannot measure."""
        if self.can_widen and not self.is_float:
            self._widen(self._typical, 0.0)

    def keep(self, mask: NDArray[np.bool_]) -> None:
        """Keep the suspects for which `mask` is true, and clear the others."""
        self.suspects = self.suspects[mask]
        self._sensitivity, self._rounding = self._sensitivity[mask], self._rounding[mask]

    @property
    def can_widen(self) -> bool:
        """Whether any suspects are left whose bound may grow. A declared `atol` fixes it."""
        return bool(self.suspects.size) and (self.tolerance.atol is None or self._drifts)

    @property
    def rms(self) -> float:
        return self._norm / math.sqrt(max(self.finite_count, 1))

    def worst(self) -> int:
        """The index of the suspect that is farthest outside its bound."""
        distance, magnitude = self._distances(self.suspects, self.expected)
        allowed = self._allowance(magnitude)
        excess = distance / allowed if allowed.all() else distance - allowed
        return int(self.suspects[np.nan_to_num(excess, nan=0, posinf=np.inf).argmax()])

    def smallest_atol(self, rtol: float) -> float:
        """The smallest `atol` that would let every element pass, together with this `rtol`."""
        needed = 0.0
        references = [self.expected] if self._other is None else [self.expected, self._other]
        for part in chunks(self.actual.size):
            pairs = (self._distances(part, values) for values in references)
            excesses = [distance - rtol * _finite_or_zero(size) for distance, size in pairs]
            needed = max(needed, float(np.min(excesses, axis=0).max()))
        return needed

    def smallest_rtol(self) -> float:
        """The least `rtol` with which every element would pass, given as `{rtol: R}`."""
        distance, magnitude = self._distances(self.suspects, self.expected)
        magnitude = _finite_or_zero(magnitude)
        sensitivity_rtol = min(self.tolerance.sensitivity_rtol, self._default.rtol)
        absolute = self._absolute(sensitivity_rtol) if self.tolerance.rtol else 0.0
        excess = distance - np.maximum(absolute, self.tolerance.atol or 0)
        return max(self.tolerance.rtol, float((excess / magnitude).max()))

    def missed_updates(self, before: Values, expected: Values) -> NDArray[np.intp]:
        """Find the elements of an `inout` that are unchanged, although they should change."""
        before = before.reshape(-1)
        unchanged = np.flatnonzero(self.actual == before)
        if not unchanged.size:
            return unchanged
        update = np.abs(expected.reshape(-1)[unchanged].astype(np.float64) - before[unchanged])
        rounding = ROUNDINGS / 2 * self._storage_epsilon * np.abs(before[unchanged])
        return unchanged[update > np.maximum(rounding, self._floor)]

    def wrong_updates(self, before: Values, expected: Values) -> NDArray[np.intp]:
        """Find the elements of an `inout` whose error is over half of their expected change."""
        rounding = ROUNDINGS * self._storage_epsilon
        if self.error.rel_error < rounding or self.tolerance != self._default:
            return np.empty(0, np.intp)
        distance, magnitude = self._distances(slice(None), expected.reshape(-1))
        update = np.abs(expected.reshape(-1).astype(np.float64) - before.reshape(-1))
        least = 2 * rounding * magnitude + self._floor
        return np.flatnonzero(distance > np.maximum(update / 2, least))

    def _widen(
        self,
        sensitivity: Doubles | float,
        rounding: Doubles | float,
        still_suspect: NDArray[np.bool_] | bool = True,
    ) -> None:
        self._sensitivity = np.maximum(self._sensitivity, sensitivity)
        self._rounding = np.maximum(self._rounding, rounding)
        distance, magnitude = self._distances(self.suspects, self.expected)
        allowed = self._allowance(magnitude)
        poisoned = holds_poison(self.actual[self.suspects], self._poison)
        outside = ((distance > allowed) & still_suspect) | poisoned
        self.widest_allowance = max(self.widest_allowance, allowed[~outside].max(initial=0))
        gross = distance > GROSS_ERROR * np.maximum(magnitude, self._typical)
        as_pole_or_tie = ~(distance <= allowed - self._pole_allowance())
        self.hardly_tested += int(np.count_nonzero(~outside & gross & as_pole_or_tie))
        self.keep(outside)

    def _allowance(self, magnitude: Doubles) -> Doubles:
        absolute = self._absolute(self.tolerance.sensitivity_rtol)
        return self._relative * _finite_or_zero(magnitude) + absolute

    def _absolute(self, sensitivity_rtol: float) -> Doubles:
        """The absolute part of each suspect's bound."""
        absolute = self._floor + self._accumulation * self._sensitivity
        if self.tolerance.atol is not None:
            return absolute
        # The output's RMS caps the sensitivity, or an ill-conditioned element would pass anything.
        limited = sensitivity_rtol * np.minimum(self._sensitivity, self.rms)
        return absolute + limited + self._pole_allowance()

    def _pole_allowance(self) -> Doubles:
        return ROUNDINGS * self.epsilon * self._sensitivity + self._rounding

    @property
    def _relative(self) -> float:
        return self.tolerance.rtol + self._accumulation

    @property
    def _drifts(self) -> bool:
        return self._accumulation > 0

    @cached_property
    def _default(self) -> Tolerance:
        return resolve_tolerance(None, self.actual.dtype)

    @cached_property
    def _floor(self) -> float:
        """The absolute error allowed in every element: `atol`, or a few roundings of a typical one.

        A device's `cos` or `erf` has a small absolute error, which no noise in the inputs shows.
        The size of the inputs caps this floor, so that huge outputs such as masks cannot raise it.
        """
        if self.tolerance.atol is not None or not self.is_float:
            return self.tolerance.atol or 0.0
        limits = float_limits(self.actual.dtype)
        # A device may flush denormal floats to zero. It must store denormal halves.
        underflow = limits.smallest_subnormal if self.actual.dtype == np.float16 else limits.tiny
        inputs, typical = self._inputs.magnitude(), self._typical
        if math.isfinite(inputs):  # Outputs that are smaller than the inputs may have cancelled.
            typical = np.clip(2 * inputs, typical, 8 * typical)
        else:  # The constants in a source are taken to be near 1.
            inputs = 1.0
        roundings = max(ROUNDINGS * self.epsilon, 2 * self._storage_epsilon)
        floor = min(roundings * typical, self._default.rtol * inputs)
        return self._inputs.strictness.floor_factor * floor + float(underflow)

    @cached_property
    def _typical(self) -> float:
        return self._magnitude(0.75)

    def _magnitude(self, quantile: float) -> float:
        return magnitude_at(quantile, self.expected, self.actual.dtype)

    def _as_stored(self, values: Values) -> Doubles:
        """Convert to double, with the overflow or truncation that the output's type would cause."""
        stored = values.astype(self.actual.dtype)
        if not self.is_float or self.tolerance.is_exact:
            return stored.astype(np.float64)
        wide = values.astype(np.float64)
        np.copyto(wide, stored, where=np.isinf(stored))
        return wide

    def _distances(
        self, at: slice | NDArray[np.intp], reference: Values
    ) -> tuple[Doubles, Doubles]:
        """For the elements `at`: how far each is from `reference`, and the magnitude there.

        An expected NaN or infinity must be met exactly, and poison does not pass for a NaN.
        """
        actual, expected = self.actual[at], self._as_stored(reference[at])
        if self.is_float:
            distance = np.abs(actual - expected)
            if math.isnan(distance.max(initial=0)):
                both_nan = np.isnan(actual) & np.isnan(expected)
                same = (actual == expected) | (both_nan & ~holds_poison(actual, self._poison))
                distance[np.isnan(distance)] = np.inf
                distance[same] = 0
        else:  # A double cannot hold every 64-bit integer, so subtract before converting.
            stored = reference[at].astype(actual.dtype)
            difference = np.maximum(actual, stored) - np.minimum(actual, stored)
            distance = difference.view(f"u{actual.itemsize}").astype(np.float64)
        return distance, np.abs(expected, out=expected)


@cache
def arithmetic_epsilon(dtype: np.dtype[Any]) -> float:
    """The precision in which floats of this type are computed. Halves are computed in float."""
    return float(np.finfo(np.promote_types(dtype, np.float32)).eps)


def magnitude_at(quantile: float, values: Values, dtype: np.dtype[Any]) -> float:
    """A quantile of the distinct magnitudes in `dtype`, so that a repeated sentinel counts once."""
    sample = values.flat[:: values.size // SAMPLE | 1].astype(dtype).astype(np.float64)
    distinct = np.unique(np.abs(sample[np.isfinite(sample)]))
    return float(distinct[int((distinct.size - 1) * quantile)]) if distinct.size else 0.0


def differ(first: Values, second: Values) -> bool:
    """Whether two arrays differ. Their starts are compared first, which mostly settles it."""
    same_start = np.array_equal(first.flat[:SAMPLE], second.flat[:SAMPLE])
    return not (same_start and np.array_equal(first, second))


def _finite_or_zero(values: Doubles | float) -> Doubles:
    return np.where(np.isfinite(values), values, 0.0)


def _norm(magnitudes: Doubles, largest: float) -> float:
    """The Euclidean norm, with no overflow or underflow in the squares."""
    if not 0 < largest < np.inf:
        return float(largest)
    if _SAFE_TO_SQUARE[0] < largest < _SAFE_TO_SQUARE[1]:
        return math.sqrt(np.einsum("i,i", magnitudes, magnitudes))
    scaled = magnitudes / largest
    return float(largest * np.sqrt(np.einsum("i,i", scaled, scaled)))


def chunks(size: int) -> Iterator[slice]:
    """Split `size` elements into slices whose temporary arrays fit in the cache."""
    return (slice(start, start + CHUNK) for start in range(0, size, CHUNK))
