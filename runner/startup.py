"""Make a process's start-up quicker."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Turn the garbage collector off while large libraries are imported.

    Importing creates many objects and frees few, and the collector's passes over them take about a
    quarter of MLflow's import. They are then frozen, so that later passes skip them too.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
