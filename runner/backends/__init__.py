"""The back ends: `base` is the interface to a driver, and each subpackage implements it."""

import importlib

from runner.backends.base import Backend


def load_backend(name: str = "opencl") -> Backend:
    """Import the module `runner.backends.NAME.backend`, which loads that back end's driver.

    Only a worker process calls this, so a driver that crashes cannot end the whole sweep.
    """
    backend: Backend = importlib.import_module(f"runner.backends.{name}.backend")
    return backend
