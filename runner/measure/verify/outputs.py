"""Judge a point's downloaded outputs against the manifest's reference or check.

An array of structs is judged field by field. So everything here is keyed by *label*, which is an
argument's name such as `y`, or a field of one such as `bodies.mass`.
"""

import itertools
import math
import time
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Context
from functools import cached_property, partial

import numpy as np

from runner.manifest import arguments
from runner.manifest.types import (
    element_name,
    is_float,
    split_fields,
)
from runner.measure.buffers import PointBuffers
from runner.measure.verify import poison, weakness
from runner.measure.verify.bound import Comparison, ErrorFigures, Values, arithmetic_epsilon
from runner.measure.verify.expectation import Expectation, Output
from runner.measure.verify.reference import Reference
from runner.measure.verify.tolerance import (
    ON_TIMED_DATA,
    Strictness,
    Tolerance,
    resolve_tolerance,
    tolerance_in_half,
)
from runner.results.result import Status
from runner.workload.arguments import Array
from runner.workload.outcome import PointAborted
from runner.workload.workload import declared_work

UNCHANGED_BY_CHANCE = 0.01  # Rounding may leave this share of an `inout`'s elements unchanged.
OFF_BY_CHANCE = 0.25  # Rounding may spoil the update of this share of an `inout`'s elements.

_UNWRITTEN = "never written, or added into. If the kernel does that on purpose, use role inout"


@dataclass(frozen=True)
class Scrutiny:
    """The options of an `OutputChecker`. They switch on tests too costly for every launch."""

    strictness: Strictness = ON_TIMED_DATA
    # The runner chose the data, so the manifest's reference and check may not be made for it.
    chosen_data: bool = False
    # Compare floats with the reference in double, which `rel_error` needs. It takes more memory.
    in_double: bool = True
    # Call the reference with float inputs first, so that any exception is about the user's types.
    as_written_first: bool = False
    test_the_reference: bool = False  # Find out whether the reference could have failed at all.
    spoiled_outputs: int = 0  # How many wrong outputs to show the check, to see if it rejects them.


