"""A Hydra sweeper that launches one job for each chunk of points, not for each point.

On the local machine, a chunk is one round of the sweep. With a launcher such as Slurm, a chunk is
the points of one task. Hydra's standard sweeper is too slow for large grids: it composes every
point twice and writes four files for it, which takes about 180 ms.
"""

import pkgutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from runner.config.compose import SWEEPER, Composer
from runner.config.overrides import as_literal, hydra_string
from runner.errors import UserError

_PLUGIN_FOLDER = Path(__file__).with_name("plugin")


@dataclass(frozen=True)
class ChunkTask:
    """The task function that Hydra calls for each job. It runs the chunk that the job names."""

    chunks: int
    run: Callable[[int], None]
    # If this is false, the chunks run one by one, and an error stops the rest.
    at_once: bool = False

    def __call__(self, config: DictConfig) -> Exception | None:
        """Run the job's chunk. Return a UserError or an OSError instead of raising it.

        Hydra adds its own text to any error that it catches, and these errors already have a
        message for the user. `ChunkSweeper.sweep` raises the returned error.
        """
        try:
            self.run(config.chunk)
        except (UserError, OSError) as error:
            return error
        return None


class ChunkSweeper(Sweeper):
    """Hydra's sweeper plugin for a `ChunkTask`. Hydra creates one for each multirun."""

    launcher: Launcher

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        if not isinstance(task_function, ChunkTask):
            raise TypeError("ChunkSweeper runs only a ChunkTask.")
        self.hydra_context, self.config = hydra_context, config
        self._task = task_function
        plugins = Plugins.instance()
        self.launcher = plugins.instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> Sequence[JobReturn]:
        jobs = [[*arguments, f"+chunk={index}"] for index in range(self._task.chunks)]
        returns: list[JobReturn] = []
        batches = [jobs] if self._task.at_once else [[job] for job in jobs]
        for batch in batches:
            for done in self.launcher.launch(batch, len(returns)):
                if done.return_value:
                    raise done.return_value
                returns.append(done)
        return returns


def multirun(composer: Composer, arguments: list[str], folder: Path, task: ChunkTask) -> None:
    """Run every chunk of `task` through the launcher that `arguments` select.

    `folder` becomes Hydra's sweep directory, and every job's too.
    """
    if str(_PLUGIN_FOLDER) not in sys.path:
        sys.path.append(str(_PLUGIN_FOLDER))
    Plugins.instance().register(pkgutil.resolve_name(SWEEPER))
    directory = hydra_string(as_literal(str(folder)))
    # A job that changed its working directory would lose the paths that the user gave.
    placement = [f"hydra.sweep.dir={directory}", "hydra.sweep.subdir=.", "hydra.job.chdir=false"]
    composer.hydra.multirun(task, [*arguments, *placement])
