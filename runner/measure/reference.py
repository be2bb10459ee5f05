"""The manifest's reference and check, run on the host."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.errors import UserError, unknown
from runner.manifest import scripts
from runner.manifest.cltypes import labelled
from runner.measure.case import Case
from runner.measure.inputs import offered_names

Arrays = dict[str, NDArray[Any]]


class Reference:
    def __init__(self, case: Case, seed: int) -> None:
        self._spec = case.choice.variant.spec
        self._folder = case.choice.variant.sources.folder
        self._names = offered_names(case, seed)
        self._kernel = case.choice.point.kernel

    def bound(self, inputs: Arrays) -> Callable[[], Any]:
        """The reference as a call with nothing left to prepare, which gives a dict of outputs."""
        reference, offered = self._spec.reference or {}, self._names | inputs
        if isinstance(reference, str):
            # Copies, since a function may well update its inputs in place.
            copies = {name: values.copy() for name, values in inputs.items()}
            return scripts.bind(reference, self._folder, offered | copies)
        calls = {name: scripts.bind_expression(text, offered) for name, text in reference.items()}
        return lambda: {name: call() for name, call in calls.items()}

    def expected(self, inputs: Arrays, outputs: Arrays) -> Arrays:
        """The reference's values, by label, each in the shape and type of its output."""
        with self.blamed("reference"):
            values = self.bound(inputs)()
            if not isinstance(values, dict):
                raise UserError(
                    f"{self._spec.reference} must return a dict of outputs by name, "
                    f"not {type(values).__name__}."
                )
            given, wanted = (
                {k: v for name in side for k, v in labelled(name, side[name]).items()}
                for side in (values, outputs)
            )
            for label in given.keys() - wanted.keys():
                raise UserError(
                    f"The reference of {self._kernel}: {unknown('output', label, wanted)}"
                )
            return {label: _like(label, given[label], wanted[label]) for label in given}

    def checked(self, outputs: Arrays) -> set[str]:
        """The outputs that the manifest's check takes, and so can judge."""
        check = self._spec.check
        return set(scripts.taken(check, self._folder, outputs)) if check else set()

    def complaint(
        self, check: str, inputs: Arrays, outputs: Arrays, tolerance: float
    ) -> str | None:
        """What `check` finds wrong. It sees an `inout` as NAME after the launch, NAME_in before."""
        before = {f"{name}_in": inputs[name] for name in inputs.keys() & outputs.keys()}
        offered = {"tolerance": tolerance} | self._names | before | inputs | outputs
        with self.blamed("check"):
            try:
                verdict = scripts.call(check, self._folder, offered)
            except AssertionError as error:
                verdict = str(error).strip() or False
        if isinstance(verdict, str):
            return verdict or f"{check} rejected the output."
        if verdict is not None and not isinstance(verdict, bool | np.bool_):
            raise UserError(
                f"{check} must return True, False, None or a message, not {type(verdict).__name__}."
            )
        return None if verdict is None or verdict else f"{check} rejected the output."

    @contextmanager
    def blamed(self, field: str) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except (UserError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            raise scripts.explain(f"The {field} of {self._kernel}", error) from None


def _like(name: str, values: NDArray[Any], output: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind not in "biuf":
        raise UserError(f"The reference for {name} gives {values.dtype}, not real numbers.")
    values = values.astype(output.dtype, copy=False)
    squeezed = values.squeeze().shape, output.squeeze().shape
    if values.size == output.size and (squeezed[0] == squeezed[1] or 1 in map(len, squeezed)):
        return values.reshape(output.shape)
    try:
        return np.broadcast_to(values, output.shape)
    except ValueError:
        raise UserError(
            f"The reference for {name} has shape {values.shape}, and the buffer {output.shape}."
        ) from None
