"""File locks between processes. Each names its holder, and is released if the holder dies."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SetHolder = Callable[[str], None]


@contextmanager
def hold(
    path: Path, holder: str, on_busy: Callable[[str], None], shared: bool = False
) -> Iterator[SetHolder]:
    """Lock `path` as `holder`. If it is already locked, tell `on_busy` by whom, and then wait.

    `on_busy` may raise an exception, to give up instead of waiting. The `with` block receives a
    function that changes the holder's name in the file.
    """
    descriptor = _open_for_all_users(path)
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX

    def set_holder(name: str) -> None:
        with suppress(OSError):  # On a full disk the name is lost, but the lock still works.
            os.ftruncate(descriptor, 0)
            os.pwrite(descriptor, name.encode(errors="replace"), 0)

    try:
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            on_busy(os.pread(descriptor, 1000, 0).decode(errors="replace") or "another process")
            fcntl.flock(descriptor, mode)
        set_holder(holder)
        yield set_holder
    finally:
        os.close(descriptor)


def _open_for_all_users(path: Path) -> int:
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        # Linux refuses O_CREAT on another user's file in /tmp.
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    os.fchmod(descriptor, 0o666)
    return descriptor
