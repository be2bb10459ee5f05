"""Find out whether the test that an output has passed could have failed at all.

Each function returns the evidence and the remedy for the finding `weak_check`, or None.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from runner.manifest.code import scripts
from runner.manifest.schema import KernelSpec
from runner.manifest.types import element_name, float_limits, is_float
from runner.manifest.validation import LOCAL_NAMES, formulas
from runner.measure.verify.bound import ROUNDINGS, SAMPLE, Comparison, Values, differ
from runner.measure.verify.expectation import Expectation, Output, fits
from runner.measure.verify.reference import Reference
from runner.measure.verify.tolerance import resolve_tolerance
from runner.workload.outcome import PointAborted, TimeIsUp, time_limit
from runner.workload.workload import Workload

# An answer counts as truly zero if this many times the answer would still be within rounding.
NEGLIGIBLE = 32
ALL_VERSIONS = 6  # The most spoiled versions of one output that a check is shown.
# A test is weak if over this share of the elements passed with a gross error, as poles or ties.
MOSTLY_UNTESTED = 0.1
# A test is weak if an output passed only because sums in half may be off by more than this share.
MAX_HALF_DRIFT = 0.05
LEAST_TIES = 8  # An integer output may always have this many ties, however short it is.
# An output with this many inputs for each element may hold the partial results of a reduction.
PARTIAL_RESULTS = 16
# A spoiled output can send a check into an endless loop. So the check gets PATIENCE times
# its time on the real output, plus PATIENCE_S. After that, the output counts as rejected.
PATIENCE = 20
PATIENCE_S = 2.0

_ILL_CONDITIONED = (
    "Rounding the inputs moves the answer that far. Use inputs that are better conditioned, or set "
    "the bound yourself with `tolerance: {atol: A}`."
)


def weak_reference(
    label: str, output: Output, comparison: Comparison, expectation: Expectation
) -> str | None:
    """Say why the reference could not have failed an output that has passed, if that is so."""
    if misfit := describe_misfit(label, output.values, comparison, expectation):
        return misfit
    if not comparison.finite_count:
        return (
            f"No element of the reference for {label} is finite, so almost any formula matches it. "
            "Give the inputs an `init` within the kernel's domain."
        )
    if comparison.half_drift > MAX_HALF_DRIFT:
        return (
            f"{label} has a rel_error of {comparison.error.rel_error:.2g}. Sums this long can be "
            f"{comparison.half_drift:.0%} off in half, so that may be rounding or a fault. "
            "Add up in float, or verify the kernel at a smaller size."
        )
    least = max(MOSTLY_UNTESTED * output.values.size, 0 if comparison.is_float else LEAST_TIES)
    if comparison.hardly_tested > least and not _is_only_rounding(
        label, output, comparison, expectation
    ):
        return (
            f"{comparison.hardly_tested:,} of {output.values.size:,} elements of {label} are far "
            f"from the reference, with a rel_error of {comparison.error.rel_error:.2g}. "
            + _ILL_CONDITIONED
        )
    if not comparison.largest or not _zeros_pass(label, output, comparison, expectation):
        return None
    problem = (
        f"All zeros would pass for {label}, whose largest element is {comparison.largest:.3g}."
    )
    if comparison.is_float and comparison.largest < float_limits(output.values.dtype).tiny:
        return f"{problem} The answer underflows: give the inputs an `init` with another range."
    default = resolve_tolerance(None, output.values.dtype)
    if _is_only_rounding(label, output, comparison, expectation):
        return None
    if output.tolerance.atol:
        return f"{problem} Lower `atol`, which is {output.tolerance.atol:g}."
    if output.tolerance.rtol > default.rtol:
        return (
            f"{problem} A tolerance of {output.tolerance.rtol:g} is relative to each element. "
            f"For an absolute one, write `tolerance: {{atol: {output.tolerance.rtol:g}}}`."
        )
    return f"{problem} {_ILL_CONDITIONED}"


def describe_misfit(
    label: str, actual: Values, comparison: Comparison, expectation: Expectation
) -> str | None:
    """Say so if the reference has a value that the output's type cannot hold."""
    if comparison.is_float and comparison.finite_count == actual.size:
        return None
    # As written, since a reference that overflows to infinity in float has said what it means.
    expected = expectation.as_written[label]
    if np.can_cast(expected.dtype, actual.dtype) or (fitting := fits(expected, actual.dtype)).all():
        return None
    index = np.unravel_index(fitting.argmin(), actual.shape)
    outcome = "an overflow" if comparison.is_float else "a wrap"
    return (
        f"The reference gives {expected[index].item():,} for {element_name(label, index)}, which "
        f"{actual.dtype} cannot hold, and the kernel gives {actual[index].item():,}. Use a wider "
        f"type or smaller inputs. If {outcome} is meant, end the reference with "
        f"`.astype(np.{actual.dtype})`."
    )


