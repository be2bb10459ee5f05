"""The files through which a submitter and its tasks communicate.

Each submission has a folder `launches/N` in the sweep's folder. For task 3, it holds:

    3.order    the task's spec, which says what to do. Without it, the task exits at once.
    3.lock     a lock that the task holds while it runs
    3.notices  messages for the user, one JSON string on each line
    3.receipt  the task's status, which it writes when it ends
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
class MeasureSpec:
    """Tells a task to measure some of the sweep's points on one device."""

    selector: str
    positions: tuple[int, ...]  # These are indices into `plan.points(selector)`.
    timeout_s: float
    budget_s: float | None


@dataclass(frozen=True)
class DeviceQuery:
    """Tells a task to report which devices on its node match a selector, and to measure nothing."""

    selector: str


TaskSpec = MeasureSpec | DeviceQuery


@dataclass(frozen=True)
class TaskStatus:
    """How a task ended. The task writes this to a file, unless it is killed first."""

    error: str = ""
    refused: bool = False  # The user must correct something, such as an error in a manifest.
    devices: tuple[Device, ...] = ()  # These are the devices that a device query found.
    host: str = ""


@dataclass(frozen=True)
class Job:
    """The job that submitit created for one task. The submitter saves these in `jobs.json`."""

    id: str
    log: str  # The path of the file that receives the job's standard error.
    on_slurm: bool
    cluster: str | None = None  # The cluster that `sbatch --clusters` chose, if that was used.


class _LockHeld(Exception):
    """A running task holds the lock that was tried. The message describes that task."""


_SPEC: TypeAdapter[TaskSpec] = TypeAdapter(TaskSpec)
_STATUS = TypeAdapter(TaskStatus)
_JOBS = TypeAdapter(list[Job])


@dataclass(frozen=True)
class JobFolder:
    """Reads and writes the files of one submission. The submitter and its tasks all use it."""

    path: Path  # This path is absolute, because a task may start in another directory.

    @property
    def sweep(self) -> SweepFolder:
        return SweepFolder(self.path.parent.parent)

    def write_spec(self, task: int, spec: TaskSpec) -> None:
        write_atomically(self.path / f"{task}.order", _SPEC.dump_json(spec).decode())

    def read_spec(self, task: int) -> TaskSpec | None:
        try:
            return _SPEC.validate_json((self.path / f"{task}.order").read_bytes())
        except FileNotFoundError:
            return None

    def has_specs(self) -> bool:
        return any(self.path.glob("*.order"))

    def delete_specs(self) -> None:
        """Make every task that is still queued exit as soon as it starts."""
        for path in self.path.glob("*.order"):
            path.unlink(missing_ok=True)

    def lock(self, task: int, on_busy: Callable[[str], None]) -> AbstractContextManager[object]:
        """Take the lock that shows that this task is running."""
        holder = f"task {task}, process {os.getpid()} on {platform.node()}"
        return locks.hold(self.path / f"{task}.lock", holder, on_busy)

    def running_tasks(self) -> Iterator[str]:
        """Describe each task that holds its lock, such as "task 3, process 812 on node7"."""

        def give_up(holder: str) -> NoReturn:
            raise _LockHeld(holder)

        for path in self.path.glob("[0-9]*.lock"):
            try:
                with self.lock(int(path.stem), give_up):
                    pass
            except _LockHeld as holder:
                yield str(holder)

    def write_notice(self, task: int, notice: str) -> None:
        with suppress(OSError), (self.path / f"{task}.notices").open("a") as file:
            file.write(json.dumps(notice) + "\n")

    def notices(self) -> Iterator[str]:
        """Yield the notices of all tasks. A line that is still being written is left out."""
        for path in sorted(self.path.glob("*.notices")):
            for line in path.read_text().split("\n")[:-1]:
                with suppress(ValueError):
                    yield json.loads(line)

    def write_status(self, task: int, status: TaskStatus) -> None:
        write_atomically(self.path / f"{task}.receipt", _STATUS.dump_json(status).decode())

    def read_status(self, task: int) -> TaskStatus | None:
        path = self.path / f"{task}.receipt"
        return _STATUS.validate_json(path.read_bytes()) if path.exists() else None

    def count_statuses(self) -> int:
        return len(list(self.path.glob("[0-9]*.receipt")))

    def write_jobs(self, jobs: list[Job]) -> None:
        write_atomically(self.path / "jobs.json", _JOBS.dump_json(jobs).decode())

    def jobs(self) -> list[Job]:
        """Return one job for each task, or an empty list if submitit has not submitted any."""
        path = self.path / "jobs.json"
        return _JOBS.validate_json(path.read_bytes()) if path.exists() else []


def launches(folder: SweepFolder) -> list[JobFolder]:
    """Return the job folder of every submission of this sweep."""
    return [JobFolder(path) for path in (folder.path.absolute() / LAUNCHES).glob("[0-9]*")]


def next_launch_number(folder: SweepFolder) -> int:
    """Return a number that no earlier submission of this sweep has used.

    A shard's name starts with that number too, and a shard may remain after its job folder is gone.
    """
    names = [job_folder.path.name for job_folder in launches(folder)]
    names += [path.name.partition("-")[0] for path in shard_paths(folder.path)]
    return max((int(name) for name in names if name.isdecimal()), default=-1) + 1
