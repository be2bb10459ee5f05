"""The verbs that measure: starting a new sweep, `resume` and `rerun`."""

import sys
from argparse import Namespace
from collections.abc import Callable

from runner import dispatch
from runner.analysis.search_record import is_search, read_record
from runner.cli.arguments import folder_and_words, notice
from runner.cli.display.summary import SweepDisplay, conclude, show_locations
from runner.cli.display.terminal import Terminal
from runner.config.overrides import parse_overrides
from runner.errors import UserError
from runner.invocation import command
from runner.plan.request import Request
from runner.sweep.run import SweepOutcome, SweepStopped
from runner.tracking.passwords import redact


def command_line() -> str:
    """Return the command as it was typed, with any password hidden, to be saved with the sweep."""
    return command(*map(redact, sys.argv[1:]))


def run(options: Namespace) -> int:
    request = Request(options.words, options.config_dir)
    return _execute(lambda display: dispatch.start(request, command_line(), display))


def resume(options: Namespace) -> int:
    folder, words = folder_and_words("resume", options.words)
    if is_search(folder.describe()):
        from runner.cli.verbs.tune import resume_search  # An ordinary sweep does not load this.

        return resume_search(folder, words, options.config_dir)
    overrides = parse_overrides(words)
    return _execute(lambda display: dispatch.resume(folder, overrides, display, options.config_dir))


def rerun(options: Namespace) -> int:
    # An ordinary sweep does not load these.
    from runner.cli.verbs.tune import run_search
    from runner.history.rerun import prepare_rerun
    from runner.tuning.options import SearchOptions, search_request, split_options

    folder, words = folder_and_words("rerun", options.words)
    given, overrides = split_options(words)
    again = prepare_rerun(folder, overrides, options.config_dir, notice)
    if not again.is_search:
        if len(overrides) < len(words):
            raise UserError("trials= and objective= apply only to a search, and this is none.")
        request = again.request()
        return _execute(lambda display: dispatch.start(request, command_line(), display))
    record = read_record(folder, folder.describe(), [])
    chosen = SearchOptions(given.trials or record.trials, given.objective or record.objective)
    request = search_request(again.overrides, chosen, again.config_dir, again.kernels)
    return run_search(
        chosen, lambda display, search: dispatch.start(request, command_line(), display, search)
    )


def _execute(sweep: Callable[[SweepDisplay], SweepOutcome]) -> int:
    """Run `sweep` with a progress display, print its summary, and return the exit status."""
    terminal = Terminal()
    try:
        with SweepDisplay(terminal) as display:
            outcome = sweep(display)
    except SweepStopped as stopped:
        show_locations(terminal, stopped.ending)
        raise
    return conclude(terminal, outcome)
