"""Find a sweep's files after the project's folder was renamed or moved.

`sweep.json` holds absolute paths. The sweep's folder lies in the project as a rule, and moves with
it, so the end of an old path is looked up below the folders that now hold the sweep.
"""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from runner.manifest.fields import FUNCTION


def candidates(old: Path, sweep: Path) -> Iterator[Path]:
    """The existing paths that end like `old`: the longest match first, then the nearest."""
    # In a sticky folder, such as /tmp, a file of the same name may be anyone's.
    parents = (path for path in sweep.resolve().parents if not path.stat().st_mode & stat.S_ISVTX)
    roots = dict.fromkeys([*parents, Path.cwd()])
    for start in range(1, len(old.parts)):
        for root in roots:
            if _exists(path := root.joinpath(*old.parts[start:])):
                yield path


def relocated(old: Path, sweep: Path) -> Path:
    """`old` itself while it exists, or if nothing is found in its place."""
    return old if _exists(old) else next(candidates(old, sweep), old)


def relocated_text(text: str, sweep: Path) -> str:
    """As `relocated`, for an absolute path or `/path/file.py:function`. Other text is kept."""
    match = FUNCTION.fullmatch(text)
    file = match["file"] if match else text
    if "\n" in text or not (old := Path(file)).is_absolute():
        return text
    new = relocated(old, sweep)
    return text if new == old else f"{new}{text.removeprefix(file)}"


def relocated_fields(value: Any, sweep: Path) -> Any:
    """A manifest's fields, in which overrides such as `kernel.source=` may have absolute paths."""
    if isinstance(value, dict):
        return {key: relocated_fields(inner, sweep) for key, inner in value.items()}
    if isinstance(value, list):
        return [relocated_fields(inner, sweep) for inner in value]
    return relocated_text(value, sweep) if isinstance(value, str) else value


def _exists(path: Path) -> bool:
    """`Path.exists` raises where a folder on the way is not ours to read."""
    return os.access(path, os.F_OK)
