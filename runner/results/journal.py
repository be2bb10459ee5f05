"""Write and read the journal, an append-only JSON Lines file of results.

The first line is a header with the format version. Each further line is one result. Readers ignore
a line until its newline is written, so they never see half a result.
"""

import json
import os
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from runner.errors import UserError
from runner.results.result import Result

FORMAT = 1
# The journal is flushed to the disk (fsync) this often, which limits what a power cut can lose.
# Writes are unbuffered, so a killed process loses nothing.
SYNC_EVERY_S = 5.0

_HEADER = {"journal": "opencl-runner", "format": FORMAT}
_BLOCK_BYTES = 2**16
_RESULT = TypeAdapter(Result)


def require_format(version: object, path: Path) -> None:
    if version != FORMAT:
        raise UserError(
            f"{path} has format {version}; this version of opencl-runner reads format {FORMAT}. "
            "Upgrade it."
        )


def read_header(path: Path) -> dict[str, Any] | None:
    """Return the journal's header, or None if its first line is not completely written yet."""
    with path.open("rb") as file:
        line = file.readline()
    return _parse_header(line, path) if line.endswith(b"\n") else None


def format_result(result: Result) -> bytes:
    """Return a result as one line of a journal."""
    return _RESULT.dump_json(result, exclude_none=True) + b"\n"


def parse_result(line: bytes) -> Result | None:
    """Return the result on one line of a journal, or None if the line is damaged."""
    try:
        return _RESULT.validate_json(line)
    except ValidationError:
        return None


def _parse_header(line: bytes, path: Path) -> dict[str, Any]:
    try:
        header: dict[str, Any] = json.loads(line)
        version = header["format"]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is not a journal: its first line has no format.") from None
    require_format(version, path)
    return header


class JournalWriter:
    """Appends results to one journal file, which it keeps open until `close`.

    The caller must hold the sweep folder's lock. For a shard, it must hold the task's lock.
    """

    def __init__(self, path: Path, log: Path, header: dict[str, Any] | None = None) -> None:
        self.log = log  # The file that receives what the worker and the driver print.
        self._file = path.open("a+b", buffering=0)
        self._synced = time.monotonic()
        with path.open("rb") as lines:
            complete_bytes = sum(len(line) for line in lines if line.endswith(b"\n"))
        # Remove a last line that an earlier process left half written.
        self._file.truncate(complete_bytes)
        if not complete_bytes:
            self._write(json.dumps(_HEADER | (header or {})).encode() + b"\n")

    def append(self, result: Result) -> None:
        self._write(format_result(result))
        if time.monotonic() - self._synced > SYNC_EVERY_S:
            os.fsync(self._file.fileno())
            self._synced = time.monotonic()

    def close(self) -> None:
        with self._file:
            os.fsync(self._file.fileno())

    def _write(self, line: bytes) -> None:
        while line:  # On a full disk, one write is cut short and only the next one raises an error.
            line = line[self._file.write(line) :]


class JournalReader:
    """Follows a growing journal. Each iteration yields the results added since the last one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._line_number = 0

    def __iter__(self) -> Iterator[Result]:
        while lines := self._read_block():
            for line in lines:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                self._line_number += 1
                if self._line_number == 1:
                    _parse_header(line, self._path)
                elif result := self._parse(line):
                    yield result

    def _read_block(self) -> list[bytes]:
        """Read the next block of lines.

        The file is opened again for each block, because a sweep may have more shards than a process
        may have open files.
        """
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                return file.readlines(_BLOCK_BYTES)
        except FileNotFoundError:
            return []

    def _parse(self, line: bytes) -> Result | None:
        if not (result := parse_result(line)):
            where = f"{self._path}, line {self._line_number}"
            warnings.warn(f"{where}, is damaged. `resume` measures it again.", stacklevel=1)
        return result
