"""What a sweep tells its worker, what the worker answers, and how a point ends early.

Both the parent process and the worker import this module, so it must not load a driver.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from runner.errors import UserError
from runner.manifest.code import scripts
from runner.process.watchdog import Watchdog
from runner.results.device import Ceilings
from runner.results.point import Sampling, Timing
from runner.results.result import Result, Status

# A function that tells the watchdog that a user's Python is about to run. It takes the manifest's
# field and its text, such as ("init", "host.py:data").
Announce = Callable[[str, str], None]


class PointAborted(Exception):
    """Ends the measurement of one point. Its result has `status` and `reason`, and no times."""

    def __init__(
        self, status: Status, reason: str, *, tainted: bool = False, manifest_at_fault: bool = False
    ) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason
        # True if the worker's memory may be damaged, so that the worker must be replaced.
        self.tainted = tainted
        self.manifest_at_fault = (
            manifest_at_fault  # True if the manifest is at fault, and not the kernel.
        )
        # For a wrong output, these two figures say how far it is from the expected one.
        self.rel_error: float | None = None
        self.max_abs_error: float | None = None


def skip(reason: str) -> PointAborted:
    """Return the exception that gives a point the status `skipped`."""
    return PointAborted(Status.SKIPPED, reason)


def announcer(watchdog: Watchdog) -> Announce:
    """Return an `Announce` that sets no deadline, because a correct reference may be slow."""
    return lambda field, text: watchdog.expect(field, subject=text)


def unannounced(field: str, text: str) -> None:
    """Do nothing. This is the `Announce` for a caller that has no watchdog."""


@contextmanager
def user_code(what: str) -> Iterator[None]:
    """Turn an error in a user's Python into the status `script_failed` for this point only.

    The reason names `what` was running, and the line of the user's file where the error arose.
    """
    try:
        with np.errstate(all="ignore"):
            yield
    except (PointAborted, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        explained = error if isinstance(error, UserError) else scripts.explain(what, error)
        raise PointAborted(Status.SCRIPT_FAILED, str(explained), manifest_at_fault=True) from None


class TimeIsUp(BaseException):
    """Raised when a `time_limit` expires.

    It derives from BaseException, so an `except Exception` in a user's code cannot swallow it.
    """


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise `TimeIsUp` in the enclosed code after `seconds`.

    This guards a user's Python on unusual data, where it might never finish.
    """
    # Only the main thread receives signals, so other threads get no limit.
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def expire(*_: object) -> None:
        raise TimeIsUp

    earlier = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


# The builds and probes that crashed or hung a worker. The key is a build's hash or a probe's name.
FatalSteps = dict[str, tuple[Status, str]]
# A result with one of these statuses adds its kernel to `WorkerOptions.failed_kernels`.
WRONG_RESULTS = (Status.WRONG_OUTPUT, Status.IMPLAUSIBLE)


@dataclass(frozen=True)
class WorkerOptions:
    """The settings of a sweep that a worker needs. The parent sends them once to each worker."""

    seed: int
    timeout_s: float
    baseline: bool
    sampling: dict[Timing, Sampling]
    # True if samples use the host's cores or clock, so that no other work may run beside them.
    quiet_host: bool
    # These kernels had a `wrong_output` or `implausible` result before this worker started.
    failed_kernels: frozenset[str] = frozenset()
    energy: bool = False
    # Ceilings that an earlier worker of this sweep probed under load, and so did not cache.
    uncached_ceilings: Ceilings | None = None


@dataclass(frozen=True)
class RunningBuilders:
    """The processes that compile a search's coming points while the worker measures one."""

    pids: frozenset[int]
    busy: int  # This many of them are compiling, each on one core.


@dataclass(frozen=True)
class Outcome:
    """A worker's answer for one point: the result, and what the sweep must do about it."""

    result: Result
    tainted: bool = False  # If True, the worker must be replaced before the next point.
    manifest_at_fault: bool = False  # If True, the manifest is at fault, and not the kernel.
