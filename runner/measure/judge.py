"""Judge downloaded outputs against the manifest's reference or check.

A struct is judged field by field, so everything here is keyed by label: `y`, or `bodies.mass`.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.manifest.cltypes import leaves
from runner.measure import agreement
from runner.measure.agreement import Mismatch
from runner.measure.arguments import Array
from runner.measure.reference import Arrays, Reference
from runner.measure.workspace import Workspace, poison_of

LONG_SUM = 1000  # inputs for each output, from which cancellation is allowed for

_UNWRITTEN = "never written, or added into. If the kernel does that on purpose, use role inout"


class Judge:
    def __init__(self, workspace: Workspace, reference: Reference) -> None:
        self._reference = reference
        self._spec = workspace.case.choice.variant.spec
        # Views, which every download refreshes.
        self._inputs, self._outputs = workspace.inputs(), workspace.outputs()
        self._values: Arrays = {}
        self._arrays: dict[str, Array] = {}
        for array in (array for array in workspace.case.arrays if array.is_output):
            own = leaves(array.name, self._outputs[array.name])
            self._values |= own
            self._arrays |= dict.fromkeys(own, array)
        self._expected: Arrays | None = None
        self._later = False
        self._suspects: dict[str, NDArray[np.bool_]] = {}

    @property
    def covers_every_output(self) -> bool:
        judged = self._values if self._spec.check else self._expected or {}
        return bool(self._values) and judged.keys() == self._values.keys()

    def fault(self, may_hold_poison: set[str], later: bool) -> str | None:
        """What is wrong with the outputs as last downloaded, of the first launch or a later one."""
        self._later = later
        if check := self._spec.check:
            tolerance = max(map(self._tolerance, self._values), default=0.0)
            complaint = self._reference.complaint(check, self._inputs, self._outputs, tolerance)
            return complaint or next(self._unwritten(list(self._values), may_hold_poison), None)
        if self._expected is None:
            self._expected = self._reference.expected(self._inputs, self._outputs)
        for label, expected in self._expected.items():
            if found := self._mismatch(label, expected):
                return self._describe(label, expected, found)
        unjudged = [label for label in self._values if label not in self._expected]
        return next(self._unwritten(unjudged, may_hold_poison), None)

    def _tolerance(self, label: str) -> float:
        declared = self._spec.tolerance
        return (
            agreement.default_tolerance(self._values[label].dtype) if declared is None else declared
        )

    def _poison(self, label: str) -> int:
        return poison_of(self._arrays[label], self._later)

    def _mismatch(self, label: str, expected: NDArray[Any]) -> Mismatch | None:
        """Compare; before refusing a float, rule out rounding in the reference and in long sums."""
        actual, tolerance, poison = self._values[label], self._tolerance(label), self._poison(label)
        found = agreement.mismatch(actual, expected, tolerance, poison)
        if not found or actual.dtype.kind != "f" or not tolerance:
            return found
        floats = {name: values for name, values in self._inputs.items() if values.dtype.kind == "f"}
        terms = max((values.size for values in floats.values()), default=0)

        def in_double(change: Callable[[NDArray[Any]], NDArray[Any]]) -> NDArray[Any]:
            wide = {name: change(values.astype(np.float64)) for name, values in floats.items()}
            return self._reference.expected(self._inputs | wide, self._outputs)[label]

        try:
            precise, slack = in_double(np.asarray), None
            if self._spec.tolerance is None and terms >= LONG_SUM * actual.size:
                # Terms that cancel leave a sum far smaller than its rounding is. On their
                # magnitudes, the reference gives the scale of that rounding.
                scale = np.nan_to_num(np.abs(in_double(np.abs)), posinf=0)
                slack = np.finfo(actual.dtype).eps * scale
        except Exception:  # This reference holds only for the kernel's own types.
            return found
        return agreement.mismatch(actual, precise, tolerance, poison, slack) and found

    def _describe(self, label: str, expected: NDArray[Any], found: Mismatch) -> str:
        actual = self._values[label]
        index = np.unravel_index(found.first, actual.shape)
        text = (
            f"{found.count:,} of {actual.size:,} elements of {label} are wrong. The first is "
            f"{_element(label, index)} = {actual[index]!s}, expected {expected[index]!s}."
        )
        poisoned = agreement.holds_poison(np.array([actual[index]]), self._poison(label))[0]
        return (
            f"{text} It was {_UNWRITTEN}."
            if self._arrays[label].role == "out" and poisoned
            else text
        )

    def _unwritten(self, labels: list[str], may_hold_poison: set[str]) -> Iterator[str]:
        for label in (label for label in labels if self._arrays[label].role == "out"):
            values = self._values[label]
            integer = values.dtype.kind != "f"
            # The device's search is for whole words of a plain float buffer.
            if self._arrays[label].type.dtype in ("f4", "f8") and label not in may_hold_poison:
                continue
            untouched = agreement.holds_poison(values, self._poison(label))
            if integer and not self._later:
                self._suspects[label] = untouched
                continue
            if integer and not (untouched.all() and values.nbytes > 8):
                untouched &= self._suspects.get(label, False)
            if count := np.count_nonzero(untouched):
                first = _element(label, np.unravel_index(untouched.argmax(), values.shape))
                share = f"{count:,} of {values.size:,} elements of {label}"
                yield f"{share}, from {first}, were {_UNWRITTEN}."


def _element(label: str, index: tuple[Any, ...]) -> str:
    return f"{label}[{', '.join(map(str, index))}]"
