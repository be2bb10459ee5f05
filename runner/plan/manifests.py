"""Apply the overrides `kernel.FIELD=` to a manifest. Each value of a swept field gives a version.

A plan holds one `Manifest` for each version, and a point names its version by `Point.fields`.
"""

import copy
import hashlib
import itertools
import math
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.config.axis import field_items, field_value
from runner.config.interpolation import dotted, interpolated
from runner.config.overrides import Overrides
from runner.errors import UserError, unknown
from runner.manifest.data.files import is_data_file
from runner.manifest.fields import FUNCTION
from runner.manifest.manifest import variant_fields
from runner.manifest.validation import LAUNCH_FIELDS

MAX_VERSIONS = 10_000
MAX_LABEL = 120  # A longer value, such as source code, is shortened in tables and titles.
UNCHANGED = "default"  # A swept field has this label in a grid that does not set it.

Fields = tuple[tuple[str, str], ...]  # See `Point.fields`.

_FILE_FIELD = re.compile(r"kernel(\.variants\.[^.]+)?\.(source|reference|check|args\.[^.]+\.init)")
# A manifest has only one field of each pair, so setting one removes the other.
_ALTERNATIVES = {"source": "code", "code": "source"}
# These fields say which code a variant runs, and how. The others define its problem.
_CODE_FIELDS = ("source", "code", "call", "backend", "options", *LAUNCH_FIELDS)


@dataclass(frozen=True)
class Version:
    """A manifest's content in one grid, with every override applied and every `${...}` resolved."""

    path: Path
    data: dict[str, Any]
    # The keys, such as `kernel.options`, whose values may differ from those of another version.
    keys: frozenset[str]


def field_axes(overrides: Overrides, folders: Sequence[Path]) -> dict[str, list[Any]]:
    """Return the values of each `kernel.FIELD` in `overrides`. The value None removes the field.

    A file is looked for in each of `folders`. The first must be the manifest's folder.
    """
    axes: dict[str, list[Any]] = {}
    for key, text in overrides.items():
        if key.startswith("kernel."):
            values = [field_value(key, item) for item in field_items(key, text or "null")]
            if names_files(key):
                values = [file for value in values for file in _files(key, value, folders)]
            axes[key] = values
    if (count := math.prod(map(len, axes.values()))) > MAX_VERSIONS:
        raise UserError(
            f"The values of {', '.join(axes)} make {count:,} versions of the manifest, over the "
            f"limit of {MAX_VERSIONS:,}. Sweep fewer values, or make the field a param."
        )
    return axes


def is_swept_field(key: str, text: str | None) -> bool:
    """Return whether the override `key=text` is a `kernel.FIELD` that may have several values."""
    if not (text and key.startswith("kernel.")):
        return False
    return field_items(key, text) != [text] or _has_pattern(key, text)


def names_files(key: str) -> bool:
    """Return whether the value of `key` can be a file, as that of `kernel.source` can."""
    return bool(_FILE_FIELD.fullmatch(key))


def _has_pattern(key: str, text: str) -> bool:
    """Return whether the override selects files by a wildcard."""
    return names_files(key) and bool(re.search(r"[*?]|/$", text)) and "{" not in text


def with_each_value(
    data: dict[str, Any], axes: dict[str, list[Any]], named: Collection[str]
) -> Iterator[dict[str, Any]]:
    """Yield a copy of the manifest's content `data` for each combination of the fields' values.

    `named` has the names in `variant=`, in lower case. Other rivals keep their own code.
    """
    for values in itertools.product(*axes.values()):
        changed = copy.deepcopy(data)
        for key, value in zip(axes, values, strict=True):
            field = key.split(".")[1]
            kept = _code_of_rivals(changed, named) if field in _CODE_FIELDS else {}
            _override(changed, key, copy.deepcopy(value))
            for name, fields in kept.items():
                changed["variants"][name] |= fields
            if key == "kernel.options":
                _pass_options_on(changed, kept.keys())
        yield changed


