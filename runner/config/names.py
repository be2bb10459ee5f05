"""Look up the names that a command can use: config files, and a kernel's variants, params and dims.

Shell completion and the hints for unknown keys use this module. It must be quick, so it imports no
Hydra and validates nothing. A file that cannot be read simply has no names.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner import locations
from runner.errors import UserError, closest
from runner.manifest.yaml_file import read_mapping

CONFIG_FILE = "config.yaml"
# Other tools, and other parts of this one, use these words for our keys.
_SYNONYMS = {
    "dtype": ("precision", "type", "datatype"),
    "local_size": ("local", "lws", "block", "block_size", "workgroup", "work_group", "wg"),
    "size": ("shape", "gws", "global_size", "problem_size"),
    "iterations": ("iters", "samples", "repeat", "repeats", "runs"),
    "out": ("output", "outdir", "output_dir", "dir", "folder"),
    "label": ("name", "tag", "note"),
    "device": ("devices", "platform", "gpu"),
    "timing": ("mode", "timing.mode"),
    "tracking": ("mlflow", "tracking.enabled"),
    "tracking.uri": ("tracking_uri", "mlflow.uri"),
    "hydra/launcher": ("launcher",),
    "kernel.options": ("flags", "build_options", "compiler_options"),
}


def config_folder(config_dir: Path | None) -> Path | None:
    """Return the user's config folder. With `--config-name`, `config_dir` is a file in it."""
    return config_dir.parent if config_dir and config_dir.is_file() else config_dir


def group_files(group: str, config_dir: Path | None) -> dict[str, Path]:
    """Return the YAML files of a config group, such as `kernel`, by option name."""
    user = config_folder(config_dir)
    folders = [user, locations.CONF] if user else [locations.CONF]
    if group != "experiment":
        return locations.yaml_files(*(folder / group for folder in folders))
    places = (folder / name for folder in folders for name in (group, "experiments"))
    return locations.yaml_files(*places, locations.EXPERIMENTS)


def manifest_fields() -> list[str]:
    schema = json.loads((locations.CONF / "manifest.schema.json").read_bytes())
    return list(schema["properties"])


@dataclass
class KernelNames:
    """The names that the manifests of one command declare, over all their variants."""

    variants: list[str] = field(default_factory=list)
    dims: list[str] = field(default_factory=list)
    params: dict[str, list[str]] = field(default_factory=dict)  # With each one's listed values.
    # This maps each argument to the field that sets its data: `value` or `init`.
    arguments: dict[str, str] = field(default_factory=dict)

    def add(self, manifest: Mapping[str, Any]) -> None:
        variants = _mapping(manifest.get("variants"))
        self.variants += variants
        for section in (manifest, *map(_mapping, variants.values())):
            self.dims += _texts(section.get("dims"))
            for name, values in _mapping(section.get("params")).items():
                self.params.setdefault(name, []).extend(_texts(values))
            for name, argument in _mapping(section.get("args")).items():
                kind = "value" if "value" in _mapping(argument) else "init"
                self.arguments.setdefault(name, kind)


def kernel_names(given: Mapping[str, str], config_dir: Path | None) -> KernelNames:
    """Return the names of the kernels that a command selects. `given` has its overrides."""
    manifests = _read_selected("kernel", given.get("kernel"), config_dir, Path())
    if "kernel" not in given:
        configs = _read_selected("experiment", given.get("experiment"), config_dir, Path())
        for path in (config_dir, locations.CONF):
            configs += _read(path) if path else []
        # The first file that names a kernel decides, as it does for the sweep.
        found = (list(_kernels_in(data, path, config_dir)) for path, data in configs)
        manifests = next(filter(None, found), [])
    names = KernelNames()
    for _, manifest in manifests:
        names.add(manifest)
    return names


def intended_keys(key: str, names: KernelNames, keys: tuple[str, ...]) -> list[str]:
    """Return the keys that the user may have meant by the unknown `key`, the likeliest first.

    `keys` are the fixed keys, such as `size`. The list is empty if nothing is close.
    """
    word = key.replace("-", "_")
    if word in ("dims", "params"):
        return [f"{word}.NAME"]
    declared = [*(f"dims.{dim}" for dim in names.dims), *(f"params.{n}" for n in names.params)]
    last = word.rpartition(".")[2]
    # A name's own letter case comes first, because a kernel can have a dim `k` and a param `K`.
    for same in (str, str.lower):
        if exact := [full for full in declared if same(full.partition(".")[2]) == same(last)]:
            return list(dict.fromkeys(exact))
    lower = word.lower()
    fixed = [full for full in keys if lower in (full, full.replace(".", "_"))]
    fixed += [full for full, words in _SYNONYMS.items() if lower in words]
    fixed += [full for full in keys if full.partition(".")[2] == lower]
    if fixed:
        return list(dict.fromkeys(fixed))
    if word in names.arguments:
        return [f"kernel.args.{word}.{names.arguments[word]}"]
    fields = [name for name in manifest_fields() if name not in ("dims", "params")]
    if (first := word.partition(".")[0]) in fields and first not in keys:
        return [f"kernel.{word}"]
    spellings = {name: f"kernel.{name}" for name in fields}
    spellings |= {full.partition(".")[2]: full for full in declared}
    spellings |= {full: full for full in (*declared, *keys)}
    # A short word resembles too many of the kernel's names, so they must be closer than a key.
    close = closest(word, spellings, cutoff=0.75) or closest(word, keys)
    return [spellings[close]] if close else []


_Files = list[tuple[Path, dict[str, Any]]]


def _kernels_in(
    config: dict[str, Any], path: Path, config_dir: Path | None
) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield the manifests that an experiment or a config names. A saved config contains one."""
    sections = [config, *_items(config.get("grids")), *_items(config.get("defaults"))]
    for section in map(_mapping, sections):
        for key, value in section.items():
            if key.removeprefix("override").strip(" /") != "kernel":
                continue
            if isinstance(value, dict):
                yield path, value
            else:
                text = ",".join(_texts(value))
                yield from _read_selected("kernel", text, config_dir, path.parent)


def _read_selected(group: str, text: str | None, config_dir: Path | None, folder: Path) -> _Files:
    """Read the files that `group=text` selects. A relative path starts at `folder`."""
    files = group_files(group, config_dir) if text else {}
    by_name = {name.lower(): path for name, path in files.items()}
    found: _Files = []
    for item in filter(None, (item.strip(" '\"[]") for item in (text or "").split(","))):
        with suppress(RuntimeError):  # `expanduser` raises this for the name of no user.
            found += _read(by_name.get(item.lower()) or folder / Path(item).expanduser())
    return found


def _read(path: Path) -> _Files:
    """Read a YAML file, or the config.yaml of a folder."""
    with suppress(UserError, OSError):
        path = path / CONFIG_FILE if path.is_dir() else path
        return [(path, read_mapping(path))] if path.is_file() else []
    return []


def _mapping(value: object) -> dict[str, Any]:
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else {}


def _items(value: object) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _texts(value: object) -> list[str]:
    return [str(item).lower() if isinstance(item, bool) else str(item) for item in _items(value)]
