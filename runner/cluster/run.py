"""Have a launcher's tasks measure a plan's missing points, and follow their shards."""

import math
import platform
import shutil
import time

from runner.cluster import slurm
from runner.cluster.job_folder import LAUNCHES, Launch, Measure, launches, next_number
from runner.cluster.partition import deal
from runner.cluster.submission import POLL_S, NotSubmitted, Submission, failures
from runner.config.launcher import Launcher, LauncherKind
from runner.errors import UserError
from runner.invocation import command
from runner.plan.plan import Plan
from runner.results.folder import SweepFolder
from runner.sweep.mirror_client import MirrorClient
from runner.sweep.progress import Progress, ProgressListener
from runner.sweep.scheduler import PendingPoints


class ClusterRun:
    def __init__(
        self, plan: Plan, launcher: Launcher, folder: SweepFolder, listener: ProgressListener
    ) -> None:
        self._plan = plan
        self._launcher = launcher
        self._folder = folder
        self._listener = listener
        self._reader = folder.reader()
        self._shown: set[str] = set()  # ids of devices
        self._shares_host = launcher.backend is not LauncherKind.SLURM
        self._first_seen: float | None = None
        self._done_s = 0.0
        self.refused = False
        self.lost_tasks = 0

    def __call__(self, mirror: MirrorClient | None) -> None:
        plan, self._backlog = self._plan, PendingPoints(self._plan, self._reader)
        self._listener.started(plan, [], self._folder, self._backlog.total - self._backlog.left)
        self._deal = deal(self._backlog, self._launcher)
        if not self._deal.shares:
            return
        timeout_s, budget_s = plan.settings.timeout_s, self._budget_s(len(self._deal.shares))
        orders = [Measure(s.selector, s.positions, timeout_s, budget_s) for s in self._deal.shares]
        launch = Launch(self._folder.path.absolute() / LAUNCHES / str(next_number(self._folder)))
        try:
            with Submission(launch, self._launcher, orders, self._listener) as submission:
                for _ in submission.polls():
                    self._follow(mirror)
                receipts = submission.receipts()
        except NotSubmitted as error:
            raise UserError(
                f"{error}\nMend that, and continue with `{command('resume', self._folder.path)}`, "
                "which takes hydra.launcher.SETTING=VALUE too."
            ) from None
        for failure in failures(receipts):
            self._listener.notice(failure)
        self.refused = any(receipt.refused for receipt in receipts)
        self.lost_tasks = sum(bool(receipt.error) for receipt in receipts)

    def _budget_s(self, tasks: int) -> float | None:
        """A task's own, from when it has its device. Those that run in turn divide the sweep's."""
        at_once = 1 if self._shares_host else self._launcher.at_once or tasks
        budget_s = self._plan.settings.budget_s
        return budget_s and budget_s / math.ceil(tasks / at_once)

    def _follow(self, mirror: MirrorClient | None) -> None:
        results = list(self._reader)
        self._done_s += sum(self._deal.costs_s.get(result.point_id, 0.0) for result in results)
        for result in results:
            self._shares_host |= result.host == platform.node()
            if result.device_id not in self._shown:
                self._shown.add(result.device_id)
                self._listener.joined(self._folder.describe().device(result.device_id), result)
            self._backlog.note(result)
            self._listener.measured(result, self._progress())
        # Beside a task, which may need a quiet host, MLflow waits for the end.
        if results and mirror and not self._shares_host:
            mirror.note_result(quiet_host=False)

    def _progress(self) -> Progress:
        """Time in the queue says nothing of the pace, so the clock starts at the first result."""
        self._first_seen = self._first_seen or time.monotonic() - POLL_S / 2
        elapsed_s, total = time.monotonic() - self._first_seen, self._backlog.total
        left = max(self._deal.total_s / self._done_s - 1, 0.0) if self._done_s else 0.0
        return Progress(total - self._backlog.left, total, elapsed_s, elapsed_s * left, 0.0)


def require_no_tasks(folder: SweepFolder) -> None:
    """A submitter that was killed leaves its Slurm jobs running, and their points are theirs."""
    for launch in launches(folder):
        array = slurm.array_id(launch.jobs()) if launch.is_open() else None
        if array and shutil.which("squeue") and (state := slurm.queued(array)):
            raise UserError(
                f"Slurm job {array} is still at work on {folder.path}: {state}. "
                f"Wait for it to end, or stop it with `scancel {array}`."
            )
        running = list(launch.running())
        if not running:
            launch.withdraw()
        for holder in running or launch.running():  # One may have started just before that.
            raise UserError(f"{folder.path} is in use by {holder}. Wait for it to end.")
