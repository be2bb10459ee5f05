"""The submitter's handle on a launch's tasks. However it is left, none goes on unannounced."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from runner.cluster import slurm
from runner.cluster.job_folder import Launch, Measure, Receipt, Survey
from runner.config.launcher import Launcher, LauncherKind
from runner.errors import UserError
from runner.process.child import ChildProcess, DeadlineReached, ProcessDied, RemoteError
from runner.sweep.progress import ProgressListener
from runner.units import counted

SUBMITTER = "runner.cluster.submitter:Submitter"
POLL_S = 1.0
ASK_SLURM_EVERY_S = (2.0, 30.0)  # at first, and at the most
STOP_S = 10.0
CLEAN_UP_S = 1.0  # for joblib, which has semaphores to remove


class NotSubmitted(UserError):
    pass


class Submission:
    def __init__(
        self,
        launch: Launch,
        launcher: Launcher,
        orders: Sequence[Measure | Survey],
        listener: ProgressListener,
    ) -> None:
        self._launch = launch
        self._launcher = launcher
        self._orders = orders
        self._listener = listener
        self._pending = True  # the answer to `submit`
        self._ended = False
        self._array: slurm.JobArray | None = None
        self._state = ""
        self._failure = ""  # of joblib itself
        self._told: set[str] = set()

    def __enter__(self) -> Self:
        self._launch.path.mkdir(parents=True)
        for number, order in enumerate(self._orders):
            self._launch.place(number, order)
        self._child = ChildProcess(SUBMITTER)
        self._child.send("submit", self._launch, self._launcher, len(self._orders))
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._launch.withdraw()
            if not self._ended and self._launcher.backend is LauncherKind.SLURM:
                self._cancel()
        finally:
            self._child.stop_group(CLEAN_UP_S)
            self._child.close()
        if not self._ended and self._launcher.backend is not LauncherKind.SLURM:
            self._listener.notice("The tasks are stopped.")

    def polls(self) -> Iterator[None]:
        """Yields whenever there may be news, and once more when all the tasks have ended."""
        if self._launcher.backend is not LauncherKind.JOBLIB:
            self._await_submission()
        tasks = counted(len(self._orders), "task")
        where = f"Slurm job {self._array}" if self._array else self._launcher.backend
        self._listener.submitted(f"{tasks} in {where}. Ctrl-C cancels.")
        self._began = self._asked = time.monotonic()
        while not self._ended:
            self._pause()
            done = len(self._launch.signed_off())
            self._ended = done == len(self._orders) or self._is_over()
            for notice in self._launch.notices():
                if notice not in self._told:
                    self._told.add(notice)
                    self._listener.notice(notice)
            yield
            if not self._ended:
                self._listener.waiting(self._state or f"{tasks}, {done} done")

    def receipts(self) -> list[Receipt]:
        """Once the tasks have ended. One that left none gets one that says so."""
        signed, jobs = self._launch.signed_off(), self._launch.jobs()
        return [
            self._launch.receipt(task)
            if task in signed
            else Receipt(self._failure or _obituary(Path(jobs[task].log) if jobs else None))
            for task in range(len(self._orders))
        ]

    def _await_submission(self) -> None:
        try:
            self._child.receive()
        except (UserError, ProcessDied, RemoteError) as error:
            self._ended = not self._launch.jobs()
            self._pending = False
            raise NotSubmitted(f"{self._launcher.backend} took no job: {error}") from None
        self._pending, self._array = False, slurm.array_id(self._launch.jobs())

    def _pause(self) -> None:
        if not self._pending:
            time.sleep(POLL_S)
            return
        try:
            self._child.receive(time.monotonic() + POLL_S)
        except DeadlineReached:
            return
        except (UserError, ProcessDied, RemoteError) as error:
            self._failure = f"joblib stopped: {' '.join(str(error).split()).partition('. ')[0]}"
        self._pending = False

    def _is_over(self) -> bool:
        if self._launcher.backend is LauncherKind.JOBLIB:
            return not self._pending
        if not self._array:
            try:
                return not self._child.call("any_running")
            except ProcessDied:
                return True
        now, (least_s, most_s) = time.monotonic(), ASK_SLURM_EVERY_S
        if now - self._asked < min(max(least_s, (now - self._began) / 10), most_s):
            return False
        self._asked, state = now, slurm.queued(self._array)
        self._state = "Slurm does not answer" if state is None else state
        return state == ""

    def _cancel(self) -> None:
        if self._pending:  # sbatch may be on its way.
            with suppress(UserError, ProcessDied, RemoteError, DeadlineReached):
                self._child.receive(time.monotonic() + STOP_S)
        if not (array := slurm.array_id(self._launch.jobs())):
            self._listener.notice(
                "No job was confirmed. Should `squeue` show one, it does nothing."
            )
            return
        if not slurm.cancel(array):
            self._listener.notice(f"Slurm job {array} may still be running. Try `scancel {array}`.")
            return
        self._listener.notice(f"Slurm job {array} is cancelled.")
        deadline = time.monotonic() + STOP_S
        while any(self._launch.running()) and time.monotonic() < deadline:
            time.sleep(0.2)


def failures(receipts: list[Receipt]) -> Iterator[str]:
    """Each cause once, with the tasks that it struck."""
    tasks = defaultdict(list)
    for task, receipt in enumerate(receipts):
        if receipt.error:
            tasks[receipt.error].append(task)
    for error, struck in tasks.items():
        names = f"Task{'s' * (len(struck) > 1)} {', '.join(map(str, struck))}"
        hosts = ", ".join(sorted({receipts[task].host for task in struck} - {""}))
        yield f"{names} ended early{f' on {hosts}' if hosts else ''}. {error}"


def _obituary(log: Path | None) -> str:
    if log is None or not (log.exists() or log.with_suffix(".out").exists()):
        return (
            "There is no log: either it was cancelled in the queue, "
            "or the nodes cannot see the sweep's folder."
        )
    printed = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
    last = f" It last printed: {printed[-1][:300]}" if printed else ""
    return f"It was cancelled, killed or could not start. Its logs are in {log.parent}.{last}"
