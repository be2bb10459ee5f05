"""What a sweep prints as it ends, and its exit status."""

from collections import Counter

from runner.analysis import summary
from runner.analysis.findings.diagnosis import Diagnosed
from runner.cli.display.tables import show_results
from runner.cli.display.terminal import Terminal
from runner.cli.main import INTERRUPTED, REFUSED
from runner.cli.verbs.mlflow import show_link
from runner.invocation import command
from runner.results.outputs import saved_answer
from runner.results.result import Result, Status
from runner.sweep.run import SweepOutcome
from runner.units import counted

MAX_REASONS = 10


def show_ending(terminal: Terminal, ending: SweepOutcome) -> None:
    """The table, the failures, the findings, the answer, and where it all is."""
    folder, plan, results = ending.folder, ending.plan, ending.results
    if any(result.status is Status.OK for result in results):
        terminal.say()
        show_results(terminal, results)
    swept_axes = plan.swept_params + ["device"] * (
        len({result.device_id for result in results}) > 1
    )
    show_reasons(terminal, results, swept_axes)
    _show_findings(terminal, ending.diagnosed, swept_axes)

    if plan.answers and (answer := saved_answer(folder)):
        terminal.say()
        terminal.say(f"\n{answer}", "bold", "Answer")

    show_places(terminal, ending)


def conclude(terminal: Terminal, ending: SweepOutcome) -> int:
    show_ending(terminal, ending)
    folder, plan, results = ending.folder, ending.plan, ending.results
    statuses = Counter(result.status for result in results)
    rounds = plan.settings.rounds
    missing = plan.n_points * rounds - sum(result.round < rounds for result in results)
    if missing or ending.interrupted:
        cause = "Interrupted" if ending.interrupted else "The budget is spent"
        if ending.lost_tasks:
            cause = f"{counted(ending.lost_tasks, 'task')} ended early"
        behind = ending.interrupted and plan.settings.tracking_uri and not ending.logged
        fill = " and fill MLflow" if behind else ""
        left = f", with {counted(missing, 'point')} to go" if missing else ""
        terminal.say(f"{cause}{left}. To continue{fill}: {command('resume', folder.path)}")
    if ending.interrupted:
        return INTERRUPTED
    if ending.refused:
        return REFUSED
    if missing and ending.lost_tasks:
        return 1
    return 0 if statuses[Status.OK] and not any(status.failed for status in statuses) else 1


def show_places(terminal: Terminal, ending: SweepOutcome) -> None:
    terminal.say()
    terminal.say(summary.tally(ending.results) or "none", "bold", "Results ")
    terminal.say(str(ending.folder.path), "bold", "Folder  ")
    if ending.report:
        terminal.say(str(ending.report), "bold", "Report  ")
    if ending.logged:
        show_link(terminal, ending.logged)


def show_reasons(terminal: Terminal, results: list[Result], swept_axes: list[str]) -> None:
    groups = summary.reasons(results)
    if groups:
        terminal.say()
    for alike in groups[:MAX_REASONS]:
        first = alike.example
        style = "bold red" if first.status.failed else "yellow"
        terminal.say(
            f"{alike.where(swept_axes)}: {_gist(first.reason)}", style, f"{first.status}  "
        )
    if len(groups) > MAX_REASONS:
        terminal.say(f"{len(groups) - MAX_REASONS} more reasons are in the `reason` column.", "dim")


def _gist(reason: str) -> str:
    """The first line, and of a compiler's log the first error."""
    first, *log = reason.splitlines() or [""]
    return " ".join([first, *[line for line in log if "error" in line.lower()][:1]])


def _show_findings(terminal: Terminal, diagnosed: Diagnosed, swept_axes: list[str]) -> None:
    groups = summary.findings(diagnosed)
    if groups:
        terminal.say()
    for finding, alike in groups:
        terminal.say(alike.where(swept_axes), "bold yellow", f"{finding.code}  ")
        terminal.say(f"  {finding.evidence}\n  {finding.advice}")
