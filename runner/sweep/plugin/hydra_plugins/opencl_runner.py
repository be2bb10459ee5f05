"""Hydra takes a plugin only from `hydra_plugins`. Kept here, no other Hydra app loads this one."""

from runner.sweep import sweeper


class ChunkSweeper(sweeper.ChunkSweeper):
    pass