def _zeros_pass(
    label: str, output: Output, comparison: Comparison, expectation: Expectation
) -> bool:
    tolerance, largest = output.tolerance, comparison.largest
    relative = tolerance.rtol + tolerance.sensitivity_rtol + ROUNDINGS * comparison.epsilon
    underflow = float(float_limits(output.values.dtype).tiny) if comparison.is_float else 0.0
    absolute = (tolerance.atol or underflow) + comparison.widest_allowance
    if largest > relative * largest + absolute:  # Zeros clearly fail, as they nearly always do.
        return False
    zeros = np.where(np.isfinite(output.values), 0, output.values)
    return _passes(label, replace(output, values=zeros), expectation)


def _is_only_rounding(
    label: str, output: Output, comparison: Comparison, expectation: Expectation
) -> bool:
    """Whether the true answer is zero, and the reference's values are only rounding errors."""
    if not comparison.is_float:
        return False
    in_float = np.abs(expectation.as_written[label])
    if in_float.max(initial=0, where=np.isfinite(in_float)) > NEGLIGIBLE * comparison.largest:
        return True  # The answer is far smaller in double than in float, so it is only rounding.
    dtype = output.values.dtype
    enlarged = (NEGLIGIBLE * expectation.values[label]).astype(dtype)
    return _passes(
        label, Output(enlarged, resolve_tolerance(None, dtype), output.poison), expectation
    )


def _passes(label: str, output: Output, expectation: Expectation) -> bool:
    return not expectation.compare({label: output})[label].suspects.size


class TestedChecks:
    """Remembers which checks have rejected spoiled outputs, since that test is costly.

    A check gets every spoiled version at its first point. It gets them again for each new value of
    a param that its arguments depend on. It can also be too lenient at some sizes only, so it
    gets the first version again for each fourfold range of the data's size.
    """

    def __init__(self) -> None:
        self._ranges: dict[object, set[int]] = {}
        # This caches the answer of `_settings_that_reach` for each variant.
        self._reaching: dict[object, list[str]] = {}

    def versions_due(self, workload: Workload, reference: Reference) -> int:
        ranges = self._ranges.get(self._key(workload, reference))
        if ranges is None:
            return ALL_VERSIONS
        return 0 if self._range(workload) in ranges else 1

    def note(self, workload: Workload, reference: Reference, is_weak: bool) -> None:
        key = self._key(workload, reference)
        if is_weak:
            self._ranges.pop(key, None)
        else:
            self._ranges.setdefault(key, set()).add(self._range(workload))

    def _key(self, workload: Workload, reference: Reference) -> object:
        resolved = workload.resolved
        variant = resolved.point.manifest_key, resolved.variant.name
        if variant not in self._reaching:
            taken = reference.read_by_check([*reference.names, *LOCAL_NAMES])
            self._reaching[variant] = _settings_that_reach(resolved.variant.spec, taken)
        values = tuple(resolved.given.get(name) for name in self._reaching[variant])
        return variant, values, resolved.point.dtype, workload.half_type

    @staticmethod
    def _range(workload: Workload) -> int:
        return workload.footprint_bytes.bit_length() // 2


