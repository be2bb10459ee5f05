"""A point's input data, from each argument's `init`."""

from typing import Any

import numpy as np

from runner.errors import UserError
from runner.manifest import scripts
from runner.measure.case import Array, Case, Scalar
from runner.measure.failure import skip
from runner.measure.storage import Storage
from runner.opencl.queue import Bytes


def offered_names(case: Case, seed: int) -> dict[str, Any]:
    """What the manifest's Python may ask for by name, besides the buffers."""
    scalars = {
        argument.name: _python_value(argument)
        for argument in case.arguments
        if isinstance(argument, Scalar)
    }
    return (
        {"seed": seed, "dtype": np.dtype(_REAL[case.choice.point.dtype])}
        | case.choice.names
        | scalars
    )


_REAL = {"float": np.float32, "double": np.float64}


def _python_value(scalar: Scalar) -> Any:
    """The value that the kernel gets: 0.1 as a float is not 0.1 as a double."""
    packed = scalar.packed()
    return packed[0].item() if scalar.type.width == 1 else packed[: scalar.type.width]


def make_inputs(case: Case, storage: Storage, seed: int) -> dict[str, Bytes]:
    """The bytes of each `in` and `inout`, and of each `scratch` that has an `init`."""
    pinned = case.choice.point.host_memory == "pinned"
    wanted = [array for array in case.arrays if array.is_input or array.init]
    inputs: dict[str, Bytes] = {}
    # Functions come last and in order, so that each can read the arrays made before it.
    for array in sorted(wanted, key=lambda array: ".py:" in str(array.init)):
        if not isinstance(array.init, str):
            inputs[array.name] = storage.pool.window(array, array.init, pinned)
            continue
        memory = storage.host("input", array.position, array.nbytes, pinned)
        memory.fill(0)
        if array.init != "zeros":
            made = {
                other.name: other.view(inputs[other.name])
                for other in wanted
                if other.name in inputs
            }
            _store(array, _produce(array, array.init, case, seed, read_only(made)), memory)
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
    except Exception as error:
        raise scripts.explain(f"args.{array.name}.init ({init})", error) from None


def _store(array: Array, produced: Any, memory: Bytes) -> None:
    target, values = array.view(memory), np.asarray(produced)
    what = f"args.{array.name}.init ({array.init})"
    flat = 1 in (values.ndim, target.ndim) and values.size == target.size
    if values.shape != target.shape and not flat:
        problem = f"{what} has shape {values.shape}; this size needs {target.shape}."
        raise skip(problem) if str(array.init).endswith(".npy") else UserError(problem)
    if values.dtype.kind not in "biuf":
        raise UserError(f"{what} holds {values.dtype}, not numbers.")
    with np.errstate(all="ignore"):
        target[...] = values.reshape(target.shape)
    if target.dtype.kind != "f" and not np.array_equal(target, values.reshape(target.shape)):
        raise UserError(f"{what} holds values that do not fit {array.type.name}.")
