"""Interpret the arguments that several verbs share: folders, `--format` and `--output`."""

import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from runner.errors import UserError, unknown
from runner.history.catalog import resolve_folder
from runner.invocation import command
from runner.results.folder import SweepFolder

if TYPE_CHECKING:
    from runner.config.overrides import Overrides

_RECORDS = ("sweep.json", "journal.jsonl", "config.yaml")
# These file extensions do not select a format, but they suit it, so they get no warning.
_OTHER_EXTENSIONS = {
    "csv": (".txt",),
    "json": (".txt",),
    "markdown": (".markdown", ".txt"),
    "parquet": (".pq",),
    "t4": (".json", ".txt"),
}


def split_folders(words: list[str]) -> tuple[list[str], list[str]]:
    """Split a verb's arguments into those that name a folder, and the KEY=VALUE overrides."""

    def is_folder(word: str) -> bool:
        resets_a_key = word.startswith("~") and "/" not in word and word != "~"
        # Unlike Path.is_dir, this accepts a word that is too long for a file name.
        return os.path.isdir(word) or not ("=" in word or resets_a_key)  # noqa: PTH112

    return list(filter(is_folder, words)), [word for word in words if not is_folder(word)]


def folder_and_words(verb: str, words: list[str]) -> tuple[SweepFolder, list[str]]:
    """Split a verb's arguments into exactly one sweep folder and the unparsed overrides."""
    named, overrides = split_folders(words)
    if len(named) != 1:
        raise UserError(f"{verb} takes one sweep's folder: {command(verb)} results/NAME")
    return _resolved(named[0]), overrides


def folder_and_overrides(verb: str, words: list[str]) -> "tuple[SweepFolder, Overrides]":
    """Split a verb's arguments into exactly one sweep folder and the parsed overrides."""
    from runner.config.overrides import parse_overrides  # This loads Hydra, which is slow.

    folder, overrides = folder_and_words(verb, words)
    return folder, parse_overrides(overrides)


def folders(words: list[str]) -> list[SweepFolder]:
    """Return the sweep folders that `words` name. `latest` stands for the newest sweep."""
    return list(map(_resolved, words))


def _resolved(word: str) -> SweepFolder:
    """Resolve one folder. A person at a terminal is told which sweep `latest` stands for."""
    folder = resolve_folder(word, notice)
    if folder.path != Path(word).expanduser() and sys.stderr.isatty():
        notice(f"{word} is {folder.path}")
    return folder


def notice(text: str) -> None:
    """Print a note on standard error, because another program may be reading standard output."""
    print(f"Note: {text}", file=sys.stderr)


def chosen_format(options: Namespace, extensions: dict[str, str]) -> str:
    """Return the output format. `extensions` maps each allowed format to its file extension.

    `--format` decides if it is given. Otherwise the extension of `--output` decides, and the
    default is the first format.
    """
    extension = Path(options.output or "").suffix.lower()
    implied = next((name for name in extensions if extensions[name] == extension), None)
    if options.format is None:
        return implied or next(iter(extensions))
    if options.format.lower() not in extensions:
        raise UserError(unknown("format", options.format, extensions))
    form = str(options.format.lower())
    if extension not in ("", extensions[form], *_OTHER_EXTENSIONS.get(form, ())):
        warn_of_extension(options.output, form, f"Name it with {extensions[form]}.")
    return form


def warn_of_extension(output: str, form: str, remedy: str) -> None:
    """Warn that a file's extension does not match its format.

    The warning goes to standard error, because another program may be reading standard output.
    """
    problem = f"{output} is written as {form}, which does not match its extension."
    print(f"Warning: {problem} {remedy}", file=sys.stderr)


def output_path(options: Namespace, sweeps: list[SweepFolder]) -> Path | None:
    """Return the file that `--output` names, or None for standard output.

    A path that would overwrite a sweep's own records is refused.
    """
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
