"""Keep the garbage collector from slowing a process's start-up, and its reading of a long sweep."""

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


def collect_garbage_rarely() -> None:
    """Call this before a process reads a whole sweep, whose objects live until the process ends.

    Searching them for garbage after every 700 new ones, as Python does by default, takes a quarter
    of the time.
    """
    gc.set_threshold(100_000)
