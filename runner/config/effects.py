"""Give Hydra's own keys their effect on a sweep, and warn of each key that can have none.

A sweep is one Hydra job for each round, with one folder for all of them. So the runner itself
applies the keys that place the folder and that set the environment.
"""

import copy
import itertools
import os
import re
import secrets
import warnings
from datetime import datetime
from pathlib import Path
from typing import Any

from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf, flag_override
from omegaconf.errors import OmegaConfBaseException

from runner.config.axis import split_items, unquote
from runner.config.compose import GROUPS, Composer, to_plain, value_at
from runner.config.overrides import Overrides, as_literal
from runner.errors import UserError
from runner.results.folder import file_name

_RUN_DIR, _SWEEP_DIR = "hydra.run.dir", "hydra.sweep.dir"
# Hydra's defaults for those keys. They do not place the folder unless the user has written them.
_DEFAULT_DIRS = {
    _RUN_DIR: "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}",
    _SWEEP_DIR: "multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}",
}
_NO_LOGGING = "the runner does not use Python's logging. A worker's output is in worker.log"
_OWN_HELP = "the runner writes its own help"
_SET_BY_HYDRA = "Hydra sets it for each job"
# This maps keys, and whole sections of keys, to the reason why they have no effect.
_IDLE = {
    "hydra.job.chdir": "a sweep stays in the folder in which it was started",
    "hydra.sweep.subdir": "all points of a sweep share one folder. Place it with hydra.sweep.dir",
    "hydra.searchpath": "the runner's own groups are not looked up there. Pass --config-dir DIR",
    "hydra.verbose": _NO_LOGGING,
    "hydra.job_logging": _NO_LOGGING,
    "hydra.hydra_logging": _NO_LOGGING,
    "hydra.help": _OWN_HELP,
    "hydra.hydra_help": _OWN_HELP,
    "hydra.job.id": _SET_BY_HYDRA,
    "hydra.job.num": _SET_BY_HYDRA,
    "hydra.job.config_name": _SET_BY_HYDRA,
    "hydra.runtime": _SET_BY_HYDRA,
    "hydra.overrides": _SET_BY_HYDRA,
}
# With these values, the idle keys ask for what the runner does anyway.
_AS_IT_IS = {
    "hydra.job.chdir": (False, None),
    "hydra.sweep.subdir": (".", "${hydra.job.num}"),
    "hydra.searchpath": ([],),
    "hydra.verbose": (False,),
}


def apply_hydra_keys(
    composer: Composer, arguments: list[str], overrides: Overrides, command_line: Overrides
) -> str | None:
    """Apply Hydra's keys to a new sweep. Return its folder, or None for a new one in results/.

    `overrides` are those of the experiments and of the command line together, and `arguments` are
    the same in Hydra's syntax.
    """
    config = composer.compose(arguments)
    hydra = {"hydra": to_plain(config.hydra)}
    for idle, reason in _idle_hydra_keys(hydra, overrides) + _idle_keys(config, command_line):
        _warn(f"{idle} has no effect, because {reason}.")
    if config.hydra.runtime.choices["hydra/launcher"] == "basic":
        _set_environment(config)
    key = _placing_key(composer, hydra | {"out": config.out}, overrides, command_line)
    if key is None or key == "out":
        return None if config.out is None else str(config.out)
    names = {group: _option_names(composer, group, overrides) for group in GROUPS}
    try:
        text = _resolved_folder(config, key, str(value_at(hydra, key)), names, command_line)
    except (OmegaConfBaseException, HydraException, ValueError) as error:
        problem = str(error).splitlines()[0].rstrip(".")
        _warn(f"{key} cannot be resolved: {problem}. The sweep's folder is under results/.")
        return None
    return _unused_folder(key, text, names["kernel"])


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=2)


def _idle_hydra_keys(config: dict[str, Any], overrides: Overrides) -> list[tuple[str, str]]:
    """Return each of Hydra's keys that is set and has no effect, with the reason."""
    idle = []
    for section, reason in _IDLE.items():
        given = [key for key in overrides if f"{key}.".replace("/", ".").startswith(f"{section}.")]
        if section in _AS_IT_IS:  # The composed value also shows what a config folder has set.
            value = value_at(config, section)
            is_default = value in _AS_IT_IS[section] and not (given and "${" in str(value))
            given = [] if is_default else [section]
        idle += [(key, reason) for key in given if overrides.get(key) not in ("none", "disabled")]
    return idle


