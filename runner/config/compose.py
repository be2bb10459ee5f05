"""Compose configurations with Hydra, without touching its global instance."""

import hashlib
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from runner import locations
from runner.config.axis import parse_axis, pick
from runner.config.experiment import is_path
from runner.config.overrides import Overrides, for_hydra
from runner.config.schema import Config
from runner.errors import UserError
from runner.manifest.yaml_file import read_mapping

CONFIG_NAME = "config"
SWEEPER = "hydra_plugins.opencl_runner.ChunkSweeper"
GROUPS = ("kernel", "timing", "tracking")

_PLUGINS = {  # each with its extra and its package
    "hydra/launcher/submitit_slurm": ("slurm", "hydra-submitit-launcher"),
    "hydra/launcher/submitit_local": ("slurm", "hydra-submitit-launcher"),
    "hydra/launcher/joblib": ("joblib", "hydra-joblib-launcher"),
}
_HYDRA_ERRORS = (HydraException, OmegaConfBaseException, YAMLError, ValueError, TypeError)


def to_yaml(config: object) -> str:
    return OmegaConf.to_yaml(config)


def to_plain(config: DictConfig) -> Any:
    """As dicts and lists, with its interpolations left unresolved."""
    return OmegaConf.to_container(config)


class Composer:
    def __init__(self, config_dir: Path | None = None) -> None:
        """The groups in `config_dir` come before the built-in ones."""
        if config_dir and not config_dir.is_dir():
            raise UserError(f"--config-dir: {config_dir} is not a folder.")
        self._folders = [*([config_dir.resolve()] if config_dir else []), locations.CONF]
        version.setbase("1.3")
        store = ConfigStore.instance()
        store.store(name="runner_schema", node=Config)
        store.store(group="hydra/sweeper", name="chunks", node={"_target_": SWEEPER})
        search_path = create_config_search_path(f"file://{locations.CONF}")
        for folder in self._folders[:-1]:
            search_path.prepend("command-line", f"file://{folder}", SearchPathQuery("main"))
        self.hydra = Hydra("runner", ConfigLoaderImpl(search_path))
        self._composed: dict[tuple[str, ...], DictConfig] = {}

    def files(self, group: str) -> dict[str, Path]:
        if group != "experiment":
            return locations.yaml_files(*(folder / group for folder in self._folders))
        own = (folder / name for folder in self._folders for name in (group, "experiments"))
        return locations.yaml_files(*own, locations.EXPERIMENTS)

    def select(self, group: str, text: str) -> list[Path]:
        """The files that `text` names, as options of the group or by path."""
        files, by_path = self.files(group), group in ("kernel", "experiment")
        whole = by_path and is_path(text) and Path(text).is_file()
        values = [text] if whole else parse_axis(group, text, list(files))
        paths = (
            _existing(group, value)
            if by_path and is_path(value)
            else files[pick(group, value, list(files))]
            for value in values
        )
        return list(dict.fromkeys(paths))

    def default(self, group: str) -> str:
        """Read from the primary config: composing it only for this would slow every start."""
        primary = locations.yaml_files(*self._folders)[CONFIG_NAME]
        entries = (e for e in read_mapping(primary).get("defaults", []) if isinstance(e, dict))
        for option in (entry[group] for entry in entries if group in entry):
            return str(option)
        raise UserError(f"{primary} has no default for {group}. Pass {group}=.")

    def arguments(self, overrides: Overrides, kernel: Path, timing: Path) -> list[str]:
        """Hydra's overrides for one kernel and one timing mode."""
        groups = [f"kernel={_stored(kernel)}", f"timing={timing.stem}"]
        if text := overrides.get("tracking"):
            chosen = self.select("tracking", text)
            if len(chosen) > 1:
                raise UserError(f"tracking={text}: tracking cannot be swept. Give it one value.")
            groups.append(f"tracking={chosen[0].stem}")
        values = ((k, v) for k, v in overrides.items() if v is not None and k not in GROUPS)
        return [*groups, *(for_hydra(key, value) for key, value in values)]

    def compose(self, arguments: list[str]) -> DictConfig:
        key = tuple(arguments)
        if key not in self._composed:
            try:
                self._composed[key] = self.hydra.compose_config(CONFIG_NAME, arguments, RunMode.RUN)
            except _HYDRA_ERRORS as error:
                raise explain(error) from None
        return self._composed[key]

    def job(self, arguments: list[str]) -> dict[str, Any]:
        """The configuration without Hydra's own part, with its interpolations resolved."""
        config = self.compose(arguments)
        try:
            values = {str(key): config[key] for key in config if key != "hydra"}
            return {
                key: OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
                if OmegaConf.is_config(value)
                else value
                for key, value in values.items()
            }
        except _HYDRA_ERRORS as error:
            raise explain(error) from None


def explain(error: Exception) -> UserError:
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
        if error.full_key == "tracking.uri":  # The cause would quote a part of the password.
            return UserError("tracking.uri has a ${...} with no value. In a password, $ is %24.")
        return UserError(f"{error.full_key or 'config'}: {str(error).splitlines()[0]}.")
    if isinstance(error, ValueError | TypeError):
        return UserError(f"An override does not fit the field that it names: {error}.")
    return UserError(str(error).split("Config search path")[0].strip())


def _existing(group: str, value: str) -> Path:
    path = Path(value).expanduser()
    if path.suffix == ".cl":
        raise UserError(
            f"{group}={value} is OpenCL source. Name the YAML manifest that declares it."
        )
    if path.suffix == ".spv":
        raise UserError(
            f"{group}={value} is SPIR-V, which the runner cannot build. Name the YAML manifest "
            "that declares its OpenCL C source."
        )
    if not path.is_file():
        raise UserError(f"{group}={value}: there is no file {path.absolute()}.")
    return path.resolve()


def _stored(manifest: Path) -> str:
    """Offer a manifest to Hydra. All go through our reader, and no two can share a name."""
    name = "manifest_" + hashlib.sha256(bytes(manifest)).hexdigest()[:12]
    try:
        ConfigStore.instance().store(group="kernel", name=name, node=read_mapping(manifest))
    except OmegaConfBaseException as error:
        raise UserError(f"{manifest}: {explain(error)}") from None
    return name
