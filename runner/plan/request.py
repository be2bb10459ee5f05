"""Combine the overrides of a command line with its experiment files, and build the plan."""

import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from runner.config import interpolation
from runner.config.axis import field_text, pick
from runner.config.compose import Composer, to_plain
from runner.config.effects import apply_hydra_keys
from runner.config.experiment import Block, Experiment
from runner.config.interpolation import PointConfig, Raw, point_configs
from runner.config.launcher import read_launcher
from runner.config.overrides import Overrides, parse_overrides
from runner.config.saved.section import describe_request
from runner.config.saved.source import read_source
from runner.config.schema import AXES, CHOICES, NAMED_AXES, is_axis
from runner.errors import UserError
from runner.manifest.code.sources import Start
from runner.manifest.manifest import Manifest, parse_manifest
from runner.plan.baseline import read_baseline, with_baseline
from runner.plan.expand import Expansion, FindDevices, require_size, require_use, with_common_curves
from runner.plan.grid import Grid
from runner.plan.manifests import (
    Fields,
    Version,
    field_axes,
    is_swept_field,
    names_files,
    open_keys,
    require_arguments,
    swept_fields,
    with_each_value,
)
from runner.plan.plan import Plan, require_tunable
from runner.plan.repeats import without_listed_defaults, without_repeats
from runner.plan.settings import read_sampling, read_settings
from runner.results.point import Sampling, Timing, manifest_key

MAX_WARNINGS = 5


class SavedKernels(Protocol):
    """The copies of the kernels in an earlier sweep's folder, which `rerun` measures again."""

    def path(self, name: str) -> Path:
        """Return the copy of the manifest of the kernel `name`."""

    def original(self, path: Path) -> Path:
        """Return where the manifest that was copied to `path` was at first."""

    def parse(self, data: dict[str, Any], path: Path, start: Start) -> Manifest:
        """Do as `parse_manifest` does, with the manifest's paths pointed at the copies."""


@dataclass(frozen=True)
class _Case:
    """One resolved config of a block, for one version of a manifest and one timing mode."""

    config: PointConfig
    version: Version
    timing: Timing
    only_on: str | None