def _idle_keys(config: DictConfig, command_line: Overrides) -> list[tuple[str, str]]:
    """Return each key of the command line that another key leaves without effect."""
    idle = []
    if not config.tracking.enabled:
        reason = "tracking is off. Pass it to `sync` to log this sweep later"
        idle += [("tracking.uri", reason), ("tracking.experiment", reason)]
    counts = split_items(command_line.get("iterations") or "auto")
    # With timing=amortized, and for a baseline, the number of samples is never fixed.
    timings = split_items(command_line.get("timing") or config.timing.mode)
    is_fixed = all(map(str.isdecimal, counts)) and set(timings) <= {"kernel", "wall", "system"}
    if is_fixed and config.baseline != "numpy":
        reason = "it applies only to iterations=auto"
        idle += [("timing.precision", reason), ("timing.time_cap", reason)]
    return [(key, reason) for key, reason in idle if command_line.get(key)]


def _set_environment(config: DictConfig) -> None:
    """Apply `hydra.job.env_set` now. Hydra would apply it only after the first worker has begun."""
    try:
        variables = {str(name): str(value) for name, value in config.hydra.job.env_set.items()}
    except OmegaConfBaseException:
        return  # It needs a value of the job, such as ${hydra.job.num}, so it is left to Hydra.
    os.environ.update(variables)


def _placing_key(
    composer: Composer, config: dict[str, Any], overrides: Overrides, command_line: Overrides
) -> str | None:
    """Return the key that places the sweep's folder, and warn of any other that was typed.

    The command line comes before an experiment, and an experiment before a config folder. Within
    each, `out` comes first, and then the key that Hydra would use.
    """
    is_multirun = value_at(config, "hydra.mode") == "MULTIRUN"
    keys = ("out", _SWEEP_DIR, _RUN_DIR) if is_multirun else ("out", _RUN_DIR, _SWEEP_DIR)
    in_files = {
        key: value
        for key in keys
        if (value := value_at(config, key)) != _DEFAULT_DIRS.get(key)
        or value_at(composer.primary, key)
    }
    layers = (command_line, overrides, in_files)
    chosen = next((key for layer in layers for key in keys if layer.get(key)), None)
    for key in keys:
        if key != chosen and command_line.get(key):
            _warn(f"{key} has no effect, because {chosen} places the sweep's folder.")
    return chosen


def _option_names(composer: Composer, group: str, overrides: Overrides) -> str:
    """Return what is selected from a config group, as in `matmul` or `matmul+saxpy`."""
    files = composer.select(group, overrides.get(group) or composer.default(group))
    return "+".join(path.stem for path in files)


def _resolved_folder(
    composed: DictConfig, key: str, text: str, names: dict[str, str], command_line: Overrides
) -> str:
    """Resolve `text`, the value of `key`, with the values that a user of Hydra expects.

    Hydra has seen the overrides only in the runner's spelling, with a kernel as a hashed name.
    """
    config = copy.deepcopy(composed)
    text = text.replace("${hydra:", "${hydra.")
    # A group's own value is a whole section, which cannot be part of a path.
    text = re.sub(rf"\$\{{({'|'.join(GROUPS)})\}}", r"${hydra.runtime.choices.\1}", text)
    with flag_override(config, ["struct", "readonly"], False):
        hydra = config.hydra
        hydra.runtime.choices.update(names)
        hydra.job.override_dirname = _override_dirname(hydra.job.config, command_line)
        config.tracking.uri = None  # A password must not become part of a path.
        OmegaConf.update(config, key, text)
        return str(OmegaConf.select(config, key, throw_on_missing=True))


def _override_dirname(job_config: DictConfig, command_line: Overrides) -> str:
    style = job_config.override_dirname
    left_out = (*style.exclude_keys, "tracking.uri")
    return str(style.item_sep).join(
        as_literal(f"{key}{style.kv_sep}{unquote(value)}".replace("/", "_"))
        for key, value in sorted(command_line.items())
        if value and key not in left_out and not key.startswith("hydra")
    )


def _unused_folder(key: str, text: str, name: str) -> str | None:
    """Return the folder `text` if it is new or empty. Otherwise warn, and return one near it.

    Hydra writes into a folder that is in use. The runner never does, since a folder is one sweep.
    """
    path = Path(text).expanduser()
    try:
        nearest = next(p for p in (path.absolute(), *path.absolute().parents) if p.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise UserError(f"{nearest} is not a folder that can be written to")
        if path.resolve() == Path.cwd():
            raise UserError("a sweep needs a folder of its own")
        if not path.exists() or not any(path.iterdir()):
            return text
    except (UserError, OSError) as error:
        _warn(f"{key}={text} is not used: {error}. The sweep's folder is under results/.")
        return None
    if (path / "sweep.json").exists():
        numbered = (Path(f"{os.path.normpath(path)}-{number}") for number in itertools.count(2))
        other = next(place for place in numbered if not os.path.lexists(place))
        _warn(f"{key}: {path} already holds a sweep. This sweep's folder is {other}.")
    else:
        other = path / f"{datetime.now():%Y%m%d-%H%M%S}-{file_name(name)}-{secrets.token_hex(2)}"
        _warn(f"{key}: {path} is not empty. This sweep's folder is {other}.")
    return str(other)
