"""A point's input data, from each argument's `init`."""

from typing import Any

import numpy as np

from runner.errors import UserError
from runner.manifest import scripts
from runner.manifest.cltypes import cltype, labelled, leaves
from runner.measure.arguments import Array, Scalar
from runner.measure.case import Case
from runner.measure.failure import skip
from runner.measure.storage import Storage
from runner.opencl.queue import Bytes


def offered_names(case: Case, seed: int) -> dict[str, Any]:
    """What the manifest's Python may ask for by name, besides the buffers."""
    scalars = {a.name: a.value for a in case.arguments if isinstance(a, Scalar)}
    own = {"seed": seed, "dtype": cltype("real", case.choice.point.dtype).dtype}
    return own | case.choice.names | scalars


def make_inputs(case: Case, storage: Storage, seed: int) -> dict[str, Bytes]:
    """The bytes of each `in` and `inout`, and of each `scratch` that has an `init`."""
    pinned = case.choice.point.host_memory == "pinned"
    wanted = [array for array in case.arrays if array.is_input or array.init]
    inputs: dict[str, Bytes] = {}
    shared: dict[str, dict[str, Any]] = {}  # of functions that make several arrays in one call
    # Functions come last and in order, so that each can read the arrays made before it.
    for array in sorted(wanted, key=lambda array: ".py:" in str(array.init)):
        if not isinstance(array.init, str) and not array.type.members:
            inputs[array.name] = storage.pool.window(array, array.init, pinned)
            continue
        memory = storage.host("input", array.position, array.nbytes, pinned)
        memory.fill(0)
        if not isinstance(array.init, str):
            storage.pool.fill_fields(array, array.init, memory)
        elif array.init != "zeros":
            made = {
                other.name: other.view(inputs[other.name])
                for other in wanted
                if other.name in inputs
            }
            produced = shared.get(array.init) or _produce(
                array, array.init, case, seed, read_only(made)
            )
            if isinstance(produced, dict) and array.name in produced:
                shared[array.init], produced = produced, produced[array.name]
            _store(array, produced, memory)
        inputs[array.name] = memory
    return inputs


def read_only(arrays: dict[str, Any]) -> dict[str, Any]:
    for array in arrays.values():
        array.flags.writeable = False
    return arrays


def _produce(array: Array, init: str, case: Case, seed: int, made: dict[str, Any]) -> Any:
    folder = case.choice.variant.sources.folder
    own = {"shape": array.shape, "rng": np.random.default_rng([seed, array.position])}
    try:
        if init.endswith(".npy"):
            return np.load(folder / init, mmap_mode="r")
        return scripts.call(init, folder, own | offered_names(case, seed) | made)
    except (UserError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise scripts.explain(f"args.{array.name}.init ({init})", error) from None


def _store(array: Array, produced: Any, memory: Bytes) -> None:
    what = f"args.{array.name}.init ({array.init})"
    given = labelled(array.name, produced)
    for label, target in leaves(array.name, array.view(memory)).items():
        if label not in given:
            raise UserError(f"{what} gives {', '.join(given)}, and nothing for {label}.")
        values = given[label]
        flat = 1 in (values.ndim, target.ndim) and values.size == target.size
        if values.shape != target.shape and not flat:
            problem = f"{what} has shape {values.shape}; this size needs {target.shape}."
            raise skip(problem) if str(array.init).endswith(".npy") else UserError(problem)
        if values.dtype.kind not in "biuf":
            raise UserError(f"{what} holds {values.dtype}, not numbers.")
        with np.errstate(all="ignore"):
            target[...] = values.reshape(target.shape)
        if target.dtype.kind != "f" and not np.array_equal(target, values.reshape(target.shape)):
            raise UserError(f"{what} holds values that do not fit {target.dtype}.")
