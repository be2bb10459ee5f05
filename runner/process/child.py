"""The parent's side of a child process: start it, call its object, and watch for hangs and crashes.

    worker = ChildProcess(create_worker)
    worker.remote.open("0:0")  # waits for the return value
    reply = worker.send(worker.remote.measure, point, 0)  # returns at once
    outcome = reply.wait()

mypy checks these calls against the class of the served object. `child_main` is the child's side.
"""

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
from typing import Any, Generic, ParamSpec, TypeVar, cast

from runner.process import watchdog
from runner.process.watchdog import Activity, Watchdog

CHILD_MAIN = "runner.process.child_main"  # Every child process runs this module.
START_S = 120.0  # The time that a child gets to import its modules and create its object.
_LOG_TAIL_BYTES = 1500
_OVERSLEPT_S = 2.0  # If a wait returns this much too late, this process was suspended.

Served = TypeVar("Served")
Returned = TypeVar("Returned")
Arguments = ParamSpec("Arguments")


class ChildFailed(Exception):
    """A call to a child process gave no return value, for a reason other than a UserError."""


class ProcessDied(ChildFailed):
    """The child process crashed, or it missed its deadline and was killed."""

    def __init__(self, activity: Activity, cause: str | None) -> None:
        self.activity = activity
        self.timed_out = cause is None
        super().__init__(cause or f"no answer in {activity.allowed_s:g} s")


class RemoteError(ChildFailed):
    """A method in the child raised an unexpected exception. The child process is still alive."""


class DeadlineReached(Exception):
    """The caller stopped waiting because its own deadline passed. The call is still running."""


@dataclass(frozen=True)
class SoftTimeout:
    """What to do when a child's activity has no deadline, such as a user's Python function.

    When the activity has run for `warn_after_s`, `warn` is called once. The child is killed only
    if the activity has run that long and the time `kill_at` has also passed.
    """

    warn_after_s: float
    warn: Callable[[Activity], None]
    kill_at: float = math.inf  # A time on the clock of time.monotonic().


