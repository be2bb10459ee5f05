"""Call the manifest's `reference` and `check` on the host."""

import ast
import functools
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from runner.errors import UserError, unknown
from runner.manifest.code import scripts
from runner.manifest.types import (
    as_pairs,
    is_float,
    is_number,
    split_user_fields,
    with_bfloat16_as_float,
)
from runner.measure.inputs import offered_names
from runner.measure.verify.tolerance import Tolerance
from runner.workload.outcome import Announce, PointAborted, unannounced, user_code
from runner.workload.workload import Workload

Arrays = dict[str, NDArray[Any]]


class Reference:
    """Calls the manifest's `reference` and `check` for one point and one seed.

    An error in either one ends the point with the status `script_failed`.
    """

    def __init__(self, workload: Workload, seed: int, announce: Announce = unannounced) -> None:
        self._spec = workload.resolved.variant.spec
        self._folder = workload.resolved.variant.sources.folder
        self._kernel = workload.resolved.point.kernel
        # These outputs have an integer type that `dtype` or a param chose. They wrap around.
        self.wrapping = {
            a.name for a in workload.arrays if a.is_output and a.type.is_generic_integer
        }
        self.announce = announce
        self.names = offered_names(workload, seed)

    def bound(self, inputs: Mapping[str, Any], may_overwrite: bool = False) -> Callable[[], Any]:
        """Bind the reference to its inputs. The call that is returned gives a dict of outputs."""
        reference, offered = self._spec.reference or {}, self._offered(inputs)
        if isinstance(reference, str):
            # Copies, since a function may well update its inputs in place.
            arrays = [] if may_overwrite else self.read_by_reference(inputs)
            copies = {n: offered[n].copy() for n in arrays if isinstance(offered[n], np.ndarray)}
            return scripts.bind(reference, self._folder, offered | copies)
        calls = {name: scripts.bind_expression(text, offered) for name, text in reference.items()}
        return lambda: {name: call() for name, call in calls.items()}

    def expected(self, inputs: Mapping[str, Any], outputs: Arrays) -> Arrays:
        """The reference's values by label, each in the shape of its output and in its own type."""
        with self.running("reference"):
            values = self._evaluate(inputs)
            if not isinstance(values, dict):
                raise UserError(
                    f"{self._spec.reference} must return a dict of outputs by name, "
                    f"not {type(values).__name__}."
                )
            given, wanted = (
                {k: v for name in side for k, v in split_user_fields(name, side[name]).items()}
                for side in (values, outputs)
            )
            for label in given.keys() - wanted.keys():
                raise UserError(
                    f"The reference of {self._kernel}: {unknown('output', label, wanted)}"
                )
            for label in given.keys() & self.wrapping:
                given[label] = _wrapped(given[label], wanted[label].dtype)
            return {label: _shaped_like(label, given[label], wanted[label]) for label in given}

    def _evaluate(self, inputs: Mapping[str, Any]) -> Any:
        reference = self._spec.reference or {}
        if isinstance(reference, str):
            return self.bound(inputs)()
        values, offered = {}, self._offered(inputs)
        for name, text in reference.items():
            with user_code(f"The reference of {self._kernel}, `{name}: {text}`,"):
                values[name] = scripts.bind_expression(text, offered)()
        return values

    def _offered(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        return self.names | {name: with_bfloat16_as_float(one) for name, one in arrays.items()}

    def read_by_reference(self, names: Iterable[str]) -> list[str]:
        """Those of `names` that the reference's expressions use, or that its function takes."""
        reference = self._spec.reference or {}
        if isinstance(reference, str):
            with self.running("reference"):
                return scripts.accepted_names(reference, self._folder, list(names))
        used = set().union(*map(_names_in, reference.values()))
        return [name for name in names if name in used]

    def read_by_check(self, names: Iterable[str]) -> list[str]:
        """Those of `names` that the check takes. It can judge only the outputs among them."""
        if not self._spec.check:
            return []
        with self.running("check"):
            return scripts.accepted_names(self._spec.check, self._folder, list(names))

    def ignores(self, inputs: Arrays) -> bool:
        """Whether the expected answer is the same for any data, as one from a file is."""
        names = ["seed", *inputs, *(f"{name}_in" for name in inputs)]
        return not (self.read_by_reference(names) or self.read_by_check(names))

    def complaint(self, inputs: Arrays, outputs: Arrays, tolerance: Tolerance) -> str | None:
        """What the check finds wrong. It gets an `inout`'s earlier value as NAME_in."""
        check = str(self._spec.check)
        before = {f"{name}_in": inputs[name] for name in inputs.keys() & outputs.keys()}
        limits = {
            "tolerance": tolerance.rtol,
            "rtol": tolerance.rtol,
            "atol": tolerance.atol or 0.0,
        }
        offered = limits | self._offered(before | inputs | outputs)
        with self.running("check"):
            try:
                verdict = scripts.call(check, self._folder, offered)
            except AssertionError as error:
                verdict = str(error).strip() or False
            if isinstance(verdict, str):
                return verdict or f"{check} rejected the output."
            if verdict is not None and not isinstance(verdict, bool | np.bool_):
                raise UserError(
                    f"{check} must return True, False, None or a message, "
                    f"not {type(verdict).__name__}."
                )
        return None if verdict is None or verdict else f"{check} rejected the output."

    def rejects_inputs(self, inputs: Arrays, outputs: Arrays, tolerance: Tolerance) -> bool:
        """Whether the check complains before it has looked at any output."""
        witness: Any = _Witness()
        try:
            complaint = self.complaint(inputs, dict.fromkeys(outputs, witness), tolerance)
        except PointAborted:
            return False
        return bool(complaint) and not witness.was_used

    def running(self, field: str) -> AbstractContextManager[None]:
        """A context for running the user's `reference` or `check`, whose errors fail the point."""
        target = getattr(self._spec, field)
        self.announce(field, target if isinstance(target, str) else "")
        return user_code(f"The {field} of {self._kernel}")


class _Witness:
    """A dummy that is passed to a check in place of an output. It notes whether it was used."""

    was_used = False

    def _use(self, *_: object) -> NoReturn:
        self.was_used = True
        raise TypeError("this is no array")

    __getattr__ = __eq__ = __ne__ = __bool__ = _use


@functools.cache
def _names_in(expression: str) -> frozenset[str]:
    nodes = ast.walk(ast.parse(expression.strip(), mode="eval"))
    return frozenset(node.id for node in nodes if isinstance(node, ast.Name))


def _wrapped(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Wrap whole numbers into an integer type, as a kernel's arithmetic does.

    NumPy widens some results, such as a sum, and `bincount` gives floats. A float is converted only
    if it is small enough to be exact.
    """
    if is_float(values.dtype) and (np.abs(values) <= 2**53).all() and not (values % 1).any():
        values = values.astype(np.int64)
    return values.astype(dtype, copy=False) if values.dtype.kind in "iu" else values


def _shaped_like(label: str, values: NDArray[Any], output: NDArray[Any]) -> NDArray[Any]:
    values = as_pairs(f"The reference for {label}", values, output)
    if not is_number(values.dtype):
        raise UserError(f"The reference for {label} gives {values.dtype}, not numbers.")
    squeezed = values.squeeze().shape, output.squeeze().shape
    if values.size == output.size and (squeezed[0] == squeezed[1] or 1 in map(len, squeezed)):
        return values.reshape(output.shape)
    try:
        return np.broadcast_to(values, output.shape)
    except ValueError:
        raise UserError(
            f"The reference for {label} has shape {values.shape}, and the buffer {output.shape}."
        ) from None
