"""Combine the overrides of a command line with its experiment files, and build the plan."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol

from runner.config.axis import pick
from runner.config.compose import Composer
from runner.config.effects import apply_hydra_keys
from runner.config.experiment import Block, Experiment
from runner.config.launcher import read_launcher
from runner.config.overrides import Overrides, parse_overrides
from runner.config.saved import describe_request, read_source
from runner.config.schema import CHOICES, is_axis
from runner.errors import UserError
from runner.manifest.code.sources import Start
from runner.manifest.manifest import Manifest, parse_manifest
from runner.plan.expand import Expansion, FindDevices, require_size, require_use
from runner.plan.grid import Grid
from runner.plan.plan import Plan
from runner.plan.search_space import require_tunable
from runner.plan.settings import read_sampling, read_settings
from runner.results.point import Sampling, Timing


class SavedKernels(Protocol):
    """The copies of the kernels in an earlier sweep's folder, which `rerun` measures again."""

    def path(self, name: str) -> Path:
        """Return the copy of the manifest of the kernel `name`."""

    def parse(self, data: dict[str, Any], path: Path, start: Start) -> Manifest:
        """Do as `parse_manifest` does, with the manifest's paths pointed at the copies."""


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
    ) -> None:
        """`tune` sets `search`, which sweeps each tunable param and work-group size not given."""
        self._command_line = parse_overrides(arguments, config_dir)
        self.composer = Composer(config_dir)
        self._source = read_source(self.composer, self._command_line, saved.path if saved else None)
        self._experiments = self._source.experiments
        self._shared = _shared_settings(self._experiments, self._command_line)
        self._blocks = [block for e in self._experiments for block in e.blocks] or [Block({})]
        self._saved = saved
        self._search = search
        self._manifests: dict[str, Manifest] = {}
        self._sampling: dict[Timing, Sampling] = {}
        # Settings that apply to the whole sweep come from the first block, kernel and timing.
        self._first = self._overrides(self._blocks[0])
        self._kernel = self._files("kernel", self._first)[0]
        self._timing_file = self._files("timing", self._first)[0]
        self.hydra_arguments = self.composer.arguments(self._first, self._kernel, self._timing_file)
        self.config = self.composer.job(self.hydra_arguments)
        hydra = self.composer.compose(self.hydra_arguments).hydra
        self.launcher = read_launcher(hydra, self._first, config_dir, self.config["tasks"])
        self.config["out"] = apply_hydra_keys(
            self.composer, self.hydra_arguments, self._first, self._command_line
        )
        self.config["sweep"] = describe_request(self.composer, self._source, self.blocks)

    @property
    def blocks(self) -> list[Block]:
        """Each block with all its overrides, as they were typed."""
        return [Block(self._overrides(block), block.only_on) for block in self._blocks]

    def plan(self, find: FindDevices) -> Plan:
        """Build the plan. `find` is called only if the points depend on the devices."""
        try:
            return self._plan(find)
        except UserError as error:
            files = ", ".join(dict.fromkeys(str(each.path) for each in self._experiments))
            raise UserError(f"{files}: {error}" if files else error) from None

    def _plan(self, find: FindDevices) -> Plan:
        expansions, grids = [], list[Grid]()
        for block in self._blocks:
            overrides = self._overrides(block)
            modes = dict.fromkeys(map(self._timing_mode, self._files("timing", overrides)))
            for path in self._files("kernel", overrides):
                config = self._config(overrides, path)
                manifest = self._manifest(path, config)
                expansions.append(Expansion(config, manifest, block.only_on, find, self._search))
                grids += (grid for mode in modes for grid in expansions[-1].grids(mode))
        require_use(expansions, list(self._manifests.values()))
        if not grids:
            raise UserError("Every grid is `only_on` another kind of device. Set `device`.")
        name = self._source.name or "+".join(self._manifests)
        answers = tuple(e.answer for e in self._experiments if e.answer)
        settings = read_settings(self.config, name, self.launcher)
        require_size(sum(map(len, grids)) * settings.rounds)
        used = {grid.kernel: self._manifests[grid.kernel] for grid in grids}
        plan = Plan(name, tuple(grids), used, settings, self._sampling, answers, self._search)
        if self._search:
            require_tunable(plan)
        return plan

    def _config(self, overrides: Overrides, kernel: Path) -> dict[str, Any]:
        """Return the config for one block's overrides and one kernel.

        Composing with Hydra takes about 0.1 s, which is too slow to repeat for many blocks. So an
        axis with no `${...}` is kept from Hydra and written into the result afterwards. All the
        blocks can then use the same cached composition.
        """
        plain = {k: v for k, v in overrides.items() if is_axis(k) and "${" not in (v or "")}
        # `__init__` has already composed the config with these axes, so it is cached.
        if len(self._blocks) == 1:
            plain = {}
        composed = {key: value for key, value in overrides.items() if key not in plain}
        config = self.composer.job(self.composer.arguments(composed, kernel, self._timing_file))
        for key, value in plain.items():
            if value is not None and key not in ("kernel", "timing"):
                owner = config["params"] if key.startswith("params.") else config
                owner[key.removeprefix("params.")] = value
        return config

    def _timing_mode(self, path: Path) -> Timing:
        """Return the mode of the timing config at `path`, and record its sampling settings."""
        config = self.config
        if path != self._timing_file:
            config = self.composer.job(self.composer.arguments(self._first, self._kernel, path))
        mode = Timing(pick("timing.mode", config["timing"]["mode"], CHOICES["timing.mode"]))
        sampling = read_sampling(config["timing"])
        if self._sampling.setdefault(mode, sampling) != sampling:
            raise UserError(f"Two timing configs have mode {mode}. Sweep one at a time.")
        return mode

    def _manifest(self, path: Path, config: dict[str, Any]) -> Manifest:
        """Return the manifest at `path`. It is parsed only the first time that it is needed."""
        known = [manifest for manifest in self._manifests.values() if manifest.path == path]
        if known:
            return known[0]
        parse = self._saved.parse if self._saved else parse_manifest
        manifest = parse(self._drop_overridden(config["kernel"]), path, self._start())
        if (other := self._manifests.setdefault(manifest.name, manifest)) is not manifest:
            raise UserError(
                f"{path} and {other.path} are both called {other.name}. Give one a `name`."
            )
        return manifest

    def _start(self) -> Start:
        pairs = (pair for block in self._blocks for pair in self._overrides(block).items())
        values = (text for key, text in pairs if text and key.startswith("params."))
        return Start(self._source.started_in, tuple(dict.fromkeys(values)))

    def _drop_overridden(self, data: dict[str, Any]) -> dict[str, Any]:
        """Remove from every variant each field that an override `kernel.FIELD=` sets.

        Hydra writes the override at the manifest's top level, where a variant's value would replace
        it. `kernel.FIELD=null` removes the field from the top level too.
        """
        variants = data.get("variants")
        for key in (key for key in self._first if key.startswith("kernel.")):
            *parents, field = key.split(".")[1:]
            sections = list(variants.values()) if isinstance(variants, dict) else []
            if self._first[key] is None:
                sections.insert(0, data)
            for section in sections:
                for parent in parents:
                    section = section.get(parent) if isinstance(section, dict) else None
                if isinstance(section, dict):
                    section.pop(field, None)
        return data

    def _overrides(self, block: Block) -> Overrides:
        """Merge the overrides for one block. The command line has the highest priority."""
        return self._shared | block.axes | self._command_line

    def _files(self, group: str, overrides: Overrides) -> list[Path]:
        return self.composer.select(group, overrides.get(group) or self.composer.default(group))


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
