"""An object in a process of its own, called by method name and watched for hangs and crashes."""

import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import wait
from typing import Any

from runner.process import watchdog
from runner.process.watchdog import Activity, Watchdog

START_S = 120.0
_LOG_TAIL_BYTES = 1500
_OVERSLEPT_S = 2.0  # A wait that returns this much too late shows that we were suspended.


class ProcessDied(Exception):
    """The process crashed, or missed its deadline and was killed."""

    def __init__(self, activity: Activity, cause: str | None) -> None:
        self.activity = activity
        self.timed_out = cause is None
        super().__init__(cause or f"no answer in {activity.allowed_s:g} s")


class RemoteError(Exception):
    """A call raised something other than a UserError. The message ends with that exception."""


class DeadlineReached(Exception):
    """The caller's own deadline passed first. The call is still running."""


@dataclass(frozen=True)
class Patience:
    """How long to wait for an activity that has no deadline, such as a user's Python function."""

    quiet_s: float  # After this long, `report` is called once. Nothing is cut off sooner.
    report: Callable[[Activity], None]
    cut_off_at: float = math.inf  # on time.monotonic()


class ChildProcess:
    """The parent's handle on the process. Whoever makes one closes it.

    An activity is charged only for the time in which this process watched the child run. So a
    scheduler that suspends either of them, or both, does not cause a missed deadline.
    """

    def __init__(self, target: str, wrapper: Sequence[str] = ()) -> None:
        """`target` is `module:Class`, which the child makes with its Watchdog.

        `wrapper` is a command that runs the interpreter, such as Oclgrind.
        """
        self.poll_s = 1.0  # how late a missed deadline may be noticed
        self.patience: Patience | None = None
        self.on_stopped: Callable[[int], None] | None = None  # is given the process's id
        self.was_suspended = False  # since the last `send`
        self._stopped = False
        self._looked_at = time.monotonic()
        self._spent_s = 0.0  # on `_activity`
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (open until close)
        self._connection, theirs = Pipe()
        lifeline, self._lifeline = os.pipe()
        with tempfile.TemporaryFile(buffering=0) as shared, theirs:
            shared.write(bytes(watchdog.SIZE))
            self._watchdog = Watchdog(shared.fileno())
            self._watchdog.expect("start", START_S)
            self._activity = self._watchdog.activity()
            descriptors = (theirs.fileno(), shared.fileno(), lifeline)
            # A fresh interpreter, since drivers do not survive a fork, and not multiprocessing's
            # spawn, which runs the caller's script again. Its own session keeps Ctrl-C from it.
            self._process = subprocess.Popen(
                [
                    *wrapper,
                    sys.executable,
                    "-P",
                    "-m",
                    "runner.process.child_main",
                    target,
                    *map(str, descriptors),
                ],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=subprocess.STDOUT,
                env={
                    **os.environ,
                    "PYTHONPATH": os.pathsep.join(sys.path),
                    "PYTHONUNBUFFERED": "1",
                },
                pass_fds=descriptors,
                start_new_session=True,
            )
        os.close(lifeline)

    def call(self, method: str, *arguments: object, until: float = math.inf) -> Any:
        self.send(method, *arguments)
        return self.receive(until)

    def send(self, method: str, *arguments: object) -> None:
        self._has_been_stopped()  # A pause between two calls concerns neither.
        self.was_suspended, self._spent_s, self._looked_at = False, 0.0, time.monotonic()
        with suppress(ConnectionError):  # `receive` reports how it died.
            self._connection.send((method, arguments))

    def has_answer(self) -> bool:
        return self._connection.poll()

    def fileno(self) -> int:
        """Readable once there is an answer."""
        return self._connection.fileno()

    def is_lost(self) -> bool:
        """Whether it has ended or missed its deadline. `receive` says which."""
        self._look()
        return self._is_late() or self._process.poll() is not None

    def receive(self, until: float = math.inf) -> Any:
        """The answer to the last `send`. `until` is on time.monotonic()."""
        while True:
            answered = _wait([self], until)
            self._look()
            if answered:
                break
            if self._process.poll() is not None:
                raise self._lost()
            if self._is_late():
                self._kill()
                raise ProcessDied(self._activity, None)
            if time.monotonic() >= until:
                raise DeadlineReached
        try:
            error, value = self._connection.recv()
        except (EOFError, ConnectionError):
            raise self._lost() from None
        if error:
            raise error
        return value

    def interrupt(self) -> None:
        """Send SIGTERM, which a served object may take as a request to finish early."""
        self._process.terminate()

    def stop_group(self, grace_s: float) -> None:
        """End the process and all that it started, which get this long to clean up."""
        deadline = time.monotonic() + grace_s
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGTERM)
            while time.monotonic() < deadline:
                time.sleep(0.02)
                self._process.poll()
                os.killpg(self._process.pid, 0)
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> bytes:
        """End the process, and return what it printed."""
        self._kill()
        self._connection.close()
        os.close(self._lifeline)
        with self._log:
            self._log.seek(0)
            return self._log.read(2**20)

    def _look(self) -> None:
        """Charge the child's activity for the time since the last look."""
        stopped = self._has_been_stopped()
        activity, now = self._watchdog.activity(), time.monotonic()
        if activity != self._activity:
            self._activity, self._spent_s = activity, 0.0
        before_s = self._spent_s
        if stopped:
            self.was_suspended = True
        else:
            # A cgroup's freezer sends no signal. It shows only as a long gap between two looks.
            self._spent_s += min(now - max(self._looked_at, activity.began), 2 * self.poll_s)
        self._looked_at = now
        patience = self.patience if activity.allowed_s == math.inf else None
        if patience and before_s < patience.quiet_s <= self._spent_s and not self.has_answer():
            patience.report(activity)

    def _has_been_stopped(self) -> bool:
        """Whether a signal such as SIGSTOP has held the child at any time since the last look."""
        if self._process.returncode is None and hasattr(os, "waitid"):
            with suppress(ChildProcessError):  # It has ended.
                changes = os.WSTOPPED | os.WCONTINUED | os.WNOHANG
                if change := os.waitid(os.P_PID, self._process.pid, changes):
                    self._stopped = change.si_code != os.CLD_CONTINUED
                    if self._stopped and self.on_stopped:
                        self.on_stopped(self._process.pid)
                    return True
        return self._stopped

    def _is_late(self) -> bool:
        if self.patience and self._activity.allowed_s == math.inf:
            overdue = time.monotonic() >= self.patience.cut_off_at
            return overdue and self._spent_s >= self.patience.quiet_s
        return self._spent_s >= self._activity.allowed_s

    def _kill(self) -> None:
        """An endless kernel yields only to SIGKILL. The group holds a compiler's processes too."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def _lost(self) -> ProcessDied:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._kill()
        status = self._process.returncode
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        if printed := self._log.read().decode(errors="replace").strip():
            cause = f"{cause}. It last printed:\n{printed}"
        return ProcessDied(self._watchdog.activity(), str(cause))


def first_due(children: Sequence[ChildProcess], until: Sequence[float]) -> int:
    """Wait for one whose `receive`, with its own `until`, need not wait. Returns its position."""
    while True:
        answered = _wait(children, min(until))
        lost = [child.is_lost() for child in children]  # Each one's clock needs the look.
        for index, child in enumerate(children):
            if child in answered or lost[index] or time.monotonic() >= until[index]:
                return index


def _wait(children: Sequence[ChildProcess], until: float) -> list[ChildProcess]:
    """Wait for an answer, for one polling interval at most. Returns those that have answered."""
    began = time.monotonic()
    wait_s = max(0, min(until - began, *(child.poll_s for child in children)))
    readable = wait([child.fileno() for child in children], wait_s)
    if time.monotonic() - began > wait_s + _OVERSLEPT_S:
        for child in children:
            child.was_suspended = True
    return [child for child in children if child.fileno() in readable]
