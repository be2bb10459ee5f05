"""The Python API: `run` and `tune` measure, and `load` and `compare` read what was measured."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypedDict, Unpack

import pandas as pd
from numpy.typing import DTypeLike

from runner.api.manifests import dtype_name
from runner.api.session import run_in_child
from runner.api.tables import FilePath, compare, load, tuning_table
from runner.api_process import SweepCall
from runner.errors import UserError
from runner.manifest.spelling import quote

__all__ = ["compare", "load", "run", "tune"]

Kernel = FilePath | Mapping[str, Any]
Names = str | Iterable[str]
Counts = int | str | Iterable[int | str]
Shapes = int | str | Iterable[int | str | Iterable[int]]


class Keys(TypedDict, total=False):
    """The keyword arguments of `run` and `tune`. Each is the config key of the same name."""

    experiment: FilePath | Iterable[FilePath]
    kernel: Kernel | Iterable[Kernel]
    variant: Names
    size: Shapes
    dims: Mapping[str, Counts]
    local_size: Shapes
    params: Mapping[str, float | str | Iterable[float | str]]
    dtype: DTypeLike | Iterable[DTypeLike]
    timing: Names
    iterations: Counts
    warmup: Counts
    cache: Names
    host_memory: Names
    device: Names
    rounds: int
    baseline: str
    seed: Counts
    energy: bool
    timeout: float | str
    budget: float | str | None
    tasks: int | str
    out: FilePath | None
    label: str | None
    tracking: str


def run(
    *overrides: str,
    config_dir: FilePath | None = None,
    progress: bool = True,
    **keys: Unpack[Keys],
) -> pd.DataFrame:
    """Run a sweep, and return its results as `load` does. `attrs["folder"]` is the sweep's folder.

    The keywords are the keys of the command line. These can be swept: kernel, variant, size, dims,
    local_size, params, dtype, seed, timing, iterations, warmup, cache, host_memory and device.
    These hold for the whole sweep: experiment, rounds, baseline, energy, timeout, budget, tasks,
    out, label and tracking.

    A list or a range sweeps its key: `size=[64, 128]` is two sizes, and `params={"TILE": [8, 16]}`
    two tiles. A tuple of integers is one shape: `size=(64, 128)` is 64x128. Strings are read as on
    the command line, and so are `overrides` such as "tracking.uri=...".

    `kernel` is a built-in kernel's name, a manifest's path, or a manifest as a dict. In a dict,
    `code` is the source text, an `init` can be a NumPy array, and `reference`, `check` and `init`
    can be functions, which get their arguments by name.

    Progress shows in a terminal and in a notebook, unless `progress` is False. A point that fails
    becomes a row with its status and reason. Bad input raises UserError.
    """
    return load(run_in_child(*_call(overrides, dict(keys), config_dir, is_search=False), progress))


def tune(
    *overrides: str,
    trials: int | str | None = None,
    objective: str | None = None,
    config_dir: FilePath | None = None,
    progress: bool = True,
    **keys: Unpack[Keys],
) -> pd.DataFrame:
    """Search for a kernel's best params and work-group, as the verb `tune` does.

    `trials` limits the points that are tried for each problem, and `objective` is "time" or
    "energy". The other arguments are those of `run`.

    The table has one row for each leader of each problem, and the winner has `rank` 1. `overrides`
    selects the point. `low` to `high` is the range of its rounds, and `gain` is the default's time
    or energy divided by this point's. If the search did not begin with the default, its first
    point takes that place. `load(table.attrs["folder"])` gives all trials.
    """
    given = {**keys, "trials": trials, "objective": objective}
    return tuning_table(
        run_in_child(*_call(overrides, given, config_dir, is_search=True), progress)
    )


def _call(
    overrides: tuple[str, ...], keys: dict[str, Any], config_dir: FilePath | None, is_search: bool
) -> tuple[SweepCall, list[str | Mapping[str, Any]]]:
    """Write a call's arguments as overrides. A `kernel` axis with a dict is returned separately."""
    for word in overrides:
        if not isinstance(word, str):
            hint = "Pass a manifest as kernel=." if isinstance(word, Mapping | os.PathLike) else ""
            kind = type(word).__name__
            raise UserError(f"An override is text such as 'size=1k', not a {kind}. {hint}".strip())
    for group in ("params", "dims"):
        if not isinstance(values := keys.pop(group, None) or {}, Mapping):
            raise UserError(f'{group} takes a dict, as in {group}={{"NAME": [16, 32]}}.')
        keys |= {f"{group}.{name}": value for name, value in values.items()}
    kernels: list[str | Mapping[str, Any]] = []
    if _is_several(keys.get("kernel")):
        keys["kernel"] = [keys["kernel"]] if _is_dict(keys["kernel"]) else list(keys["kernel"])
        if any(map(_is_dict, keys["kernel"])):
            kernels = [one if _is_dict(one) else _item(one) for one in keys.pop("kernel")]
    if kernels and any(word.partition("=")[0].strip("+ ") == "kernel" for word in overrides):
        raise UserError("kernel is given twice. List all kernels in one: kernel=[manifest, NAME].")
    if (dtype := keys.get("dtype")) is not None:
        several = _is_several(dtype)
        keys["dtype"] = (
            [dtype_name(t, "dtype") for t in dtype] if several else dtype_name(dtype, "dtype")
        )
    words = [*overrides, *(f"{k}={_axis(k, v)}" for k, v in keys.items() if v is not None)]
    config_path = Path(config_dir).expanduser() if config_dir else None
    return SweepCall(tuple(words), config_path, is_search), kernels


def _is_dict(value: object) -> bool:
    return isinstance(value, Mapping)


def _is_several(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _axis(key: str, value: object) -> str:
    """Write a Python value as it would be typed on the command line: [1, 2] becomes "1,2"."""
    if key == "energy" and isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, range) and value:
        return f"range({value.start},{value.stop},{value.step})"
    if isinstance(value, str) or not isinstance(value, Iterable):
        return str(int(value) if isinstance(value, bool) else value)
    items = list(value)
    if not items:
        raise UserError(f"{key} is empty, which leaves nothing to measure.")
    is_shape = key.endswith("size") and not any(isinstance(item, Iterable) for item in items)
    is_shape &= not key.startswith("dims.")
    return _item(items) if is_shape and isinstance(value, tuple) else ",".join(map(_item, items))


def _item(value: object) -> str:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return "x".join(map(str, value))
    text = str(int(value) if isinstance(value, bool) else value)
    needs_quotes = isinstance(value, os.PathLike) or ("," in text and not text.endswith(")"))
    return quote(text) if needs_quotes else text