class ChildProcess(Generic[Served]):
    """A process that serves one object, one call at a time. Its creator must close it.

    Only the time in which the parent saw the child running counts towards a deadline. So a job
    scheduler that suspends either process, or both, does not cause a timeout.
    """

    def __init__(self, create: Callable[[Watchdog], Served], wrapper: Sequence[str] = ()) -> None:
        """Start a Python process, which calls `create` to make the object that it serves.

        `create` is a class or a function at the top level of a module. Use a function with a local
        import if the parent must not import the class, for example because it loads a driver.
        `wrapper` is a command that runs the interpreter, such as Oclgrind.
        """
        self.poll_s = 1.0  # The parent notices a missed deadline at most this late.
        self.soft_timeout: SoftTimeout | None = None
        self.on_stopped: Callable[[int], None] | None = None  # Gets the id of a suspended child.
        self.was_suspended = False  # True if either process was suspended since the child was idle.
        self._unanswered = 0  # This many calls were sent, and their replies are not yet read.
        self._stopped = False
        self._checked_at = time.monotonic()
        self._spent_s = 0.0  # How long the child has been running its current activity.
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (open until close)
        self._connection, child_end = Pipe()
        lifeline, self._lifeline = os.pipe()
        with tempfile.TemporaryFile(buffering=0) as shared, child_end:
            shared.write(bytes(watchdog.SIZE))
            self._watchdog = Watchdog(shared.fileno())
            self._watchdog.expect("start", START_S)
            self._activity = self._watchdog.activity()
            descriptors = (child_end.fileno(), shared.fileno(), lifeline)
            python = [*wrapper, sys.executable, "-P", "-m", CHILD_MAIN]
            variables = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUNBUFFERED": "1"}
            # The child is a fresh interpreter, because drivers do not survive a fork, and because
            # multiprocessing's spawn runs the caller's script again. It gets a session of its own,
            # so that Ctrl-C in the terminal does not reach it.
            self._process = subprocess.Popen(
                [*python, f"{create.__module__}:{create.__qualname__}", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=subprocess.STDOUT,
                env=os.environ | variables,
                pass_fds=descriptors,
                start_new_session=True,
            )
        os.close(lifeline)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def remote(self) -> Served:
        """A proxy for the child's object. A call to one of its methods waits for the reply."""
        return cast(Served, _Proxy(self))

    def send(
        self, method: Callable[Arguments, Returned], *args: Arguments.args, **kw: Arguments.kwargs
    ) -> "Reply[Returned]":
        """Start a call to `method`, which is a method of `self.remote`, and do not wait for it.

        If the child is busy, the call waits its turn. Wait for the replies in the same order.
        """
        if not self._unanswered:
            self._has_been_stopped()  # Forget a suspension that happened between two calls.
            self.was_suspended, self._spent_s, self._checked_at = False, 0.0, time.monotonic()
        self._unanswered += 1
        with suppress(ConnectionError):  # If the child is dead, `Reply.wait` reports how it died.
            self._connection.send((cast(_RemoteMethod, method).name, args, kw))
        return Reply(self)

    def has_reply(self) -> bool:
        return self._connection.poll()

    def fileno(self) -> int:
        """A file descriptor that becomes readable when the child has replied."""
        return self._connection.fileno()

    def is_lost(self) -> bool:
        """Whether the child has exited or missed its deadline. `Reply.wait` says which."""
        self._update_clock()
        return self._is_late() or self._process.poll() is not None

    def interrupt(self) -> None:
        """Send SIGTERM, which the served object may handle as a request to finish early."""
        self._process.terminate()

    def suspend(self) -> None:
        """Stop the child where it is, so that it takes no processor time until `resume`."""
        self._process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def stop_group(self, grace_s: float) -> None:
        """Send SIGTERM to the child and to every process it started. Kill them after `grace_s`."""
        deadline = time.monotonic() + grace_s
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGTERM)
            while time.monotonic() < deadline:
                time.sleep(0.02)
                self._process.poll()
                os.killpg(self._process.pid, 0)  # This raises once all of them have exited.
            os.killpg(self._process.pid, signal.SIGKILL)

    def finish(self, within_s: float) -> None:
        """Ask the child to exit, and wait up to `within_s`. The caller must still call `close`.

        A tool that wraps the child, such as ncu, writes its results only after a normal exit.
        """
        with suppress(ConnectionError, subprocess.TimeoutExpired):
            self._connection.send(None)
            self._process.wait(within_s)

    def close(self) -> bytes:
        """Kill the child process, and return the first megabyte of what it printed."""
        self._kill()
        self._connection.close()
        os.close(self._lifeline)
        with self._log:
            self._log.seek(0)
            return self._log.read(2**20)

    def _receive(self, until: float) -> object:
        while True:
            replied = _wait([self], until)
            self._update_clock()
            if replied:
                break
            if self._process.poll() is not None:
                raise self._crash()
            if self._is_late():
                self._kill()
                raise ProcessDied(self._activity, None)
            if time.monotonic() >= until:
                raise DeadlineReached
        try:
            error, value = self._connection.recv()
        except (EOFError, ConnectionError):
            raise self._crash() from None
        self._unanswered -= 1
        if error:
            raise error
        return value

    def _update_clock(self) -> None:
        """Add the time since the last check to the running time of the child's activity."""
        stopped = self._has_been_stopped()
        activity, now = self._watchdog.activity(), time.monotonic()
        if activity != self._activity:
            self._activity, self._spent_s = activity, 0.0
        before_s = self._spent_s
        if stopped:
            self.was_suspended = True
        else:
            # A cgroup's freezer suspends a process without a signal. The only sign of it is a long
            # gap between two checks, so a gap counts for two polling intervals at most.
            self._spent_s += min(now - max(self._checked_at, activity.began), 2 * self.poll_s)
        self._checked_at = now
        soft = self.soft_timeout if activity.allowed_s == math.inf else None
        if soft and before_s < soft.warn_after_s <= self._spent_s and not self.has_reply():
            soft.warn(activity)

    def _has_been_stopped(self) -> bool:
        """Whether a signal such as SIGSTOP suspended the child at any time since the last check."""
        if self._process.returncode is None and hasattr(os, "waitid"):
            with suppress(ChildProcessError):  # This error means that the child has exited.
                changes = os.WSTOPPED | os.WCONTINUED | os.WNOHANG
                if change := os.waitid(os.P_PID, self._process.pid, changes):
                    self._stopped = change.si_code != os.CLD_CONTINUED
                    if self._stopped and self.on_stopped:
                        self.on_stopped(self._process.pid)
                    return True
        return self._stopped

    def _is_late(self) -> bool:
        if (soft := self.soft_timeout) and self._activity.allowed_s == math.inf:
            return time.monotonic() >= soft.kill_at and self._spent_s >= soft.warn_after_s
        return self._spent_s >= self._activity.allowed_s

    def _kill(self) -> None:
        """Kill the child's whole process group, which includes any compiler that it started.

        Only SIGKILL ends a process that is stuck in an endless kernel.
        """
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def _crash(self) -> ProcessDied:
        """Describe how the child died: its signal or exit status, and the end of its output."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._kill()
        status = self._process.returncode
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        if printed := self._log.read().decode(errors="replace").strip():
            cause = f"{cause}. It last printed:\n{printed}"
        return ProcessDied(self._watchdog.activity(), str(cause))


@dataclass
class Reply(Generic[Returned]):
    """The return value of a call that a child process may still be running."""

    child: ChildProcess[Any]

    def wait(self, until: float = math.inf) -> Returned:
        """Wait for the return value. A UserError raised in the child is raised again here.

        Raises ChildFailed if the call failed in any other way, and DeadlineReached if the time
        `until`, on time.monotonic(), comes first. After DeadlineReached, you can wait again.
        """
        return cast(Returned, self.child._receive(until))


@dataclass
class _Proxy:
    """Stands for the object in a child process. Every attribute is a method of that object."""

    _child: ChildProcess[Any]

    def __getattr__(self, name: str) -> "_RemoteMethod":
        return _RemoteMethod(self._child, name)


@dataclass
class _RemoteMethod:
    """One method of the object in a child process. Calling it waits for the reply."""

    child: ChildProcess[Any]
    name: str

    def __call__(self, *args: object, **kw: object) -> object:
        return self.child.send(self, *args, **kw).wait()


def first_ready(children: Sequence[ChildProcess[Any]], until: Sequence[float]) -> int:
    """Wait until one of the children replies, is lost or reaches its time in `until`.

    Returns the index of that child.
    """
    while True:
        replied = _wait(children, min(until))
        lost = [child.is_lost() for child in children]  # This updates the clock of every child.
        for index, child in enumerate(children):
            if child in replied or lost[index] or time.monotonic() >= until[index]:
                return index


def _wait(children: Sequence[ChildProcess[Any]], until: float) -> list[ChildProcess[Any]]:
    """Wait for a reply, for one polling interval at most. Returns the children that replied."""
    began = time.monotonic()
    wait_s = max(0, min(until - began, *(child.poll_s for child in children)))
    readable = wait([child.fileno() for child in children], wait_s)
    if time.monotonic() - began > wait_s + _OVERSLEPT_S:
        for child in children:
            child.was_suspended = True
    return [child for child in children if child.fileno() in readable]