def _settings_that_reach(spec: KernelSpec, taken: list[str]) -> list[str]:
    """Return the params, and names such as `local_x`, on which a check's arguments depend.

    `taken` lists the arguments of the manifest's `check` function that are not arrays. For example,
    a param in an array's `shape` is returned. A tile size is not, because it changes only how the
    kernel computes the same output from the same inputs.
    """
    settings = [*spec.params, *LOCAL_NAMES]
    if any(scripts.is_function(arg.init) for arg in spec.args.values()):
        return settings  # An `init` function can take any of them.
    arrays = [name for name, arg in spec.args.items() if arg.role in ("in", "out", "inout")]
    fields = ("structs.", *(f"args.{name}." for name in (*arrays, *taken)))
    texts = [text for field, text in formulas(spec) if field.startswith(fields)]
    texts += (spec.let[name] for name in taken if name in spec.let)
    reaching = set(taken).union(*map(spec.dependencies, texts))
    return [name for name in settings if name in reaching]


def weak_check(
    check: str,
    label: str,
    versions: Iterable[tuple[str, Values]],
    passes: Callable[[Values], bool],
    check_s: float,
) -> str | None:
    """Show the user's check spoiled `versions` of an output that it has passed in `check_s`."""
    for description, spoiled in versions:
        try:
            with time_limit(PATIENCE * check_s + PATIENCE_S):
                passed = passes(spoiled)
        except (
            PointAborted,
            MemoryError,
            TimeIsUp,
        ):  # An error in the check counts as a rejection.
            passed = False
        if passed:
            return (
                f"{check} also passes {label} {description}. Make it return False or a message, "
                "or fail an assertion, for a wrong output."
            )
    return None


def spoiled_versions(
    actual: Values, before: Values | None, largest_input: int
) -> Iterator[tuple[str, Values]]:
    """Yield wrong versions of an output, each with its description, to test a user's check.

    None is shuffled, shifted or scaled, since partial sums, labels or eigenvectors stay right then.
    `before` is an `inout` before the launch.
    """
    # A check of partial minima rightly passes all zeros if the true minimum is zero.
    may_be_zero = PARTIAL_RESULTS * actual.size <= largest_input and not actual.all()
    if not may_be_zero and differ(zeros := np.zeros(actual.shape, actual.dtype), actual):
        yield "filled with zeros", zeros
    if before is not None and differ(before, actual):
        yield "as it was before the launch", before
    far = _far_values(actual)
    for value in (*far, *_plausible_values(actual)):
        if differ(filled := np.full(actual.shape, value, actual.dtype), actual):
            yield f"filled with {value:g}", filled
    if far and not may_be_zero and differ(half := _half_spoiled(actual, before, far), actual):
        yield "with far too large and too small values in its second half", half


def _half_spoiled(actual: Values, before: Values | None, far: list[float]) -> Values:
    # An output may end in padding that the check rightly ignores, as after a compaction.
    written = np.flatnonzero(actual != (actual.flat[-1] if before is None else before))
    later = written[written.size // 2 :] if written.size > 2 else np.arange(actual.size)
    spoiled = actual.copy()
    spoiled.flat[later[::2]] = far[0]
    spoiled.flat[later[1::2]] = far[1] if far[1:] else 0
    return spoiled


def _plausible_values(actual: Values) -> list[float]:
    """A value from the output, to expose a check of range alone. None if all are similar."""
    distinct = np.unique(actual.flat[:: actual.size // SAMPLE | 1])
    low, high = distinct[distinct.size // 4].item(), distinct[distinct.size * 3 // 4].item()
    return [low] if distinct.size >= 32 and high - low > max(abs(low), abs(high)) / 4 else []


def _far_values(actual: Values) -> list[float]:
    """One value far above all of `actual`, and one far below, where the type has them."""
    low, high = actual.min().item(), actual.max().item()
    if is_float(actual.dtype):
        if not np.isfinite(high - low):
            high = low = np.abs(actual[np.isfinite(actual)]).max(initial=0).item()
        far = min(4 * max(abs(low), abs(high)) + 1, float(float_limits(actual.dtype).max))
        return [far, -far]
    # An output of only 0s and 1s may be booleans. A check may rightly take 5 for true, so skip it.
    if low >= 0 and high == 1:
        return []
    limits, far = np.iinfo(actual.dtype), 4 * max(abs(low), abs(high)) + 1
    return [min(far, limits.max), *([max(-far, limits.min)] if limits.min else [])]