def _own_fields(data: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the merged fields of each variant that overrides something."""
    variants = data.get("variants")
    for name, section in variants.items() if isinstance(variants, dict) else ():
        if isinstance(section, dict):
            yield name, variant_fields(data | {"variants": {name: section}})[str(name)]


def _code_of_rivals(data: dict[str, Any], named: Collection[str]) -> dict[str, dict[str, Any]]:
    """Return `_CODE_FIELDS` as they are now, for each rival that the command does not name.

    An override such as `kernel.options=-cl-mad-enable` is meant for the user's own variants. It
    would break a CUDA rival under `variant=all`, and change the baseline that it is judged by.
    """
    return {
        name: {field: copy.deepcopy(fields.get(field)) for field in _CODE_FIELDS}
        for name, fields in _own_fields(data)
        if fields.get("rival") is True and str(name).lower() not in named
    }


def _pass_options_on(data: dict[str, Any], spared: Collection[str]) -> None:
    """Give the top level's options to each variant that does not inherit them.

    Such a variant is for another back end. Without this, `kernel.options=` would not reach it.
    """
    for name, fields in _own_fields(data):
        if name not in spared and fields.get("options") != data.get("options"):
            data["variants"][name]["options"] = copy.deepcopy(data.get("options"))


def open_keys(data: dict[str, Any], overridden: Sequence[str]) -> frozenset[str]:
    """Return the keys for `Version.keys`: those in `overridden`, and the fields with a `${...}`."""
    keys = set(overridden)
    for place in interpolated(data, ("kernel",)):
        # A list is one field, and so is a mapping whose keys cannot be part of a dotted key.
        steps = itertools.takewhile(lambda key: isinstance(key, str) and "." not in key, place)
        field = dotted(tuple(steps))
        if not any(f"{field}.".startswith(f"{key}.") for key in overridden):
            keys.add(field)
    return frozenset(keys)


def swept_fields(versions: Sequence[Version]) -> list[Fields]:
    """Return, for each version, its label in each field that is swept.

    A field is swept if the versions of one manifest differ in it.
    """
    by_path = defaultdict(list)
    for index, version in enumerate(versions):
        by_path[version.path].append(index)
    fields: list[Fields] = [()] * len(versions)
    for indices in by_path.values():
        own = [versions[index] for index in indices]
        for key in sorted(set().union(*(version.keys for version in own))):
            labels = _labels(key, own)
            if len(set(labels)) > 1:
                for index, label in zip(indices, labels, strict=True):
                    fields[index] += ((key, label),)
    return fields


def require_arguments(version: Version) -> None:
    """Refuse a `kernel.args.NAME.FIELD` whose argument has no type, as a misspelt one has none."""
    variants = version.data.get("variants")
    declared: list[str] = []
    for section in (version.data, *(variants.values() if isinstance(variants, dict) else ())):
        if isinstance(args := value_at(section, "kernel.args"), dict):
            declared += (
                str(n) for n, arg in args.items() if isinstance(arg, dict) and "type" in arg
            )
    for key in sorted(version.keys):
        match = re.match(r"kernel\.args\.(\w+)\.", key)
        if match and match[1] not in declared and value_at(version.data, f"kernel.args.{match[1]}"):
            raise UserError(f"{key}: {unknown('argument', match[1], dict.fromkeys(declared))}")


def value_at(data: dict[str, Any], key: str) -> Any:
    """Return the value that a key such as `kernel.args.a.init` names in a manifest, or None."""
    value: Any = data
    for step in key.split(".")[1:]:
        if isinstance(value, list) and step.isdecimal():
            value = value[int(step)]
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def _labels(key: str, versions: list[Version]) -> list[str]:
    """Name each version's value of one field. Files are named without their common folder."""
    values = [value_at(version.data, key) if key in version.keys else None for version in versions]
    if names_files(key):
        folder = versions[0].path.parent
        names = {v for v in values if isinstance(v, str) and v != "zeros"}
        paths = {name: Path(os.path.normpath(folder / name)) for name in names}
        shared = os.path.commonpath([path.parent for path in paths.values()] or [folder])
        short = {name: str(path.relative_to(shared)) for name, path in paths.items()}
        values = [short.get(value, value) if isinstance(value, str) else value for value in values]
    if key.endswith(".options"):
        values = [" ".join(map(str, v)) if isinstance(v, list) else v for v in values]
    pairs = zip(versions, values, strict=True)
    return [_label(value) if key in version.keys else UNCHANGED for version, value in pairs]


def _label(value: Any) -> str:
    """Return a short text for a value. Different values never get the same text."""
    if value in (None, ""):
        return "none"
    text = f"'{value}'" if value in ("none", UNCHANGED) else _as_text(value)
    if len(text) <= MAX_LABEL and "\n" not in text:
        return text
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
    return f"{' '.join(text.split())[: MAX_LABEL // 2]}…{digest}"


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_as_text(item)}" for key, item in value.items()) + "}"
    return f"[{','.join(map(_as_text, value))}]" if isinstance(value, list) else str(value)


