"""The Hydra sweeper: it hands the launcher one job for each chunk of points, not for each point.

A chunk is a round on this machine, and a task's share under another launcher than the basic one.
Hydra's own sweeper composes every point twice and writes four files for it, about 180 ms in all.
"""

import pkgutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from runner.config.compose import CONFIG_NAME, SWEEPER, Composer
from runner.errors import UserError

_PLUGIN_FOLDER = Path(__file__).with_name("plugin")


@dataclass(frozen=True)
class ChunkTask:
    """Hydra's task function. A job's config says which chunk is its own."""

    chunks: int
    run: Callable[[int], None]
    at_once: bool = False  # Otherwise one follows another, and an error stops the rest.

    def __call__(self, config: DictConfig) -> Exception | None:
        """An error with a message of its own is returned, since Hydra adds to those it catches."""
        try:
            self.run(config.chunk)
        except (UserError, OSError) as error:
            return error
        return None


class ChunkSweeper(Sweeper):
    launcher: Launcher

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        if not isinstance(task_function, ChunkTask):
            raise TypeError("ChunkSweeper runs only a ChunkTask.")
        self.hydra_context, self.config = hydra_context, config
        self._task = task_function
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context, task_function, config
        )

    def sweep(self, arguments: list[str]) -> Sequence[JobReturn]:
        jobs = [[*arguments, f"+chunk={index}"] for index in range(self._task.chunks)]
        returns: list[JobReturn] = []
        for batch in [jobs] if self._task.at_once else [[job] for job in jobs]:
            for done in self.launcher.launch(batch, len(returns)):
                if done.return_value:
                    raise done.return_value
                returns.append(done)
        return returns


def multirun(composer: Composer, arguments: list[str], folder: Path, task: ChunkTask) -> None:
    if str(_PLUGIN_FOLDER) not in sys.path:
        sys.path.append(str(_PLUGIN_FOLDER))
    Plugins.instance().register(pkgutil.resolve_name(SWEEPER))
    directory = QuotedString(str(folder).replace("${", "\\${"), Quote.single).with_quotes()
    arguments = [*arguments, f"hydra.sweep.dir={directory}"]
    composer.hydra.multirun(CONFIG_NAME, task, arguments, with_log_configuration=False)
