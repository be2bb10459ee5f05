"""The `tune` verb: run or continue a search, and print the best settings for each problem."""

import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from runner import dispatch, invocation
from runner.analysis.problems import Problems
from runner.analysis.search_record import Objective, read_record
from runner.analysis.tuning import Leader, TunedProblem, Tuning, read_tuning
from runner.cli.display.progress import ProgressDisplay
from runner.cli.display.summary import show_baseline_notes, show_locations, show_reasons
from runner.cli.display.terminal import Terminal
from runner.cli.main import INTERRUPTED, REFUSED
from runner.config.overrides import parse_overrides
from runner.errors import UserError
from runner.manifest.manifest import DEFAULT_VARIANT
from runner.results.folder import SweepFolder
from runner.results.point import DRIVER
from runner.sweep.run import SweepOutcome, SweepStopped
from runner.tracking.passwords import redact
from runner.tuning.options import SearchOptions, search_request, split_options
from runner.tuning.space import SearchSpace
from runner.tuning.tuner import Tuner
from runner.units import figure, seconds

MAX_WARNINGS = 5


def tune(options: Namespace) -> int:
    search_options, overrides = split_options(options.words)
    request = search_request(overrides, search_options, options.config_dir)
    typed = invocation.command(*map(redact, sys.argv[1:]))
    return run_search(
        search_options, lambda display, search: dispatch.start(request, typed, display, search)
    )


def resume_search(folder: SweepFolder, words: list[str], config_dir: Path | None) -> int:
    """Continue the `tune` in `folder`. `words` are the KEY=VALUE arguments of `resume`."""
    options, rest = split_options(words)
    overrides = parse_overrides(rest)
    began_with = read_record(folder, folder.describe(), []).objective
    if options.objective not in (None, began_with):
        raise UserError(
            f"resume cannot change objective, which is {began_with} in this search. "
            "Start a new `tune` for that."
        )
    return run_search(
        options,
        lambda display, search: dispatch.resume(folder, overrides, display, config_dir, search),
    )


def run_search(
    options: SearchOptions, sweep: Callable[[ProgressDisplay, dispatch.Search], SweepOutcome]
) -> int:
    """Call `sweep` with a progress display and a search. Print the answer; return the status."""
    terminal, tuner = Terminal(), Tuner(options)
    try:
        with ProgressDisplay(terminal) as display:
            outcome = sweep(display, tuner.run)
    except SweepStopped as stopped:
        show_locations(terminal, stopped.ending)
        raise
    show_reasons(terminal, outcome.results, outcome.plan.swept_params)
    warnings = dict.fromkeys(r.unused_param for r in outcome.results if r.unused_param)
    for evidence in list(warnings)[:MAX_WARNINGS]:
        terminal.say(evidence, "bold yellow", "unused_param  ")
    tuning = read_tuning(outcome.folder, results=outcome.results) or Tuning(Objective.TIME, ())
    spaces = {space.name: space for space in tuner.spaces}
    for tuned in tuning.problems:
        _show(terminal, tuned, spaces.get(tuned.name))
    problems = Problems(outcome.folder.describe(), outcome.folder)
    show_baseline_notes(terminal, outcome.results, problems)
    show_locations(terminal, outcome)
    if advice := tuning.how_to_continue(outcome.folder, outcome.interrupted):
        terminal.say(advice)
    if outcome.interrupted:
        return INTERRUPTED
    if outcome.refused:
        return REFUSED
    return 0 if tuning.has_winners else 1


def _show(terminal: Terminal, tuned: TunedProblem, space: SearchSpace | None) -> None:
    """Print one problem's leaders, and how to use the winner.

    `space` is None if Ctrl-C came before the tuner had listed the search spaces.
    """
    terminal.say()
    terminal.say(f": {tuned.tried}", "bold", tuned.name)
    if space and space.unsearched_params:
        terminal.say(
            "Not searched, because the work, the inputs or the answer would change: "
            f"{', '.join(space.unsearched_params)}. To search a param anyway, list it in the "
            "manifest's `tunables`."
        )
    if tuned.leaders:
        _show_leaders(terminal, tuned)
    for sentence in tuned.sentences:
        terminal.say(sentence)
    for warning in tuned.warnings:
        terminal.say(warning, "bold yellow", "Warning: ")
    if not tuned.winner:
        return
    terminal.say(tuned.winner.overrides or "the default", "bold green", "Use  ")
    winner = tuned.winner.rounds.first
    if space and (winner.params if winner.is_call else winner.local_size != DRIVER):
        place = "" if winner.variant == DEFAULT_VARIANT else f"variants.{winner.variant}."
        whose = f"variant {winner.variant}'s" if place else "the"
        terminal.say(f"To make that {whose} default, put this row first in `{place}tuned`:")
        terminal.say(space.tuned_row(winner))
        for key in space.competing_fields:
            name = key.removeprefix("kernel.")
            terminal.say(f"A row cannot hold `{name}`. Set that field in the manifest itself.")


def _show_leaders(terminal: Terminal, tuned: TunedProblem) -> None:
    also_time = tuned.objective is not Objective.TIME
    header = ["leaders, measured again", str(tuned.objective), "from", "to"]
    header += ["time"] if also_time else []
    header += ["GFLOPS", "GB/s", "roofline"]

    def row(leader: Leader) -> list[str]:
        costs = leader.cost, min(leader.costs), max(leader.costs)
        cells = [leader.name, *map(tuned.objective.text, costs)]
        cells += [seconds(leader.time_s)] if also_time else []
        cells += [figure(rate) if rate else "" for rate in (leader.gflops, leader.gbps)]
        return [*cells, f"{leader.pct_roofline or 0:.0f}%"]

    # A column that is empty in every row, such as GFLOPS for a copy, is left out.
    columns = zip(header, *map(row, tuned.leaders), strict=True)
    names, *rows = zip(*(column for column in columns if any(column[1:])), strict=True)
    terminal.table(list(names), rows, left=header[:1])
