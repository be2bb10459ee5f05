"""The steps of every sweep, local or on a cluster: measure, write the answer and report, and log.

The report is written and MLflow is updated even if an error or Ctrl-C ends the measuring early.
"""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from runner.analysis.completeness import Ending, record_ending
from runner.analysis.findings.diagnosis import Diagnosed
from runner.errors import UserError
from runner.invocation import command
from runner.plan.plan import Plan
from runner.report.data import ReportData
from runner.report.page import write_page
from runner.results import outputs
from runner.results.folder import SweepFolder
from runner.results.result import Result
from runner.startup import collect_garbage_rarely
from runner.sweep.answer import save_answer
from runner.sweep.mirror_client import HeadStart, MirrorClient
from runner.sweep.progress import ProgressListener
from runner.tracking.target import Logged, Target


@dataclass(frozen=True)
class SweepOutcome:
    """How a sweep ended. The command line prints its summary and picks an exit status from this."""

    plan: Plan
    folder: SweepFolder
    diagnosed: Diagnosed
    logged: Logged | None  # This is None if MLflow is turned off, or lacks some results.
    interrupted: bool
    refused: bool  # The user must correct something, such as an error in a manifest.
    report: Path | None
    lost_tasks: int  # The number of cluster tasks that ended before finishing their points.

    @property
    def results(self) -> list[Result]:
        return [result for result, _ in self.diagnosed]


class SweepStopped(UserError):
    """An error ended a sweep that already had results. Its report and MLflow runs are written."""

    def __init__(self, message: str, ending: SweepOutcome) -> None:
        super().__init__(message)
        self.ending = ending


def run_sweep(
    plan: Plan,
    folder: SweepFolder,
    listener: ProgressListener,
    measure: Callable[[MirrorClient | None], tuple[bool, int]],
    head_start: HeadStart | None = None,
) -> SweepOutcome:
    """Measure a sweep and write up its results. The caller must hold the folder's lock.

    `measure` is `LocalRun.measure` or `ClusterRun.measure`. It fills the journal, and returns the
    values for `SweepOutcome.refused` and `SweepOutcome.lost_tasks`.
    """
    mirror = data = report = error = None
    interrupted, refused, lost_tasks = False, False, 0
    budget_ends = time.monotonic() + (plan.settings.budget_s or math.inf)
    with ExitStack() as stack:
        if uri := plan.settings.tracking_uri:
            target = Target(uri, plan.settings.tracking_experiment)
            mirror = stack.enter_context(closing(MirrorClient(folder, target, listener)))
            if head_start:
                mirror.adopt(head_start)
        try:
            try:
                record_ending(folder, None)  # The ending before a `resume` no longer applies.
                if plan.answers:  # An answer from before a `resume` would not fit the new results.
                    (folder.path / outputs.ANSWER).unlink(missing_ok=True)
                refused, lost_tasks = measure(mirror)
                if mirror:
                    mirror.wake()
            except Exception as caught:
                error = caught
                record_ending(folder, Ending.ERROR, str(error))
                if not any(folder.reader()):
                    raise _with_advice(error, folder) from error.__cause__
            else:
                if lost_tasks or plan.settings.budget_s:
                    record_ending(folder, Ending.LOST_TASKS if lost_tasks else Ending.BUDGET)
                save_answer(plan, folder, listener, budget_ends)
            if mirror:
                mirror.begin_summary()
            data = _read_results(plan, folder, listener)
            if mirror:
                mirror.begin_summary()  # It may still have been busy with the last points.
            report = _save_report(data, listener)
            if mirror:
                mirror.finish()
        except KeyboardInterrupt:
            interrupted = True
            if data is None:
                record_ending(folder, Ending.INTERRUPTED)
                data = _read_results(plan, folder, listener)
            report = report or _save_report(data, listener)
            if mirror and data.results:
                mirror.finish_quickly()
    logged = mirror.logged if mirror and mirror.is_complete else None
    if logged and logged.upload_error:
        listener.notice(logged.upload_error)
    outcome = SweepOutcome(
        plan, folder, data.diagnosed, logged, interrupted, refused, report, lost_tasks
    )
    if isinstance(error, UserError | OSError):
        raise SweepStopped(str(_with_advice(error, folder)), outcome)
    if error:  # Any other exception is a bug in the runner, so it keeps its traceback.
        raise error
    return outcome


def _read_results(plan: Plan, folder: SweepFolder, listener: ProgressListener) -> ReportData:
    """Read the results and show them, so that the user need not wait for the report or MLflow."""
    collect_garbage_rarely()
    data = ReportData(folder)
    listener.diagnosed(plan, folder, data.diagnosed)
    return data


def refresh_report(folder: SweepFolder) -> None:
    """Write the report if it is missing or older than the journal, as after a killed sweep."""
    report = folder.path / outputs.REPORT
    journals = [path.stat().st_mtime for path in folder.journals()]
    if not report.exists() or report.stat().st_mtime < max(journals, default=0):
        _save_report(ReportData(folder), ProgressListener())


def _save_report(data: ReportData, listener: ProgressListener) -> Path | None:
    """Write the HTML report. If that fails, for example on a full disk, only show a notice."""
    try:
        return write_page([data])
    except OSError as error:
        listener.notice(
            f"The results are saved, but there is no report: {error}. "
            f"Write it with `{command('report', data.folder.path)}`."
        )
        return None


def _with_advice(error: Exception, folder: SweepFolder) -> Exception:
    """Turn an OSError, such as a full disk, into a UserError that says how to resume."""
    if not isinstance(error, OSError):
        return error
    return UserError(
        f"The sweep stopped: {error}. Every finished point is kept. "
        f"Fix that, then continue with `{command('resume', folder.path)}`."
    )