def _files(key: str, value: Any, folders: Sequence[Path]) -> list[Any]:
    """Find the file that `value` names, or the files that it selects by a wildcard or a folder.

    A name stays as it is if it is relative to the manifest. Otherwise it becomes an absolute path.
    """
    if not isinstance(value, str) or value == "zeros" or "${" in value:
        return [value]
    function = FUNCTION.fullmatch(value)
    name = function["file"] if function else value
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (`Path.expanduser` raises for ~unknown)
    for folder in folders:
        if os.path.isfile(folder / path):  # noqa: PTH113 (`Path.is_file` raises for a long name)
            found = [folder / path]
        else:
            found = [] if function else _matches(key, folder, path)
        if folder == folders[0] and not path.is_absolute():
            found = [file.relative_to(folder) for file in found]
        if found:
            return [f"{file}{value.removeprefix(name)}" for file in found]
    if _has_pattern(key, name):
        places = " or ".join(dict.fromkeys(map(str, folders)))
        kind = "data file" if key.endswith(".init") else "file"
        where = "" if path.is_absolute() else f" in {places}"
        raise UserError(f"{key}={value} matches no {kind}{where}.")
    return [value]  # The manifest's parser says what is wrong with it.


def _matches(key: str, folder: Path, pattern: Path) -> list[Path]:
    """Return the files that a pattern matches, or those in a folder. `a2` comes before `a10`."""
    is_data = key.endswith(".init")
    if os.path.isdir(folder / pattern):  # noqa: PTH112
        files = (folder / pattern).glob("*" if is_data else "*.cl")
    elif _has_pattern(key, str(pattern)):
        files = (folder / pattern.anchor).glob(str(pattern.relative_to(pattern.anchor)))
    else:
        return []
    visible = (file for file in files if file.is_file() and not file.name.startswith("."))
    return sorted(
        (file for file in visible if not is_data or is_data_file(file.name)),
        key=lambda file: re.sub(r"[0-9]+", lambda number: number[0].zfill(20), str(file)),
    )


def _override(data: dict[str, Any], key: str, value: Any) -> None:
    """Set one field at the manifest's top level, and remove the variants' own values for it."""
    steps = key.split(".")[1:]
    # An `init` is replaced whole, because two distributions cannot be merged.
    if value is not None and re.search(r"\.args\.\w+\.init\.\w+$", key):
        value = {steps.pop(): value}
    *parents, field = steps
    variants = data.get("variants")
    sections = list(variants.values()) if isinstance(variants, dict) else []
    for section in sections:
        _remove(section, steps)
    if value is None or (field == "init" and parents[-2:-1] == ["args"]):
        _remove(data, steps)
    if value is None:
        return
    if not parents and field in _ALTERNATIVES:
        for section in (data, *sections):
            _remove(section, [_ALTERNATIVES[field]])
    try:
        _assign(data, steps, value)
    except (ValueError, IndexError) as error:
        raise UserError(f"{key} does not fit the field that it names: {error}.") from None


def _remove(section: Any, steps: list[str]) -> None:
    for parent in steps[:-1]:
        section = section.get(parent) if isinstance(section, dict) else None
    if isinstance(section, dict):
        section.pop(steps[-1], None)


def _assign(section: Any, steps: list[str], value: Any) -> None:
    """Set a nested value as Hydra does: a mapping is merged, and any other value is replaced."""
    step: Any = int(steps[0]) if isinstance(section, list) else steps[0]
    old = section[step] if isinstance(section, list) else section.get(step)
    if steps[1:]:
        if not isinstance(old, dict | list):
            section[step] = {}
        _assign(section[step], steps[1:], value)
    elif isinstance(old, dict) and isinstance(value, dict):
        for name, item in value.items():
            _assign(old, [name], item)
    else:
        section[step] = value
