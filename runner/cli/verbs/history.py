"""The verbs that look over all saved sweeps: `list` and `history`."""

import json
from argparse import Namespace
from pathlib import Path

from runner.cli.arguments import chosen_format, notice, output_path, split_folders
from runner.cli.display.listing import Listing, sweep_listing
from runner.cli.display.terminal import Terminal
from runner.errors import UserError
from runner.history.catalog import SavedSweep, find_sweeps, resolve_folder
from runner.invocation import command
from runner.results.folder import RESULTS

FORMATS = {"table": ".txt", "markdown": ".md", "json": ".json"}
HISTORY_ROWS = 50  # By default, `history` shows this many sweeps of a point, and every change.


def list_sweeps(options: Namespace) -> int:
    parents, words = split_folders(options.words)
    if words:
        raise UserError(f"list takes no {words[0]}. To select points, use `{command('history')}`.")
    form, limit, sweeps = chosen_format(options, FORMATS), _limit(options), _find("list", parents)
    _write(sweep_listing(sweeps[-limit:] if limit else sweeps, notice), form, options, sweeps)
    return 0


def history(options: Namespace) -> int:
    # These load Hydra and NumPy, which `list` does not need.
    from runner.analysis.compare.table import parse_threshold
    from runner.cli.display.tracks import track_listing
    from runner.config.overrides import parse_overrides
    from runner.history.selection import Selection
    from runner.history.timeline import follow

    parents, words = split_folders(options.words)
    form = chosen_format(options, FORMATS)
    limit = _limit(options, default=None if form == "json" else HISTORY_ROWS)
    threshold = None if options.threshold is None else parse_threshold(options.threshold)
    selection = Selection(parse_overrides(words), notice)
    sweeps = _find("history", parents)
    if not (tracks := follow(sweeps, selection, threshold, notice)):
        kernels = ", ".join(dict.fromkeys(name for sweep in sweeps for name in sweep.kernels))
        raise UserError(
            f"No saved result matches{''.join(f' {word}' for word in words)}. "
            + (f"There are sweeps of: {kernels}. " if kernels else "")
            + f"`{command('list', *parents)}` shows the sweeps."
        )
    _write(track_listing(tracks, limit), form, options, sweeps)
    return 0


def _find(verb: str, parents: list[str]) -> list[SavedSweep]:
    """Return the sweeps under the folder that the user named, or else under results/."""
    if len(parents) > 1:
        raise UserError(f"{verb} takes one folder that holds sweeps, not {' and '.join(parents)}.")
    parent = resolve_folder(parents[0], notice).path if parents else RESULTS
    if parents and not parent.is_dir():
        hint = f" To select a kernel, write kernel={parents[0]}." if verb == "history" else ""
        raise UserError(f"{parent} is not a folder.{hint}")
    sweeps = find_sweeps(parent, notice)
    if not sweeps:
        notice(f"There is no sweep under {Path(parent).absolute()}.")
    return sweeps


def _limit(options: Namespace, default: int | None = None) -> int | None:
    text = options.limit
    if text is None or text.lower() == "all":
        return default if text is None else None
    if not (text.isdecimal() and int(text) > 0):
        raise UserError(f"--limit {text} must be a number from 1, or all.")
    return int(text)


def _write(listing: Listing, form: str, options: Namespace, sweeps: list[SavedSweep]) -> None:
    if form == "json":
        text = json.dumps(listing.records(), indent=1)
    else:
        text = listing.as_markdown() if form == "markdown" else listing.as_text()
    if options.output and (output := output_path(options, [sweep.folder for sweep in sweeps])):
        output.write_text(text + "\n", encoding="utf-8")
        text = f"Wrote {output}."
    if text:
        Terminal().say(text)
