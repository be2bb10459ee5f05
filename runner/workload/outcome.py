"""How the measuring of a point ends early, and how an error in a user's Python gets there.

What a sweep tells its worker, and what it hears back. Importing this loads no driver.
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
from runner.results.point import Sampling, Timing
from runner.results.result import Result, Status

# Tells the watchdog that a user's code is about to run: the manifest's field, and its text.
Announce = Callable[[str, str], None]


class PointAborted(Exception):
    """The point gets `status` and `reason`, and no times or rates."""

    def __init__(
        self, status: Status, reason: str, *, tainted: bool = False, refusal: bool = False
    ) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason
        self.tainted = tainted  # the process may be damaged, and must not measure again
        self.refusal = refusal  # the manifest is at fault, not the kernel
        self.rel_error: float | None = None  # these two of a wrong output
        self.max_abs_error: float | None = None


def skip(reason: str) -> PointAborted:
    return PointAborted(Status.SKIPPED, reason)


def announcer(watchdog: Watchdog) -> Announce:
    """A user's code has no deadline, since a reference may rightly be slow."""
    return lambda field, text: watchdog.expect(field, subject=text)


def unannounced(field: str, text: str) -> None:
    """An `Announce` for a process that nobody watches."""


@contextmanager
def user_code(what: str) -> Iterator[None]:
    """An error inside fails this point only, with the last line of the user's that it passed."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (PointAborted, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        explained = error if isinstance(error, UserError) else scripts.explain(what, error)
        raise PointAborted(Status.SCRIPT_FAILED, str(explained), refusal=True) from None


class TimeIsUp(BaseException):
    """Raised inside `time_limit`. No `except Exception` in a user's code can swallow it."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """For a user's code on data that it was not written for, where it may never end."""
    if threading.current_thread() is not threading.main_thread():  # Only it receives signals.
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


Failures = dict[str, tuple[Status, str]]  # the builds that ended a worker, with each one's reason
WRONG_RESULTS = (Status.WRONG_OUTPUT, Status.IMPLAUSIBLE)  # these add to `failed_kernels`


@dataclass(frozen=True)
class WorkerOptions:
    seed: int
    timeout_s: float
    baseline: bool
    sampling: dict[Timing, Sampling]
    quiet_host: bool  # timed spans use the host's cores or its clock, so nothing else may run
    # The kernels that had a `wrong_output` or `implausible` result before this worker started.
    failed_kernels: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Outcome:
    result: Result
    tainted: bool = False  # the worker must be replaced
    refusal: bool = False  # the manifest does not match the kernel
