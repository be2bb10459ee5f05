"""A sweep's folder: its description, its journals, its config and a copy of its sources."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from pydantic import TypeAdapter

from runner import invocation, locks
from runner.errors import UserError
from runner.results.device import Device
from runner.results.journal import FORMAT, JournalWriter, require_format
from runner.results.result import Result
from runner.results.shards import JOURNAL, Origin, SweepReader, read_origins, shard_paths

SOURCES = "sources"  # holds a folder for each kernel, called `file_name(kernel)`


def file_name(name: str) -> str:
    """A sweep's or a kernel's name, in a form that any file system takes."""
    return re.sub(r"[^\w+-]+", "_", name)[:60]


@dataclass(frozen=True)
class SweepInfo:
    """What was asked, of which devices, on which host. Written once, before the first result."""

    id: str
    name: str
    created: str
    command: str
    devices: dict[str, Device]  # by the `device` value that chose each; none under a launcher
    provenance: dict[str, str]
    plan: dict[str, Any]  # written and read by `runner.plan`
    format: int = FORMAT
    # By file name. These come from the shards' headers, and are not kept in sweep.json.
    shards: dict[str, Origin] = field(default_factory=dict)

    @cached_property
    def all_devices(self) -> dict[str, Device]:
        """By the id that their results have. Like devices on several nodes count once."""
        found: dict[str, Device] = {}
        for _, device in self._chosen():
            found.setdefault(device.id, device)
        return found

    @property
    def is_mixed(self) -> bool:
        """Whether one `device` value has meant unlike devices."""
        models = {(selector, device.model) for selector, device in self._chosen()}
        return len(models) > len(dict(models))

    def device(self, device_id: str) -> Device:
        if device_id not in self.all_devices:
            raise UserError(f"The journal of {self.id} names a device that its sweep.json lacks.")
        return self.all_devices[device_id]

    def hosts(self, device_id: str) -> list[str]:
        """Where such a device was used."""
        origins = (Origin(self.devices, self.provenance), *self.shards.values())
        using = (o for o in origins if any(d.id == device_id for d in o.devices.values()))
        return sorted({origin.provenance.get("host", "") for origin in using})

    def host_of(self, result: Result) -> str:
        return result.host or self.provenance.get("host", "")

    def provenance_of(self, result: Result) -> dict[str, str]:
        return self.provenance | self._by_host.get(result.host, {})

    @cached_property
    def _by_host(self) -> dict[str | None, dict[str, str]]:
        return {one.provenance.get("host", ""): one.provenance for one in self.shards.values()}

    def _chosen(self) -> list[tuple[str, Device]]:
        every = (self.devices, *(origin.devices for origin in self.shards.values()))
        return [pair for devices in every for pair in devices.items()]


_DESCRIPTION = TypeAdapter(SweepInfo)


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    def refuse_if_used(self) -> None:
        if (self.path / "sweep.json").exists():
            raise UserError(
                f"{self.path} already holds a sweep. Choose another `out`, "
                f"or continue that sweep with `{invocation.command('resume', self.path)}`."
            )
        if self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
            raise UserError(f"{self.path} exists and is not an empty folder. Choose another `out`.")

    def create(self, description: SweepInfo, config: str, sources: Mapping[str, Path]) -> None:
        self.refuse_if_used()
        self.path.mkdir(parents=True, exist_ok=True)
        # Exclusive, so that of two sweeps given the same `out`, only one gets it.
        with (self.path / "config.yaml").open("x", encoding="utf-8") as file:
            file.write(config)
        for name, source in sources.items():
            copy = self.path / SOURCES / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
        draft = self.path / "sweep.json.part"
        with draft.open("wb") as binary:
            binary.write(_DESCRIPTION.dump_json(description, indent=1, exclude={"shards"}) + b"\n")
            binary.flush()
            os.fsync(binary.fileno())
        draft.replace(self.path / "sweep.json")

    def describe(self) -> SweepInfo:
        path = self.path / "sweep.json"
        if not path.is_file():
            problem = "has no sweep.json" if self.path.is_dir() else "is not a folder"
            raise UserError(f"{self.path} {problem}. Name a sweep's folder, such as results/NAME.")
        try:
            data = json.loads(path.read_bytes())
            require_format(data["format"], path)
            description = _DESCRIPTION.validate_python(data)
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{path} is damaged, or was not written by opencl-runner.") from None
        return replace(description, shards=read_origins(self.path))

    def journals(self) -> list[Path]:
        return [*self.path.glob(JOURNAL), *shard_paths(self.path)]

    def reader(self, sweep: SweepInfo | None = None) -> SweepReader:
        """Given the `sweep`, it leaves out shards begun since, whose devices that may not know."""
        return SweepReader(self.path, sweep.shards if sweep else None)

    def writer(self) -> JournalWriter:
        return JournalWriter(self.path / JOURNAL, self.path / "worker.log")

    def locked(self) -> AbstractContextManager[object]:
        """One process at a time adds to the journal or mirrors it."""

        def refuse(holder: str) -> NoReturn:
            raise UserError(f"{self.path} is in use by {holder}. Wait for it to end.")

        return locks.hold(self.path / ".lock", f"process {os.getpid()}", refuse)
