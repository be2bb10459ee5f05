"""Print the summary at the end of a sweep, and choose the exit status."""

from collections import Counter

from runner.analysis import baseline, summary
from runner.analysis.compare.statistics import Verdict
from runner.analysis.findings.diagnosis import Diagnosed
from runner.analysis.problems import Problems
from runner.analysis.ranking import rank
from runner.analysis.series import group_rounds
from runner.analysis.spans import as_compared
from runner.cli.display.progress import ProgressDisplay
from runner.cli.display.tables import show_results
from runner.cli.display.terminal import Terminal
from runner.cli.main import INTERRUPTED, REFUSED
from runner.cli.verbs.mlflow import show_link
from runner.history.last_line import last_line
from runner.invocation import command
from runner.plan.plan import Plan
from runner.results.folder import SweepFolder
from runner.results.naming import series
from runner.results.outputs import saved_answer
from runner.results.result import Result, Status
from runner.sweep.run import SweepOutcome
from runner.units import counted

MAX_REASONS = 10
MAX_NOTES = 3  # At most this many damaged folders are named at the end of a sweep.
_VERDICT_STYLES = {
    Verdict.BROKEN: "bold red",
    Verdict.SLOWER: "bold red",
    Verdict.FASTER: "bold green",
    Verdict.FIXED: "bold green",
}


class SweepDisplay(ProgressDisplay):
    """Shows a sweep's progress, and then its results while MLflow is still being filled."""

    def diagnosed(self, plan: Plan, folder: SweepFolder, diagnosed: Diagnosed) -> None:
        """Print the results table, the failures, the findings and the answer."""
        terminal, results = self._terminal, [result for result, _ in diagnosed]
        problems = Problems(folder.describe(), folder)
        if any(result.status is Status.OK for result in results):
            terminal.say()
            show_results(terminal, as_compared(results, problems))
        several_devices = len({result.device_id for result in results}) > 1
        swept_axes = [*plan.swept_params, "device"] if several_devices else plan.swept_params
        show_reasons(terminal, results, swept_axes)
        show_baseline_notes(terminal, results, problems)
        _show_findings(terminal, diagnosed, swept_axes)

        if plan.answers and (answer := saved_answer(folder)):
            terminal.say()
            terminal.say(f"\n{answer}", "bold", "Answer")
        else:
            _show_best(terminal, problems, results, swept_axes)


def conclude(terminal: Terminal, outcome: SweepOutcome) -> int:
    """Print where the results are and how to continue the sweep. Return the exit status."""
    show_locations(terminal, outcome)
    folder, plan, results = outcome.folder, outcome.plan, outcome.results
    statuses = Counter(result.status for result in results)
    rounds = plan.settings.rounds
    missing = plan.n_points * rounds - sum(result.round < rounds for result in results)
    if missing or outcome.interrupted:
        cause = "Interrupted" if outcome.interrupted else "The budget is spent"
        if outcome.lost_tasks:
            cause = f"{counted(outcome.lost_tasks, 'task')} ended early"
        unlogged = outcome.interrupted and plan.settings.tracking_uri and not outcome.logged
        fill = " and fill MLflow" if unlogged else ""
        left = f", with {counted(missing, 'point')} to go" if missing else ""
        terminal.say(f"{cause}{left}. To continue{fill}: {command('resume', folder.path)}")
    if outcome.interrupted:
        return INTERRUPTED
    show_change(terminal, outcome)
    if outcome.refused:
        return REFUSED
    if missing and outcome.lost_tasks:
        return 1
    return 0 if statuses[Status.OK] and not any(status.failed for status in statuses) else 1


def show_change(terminal: Terminal, outcome: SweepOutcome) -> None:
    """Print one line that compares the sweep with the last one that shares its points."""
    notes: list[str] = []
    try:
        line = last_line(outcome.folder, outcome.results, notes.append)
    except Exception as error:  # Nothing in another sweep's folder may fail this sweep.
        line, notes = None, [f"This sweep could not be compared with an earlier one: {error}"]
    for note in notes[:MAX_NOTES]:
        terminal.notice(note)
    if len(notes) > MAX_NOTES:
        terminal.notice(f"`{command('list')}` names {len(notes) - MAX_NOTES} more.")
    if line:
        terminal.say(line.text, _VERDICT_STYLES.get(line.verdict, "bold"), "Against ")


def show_locations(terminal: Terminal, outcome: SweepOutcome) -> None:
    """Print the count of results, and where the folder, the report and the MLflow runs are."""
    terminal.say()
    terminal.say(summary.tally(outcome.results) or "none", "bold", "Results ")
    terminal.say(str(outcome.folder.path), "bold", "Folder  ")
    if outcome.report:
        terminal.say(str(outcome.report), "bold", "Report  ")
    if outcome.logged:
        show_link(terminal, outcome.logged)


def show_reasons(terminal: Terminal, results: list[Result], swept_axes: list[str]) -> None:
    """Print one line for each distinct reason why points failed or were skipped."""
    groups = summary.reasons(results)
    if groups:
        terminal.say()
    for group in groups[:MAX_REASONS]:
        first = group.example
        style = "bold red" if first.status.failed else "yellow"
        text = f"{group.where(swept_axes)}: {summary.short_reason(first.reason)}"
        terminal.say(text, style, f"{first.status}  ")
    if len(groups) > MAX_REASONS:
        terminal.say(f"{len(groups) - MAX_REASONS} more reasons are in the `reason` column.", "dim")


def show_baseline_notes(terminal: Terminal, results: list[Result], problems: Problems) -> None:
    """Say why `baseline=VARIANT` gave some points no speed-up, or a doubtful one."""
    if notes := baseline.notes(results, problems):
        terminal.say()
    for note in notes:
        terminal.say(note, "yellow", "baseline  ")


def _show_best(
    terminal: Terminal, problems: Problems, results: list[Result], swept_axes: list[str]
) -> None:
    """Say which point is best, for each problem that several series of the sweep solve."""
    if len(set(map(series, results))) < 2:
        return
    rankings = rank(group_rounds(results), problems)
    if contested := [ranking for ranking in rankings if ranking.is_contested]:
        terminal.say()
        for answer in summary.answers(contested, swept_axes):
            terminal.say(answer.text)
            for warning in answer.warnings:
                terminal.say(warning, "yellow", "Warning: ")


def _show_findings(terminal: Terminal, diagnosed: Diagnosed, swept_axes: list[str]) -> None:
    groups = summary.findings(diagnosed)
    if groups:
        terminal.say()
    for finding, group in groups:
        terminal.say(group.where(swept_axes), "bold yellow", f"{finding.code}  ")
        terminal.say(f"  {finding.evidence}\n  {finding.advice}")
