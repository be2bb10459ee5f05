"""What the reference expects of a point's outputs, and how far rounding could move that.

The reference is evaluated once, in double. Only where an output is outside the cheap bound is it
evaluated again: in the kernel's own types, and with noise in its inputs.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from runner.manifest.types import float_limits, is_float, split_fields
from runner.measure.verify.bound import SAMPLE, Comparison, InputFacts, Values, magnitude_at
from runner.measure.verify.reference import Arrays, Reference
from runner.measure.verify.tolerance import ON_TIMED_DATA, Strictness, Tolerance
from runner.workload.outcome import PointAborted

# Each pair of evaluations adds this much relative noise to the inputs, in units of one rounding.
# Later pairs add more, to find ties that a kernel reaches only after several roundings.
NOISE_ROUNDINGS = (4, 4, 8, 16, 16, 16, 32, 32)
# Noise in integer inputs only measures a slope and looks for no ties, so fewer pairs are enough.
EXACT_INPUT_DRAWS = 4
# The evaluations stop early if at least this many suspects are left, and noise clears few of them.
CLEARLY_WRONG = 8
# They stop even earlier if this share of all elements are suspects.
MANY = 0.2
# If the reference's values in double and in float differ by this share, rounding is not the cause.
ANOTHER_FUNCTION = 0.1


@dataclass(frozen=True)
class Output:
    """One array of numbers to judge, with the tolerance and the poison that go with it."""

    values: Values
    tolerance: Tolerance
    poison: int


class Expectation:
    """Evaluates the reference for one set of inputs. An `OutputChecker` owns it."""

    def __init__(
        self,
        reference: Reference,
        inputs: Arrays,
        outputs: Arrays,
        strictness: Strictness,
        in_double: bool,
        half_sums: tuple[np.dtype[Any], float] | None = None,
    ) -> None:
        """With `in_double`, the reference gets its float inputs converted to double.

        If the kernel may compute in a 16-bit type, `half_sums` has that type and the `flops`, or 0.
        """
        self._half_sums = half_sums
        self._reference = reference
        self._inputs = inputs
        self._outputs = outputs
        self._strictness = strictness
        self._prefers_double = in_double
        self._follows_double = True  # False once the reference proves to work only in float.
        offered = reference.names | inputs
        self._read = {name: offered[name] for name in reference.read_by_reference(offered)}
        self._arrays = [
            leaf
            for name in self._read.keys() & inputs.keys()
            for leaf in split_fields(name, inputs[name]).values()
        ]
        size = max((values.size for values in self._arrays), default=0)
        self._facts = InputFacts(size, cache(self._input_magnitude), strictness)

    @cached_property
    def as_written(self) -> Arrays:
        """The reference's values from inputs of the kernel's own types."""
        return self._reference.expected(self._inputs, self._outputs)

    @property
    def values(self) -> Arrays:
        """The values that outputs are compared with, and that their error is measured from."""
        if self._prefers_double and self._follows_double and self._in_double:
            return self._in_double
        return self.as_written

    def compare(self, outputs: Mapping[str, Output]) -> dict[str, Comparison]:
        """Compare each output that the reference covers. Suspects that remain are wrong."""
        comparisons = {
            label: Comparison(
                one.values, self.values[label], one.tolerance, self._facts, one.poison
            )
            for label, one in outputs.items()
            if label in self.values
        }
        if self._strictness != ON_TIMED_DATA:
            self._excuse_the_reference(comparisons)
        else:
            self._accept_wide_integers(
                {k: comparisons[k] for k in comparisons.keys() & self._reference.wrapping}
            )
        if not any(comparison.suspects.size for comparison in comparisons.values()):
            return comparisons
        if self.values is not self.as_written:
            if self._holds_only_as_written(comparisons):
                self._follows_double = False
                return self.compare(outputs)
            for label, comparison in comparisons.items():
                comparison.accept_matches(self._trusted_as_written(label))
                comparison.allow_reference_rounding(self.as_written[label])
        for comparison in comparisons.values():
            comparison.allow_even_noise()
        self._add_noise(comparisons, self._perturb_float_inputs)
        self._add_noise(
            {k: c for k, c in comparisons.items() if c.tolerance.rtol}, self._perturb_exact_inputs
        )
        for comparison in comparisons.values():
            comparison.assume_typical_sensitivity()
            if self._half_sums:
                comparison.allow_sums_in_half(*self._half_sums)
        return comparisons

    @cached_property
    def _in_double(self) -> Arrays | None:
        """The reference's values in double. None if it fails, or has no float input to widen."""
        narrow = (is_float(leaf.dtype) and leaf.itemsize < 8 for leaf in self._leaves())
        return self._evaluate(lambda leaf: leaf) if any(narrow) else None

    def _holds_only_as_written(self, comparisons: dict[str, Comparison]) -> bool:
        """Whether the reference works only in float, as one that reads a float's bits does."""
        for label, comparison in comparisons.items():
            if label not in self.as_written:
                return True
            if comparison.error.rel_error > ANOTHER_FUNCTION:
                written = self._trusted_as_written(label)
                direct = Comparison(
                    comparison.actual, written, comparison.tolerance, self._facts, 0
                )
                if direct.error.rel_error < ANOTHER_FUNCTION**2:
                    return True
        return False

    def _trusted_as_written(self, label: str) -> Values:
        """The reference's values in float. In an audit, those that overflow are left out."""
        written = self.as_written[label]
        if self._strictness.extreme:
            return np.where(np.isfinite(written), written, self.values[label])
        return written

    def _excuse_the_reference(self, comparisons: dict[str, Comparison]) -> None:
        """On data that the runner chose, pass the elements where the reference itself fails."""
        for comparison in comparisons.values():
            expected = comparison.expected[comparison.suspects]
            comparison.keep(np.isfinite(expected) & fits(expected, comparison.actual.dtype))
        self._accept_wide_integers(comparisons)

    def _accept_wide_integers(self, comparisons: dict[str, Comparison]) -> None:
        """Pass the elements that match the reference evaluated on 64-bit integers."""
        has_integers = any(not is_float(values.dtype) for values in self._arrays)
        if has_integers and any(comparison.suspects.size for comparison in comparisons.values()):
            # NumPy wraps in the inputs' type, where a kernel may rightly compute in a wider one.
            wide = self._evaluate(lambda v: v if is_float(v.dtype) else v.astype(np.int64))
            for label in comparisons.keys() & (wide or {}).keys():
                comparisons[label].accept_matches((wide or {})[label])

    def _add_noise(
        self,
        comparisons: dict[str, Comparison],
        widen: Callable[[dict[str, Comparison], float, int], bool],
    ) -> None:
        """Call `widen` with new random noise until no suspect is left, or more would not help."""
        for draw, roundings in enumerate(NOISE_ROUNDINGS):
            unsettled = {label: one for label, one in comparisons.items() if one.can_widen}
            if not unsettled:
                return
            before = sum(one.suspects.size for one in unsettled.values())
            for epsilon in {self._epsilon(one) for one in unsettled.values()}:
                same_type = {
                    k: one for k, one in unsettled.items() if self._epsilon(one) == epsilon
                }
                if not widen(same_type, roundings * epsilon, draw):
                    return
            after = sum(one.suspects.size for one in unsettled.values())
            # One draw may by chance hardly move a run of neighbours, so a few suspects get more.
            many = after > MANY * sum(one.actual.size for one in unsettled.values())
            if draw >= (1 if many else 3) and after >= max(CLEARLY_WRONG, 0.9 * before):
                return

    def _perturb_float_inputs(
        self, comparisons: dict[str, Comparison], noise: float, draw: int
    ) -> bool:
        if not any(map(is_rounded, self._leaves())):
            return False
        up, down = (self._evaluate(_noisy(is_rounded, sign * noise, draw)) for sign in (1, -1))
        if up is None or down is None:
            return False
        for label, comparison in comparisons.items():
            comparison.allow_input_rounding(up[label], down[label], noise)
        return True

    def _perturb_exact_inputs(
        self, comparisons: dict[str, Comparison], noise: float, draw: int
    ) -> bool:
        """Measure the sensitivity to the exact inputs: integers, and floats such as 3 or 0.5."""
        if draw >= EXACT_INPUT_DRAWS or not (names := self._exact_numbers):
            return False
        chosen = [leaf for leaf in self._leaves(names) if not is_rounded(leaf)]
        largest = max(np.abs(leaf.astype(np.float64)).max() for leaf in chosen)
        # The noise stays well under 1, so that no integer input gets near the next integer.
        noise = min(4 * noise, 0.1 / max(largest, 1.0))
        near, far = (
            self._evaluate(_noisy(_is_exact, factor * noise, draw), names) for factor in (1, 2)
        )
        if near is None or far is None:
            return False
        for label, comparison in comparisons.items():
            if comparison.is_float:
                comparison.allow_sensitivity(near[label], far[label], noise)
        return True

    @cached_property
    def _exact_numbers(self) -> list[str]:
        """The exact inputs that can take noise. As floats, indices make the reference raise."""
        exact = [name for name in self._read if any(map(_is_exact, self._leaves([name])))]
        as_floats = _noisy(_is_exact, 0.0, 0)
        return [name for name in exact if self._evaluate(as_floats, [name]) is not None]

    def _evaluate(
        self, change: Callable[[Values], Values], names: Iterable[str] | None = None
    ) -> Arrays | None:
        """The reference in double, with `change` applied to the inputs `names`; by default, to all.

        Returns None if the reference raises an error. It was not written for such inputs.
        """
        changed = set(self._read if names is None else names)
        inputs: dict[str, Any] = dict(self._inputs)
        for name, value in self._read.items():
            if self._is_data(name):
                inputs[name] = _converted(
                    value, change if name in changed else lambda leaf: leaf, self._follows_double
                )
        try:
            return self._reference.expected(inputs, self._outputs)
        except PointAborted:
            return None

    def _is_data(self, name: str) -> bool:
        """Whether `name` is an array or a float. Sizes, counts and types are never changed."""
        return isinstance(self._read[name], float | np.ndarray | np.void)

    def _leaves(self, names: Iterable[str] | None = None) -> Iterator[Values]:
        for name in filter(self._is_data, self._read if names is None else names):
            yield from split_fields(name, np.asarray(self._read[name])).values()

    def _epsilon(self, comparison: Comparison) -> float:
        """The size of one rounding. For an integer output, it is that of the float inputs."""
        floats = [values.dtype for values in self._arrays if is_float(values.dtype)]
        all_double = floats and all(dtype.itemsize == 8 for dtype in floats)
        return comparison.epsilon or float(np.finfo("f8" if all_double else "f4").eps)

    def _input_magnitude(self) -> float:
        """The lowest decile of the inputs' magnitudes. Integers count only without floats."""
        arrays = [values for values in self._arrays if is_float(values.dtype)] or self._arrays
        deciles = (magnitude_at(0.1, values, values.dtype) for values in arrays)
        return min(filter(None, deciles), default=math.inf)


