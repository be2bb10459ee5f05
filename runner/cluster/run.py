"""The submitter's side of a sweep on a cluster: find the devices, submit tasks, follow results."""

import math
import platform
import shutil
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from runner.cluster import slurm
from runner.cluster.job_folder import (
    LAUNCHES,
    DeviceQuery,
    JobFolder,
    MeasureSpec,
    launches,
    next_launch_number,
)
from runner.cluster.partition import partition
from runner.cluster.submission import POLL_S, NotSubmitted, Submission, describe_failures
from runner.config.launcher import Launcher, LauncherKind
from runner.devices import nominal
from runner.errors import UserError
from runner.invocation import command
from runner.plan.plan import Plan
from runner.results.device import Device
from runner.results.folder import SweepFolder
from runner.sweep.mirror_client import MirrorClient
from runner.sweep.progress import Progress, ProgressListener
from runner.sweep.scheduler import PendingPoints


@dataclass
class ClusterRun:
    """Measures a sweep in a launcher's tasks, and reports each result that appears in a shard."""

    plan: Plan
    launcher: Launcher
    folder: SweepFolder
    listener: ProgressListener
    _announced_devices: set[str] = field(default_factory=set)
    _first_result_at: float | None = None
    _done_s: float = 0.0  # The sum of the estimated costs of the results so far.

    def measure(self, mirror: MirrorClient | None) -> tuple[bool, int]:
        """Run the tasks. Returns whether any refused its input, and how many ended early."""
        self._reader = self.folder.reader()
        self._pending = pending = PendingPoints(self.plan, self._reader)
        self._tasks_run_here = self.launcher.backend is not LauncherKind.SLURM
        self.listener.started(self.plan, [], self.folder, pending.total - pending.left)
        self._partition = partition(pending, self.launcher)
        if not (tasks := self._partition.tasks):
            return False, 0
        timeout_s, budget_s = self.plan.settings.timeout_s, self._task_budget_s(len(tasks))
        specs = [MeasureSpec(selector, points, timeout_s, budget_s) for selector, points in tasks]
        path = self.folder.path.absolute() / LAUNCHES / str(next_launch_number(self.folder))
        try:
            with Submission(JobFolder(path), self.launcher, specs, self.listener) as submission:
                statuses = submission.wait(lambda: self._report_new_results(mirror))
        except NotSubmitted as error:
            raise UserError(
                f"{error}\nFix that, and continue with `{command('resume', self.folder.path)}`, "
                "which takes hydra.launcher.SETTING=VALUE too."
            ) from None
        for failure in describe_failures(statuses):
            self.listener.notice(failure)
        lost_tasks = sum(1 for status in statuses if status.error)
        return any(status.refused for status in statuses), lost_tasks

    def _task_budget_s(self, tasks: int) -> float | None:
        """Return the budget of one task, which starts when the task gets its device.

        Tasks that run one after another divide the sweep's budget between them.
        """
        at_once = 1 if self._tasks_run_here else self.launcher.at_once or tasks
        budget_s = self.plan.settings.budget_s
        return budget_s and budget_s / math.ceil(tasks / at_once)

    def _report_new_results(self, mirror: MirrorClient | None) -> None:
        results = list(self._reader)
        self._done_s += sum(self._partition.costs_s.get(result.point_id, 0) for result in results)
        for result in results:
            self._tasks_run_here |= result.host == platform.node()
            if result.device_id not in self._announced_devices:
                self._announced_devices.add(result.device_id)
                self.listener.joined(self.folder.describe().device(result.device_id), result)
            self._pending.mark_done(result)
            self.listener.measured(result, self._progress())
        # Logging could disturb the timing of a task on this machine. It then waits for the end.
        if results and mirror and not self._tasks_run_here:
            mirror.note_result(quiet_host=False)

    def _progress(self) -> Progress:
        """The clock starts at the first result, so that time in the queue is not extrapolated."""
        self._first_result_at = self._first_result_at or time.monotonic() - POLL_S / 2
        elapsed_s, total = time.monotonic() - self._first_result_at, self._pending.total
        left_ratio = max(self._partition.total_s / self._done_s - 1, 0.0) if self._done_s else 0.0
        return Progress(total - self._pending.left, total, elapsed_s, elapsed_s * left_ratio, 0.0)


@dataclass
class NodeDeviceFinder:
    """Finds the devices for planning a sweep on a submitter, which may have no device itself.

    A typical device is enough to plan for `gpu` and `cpu`. For any other selector, a short job
    asks a node.
    """

    launcher: Launcher
    shared_folder: Path  # The nodes can see this folder, so the job's files go there.
    listener: ProgressListener
    _found: dict[str, list[Device]] = field(default_factory=dict)

    @property
    def kinds(self) -> dict[str, str]:
        """Maps each selector that a node was asked about to the kind of its device."""
        return {name: found[0].kind for name, found in self._found.items() if name != "all"}

    def find(self, selector: str) -> list[Device]:
        if selector in nominal.DEVICES:
            return [nominal.DEVICES[selector]]
        if selector not in self._found:
            self._found[selector] = found = self._ask_a_node(selector)
            self._found |= {device.id: [device] for device in found if selector == "all"}
        return self._found[selector]

    def _ask_a_node(self, selector: str) -> list[Device]:
        self.listener.notice(
            f"The points depend on what device={selector} is, so a first job asks a node. "
            "device=gpu and device=cpu need none."
        )
        self.shared_folder.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".survey-", dir=self.shared_folder)).absolute()
        folder, keep_logs = JobFolder(scratch / "launch"), False
        try:
            with Submission(folder, self.launcher, [DeviceQuery(selector)], self.listener) as job:
                (status,) = job.wait(lambda: None)
            keep_logs = not (status.devices or status.refused)
        finally:
            if not keep_logs:
                shutil.rmtree(scratch, ignore_errors=True)
        if status.error:
            where = f" on {status.host}" if status.host else ""
            raise UserError(f"Looking for device={selector} failed{where}. {status.error}")
        return list(status.devices)


def require_no_tasks(folder: SweepFolder) -> None:
    """Refuse to resume a sweep while tasks of an earlier submission may still measure its points.

    That happens when a submitter is killed, because its Slurm jobs keep running.
    """
    for job_folder in launches(folder):
        array = slurm.array_id(job_folder.jobs()) if job_folder.has_specs() else None
        if array and shutil.which("squeue") and (state := slurm.queued(array)):
            raise UserError(
                f"Slurm job {array} is still at work on {folder.path}: {state}. "
                f"Wait for it to end, or stop it with `scancel {array}`."
            )
        if not (running := list(job_folder.running_tasks())):
            job_folder.delete_specs()
            running = list(job_folder.running_tasks())  # A task may have started in between.
        if running:
            raise UserError(f"{folder.path} is in use by {running[0]}. Wait for it to end.")
