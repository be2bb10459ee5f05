"""Make the runner's sweeper loadable by Hydra, which accepts plugins only from `hydra_plugins`.

This folder is added to `sys.path` only when a sweep starts. If it were installed as a top-level
package, every Hydra application in the environment would import it.
"""

from runner.config import hydra_sweeper


class ChunkSweeper(hydra_sweeper.ChunkSweeper):
    """The runner's sweeper, defined again under a module name that Hydra accepts."""
