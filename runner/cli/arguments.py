"""The words after a verb."""

from pathlib import Path

from runner.errors import UserError
from runner.plan.overrides import Overrides, parse_overrides
from runner.results.folder import SweepFolder


def folder_and_overrides(verb: str, words: list[str]) -> tuple[SweepFolder, Overrides]:
    folders = [word for word in words if "=" not in word or Path(word).is_dir()]
    if len(folders) != 1:
        raise UserError(f"{verb} takes one sweep's folder: python -m runner {verb} results/NAME")
    overrides = parse_overrides(word for word in words if word not in folders)
    return SweepFolder(Path(folders[0]).expanduser()), overrides
