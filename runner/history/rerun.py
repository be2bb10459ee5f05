"""Build the request that runs an earlier sweep again, from its saved config and sources."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.analysis.search_record import is_search
from runner.config.axis import split_items, unquote
from runner.config.launcher import GROUP
from runner.config.overrides import Overrides, parse_overrides
from runner.errors import UserError
from runner.history.catalog import Notify, SavedSweep
from runner.history.saved_kernels import SavedKernels
from runner.manifest.spelling import quote
from runner.plan.request import Request
from runner.plan.stored import read_stored
from runner.results.folder import SweepFolder, SweepInfo
from runner.results.result import OPTIONS_VARIABLE

_PLACING_KEYS = ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir")


@dataclass(frozen=True)
class Rerun:
    """What a `Request` needs to plan an earlier sweep again."""

    overrides: list[str]
    config_dir: Path | None
    is_search: bool
    kernels: SavedKernels

    def request(self) -> Request:
        return Request(self.overrides, self.config_dir, self.is_search, self.kernels)


def saved_request(
    folder: SweepFolder, words: Sequence[str], config_dir: Path | None, notify: Notify
) -> Request:
    """Return the request of `rerun FOLDER WORDS`."""
    return prepare_rerun(folder, words, config_dir, notify).request()


def prepare_rerun(
    folder: SweepFolder, words: Sequence[str], config_dir: Path | None, notify: Notify
) -> Rerun:
    """Combine the sweep in `folder` with the overrides in `words`."""
    sweep, overrides = SavedSweep(folder, folder.describe()), parse_overrides(words, config_dir)
    launcher = read_stored(sweep.info.plan).settings.launcher
    config = folder.path / "config.yaml"
    if not config.is_file():
        raise UserError(f"{folder.path} has no config.yaml, so it cannot be run again.")
    if "experiment" in overrides:
        raise UserError("rerun takes its grids from the saved sweep. Leave experiment= out.")
    _notify_of_build_options(sweep.info, notify)
    typed = [text or "" for key, text in overrides.items() if key.startswith("kernel.")]
    kernels = SavedKernels(folder, sweep.info, typed, notify)
    arguments = [f"experiment={quote(str(config.absolute()))}"]
    if launcher and GROUP not in overrides:
        kept = (pair for pair in launcher.overrides.items() if pair[0] not in _PLACING_KEYS)
        arguments += [f"{key}={value}" for key, value in kept]
        arguments += [f"tasks={launcher.tasks}"] if launcher.tasks else []
        if not config_dir and launcher.config_dir and Path(launcher.config_dir).is_dir():
            config_dir = Path(launcher.config_dir)
    arguments += [*words, *_saved_kernel_override(overrides, sweep, kernels)]
    search = is_search(sweep.info) and not _names_one_candidate(overrides, sweep.info)
    return Rerun(arguments, config_dir, search, kernels)


def _saved_kernel_override(
    overrides: Overrides, sweep: SavedSweep, kernels: SavedKernels
) -> list[str]:
    """Make `kernel=NAME` select the sweep's copy of that kernel."""
    if not (text := overrides.get("kernel")):
        return []
    names = {name.lower(): name for name in sweep.kernels}
    saved = ((item, names.get(unquote(item).lower())) for item in split_items(text))
    items = (quote(str(kernels.path(name))) if name else item for item, name in saved)
    return [f"kernel={','.join(items)}"]


def _names_one_candidate(overrides: Overrides, sweep: SweepInfo) -> bool:
    """Whether the overrides give one value to everything that a `tune` searched."""
    searched = set()
    for grid in sweep.plan["grids"]:
        if overrides.get("variant") in (None, grid["variant"]) or grid["variant"] is None:
            searched |= {f"params.{name}" for name, values in grid["params"].items() if values[1:]}
            searched |= {"local_size"} if grid["local_sizes"][1:] else set()
    if len({grid["variant"] for grid in sweep.plan["grids"]}) > 1:
        searched.add("variant")
    values = [overrides.get(key) for key in searched]
    is_single = (text and text != "all" and not set(text) & set(",(:") for text in values)
    return bool(values) and all(is_single)


def _notify_of_build_options(sweep: SweepInfo, notify: Notify) -> None:
    before, now = sweep.provenance.get(OPTIONS_VARIABLE, ""), os.environ.get(OPTIONS_VARIABLE, "")
    if before != now:
        notify(f"{OPTIONS_VARIABLE} was '{before}' in that sweep, and is '{now}' in this one.")
