"""Find a result's saved source, and write the command that measures its point again."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import yaml

from runner.analysis.recorded import planned_field
from runner.config.axis import field_text
from runner.config.overrides import as_literal
from runner.manifest.spelling import quote
from runner.plan.grid import Grid
from runner.plan.manifests import value_at
from runner.plan.stored import read_stored
from runner.results.folder import SOURCES, SweepFolder, SweepInfo, file_name
from runner.results.naming import dim_values, size_text
from runner.results.point import SETTINGS, Point
from runner.results.result import Result
from runner.tracking.ui import artifacts

_PLAIN = re.compile(r"[\w.+-]+|\d+:\d+", re.ASCII)  # An axis reads such a value without quotes.


class SavedPoints:
    """Knows how the folder of one sweep holds each point. The sweep's `Links` own it."""

    def __init__(self, folder: SweepFolder, sweep: SweepInfo) -> None:
        self._folder, self._sweep = folder, sweep
        self._plan = read_stored(sweep.plan)
        self._sources: dict[tuple[str, str], str] = {}

    def source(self, result: Result) -> str:
        """Return the artifact that shows the result's kernel."""
        key = result.manifest_key, result.variant
        if key not in self._sources:
            self._sources[key] = self._find_source(result)
        return self._sources[key]

    def command(self, result: Result) -> str:
        """Return a command for a shell, which measures only this point, from the saved sources."""
        return " ".join([self._rerun, *map(_for_shell, self.overrides(result))])

    def overrides(self, result: Result) -> list[str]:
        """Give the result's value to each key on which the sweep's points differ.

        The value `null` leaves a key to the manifest, as the point's own grid did.
        """
        point = self._requested(result)
        values: dict[str, object] = {
            "kernel": point.kernel,
            "variant": point.variant,
            "size": size_text(point.shape),
            **dim_values(result),
            "local_size": point.local_size,
            **{f"params.{name}": value for name, value in point.params},
            **{name: getattr(point, name) for name in SETTINGS},
            "device": point.device,
            "seed": result.seed,
        }
        if result.dims and all(key in self._varying for key in dim_values(result)):
            del values["size"]
        words = []
        for key in self._varying:
            text = self._field(key, result) if key.startswith("kernel.") else _item(values.get(key))
            words.append(f"{key}={text}")
        settings = self._plan.settings
        words += ["rounds=1"] if settings.rounds > 1 else []
        words += ["baseline=none"] if settings.baseline_variant else []
        return words + (["budget=none"] if settings.budget_s else [])

    def _requested(self, result: Result) -> Point:
        """Return the point as its grid asked for it, without the values that the manifest chose."""
        explicit = Point(
            result.kernel,
            result.variant,
            result.shape,
            result.local_size,
            tuple(sorted(result.params.items())),
            device=result.device_id,
            fields=tuple(sorted(result.fields.items())),
            **{name: getattr(result, name) for name in SETTINGS},
        )
        for variant, device, names, local_size_is_open in self._kinds_of_grid[result.manifest_key]:
            if variant in (None, result.variant):
                point = replace(
                    explicit,
                    variant=variant,
                    device=device,
                    params=tuple(pair for pair in explicit.params if pair[0] in names),
                    local_size=None if local_size_is_open else result.local_size,
                    seed=result.seed if result.seed_is_swept else None,
                )
                if point.id == result.point_id:
                    # `rerun` of a `tune` searches again for whatever is left open.
                    return replace(explicit, device=device) if self._plan.searched else point
        return explicit

    @cached_property
    def _kinds_of_grid(self) -> dict[str, set[tuple[str | None, str, tuple[str, ...], bool]]]:
        """For each manifest, what its grids set, and whether they leave the work-group open."""
        kinds = defaultdict(set)
        for grid in self._plan.grids:
            for is_open in (True, False):
                kinds[grid.manifest_key].add((grid.variant, grid.device, grid.param_names, is_open))
        return kinds

    @cached_property
    def _varying(self) -> list[str]:
        """The keys that must be given a value to leave only one point of the sweep."""
        grids = [dict(_axes(grid)) for grid in self._plan.grids]
        keys = dict.fromkeys([*(key for axes in grids for key in axes), *self._fields_of_grids()])
        always = {link.key for grid in self._plan.grids for link in grid.links}
        always |= {key for key in keys if key.startswith(("kernel.", "dims."))}
        if self._plan.searched:
            always |= {key for key in keys if key.startswith(("params.", "local_size"))}
        if any(len(grid.sizes.base) > 1 for grid in self._plan.grids):
            always.add("size")
        for axes in grids:
            always |= {key for key, values in axes.items() if len(values) > 1}
        return [k for k in keys if k in always or any(a.get(k) != grids[0].get(k) for a in grids)]

    def _field(self, key: str, result: Result) -> str:
        """Write the value that a field of the manifest had at this point, in Hydra's syntax."""
        manifest = self._plan.manifests.get(result.manifest_key)
        data = manifest.data if manifest else {}
        own = value_at((data.get("variants") or {}).get(result.variant) or {}, key)
        return as_literal(field_text(value_at(data, key) if own is None else own))

    def _fields_of_grids(self) -> list[str]:
        """Return each `kernel.FIELD` that only some grids set, in a sweep of several kernels.

        With `kernel=NAME`, such a field would also apply to the other kernels.
        """
        if len({grid.kernel for grid in self._plan.grids}) < 2:
            return []
        # A folder of release 0.1.0 has no such section, and `rerun` reports a damaged file itself.
        with suppress(OSError, yaml.YAMLError, LookupError, TypeError):
            config = yaml.safe_load((self._folder.path / "config.yaml").read_bytes())
            keys = (key for grid in config["sweep"]["grids"] for key in grid)
            return [key for key in keys if key.startswith("kernel.")]
        return []

    @cached_property
    def _rerun(self) -> str:
        # The sweep's own command says how the runner is installed. `sync` must write the same text.
        is_script = self._sweep.command.startswith("opencl-runner ")
        program = "opencl-runner" if is_script else "python -m runner"
        return f"{program} rerun {_for_shell(str(self._folder.path.resolve()))}"

    def _find_source(self, result: Result) -> str:
        folder = f"{SOURCES}/{file_name(result.kernel)}/"
        saved = {name: path for name, path in self._files.items() if name.startswith(folder)}
        named = planned_field("source", result, self._sweep)
        if not named and (manifest := self._plan.manifests.get(result.manifest_key)):
            named = manifest.path  # The manifest has the kernel's text in its field `code`.
        # Of several source files, the earlier ones usually hold what the last one needs.
        parts = Path(named[-1] if isinstance(named, list) else named or "").parts
        endings = ("/" + "/".join(parts[start:]) for start in range(len(parts)))
        found = (name for end in endings for name in sorted(saved, key=len) if name.endswith(end))
        name = next(found, None) or min(saved, default=None)
        return artifacts.preview(name, saved[name]) if name else SOURCES

    @cached_property
    def _files(self) -> artifacts.Files:
        return artifacts.sources(self._folder)


