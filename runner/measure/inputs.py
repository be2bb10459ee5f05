"""Make a point's input data on the host, from each argument's `init`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from runner.backends.base import Bytes
from runner.errors import UserError
from runner.manifest import formula
from runner.manifest.arguments import Distribution
from runner.manifest.code import scripts
from runner.manifest.data.dims import image_channels
from runner.manifest.data.files import is_data_file, read_array, read_csr
from runner.manifest.types import (
    ElementType,
    as_pairs,
    element_type,
    is_float,
    is_number,
    split_fields,
    split_user_fields,
)
from runner.measure.buffer_cache import BLOCK, BufferCache, RandomPool
from runner.workload.arguments import Array, Scalar
from runner.workload.distributions import PointDistribution, default_distribution, draw
from runner.workload.outcome import Announce, skip, unannounced, user_code
from runner.workload.workload import Workload

# A source of random data. It takes an array, a distribution and whether the memory must be pinned,
# and returns the array's bytes.
Window = Callable[[Array, Distribution, bool], Bytes]

# An argument's position selects its random data. The fields of a struct get positions this far
# apart, which is more than a kernel is likely to have arguments.
_FIELD_POSITIONS = 37


def offered_names(workload: Workload, seed: int) -> dict[str, Any]:
    """Return the values, other than arrays, that a user's Python function can take by name."""
    scalars = {a.name: a.value for a in workload.arguments if isinstance(a, Scalar)}
    basics = {"seed": seed, "dtype": element_type("real", workload.resolved.point.dtype).dtype}
    return basics | workload.resolved.names | scalars


def make_inputs(
    workload: Workload,
    buffer_cache: BufferCache,
    seed: int,
    announce: Announce = unannounced,
    window: Window | None = None,
    purpose: str = "input",
) -> dict[str, Bytes]:
    """Return the initial bytes of each `in` and `inout`, and of each `scratch` with an `init`.

    `window` replaces the worker's pool as the source of random data. `purpose` selects the host
    memory in `buffer_cache`, so a second set of inputs needs another purpose, or it would overwrite
    the first set.
    """
    window = window or partial(random_bytes, buffer_cache.pool)
    pinned = workload.resolved.point.host_memory == "pinned"
    wanted = [array for array in workload.arrays if array.is_input or array.init]
    inputs: dict[str, Bytes] = {}
    # An `init` function or a CSR matrix gives several arrays in a dict. This keeps that dict, so
    # that it is made only once.
    shared: dict[str, dict[str, Any]] = {}
    # Arrays from functions are made last, in the manifest's order, so that each function can read
    # the arrays made before it.
    for array in sorted(wanted, key=lambda array: scripts.is_function(array.init)):
        if not isinstance(array.init, str | PointDistribution) and not array.type.members:
            inputs[array.name] = window(array, distribution_of(array), pinned)
            continue
        memory = buffer_cache.host(purpose, array.position, array.nbytes, pinned)
        memory.fill(0)
        if isinstance(array.init, PointDistribution) and not array.type.members:
            memory[...] = window(array, array.init, False)
        elif not isinstance(array.init, str):
            _fill_fields(array, window, memory)
        elif array.init != "zeros":
            made = {one.name: one.view(inputs[one.name]) for one in wanted if one.name in inputs}
            announce("init", array.init)
            with user_code(f"args.{array.name}.init ({array.init})"):
                produced: Any = shared.get(array.init)
                if not produced or (is_data_file(array.init) and array.name not in produced):
                    produced = _produce(array, array.init, workload, seed, read_only(made))
                if isinstance(produced, dict) and array.name in produced:
                    shared[array.init], produced = produced, produced[array.name]
                _store(array, produced, memory)
        inputs[array.name] = memory
    return inputs


