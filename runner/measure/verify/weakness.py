"""Find out whether the test that an output has passed could have failed at all.

Each function returns the evidence and the remedy for the finding `weak_check`, or None.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from runner.manifest.cltypes import element_name
from runner.measure.case import Case
from runner.measure.failure import Stop, TimeIsUp, time_limit
from runner.measure.verify.bound import ROUNDINGS, Comparison, Values, differ
from runner.measure.verify.expectation import Expectation, Output, fits
from runner.measure.verify.tolerance import resolve_tolerance

# An answer counts as zero if even this multiple of it is within rounding.
NEGLIGIBLE = 32
ALL_VERSIONS = 4  # of a spoiled output
# A spoiled output can send a check into an endless loop. It gets this long, and then counts as
# rejected.
PATIENCE = 20  # times what the check took on the real output
PATIENCE_S = 2.0


def weak_reference(
    label: str, output: Output, comparison: Comparison, expectation: Expectation
) -> str | None:
    """Call this for an output that has passed `comparison`."""
    if misfit := describe_misfit(label, output.values, comparison, expectation):
        return misfit
    if not comparison.finite_count:
        return (
            f"No element of the reference for {label} is finite, so almost any formula matches it. "
            "Give the inputs an `init` within the kernel's domain."
        )
    if not comparison.largest or not _zeros_pass(label, output, comparison, expectation):
        return None
    problem = (
        f"All zeros would pass for {label}, whose largest element is {comparison.largest:.3g}."
    )
    if comparison.is_float and comparison.largest < np.finfo(output.values.dtype).tiny:
        return f"{problem} The answer underflows: give the inputs an `init` with another range."
    default = resolve_tolerance(None, output.values.dtype)
    if comparison.is_float and _is_only_rounding(label, output, comparison, expectation):
        return None
    if output.tolerance.atol:
        return f"{problem} Lower `atol`, which is {output.tolerance.atol:g}."
    if output.tolerance.rtol > default.rtol:
        return (
            f"{problem} A tolerance of {output.tolerance.rtol:g} is relative to each element. "
            f"For an absolute one, write `tolerance: {{atol: {output.tolerance.rtol:g}}}`."
        )
    return (
        f"{problem} Rounding the inputs moves the answer that far. Use inputs that are better "
        "conditioned, or set the bound yourself with `tolerance: {atol: A}`."
    )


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
    underflow = float(np.finfo(output.values.dtype).tiny) if comparison.is_float else 0.0
    absolute = (tolerance.atol or underflow) + comparison.widest_allowance
    if largest > relative * largest + absolute:  # as it nearly always is
        return False
    zeros = np.where(np.isfinite(output.values), 0, output.values)
    return _passes(label, replace(output, values=zeros), expectation)


def _is_only_rounding(
    label: str, output: Output, comparison: Comparison, expectation: Expectation
) -> bool:
    """Whether the answer really is zero, as a residual is, but for the reference's rounding."""
    if np.nanmax(np.abs(expectation.as_written[label])) > NEGLIGIBLE * comparison.largest:
        return True  # It shrinks as the precision grows.
    dtype = output.values.dtype
    enlarged = (NEGLIGIBLE * expectation.values[label]).astype(dtype)
    return _passes(
        label, Output(enlarged, resolve_tolerance(None, dtype), output.poison), expectation
    )


def _passes(label: str, output: Output, expectation: Expectation) -> bool:
    return not expectation.compare({label: output})[label].suspects.size


class TestedChecks:
    """Remembers which checks have rejected spoiled outputs, since that test is costly.

    A check gets every spoiled version at its first point. It can also be too lenient at some sizes
    only, so it gets the first version again for each fourfold range of the data's size.
    """

    def __init__(self) -> None:
        self._ranges: dict[object, set[int]] = {}

    def versions_due(self, case: Case) -> int:
        ranges = self._ranges.get(self._key(case))
        if ranges is None:
            return ALL_VERSIONS
        return 0 if self._range(case) in ranges else 1

    def note(self, case: Case, is_weak: bool) -> None:
        if is_weak:
            self._ranges.pop(self._key(case), None)
        else:
            self._ranges.setdefault(self._key(case), set()).add(self._range(case))

    @staticmethod
    def _key(case: Case) -> object:
        point = case.choice.point
        return point.kernel, case.choice.variant.name, point.params, point.dtype

    @staticmethod
    def _range(case: Case) -> int:
        return case.footprint_bytes.bit_length() // 2


def weak_check(
    check: str,
    label: str,
    actual: Values,
    before: Values | None,
    passes: Callable[[Values], bool],
    check_s: float,
    most_versions: int,
) -> str | None:
    """Show the user's check spoiled versions of an output that it has passed in `check_s`.

    `before` is an `inout` before the launch, and `passes` runs the check on one version.
    """
    versions = _spoiled_versions(actual, before)
    different = (version for version in versions if differ(version[1], actual))
    for description, spoiled in itertools.islice(different, most_versions):
        try:
            with time_limit(PATIENCE * check_s + PATIENCE_S):
                passed = passes(spoiled)
        except (Stop, MemoryError, TimeIsUp):  # A check that breaks on nonsense has not passed it.
            passed = False
        if passed:
            return (
                f"{check} also passes {label} {description}. Make it return False or a message, "
                "or fail an assertion, for a wrong output."
            )
    return None


def _spoiled_versions(actual: Values, before: Values | None) -> Iterator[tuple[str, Values]]:
    """Outputs that are wrong for any problem, even one with many right answers.

    So nothing is shuffled, shifted or scaled: partial sums, labels and eigenvectors survive that.
    """
    yield "filled with zeros", np.zeros(actual.shape, actual.dtype)
    if before is not None:
        yield "as it was before the launch", before
    # An output may end in padding that the check rightly ignores, as after a compaction.
    written = (actual != (actual.flat[-1] if before is None else before)).reshape(-1)
    if not written.any():
        written[:] = True
    counts = np.cumsum([np.count_nonzero(part) for part in np.array_split(written, 64)])
    written[: written.size // 64 * int(np.searchsorted(counts, counts[-1] / 2))] = False
    later_half = written.reshape(actual.shape)
    spoiled = actual.copy()
    for value in _far_values(actual):
        np.copyto(spoiled, value, casting="unsafe", where=later_half)
        yield f"with about half of its elements set to {value:g}", spoiled


def _far_values(actual: Values) -> list[float]:
    """One value far above all of `actual`, and one far below, where the type has them."""
    low, high = actual.min().item(), actual.max().item()
    if actual.dtype.kind == "f":
        if not np.isfinite(high - low):
            high = low = np.abs(actual[np.isfinite(actual)]).max(initial=0).item()
        far = min(4 * max(abs(low), abs(high)) + 1, float(np.finfo(actual.dtype).max))
        return [far, -far]
    if low >= 0 and high == 1:  # In an array of flags, any other value may mean true as well.
        return []
    limits, far = np.iinfo(actual.dtype), 4 * max(abs(low), abs(high)) + 1
    return [min(far, limits.max), *([max(-far, limits.min)] if limits.min else [])]
