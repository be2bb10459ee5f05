"""Declarative, verified benchmarks of OpenCL kernels. The names in `__all__` are the public API."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runner.api import load, run
    from runner.errors import UserError

__all__ = ["UserError", "load", "run"]


def __getattr__(name: str) -> object:
    # The API is imported on first use, so that the command line and workers start without pandas.
    if name in __all__:
        from runner import api

        return getattr(api, name)
    raise AttributeError(f"module 'runner' has no attribute {name!r}")
