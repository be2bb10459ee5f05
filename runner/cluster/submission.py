"""Submit a set of tasks, wait for them, and stop them if the submitter gives up early."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from runner.cluster import slurm
from runner.cluster.job_folder import JobFolder, TaskSpec, TaskStatus
from runner.cluster.submitter import Submitter
from runner.config.launcher import Launcher, LauncherKind
from runner.errors import UserError
from runner.process.child import ChildFailed, ChildProcess, DeadlineReached, ProcessDied
from runner.sweep.progress import ProgressListener
from runner.units import counted

POLL_S = 1.0
# The time between two `squeue` calls is a tenth of the time waited so far, within these limits.
SQUEUE_INTERVAL_S = (2.0, 30.0)
STOP_S = 10.0  # When cancelling, the longest wait for `sbatch` to return, and for tasks to exit.
CLEAN_UP_S = 1.0  # joblib gets this long to remove its semaphores before it is killed.


class NotSubmitted(UserError):
    """The launcher accepted no job, for example because `sbatch` rejected a setting."""


@dataclass
class Submission:
    """A context manager that submits one task for each spec.

    If the `with` block ends before the tasks do, they are stopped. If that may have failed, the
    user is told. The submission owns the child process that runs Hydra's launcher.
    """

    folder: JobFolder
    launcher: Launcher
    specs: Sequence[TaskSpec]
    listener: ProgressListener
    _submitting: bool = True  # True until the call to `Submitter.submit` has ended.
    _ended: bool = False
    _array: slurm.JobArray | None = None
    _slurm_state: str = ""
    _joblib_failure: str = ""

    def __enter__(self) -> Self:
        self.folder.path.mkdir(parents=True)
        for task, spec in enumerate(self.specs):
            self.folder.write_spec(task, spec)
        self._child = child = ChildProcess(Submitter)
        self._reply = child.send(child.remote.submit, self.folder, self.launcher, len(self.specs))
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.folder.delete_specs()
            if not self._ended and self.launcher.backend is LauncherKind.SLURM:
                self._cancel_slurm_job()
        finally:
            self._child.stop_group(CLEAN_UP_S)
            self._child.close()
        if not self._ended and self.launcher.backend is not LauncherKind.SLURM:
            self.listener.notice("The tasks are stopped.")

    def wait(self, on_poll: Callable[[], None]) -> list[TaskStatus]:
        """Wait until all tasks have ended, and return the status of each.

        `on_poll` is called about once a second, and once after the last task has ended.
        """
        if self.launcher.backend is not LauncherKind.JOBLIB:
            self._wait_until_submitted()
        tasks = counted(len(self.specs), "task")
        where = f"Slurm job {self._array}" if self._array else self.launcher.backend
        self.listener.submitted(f"{tasks} in {where}. Ctrl-C cancels.")
        self._began = self._asked_slurm_at = time.monotonic()
        shown: set[str] = set()
        while not self._ended:
            self._pause()
            done = self.folder.count_statuses()
            self._ended = done == len(self.specs) or self._all_jobs_gone()
            for notice in self.folder.notices():
                if notice not in shown:
                    shown.add(notice)
                    self.listener.notice(notice)
            on_poll()
            if not self._ended:
                self.listener.waiting(self._slurm_state or f"{tasks}, {done} done")
        return [self.folder.read_status(n) or self._lost(n) for n in range(len(self.specs))]

    def _lost(self, task: int) -> TaskStatus:
        """Say what is known about a task that ended without writing its status."""
        if self._joblib_failure:
            return TaskStatus(self._joblib_failure)
        jobs = self.folder.jobs()
        log = Path(jobs[task].log) if jobs else None
        if log is None or not (log.exists() or log.with_suffix(".out").exists()):
            return TaskStatus(
                "There is no log: either it was cancelled in the queue, "
                "or the nodes cannot see the sweep's folder."
            )
        printed = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
        last = f" It last printed: {printed[-1][:300]}" if printed else ""
        cause = "It was cancelled, killed or could not start."
        return TaskStatus(f"{cause} Its logs are in {log.parent}.{last}")

    def _wait_until_submitted(self) -> None:
        try:
            self._reply.wait()
        except (UserError, ChildFailed) as error:
            self._submitting, self._ended = False, not self.folder.jobs()
            raise NotSubmitted(f"{self.launcher.backend} took no job: {error}") from None
        self._submitting, self._array = False, slurm.array_id(self.folder.jobs())

    def _pause(self) -> None:
        """Wait for one polling interval. With joblib, return as soon as all tasks have ended."""
        if not self._submitting:
            time.sleep(POLL_S)
            return
        try:
            self._reply.wait(time.monotonic() + POLL_S)
        except DeadlineReached:
            return
        except (UserError, ChildFailed) as error:
            first_sentence = " ".join(str(error).split()).partition(". ")[0]
            self._joblib_failure = f"joblib stopped: {first_sentence}"
        self._submitting = False

    def _all_jobs_gone(self) -> bool:
        """Ask the launcher whether its jobs have ended, since a killed task writes no status."""
        if self.launcher.backend is LauncherKind.JOBLIB:
            return not self._submitting
        if not self._array:
            try:
                return not self._child.remote.any_running()
            except ProcessDied:
                return True
        now, (shortest_s, longest_s) = time.monotonic(), SQUEUE_INTERVAL_S
        if now - self._asked_slurm_at < min(max(shortest_s, (now - self._began) / 10), longest_s):
            return False
        self._asked_slurm_at, state = now, slurm.queued(self._array)
        self._slurm_state = "Slurm does not answer" if state is None else state
        return state == ""

    def _cancel_slurm_job(self) -> None:
        if self._submitting:  # `sbatch` may still be running, and its job's id is needed.
            with suppress(UserError, ChildFailed, DeadlineReached):
                self._reply.wait(time.monotonic() + STOP_S)
        if not (array := slurm.array_id(self.folder.jobs())):
            self.listener.notice("No job was confirmed. Should `squeue` show one, it does nothing.")
        elif not slurm.cancel(array):
            self.listener.notice(f"Slurm job {array} may still be running. Try `scancel {array}`.")
        else:
            self.listener.notice(f"Slurm job {array} is cancelled.")
            deadline = time.monotonic() + STOP_S
            while any(self.folder.running_tasks()) and time.monotonic() < deadline:
                time.sleep(0.2)


def describe_failures(statuses: list[TaskStatus]) -> Iterator[str]:
    """Yield one message for each distinct error, which lists the tasks that had that error."""
    tasks_by_error = defaultdict(list)
    for task, status in enumerate(statuses):
        if status.error:
            tasks_by_error[status.error].append(task)
    for error, tasks in tasks_by_error.items():
        noun = "Tasks" if len(tasks) > 1 else "Task"
        hosts = ", ".join(sorted({statuses[task].host for task in tasks} - {""}))
        where = f" on {hosts}" if hosts else ""
        yield f"{noun} {', '.join(map(str, tasks))} ended early{where}. {error}"
