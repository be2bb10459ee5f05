"""Find out whether a long sum leaves out its first or last term, or has one too many.

One term of a million changes a float sum less than its rounding does, so no bound can show such a
fault on ordinary data. It does show if the first and the last input are the only ones that count.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from runner.backends.base import Bytes
from runner.manifest.types import element_name
from runner.measure.buffers import PointBuffers
from runner.measure.inputs import distribution_of, read_only
from runner.measure.verify.bound import SAMPLE, Values
from runner.measure.verify.expectation import Expectation
from runner.measure.verify.reference import Arrays, Reference
from runner.measure.verify.tolerance import ON_TIMED_DATA
from runner.workload.arguments import Array
from runner.workload.outcome import PointAborted, TimeIsUp, time_limit

LONG = 2**15  # A sum is long if there are this many inputs for each element of the output.
# The other inputs are multiplied by this. They do not become zero, so they still have no ties.
SHRINK = 2.0**-40
# An element is judged only if shrinking the ends too leaves less than this part of it, and if the
# reference gives it this precisely in float. Its true value is then a sum of two terms.
NEGLIGIBLE = 1e-3
GROSS = 0.1  # One of two terms changes a sum by a half, and a norm by 29%.
REFERENCE_LIMIT_S = 30.0


@dataclass(frozen=True)
class EndsTest:
    """Inputs in which only the ends count, and the output elements that show a missing end."""

    inputs: dict[str, Bytes]
    expected: Arrays  # An element that is not judged is NaN.

    def doubt(self, launch: Callable[[dict[str, Bytes]], Arrays]) -> str | None:
        """Run the kernel with `launch`, which returns its outputs. Describe a gross error.

        The runner chose this data, and it is unlike the user's. So an error makes the point
        `unverified`, and not `wrong_output`.
        """
        outputs = launch(self.inputs)
        for name, expected in self.expected.items():
            is_close = np.abs(outputs[name] - expected) <= GROSS * np.abs(expected)
            if (wrong := np.argwhere(np.isfinite(expected) & ~is_close)).size:
                index = tuple(wrong[0])
                return (
                    f"{name} is a sum too long for one wrong term to show. With all inputs near "
                    f"zero but the first and the last, {element_name(name, index)} = "
                    f"{outputs[name][index]:.6g}, expected {expected[index]:.6g}. Check the loop's "
                    "bounds and the sum's starting value, or run `audit`."
                )
        return None


def ends_test(buffers: PointBuffers, reference: Reference) -> EndsTest | None:
    """Return the test for a point whose reference is a long sum, and None for any other."""
    workload = buffers.workload
    outputs = [array for array in workload.arrays if array.role == "out" and _is_float(array)]
    if not (outputs and workload.resolved.variant.spec.reference):
        return None
    least = LONG * min(map(_count, outputs))
    long = [a for a in workload.arrays if _count(a) >= least and _may_be_near_zero(a)]
    if not long:
        return None
    inputs = buffers.timed_inputs | {a.name: buffers.timed_inputs[a.name].copy() for a in long}
    values = {a.name: a.view(inputs[a.name]) for a in workload.arrays if a.is_input}
    ends = {array.name: _largest(values[array.name]) for array in long}
    try:
        with time_limit(REFERENCE_LIMIT_S), np.errstate(all="ignore"):
            for array in long:
                values[array.name] *= SHRINK
            rest = _evaluate(reference, values, buffers)[0]
            for name, end in ends.items():
                values[name].flat[[0, -1]] = end
            exact, in_float = _evaluate(reference, values, buffers)
            expected = {}
            for name in exact.keys() & {array.name for array in outputs}:
                limit = NEGLIGIBLE * np.abs(exact[name])
                judged = (np.abs(rest[name]) < limit) & (
                    np.abs(in_float[name] - exact[name]) < limit
                )
                if judged.any():
                    expected[name] = np.where(judged, exact[name], np.nan)
    except (PointAborted, TimeIsUp):  # The reference was not written for such inputs.
        return None
    return EndsTest(inputs, expected) if expected else None


def _evaluate(reference: Reference, inputs: Arrays, buffers: PointBuffers) -> tuple[Arrays, Arrays]:
    """Return copies of the reference's values in double and in float."""
    views = read_only({name: values.view() for name, values in inputs.items()})
    expectation = Expectation(reference, views, buffers.outputs(), ON_TIMED_DATA, in_double=True)
    exact, in_float = (
        {name: values.astype(np.float64) for name, values in side.items()}
        for side in (expectation.values, expectation.as_written)
    )
    return exact, in_float


def _largest(values: Values) -> float:
    start = values.flat[:SAMPLE]
    return float(start[np.abs(start).argmax()])


def _count(array: Array) -> int:
    return array.nbytes // array.type.dtype.itemsize


def _is_float(array: Array) -> bool:
    return array.type.dtype.str[1:] in ("f4", "f8") and not array.image


def _may_be_near_zero(array: Array) -> bool:
    """Whether this is a float input whose `init` allows values near zero."""
    if array.role != "in" or not _is_float(array) or isinstance(array.init, str):
        return False
    distribution = distribution_of(array)
    if distribution.normal:
        mean, deviation = distribution.normal
        return abs(mean) <= deviation
    return bool(distribution.uniform and distribution.uniform[0] <= 0 <= distribution.uniform[1])
