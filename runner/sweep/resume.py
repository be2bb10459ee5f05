"""What `resume` and `sync` may change in a sweep, and what must have stayed the same."""

import os
import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from runner.config.compose import Composer
from runner.config.launcher import GROUP, PREFIX, Launcher, hydra_arguments, read_launcher
from runner.config.overrides import Overrides
from runner.devices.selection import DeviceFinder
from runner.errors import UserError
from runner.plan.settings import Settings, parse_budget, parse_duration
from runner.plan.stored import candidates, read_stored
from runner.results.device import Device
from runner.results.folder import RESULTS, SweepFolder, SweepInfo
from runner.tracking import uri as uris
from runner.tracking.content import sweep_tag
from runner.tracking.sqlite_file import holds_sweep

TRACKING_KEYS = ("tracking.uri", "tracking.experiment")


def require_resumable(overrides: Overrides, is_search: bool = False) -> None:
    keys = (f"{PREFIX}*" if key.startswith(PREFIX) else key for key in overrides)
    further = ("trials",) if is_search else ("tasks", GROUP, f"{PREFIX}*")
    require_keys("resume", keys, ("budget", "timeout", *TRACKING_KEYS, *further))


def require_keys(verb: str, keys: Iterable[str], allowed: tuple[str, ...]) -> None:
    """Refuse an override of any key that this verb is not allowed to change."""
    if key := next((key for key in keys if key not in allowed), None):
        raise UserError(
            f"{verb} cannot change {key}, only {', '.join(allowed)}. Start a new sweep for that."
        )


def changed_settings(settings: Settings, overrides: Overrides) -> Settings:
    """Apply the overrides of `resume` or `sync` to the settings that the sweep saved."""
    if "budget" in overrides:
        settings = replace(settings, budget_s=parse_budget(overrides["budget"]))
    if timeout := overrides.get("timeout"):
        settings = replace(settings, timeout_s=parse_duration("timeout", timeout))
    if experiment := overrides.get("tracking.experiment"):
        settings = replace(settings, tracking_experiment=experiment)
    if uri := overrides.get("tracking.uri"):
        return replace(settings, tracking_uri=uris.absolute(uri))
    saved = settings.tracking_uri
    return replace(settings, tracking_uri=saved and uris.restore(saved))


def warn_of_idle_keys(sweep: SweepInfo, settings: Settings, overrides: Overrides) -> None:
    """Warn of a key of `resume`, or of the sweep's own command, that has no effect now."""
    if overrides.get("tracking.experiment") and not settings.tracking_uri:
        warnings.warn(
            "tracking.experiment has no effect, because this sweep does not log to MLflow. "
            "Add tracking.uri=.",
            stacklevel=2,
        )
    # A launcher sets these variables for its tasks, also on `resume`.
    names = [] if settings.launcher else re.findall(r"hydra\.job\.env_set\.(\w+)", sweep.command)
    for name in (name for name in names if name not in os.environ):
        warnings.warn(
            f"The sweep began with hydra.job.env_set.{name}, which resume does not set. "
            f"Export {name} first.",
            stacklevel=2,
        )


def with_moved_store(
    settings: Settings, overrides: Overrides, folder: SweepFolder, notify: Callable[[str], None]
) -> Settings:
    """If the sweep's SQLite store has moved with the project, return settings with its new path.

    Otherwise MLflow would create a second, empty store at the old path.
    """
    uri = settings.tracking_uri or ""
    old = uris.sqlite_path(uri)
    if old is None or os.access(old, os.F_OK) or overrides.get("tracking.uri"):
        return settings
    sweep, here = folder.describe(), folder.path.resolve()
    found = (path for path in candidates(old, here) if holds_sweep(path, sweep_tag(sweep)))
    if (new := next(found, None)) is None:
        if os.access(old.parent, os.F_OK) or read_stored(sweep.plan).folder == str(here):
            return settings  # The project has not moved. The store was deleted or never created.
        project = here.parent.parent if here.parent.name == RESULTS.name else Path.cwd()
        new = project / old.name
    notify(f"The sweep's MLflow store is no longer at {old}. Using {new}.")
    return replace(settings, tracking_uri=uris.with_path(uri, new))


def changed_launcher(
    first: Launcher | None, overrides: Overrides, config_dir: Path | None = None
) -> Launcher | None:
    """Return the launcher for a resumed sweep, or None to measure in this process.

    The overrides are applied to `first`, the launcher that the sweep began with. If they choose
    another launcher, the settings of the first one are dropped.
    """
    given = {key: value for key, value in overrides.items() if key.startswith("hydra")}
    if not (first or given or "tasks" in overrides):
        if config_dir:
            reason = "resume reads only a launcher's settings from it"
            warnings.warn(f"--config-dir has no effect, because {reason}.", stacklevel=2)
        return None
    kept: Overrides = dict(first.overrides) if first else {}
    tasks = first and first.tasks
    if first and given.get(GROUP, kept.get(GROUP)) not in (kept.get(GROUP), first.backend):
        kept, tasks = {k: v for k, v in kept.items() if not k.startswith(PREFIX)}, None
    if given.get(GROUP) == "basic" and len(given) == 1 and "tasks" not in overrides:
        return None
    folder = config_dir or (Path(first.config_dir) if first and first.config_dir else None)
    hydra = Composer(folder).compose(hydra_arguments(kept | given)).hydra
    return read_launcher(hydra, kept | given, folder, str(overrides.get("tasks", tasks) or "auto"))


def same_devices(sweep: SweepInfo, finder: DeviceFinder) -> dict[str, Device]:
    """Find the sweep's devices again. Refuse if a device or its driver has changed.

    Results from different devices or drivers must not be plotted as one curve.
    """
    devices = {}
    for selector, old in sweep.devices.items():
        new = finder.find(selector)[0]
        changes = (
            ("device", old.label, new.label),
            ("device's id", old.id, new.id),
            ("driver", old.driver, new.driver),
            ("device's number of compute units", old.compute_units, new.compute_units),
        )
        for what, was, now in changes:
            if was != now:
                raise UserError(f"The {what} has changed from {was} to {now}. Start a new sweep.")
        devices[selector] = new
    return devices
