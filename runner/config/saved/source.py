"""Read the files from which a command takes its keys: experiments, and saved or partial configs.

Each is read as an experiment. So any override can be put on top of a saved config, and an edit of
one of its keys takes effect.
"""

import json
import os
import re
import warnings
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import yaml

from runner import locations
from runner.config.compose import Composer, is_primary, is_saved_config
from runner.config.experiment import Experiment, read_experiment
from runner.config.names import CONFIG_FILE
from runner.config.overrides import Overrides, as_literal, require_key
from runner.config.saved.section import Source, manifest_path, released_section, stored_path
from runner.config.schema import TimingConfig
from runner.errors import UserError
from runner.manifest.spelling import quote
from runner.manifest.yaml_file import read_mapping
from runner.results.folder import SOURCES, file_name

# This returns the manifest to use for the kernel of a given name.
FindManifest = Callable[[str], Path]


def read_source(
    composer: Composer, command_line: Overrides, find_manifest: FindManifest | None = None
) -> Source:
    """Read the files that `experiment=` and `--config-name` select, and remove that override.

    `rerun` passes `find_manifest`, so that a saved config does not use the original manifests.
    """
    named = command_line.pop("experiment", None)
    paths = composer.select("experiment", named) if named else []

    def read(path: Path) -> Source:
        if is_saved_config(path):
            return _SavedConfig(path, composer, command_line, find_manifest).source()
        return _read_plain(path, read)

    sources = list(map(read, paths))
    if composer.base:
        base = read(composer.base)
        if base.name == Path(CONFIG_FILE).stem:  # That name says nothing about a sweep.
            base = replace(base, name=None)
        sources = [_on_top_of(base, source) for source in sources] or [base]
    if not sources:
        return Source()
    experiments = [experiment for source in sources for experiment in source.experiments]
    name = "+".join(source.name for source in sources if source.name)
    is_search = any(source.is_search for source in sources)
    return Source(experiments, name or None, sources[0].started_in, is_search)


def _read_plain(path: Path, read: Callable[[Path], Source]) -> Source:
    """Read an experiment, or a config of the user's. `read` reads a config that it extends."""
    data = read_mapping(path)
    defaults = data.get("defaults")
    # In Hydra, a config extends the primary one by listing it in `defaults`.
    extends = isinstance(defaults, list) and "config" in defaults
    if isinstance(defaults, list):
        data["defaults"] = [entry for entry in defaults if entry != "config"]
    source = Source([read_experiment(path, data)], path.stem)
    sibling = path.with_name(CONFIG_FILE)
    if extends and sibling != path and sibling.is_file() and not is_primary(sibling):
        return _on_top_of(read(sibling), source)
    return source


def _on_top_of(base: Source, top: Source) -> Source:
    """Return `top`, with the values of `base` for the keys that it does not set."""
    below = base.experiments[0]
    if len(below.blocks) > 1:
        raise UserError(
            f"{below.path} has several grids, so {top.experiments[0].path} cannot extend it. "
            "To run the grids of both, name both in experiment=."
        )
    merged = []
    for experiment in top.experiments:
        blocks = tuple(replace(b, axes=below.blocks[0].axes | b.axes) for b in experiment.blocks)
        settings = below.settings | experiment.settings
        merged.append(replace(experiment, settings=settings, blocks=blocks))
    return Source(merged, top.name, base.started_in)


