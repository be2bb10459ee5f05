"""The Hydra launcher that spreads a sweep over tasks, where it has one."""

import dataclasses
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.config.overrides import Overrides, for_hydra
from runner.errors import UserError, unknown

GROUP = "hydra/launcher"
PREFIX = "hydra.launcher."


class LauncherKind(StrEnum):
    SLURM = "submitit_slurm"
    LOCAL = "submitit_local"
    JOBLIB = "joblib"


_BACKENDS = {
    "BasicLauncher": None,
    "SlurmLauncher": LauncherKind.SLURM,
    "LocalLauncher": LauncherKind.LOCAL,
    "JoblibLauncher": LauncherKind.JOBLIB,
}
# What submitit takes beyond the fields that Hydra's plugin declares.
_MORE_FOR_SLURM = (
    *("exclusive", "nodelist", "dependency", "mail_type", "mail_user", "wckey"),
    *("srun_args", "use_srun", "teardown"),
)


@dataclass(frozen=True)
class Launcher:
    backend: LauncherKind
    overrides: dict[str, str]  # those of Hydra's own keys, from which `resume` composes it again
    config_dir: str | None
    tasks: int | None  # None leaves the number to us
    at_once: int | None  # the most tasks that may run at a time, where the user has set a limit

    @property
    def arguments(self) -> list[str]:
        return hydra_arguments(dict(self.overrides))


def hydra_arguments(overrides: Overrides) -> list[str]:
    """All that a task's Hydra is told. The rest is in the sweep's folder, and tracking is ours."""
    own = (for_hydra(key, value) for key, value in hydra_overrides(overrides).items())
    return [*own, "tracking=none", "++tracking.uri=null"]


def hydra_overrides(overrides: Overrides) -> dict[str, str]:
    return {k: v for k, v in overrides.items() if k.startswith("hydra") and v is not None}


def read_launcher(
    hydra: DictConfig, overrides: Overrides, config_dir: Path | None, tasks: str
) -> Launcher | None:
    """None for Hydra's basic launcher. `hydra` is that part of the composed config."""
    choices, settings = hydra.runtime.choices, hydra.launcher
    if choices["hydra/sweeper"] != "chunks":
        raise UserError(f"hydra/sweeper={choices['hydra/sweeper']} is not supported. Leave it out.")
    if (name := str(settings.get("_target_")).rpartition(".")[2]) not in _BACKENDS:
        raise UserError(
            f"{GROUP}={choices[GROUP]} is not supported. Choose from: {', '.join(LauncherKind)}."
        )
    own, backend = hydra_overrides(overrides), _BACKENDS[name]
    given = [key for key in own if key.startswith(PREFIX)]
    if backend is None:
        for key in given + ["tasks"] * (tasks != "auto"):
            raise UserError(
                f"{key} needs a launcher. Add {GROUP}={LauncherKind.SLURM}, or another."
            )
        return None
    _require_known(given, settings, backend)
    try:
        at_once = _at_once(settings, backend)
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}.") from None
    folder = str(config_dir.resolve()) if config_dir else None
    return Launcher(backend, own, folder, _tasks(tasks), at_once)


def _require_known(keys: list[str], settings: DictConfig, backend: LauncherKind) -> None:
    if dataclasses.is_dataclass(schema := OmegaConf.get_type(settings)):
        known = [field.name for field in dataclasses.fields(schema) if field.name != "_target_"]
        known += _MORE_FOR_SLURM if backend is LauncherKind.SLURM else ()
        for name in (key.removeprefix(PREFIX).partition(".")[0] for key in keys):
            if name not in known:
                raise UserError(unknown(f"setting of {backend}", name, known))


def _at_once(settings: DictConfig, backend: LauncherKind) -> int | None:
    for name in ("nodes", "tasks_per_node"):
        if settings.get(name, 1) != 1:
            raise UserError(
                f"{PREFIX}{name}={settings[name]} would run copies of each task, so it must be 1. "
                "Use tasks=N to spread the sweep."
            )
    if backend is LauncherKind.JOBLIB:
        if (jobs := int(settings.get("n_jobs", -1))) == 0:
            raise UserError(f"{PREFIX}n_jobs=0 would run nothing. Give 1 or more.")
        return jobs if jobs > 0 else None
    if backend is LauncherKind.LOCAL:
        return None
    if (most := int(settings.get("array_parallelism", 256))) < 1:
        raise UserError(f"{PREFIX}array_parallelism={most} would run nothing. Give 1 or more.")
    return None if most == 256 else most  # which is the plugin's default


def _tasks(text: str) -> int | None:
    if text != "auto" and not (text.isdecimal() and int(text) > 0):
        raise UserError(f"tasks={text} must be auto, or a number from 1.")
    return None if text == "auto" else int(text)
