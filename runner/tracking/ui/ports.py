"""Find the port on which `ui` serves a store, or a free port on which it could.

While `ui` runs, it holds the lock of a file whose name has its store and its port. The system
releases the lock however `ui` ends, so a file that was left behind is never taken for a server.
"""

import fcntl
import hashlib
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

from runner.tracking.passwords import redact
from runner.tracking.uri import sqlite_path

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 5000


def address(port: int) -> str:
    return f"http://{LOOPBACK}:{port}"


@contextmanager
def announced(uri: str, port: int) -> Iterator[None]:
    """Let `serving_port` find this process for as long as the `with` block runs."""
    with ExitStack() as stack:
        with suppress(OSError):  # With a read-only home folder, `ui` works but cannot be found.
            path = _folder() / f"{_store_id(uri)}.{port}"
            path.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(path.open("w")), fcntl.LOCK_EX)
            stack.callback(path.unlink, missing_ok=True)
        yield


def serving_port(uri: str) -> int | None:
    """Return the port of a `ui` that this user runs on this machine for this store, if any."""
    with suppress(OSError):
        for path in sorted(_folder().glob(f"{_store_id(uri)}.*")):
            with path.open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return int(path.suffix[1:])
    return None


def free_port() -> int:
    """Return `DEFAULT_PORT`, or the next free port if another server has that one."""
    ports = range(DEFAULT_PORT, DEFAULT_PORT + 100)
    return next((port for port in ports if not why_unusable(port)), DEFAULT_PORT)


def why_unusable(port: int) -> str | None:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        return os.strerror(error.errno or 0).lower()
    return None


def _folder() -> Path:
    return platformdirs.user_cache_path("opencl-runner") / "ui"


def _store_id(uri: str) -> str:
    """Return a hash that identifies a store on this host, however its path is spelled."""
    store = redact(uri)
    if path := sqlite_path(uri):
        # If the file was deleted and made again, a running server still reads the old one. That
        # file has another inode.
        store = f"{path.resolve()} {path.stat().st_ino}"
    return hashlib.sha256(os.fsencode(f"{socket.gethostname()} {store}")).hexdigest()[:16]
