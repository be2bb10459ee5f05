"""The sweep's handle on the process that mirrors its journal to MLflow.

Whatever happens to MLflow costs the sweep a few seconds and one warning.
"""

import math
import time
from contextlib import suppress
from dataclasses import replace

from runner.errors import UserError
from runner.invocation import command
from runner.plan.stored import read_stored
from runner.process.child import ChildProcess, DeadlineReached, ProcessDied, RemoteError
from runner.results.folder import SweepFolder
from runner.sweep.progress import ProgressListener
from runner.tracking.passwords import redact, scrub
from runner.tracking.target import Logged, Target
from runner.units import counted

MIRROR = "runner.tracking.mirror:Mirror"
# Where the host must be quiet, MLflow gets its turn between points, this often.
TURN_EVERY_RESULTS = 200
TURN_EVERY_S = 60.0
# After an interruption, MLflow gets this long to catch up, and then this long to end its last run.
INTERRUPT_FINISH_S = 8.0
INTERRUPT_GRACE_S = 2.0


class MirrorClient:
    def __init__(self, folder: SweepFolder, target: Target, listener: ProgressListener) -> None:
        self._folder = folder
        self._target = target
        self._listener = listener
        self._child: ChildProcess | None = None
        self._pending = ""  # the method whose answer is due
        self._backlog = 0
        self._last_turn = time.monotonic()
        self.failure: str | None = None
        self.logged: Logged | None = None
        self.is_complete = False  # whether MLflow has every result, the series and the sweep's run

    def note_result(self, quiet_host: bool) -> None:
        self._backlog += 1
        if not quiet_host:
            if not self._pending or (self._child and self._child.has_answer()):
                self._ask("catch_up")
        elif (
            self._backlog >= TURN_EVERY_RESULTS or time.monotonic() - self._last_turn > TURN_EVERY_S
        ):
            self._ask("catch_up")
            self.settle()

    def settle(self, until: float = math.inf) -> None:
        """Wait until the mirror is idle."""
        if not (self._child and self._pending):
            return
        if not self._child.has_answer():
            self._listener.logging()
        try:
            self._take(self._child.receive(until))
        except UserError as error:
            self._fail(str(error))
        except (ProcessDied, RemoteError) as error:
            self._fail(self._shortened(str(error)))
        self._pending = ""
        self._last_turn = time.monotonic()

    def finish(self, until: float = math.inf) -> None:
        if self._pending != "finish":
            self.settle(until)
            self._ask("finish")
        self.settle(until)

    def hurry(self) -> None:
        """After an interruption, log what a few seconds allow. A second one ends the wait."""
        with suppress(DeadlineReached, KeyboardInterrupt):
            self.finish(time.monotonic() + INTERRUPT_FINISH_S)
        if self._child and self._pending:
            self._child.interrupt()  # It stops between two runs.
            with suppress(DeadlineReached, KeyboardInterrupt, ProcessDied, RemoteError, UserError):
                self._child.receive(time.monotonic() + INTERRUPT_GRACE_S)
            self._fail("The sweep was interrupted before everything was logged.")

    def sync_command(self) -> str:
        """The command that fills this target, even if the sweep began with another."""
        first = read_stored(self._folder.describe().plan).settings
        words = []
        if (uri := redact(self._target.uri)) != first.tracking_uri:
            words.append(f"tracking.uri={uri}")
        if self._target.experiment != first.tracking_experiment:
            words.append(f"tracking.experiment={self._target.experiment}")
        return command("sync", self._folder.path, *words)

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.close()

    def _ask(self, method: str) -> None:
        self.settle()
        if not self.failure:
            try:
                self._child = self._child or ChildProcess(MIRROR)
            except OSError as error:  # such as a full disk
                self._fail(f"Its process cannot start: {error}")
                return
            self._child.send(method, self._folder, self._target)
            self._pending, self._backlog = method, 0

    def _take(self, logged: Logged) -> None:
        if logged.stopped_early:
            runs = counted(logged.runs, "run")
            self._fail(f"The process that logs to it was stopped by a signal, after {runs}.")
            return
        if logged.unattached:
            advice = f"Try again with `{self.sync_command()}`."
            text = f"The files are not attached to MLflow's run: {logged.unattached}\n{advice}"
            logged = replace(logged, unattached=text)
        self.logged, self.is_complete = logged, self._pending == "finish"

    def _shortened(self, cause: str) -> str:
        """A library's message can run to pages. Scrub it first: a cut could split a password."""
        cause = " ".join(scrub(cause, self._target.uri).split())
        return cause if len(cause) < 300 else f"{cause[:100]} ... {cause[-150:]}"

    def _fail(self, cause: str) -> None:
        self.close()
        cause = scrub(cause, self._target.uri)
        self.failure = f"Cannot log to MLflow at {redact(self._target.uri)}: {cause}"
        self._listener.notice(
            f"{self.failure}\nThe journal has every result. "
            f"Fill MLflow later with `{self.sync_command()}`."
        )
