"""Write shards, and read them together with the main journal as one sequence of results.

A shard is the journal of one attempt of one cluster task. Each has a file of its own, so that nodes
never append to the same file.
"""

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
    """The devices and the host on which a shard was measured. The shard's header stores this."""

    # Maps each value of the `device` key to the device that it selected. The devices have their
    # sweep-wide ids, not the ids that they have on the node.
    devices: dict[str, Device]
    provenance: dict[str, str]


_ORIGIN = TypeAdapter(Origin)


class ShardWriter(JournalWriter):
    """The journal writer of one cluster task. It adds the host and the sweep-wide device id."""

    def __init__(self, folder: Path, task: str, origin: Origin, ids: dict[str, str]) -> None:
        """Create a new shard. `ids` maps the device ids on this host to the sweep-wide ids.

        A task that is run again may be on another node, so each attempt starts a new file.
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
    shards = folder / SHARDS
    return sorted(shards.glob("*.jsonl")) if shards.is_dir() else []


def read_origins(folder: Path) -> dict[str, Origin]:
    """Return each shard's origin by file name.

    A shard whose header is still being written has no results yet, and is left out.
    """
    origins = {}
    for path in shard_paths(folder):
        if header := read_header(path):
            try:
                origins[path.name] = _ORIGIN.validate_python(header)
            except ValueError:
                raise UserError(f"{path} is not a shard: its first line names no device.") from None
    return origins


class SweepReader:
    """Follows a sweep's journal and shards, and merges their results in the order measured.

    Each iteration yields the results that were added since the previous iteration.
    """

    def __init__(self, folder: Path, only: Iterable[str] | None = None) -> None:
        """`only` names the shards to read. By default all are read, even those created later."""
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
            # Locks normally prevent two tasks from measuring the same point. Some network disks do
            # not share locks between nodes, so a duplicate is dropped here.
            if result.key not in self._seen:
                self._seen.add(result.key)
                yield result
