"""What a command line asks for: its overrides, laid over those of its experiments."""

from collections.abc import Iterable
from pathlib import Path

from runner.errors import UserError
from runner.manifest.model import Manifest, parse_manifest
from runner.plan.axis import pick
from runner.plan.composer import Composer
from runner.plan.expand import Expansion, FindDevices, require_size, require_use
from runner.plan.experiment import Block, Experiment, read_experiment
from runner.plan.grid import Grid
from runner.plan.overrides import Overrides, parse_overrides
from runner.plan.plan import Plan
from runner.plan.schema import CHOICES
from runner.plan.settings import Sampling, read_sampling, read_settings
from runner.results.point import Timing


class Request:
    def __init__(self, arguments: Iterable[str], config_dir: Path | None = None) -> None:
        self._typed = parse_overrides(arguments)
        self.composer = Composer(config_dir)
        named = self._typed.pop("experiment", None)
        paths = self.composer.select("experiment", named) if named else []
        self._experiments = [read_experiment(path) for path in paths]
        self._shared = _shared_settings(self._experiments, self._typed)
        self._blocks = [block for e in self._experiments for block in e.blocks] or [Block({})]
        first = self._overrides(self._blocks[0])
        self.hydra_arguments = self.composer.arguments(
            first, self._files("kernel", first)[0], self._files("timing", first)[0]
        )
        self.config = self.composer.job(self.hydra_arguments)

    def plan(self, find: FindDevices) -> Plan:
        manifests: dict[str, Manifest] = {}
        sampling: dict[Timing, Sampling] = {}
        grids: list[Grid] = []
        for block in self._blocks:
            try:
                grids += self._expand(block, manifests, sampling, find)
            except UserError as error:
                raise UserError(f"{block.origin}: {error}" if block.origin else error) from None
        if not grids:
            raise UserError("Every grid is `only_on` another kind of device. Set `device`.")
        name = "+".join([e.name for e in self._experiments] or manifests)
        settings = read_settings(self.config, name)
        require_size(sum(map(len, grids)) * settings.rounds)
        used = {grid.kernel: manifests[grid.kernel] for grid in grids}
        answers = tuple(e.answer for e in self._experiments if e.answer)
        return Plan(name, tuple(grids), used, settings, sampling, answers)

    def _expand(
        self,
        block: Block,
        manifests: dict[str, Manifest],
        sampling: dict[Timing, Sampling],
        find: FindDevices,
    ) -> list[Grid]:
        overrides, composer = self._overrides(block), self.composer
        kernels, timings = self._files("kernel", overrides), self._files("timing", overrides)
        modes = []
        for path in timings:
            timing = composer.job(composer.arguments(overrides, kernels[0], path))["timing"]
            modes.append(Timing(pick("timing.mode", timing["mode"], CHOICES["timing.mode"])))
            if sampling.setdefault(modes[-1], read_sampling(timing)) != read_sampling(timing):
                raise UserError(f"Two timing configs have mode {modes[-1]}. Sweep one at a time.")
        expansions = []
        for path in kernels:
            config = composer.job(composer.arguments(overrides, path, timings[0]))
            manifest = parse_manifest(config["kernel"], path)
            if manifests.setdefault(manifest.name, manifest).path != path:
                raise UserError(
                    f"{path} and {manifests[manifest.name].path} are both called {manifest.name}. "
                    "Give one a `name`."
                )
            expansions.append(Expansion(config, manifest, block.only_on, find))
        require_use(expansions, list(manifests.values()))
        return [grid for e in expansions for mode in dict.fromkeys(modes) for grid in e.grids(mode)]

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
