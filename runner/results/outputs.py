"""Name, read and write the files that are derived from a journal and can be written again."""

import os
from pathlib import Path

from runner.results.folder import SweepFolder

ANSWER = "answer.txt"
REPORT = "report.html"


def saved_answer(folder: SweepFolder) -> str:
    """Return the text that the experiment's `answer` function gave when the sweep ended.

    The text is read from answer.txt, so none of the experiment's code runs.
    """
    path = folder.path / ANSWER
    if path.is_symlink() or not path.is_file():
        return ""
    return path.read_text(encoding="utf-8", errors="replace").rstrip()


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace the file in one step, so that a reader never sees it partly written."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
