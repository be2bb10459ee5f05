"""An experiment file: overrides kept in YAML, which those on the command line replace."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.config.axis import parse_axis, pick, split_items, unquote
from runner.config.overrides import Overrides, require_key
from runner.config.schema import KEYS, is_axis
from runner.errors import UserError, unknown
from runner.manifest.fields import FUNCTION
from runner.manifest.spelling import quote
from runner.manifest.yaml_file import read_mapping

MAX_TOGETHER = 1000
_OWN_KEYS = ("grids", "together", "answer", "defaults", "params")


@dataclass(frozen=True)
class Block:
    """Axes whose product is part of the sweep."""

    axes: Overrides
    only_on: str | None = None  # a kind of device


@dataclass(frozen=True)
class Experiment:
    path: Path
    settings: Overrides
    blocks: tuple[Block, ...]
    answer: str | None  # /path/file.py:function


def read_experiment(path: Path) -> Experiment:
    data = read_mapping(path)
    try:
        grids, answer = data.pop("grids", None) or [{}], data.pop("answer", None)
        if not isinstance(grids, list) or not all(isinstance(grid, dict) for grid in grids):
            raise UserError("grids: give a list, each item with the axes of one grid.")
        together = data.pop("together", None)
        shared = dict(_overrides(data, path.parent))
        axes = {key: value for key, value in shared.items() if is_axis(key)}
        return Experiment(
            path=path,
            settings={key: value for key, value in shared.items() if key not in axes},
            blocks=tuple(
                block
                for grid in grids
                for block in _blocks(axes, {"together": together, **grid}, path.parent)
            ),
            answer=None if answer is None else _answer(str(answer), path.parent),
        )
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _blocks(shared: Overrides, grid: dict[str, Any], folder: Path) -> Iterator[Block]:
    kind, together = grid.pop("only_on", None), grid.pop("together")
    own = dict(_overrides(grid, folder))
    for key in own:
        if not is_axis(key):
            raise UserError(f"grids: {key} holds for the whole sweep. Move it to the top level.")
    kind = kind and pick("only_on", str(kind), ("gpu", "cpu"))
    for step in _steps(shared | own, together) if together else [{}]:
        yield Block(shared | own | step, kind)


def _steps(axes: Overrides, together: Any) -> list[Overrides]:
    """The first values of the axes in `together`, then their second values, and so on."""
    columns = {}
    for key in map(str, together if isinstance(together, list) else [together]):
        if not (text := axes.get(key)):
            raise UserError(f"together: {unknown('axis', key, axes)}")
        if len(axis := parse_axis(key, text)) > MAX_TOGETHER:
            raise UserError(f"together: {key} is over the limit of {MAX_TOGETHER} values.")
        columns[key] = list(map(quote, axis))
    if len(set(map(len, columns.values()))) > 1:
        counts = ", ".join(f"{key} has {len(values)}" for key, values in columns.items())
        raise UserError(f"together: these axes need equally many values, and {counts}.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _overrides(data: dict[str, Any], folder: Path) -> Iterator[tuple[str, str | None]]:
    for key, value in _flattened(data, ""):
        key = key.removeprefix("hydra.sweeper.params.").lstrip("+")
        if "." not in key and "/" not in key and key not in KEYS:
            raise UserError(unknown("key", key, [*KEYS, *_OWN_KEYS]))
        require_key(key)
        if key == "experiment":
            raise UserError("an experiment cannot name another. Use experiment=a,b to run both.")
        text = None if value is None else _as_text(key, value)
        yield key, _beside(text, folder) if key == "kernel" and text else text


def _flattened(data: dict[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Dotted keys. Hydra's `defaults` list gives the options of groups, which come first."""
    defaults = data.get("defaults") if not prefix else None
    for entry in defaults if isinstance(defaults, list) else [defaults] if defaults else []:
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
    """A list is an axis, and a list inside it is one shape."""
    if not isinstance(value, list):
        return str(value)
    if not value:
        raise UserError(f"{key}: the list is empty, which leaves nothing to measure.")
    if key.startswith(("kernel.", "hydra.")):
        return json.dumps(value, ensure_ascii=False)
    return ",".join(
        f"[{','.join(map(str, item))}]" if isinstance(item, list) else str(item) for item in value
    )


def _beside(kernels: str, folder: Path) -> str:
    """A manifest's path is relative to the experiment file."""
    items = [kernels] if (folder / kernels).is_file() else map(unquote, split_items(kernels))
    return ",".join(
        quote(str(folder / Path(item).expanduser())) if is_path(item) else item for item in items
    )


def is_path(value: str) -> bool:
    return "/" in value or value.lower().endswith((".yaml", ".yml", ".cl", ".spv"))


def _answer(target: str, folder: Path) -> str:
    match = FUNCTION.fullmatch(target)
    if not match or not (folder / match["file"]).is_file():
        raise UserError(f"answer: '{target}' must be file.py:function, beside the experiment file.")
    return f"{(folder / match['file']).resolve()}:{match['function']}"
