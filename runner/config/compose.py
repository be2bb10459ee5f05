"""Find the config files that a command names, and compose them with its overrides."""

import hashlib
import os
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner import locations
from runner.config.axis import parse_axis, pick
from runner.config.experiment import is_path
from runner.config.hydra_internals import LocalHydra
from runner.config.names import CONFIG_FILE, config_folder, group_files
from runner.config.overrides import Overrides, as_literal, for_hydra
from runner.config.schema import Config
from runner.errors import UserError
from runner.manifest.yaml_file import read_mapping

SWEEPER = "hydra_plugins.opencl_runner.ChunkSweeper"
GROUPS = ("kernel", "timing", "tracking")

_PLUGINS = {  # This maps each launcher to the runner's extra and the PyPI package that provide it.
    "hydra/launcher/submitit_slurm": ("slurm", "hydra-submitit-launcher"),
    "hydra/launcher/submitit_local": ("slurm", "hydra-submitit-launcher"),
    "hydra/launcher/joblib": ("joblib", "hydra-joblib-launcher"),
}
_HYDRA_ERRORS = (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, TypeError)
# Only a composed config has both of these, because an experiment cannot set `timing.mode`.
_COMPOSED_SECTIONS = (rb"(?m)^kernel:\s*\n +\S", rb"(?m)^timing:\s*\n( .*\n)*? +mode: ")
# OmegaConf's reader, unlike PyYAML's, takes such text for a number or a boolean.
_NEEDS_QUOTES = re.compile(r"[yYnN]|[-+.0-9][0-9._]*([eE][-+]?[0-9]+)?")
_REGISTERED: dict[str, str] = {}  # This has the content of each manifest in Hydra's store, by name.


class _Dumper(yaml.SafeDumper):
    """Writes YAML in which all text stays text. Unlike OmegaConf, it accepts any `${` in it."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "'" if _NEEDS_QUOTES.fullmatch(text) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else style)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)


def to_yaml(config: object) -> str:
    """Write plain dicts and lists as YAML."""
    return yaml.dump(config, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def to_plain(config: DictConfig, resolve: bool = False) -> Any:
    """Convert a config to plain dicts and lists.

    `resolve` replaces each `${...}` that has a value before a job has started.
    """
    plain: Any = OmegaConf.to_container(config, enum_to_str=True)
    for key, value in plain.items() if resolve else ():
        with suppress(*_HYDRA_ERRORS):
            if isinstance(value, dict):
                plain[key] = to_plain(config[key], resolve)
            elif "${" in str(value):
                plain[key] = _resolved(config[key])
    return plain


def value_at(config: Any, key: str) -> Any:
    """Return the value of a dotted key in a config of plain dicts, or None."""
    for name in key.split("."):
        config = config.get(name) if isinstance(config, dict) else None
    return config


def is_saved_config(path: Path) -> bool:
    """Return whether `path` holds a composed config, as a sweep saves it and `--cfg` prints it."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    return all(re.search(pattern, content) for pattern in _COMPOSED_SECTIONS)


def is_primary(path: Path) -> bool:
    """Return whether `path` can replace conf/config.yaml. Its `defaults` then list the schema."""
    defaults = None if is_saved_config(path) else read_mapping(path).get("defaults")
    if not isinstance(defaults, list) or "config" in defaults:
        return False
    groups = {group for entry in defaults if isinstance(entry, dict) for group in entry}
    return "runner_schema" in defaults or groups >= {*GROUPS, "override hydra/sweeper"}


