"""Hydra takes a plugin only from `hydra_plugins`. Kept here, no other Hydra app loads this one."""

from runner.config import hydra_sweeper


class ChunkSweeper(hydra_sweeper.ChunkSweeper):
    pass
