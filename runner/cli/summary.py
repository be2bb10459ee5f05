"""What a sweep prints as it ends, and its exit status."""

from collections import Counter, defaultdict

from runner.analysis.diagnosis import Diagnosed, diagnose
from runner.analysis.finding import ADVICE, Finding
from runner.cli.main import INTERRUPTED, REFUSED
from runner.cli.mlflow_verbs import show_link
from runner.cli.progress import reason_kind
from runner.cli.tables import show_results
from runner.cli.terminal import Terminal
from runner.errors import UserError
from runner.results.naming import title
from runner.results.record import Result, Status
from runner.sweep.session import Ending
from runner.units import counted

MAX_REASONS = 10


def conclude(terminal: Terminal, ending: Ending) -> int:
    folder, plan = ending.folder, ending.plan
    diagnosed = diagnose(folder.reader(), folder.describe())
    results = [result for result, _ in diagnosed]
    statuses = Counter(result.status for result in results)
    if statuses[Status.OK]:
        terminal.say()
        show_results(terminal, results)
    _show_reasons(terminal, results, plan.swept_params)
    _show_findings(terminal, diagnosed, plan.swept_params)

    if statuses[Status.OK] and not ending.interrupted:
        _show_answers(terminal, ending)

    terminal.say()
    tally = ", ".join(f"{statuses[status]} {status}" for status in Status if statuses[status])
    terminal.say(tally or "none", "bold", "Results ")
    terminal.say(str(folder.path), "bold", "Folder  ")
    if ending.logged:
        show_link(terminal, ending.logged)
    rounds = plan.settings.rounds
    missing = plan.n_points * rounds - sum(result.round < rounds for result in results)
    if missing or ending.interrupted:
        cause = "Interrupted" if ending.interrupted else "The budget is spent"
        also = " and fill MLflow" if ending.interrupted and plan.settings.tracking_uri else ""
        left = f", with {counted(missing, 'point')} to go" if missing else ""
        terminal.say(f"{cause}{left}. To continue{also}: python -m runner resume {folder.argument}")
    if ending.interrupted:
        return INTERRUPTED
    if ending.refused:
        return REFUSED
    return 0 if statuses[Status.OK] and not any(status.failed for status in statuses) else 1


def _show_answers(terminal: Terminal, ending: Ending) -> None:
    for target in ending.plan.answers:
        from runner.cli.answer import answer  # Only an answer needs pandas.

        terminal.say()
        try:
            terminal.say(f"\n{answer(target, ending.folder)}", "bold", "Answer")
        except UserError as error:
            terminal.notice(f"The results are saved, but there is no answer. {error}")


def _show_reasons(terminal: Terminal, results: list[Result], params: list[str]) -> None:
    groups = defaultdict(list)
    for result in results:
        if result.status is not Status.OK:
            groups[reason_kind(result)].append(result)
    failures_first = sorted(groups.values(), key=lambda group: not group[0].status.failed)
    if groups:
        terminal.say()
    for first, *others in failures_first[:MAX_REASONS]:
        where = title(first, params) + (f" and {len(others)} more" if others else "")
        style = "bold red" if first.status.failed else "yellow"
        terminal.say(f"{where}: {_gist(first.reason)}", style, f"{first.status}  ")
    if len(groups) > MAX_REASONS:
        terminal.say(f"{len(groups) - MAX_REASONS} more reasons are in the `reason` column.", "dim")


def _gist(reason: str) -> str:
    """The first line, and of a compiler's log the first error."""
    first, *log = reason.splitlines() or [""]
    return " ".join([first, *[line for line in log if "error" in line.lower()][:1]])


def _show_findings(terminal: Terminal, diagnosed: Diagnosed, params: list[str]) -> None:
    by_code: dict[str, list[tuple[Result, Finding]]] = defaultdict(list)
    for result, findings in diagnosed:
        for finding in findings:
            by_code[finding.code].append((result, finding))
    if by_code:
        terminal.say()
    for code in (code for code in ADVICE if code in by_code):
        hits = by_code[code]
        result, finding = max(hits, key=lambda hit: hit[0].shape)
        where = title(result, params) + (f" and {len(hits) - 1} more" if len(hits) > 1 else "")
        terminal.say(where, "bold yellow", f"{code}  ")
        terminal.say(f"  {finding.evidence}\n  {finding.advice}")
