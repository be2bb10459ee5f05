"""The other end of `ChildProcess`. Its arguments are TARGET CONNECTION WATCHDOG LIFELINE."""

import ctypes
import os
import pkgutil
import resource
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from typing import Any

from runner.errors import UserError
from runner.process.child import RemoteError
from runner.process.watchdog import Watchdog

_PR_SET_PDEATHSIG = 1


def _die_with_parent(lifeline: int) -> None:
    def watch() -> None:
        os.read(lifeline, 1)  # returns when the parent's end closes, however it died
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    if sys.platform == "linux":  # also while a driver call holds the interpreter's lock
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def take_group_along() -> None:
    """For a served object with processes of its own: Linux's signal would end only this one."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, 0)


def _serve(target: str, connection: Connection, watchdog: Watchdog) -> None:
    served = pkgutil.resolve_name(target)(watchdog)
    while True:
        method, arguments = connection.recv()
        answer: tuple[Exception | None, Any]
        try:
            answer = None, getattr(served, method)(*arguments)
        except UserError as error:
            answer = error, None
        except Exception as error:
            traceback.print_exc()
            answer = RemoteError(f"{type(error).__name__}: {error}"), None
        watchdog.expect("idle")
        connection.send(answer)


if __name__ == "__main__":
    _connection, _watchdog, _lifeline = map(int, sys.argv[2:])
    _die_with_parent(_lifeline)
    # A crashing kernel is an ordinary event, and its core file could be gigabytes.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _serve(sys.argv[1], Connection(_connection), Watchdog(_watchdog))
