"""Control the child process that copies a sweep's journal to MLflow, which is called the mirror.

If MLflow fails or hangs, the sweep loses a few seconds, shows one warning and continues.
"""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from runner.errors import UserError
from runner.invocation import command
from runner.plan.stored import read_stored
from runner.process.child import ChildFailed, ChildProcess, DeadlineReached, Reply
from runner.process.watchdog import Watchdog
from runner.results.folder import SweepFolder
from runner.sweep.progress import ProgressListener
from runner.tracking.passwords import redact, scrub
from runner.tracking.target import Logged, Target
from runner.tracking.uri import is_server
from runner.units import counted

if TYPE_CHECKING:
    from runner.tracking.mirror import Mirror

# If logging would disturb the timing, the sweep pauses between two points to let the mirror work.
# It pauses after this many results or this many seconds, whichever comes first.
PAUSE_EVERY_RESULTS = 200
PAUSE_EVERY_S = 60.0
# Otherwise the mirror is asked to log at most this often, because many runs at once cost less.
LOG_EVERY_S = 1.0
LAST_RESULTS_S = 0.2  # `begin_summary` waits this long for a mirror that is keeping up.
INTERRUPT_FINISH_S = 8.0  # After Ctrl-C, the mirror gets this long to log the remaining results.
INTERRUPT_GRACE_S = 2.0  # A mirror that is told to stop gets this long to end its current run.


def create_mirror(watchdog: Watchdog) -> "Mirror":
    """Runs in the mirror process. The import is local because the parent must not load mlflow."""
    from runner.tracking.mirror import Mirror

    return Mirror(watchdog)


def create_database_mirror(watchdog: Watchdog) -> "Mirror":
    """Like `create_mirror`, and also import what MLflow would import on opening a database."""
    mirror = create_mirror(watchdog)
    mirror.preload_database_support()
    return mirror


class HeadStart:
    """A mirror process that imports MLflow while the sweep is still starting.

    That import takes longer than a small sweep. Its creator closes this object, which ends the
    process unless a `MirrorClient` has taken it.
    """

    def __init__(self, uri: str) -> None:
        self._child: ChildProcess[Mirror] | None = None
        with suppress(OSError):  # `MirrorClient` then tries again, and reports the error.
            self._child = ChildProcess(create_mirror if is_server(uri) else create_database_mirror)

    def take(self) -> "ChildProcess[Mirror] | None":
        child, self._child = self._child, None
        return child

    def close(self) -> None:
        if child := self.take():
            child.close()