class Request:
    """What one command line asks for. Each verb that takes overrides creates one.

    Creating a request composes the config and needs no device. `plan` then reads the manifests and
    expands the axes into grids.
    """

    def __init__(
        self,
        arguments: Iterable[str],
        config_dir: Path | None = None,
        search: bool = False,
        saved: SavedKernels | None = None,
        default_size: str | None = None,
        named_rivals_only: bool = False,
    ) -> None:
        """`tune` sets `search`, which sweeps each tunable param and work-group size not given.

        `check` sets `default_size`, which takes the place of each manifest's `size`. With
        `named_rivals_only`, and in a search, `variant=all` leaves out the rivals.
        """
        self._command_line = parse_overrides(arguments, config_dir)
        self.composer = Composer(config_dir)
        self._source = read_source(self.composer, self._command_line, saved.path if saved else None)
        self._experiments = self._source.experiments
        if self._source.is_search and not (search or saved):
            _warn("That config was saved by `tune`. To search again, put that verb first.")
        self._shared = _shared_settings(self._experiments, self._command_line)
        self._blocks = [block for e in self._experiments for block in e.blocks] or [Block({})]
        listed = (self._overrides(block).get("variant") or "" for block in self._blocks)
        self._named_variants = set(re.findall(r"[\w.+-]+", " ".join(listed).lower()))
        self._saved = saved
        self._search = search
        self._default_size = default_size
        self._all_has_rivals = not (named_rivals_only or search)
        self._manifests: dict[str, Manifest] = {}  # The keys are those of `Point.manifest_key`.
        self._paths: dict[str, Path] = {}  # This has the manifest's path for each kernel's name.
        self._sampling: dict[Timing, Sampling] = {}
        # Settings that apply to the whole sweep come from the first block, kernel and timing.
        self._first = self._overrides(self._blocks[0])
        self._kernel = self._files("kernel", self._first)[0]
        self._timing_file = self._files("timing", self._first)[0]
        self._raw: dict[tuple[str, ...], Raw] = {}
        self.hydra_arguments = self._arguments(self._first, self._kernel, self._timing_file)
        self.config = self._shown_config()
        hydra = self.composer.compose(self.hydra_arguments).hydra
        self.launcher = read_launcher(hydra, self._first, config_dir, self.config["tasks"])
        self.config["out"] = apply_hydra_keys(
            self.composer, self.hydra_arguments, self._first, self._command_line
        )
        self.config["sweep"] = describe_request(self.composer, self._source, self.blocks)

    @property
    def blocks(self) -> list[Block]:
        """Each block with all its overrides as they were typed, but with their files looked up."""
        blocks = []
        for block in self._blocks:
            overrides = self._overrides(block)
            path, *others = self._files("kernel", overrides)
            for key, values in ({} if others else self._field_axes(overrides, path)).items():
                if names_files(key) and overrides[key]:
                    overrides[key] = ",".join(map(field_text, values))
            blocks.append(Block(overrides, block.only_on))
        return blocks

    def plan(self, find: FindDevices) -> Plan:
        """Build the plan. `find` is called only if the points depend on the devices."""
        try:
            return self._plan(find)
        except UserError as error:
            files = ", ".join(dict.fromkeys(str(each.path) for each in self._experiments))
            raise UserError(f"{files}: {error}" if files else error) from None

    def _plan(self, find: FindDevices) -> Plan:
        cases = [case for block in self._blocks for case in self._cases(block)]
        problems: list[str] = []
        expansions, expanded = [], []
        versions = [case.version for case in cases]
        if self._saved:  # Swept files get the same labels as in the first sweep.
            versions = [replace(each, path=self._saved.original(each.path)) for each in versions]
        for case, fields in zip(cases, swept_fields(versions), strict=True):
            manifest = self._manifest(case.version, fields)
            options = self._search, self._default_size, self._all_has_rivals
            expansion = Expansion(
                case.config, manifest, fields, case.only_on, find, problems.append, *options
            )
            expansions.append(expansion)
            expanded.append(list(expansion.grids(case.timing)))
        require_use(expansions, expanded)
        _warn_of_some(list(dict.fromkeys(problems)))
        if not any(expanded):
            if any(expansion.targets for expansion in expansions):
                raise UserError("None of the data files fits the manifest.")
            raise UserError("Every grid is `only_on` another kind of device. Set `device`.")
        grids, seed = _with_shared_seed([grid for own in expanded for grid in own])
        kernels = dict.fromkeys(manifest.name for manifest in self._manifests.values())
        name = self._source.name or "+".join(kernels)
        answers = tuple(e.answer for e in self._experiments if e.answer)
        baseline = read_baseline(self.config["baseline"], self._manifests.values())
        settings = read_settings(self.config, name, self.launcher, seed, baseline)
        grids = with_common_curves(grids)
        if settings.baseline_variant and not self._search:  # See `Plan.baseline_of`.
            grids = with_baseline(grids, self._manifests, settings.baseline_variant)
        require_size(sum(map(len, grids)) * settings.rounds)
        grids = without_repeats(grids)
        if not self._search:  # The tuner leaves out its repeated candidates itself.
            grids = without_listed_defaults(grids, self._manifests, None if self.launcher else find)
        used = {grid.manifest_key: self._manifests[grid.manifest_key] for grid in grids}
        plan = Plan(name, tuple(grids), used, settings, self._sampling, answers, self._search)
        if self._search:
            require_tunable(plan)
        return plan

    def _cases(self, block: Block) -> Iterator[_Case]:
        """Yield a block's resolved config for each kernel, timing mode and manifest version."""
        overrides = self._overrides(block)
        modes = dict.fromkeys(map(self._timing_mode, self._files("timing", overrides)))
        for path in self._files("kernel", overrides):
            raw, axes = self._raw_config(overrides, path), self._field_axes(overrides, path)
            versions = with_each_value(raw["kernel"], axes, self._named_variants)
            for mode, data in itertools.product(modes, versions):
                keys = open_keys(data, list(axes))
                timing = raw["timing"] | {"mode": mode.value}
                for config in point_configs(raw | {"kernel": data, "timing": timing}):
                    yield _Case(config, Version(path, config.kernel, keys), mode, block.only_on)

    def _raw_config(self, overrides: Overrides, kernel: Path) -> Raw:
        """Return the unresolved config for one block's overrides and one kernel.

        Composing with Hydra takes about 0.1 s, which is too slow to repeat for many blocks. So the
        axes are kept from Hydra and written into the result afterwards. All the blocks can then use
        the same cached composition.
        """
        own = {k: v for k, v in overrides.items() if is_axis(k) or k.startswith("kernel.")}
        # `__init__` has already composed the config with these axes, so it is cached.
        if len(self._blocks) == 1:
            own = {}
        shared = {key: value for key, value in overrides.items() if key not in own}
        arguments = self._arguments(shared, kernel, self._timing_file)
        if (key := tuple(arguments)) not in self._raw:
            self._raw[key] = to_plain(self.composer.compose(arguments))
        raw = self._raw[key] | {group: dict(self._raw[key][group]) for group in NAMED_AXES}
        for name, text in own.items():
            group, _, inner = name.partition(".")
            if text is not None and group not in ("kernel", "timing"):
                (raw[group] if inner else raw)[inner or group] = text
        if str(raw["seed"]).isdecimal():  # One seed is a number, also where `${seed}` reads it.
            raw["seed"] = int(str(raw["seed"]))
        return raw

    def _arguments(self, overrides: Overrides, kernel: Path, timing: Path) -> list[str]:
        """Translate the overrides for Hydra, which cannot take a field that has several values."""
        single = {key: text for key, text in overrides.items() if not is_swept_field(key, text)}
        return self.composer.arguments(single, kernel, timing)

    def _field_axes(self, overrides: Overrides, kernel: Path) -> dict[str, list[Any]]:
        experiments = (experiment.path.parent for experiment in self._experiments)
        return field_axes(overrides, [kernel.parent, *experiments, Path.cwd()])

    def _shown_config(self) -> dict[str, Any]:
        """Return the config of the first block, kernel and timing, for config.yaml and `--cfg`.

        The settings for the whole sweep are resolved. A swept key keeps the text of its axis, and
        a key that reads an axis keeps its `${...}`.
        """
        raw = self._raw_config(self._first, self._kernel)
        axes = {
            key: [self._first[key]] if is_swept_field(key, self._first[key]) else values
            for key, values in self._field_axes(self._first, self._kernel).items()
        }
        raw["kernel"] = next(with_each_value(raw["kernel"], axes, self._named_variants))
        interpolation.check_settings(raw, self._swept_keys(), _warn)
        per_point = [key for key in (*AXES, *NAMED_AXES) if key != "timing"]
        settings = [key for key in raw if key not in (*per_point, "hydra")]
        config = self.composer.job(self.hydra_arguments, settings)
        config |= interpolation.shown(raw, per_point)
        return {key: config[key] for key in raw if key in config}

    def _swept_keys(self) -> set[str]:
        """Return the keys to which the overrides give more than one value."""
        blocks = list(map(self._overrides, self._blocks))
        swept = set()
        for key in {key for overrides in blocks for key in overrides}:
            text, *others = {overrides.get(key) for overrides in blocks}
            is_list = text and is_axis(key) and interpolation.is_several(key, text)
            if others or is_list or is_swept_field(key, text):
                swept.add("timing.mode" if key == "timing" else key)
        return swept

    def _timing_mode(self, path: Path) -> Timing:
        """Return the mode of the timing config at `path`, and record its sampling settings."""
        config = self.config
        if path != self._timing_file:
            config = self.composer.job(self._arguments(self._first, self._kernel, path), ["timing"])
        mode = Timing(pick("timing.mode", config["timing"]["mode"], CHOICES["timing.mode"]))
        sampling = read_sampling(config["timing"])
        if self._sampling.setdefault(mode, sampling) != sampling:
            raise UserError(f"Two timing configs have mode {mode}. Sweep one at a time.")
        return mode

    def _manifest(self, version: Version, fields: Fields) -> Manifest:
        """Return the manifest of a version. It is parsed only the first time that it is needed."""
        path = version.path
        key = manifest_key(str(version.data.get("name") or path.stem), fields)
        if key not in self._manifests:
            parse = self._saved.parse if self._saved else parse_manifest
            try:
                self._manifests[key] = parse(version.data, path, self._start())
            except UserError as error:
                require_arguments(version)
                which = " ".join(f"{name}={label}" for name, label in fields)
                raise UserError(f"With {which}: {error}" if fields else error) from None
        manifest = self._manifests[key]
        if (other := self._paths.setdefault(manifest.name, path)) != path:
            raise UserError(
                f"{path} and {other} are both called {manifest.name}. Give one a `name`."
            )
        return manifest

    def _start(self) -> Start:
        pairs = (pair for block in self._blocks for pair in self._overrides(block).items())
        values = (text for key, text in pairs if text and key.startswith("params."))
        return Start(self._source.started_in, tuple(dict.fromkeys(values)))

    def _overrides(self, block: Block) -> Overrides:
        """Merge the overrides for one block. The command line has the highest priority."""
        return self._shared | block.axes | self._command_line

    def _files(self, group: str, overrides: Overrides) -> list[Path]:
        return self.composer.select(group, overrides.get(group) or self.composer.default(group))


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=2)


