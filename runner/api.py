"""The functions that `runner` exports."""

import os
import warnings
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from time import monotonic
from typing import Any, TypedDict, Unpack

import pandas as pd

from runner.errors import UserError
from runner.export.table import Table
from runner.manifest.spelling import quote
from runner.process.child import ChildProcess, DeadlineReached, ProcessDied, RemoteError
from runner.results.folder import SweepFolder
from runner.tracking.passwords import scrub

_EMBEDDED = "runner.api_process:Embedded"
_INTERRUPT_GRACE_S = 60.0  # Cancelling a Slurm job can take most of it.

Place = str | os.PathLike[str]
Names = str | Iterable[str]
Counts = int | str | Iterable[int | str]
Shapes = int | str | Iterable[int | str | Iterable[int]]


class Keys(TypedDict, total=False):
    experiment: Place | Iterable[Place]
    kernel: Place | Iterable[Place]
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
    out: Place | None
    tracking: str


def load(folder: Place) -> pd.DataFrame:
    """A sweep's results, one row for each point and round, in the order measured.

    It works while the sweep runs. Times are in seconds, and giga is 10^9.
    """
    return Table(SweepFolder(Path(folder).expanduser())).frame()


def run(*overrides: str, config_dir: Place | None = None, **keys: Unpack[Keys]) -> pd.DataFrame:
    """Run a sweep, and return what `load` gives for it. `attrs["folder"]` says where it is.

    A list or a range sweeps its key, a tuple of integers is one shape, and text is read as on the
    command line, as are `overrides` such as "tracking.uri=...". A point that fails is a row with
    its status and reason. Bad input raises UserError.
    """
    given: dict[str, Any] = dict(keys)
    given |= {f"params.{name}": value for name, value in given.pop("params", {}).items()}
    words = [*overrides, *(f"{k}={_axis(k, v)}" for k, v in given.items() if v is not None)]
    with closing(ChildProcess(_EMBEDDED)) as child:
        try:
            folder, notices = child.call("run", words, config_dir and Path(config_dir).expanduser())
        except KeyboardInterrupt:
            child.interrupt()
            with suppress(ProcessDied, RemoteError, DeadlineReached, UserError):
                folder, notices = child.receive(monotonic() + _INTERRUPT_GRACE_S)
                for notice in (*notices, f"Interrupted. What was measured is in {folder}."):
                    warnings.warn(notice, stacklevel=2)
            raise
        except UserError as error:
            raise UserError(scrub(str(error))) from None
        except (ProcessDied, RemoteError) as error:
            raise RuntimeError(scrub(f"The sweep's process failed: {error}")) from None
    for notice in notices:
        warnings.warn(notice, stacklevel=2)
    return load(folder)


def _axis(key: str, value: object) -> str:
    """As it would be typed."""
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