class _SavedConfig:
    """A sweep's config.yaml, while it is being turned into an experiment."""

    def __init__(
        self,
        path: Path,
        composer: Composer,
        command_line: Overrides,
        find_manifest: FindManifest | None,
    ) -> None:
        self._path, self._composer = path, composer
        self._command_line, self._find_manifest = command_line, find_manifest
        self._record = _read_record(path.with_name("sweep.json"))
        self._located: dict[str, Path] = {}

    def source(self) -> Source:
        try:
            # `read_mapping` limits the size of a file, and a sweep can have thousands of grids.
            self._config: dict[str, Any] = yaml.safe_load(self._path.read_bytes())
            self._plan: dict[str, Any] = self._record.get("plan", {})
            self._manifests: dict[str, Any] = self._plan.get("manifests", {})
            return self._source()
        except (yaml.YAMLError, KeyError, TypeError, AttributeError, RecursionError) as error:
            detail = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise UserError(f"{self._path} is damaged: {' '.join(detail.split())}.") from None

    def _source(self) -> Source:
        section = dict(self._config.get("sweep") or self._released_section())
        name, answers = section.pop("name", None), self._answers(section.pop("answers", []))
        self._composer.saved_timings |= section.pop("timing_configs", {})
        started_in = Path(section.pop("started_in", "."))
        grids = [self._with_files(dict(grid)) for grid in section.pop("grids", None) or [{}]]
        data = self._top_level() | self._timing([section, *grids]) | self._with_files(section)
        if not self._find_manifest:
            data |= self._follow_edits(data, grids)
        experiment = read_experiment(self._path, data | {"grids": grids})
        experiments = [replace(experiment, answer=answers[0] if answers else None)]
        experiments += [Experiment(self._path, {}, (), answer) for answer in answers[1:]]
        self._warn_of_hydra_keys()
        started_in = started_in.resolve() if started_in.is_dir() else Path.cwd()
        return Source(experiments, name, started_in, self._plan.get("searched", False))

    def _top_level(self) -> dict[str, Any]:
        """Return the keys at the top level, but for those that `source` reads in another way."""
        data = {
            key: value
            for key, value in self._config.items()
            if value is not None and key not in ("kernel", "timing", "tracking", "sweep", "tasks")
        }
        for key in ("params", "dims"):  # A grid must be able to replace a single one of these.
            data |= {f"{key}.{name}": value for name, value in data.pop(key, {}).items()}
        for key in [key for key in data if key in self._config and key != "hydra"]:
            try:
                require_key(key)
            except UserError as error:
                self._warn(f"{str(error).partition(' Choose from')[0]} That line is not used")
                del data[key]
        if self._record or os.path.lexists(Path(data.get("out", "")).expanduser()):
            data.pop("out", None)
        if "label" in data:
            data["label"] = quote(str(data["label"]))
        return data | self._tracking()

    def _warn_of_hydra_keys(self) -> None:
        """Warn of the sweep's launcher and variables. As in Hydra, config.yaml has neither."""
        launcher = self._plan.get("settings", {}).get("launcher")
        if launcher and "hydra/launcher" not in self._command_line:
            pairs = launcher["overrides"].items()
            words = " ".join(f"{key}={value}" for key, value in pairs if "launcher" in key)
            self._warn(f"its sweep used a launcher, which it does not hold. To use it, add {words}")
        for key in re.findall(r"hydra\.job\.env_set\.\w+", self._record.get("command", "")):
            if key not in self._command_line:
                self._warn(f"its sweep set {key}, which it does not hold. To set it, pass it again")

    def _tracking(self) -> dict[str, Any]:
        tracking = self._config["tracking"]
        data = {"tracking": "mlflow" if tracking["enabled"] else "none"}
        if tracking.get("experiment"):
            data["tracking.experiment"] = as_literal(str(tracking["experiment"]))
        uri = tracking.get("uri")
        is_replaced = self._command_line.get("tracking") not in (None, "mlflow")
        if not uri or is_replaced or "tracking.uri" in self._command_line:
            return data
        if "***" in uri:
            if _fills_in(os.environ.get("MLFLOW_TRACKING_URI", ""), uri):
                return data  # The default of tracking.uri is that variable.
            raise UserError(
                f"{self._path} logs to {uri}, and the password is never saved. Set "
                "MLFLOW_TRACKING_URI to the whole URI, or pass tracking.uri= or tracking=none."
            )
        store = re.fullmatch(r"sqlite:///(/[^?%]*)", uri)
        if store and not Path(store[1]).parent.is_dir():
            self._warn(
                f"the folder of its MLflow store {store[1]} is gone. Using the default store"
            )
            return data
        return data | {"tracking.uri": uri}

    def _timing(self, grids: list[dict[str, Any]]) -> dict[str, Any]:
        """Return the overrides for the section `timing`, which describes the first timing mode."""
        timing = dict(self._config["timing"])
        data = {"timing": timing.pop("mode")}
        names = [name for grid in grids for name in grid.get("timing") or ()]
        if names and (own := self._composer.saved_timings):
            # Each of the user's timing configs has settings, which an override would replace.
            first = asdict(TimingConfig()) | own.get(names[0], {})
            timing = {key: value for key, value in timing.items() if str(first[key]) != str(value)}
        return data | {f"timing.{key}": value for key, value in timing.items()}

    def _with_files(self, grid: dict[str, Any]) -> dict[str, Any]:
        """Replace the list of kernels in `grid` with the text of an override that selects them."""
        names = grid.pop("kernel", None)
        if names and "kernel" not in self._command_line:
            listed = names if isinstance(names, list) else [names]
            grid["kernel"] = ",".join(quote(str(self._locate(name))) for name in listed)
        return grid

    def _locate(self, name: str) -> Path:
        """Return the manifest for the name of a built-in kernel, or for a manifest's old path."""
        if name not in self._located:
            path = manifest_path(name)
            if self._find_manifest:
                path = self._find_manifest(self._kernel_name(path))
            elif not path.is_file():
                copy = self._copy_of(path)
                self._warn(f"its manifest {path} is gone. Using the sweep's copy, {copy}")
                path = copy
            self._located[name] = path
        return self._located[name]

    def _kernel_name(self, manifest: Path) -> str:
        stored = (each for each in self._manifests.values() if stored_path(each) == manifest)
        return str(next((each["data"].get("name") for each in stored), None) or manifest.stem)

    def _copy_of(self, manifest: Path) -> Path:
        files = (self._path.parent / SOURCES / file_name(self._kernel_name(manifest))).rglob("*")
        if copy := next((file for file in sorted(files) if file.name == manifest.name), None):
            return copy
        raise UserError(
            f"{self._path} needs the manifest {manifest}, and its folder has no copy of that. "
            "Name the manifest with kernel=PATH."
        )

    def _follow_edits(self, data: dict[str, Any], grids: list[dict[str, Any]]) -> dict[str, Any]:
        """Warn of each manifest that has changed. Return what keeps the sweep's sizes the same."""
        keys = (key.split(".") for grid in (data, *grids) for key in grid)
        overridden = {key[1] for key in keys if key[0] == "kernel" and len(key) > 1}
        declared = {stored_path(each): each["declared"] for each in self._manifests.values()}
        kept = {}
        for index, (name, path) in enumerate(self._located.items()):
            now = _as_json(read_mapping(path))
            then = self._config["kernel"] if index == 0 else declared.get(manifest_path(name), now)
            then = _as_json(then)
            changed = [
                key
                for key in now | then
                if then.get(key) != now.get(key) and "${" not in str(now.get(key))
                if key not in overridden and not (overridden and key == "variants")
            ]
            has_one_size = len(self._located) == 1 and "'size':" not in str(then.get("variants"))
            if "size" in changed and "size" not in data and "size" in then and has_one_size:
                changed.remove("size")
                kept["size"] = then["size"]
            if changed:
                self._warn(
                    f"its kernel differs from {path} in {', '.join(changed)}. The sweep uses that "
                    "manifest as it is now. Set a field with kernel.FIELD=, or measure the sweep's "
                    "own copy with `rerun`"
                )
        return kept

    def _answers(self, targets: list[str]) -> list[str]:
        answers = []
        for target in targets:
            file, _, function = target.rpartition(":")
            if (path := locations.EXPERIMENTS / file).is_file():
                answers.append(f"{path}:{function}")
            else:
                self._warn(f"the file of its `answer`, {path}, is gone. The sweep runs without it")
        return answers

    def _released_section(self) -> dict[str, Any]:
        """Rebuild the section `sweep` from the sweep.json of release 0.1.0."""
        if not self._manifests:
            if "kernel" in self._command_line:
                return {}
            raise UserError(
                f"{self._path} does not say where its manifest is. Run it from the sweep's folder, "
                "beside sweep.json, or name the manifest with kernel=PATH."
            )
        section = released_section(self._record)
        # The top level has the first grid's values, and each rebuilt grid has all of its own.
        for key in ("variant", "local_size", "params") if "grids" in section else ():
            self._config.pop(key, None)
        return section

    def _warn(self, problem: str) -> None:
        warnings.warn(f"{self._path}: {problem}.", stacklevel=2)


def _read_record(path: Path) -> dict[str, Any]:
    """Return the content of sweep.json, or nothing if the config has been copied without it."""
    if not path.is_file():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise UserError(f"{path} is damaged, or was not written by opencl-runner.") from None


def _as_json(manifest: object) -> dict[str, Any]:
    """Return a manifest as JSON would hold it, so that one from YAML can be compared with it."""
    return dict(json.loads(json.dumps(manifest, default=str)))


def _fills_in(uri: str, redacted: str) -> bool:
    """Return whether `uri` is `redacted` with its passwords."""
    return bool(re.fullmatch(".+".join(map(re.escape, redacted.split("***"))), uri))
