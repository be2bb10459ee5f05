"""A sweep's shards: one journal for each attempt of each task, read with its own journal as one."""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from runner.errors import UserError
from runner.results.device import Device
from runner.results.journal import JournalReader, JournalWriter, read_header
from runner.results.result import Result

JOURNAL = "journal.jsonl"
SHARDS = "shards"


@dataclass(frozen=True)
class Origin:
    """Where a shard was measured. It is kept in the shard's header."""

    devices: dict[str, Device]  # by the `device` value that chose each, with the sweep's ids
    provenance: dict[str, str]


_ORIGIN = TypeAdapter(Origin)


class ShardWriter(JournalWriter):
    def __init__(self, folder: Path, task: str, origin: Origin, ids: dict[str, str]) -> None:
        """`ids` takes the ids that devices have on this host to those that they have in the sweep.

        A task that runs again may be on another node, so each attempt starts a new file.
        """
        (folder / SHARDS).mkdir(exist_ok=True)
        paths = (folder / SHARDS / f"{task}-{attempt}.jsonl" for attempt in itertools.count())
        path = next(path for path in paths if not path.exists())
        path.touch(exist_ok=False)
        super().__init__(path, path.with_suffix(".log"), _ORIGIN.dump_python(origin, mode="json"))
        self._ids, self._host = ids, origin.provenance["host"]

    def append(self, result: Result) -> None:
        super().append(replace(result, device_id=self._ids[result.device_id], host=self._host))


def shard_paths(folder: Path) -> list[Path]:
    return sorted((folder / SHARDS).glob("*.jsonl"))


def read_origins(folder: Path) -> dict[str, Origin]:
    """By file name. A shard whose header is not yet whole has no results, and is left out."""
    origins = {}
    for path in shard_paths(folder):
        if header := read_header(path):
            try:
                origins[path.name] = _ORIGIN.validate_python(header)
            except ValueError:
                raise UserError(f"{path} is no shard: its first line names no device.") from None
    return origins


class SweepReader:
    """Each iteration yields the results added since the last, in the order measured."""

    def __init__(self, folder: Path, only: Iterable[str] | None = None) -> None:
        """`only` names the shards to read. By default they are all, as they appear."""
        self._folder = folder
        self._only = None if only is None else [folder / SHARDS / name for name in only]
        self._journal = JournalReader(folder / JOURNAL)
        self._shards: dict[Path, JournalReader] = {}
        self._seen: set[str] = set()

    def __iter__(self) -> Iterator[Result]:
        for path in shard_paths(self._folder) if self._only is None else self._only:
            self._shards.setdefault(path, JournalReader(path))
        return self._merged() if self._shards else iter(self._journal)

    def _merged(self) -> Iterator[Result]:
        readers = (self._journal, *self._shards.values())
        for result in heapq.merge(*readers, key=lambda result: result.finished_at):
            # Locks keep a point from being measured twice, on a disk that shares them among nodes.
            if result.key not in self._seen:
                self._seen.add(result.key)
                yield result