class OutputChecker:
    """Judges each launch of one point on one set of inputs. It lasts as long as the point."""

    def __init__(self, buffers: PointBuffers, reference: Reference, scrutiny: Scrutiny) -> None:
        self._reference = reference
        self.scrutiny = scrutiny
        self._workload = buffers.workload
        self._spec = buffers.workload.resolved.variant.spec
        # These are views, which every download refreshes.
        self._inputs, self._outputs = buffers.inputs(), buffers.outputs()
        self._values: dict[str, Values] = {}
        self._arrays: dict[str, Array] = {}
        for array in (array for array in buffers.workload.arrays if array.is_output):
            own = split_fields(array.name, self._outputs[array.name])
            self._values |= own
            self._arrays |= dict.fromkeys(own, array)
        self._tolerances = {label: self._resolve_tolerance(label) for label in self._values}
        checked = reference.read_by_check(self._outputs)
        self._checked = {label for label in self._values if self._arrays[label].name in checked}
        self._judged = set(self._checked)
        self._later = False
        self._first_integers: dict[str, Values] = {}
        self._has_unjudged_nan = False
        self.error: ErrorFigures | None = None  # The worst error of any output and launch.
        self.is_rejected_by_check = False
        self.weakness: str | None = None  # Why the test could not have failed, if that is so.

    @property
    def is_verified(self) -> bool:
        covered = bool(self._values) and self._judged == self._values.keys()
        return covered and not self._has_unjudged_nan and not self.weakness

    def evaluate_reference(self) -> None:
        """Evaluate the reference before the launch, to learn early whether it raises an error."""
        if self._spec.reference and self._values.keys() - self._checked:
            with np.errstate(all="ignore"):
                _ = self._expectation.values

    def fault(self, with_nans: set[str], later: bool) -> str | None:
        """What is wrong with the outputs as last downloaded, of the first launch or a later one.

        The check judges the outputs that it takes, and the reference the rest. `with_nans` names
        the buffers in which the device may have seen a NaN.
        """
        self._later = later
        self._reference.announce("check", "")  # The launch's time limit ends here.
        # A NaN passes a check such as `if error > tolerance`, so the reference judges NaNs too.
        suspect = {label for label in self._values if self._holds_nan(label, with_nans)}
        with np.errstate(all="ignore"):
            if self._spec.check and (complaint := self._complaint()):
                self.is_rejected_by_check = True
                return complaint
            unchecked = [k for k in self._values if k not in self._checked or k in suspect]
            comparisons = self._compare(unchecked)
            for label, comparison in comparisons.items():
                if fault := self._mismatch(label, comparison) or self._bad_update(
                    label, comparison
                ):
                    return fault
            if self.scrutiny.test_the_reference and not later:
                self._test_the_reference(comparisons)
        self._has_unjudged_nan |= bool(suspect - comparisons.keys())
        others = (label for label in self._values if label not in comparisons)
        faults = (self._unwritten(label, label in suspect) for label in others)
        return next(filter(None, faults), None)

    def compare_all(self) -> dict[str, Comparison]:
        """Compare every output that the reference covers, even one that the check judges.

        `inspect` uses this to say where the wrong elements lie.
        """
        with np.errstate(all="ignore"):
            return self._compare(list(self._values))

    def _complaint(self) -> str | None:
        tolerance, started = self._check_tolerance(), time.perf_counter()
        try:
            complaint = self._reference.complaint(self._inputs, self._outputs, tolerance)
        except PointAborted:  # The check may have used an unwritten element as an index.
            for label in (label for label, array in self._arrays.items() if array.role == "out"):
                untouched = poison.holds_poison(self._values[label], self._poison(label))
                if self._values[label].itemsize > 1 and untouched.any():
                    return self._describe_unwritten(label, untouched)
            raise
        if not complaint and self.scrutiny.spoiled_outputs and not self._later:
            self._test_the_check(time.perf_counter() - started)
        if complaint and self.scrutiny.chosen_data:
            self._require_accepted_inputs(complaint, tolerance)
        if complaint and (drift := self._check_drift(tolerance)):
            lenient = replace(tolerance, rtol=tolerance.rtol + drift)
            return self._reference.complaint(self._inputs, self._outputs, lenient) and complaint
        return complaint

    def _require_accepted_inputs(self, complaint: str, tolerance: Tolerance) -> None:
        """A check may assert facts about its inputs, which is no verdict on the kernel."""
        if self._reference.rejects_inputs(self._inputs, self._outputs, tolerance):
            raise PointAborted(
                Status.SCRIPT_FAILED, f"The check does not take these inputs: {complaint}"
            )

    def _check_drift(self, tolerance: Tolerance) -> float:
        """The extra relative tolerance that a check gets on data that the runner chose."""
        floats = [values.dtype for values in self._values.values() if is_float(values.dtype)]
        if not (floats and tolerance.rtol and self._inputs):
            return 0.0
        epsilon = max(map(arithmetic_epsilon, floats))
        terms = max(values.size for values in self._inputs.values())
        return self.scrutiny.strictness.drift(epsilon, terms)

    def _test_the_check(self, check_s: float) -> None:
        def passes(label: str, spoiled: Values) -> bool:
            name = self._arrays[label].name
            if name != label:  # The other fields of the struct stay as they are.
                whole = self._outputs[name].copy()
                split_fields(name, whole)[label][...] = spoiled
                spoiled = whole
            outputs = self._outputs | {name: spoiled}
            return not self._reference.complaint(self._inputs, outputs, self._check_tolerance())

        largest_input = max((values.size for values in self._inputs.values()), default=0)
        for label in filter(self._is_worth_checking, sorted(self._checked)):
            values, before = self._values[label], self._before(label)
            versions = weakness.spoiled_versions(values, before, largest_input)
            some = itertools.islice(versions, self.scrutiny.spoiled_outputs)
            self.weakness = self.weakness or weakness.weak_check(
                str(self._spec.check), label, some, partial(passes, label), check_s
            )

    def _is_worth_checking(self, label: str) -> bool:
        """Whether a check must notice a wrong `label`. It may ignore a struct's unused fields."""
        if self._arrays[label].name == label:
            return True
        return bool(self._is_written(label) or not any(map(self._is_written, self._checked)))

    def _is_written(self, label: str) -> bool:
        before = self._before(label)
        return bool((self._values[label] != (0 if before is None else before)).any())

    def _compare(self, labels: list[str]) -> dict[str, Comparison]:
        if not (labels and self._spec.reference):
            return {}
        comparisons = self._expectation.compare({label: self._output(label) for label in labels})
        self._judged |= comparisons.keys()
        for comparison in comparisons.values():
            self.error = comparison.error.worst(self.error)
        return comparisons

    @cached_property
    def _expectation(self) -> Expectation:
        scrutiny = self.scrutiny
        has_rounding = any(
            is_float(values.dtype) and not self._tolerances[label].is_exact
            for label, values in self._values.items()
        )
        expectation = Expectation(
            self._reference,
            self._inputs,
            self._outputs,
            scrutiny.strictness,
            in_double=scrutiny.in_double and has_rounding,
            half_sums=None if (half := self._workload.half_type) is None else (half, self._flops()),
        )
        if scrutiny.as_written_first:
            _ = expectation.as_written
        return expectation

    def _flops(self) -> float:
        """The FLOPs of one launch, or 0 if they are not known before the counting build runs."""
        return 0.0 if self._spec.counting else declared_work(self._workload, {}).flops or 0.0

    def _test_the_reference(self, comparisons: dict[str, Comparison]) -> None:
        for label, comparison in comparisons.items():
            self.weakness = self.weakness or weakness.weak_reference(
                label, self._output(label), comparison, self._expectation
            )

    def _mismatch(self, label: str, comparison: Comparison) -> str | None:
        wrong, actual = comparison.suspects, self._values[label]
        if not wrong.size:
            return None
        first, worst = int(wrong[0]), comparison.worst()
        sentences = [self._describe_wrong(label, comparison, wrong)]
        if worst == first:
            sentences.append("That is also the worst.")
        else:
            sentences.append(f"The worst is {self._describe_element(label, comparison, worst)}.")
        if self._arrays[label].role == "out" and self._was_not_written(label, comparison, first):
            sentences.append(f"It was {_UNWRITTEN}.")
        elif misfit := weakness.describe_misfit(label, actual, comparison, self._expectation):
            sentences.append(misfit)
        elif passing := self._passing_tolerances(label, comparison):
            sentences.append(f"The smallest tolerance that would pass is {passing}.")
        return " ".join(sentences)

    def _was_not_written(self, label: str, comparison: Comparison, index: int) -> bool:
        actual, pattern = comparison.actual[[index]], self._poison(label)
        if poison.holds_poison(actual, pattern)[0]:
            return True
        expected = comparison.expected[[index]].astype(actual.dtype)
        return not comparison.is_float and poison.added_to_poison(actual, expected, pattern)[0]

    def _passing_tolerances(self, label: str, comparison: Comparison) -> str:
        """The smallest tolerances that would pass, as text such as `{atol: 0.1} or {rtol: 2}`."""
        declared, dtype = self._declared_tolerance(label), comparison.actual.dtype
        kept = {}
        if isinstance(declared, arguments.Tolerance):
            kept = declared.model_dump(exclude_none=True)
        if kept.get("rtol") != comparison.tolerance.rtol:  # That rtol applies to the floats only.
            kept.pop("rtol", None)
        rtol = kept.get("rtol", resolve_tolerance(None, dtype).rtol)
        smallest = {"atol": comparison.smallest_atol(rtol), "rtol": comparison.smallest_rtol()}
        forms = []
        for name, value in smallest.items():
            if math.isfinite(value):
                rounded_up = float(Context(3, ROUND_CEILING).create_decimal(repr(value)))
                pairs = (f"{key}: {one:g}" for key, one in (kept | {name: rounded_up}).items())
                forms.append(f"{{{', '.join(pairs)}}}")
        where = f" on {self._arrays[label].name}" if forms and len(self._outputs) > 1 else ""
        return " or ".join(forms) + where

    def _bad_update(self, label: str, comparison: Comparison) -> str | None:
        """The update of an `inout` can be smaller than the tolerance, and must still be made."""
        before = self._before(label)
        if before is None or not comparison.is_float:
            return None
        tests = (
            (comparison.missed_updates, UNCHANGED_BY_CHANCE, "are as they were before the launch"),
            (comparison.wrong_updates, OFF_BY_CHANCE, "are off by over half of their update"),
        )
        for find, share, problem in tests:
            found = find(before, comparison.expected)
            if found.size > share * before.size:  # In float, a tiny update may be lost.
                found = find(before, self._expectation.as_written[label])
            if found.size > share * before.size:
                return f"{self._describe_wrong(label, comparison, found)} They {problem}."
        return None

    def _describe_wrong(self, label: str, comparison: Comparison, wrong: Values) -> str:
        return (
            f"{wrong.size:,} of {comparison.actual.size:,} elements of {label} are wrong. "
            f"The first is {self._describe_element(label, comparison, int(wrong[0]))}."
        )

    def _describe_element(self, label: str, comparison: Comparison, index: int) -> str:
        name = element_name(label, np.unravel_index(index, self._values[label].shape))
        expected = comparison.expected[index].astype(comparison.actual.dtype)
        return f"{name} = {comparison.actual[index]!s}, expected {expected!s}"

    def _unwritten(self, label: str, holds_nan: bool) -> str | None:
        """Look for poison in an output that no reference has judged."""
        values, array = self._values[label], self._arrays[label]
        integer = not is_float(values.dtype)
        if array.role != "out" or not (integer or holds_nan):
            return None
        if integer and not self._later:
            self._first_integers[label] = values.copy()
            return None
        untouched = poison.holds_poison(values, self._poison(label))
        if integer and not (untouched.all() and values.nbytes > 8):
            first = self._first_integers.get(label, values)
            patterns = poison.poison_of(array, later=False), poison.poison_of(array, later=True)
            untouched = poison.follows_poison(first, values, *patterns)
        return self._describe_unwritten(label, untouched) if untouched.any() else None

    def _describe_unwritten(self, label: str, untouched: Values) -> str:
        start = element_name(label, np.unravel_index(untouched.argmax(), untouched.shape))
        return (
            f"{np.count_nonzero(untouched):,} of {untouched.size:,} elements of {label}, "
            f"from {start}, were {_UNWRITTEN}."
        )

    def _holds_nan(self, label: str, with_nans: set[str]) -> bool:
        values, array = self._values[label], self._arrays[label]
        searched = array.type.dtype in ("f4", "f8")  # The device looks at whole words.
        if not is_float(values.dtype) or (searched and array.name not in with_nans):
            return False
        return bool(np.isnan(values.max()))

    def _output(self, label: str) -> Output:
        return Output(self._values[label], self._tolerances[label], self._poison(label))

    def _declared_tolerance(self, label: str) -> float | arguments.Tolerance | None:
        own = self._own_tolerance(label)
        return self._spec.tolerance if own is None else own

    def _own_tolerance(self, label: str) -> float | arguments.Tolerance | None:
        argument = self._spec.args.get(self._arrays[label].name)  # The counter has no entry.
        return argument.tolerance if argument else None

    def _resolve_tolerance(self, label: str) -> Tolerance:
        sharing = self._values
        if self._own_tolerance(label) is not None:
            sharing = split_fields(label, self._outputs[self._arrays[label].name])
        beside_floats = any(is_float(values.dtype) for values in sharing.values())
        declared, dtype = self._declared_tolerance(label), self._values[label].dtype
        if is_float(dtype) and (half := self._workload.half_type) is not None:
            return tolerance_in_half(declared, half)
        # If the output can be a float at other points, the relative tolerance is meant for those.
        return resolve_tolerance(
            declared, dtype, beside_floats or label in self._reference.wrapping
        )

    def _check_tolerance(self) -> Tolerance:
        """The tolerance to pass to a check: the widest `rtol` and `atol` of all the outputs."""
        every = [self._tolerances[label] for label in self._values]
        rtol = max((one.rtol for one in every), default=0.0)
        return Tolerance(rtol, max((one.atol or 0.0 for one in every), default=0.0), rtol)

    def _before(self, label: str) -> Values | None:
        """An `inout` as it was before the launch."""
        name = self._arrays[label].name
        return split_fields(name, self._inputs[name])[label] if name in self._inputs else None

    def _poison(self, label: str) -> int:
        return poison.poison_of(self._arrays[label], self._later)
