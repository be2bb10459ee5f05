"""What `resume` and `sync` may change in a sweep, and what must have stayed the same."""

import os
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
from runner.results.folder import SweepFolder, SweepInfo
from runner.sweep.folder import RESULTS
from runner.tracking import uri as uris
from runner.tracking.content import sweep_tag
from runner.tracking.sqlite_file import holds_sweep

TRACKING_KEYS = ("tracking.uri", "tracking.experiment")


def require_resumable(overrides: Overrides) -> None:
    keys = (f"{PREFIX}*" if key.startswith(PREFIX) else key for key in overrides)
    allowed = ("budget", "timeout", *TRACKING_KEYS, "tasks", GROUP, f"{PREFIX}*")
    require_keys("resume", keys, allowed)


def require_keys(verb: str, keys: Iterable[str], allowed: tuple[str, ...]) -> None:
    for key in set(keys) - set(allowed):
        raise UserError(
            f"{verb} cannot change {key}, only {', '.join(allowed)}. Start a new sweep for that."
        )


def changed(settings: Settings, overrides: Overrides) -> Settings:
    if "budget" in overrides:
        settings = replace(settings, budget_s=parse_budget(overrides["budget"]))
    if timeout := overrides.get("timeout"):
        settings = replace(settings, timeout_s=parse_duration("timeout", timeout))
    if experiment := overrides.get("tracking.experiment"):
        settings = replace(settings, tracking_experiment=experiment)
    if uri := overrides.get("tracking.uri"):
        return replace(settings, tracking_uri=uris.absolute(uri))
    return replace(
        settings, tracking_uri=settings.tracking_uri and uris.restore(settings.tracking_uri)
    )


def with_moved_store(
    settings: Settings, overrides: Overrides, folder: SweepFolder, notify: Callable[[str], None]
) -> Settings:
    """Follow a SQLite store that has moved with the project, rather than start a second one."""
    uri = settings.tracking_uri or ""
    old = uris.sqlite_path(uri)
    if old is None or os.access(old, os.F_OK) or overrides.get("tracking.uri"):
        return settings
    sweep, here = folder.describe(), folder.path.resolve()
    found = (path for path in candidates(old, here) if holds_sweep(path, sweep_tag(sweep)))
    if (new := next(found, None)) is None:
        if os.access(old.parent, os.F_OK) or read_stored(sweep.plan).folder == str(here):
            return settings  # Nothing has moved: the store was deleted, or never made.
        project = here.parent.parent if here.parent.name == RESULTS.name else Path.cwd()
        new = project / old.name
    notify(f"The sweep's MLflow store is no longer at {old}. Using {new}.")
    return replace(settings, tracking_uri=uris.with_path(uri, new))


def changed_launcher(
    first: Launcher | None, overrides: Overrides, config_dir: Path | None = None
) -> Launcher | None:
    """The one that the sweep began with, under `overrides`. Another starts from its defaults."""
    given = {key: value for key, value in overrides.items() if key.startswith("hydra")}
    if not (first or given or "tasks" in overrides):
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


def same_devices(description: SweepInfo, finder: DeviceFinder) -> dict[str, Device]:
    """Results of unlike devices or drivers must not share a curve."""
    devices = {}
    for selector, old in description.devices.items():
        new = finder.find(selector)[0]
        changes = (
            ("device", old.label, new.label),
            ("device's id", old.id, new.id),
            ("driver", old.driver, new.driver),
            ("device's number of compute units", old.compute_units, new.compute_units),
        )
        for what, was, has_become in changes:
            if was != has_become:
                raise UserError(
                    f"The {what} has changed from {was} to {has_become}. Start a new sweep."
                )
        devices[selector] = new
    return devices
