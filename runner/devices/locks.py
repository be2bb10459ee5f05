"""The locks that keep other sweeps on this machine, whoever's they are, off a device."""

import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from runner import locks

Hardware = dict[str, str]  # a device's `hardware`, and what to call it


class DeviceLocks:
    def __init__(self, holder: str, on_busy: Callable[[str, str], None]) -> None:
        """`on_busy` gets a device's name and its holder before each wait, and may raise."""
        self._holder = holder
        self._on_busy = on_busy
        self._held: dict[str, tuple[str, ExitStack, locks.Sign]] = {}

    def add(self, wanted: Hardware) -> None:
        """Locks are taken in one order everywhere, so that no two sweeps can deadlock."""
        if not (new := wanted.keys() - self._held.keys()):
            return
        names = {hardware: name for hardware, (name, *_) in self._held.items()} | wanted
        self.keep({hardware: names[hardware] for hardware in self._held if hardware < min(new)})
        folder = Path(os.environ.get("OPENCL_RUNNER_LOCKS", "/tmp"))
        for hardware in sorted(names.keys() - self._held.keys()):
            path = folder / f"opencl-runner-{re.sub(r'[^A-Za-z0-9]+', '-', hardware)}.lock"
            lock = locks.hold(path, self._signature(), partial(self._on_busy, names[hardware]))
            stack = ExitStack()
            self._held[hardware] = names[hardware], stack, stack.enter_context(lock)

    def keep(self, wanted: Hardware) -> None:
        """Let go of all else."""
        for hardware in self._held.keys() - wanted.keys():
            self._held.pop(hardware)[1].close()

    def rename(self, holder: str) -> None:
        self._holder = holder
        for *_, sign in self._held.values():
            sign(self._signature())

    def _signature(self) -> str:
        return f"process {os.getpid()} ({self._holder})"
