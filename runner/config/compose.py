"""Find the config files that a command names, and compose them with its overrides."""

import hashlib
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from runner import locations
from runner.config.axis import parse_axis, pick
from runner.config.experiment import is_path
from runner.config.hydra_internals import CONFIG_NAME, LocalHydra
from runner.config.overrides import Overrides, for_hydra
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
_HYDRA_ERRORS = (HydraException, OmegaConfBaseException, YAMLError, ValueError, TypeError)


def to_yaml(config: object) -> str:
    return OmegaConf.to_yaml(config)


def to_plain(config: DictConfig) -> Any:
    """Convert a config to plain dicts and lists. Each `${...}` in it is left unresolved."""
    return OmegaConf.to_container(config)


class Composer:
    """Composes configs from the built-in `conf/` folder and the user's `--config-dir`.

    A composer owns a Hydra instance and caches every config that it has composed. Each `Request`
    creates a composer for its command line.
    """

    def __init__(self, config_dir: Path | None = None) -> None:
        """A file in `config_dir` replaces the built-in file with the same group and name."""
        if config_dir and not config_dir.is_dir():
            raise UserError(f"--config-dir: {config_dir} is not a folder.")
        user_dir = config_dir.resolve() if config_dir else None
        self._folders = [user_dir, locations.CONF] if user_dir else [locations.CONF]
        store = ConfigStore.instance()
        store.store(name="runner_schema", node=Config)
        store.store(group="hydra/sweeper", name="chunks", node={"_target_": SWEEPER})
        self.hydra = LocalHydra(locations.CONF, user_dir)
        self._composed: dict[tuple[str, ...], DictConfig] = {}

    def files(self, group: str) -> dict[str, Path]:
        """Return the YAML files of a config group, such as `kernel`, by option name."""
        if group != "experiment":
            return locations.yaml_files(*(folder / group for folder in self._folders))
        folders = (folder / name for folder in self._folders for name in (group, "experiments"))
        return locations.yaml_files(*folders, locations.EXPERIMENTS)

    def select(self, group: str, text: str) -> list[Path]:
        """Return the files that `group=text` selects, as in `kernel=matmul,saxpy`.

        A kernel or an experiment can also be selected by the path of its file.
        """
        files = self.files(group)
        allows_paths = group in ("kernel", "experiment")
        is_one_path = allows_paths and is_path(text) and Path(text).is_file()
        paths = []
        for value in [text] if is_one_path else parse_axis(group, text, list(files)):
            if allows_paths and is_path(value):
                paths.append(_existing_file(group, value))
            else:
                paths.append(files[pick(group, value, list(files))])
        return list(dict.fromkeys(paths))

    def default(self, group: str) -> str:
        """Return the group's default option, such as `matmul` for the group `kernel`.

        This reads config.yaml directly, because composing it would slow down every command.
        """
        primary = locations.yaml_files(*self._folders)[CONFIG_NAME]
        for entry in read_mapping(primary).get("defaults", []):
            if isinstance(entry, dict) and group in entry:
                return str(entry[group])
        raise UserError(f"{primary} has no default for {group}. Pass {group}=.")

    def arguments(self, overrides: Overrides, kernel: Path, timing: Path) -> list[str]:
        """Translate the overrides into Hydra's syntax, for one kernel file and one timing file."""
        groups = [f"kernel={_register_manifest(kernel)}", f"timing={timing.stem}"]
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

    def job(self, arguments: list[str]) -> dict[str, Any]:
        """Return the composed config as plain dicts, without the section `hydra`.

        Every `${...}` in it is resolved.
        """
        config = self.compose(arguments)
        try:
            return {str(key): _resolved(config[key]) for key in config if key != "hydra"}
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


def _existing_file(group: str, value: str) -> Path:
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


def _register_manifest(manifest: Path) -> str:
    """Register a manifest file as an option of the group `kernel`, and return the option's name.

    The file is read by the runner's stricter YAML reader, not by Hydra's. The name contains a hash
    of the path, so two manifests with the same file name do not clash.
    """
    name = "manifest_" + hashlib.sha256(bytes(manifest)).hexdigest()[:12]
    try:
        ConfigStore.instance().store(group="kernel", name=name, node=read_mapping(manifest))
    except OmegaConfBaseException as error:
        raise UserError(f"{manifest}: {_as_user_error(error)}") from None
    return name
