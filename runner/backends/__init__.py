"""The back ends: `base` is the interface to a driver, and each subpackage implements it."""

import importlib

from runner.backends.base import Backend
from runner.errors import UserError

INSTALL_CUDA = "Run `pip install '.[cuda]'` in the runner's checkout."


def load_backend(name: str = "opencl") -> Backend:
    """Import the module `runner.backends.NAME.backend`, which loads that back end's driver.

    Only a worker process calls this, so a driver that crashes cannot end the whole sweep. Raise
    UserError if the back end's extra is not installed.
    """
    try:
        backend: Backend = importlib.import_module(f"runner.backends.{name}.backend")
    except ImportError as error:
        if (error.name or "").partition(".")[0] != "cuda":
            raise
        raise UserError(f"The extra `cuda` is not installed. {INSTALL_CUDA}") from None
    return backend