def fits(values: Values, dtype: np.dtype[Any]) -> Values:
    """Which of the reference's `values` the output's type can hold, rounding aside."""
    if is_float(dtype):
        return np.asarray(np.isfinite(values.astype(dtype)) | ~np.isfinite(values))
    if is_float(values.dtype):
        limits = np.iinfo(dtype)
        values = np.trunc(values.astype(np.float64))
        return np.asarray((values >= limits.min) & (values < float(limits.max + 1)))
    return np.asarray(values.astype(dtype) == values)


def is_rounded(values: Values) -> bool:
    """Whether these are floats that use all their digits, unlike 3, 0.5 or any integer."""
    if not is_float(values.dtype):
        return False
    sample = values.flat[:: values.size // SAMPLE | 1].astype(np.float64)
    sample = sample[np.isfinite(sample)]
    digits = min(16, float_limits(values.dtype).nmant - 2)
    return bool((np.ldexp(np.frexp(sample)[0], digits) % 1).any() and (sample % 1).any())


def _is_exact(values: Values) -> bool:
    return not is_rounded(values)


def _noisy(
    applies: Callable[[Values], bool], noise: float, draw: int
) -> Callable[[Values], Values]:
    """Return a function that adds relative noise. Equal `draw`s give equal random numbers."""
    generator = np.random.default_rng(draw)

    def change(values: Values) -> Values:
        if not applies(values):
            return values
        return np.asarray(values * (1 + noise * generator.uniform(-1, 1, values.shape)))

    return change


def _converted(value: Any, change: Callable[[Values], Values], in_double: bool) -> Any:
    """Apply `change` to an input: a float, an array, or each field of an array of structs."""
    values = np.asarray(value)
    if values.dtype.names is None:
        result = change(values)
        if is_float(values.dtype):
            result = result.astype(np.float64 if in_double else values.dtype, copy=False)
        return result.item() if isinstance(value, float) else result
    fields = {name: _converted(values[name], change, in_double) for name in values.dtype.names}
    layout = [(name, one.dtype, one.shape[values.ndim :]) for name, one in fields.items()]
    result = np.empty(values.shape, layout)
    for name, field in fields.items():
        result[name] = field
    return result[()] if isinstance(value, np.void) else result
