"""See a sweep through, wherever it is measured: MLflow, its answer, its report, an interruption."""

import math
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from runner.analysis.findings.diagnosis import Diagnosed
from runner.errors import UserError
from runner.invocation import command
from runner.plan.plan import Plan
from runner.report.data import ReportData
from runner.results.folder import SweepFolder
from runner.results.result import Result
from runner.sweep.finish import discard_answer, save_answer, save_report
from runner.sweep.mirror_client import MirrorClient
from runner.sweep.progress import ProgressListener
from runner.tracking.target import Logged, Target


@dataclass(frozen=True)
class SweepOutcome:
    plan: Plan
    folder: SweepFolder
    diagnosed: Diagnosed
    logged: Logged | None  # None if MLflow is off, or behind
    interrupted: bool
    refused: bool
    report: Path | None
    lost_tasks: int  # a launcher's tasks that ended before their shares did

    @property
    def results(self) -> list[Result]:
        return [result for result, _ in self.diagnosed]


class SweepStopped(UserError):
    """An error ended a sweep that has results. Its report and its MLflow runs are written."""

    def __init__(self, message: str, ending: SweepOutcome) -> None:
        super().__init__(message)
        self.ending = ending


class Measuring(Protocol):
    refused: bool
    lost_tasks: int

    def __call__(self, mirror: MirrorClient | None) -> None: ...


def run_sweep(
    plan: Plan, folder: SweepFolder, listener: ProgressListener, measuring: Measuring
) -> SweepOutcome:
    """The caller holds the folder's lock. However `measuring` ends, its results are written up."""
    mirror, study, report, interrupted = None, None, None, False
    budget_ends = time.monotonic() + (plan.settings.budget_s or math.inf)
    error: Exception | None = None
    with ExitStack() as stack:
        if uri := plan.settings.tracking_uri:
            target = Target(uri, plan.settings.tracking_experiment)
            mirror = stack.enter_context(closing(MirrorClient(folder, target, listener)))
        try:
            try:
                discard_answer(plan, folder)
                measuring(mirror)
            except Exception as caught:
                error = caught
                if not any(folder.reader()):
                    raise _explained(error, folder) from error.__cause__
            else:
                save_answer(plan, folder, listener, budget_ends)
            study = ReportData(folder)
            report = save_report(study, listener)
            if mirror:
                mirror.finish()
        except KeyboardInterrupt:
            interrupted = True
            study = study or ReportData(folder)
            report = report or save_report(study, listener)
            if mirror and study.results:
                mirror.hurry()
    logged = mirror.logged if mirror and mirror.is_complete else None
    if logged and logged.unattached:
        listener.notice(logged.unattached)
    ending = SweepOutcome(
        plan=plan,
        folder=folder,
        diagnosed=study.diagnosed,
        logged=logged,
        interrupted=interrupted,
        refused=measuring.refused,
        report=report,
        lost_tasks=measuring.lost_tasks,
    )
    if isinstance(error, UserError | OSError):
        raise SweepStopped(str(_explained(error, folder)), ending)
    if error:  # A fault of ours, which keeps its traceback.
        raise error
    return ending


def _explained(error: Exception, folder: SweepFolder) -> Exception:
    if not isinstance(error, OSError):
        return error
    return UserError(
        f"The sweep stopped: {error}. Every finished point is kept. "
        f"Mend that, then continue with `{command('resume', folder.path)}`."
    )
