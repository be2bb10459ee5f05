"""Say whether a sweep is complete, and if it is not, why it stopped and how to go on.

The journal shows what is missing. Only ending.json shows why, and a sweep that was killed, that
still runs, or that release 0.1.0 wrote has no such file.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

from runner.errors import UserError
from runner.invocation import command
from runner.plan.plan import Plan
from runner.plan.stored import read_stored
from runner.results.folder import SweepFolder, SweepInfo
from runner.results.outputs import write_atomically
from runner.results.result import Result
from runner.units import duration, seconds

if TYPE_CHECKING:
    from runner.analysis.tuning import Tuning

ENDING = "ending.json"


class Ending(StrEnum):
    """Why a sweep ended before its last point. The values are part of the file format."""

    BUDGET = "budget"
    INTERRUPTED = "interrupted"
    LOST_TASKS = "lost_tasks"
    ERROR = "error"


@dataclass(frozen=True)
class Incomplete:
    """Two sentences about a sweep that lacks results, and the command that continues it."""

    extent: str
    cause: str
    command: str

    @property
    def text(self) -> str:
        return f"{self.extent} {self.cause} To continue: {self.command}"


def record_ending(folder: SweepFolder, ending: Ending | None, message: str = "") -> None:
    """Save why the measuring ended. None removes the record, for a sweep that measures again."""
    path = folder.path / ENDING
    with suppress(OSError):  # A full disk must not hide the error that it caused.
        if ending is None:
            path.unlink(missing_ok=True)
        else:
            write_atomically(path, json.dumps({"ending": ending, "message": message}) + "\n")


def incomplete(
    folder: SweepFolder, sweep: SweepInfo, results: Sequence[Result], tuning: "Tuning | None"
) -> Incomplete | None:
    """Describe what the sweep lacks. Return None if it has a result for each point and round.

    A `tune` never measures its whole plan, so its `tuning` says whether it has finished.
    """
    resume = command("resume", folder.path)
    if tuning:
        extent = "The search has not finished."
        return None if tuning.is_finished else Incomplete(extent, _cause(folder, sweep), resume)
    try:
        stored = read_stored(sweep.plan)
    except UserError:  # The results of a sweep with a damaged plan can still be shown.
        return None
    plan = Plan(stored.name, stored.grids, {}, stored.settings, stored.sampling)
    rounds = plan.settings.rounds
    done = len({result.key for result in results if result.round < rounds})
    if done >= plan.n_points * rounds:
        return None
    extent = f"It has results for {done:,} of its {plan.n_points:,} points."
    if rounds > 1:
        whole = f"{plan.n_points * rounds:,} results ({plan.n_points:,} points in {rounds} rounds)"
        extent = f"It has {done:,} of {whole}."
    return Incomplete(extent, _cause(folder, sweep), resume)


def _cause(folder: SweepFolder, sweep: SweepInfo) -> str:
    try:
        record = json.loads((folder.path / ENDING).read_bytes())
        ending, message = Ending(record["ending"]), str(record["message"])
    except (OSError, ValueError, KeyError, TypeError):
        if budget_s := sweep.plan.get("settings", {}).get("budget_s"):
            budget = seconds(budget_s) if budget_s < 1 else duration(budget_s)
            return f"Its budget of {budget} was spent, or it was stopped or is still running."
        return "It was stopped, or it is still running."
    return {
        Ending.BUDGET: "Its budget was spent.",
        Ending.INTERRUPTED: "It was interrupted.",
        Ending.LOST_TASKS: "Some of its tasks on the cluster ended early.",
        Ending.ERROR: f"An error stopped it: {message}",
    }[ending]