def _axes(grid: Grid) -> Iterator[tuple[str, Sequence[object]]]:
    """Yield each key that a grid has, with its values. Those of sizes stay unparsed."""
    yield "kernel", [grid.kernel]
    yield from ((key, [label]) for key, label in grid.fields)
    yield "variant", [grid.variant]
    yield "size", [grid.size]
    yield from ((f"dims.{name}", [text]) for name, text in grid.dim_axes.items())
    yield "local_size", grid.local_sizes
    yield from ((f"params.{name}", values) for name, values in grid.params.items())
    yield "dtype", grid.dtypes
    yield "timing", [grid.timing]
    yield "iterations", grid.iterations
    yield "warmup", grid.warmups
    yield "cache", grid.caches
    yield "host_memory", grid.host_memories
    yield "device", [grid.device]
    yield "seed", grid.seeds
    yield from ((link.key, [link.text]) for link in grid.links)


def _for_shell(word: str) -> str:
    """Quote a word. Double quotes are easier to read around single ones, where they are safe."""
    return f'"{word}"' if "'" in word and not set(word) & set('"$`\\!') else shlex.quote(word)


def _item(value: object) -> str:
    """Write one value of an axis."""
    if value is None:
        return "null"
    text = str(value)
    return text if _PLAIN.fullmatch(text) and text != "null" else quote(as_literal(text))
