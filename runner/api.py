"""The Python API: `runner.run` runs a sweep, and `runner.load` reads its results."""

import os
import warnings
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from time import monotonic
from typing import Any, TypedDict, Unpack

import pandas as pd

from runner.api_process import SweepProcess
from runner.errors import UserError
from runner.export.table import Table
from runner.manifest.spelling import quote
from runner.process.child import ChildFailed, ChildProcess, DeadlineReached
from runner.results.folder import SweepFolder
from runner.tracking.passwords import scrub

# After Ctrl-C, the sweep gets this long to end. Cancelling a Slurm job can take most of a minute.
_INTERRUPT_GRACE_S = 60.0

FilePath = str | os.PathLike[str]
Names = str | Iterable[str]
Counts = int | str | Iterable[int | str]
Shapes = int | str | Iterable[int | str | Iterable[int]]


class Keys(TypedDict, total=False):
    """The keyword arguments of `run`. Each is the config key of the same name."""

    experiment: FilePath | Iterable[FilePath]
    kernel: FilePath | Iterable[FilePath]
    variant: Names
    size: Shapes
    local_size: Shapes
    params: Mapping[str, float | str | Iterable[float | str]]
    dtype: Names
    timing: Names
    iterations: Counts
    warmup: Counts
    cache: Names
    host_memory: Names
    device: Names
    rounds: int
    baseline: str
    seed: int
    timeout: float | str
    budget: float | str | None
    tasks: int | str
    out: FilePath | None
    tracking: str


def load(folder: FilePath) -> pd.DataFrame:
    """Return a sweep's results, with one row for each point and round, in the order measured.

    The sweep may still be running. Times are in seconds, and giga is 10^9.
    """
    return Table(SweepFolder(Path(folder).expanduser())).frame()


def run(*overrides: str, config_dir: FilePath | None = None, **keys: Unpack[Keys]) -> pd.DataFrame:
    """Run a sweep, and return its results as `load` does. `attrs["folder"]` is the sweep's folder.

    A list or a range sweeps its key: `size=[64, 128]` is two sizes. A tuple of integers is one
    shape: `size=(64, 128)` is 64x128. Strings are read as on the command line, and so are
    `overrides` such as "tracking.uri=...". A point that fails becomes a row with its status and
    reason. Bad input raises UserError.
    """
    given: dict[str, Any] = dict(keys)
    given |= {f"params.{name}": value for name, value in given.pop("params", {}).items()}
    words = [*overrides, *(f"{k}={_axis(k, v)}" for k, v in given.items() if v is not None)]
    config_path = Path(config_dir).expanduser() if config_dir else None
    with closing(ChildProcess(SweepProcess)) as child:
        reply = child.send(child.remote.run, words, config_path)
        try:
            folder, notices = reply.wait()
        except KeyboardInterrupt:
            child.interrupt()
            with suppress(ChildFailed, DeadlineReached, UserError):
                folder, notices = reply.wait(monotonic() + _INTERRUPT_GRACE_S)
                for notice in (*notices, f"Interrupted. What was measured is in {folder}."):
                    warnings.warn(notice, stacklevel=2)
            raise
        except UserError as error:
            raise UserError(scrub(str(error))) from None
        except ChildFailed as error:
            raise RuntimeError(scrub(f"The sweep's process failed: {error}")) from None
    for notice in notices:
        warnings.warn(notice, stacklevel=2)
    return load(folder)


def _axis(key: str, value: object) -> str:
    """Write a Python value as it would be typed on the command line: [1, 2] becomes "1,2"."""
    if isinstance(value, range) and value:
        return f"range({value.start},{value.stop},{value.step})"
    if isinstance(value, str) or not isinstance(value, Iterable):
        return str(int(value) if isinstance(value, bool) else value)
    items = list(value)
    if not items:
        raise UserError(f"{key} is empty, which leaves nothing to measure.")
    is_shape = key.endswith("size") and not any(isinstance(item, Iterable) for item in items)
    return _item(items) if is_shape and isinstance(value, tuple) else ",".join(map(_item, items))


def _item(value: object) -> str:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return "x".join(map(str, value))
    text = str(int(value) if isinstance(value, bool) else value)
    needs_quotes = isinstance(value, os.PathLike) or ("," in text and not text.endswith(")"))
    return quote(text) if needs_quotes else text