def random_bytes(
    pool: RandomPool, array: Array, distribution: Distribution, pinned: bool, shift: int = 0
) -> Bytes:
    """Return random bytes for `array`. Another `shift` gives other data from the same pool.

    The pool keeps a stream for each distribution that it has served. Bounds that are formulas can
    differ at every size, so such data takes only the pool's seed, and is not kept.
    """
    if not isinstance(array.init, PointDistribution):
        return pool.window(array, distribution, pinned, shift)
    generator = np.random.default_rng([pool.seed, array.position, shift])
    memory = np.empty(array.nbytes, np.uint8)
    values = memory.view(array.type.dtype)
    for start in range(0, values.size, BLOCK):
        block = values[start : start + BLOCK]
        block[...] = draw(generator, distribution, values.dtype, block.size)
    return memory


def distribution_of(array: Array) -> Distribution:
    if isinstance(array.init, Distribution):
        return array.init
    return default_distribution(array.type.dtype)


def _fill_fields(array: Array, window: Window, memory: Bytes) -> None:
    """Fill each field of an array of structs with different random data."""
    for index, (label, field) in enumerate(split_fields(array.name, array.view(memory)).items()):
        position = array.position + _FIELD_POSITIONS * (index + 1)
        kind = ElementType(label, field.dtype)
        part = Array(label, position, kind, field.shape, "in", array.init)
        field[...] = part.view(window(part, distribution_of(part), False))


def read_only(arrays: dict[str, Any]) -> dict[str, Any]:
    """Mark these arrays as read-only, so that a user's Python cannot change them by accident."""
    for array in arrays.values():
        array.flags.writeable = False
    return arrays


def _produce(array: Array, init: str, workload: Workload, seed: int, made: dict[str, Any]) -> Any:
    """Read the data file or call the function that `init` names.

    `made` has the earlier arrays.
    """
    folder = workload.resolved.variant.sources.folder
    extras = {"shape": array.python_shape, "rng": np.random.default_rng([seed, array.position])}
    spec = workload.resolved.variant.spec
    if (values := spec.csr_values(array.name)) and (csr := spec.args[values].csr):
        matrix = read_csr(folder / init, values)
        wanted = tuple(formula.integer(side, workload.resolved.names) for side in csr.shape)
        if matrix.shape != wanted:
            raise skip(f"The matrix in {init} has shape {matrix.shape}; this size needs {wanted}.")
        return matrix.arrays(values, csr.row_starts, csr.columns)
    if is_data_file(init):
        declared = spec.args[array.name].shape or ()
        return read_array(folder / init, array.name, image_channels(declared, array.type))
    return scripts.call(init, folder, extras | offered_names(workload, seed) | made)


def _store(array: Array, produced: Any, memory: Bytes) -> None:
    """Copy what an `init` produced into `memory`, and refuse a wrong shape or type."""
    what = f"args.{array.name}.init ({array.init})"
    given = split_user_fields(array.name, produced)
    for label, target in split_fields(array.name, array.view(memory)).items():
        if label not in given:
            raise UserError(f"{what} gives {', '.join(given)}, and nothing for {label}.")
        values = as_pairs(what, given[label], target)
        flat = 1 in (values.ndim, target.ndim) and values.size == target.size
        if values.shape != target.shape and not flat:
            problem = f"{what} has shape {values.shape}; this size needs {target.shape}."
            raise skip(problem) if is_data_file(array.init) else UserError(problem)
        if not is_number(values.dtype):
            raise UserError(f"{what} holds {values.dtype}, not numbers.")
        target[...] = values.reshape(target.shape)
        if not is_float(target.dtype) and not np.array_equal(target, values.reshape(target.shape)):
            problem = f"{what} holds values that do not fit {target.dtype}."
            raise skip(problem) if array.type.is_generic else UserError(problem)
        is_half = array.type.is_generic and target.dtype == "f2"
        if is_half and np.isinf(target).sum() > np.isinf(values).sum():
            raise skip(f"{what} holds values over 65,504, which do not fit a half.")