class Composer:
    """Composes configs from the built-in `conf/` folder and the user's `--config-dir`.

    A composer owns a Hydra instance and caches every config that it has composed. Each `Request`
    creates a composer for its command line.
    """

    def __init__(self, config_dir: Path | None = None) -> None:
        """A file in `config_dir` replaces the built-in file with the same group and name.

        For `--config-name`, `config_dir` is that file, which takes the place of the config.yaml
        beside it.
        """
        if config_dir and not config_dir.exists():
            raise UserError(f"--config-dir: {config_dir} is not a folder.")
        self._user_dir = config_folder(config_dir.resolve()) if config_dir else None
        own = [self._user_dir / CONFIG_FILE] if self._user_dir else []
        if config_dir and config_dir.is_file():
            own.insert(0, config_dir.resolve())
        own = [path for path in own if path.is_file()]
        self._primary = next(filter(is_primary, own), locations.CONF / CONFIG_FILE)
        # This is the user's config if it holds only some values, or if a sweep saved it. It is
        # then read as an experiment.
        self.base = own[0] if own and own[0] != self._primary else None
        store, name = ConfigStore.instance(), self._primary.stem
        store.store(name="runner_schema", node=Config)
        store.store(group="hydra/sweeper", name="chunks", node={"_target_": SWEEPER})
        if own and self._primary not in own:  # Hydra would find the user's config.yaml first.
            store.store(name=(name := "runner_defaults"), node=self.primary)
        self.hydra = LocalHydra(locations.CONF, self._user_dir, name)
        self._composed: dict[tuple[str, ...], DictConfig] = {}
        # These are the user's timing configs that a saved config holds, by name.
        self.saved_timings: dict[str, dict[str, Any]] = {}

    @cached_property
    def primary(self) -> dict[str, Any]:
        """The content of the primary config. Reading it is much quicker than composing it."""
        return read_mapping(self._primary)

    def files(self, group: str) -> dict[str, Path]:
        """Return the YAML files of a config group, such as `kernel`, by option name."""
        saved = {name: Path(f"{name}.yaml") for name in self.saved_timings if group == "timing"}
        return group_files(group, self._user_dir) | saved

    def select(self, group: str, text: str) -> list[Path]:
        """Return the files that `group=text` selects, as in `kernel=matmul,saxpy`.

        A kernel or an experiment can also be selected by the path of its file.
        """
        files = self.files(group)
        allows_paths = group in ("kernel", "experiment")
        is_one_path = allows_paths and is_path(text) and Path(text).exists()
        paths = []
        for value in [text] if is_one_path else parse_axis(group, text, list(files)):
            is_sweep = group == "experiment" and value not in files and _holds_config(Path(value))
            if is_sweep or (allows_paths and is_path(value)):
                paths.append(_existing_file(group, value))
            else:
                paths.append(files[pick(group, value, list(files))])
        return list(dict.fromkeys(paths))

    def default(self, group: str) -> str:
        """Return the group's default option, such as `matmul` for the group `kernel`."""
        for entry in self.primary.get("defaults", []):
            if isinstance(entry, dict) and group in entry:
                return str(entry[group])
        raise UserError(f"{self._primary} has no default for {group}. Pass {group}=.")

    def arguments(self, overrides: Overrides, kernel: Path, timing: Path) -> list[str]:
        """Translate the overrides into Hydra's syntax, for one kernel file and one timing file."""
        option = timing.stem
        if saved := self.saved_timings.get(option):
            option = f"saved_{option}"
            ConfigStore.instance().store(group="timing", name=option, node=saved)
        groups = [f"kernel={_register_manifest(kernel)}", f"timing={option}"]
        if text := overrides.get("tracking"):
            chosen = self.select("tracking", text)
            if len(chosen) > 1:
                raise UserError(f"tracking={text}: tracking cannot be swept. Give it one value.")
            groups.append(f"tracking={chosen[0].stem}")
        values = ((k, v) for k, v in overrides.items() if v is not None and k not in GROUPS)
        return [*groups, *(for_hydra(key, value) for key, value in values)]

    def compose(self, arguments: list[str]) -> DictConfig:
        """Return the whole composed config, including the section `hydra`."""
        key = tuple(arguments)
        if key not in self._composed:
            try:
                self._composed[key] = self.hydra.compose(arguments)
            except _HYDRA_ERRORS as error:
                raise _as_user_error(error) from None
        return self._composed[key]

    def job(self, arguments: list[str], keys: list[str]) -> dict[str, Any]:
        """Return these top-level keys of the composed config, as plain dicts.

        Every `${...}` in it is resolved.
        """
        config = self.compose(arguments)
        try:
            return {key: _resolved(config[key]) for key in keys}
        except _HYDRA_ERRORS as error:
            raise _as_user_error(error) from None


def _resolved(value: Any) -> Any:
    if OmegaConf.is_config(value):
        return OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
    return value


def _as_user_error(error: Exception) -> UserError:
    """Turn an error from Hydra or OmegaConf into a short message for the user."""
    if isinstance(error, MissingConfigException) and error.missing_cfg_file in _PLUGINS:
        extra, package = _PLUGINS[error.missing_cfg_file]
        return UserError(
            f"The launcher {error.missing_cfg_file.rpartition('/')[2]} is not installed. "
            f"Run `pip install {package}`, which is the extra `{extra}`."
        )
    cause = error.__cause__
    if isinstance(cause, OmegaConfBaseException):
        error = cause
    if isinstance(error, OmegaConfBaseException):
        # OmegaConf's message would quote a part of the password.
        if error.full_key == "tracking.uri":
            return UserError("tracking.uri has a ${...} with no value. In a password, $ is %24.")
        return UserError(f"{error.full_key or 'config'}: {str(error).splitlines()[0]}.")
    if isinstance(error, ValueError | TypeError):
        return UserError(f"An override does not fit the field that it names: {error}.")
    return UserError(str(error).split("Config search path")[0].strip())


def _holds_config(folder: Path) -> bool:
    return os.access(folder / CONFIG_FILE, os.F_OK)


def _existing_file(group: str, value: str) -> Path:
    path = Path(value).expanduser()
    if language := {".cl": "OpenCL", ".cu": "CUDA", ".cuh": "CUDA"}.get(path.suffix):
        raise UserError(
            f"{group}={value} is {language} source. Name the YAML manifest that declares it."
        )
    if path.suffix == ".spv":
        raise UserError(
            f"{group}={value} is SPIR-V, which the runner cannot build. Name the YAML manifest "
            "that declares its OpenCL C source."
        )
    if group == "experiment" and _holds_config(path):
        path /= CONFIG_FILE
    if not path.is_file():
        raise UserError(f"{group}={value}: there is no file {path.absolute()}.")
    return path.resolve()


def _register_manifest(manifest: Path) -> str:
    """Register a manifest file as an option of the group `kernel`, and return the option's name.

    The file is read by the runner's stricter YAML reader, not by Hydra's. The name contains a hash
    of the path, so two manifests with the same file name do not clash.
    """
    name = "manifest_" + hashlib.sha256(bytes(manifest)).hexdigest()[:12]
    data = read_mapping(manifest)
    variants = data.get("variants")
    for section in (data, *(variants.values() if isinstance(variants, dict) else ())):
        if isinstance(section, dict) and isinstance(section.get("code"), str):
            section["code"] = as_literal(section["code"])  # A `${` in source code is only text.
    try:
        # Storing is slow, and one command registers a manifest several times. The contents are
        # compared as text, because `==` would treat 1 and 1.0 as equal.
        if _REGISTERED.get(name) != repr(data):
            ConfigStore.instance().store(group="kernel", name=name, node=data)
            _REGISTERED[name] = repr(data)
    except OmegaConfBaseException as error:
        raise UserError(f"{manifest}: {_as_user_error(error)}") from None
    return name
