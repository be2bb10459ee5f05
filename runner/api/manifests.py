"""Write a manifest that was given as a dict into a folder, as ordinary files.

Code becomes a `.cl` file, an array a `.npy` file, and a function a script. From then on the kernel
is like any other, so `resume`, `rerun` and a cluster's tasks need no Python session.
"""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from runner.api.functions import save_function, unused_path
from runner.errors import UserError
from runner.manifest.code.sources import without_comments
from runner.manifest.types import parse_dtype
from runner.results.folder import file_name

_KERNEL_NAME = re.compile(
    r"\b(?:__)?kernel\b[^;{]*?\bvoid\s+(?:__attribute__\s*\(\(.*?\)\)\s*)*(\w+)"
)
_INCLUDE_OPTION = re.compile(r"(?<!\S)-I\s*([^\s\"'/]\S*)")


def write_manifest(fields: Mapping[str, Any], parent: Path) -> Path:
    """Write the kernel into a new folder in `parent`. Return the manifest's path within that."""
    name = _name(fields)
    folder = parent / file_name(name)
    if folder.exists():
        raise UserError(f"Two kernels are both called {name}. Give one a `name`.")
    folder.mkdir(parents=True)
    data = _Writer(folder, fields).section({**fields, "name": name}, "", folder.name)
    path = folder / f"{folder.name}.yaml"
    text = yaml.safe_dump(data, sort_keys=False, allow_unicode=True, default_flow_style=None)
    path.write_text(text, encoding="utf-8")
    return path.relative_to(parent)


def dtype_name(value: object, key: str) -> object:
    """Return OpenCL's name for a NumPy type such as `np.float32`. Keep any other value."""
    if value is float or value is int:
        raise UserError(
            f"{key}: Python's {value.__name__} has 64 bits in NumPy, and 32 in OpenCL. "
            f"Write np.{value.__name__}32 or np.{value.__name__}64."
        )
    is_numpy_type = isinstance(value, type) and issubclass(value, np.generic)
    if is_numpy_type or isinstance(value, np.dtype):
        return parse_dtype(np.dtype(value).name)  # type: ignore[call-overload]
    return value


def _name(fields: Mapping[str, Any]) -> str:
    """Name the kernel. Editing its code must keep the name, or `compare` would pair no points."""
    if fields.get("name"):
        return str(fields["name"])
    for section in (fields, *_sections(fields.get("variants"))):
        source = section.get("source")
        first = source[0] if isinstance(source, list | tuple) and source else source
        found = _KERNEL_NAME.search(without_comments(str(section.get("code"))))
        if (
            name := section.get("entry")
            or (found and found[1])
            or (first and Path(str(first)).stem)
        ):
            return str(name)
    return "kernel"


def _sections(value: object) -> list[Mapping[str, Any]]:
    """Return the mappings in `variants` or `args`. The manifest's parser reports anything else."""
    values = value.values() if isinstance(value, Mapping) else ()
    return [one for one in values if isinstance(one, Mapping)]


