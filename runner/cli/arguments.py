"""The words and the flags after a verb."""

import sys
from argparse import Namespace
from pathlib import Path

from runner.config.overrides import Overrides, parse_overrides
from runner.errors import UserError, unknown
from runner.invocation import command
from runner.results.folder import SweepFolder

_RECORDS = ("sweep.json", "journal.jsonl", "config.yaml")
# Endings that do not choose a format, and do not mislead about it either.
_ALSO_FITTING = {
    "csv": (".txt",),
    "json": (".txt",),
    "markdown": (".markdown", ".txt"),
    "parquet": (".pq",),
    "t4": (".json", ".txt"),
}


def folder_and_overrides(verb: str, words: list[str]) -> tuple[SweepFolder, Overrides]:
    folders = [word for word in words if "=" not in word or Path(word).is_dir()]
    if len(folders) != 1:
        raise UserError(f"{verb} takes one sweep's folder: {command(verb)} results/NAME")
    overrides = parse_overrides(word for word in words if word not in folders)
    return SweepFolder(Path(folders[0]).expanduser()), overrides


def folders(words: list[str]) -> list[SweepFolder]:
    return [SweepFolder(Path(word).expanduser()) for word in words]


def chosen_format(options: Namespace, endings: dict[str, str]) -> str:
    """--format, or else the one that --output ends in, or else the first."""
    ending = Path(options.output or "").suffix.lower()
    implied = next((name for name in endings if endings[name] == ending), None)
    if options.format is None:
        return implied or next(iter(endings))
    if options.format.lower() not in endings:
        raise UserError(unknown("format", options.format, endings))
    form = str(options.format.lower())
    if ending and ending != endings[form] and ending not in _ALSO_FITTING.get(form, ()):
        warn_of_ending(options.output, form, f"Name it with {endings[form]}.")
    return form


def warn_of_ending(output: str, form: str, remedy: str) -> None:
    """The warning goes to standard error, since the output may be a script's input."""
    print(
        f"Warning: {output} is written as {form}, which its ending does not say. {remedy}",
        file=sys.stderr,
    )


def output_path(options: Namespace, sweeps: list[SweepFolder]) -> Path | None:
    """None for standard output."""
    if options.output in (None, "-"):
        return None
    path = Path(options.output).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise UserError(f"--output {path} must name a file, in a folder that exists.")
    records = [sweep.path / name for sweep in sweeps for name in _RECORDS]
    records += [journal for sweep in sweeps for journal in sweep.journals()]
    if path.resolve() in {record.resolve() for record in records}:
        raise UserError(f"--output {path} would overwrite the sweep itself. Choose another name.")
    return path
