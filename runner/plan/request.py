"""What a command line asks for: its overrides, laid over those of its experiments."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from runner.config.axis import pick
from runner.config.compose import Composer
from runner.config.experiment import Block, Experiment, read_experiment
from runner.config.launcher import read_launcher
from runner.config.overrides import Overrides, parse_overrides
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


class Request:
    def __init__(
        self, arguments: Iterable[str], config_dir: Path | None = None, search: bool = False
    ) -> None:
        """With `search`, params and work-groups that nothing fixes take all their values."""
        self._typed = parse_overrides(arguments)
        self.composer = Composer(config_dir)
        named = self._typed.pop("experiment", None)
        paths = self.composer.select("experiment", named) if named else []
        self._experiments = [read_experiment(path) for path in paths]
        self._shared = _shared_settings(self._experiments, self._typed)
        self._blocks = [block for e in self._experiments for block in e.blocks] or [Block({})]
        self._search = search
        self._manifests: dict[str, Manifest] = {}
        self._sampling: dict[Timing, Sampling] = {}
        self._first = self._overrides(self._blocks[0])
        self._first_kernel = self._files("kernel", self._first)[0]
        self._first_timing = self._files("timing", self._first)[0]
        self.hydra_arguments = self.composer.arguments(
            self._first, self._first_kernel, self._first_timing
        )
        self.config = self.composer.job(self.hydra_arguments)
        hydra = self.composer.compose(self.hydra_arguments).hydra
        self.launcher = read_launcher(hydra, self._first, config_dir, self.config["tasks"])

    def plan(self, find: FindDevices) -> Plan:
        try:
            return self._plan(find)
        except UserError as error:
            files = ", ".join(str(experiment.path) for experiment in self._experiments)
            raise UserError(f"{files}: {error}" if files else error) from None

    def _plan(self, find: FindDevices) -> Plan:
        expansions, grids = [], list[Grid]()
        for block in self._blocks:
            overrides = self._overrides(block)
            modes = dict.fromkeys(map(self._timing, self._files("timing", overrides)))
            for path in self._files("kernel", overrides):
                config = self._config(overrides, path)
                manifest = self._manifest(path, config)
                expansions.append(Expansion(config, manifest, block.only_on, find, self._search))
                grids += (grid for mode in modes for grid in expansions[-1].grids(mode))
        require_use(expansions, list(self._manifests.values()))
        if not grids:
            raise UserError("Every grid is `only_on` another kind of device. Set `device`.")
        name = "+".join(
            [experiment.path.stem for experiment in self._experiments] or self._manifests
        )
        settings = read_settings(self.config, name, self.launcher)
        require_size(sum(map(len, grids)) * settings.rounds)
        used = {grid.kernel: self._manifests[grid.kernel] for grid in grids}
        answers = tuple(e.answer for e in self._experiments if e.answer)
        plan = Plan(name, tuple(grids), used, settings, self._sampling, answers, self._search)
        if self._search:
            require_tunable(plan)
        return plan

    def _config(self, overrides: Overrides, kernel: Path) -> dict[str, Any]:
        """Composing takes a tenth of a second, so plain axes are laid over one shared result."""
        plain = {k: v for k, v in overrides.items() if is_axis(k) and "${" not in (v or "")}
        if len(self._blocks) == 1:  # `hydra_arguments` has composed just that already
            plain = {}
        composed = {key: value for key, value in overrides.items() if key not in plain}
        config = self.composer.job(self.composer.arguments(composed, kernel, self._first_timing))
        for key, value in plain.items():
            if value is not None and key not in ("kernel", "timing"):
                owner = config["params"] if key.startswith("params.") else config
                owner[key.removeprefix("params.")] = value
        return config

    def _timing(self, path: Path) -> Timing:
        config = self.config
        if path != self._first_timing:
            config = self.composer.job(
                self.composer.arguments(self._first, self._first_kernel, path)
            )
        mode = Timing(pick("timing.mode", config["timing"]["mode"], CHOICES["timing.mode"]))
        sampling = read_sampling(config["timing"])
        if self._sampling.setdefault(mode, sampling) != sampling:
            raise UserError(f"Two timing configs have mode {mode}. Sweep one at a time.")
        return mode

    def _manifest(self, path: Path, config: dict[str, Any]) -> Manifest:
        known = [manifest for manifest in self._manifests.values() if manifest.path == path]
        if known:
            return known[0]
        manifest = parse_manifest(self._in_every_variant(config["kernel"]), path, self._start())
        if (other := self._manifests.setdefault(manifest.name, manifest)) is not manifest:
            raise UserError(
                f"{path} and {other.path} are both called {other.name}. Give one a `name`."
            )
        return manifest

    def _start(self) -> Start:
        pairs = (pair for block in self._blocks for pair in self._overrides(block).items())
        values = (text for key, text in pairs if text and key.startswith("params."))
        return Start(Path.cwd(), tuple(dict.fromkeys(values)))

    def _in_every_variant(self, data: dict[str, Any]) -> dict[str, Any]:
        """`kernel.FIELD=` must win, so the field is taken out of the variants that set it.

        A null takes it out of the top level too.
        """
        variants = data.get("variants")
        for key in (key for key in self._first if key.startswith("kernel.")):
            *parents, field = key.split(".")[1:]
            sections = list(variants.values()) if isinstance(variants, dict) else []
            for section in [data] * (self._first[key] is None) + sections:
                for parent in parents:
                    section = section.get(parent) if isinstance(section, dict) else None
                if isinstance(section, dict):
                    section.pop(field, None)
        return data

    def _overrides(self, block: Block) -> Overrides:
        return self._shared | block.axes | self._typed

    def _files(self, group: str, overrides: Overrides) -> list[Path]:
        return self.composer.select(group, overrides.get(group) or self.composer.default(group))


def _shared_settings(experiments: list[Experiment], typed: Overrides) -> Overrides:
    shared: Overrides = {}
    for experiment in experiments:
        for key, value in experiment.settings.items():
            if shared.setdefault(key, value) != value and key not in typed:
                raise UserError(
                    f"The experiments disagree on {key} ({shared[key]} and {value}), which holds "
                    f"for the whole sweep. Pass {key}=, or run them one at a time."
                )
    return shared
