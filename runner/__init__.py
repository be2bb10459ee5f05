"""Declarative, verified benchmarks of OpenCL and CUDA kernels and their rivals.

    results = runner.run(kernel="saxpy", size=[1024, "1M"])  # a pandas DataFrame
    leaders = runner.tune(kernel="matmul", size=512, trials=20)
    changes = runner.compare("results/before", "latest")
    history = runner.load("results")

The names in `__all__` are the public API. The packages are not.
"""

from typing import TYPE_CHECKING

from runner.errors import UserError

if TYPE_CHECKING:
    from runner.api import compare, load, run, tune

__all__ = ["UserError", "compare", "load", "run", "tune"]


def __getattr__(name: str) -> object:
    # The API is imported on first use, so that the command line and workers start without pandas.
    if name in __all__:
        from runner import api

        return getattr(api, name)
    raise AttributeError(f"module 'runner' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
