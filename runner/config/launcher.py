"""Read and check the settings of the Hydra launcher, which splits a sweep into parallel tasks."""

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
    """The supported launchers. Each value is an option of `hydra/launcher=`."""

    SLURM = "submitit_slurm"
    LOCAL = "submitit_local"
    JOBLIB = "joblib"


_KINDS_BY_CLASS = {
    "BasicLauncher": None,
    "SlurmLauncher": LauncherKind.SLURM,
    "LocalLauncher": LauncherKind.LOCAL,
    "JoblibLauncher": LauncherKind.JOBLIB,
}
# submitit accepts these Slurm settings, although Hydra's plugin does not declare them.
_SBATCH_SETTINGS = ("exclusive", "nodelist", "dependency", "mail_type", "mail_user", "wckey")
_JOB_SCRIPT_SETTINGS = ("srun_args", "use_srun", "teardown")


@dataclass(frozen=True)
class Launcher:
    """The launcher that a sweep uses. It is stored in `sweep.json`, so field names are fixed."""

    backend: LauncherKind
    # These are the `hydra...` overrides. `resume` composes the launcher again from them.
    overrides: dict[str, str]
    config_dir: str | None
    tasks: int | None  # With None, the runner chooses the number of tasks.
    at_once: int | None  # This is the user's limit on simultaneous tasks, if there is one.

    @property
    def arguments(self) -> list[str]:
        return hydra_arguments(dict(self.overrides))


def hydra_arguments(overrides: Overrides) -> list[str]:
    """Return the overrides for the Hydra instance that launches the tasks.

    Only Hydra's keys are passed, because a task reads everything else from the sweep's folder.
    Tracking is off, because the process that started the sweep does the logging to MLflow.
    """
    arguments = (for_hydra(key, value) for key, value in hydra_overrides(overrides).items())
    return [*arguments, "tracking=none", "++tracking.uri=null"]


def hydra_overrides(overrides: Overrides) -> dict[str, str]:
    return {k: v for k, v in overrides.items() if k.startswith("hydra") and v is not None}


def read_launcher(
    hydra: DictConfig, overrides: Overrides, config_dir: Path | None, tasks: str
) -> Launcher | None:
    """Return the sweep's launcher, or None if the sweep runs locally with Hydra's basic launcher.

    `hydra` is the section `hydra` of the composed config.
    """
    choices, settings = hydra.runtime.choices, hydra.launcher
    if choices["hydra/sweeper"] != "chunks":
        raise UserError(f"hydra/sweeper={choices['hydra/sweeper']} is not supported. Leave it out.")
    if (name := str(settings.get("_target_")).rpartition(".")[2]) not in _KINDS_BY_CLASS:
        raise UserError(
            f"{GROUP}={choices[GROUP]} is not supported. Choose from: {', '.join(LauncherKind)}."
        )
    kind = _KINDS_BY_CLASS[name]
    hydra_keys = hydra_overrides(overrides)
    given = [key for key in hydra_keys if key.startswith(PREFIX)]
    if kind is None:
        if given or tasks != "auto":
            key = given[0] if given else "tasks"
            raise UserError(
                f"{key} needs a launcher. Add {GROUP}={LauncherKind.SLURM}, or another."
            )
        return None
    _require_known_settings(given, settings, kind)
    try:
        at_once = _concurrency_limit(settings, kind)
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}.") from None
    folder = str(config_dir.resolve()) if config_dir else None
    return Launcher(kind, hydra_keys, folder, _parse_tasks(tasks), at_once)


def _require_known_settings(keys: list[str], settings: DictConfig, kind: LauncherKind) -> None:
    """Refuse a `hydra.launcher.NAME` that this launcher does not have, such as a misspelt one."""
    if dataclasses.is_dataclass(schema := OmegaConf.get_type(settings)):
        known = [field.name for field in dataclasses.fields(schema) if field.name != "_target_"]
        if kind is LauncherKind.SLURM:
            known += _SBATCH_SETTINGS + _JOB_SCRIPT_SETTINGS
        for name in (key.removeprefix(PREFIX).partition(".")[0] for key in keys):
            if name not in known:
                raise UserError(unknown(f"setting of {kind}", name, known))


def _concurrency_limit(settings: DictConfig, kind: LauncherKind) -> int | None:
    """Return the most tasks that may run at the same time, or None if the user set no limit."""
    for name in ("nodes", "tasks_per_node"):
        if settings.get(name, 1) != 1:
            raise UserError(
                f"{PREFIX}{name}={settings[name]} would run copies of each task, so it must be 1. "
                "Use tasks=N to spread the sweep."
            )
    if kind is LauncherKind.JOBLIB:
        if (jobs := int(settings.get("n_jobs", -1))) == 0:
            raise UserError(f"{PREFIX}n_jobs=0 would run nothing. Give 1 or more.")
        return jobs if jobs > 0 else None
    if kind is LauncherKind.LOCAL:
        return None
    if (limit := int(settings.get("array_parallelism", 256))) < 1:
        raise UserError(f"{PREFIX}array_parallelism={limit} would run nothing. Give 1 or more.")
    return None if limit == 256 else limit  # 256 is the default of Hydra's Slurm plugin.


def _parse_tasks(text: str) -> int | None:
    if text != "auto" and not (text.isdecimal() and int(text) > 0):
        raise UserError(f"tasks={text} must be auto, or a number from 1.")
    return None if text == "auto" else int(text)