class _Writer:
    """Converts one manifest's values to plain YAML data, and writes its files into a folder."""

    def __init__(self, folder: Path, fields: Mapping[str, Any]) -> None:
        self._folder, self._fields = folder, fields
        # An object that is used twice is written once. This maps its id to it and to its new value.
        self._written: dict[int, tuple[object, str]] = {}
        outputs = {
            name
            for section in (fields, *_sections(fields.get("variants")))
            if isinstance(args := section.get("args"), Mapping)
            for name, arg in args.items()
            if isinstance(arg, Mapping) and arg.get("role") in ("out", "inout")
        }
        self._only_output = str(*outputs) if len(outputs) == 1 else None

    def section(self, fields: Mapping[str, Any], prefix: str, stem: str) -> dict[str, Any]:
        """Convert the top level or one variant. `stem` names the file for its code."""
        data: dict[str, Any] = {}
        for field, value in fields.items():
            key = f"{prefix}{field}"
            if field == "code" and isinstance(value, str) and not fields.get("source"):
                is_cuda = fields.get("backend", self._fields.get("backend")) == "cuda"
                path = unused_path(self._folder, stem, ".cu" if is_cuda else ".cl")
                path.write_text(value, encoding="utf-8")
                data["source"] = path.name
            elif field == "variants" and isinstance(value, Mapping):
                data[field] = _each(value, key, self._variant)
            elif field == "args" and isinstance(value, Mapping):
                data[field] = _each(value, key, self._argument)
            elif field == "reference" and isinstance(value, Mapping):
                data[field] = self._reference_by_output(value, key)
            elif field == "reference" and hasattr(value, "__array__"):
                data[field] = self._reference_by_output({self._sole_output(key): value}, key)
            elif field in ("reference", "check", "call"):
                data[field] = self._function(value, key) if callable(value) else _paths(value, key)
            elif field in ("source", "include_dirs"):
                data.setdefault(field, _paths(value, key))
            elif field == "options":
                data[field] = _with_absolute_includes(_plain(value, key))
            else:
                data[_plain(field, key)] = _plain(value, key)
        return data

    def _variant(self, name: str, fields: Mapping[str, Any], key: str) -> dict[str, Any]:
        return self.section(fields, f"{key}.", file_name(f"{self._folder.name}_{name}"))

    def _argument(self, name: str, fields: Mapping[str, Any], key: str) -> dict[str, Any]:
        data = _plain({field: value for field, value in fields.items() if field != "init"}, key)
        if "init" in fields:
            data["init"] = self._init(name, fields["init"], f"{key}.init")
        return dict(data)

    def _init(self, name: str, init: Any, key: str) -> Any:
        if callable(init):
            return self._function(init, key)
        if isinstance(init, list | tuple | range) or hasattr(init, "__array__"):
            return self._once(init, lambda: self._save_array(name, _array(init, key)))
        return init if isinstance(init, str) and init == "zeros" else _paths(init, key)

    def _save_array(self, name: str, array: Any) -> str:
        path = unused_path(self._folder, file_name(name), ".npy")
        np.save(path, array, allow_pickle=False)
        return path.name

    def _reference_by_output(self, given: Mapping[str, Any], key: str) -> Any:
        """Convert a `reference` that has an expression, a function or an array for each output."""
        # A variant's mapping is merged into the top level's. Saved as one function, it cannot be.
        base = self._fields.get("reference")
        merged = {**base, **given} if isinstance(base, Mapping) else dict(given)
        if all(isinstance(value, str | int | float | None) for value in merged.values()):
            return _plain(given, key)
        saved = {}
        for name, value in merged.items():
            if isinstance(value, str):
                raise UserError(
                    f"{key}.{name} is an expression, and another output has a function or an "
                    f"array. Write it as a function too, such as `lambda x: {value}`."
                )
            if value is not None:
                saved[name] = value if callable(value) else _array(value, f"{key}.{name}")
        return save_function(saved, key, self._folder)

    def _sole_output(self, key: str) -> str:
        if self._only_output is None:
            raise UserError(f'{key} is one array. Say which output it is for: {{"NAME": array}}.')
        return self._only_output

    def _function(self, function: Callable[..., Any], key: str) -> str:
        output = self._only_output if key.endswith("reference") else None
        return self._once(function, lambda: save_function(function, key, self._folder, output))

    def _once(self, value: object, write: Callable[[], str]) -> str:
        if id(value) not in self._written:
            self._written[id(value)] = value, write()
        return self._written[id(value)][1]


def _each(
    sections: Mapping[str, Any], key: str, convert: Callable[[str, Any, str], object]
) -> dict[str, Any]:
    """Convert each variant or argument. What is no mapping is left for the parser to report."""
    return {
        str(name): convert(str(name), value, f"{key}.{name}")
        if isinstance(value, Mapping)
        else _plain(value, f"{key}.{name}")
        for name, value in sections.items()
    }


def _array(value: Any, key: str) -> Any:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{key} cannot be converted to a NumPy array: {error}") from None
    if array.dtype.hasobject or array.dtype.kind in "SU":
        raise UserError(f"{key} holds {array.dtype}, not numbers.")
    return array


def _plain(value: Any, key: str) -> Any:
    """Convert tuples, paths, NumPy's numbers and NumPy's types to what YAML can hold."""
    value = dtype_name(value, key)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {_plain(k, key): _plain(inner, f"{key}.{k}") for k, inner in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(inner, key) for inner in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    for kind in (bool, int, float, str):
        if isinstance(value, kind):
            return kind(value)  # This also converts a subclass, such as an IntEnum.
    if value is None:
        return None
    hint = "Give a number, a string, a list or a dict."
    if callable(value):
        hint = "Only `reference`, `check` and `init` take a function. Write a formula, as text."
    raise UserError(f"{key} cannot be a {type(value).__name__}. {hint}")


def _paths(value: Any, key: str) -> Any:
    """Make paths absolute. In a dict they are relative to the current folder, not to a file."""
    value = _plain(value, key)
    if isinstance(value, list):
        return [_paths(inner, key) for inner in value]
    return str(Path(value).expanduser().absolute()) if isinstance(value, str) else value


def _with_absolute_includes(options: Any) -> Any:
    if isinstance(options, list):
        return list(map(_with_absolute_includes, options))
    if not isinstance(options, str):
        return options
    return _INCLUDE_OPTION.sub(lambda m: f"-I{shlex.quote(_paths(m[1], 'options'))}", options)
