"""The journal: append-only JSON Lines, a header with the format version and then one per result.

A line counts once its newline is written, so a reader never sees half a result.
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
SYNC_EVERY_S = 5.0  # the most that a power cut can lose; a killed process loses nothing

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
    """None until it is whole."""
    with path.open("rb") as file:
        line = file.readline()
    return _parse_header(line, path) if line.endswith(b"\n") else None


def _parse_header(line: bytes, path: Path) -> dict[str, Any]:
    try:
        header: dict[str, Any] = json.loads(line)
        version = header["format"]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is no journal: its first line has no format.") from None
    require_format(version, path)
    return header


class JournalWriter:
    """The caller holds the folder's lock, or for a shard its task's."""

    def __init__(self, path: Path, log: Path, header: dict[str, Any] | None = None) -> None:
        self.log = log  # for what the worker and the driver print
        self._file = path.open("a+b", buffering=0)
        self._synced = time.monotonic()
        with path.open("rb") as lines:
            whole = sum(len(line) for line in lines if line.endswith(b"\n"))
        self._file.truncate(whole)  # drops a torn last line
        if not whole:
            self._write(json.dumps(_HEADER | (header or {})).encode() + b"\n")

    def append(self, result: Result) -> None:
        self._write(_RESULT.dump_json(result, exclude_none=True) + b"\n")
        if time.monotonic() - self._synced > SYNC_EVERY_S:
            os.fsync(self._file.fileno())
            self._synced = time.monotonic()

    def close(self) -> None:
        with self._file:
            os.fsync(self._file.fileno())

    def _write(self, line: bytes) -> None:
        while line:  # A full disk first shortens a write, and fails the next.
            line = line[self._file.write(line) :]


class JournalReader:
    """Each iteration yields the results added since the last."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._line = 0

    def __iter__(self) -> Iterator[Result]:
        while lines := self._block():
            for line in lines:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                self._line += 1
                if self._line == 1:
                    _parse_header(line, self._path)
                elif result := self._parse(line):
                    yield result

    def _block(self) -> list[bytes]:
        """No file stays open, since a sweep may have more shards than a process has descriptors."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                return file.readlines(_BLOCK_BYTES)
        except FileNotFoundError:
            return []

    def _parse(self, line: bytes) -> Result | None:
        try:
            return _RESULT.validate_json(line)
        except ValidationError:
            message = f"{self._path}, line {self._line}, is damaged. `resume` measures it again."
            warnings.warn(message, stacklevel=1)
            return None
