"""One submission's folder, through which the submitter and its tasks talk.

A task does nothing without its order, so taking the orders away stops those that are still queued.
"""

import json
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from pydantic import TypeAdapter

from runner import locks
from runner.results.device import Device
from runner.results.folder import SweepFolder
from runner.results.outputs import write_atomically
from runner.results.shards import shard_paths

LAUNCHES = "launches"


@dataclass(frozen=True)
class Measure:
    selector: str
    positions: tuple[int, ...]  # among the selector's points
    timeout_s: float
    budget_s: float | None


@dataclass(frozen=True)
class Survey:
    """Find the devices that a selector means on a node."""

    selector: str


@dataclass(frozen=True)
class Receipt:
    """What a task leaves as it ends, unless it is killed."""

    error: str = ""
    refused: bool = False  # the cause is one that the user must mend
    devices: tuple[Device, ...] = ()  # of a survey
    host: str = ""


@dataclass(frozen=True)
class Job:
    id: str
    log: str  # the file that takes its standard error
    on_slurm: bool
    cluster: str | None = None  # where `sbatch --clusters` sent it


class _Held(Exception):
    pass


_ORDER: TypeAdapter[Measure | Survey] = TypeAdapter(Measure | Survey)
_RECEIPT = TypeAdapter(Receipt)
_JOBS = TypeAdapter(list[Job])


@dataclass(frozen=True)
class Launch:
    path: Path  # absolute

    @property
    def sweep(self) -> SweepFolder:
        return SweepFolder(self.path.parent.parent)

    def place(self, task: int, order: Measure | Survey) -> None:
        write_atomically(self.path / f"{task}.order", _ORDER.dump_json(order).decode())

    def order(self, task: int) -> Measure | Survey | None:
        try:
            return _ORDER.validate_json((self.path / f"{task}.order").read_bytes())
        except FileNotFoundError:
            return None

    def is_open(self) -> bool:
        return any(self.path.glob("*.order"))

    def withdraw(self) -> None:
        for path in self.path.glob("*.order"):
            path.unlink(missing_ok=True)

    def hold(self, task: int, on_busy: Callable[[str], None]) -> AbstractContextManager[object]:
        """A task holds this for as long as it runs."""
        holder = f"task {task}, process {os.getpid()} on {platform.node()}"
        return locks.hold(self.path / f"{task}.lock", holder, on_busy)

    def running(self) -> Iterator[str]:
        """The tasks that hold their locks, in words."""

        def held(holder: str) -> NoReturn:
            raise _Held(holder)

        for path in self.path.glob("[0-9]*.lock"):
            try:
                with self.hold(int(path.stem), held):
                    pass
            except _Held as holder:
                yield str(holder)

    def post(self, task: int, notice: str) -> None:
        with suppress(OSError), (self.path / f"{task}.notices").open("a") as file:
            file.write(json.dumps(notice) + "\n")

    def notices(self) -> Iterator[str]:
        for path in sorted(self.path.glob("*.notices")):
            for line in path.read_text().split("\n")[:-1]:
                with suppress(ValueError):
                    yield json.loads(line)

    def sign_off(self, task: int, receipt: Receipt) -> None:
        write_atomically(self.path / f"{task}.receipt", _RECEIPT.dump_json(receipt).decode())

    def signed_off(self) -> set[int]:
        return {int(path.stem) for path in self.path.glob("[0-9]*.receipt")}

    def receipt(self, task: int) -> Receipt:
        return _RECEIPT.validate_json((self.path / f"{task}.receipt").read_bytes())

    def record(self, jobs: list[Job]) -> None:
        write_atomically(self.path / "jobs.json", _JOBS.dump_json(jobs).decode())

    def jobs(self) -> list[Job]:
        """One for each task, once submitit has submitted them."""
        path = self.path / "jobs.json"
        return _JOBS.validate_json(path.read_bytes()) if path.exists() else []


def launches(folder: SweepFolder) -> list[Launch]:
    return [Launch(path) for path in (folder.path.absolute() / LAUNCHES).glob("[0-9]*")]


def next_number(folder: SweepFolder) -> int:
    """Shards are named after their launch, and outlast its folder."""
    names = [launch.path.name for launch in launches(folder)]
    names += [path.name.partition("-")[0] for path in shard_paths(folder.path)]
    return max((int(name) for name in names if name.isdecimal()), default=-1) + 1
