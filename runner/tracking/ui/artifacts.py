"""Choose the files that are attached to a sweep's run, in forms that MLflow's UI can show."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from runner.export.table import Table, write_csv
from runner.results import outputs
from runner.results.folder import SOURCES, SweepFolder
from runner.tracking.edits import hashed, short_hash

Files = dict[str, Path]  # This maps the path of each artifact to its file.

_ATTACHED = (outputs.REPORT, outputs.ANSWER, "config.yaml", "sweep.json")
# MLflow decides by a file's extension whether it can preview it. It knows these, but not .cl or .h.
_PREVIEWED = frozenset((".txt", ".py", ".yaml", ".yml", ".json", ".toml", ".csv", ".tsv", ".md"))
_MAX_PREVIEW_BYTES = 2**20


@dataclass
class TableFile:
    """A sweep's table as the text of results.csv, which is formatted once. The `Mirror` owns it."""

    table: Table
    _file: BinaryIO | None = None  # It has no name, so a killed mirror leaves nothing behind.

    def prepare(self) -> BinaryIO:
        """Return a temporary file that holds the text, open at its start."""
        if not self._file:
            file = tempfile.TemporaryFile()  # noqa: SIM115 (open until close)
            with open(file.fileno(), "w", encoding="utf-8", newline="", closefd=False) as text:
                write_csv(self.table, text)
            self._file = file
        self._file.seek(0)
        return self._file

    def close(self) -> None:
        if self._file:
            self._file.close()


def sources(folder: SweepFolder) -> Files:
    """Return the sweep's saved sources. Each file that `preview` renames is there twice."""
    root = folder.path.resolve()
    paths = sorted(
        path for path in (root / SOURCES).rglob("*") if path.parent.name != "__pycache__"
    )
    files = _regular_files(root, paths)
    return {preview(name, path): path for name, path in files.items()} | files


def sweep_files(folder: SweepFolder) -> Files:
    root = folder.path.resolve()
    return _regular_files(root, [root / name for name in _ATTACHED]) | sources(folder)


def preview(name: str, path: Path) -> str:
    """Return the artifact as which MLflow can show a source file, such as `naive.cl.txt`."""
    if path.suffix in _PREVIEWED or path.stat().st_size > _MAX_PREVIEW_BYTES:
        return name
    return name if b"\0" in path.read_bytes() else f"{name}.txt"


def content_hash(files: Files, table: Table) -> str:
    """Return a hash that changes whenever the artifacts must be uploaded again."""
    contents = [(name, short_hash(path.read_bytes())) for name, path in files.items()]
    return hashed([len(table.diagnosed), table.columns, contents])


@contextmanager
def gathered(files: Files, table: TableFile | None) -> Iterator[str]:
    """Copy the files into a temporary folder, and write the table there as results.csv."""
    with tempfile.TemporaryDirectory() as scratch:
        for name, path in files.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, Path(scratch, name))
        if table:
            with Path(scratch, "results.csv").open("wb") as file:
                shutil.copyfileobj(table.prepare(), file)
        yield scratch


def _regular_files(root: Path, paths: list[Path]) -> Files:
    # Symbolic links are skipped. In a folder that came from someone else, a link could point to any
    # file on this machine.
    regular = (path for path in paths if path.is_file() and path.resolve() == path)
    return {str(path.relative_to(root)): path for path in regular}