@dataclass
class MirrorClient:
    """Owns the mirror process of one sweep, and starts it when needed. Its creator closes it."""

    folder: SweepFolder
    target: Target
    listener: ProgressListener
    failure: str | None = None  # After a failure, nothing more is sent to MLflow.
    logged: Logged | None = None
    is_complete: bool = False  # True once MLflow has every result, the series and the sweep's run.
    _child: "ChildProcess[Mirror] | None" = None
    _reply: Reply[Logged] | None = None  # This is None while the mirror is idle.
    _is_finishing: bool = False  # True if the last request was "finish".
    _unsent: int = 0  # The number of results since the last request.
    _is_summarised: bool = False  # True once the mirror has been asked to summarise the sweep.
    _asked_at: float = -math.inf  # The time of the last request.
    _idle_since: float = field(default_factory=time.monotonic)

    def adopt(self, head_start: HeadStart) -> None:
        self._child = head_start.take()

    def keep_quiet(self) -> None:
        """Make sure that the mirror takes no processor time until it is next asked to log.

        An idle mirror holds no lock on the store, so it can be suspended, even in its imports.
        """
        self.wait_until_idle()
        if self._child:
            self._child.suspend()

    def wake(self) -> None:
        """Let the mirror go on importing. Call this when no more samples will be taken."""
        if self._child:
            self._child.resume()

    def begin_summary(self) -> None:
        """Let an idle mirror begin with `finish`. Call this when only the report is still to come.

        If the mirror is still logging the last few results, this waits up to `LAST_RESULTS_S` for
        it. The wait is short, so that a slow store cannot delay the table or the report.
        """
        # A mirror that has not answered yet may still be importing MLflow, which takes seconds.
        has_started = self.logged is not None
        if has_started and not self._is_summarised:
            with suppress(DeadlineReached):
                self.wait_until_idle(time.monotonic() + LAST_RESULTS_S)
        if not self._is_summarised and self._is_idle():
            self._is_summarised = True
            self._start_logging("summarise")

    def note_result(self, quiet_host: bool) -> None:
        """Call this after each new journal line. With `quiet_host`, logging pauses the sweep."""
        self._unsent += 1
        if not quiet_host:
            if time.monotonic() - self._asked_at >= LOG_EVERY_S and self._is_idle():
                self._start_logging()
        elif (
            self._unsent >= PAUSE_EVERY_RESULTS
            or time.monotonic() - self._idle_since > PAUSE_EVERY_S
        ):
            self._start_logging()
            self.wait_until_idle()

    def wait_until_idle(self, until: float = math.inf) -> None:
        """Wait until the mirror is idle. Raises DeadlineReached at the time `until`."""
        if not self._reply:
            return
        if not self._reply.child.has_reply():
            self.listener.logging()
        try:
            self._accept(self._reply.wait(until))
        except UserError as error:
            self._fail(str(error))
        except ChildFailed as error:
            self._fail(self._shortened(str(error)))
        self._reply = None
        self._idle_since = time.monotonic()

    def finish(self, until: float = math.inf) -> None:
        """Log the remaining results, the series and the sweep's run, and wait for that."""
        if not (self._reply and self._is_finishing):
            self.wait_until_idle(until)
            self._start_logging("finish")
        self.wait_until_idle(until)

    def finish_quickly(self) -> None:
        """After Ctrl-C, log as much as a few seconds allow. A second Ctrl-C ends the wait."""
        with suppress(DeadlineReached, KeyboardInterrupt):
            self.finish(time.monotonic() + INTERRUPT_FINISH_S)
        if self._reply:
            self._reply.child.interrupt()  # The mirror stops after the run that it is logging.
            with suppress(DeadlineReached, KeyboardInterrupt, ChildFailed, UserError):
                self._reply.wait(time.monotonic() + INTERRUPT_GRACE_S)
            self._fail("The sweep was interrupted before everything was logged.")

    def sync_command(self) -> str:
        """Return the `sync` command for this target, even if the sweep began with another one."""
        original = read_stored(self.folder.describe().plan).settings
        words = []
        if (uri := redact(self.target.uri)) != original.tracking_uri:
            words.append(f"tracking.uri={uri}")
        if self.target.experiment != original.tracking_experiment:
            words.append(f"tracking.experiment={self.target.experiment}")
        return command("sync", self.folder.path, *words)

    def close(self) -> None:
        child, self._child, self._reply = self._child, None, None
        if child:
            child.close()

    def _is_idle(self) -> bool:
        return not self._reply or self._reply.child.has_reply()

    def _start_logging(self, step: Literal["catch_up", "summarise", "finish"] = "catch_up") -> None:
        """Wait for the mirror, then let it begin the method of `Mirror` that `step` names."""
        self.wait_until_idle()
        if self.failure:
            return
        try:
            self._child = child = self._child or ChildProcess(create_mirror)
        except OSError as error:  # For example, the disk is full.
            self._fail(f"Its process cannot start: {error}")
            return
        child.resume()
        self._is_finishing, self._unsent, self._asked_at = step == "finish", 0, time.monotonic()
        remote = child.remote
        steps = {
            "catch_up": remote.catch_up,
            "summarise": remote.summarise,
            "finish": remote.finish,
        }
        self._reply = child.send(steps[step], self.folder, self.target)

    def _accept(self, logged: Logged) -> None:
        if logged.stopped_early:
            runs = counted(logged.runs, "run")
            self._fail(f"The process that logs to it was stopped by a signal, after {runs}.")
            return
        if logged.upload_error:
            advice = f"Try again with `{self.sync_command()}`."
            text = f"The files are not attached to MLflow's run: {logged.upload_error}\n{advice}"
            logged = replace(logged, upload_error=text)
        self.logged, self.is_complete = logged, self._is_finishing

    def _shortened(self, cause: str) -> str:
        """Shorten a library's error message, which can be pages long.

        Passwords are removed first, because one that was cut in two would not be recognised.
        """
        cause = " ".join(scrub(cause, self.target.uri).split())
        return cause if len(cause) < 300 else f"{cause[:100]} ... {cause[-150:]}"

    def _fail(self, cause: str) -> None:
        self.close()
        cause = scrub(cause, self.target.uri)
        self.failure = f"Cannot log to MLflow at {redact(self.target.uri)}: {cause}"
        self.listener.notice(
            f"{self.failure}\nThe journal has every result. "
            f"Fill MLflow later with `{self.sync_command()}`."
        )
