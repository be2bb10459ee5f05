"""Judge downloaded outputs against the manifest's reference or check."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.measure import agreement
from runner.measure.agreement import Mismatch
from runner.measure.case import Array
from runner.measure.reference import Arrays, Reference
from runner.measure.workspace import Workspace, poison_of

LONG_SUM = 1000  # inputs for each output, from which cancellation is allowed for

_UNWRITTEN = "never written, or added into. If the kernel does that on purpose, use role inout"


class Judge:
    def __init__(self, workspace: Workspace, reference: Reference) -> None:
        self._workspace = workspace
        self._reference = reference
        self._spec = workspace.case.choice.variant.spec
        self._arrays = {array.name: array for array in workspace.case.arrays if array.is_output}
        self._expected: Arrays | None = None
        self._later = False
        self._suspects: dict[str, NDArray[np.bool_]] = {}

    @property
    def covers_every_output(self) -> bool:
        judged = self._arrays if self._spec.check else self._expected or {}
        return bool(self._arrays) and judged.keys() == self._arrays.keys()

    def fault(self, may_hold_poison: set[str], later: bool) -> str | None:
        """What is wrong with the outputs as last downloaded, of the first launch or a later one."""
        self._later = later
        inputs, outputs = self._workspace.inputs(), self._workspace.outputs()
        if self._spec.check:
            tolerances = [self._tolerance(array) for array in self._arrays.values()]
            complaint = self._reference.complaint(
                self._spec.check, inputs, outputs, max(tolerances, default=0.0)
            )
            return complaint or next(self._unwritten(outputs, may_hold_poison), None)
        if self._expected is None:
            self._expected = self._reference.expected(inputs, outputs)
        for name, expected in self._expected.items():
            if found := self._mismatch(self._arrays[name], inputs, outputs, expected):
                return self._describe(self._arrays[name], outputs[name], expected, found)
        unjudged = {name: outputs[name] for name in outputs if name not in self._expected}
        return next(self._unwritten(unjudged, may_hold_poison), None)

    def _tolerance(self, array: Array) -> float:
        declared = self._spec.tolerance
        return agreement.default_tolerance(array.type.dtype) if declared is None else declared

    def _mismatch(
        self, array: Array, inputs: Arrays, outputs: Arrays, expected: NDArray[Any]
    ) -> Mismatch | None:
        """Compare; before refusing a float, rule out rounding in the reference and in long sums."""
        actual, tolerance = outputs[array.name], self._tolerance(array)
        poison = poison_of(array, self._later)
        found = agreement.mismatch(actual, expected, tolerance, poison)
        if not found or actual.dtype.kind != "f" or not tolerance:
            return found
        floats = {name: values for name, values in inputs.items() if values.dtype.kind == "f"}
        wide = {name: values.astype(np.float64) for name, values in floats.items()}
        terms = max((values.size for values in floats.values()), default=0)
        try:
            precise = self._reference.expected(inputs | wide, outputs)[array.name]
            slack = None
            if self._spec.tolerance is None and terms >= LONG_SUM * actual.size:
                # Terms that cancel leave a sum far smaller than its rounding is. On their
                # magnitudes, the reference gives the scale of that rounding.
                magnitudes = {name: np.abs(values) for name, values in wide.items()}
                scale = self._reference.expected(inputs | magnitudes, outputs)[array.name]
                slack = np.finfo(actual.dtype).eps * np.nan_to_num(np.abs(scale), posinf=0)
        except Exception:  # This reference holds only for the kernel's own types.
            return found
        return agreement.mismatch(actual, precise, tolerance, poison, slack) and found

    def _describe(
        self, array: Array, actual: NDArray[Any], expected: NDArray[Any], found: Mismatch
    ) -> str:
        index = np.unravel_index(found.first, actual.shape)
        text = (
            f"{found.count:,} of {actual.size:,} elements of {array.name} are wrong. The first is "
            f"{_element(array, index)} = {actual[index]!s}, expected {expected[index]!s}."
        )
        poisoned = agreement.holds_poison(np.array([actual[index]]), poison_of(array, self._later))
        return f"{text} It was {_UNWRITTEN}." if array.role == "out" and poisoned[0] else text

    def _unwritten(self, outputs: Arrays, may_hold_poison: set[str]) -> Iterator[str]:
        for name, values in outputs.items():
            array, integer = self._arrays[name], values.dtype.kind != "f"
            if array.role != "out" or not (
                integer or name in may_hold_poison or values.itemsize < 4
            ):
                continue
            untouched = agreement.holds_poison(values, poison_of(array, self._later))
            if integer and not self._later:
                if untouched.any():
                    self._suspects[name] = untouched
                continue
            if integer:
                untouched &= self._suspects.get(name, False) | untouched.all() & (values.nbytes > 8)
            if count := np.count_nonzero(untouched):
                first = _element(array, np.unravel_index(untouched.argmax(), values.shape))
                share = f"{count:,} of {values.size:,} elements of {name}"
                yield f"{share}, from {first}, were {_UNWRITTEN}."


def _element(array: Array, index: tuple[Any, ...]) -> str:
    return f"{array.name}[{', '.join(map(str, index))}]"