def _warn_of_some(problems: list[str]) -> None:
    """Warn of the first few problems. A folder of data files can have one for each file."""
    for problem in problems[:MAX_WARNINGS]:
        _warn(problem)
    if len(problems) > MAX_WARNINGS:
        _warn(f"There are {len(problems) - MAX_WARNINGS} more such problems.")


def _with_shared_seed(grids: list[Grid]) -> tuple[list[Grid], int]:
    """Return the grids and the sweep's seed. If all points have that seed, it is not an axis."""
    seeds = {seed for grid in grids for seed in itertools.islice(grid.seeds, 2)}
    first = next(iter(grids[0].seeds)) or 0
    if len(seeds) > 1 or any(
        link.key == "seed" or "seed" in link.sources for g in grids for link in g.links
    ):
        return grids, first
    return [replace(grid, seeds=(None,)) for grid in grids], first


def _shared_settings(experiments: list[Experiment], command_line: Overrides) -> Overrides:
    """Merge the experiments' sweep-wide settings.

    Two experiments may disagree on a key only if the command line sets that key.
    """
    shared: Overrides = {}
    for experiment in experiments:
        for key, value in experiment.settings.items():
            if shared.setdefault(key, value) != value and key not in command_line:
                raise UserError(
                    f"The experiments disagree on {key} ({shared[key]} and {value}), which holds "
                    f"for the whole sweep. Pass {key}=, or run them one at a time."
                )
    return shared
