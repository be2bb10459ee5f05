"""Write the section `sweep` of config.yaml, which records what a sweep was asked to measure.

The composed config shows only the first kernel, timing mode and grid of a sweep, and this section
lists them all. Release 0.1.0 did not write it. For its folders, it is rebuilt from sweep.json.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner import locations
from runner.config.axis import field_text
from runner.config.compose import Composer, value_at
from runner.config.experiment import Block, Experiment
from runner.config.overrides import Overrides
from runner.config.schema import is_axis
from runner.manifest.spelling import quote
from runner.manifest.yaml_file import read_mapping

_NAMES_A_KEY = re.compile(r"\$\{[^:}]*\}")  # As in ${size}, but not as in ${oc.env:SIZE}.
_BUILT_IN = "built-in:"
# This maps the fields of a grid in the sweep.json of release 0.1.0 to their keys.
_RELEASED_AXES = {
    "variant": "variant",
    "timing": "timing",
    "device": "device",
    "local_sizes": "local_size",
    "dtypes": "dtype",
    "iterations": "iterations",
    "warmups": "warmup",
    "caches": "cache",
    "host_memories": "host_memory",
}


@dataclass(frozen=True)
class Source:
    """The experiments and saved configs that a command names. Each `Request` owns one."""

    experiments: list[Experiment] = field(default_factory=list)
    # With None, the sweep is named after its kernels.
    name: str | None = None
    # A kernel can use headers and Python modules from the folder in which its sweep was started.
    started_in: Path = field(default_factory=Path.cwd)
    is_search: bool = False  # Whether a config was saved by `tune`.


def describe_request(composer: Composer, source: Source, blocks: Sequence[Block]) -> dict[str, Any]:
    """Return the section `sweep` of config.yaml. Each block must hold all of its overrides."""
    grids = [_described_grid(composer, block) for block in blocks]
    keys = dict.fromkeys(key for grid in grids for key in grid)
    shared = {}
    for key in keys:
        value = grids[0].get(key)
        if key == "only_on" or any(grid.get(key) != value for grid in grids):
            # The top level has the first grid's value, so a grid that lacks the key must reset it.
            for grid in grids if key != "only_on" and not key.startswith("kernel.") else ():
                grid.setdefault(key, value_at(composer.primary, key))
            continue
        for grid in grids:
            grid.pop(key, None)
        # The top level of config.yaml already has every other value that the grids share.
        is_several_timings = key == "timing" and len(value or ()) > 1
        if key.startswith("kernel") or is_several_timings or _NAMES_A_KEY.search(str(value)):
            shared[key] = value
    answers = [_portable(e.answer) for e in source.experiments if e.answer]
    optional = {
        "name": source.name,
        "grids": grids if any(grids) else None,
        "timing_configs": _own_timings(composer, [shared, *grids]),
        "answers": answers,
    }
    section = shared | {key: value for key, value in optional.items() if value}
    return section | {"started_in": str(source.started_in)}


def _described_grid(composer: Composer, block: Block) -> dict[str, Any]:
    grid: dict[str, Any] = {
        key: text for key, text in block.axes.items() if is_axis(key) or key.startswith("kernel.")
    }
    kernels, timings = (
        composer.select(group, grid.get(group) or composer.default(group))
        for group in ("kernel", "timing")
    )
    grid["kernel"] = [k.stem if k == manifest_path(k.stem) else str(k) for k in kernels]
    grid["timing"] = [timing.stem for timing in timings]
    return grid | ({"only_on": block.only_on} if block.only_on else {})


def _own_timings(composer: Composer, grids: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the content of each timing config that `grids` name and that is not built in."""
    files = composer.files("timing")
    names = (name for grid in grids for name in grid.get("timing", ()))
    return {
        name: composer.saved_timings.get(name) or read_mapping(files[name])
        for name in dict.fromkeys(names)
        if not files[name].is_relative_to(locations.CONF)
    }


def _portable(answer: str) -> str:
    return answer.removeprefix(f"{locations.EXPERIMENTS}{os.sep}")


def manifest_path(name: str) -> Path:
    """Return the manifest that the section names, by a path or as a built-in kernel."""
    return Path(name) if os.sep in name else locations.CONF / "kernel" / f"{name}.yaml"


def stored_path(stored: dict[str, Any]) -> Path:
    """Return the original path of a manifest in sweep.json."""
    return Path(locations.BUNDLE / stored["path"].removeprefix(_BUILT_IN))


def released_section(record: dict[str, Any]) -> dict[str, Any]:
    """Rebuild the section `sweep` from `record`, the sweep.json of release 0.1.0."""
    plan, manifests = record["plan"], record["plan"]["manifests"]
    paths = {kernel: str(stored_path(stored)) for kernel, stored in manifests.items()}
    first = next(iter(manifests.values()))
    start = first["data"].get("(start)", {}).get("folder")
    answers = [a.replace(_BUILT_IN, f"{locations.BUNDLE}{os.sep}") for a in plan["answers"]]
    section: dict[str, Any] = {"answers": answers}
    section["started_in"] = str(stored_path(first).parent / start) if start else "."
    for stored in manifests.values():
        section |= _field_overrides(stored["declared"], stored["data"])
    if not re.search(r"[ '+]experiment=", record["command"]):
        timings = dict.fromkeys(grid["timing"] for grid in plan["grids"])
        several = {"timing": list(timings)} if len(timings) > 1 else {}
        return section | several | {"kernel": list(paths.values())}
    grids = [_released_grid(grid) | {"kernel": paths[grid["kernel"]]} for grid in plan["grids"]]
    return section | {"name": plan["name"], "grids": grids}


def _released_grid(grid: dict[str, Any]) -> dict[str, Any]:
    values = {key: grid[name] for name, key in _RELEASED_AXES.items()}
    values |= {f"params.{name}": listed for name, listed in grid["params"].items()}
    axes: dict[str, Any] = {"size": grid["size"]}
    for key, value in values.items():
        if value not in (None, [None]):
            listed = value if isinstance(value, list) else [value]
            axes[key] = [quote(str(item)) if "," in str(item) else str(item) for item in listed]
    return axes


def _field_overrides(declared: dict[str, Any], used: dict[str, Any]) -> Overrides:
    """Return the `kernel.FIELD` overrides that turned the manifest `declared` into `used`."""
    overrides: Overrides = {}
    for steps in _changed_fields(declared, used):
        if steps == ["(start)"]:
            continue
        # An override of a field also removes that field from every variant.
        if steps[0] == "variants" and len(steps) > 2 and value_at(used, ".".join(steps)) is None:
            steps = steps[2:]
        value = value_at(used, ".".join(steps))
        overrides[".".join(["kernel", *steps])] = None if value is None else field_text(value)
    return overrides


def _changed_fields(old: dict[str, Any], new: dict[str, Any]) -> Iterator[list[str]]:
    for key in old | new:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from ([key, *steps] for steps in _changed_fields(before, after))
        elif before != after and "${" not in str(before):
            yield [key]
