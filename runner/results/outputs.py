"""The files that a sweep derives from its journal, and that can always be written again."""

import os
from pathlib import Path

from runner.results.folder import SweepFolder

ANSWER = "answer.txt"
REPORT = "report.html"


def saved_answer(folder: SweepFolder) -> str:
    """What the experiment's `answer` said as the sweep ended. Reading it runs no code."""
    path = folder.path / ANSWER
    if path.is_symlink() or not path.is_file():
        return ""
    return path.read_text(encoding="utf-8", errors="replace").rstrip()


def write_atomically(path: Path, text: str) -> None:
    """A reader finds the old file or the new one, never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8", errors="replace")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
