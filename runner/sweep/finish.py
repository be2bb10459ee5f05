"""What a sweep leaves in its folder as it ends: its answer and its report."""

from pathlib import Path

from runner.errors import UserError
from runner.invocation import command
from runner.plan.plan import Plan
from runner.process.child import ChildProcess, Patience, ProcessDied, RemoteError
from runner.report.data import ReportData
from runner.report.page import write_page
from runner.results import outputs
from runner.results.folder import SweepFolder
from runner.results.result import Status
from runner.sweep.progress import ProgressListener

ANSWERER = "runner.sweep.answer:Answerer"


def save_answer(
    plan: Plan, folder: SweepFolder, listener: ProgressListener, budget_ends: float
) -> None:
    """`budget_ends` is on time.monotonic(). Whatever goes wrong here costs a notice."""
    if not plan.answers or all(result.status is not Status.OK for result in folder.reader()):
        return
    texts = []
    try:
        for target in plan.answers:
            try:
                texts.append(
                    _answer(target, folder, listener, plan.settings.timeout_s, budget_ends)
                )
            except UserError as error:
                listener.notice(f"The results are saved, but there is no answer. {error}")
        if texts:
            outputs.write_atomically(folder.path / outputs.ANSWER, "\n\n".join(texts) + "\n")
    except OSError as error:
        listener.notice(f"The results are saved, but there is no answer: {error}.")


def _answer(
    target: str,
    folder: SweepFolder,
    listener: ProgressListener,
    timeout_s: float,
    budget_ends: float,
) -> str:
    name, child = Path(target).name, ChildProcess(ANSWERER)
    waiting = f"Still waiting for the answer ({name}), after {timeout_s:g} s. Ctrl-C skips it."
    child.patience = Patience(timeout_s, lambda _: listener.notice(waiting), budget_ends)
    try:
        return str(child.call("answer", target, folder))
    except (ProcessDied, RemoteError) as error:
        if isinstance(error, ProcessDied) and error.timed_out:
            raise UserError(
                f"The budget was spent, and {name} had not ended within {timeout_s:g} s."
            ) from None
        raise UserError(f"The process that ran {name} failed: {error}") from None
    finally:
        if printed := child.close():
            listener.printed(printed.decode(errors="replace").rstrip())


def discard_answer(plan: Plan, folder: SweepFolder) -> None:
    """More results are about to come, and an answer must not outlive those it was drawn from."""
    if plan.answers:
        (folder.path / outputs.ANSWER).unlink(missing_ok=True)


def save_report(study: ReportData, listener: ProgressListener) -> Path | None:
    """The results do not depend on it, so a full disk costs a notice."""
    try:
        return write_page([study])
    except OSError as error:
        listener.notice(
            f"The results are saved, but there is no report: {error}. "
            f"Write it with `{command('report', study.folder.path)}`."
        )
        return None


def refresh_report(folder: SweepFolder) -> None:
    """A sweep that was killed has none, or that of an earlier ending."""
    report = folder.path / outputs.REPORT
    journals = [path.stat().st_mtime for path in folder.journals()]
    if not report.exists() or report.stat().st_mtime < max(journals, default=0):
        save_report(ReportData(folder), ProgressListener())
