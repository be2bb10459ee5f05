"""Read an experiment: a YAML file that stores the overrides of a sweep.

An override on the command line replaces the experiment's value for the same key.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.config.axis import field_items, parse_axis, pick, split_items, unquote
from runner.config.overrides import Overrides, require_key
from runner.config.schema import is_axis
from runner.errors import UserError, unknown
from runner.manifest.fields import FUNCTION
from runner.manifest.spelling import quote
from runner.manifest.yaml_file import read_mapping

# An axis that is listed under `together` can have at most this many values.
MAX_TOGETHER = 1000
_EXPERIMENT_KEYS = ("grids", "together", "answer", "defaults", "params")


@dataclass(frozen=True)
class Block:
    """A set of axes from an experiment. Every combination of their values is measured.

    Each item of the experiment's `grids` gives one block. With `together`, it gives one block for
    each step of the axes that advance together.
    """

    axes: Overrides
    only_on: str | None = None  # With "gpu" or "cpu", the block runs only on that kind of device.


@dataclass(frozen=True)
class Experiment:
    """The parsed content of one experiment file."""

    path: Path
    # These overrides are not axes, and apply to the whole sweep. `rounds` is an example.
    settings: Overrides
    blocks: tuple[Block, ...]
    # This function summarises the sweep's results. It is given as /path/file.py:function.
    answer: str | None


def read_experiment(path: Path, data: dict[str, Any] | None = None) -> Experiment:
    """Parse the experiment at `path`. `data` is the file's content, if the caller has read it."""
    data = read_mapping(path) if data is None else data
    try:
        grids, answer = data.pop("grids", None) or [{}], data.pop("answer", None)
        if not isinstance(grids, list) or not all(isinstance(grid, dict) for grid in grids):
            raise UserError("grids: give a list, each item with the axes of one grid.")
        together = data.pop("together", None)
        shared = dict(_overrides(data, path.parent))
        axes = {key: text for key, text in shared.items() if _is_own_axis(key, text)}
        settings = {key: value for key, value in shared.items() if key not in axes}
        blocks: list[Block] = []
        for grid in grids:
            blocks += _blocks(axes, {"together": together, **grid}, path.parent)
        target = None if answer is None else _resolve_answer(str(answer), path.parent)
        return Experiment(path, settings, tuple(blocks), target)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _is_own_axis(key: str, text: str | None) -> bool:
    """Return whether a top-level key applies only to its file's grids, and not to the whole sweep.

    One `seed`, or one value of a `kernel.FIELD`, also applies to a command's other experiments.
    """
    if key.startswith("kernel."):
        return len(field_items(key, text or "null")) > 1
    return len(parse_axis(key, text or "0")) > 1 if key == "seed" else is_axis(key)


def _blocks(shared: Overrides, grid: dict[str, Any], folder: Path) -> Iterator[Block]:
    """Yield the blocks of one item of `grids`. `shared` has the axes from the file's top level."""
    kind, together = grid.pop("only_on", None), grid.pop("together")
    grid_axes = dict(_overrides(grid, folder))
    for key in grid_axes:
        if not (is_axis(key) or key.startswith("kernel.")):
            raise UserError(f"grids: {key} holds for the whole sweep. Move it to the top level.")
    kind = kind and pick("only_on", str(kind), ("gpu", "cpu"))
    for step in _zip_axes(shared | grid_axes, together) if together else [{}]:
        yield Block(shared | grid_axes | step, kind)


def _zip_axes(axes: Overrides, together: Any) -> list[Overrides]:
    """Pair up the values of the axes that are listed in `together`, as `zip` does.

    For `size: 8,16` and `params.TILE: 2,4`, the steps are (8, 2) and (16, 4).
    """
    columns = {}
    for key in map(str, together if isinstance(together, list) else [together]):
        if not (text := axes.get(key)):
            raise UserError(f"together: {unknown('axis', key, axes)}")
        is_field = key.startswith("kernel.")
        if (
            len(axis := field_items(key, text) if is_field else parse_axis(key, text))
            > MAX_TOGETHER
        ):
            raise UserError(f"together: {key} is over the limit of {MAX_TOGETHER} values.")
        columns[key] = list(axis if is_field else map(quote, axis))
    if len(set(map(len, columns.values()))) > 1:
        counts = ", ".join(f"{key} has {len(values)}" for key, values in columns.items())
        raise UserError(f"together: these axes need equally many values, and {counts}.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _overrides(data: dict[str, Any], folder: Path) -> Iterator[tuple[str, str | None]]:
    """Yield the YAML data as (key, text) pairs, as if they were typed on the command line."""
    kernel = data.get("kernel")
    selecting = {"kernel": _resolve_kernel_paths(kernel, folder)} if isinstance(kernel, str) else {}
    for key, value in _flattened(data, ""):
        key = key.removeprefix("hydra.sweeper.params.").lstrip("+")
        require_key(key, selecting, also=_EXPERIMENT_KEYS)
        if key == "experiment":
            raise UserError("an experiment cannot name another. Use experiment=a,b to run both.")
        text = None if value is None else _as_text(key, value)
        yield key, _resolve_kernel_paths(text, folder) if key == "kernel" and text else text


def _flattened(data: dict[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Flatten nested mappings into dotted keys: `timing: {precision: 0}` gives `timing.precision`.

    The entries of Hydra's `defaults` list, such as `override /kernel: saxpy`, are yielded first, so
    that an ordinary key can replace them.
    """
    defaults = [] if prefix else data.get("defaults") or []
    for entry in defaults if isinstance(defaults, list) else [defaults]:
        if entry != "_self_" and not isinstance(entry, dict):
            raise UserError(f"defaults: write '{entry}' as `- override /GROUP: OPTION`.")
        for group, option in entry.items() if isinstance(entry, dict) else ():
            yield str(group).removeprefix("override").strip().lstrip("/"), option
    for key, value in data.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif prefix or (key != "defaults" and (key, value) != ("params", None)):
            yield f"{prefix}{key}", value


def _as_text(key: str, value: Any) -> str:
    """Write a YAML value in the syntax of the command line.

    A list becomes the values of an axis, and a nested list becomes one shape: `[[4, 2], 8]` gives
    `[4,2],8`. For a field of the manifest or of Hydra, a list stays a list, and `field_items`
    decides whether that is one value.
    """
    if not isinstance(value, list):
        return str(value)
    if not value:
        raise UserError(f"{key}: the list is empty, which leaves nothing to measure.")
    if key.startswith(("kernel.", "hydra.")):
        return json.dumps(value, ensure_ascii=False)
    return ",".join(
        f"[{','.join(map(str, item))}]" if isinstance(item, list) else str(item) for item in value
    )


def _resolve_kernel_paths(kernels: str, folder: Path) -> str:
    """Resolve each manifest path in `kernels` against `folder`, the experiment file's folder."""
    items = [kernels] if (folder / kernels).is_file() else map(unquote, split_items(kernels))
    return ",".join(
        quote(str(folder / Path(item).expanduser())) if is_path(item) else item for item in items
    )


def is_path(value: str) -> bool:
    """Return whether `value` looks like the path of a file, and not like an option's name."""
    return "/" in value or value.lower().endswith((".yaml", ".yml", ".cl", ".spv"))


def _resolve_answer(target: str, folder: Path) -> str:
    match = FUNCTION.fullmatch(target)
    if not match or not (folder / match["file"]).is_file():
        raise UserError(f"answer: '{target}' must be file.py:function, beside the experiment file.")
    return f"{(folder / match['file']).resolve()}:{match['function']}"
