"""The program that a `ChildProcess` runs: it creates one object, and serves calls to its methods.

The first argument names the class or function that creates the object, so `ps` shows what each
child is for. The other three are the file descriptors of the connection, watchdog and lifeline.
"""

import ctypes
import os
import pkgutil
import resource
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection

from runner.errors import UserError
from runner.process.child import RemoteError
from runner.process.watchdog import Watchdog
from runner.startup import importing

_PR_SET_PDEATHSIG = 1


def set_parent_death_signal(number: int) -> None:
    """Choose the signal that Linux sends to this process when its parent dies. 0 means none."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)


def _kill_group_when_parent_dies(lifeline: int) -> None:
    """The lifeline is a pipe that nobody writes to. Reading it returns when the parent dies."""
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def _serve(factory: str, connection: Connection, watchdog: Watchdog) -> None:
    with importing():
        served = pkgutil.resolve_name(factory)(watchdog)
    while call := connection.recv():  # `ChildProcess.finish` sends None.
        method, args, keywords = call
        reply: tuple[Exception | None, object]
        try:
            reply = None, getattr(served, method)(*args, **keywords)
        except UserError as error:
            reply = error, None
        except Exception as error:
            traceback.print_exc()
            reply = RemoteError(f"{type(error).__name__}: {error}"), None
        watchdog.expect("idle")
        connection.send(reply)


if __name__ == "__main__":
    _connection, _watchdog, _lifeline = map(int, sys.argv[2:])
    threading.Thread(target=_kill_group_when_parent_dies, args=[_lifeline], daemon=True).start()
    # That thread cannot run while a driver call holds the GIL. A signal from Linux works even then.
    set_parent_death_signal(signal.SIGKILL)
    # A crashing kernel is an ordinary event, and its core file could take gigabytes.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _serve(sys.argv[1], Connection(_connection), Watchdog(_watchdog))
