"""Create and read a sweep's folder: sweep.json, the journals, the config and the sources."""

import fcntl
import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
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

RESULTS = Path("results")  # A new sweep's folder goes here, unless the user places it.
MAX_NAME_LENGTH = 40  # `short_names` cuts a longer label.
# In the provenance of a rerun, this key has the id of the sweep that first ran its sources.
RERUN_OF = "rerun_of"
# `runner.run` writes here the files of a kernel that it was given as a dict.
FROM_PYTHON = "from_python"
SOURCES = "sources"  # This folder has one subfolder for each kernel, named `file_name(kernel)`.


def file_name(name: str) -> str:
    """Convert the name of a sweep or a kernel to a file name that any file system accepts."""
    return re.sub(r"[^\w+-]+", "_", name)[:60]


def stored_kernel_name(entry: Mapping[str, Any]) -> str:
    """Return the name of the kernel that an entry of a stored plan's `manifests` belongs to."""
    return str(entry["data"].get("name") or Path(entry["path"]).stem)


@dataclass(frozen=True)
class SweepInfo:
    """The content of sweep.json: the sweep's plan, its devices and the host that started it.

    The file is written once, before the first result. The field names are part of its format.
    """

    id: str
    name: str
    created: str
    command: str
    # Maps each value of the `device` key, such as "gpu", to the device that it selected. It is
    # empty for a sweep that was started with a cluster launcher.
    devices: dict[str, Device]
    provenance: dict[str, str]
    plan: dict[str, Any]  # Only `runner.plan` knows the structure of this field.
    format: int = FORMAT
    label: str | None = None  # The user's own name for the sweep.
    # The start in seconds since the Unix epoch. It orders sweeps that have the same `created`.
    started_at: float | None = None
    # The number of results that finish the sweep. It is None for a search, and in release 0.1.0.
    planned_results: int | None = None
    # Maps each shard's file name to its header. This field is not stored in sweep.json.
    shards: dict[str, Origin] = field(default_factory=dict)

    @property
    def started(self) -> datetime:
        """The sweep's start, in the local time zone."""
        return datetime.fromisoformat(self.created).astimezone()

    @property
    def short_commit(self) -> str:
        """The commit as Git abbreviates it, with "-dirty" if files were edited; or else ""."""
        commit = self.provenance.get("git_commit", "")[:7]
        return (
            f"{commit}-dirty" if commit and self.provenance.get("git_dirty") == "true" else commit
        )

    @cached_property
    def all_devices(self) -> dict[str, Device]:
        """The sweep's devices by `Result.device_id`. Nodes with the same model share one entry."""
        found: dict[str, Device] = {}
        for _, device in self._selected_devices():
            found.setdefault(device.id, device)
        return found

    @property
    def is_mixed(self) -> bool:
        """Whether one value of the `device` key selected different models on different nodes."""
        models = {(selector, device.model) for selector, device in self._selected_devices()}
        return len(models) > len(dict(models))

    def stored_manifests(self, kernel: str) -> list[dict[str, Any]]:
        """Return a kernel's entries in the plan. A `kernel.FIELD` axis gives it several."""
        entries = self.plan.get("manifests", {}).values()
        return [entry for entry in entries if stored_kernel_name(entry) == kernel]

    def stored_manifest(self, result: Result) -> dict[str, Any]:
        """Return the plan's entry for the version of the manifest that `result` ran."""
        entry: dict[str, Any] = self.plan.get("manifests", {}).get(result.manifest_key, {})
        return entry

    def device(self, device_id: str) -> Device:
        if device_id not in self.all_devices:
            raise UserError(f"The journal of {self.id} names a device that its sweep.json lacks.")
        return self.all_devices[device_id]

    def hosts(self, device_id: str) -> list[str]:
        """Return the names of the hosts on which this device was used."""
        origins = (Origin(self.devices, self.provenance), *self.shards.values())
        using = (o for o in origins if any(d.id == device_id for d in o.devices.values()))
        return sorted({origin.provenance.get("host", "") for origin in using})

    def host_of(self, result: Result) -> str:
        return result.host or self.provenance.get("host", "")

    def provenance_of(self, result: Result) -> dict[str, str]:
        """Return the sweep's provenance, updated with that of the node that measured `result`."""
        return self.provenance | self._provenance_by_host.get(result.host, {})

    @cached_property
    def _provenance_by_host(self) -> dict[str | None, dict[str, str]]:
        return {o.provenance.get("host", ""): o.provenance for o in self.shards.values()}

    def _selected_devices(self) -> list[tuple[str, Device]]:
        """List each value of the `device` key with the device that it selected, on every host."""
        selections = (self.devices, *(origin.devices for origin in self.shards.values()))
        return [pair for devices in selections for pair in devices.items()]


_SWEEP_INFO = TypeAdapter(SweepInfo)


def short_names(sweeps: Sequence[SweepInfo]) -> list[str]:
    """Give each sweep a short name that tells it from the others: its label, commit or time.

    Sweeps with the same label get the commit or the time added, as in "tiled (3f2a1bc)".
    """
    years = {sweep.started.year for sweep in sweeps}
    choices = [_possible_names(sweep, with_year=len(years) > 1) for sweep in sweeps]
    uses = Counter(name for names in choices for name in set(names))
    chosen = [next((name for name in names if uses[name] == 1), names[-1]) for names in choices]
    # Only a number can tell apart sweeps that began in the same second, or a sweep and its copy.
    seen = Counter[str]()
    for index, name in enumerate(chosen):
        if uses[name] > 1:
            seen[name] += 1
            chosen[index] = f"{name} #{seen[name]}"
    return chosen


def _possible_names(sweep: SweepInfo, with_year: bool) -> list[str]:
    """List the names that a sweep could have, the most preferred first."""
    minute = f"{sweep.started:%Y-%m-%d %H:%M}" if with_year else f"{sweep.started:%b %d %H:%M}"
    details = [*filter(None, [sweep.short_commit]), minute, f"{minute}:{sweep.started:%S}"]
    label = " ".join((sweep.label or "").split())
    if len(label) > MAX_NAME_LENGTH:
        label = f"{label[: MAX_NAME_LENGTH - 3]}..."
    return [label, *(f"{label} ({detail})" for detail in details)] if label else details


@dataclass(frozen=True)
class SweepFolder:
    """The path of a sweep's folder, with methods to create, read and lock its files."""

    path: Path

    def refuse_if_used(self) -> None:
        if (self.path / "sweep.json").exists():
            raise UserError(
                f"{self.path} already holds a sweep. Choose another `out`, "
                f"or continue that sweep with `{invocation.command('resume', self.path)}`."
            )
        is_empty = self.path.is_dir() and all(e.name == FROM_PYTHON for e in self.path.iterdir())
        if self.path.exists() and not is_empty:
            raise UserError(f"{self.path} exists and is not an empty folder. Choose another `out`.")

    def create(self, description: SweepInfo, config: str, sources: Mapping[str, Path]) -> None:
        """Write a new folder. sweep.json is written last, so a folder that has it is complete."""
        self.refuse_if_used()
        self.path.mkdir(parents=True, exist_ok=True)
        # Mode "x" fails if the file exists. If two sweeps are started with the same `out`, only one
        # of them gets the folder.
        with (self.path / "config.yaml").open("x", encoding="utf-8") as file:
            file.write(config)
        for name, source in sources.items():
            copy = self.path / SOURCES / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
        draft = self.path / "sweep.json.part"
        with draft.open("wb") as binary:
            binary.write(_SWEEP_INFO.dump_json(description, indent=1, exclude={"shards"}) + b"\n")
            binary.flush()
            os.fsync(binary.fileno())
        draft.replace(self.path / "sweep.json")

    def describe(self) -> SweepInfo:
        """Read sweep.json and the headers of the shards that exist now."""
        path = self.path / "sweep.json"
        if not path.is_file():
            problem = "has no sweep.json" if self.path.is_dir() else "is not a folder"
            raise UserError(f"{self.path} {problem}. Name a sweep's folder, such as results/NAME.")
        try:
            data = json.loads(path.read_bytes())
            require_format(data["format"], path)
            description = _SWEEP_INFO.validate_python(data)
            datetime.fromisoformat(description.created)
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{path} is damaged, or was not written by opencl-runner.") from None
        return replace(description, shards=read_origins(self.path))

    def journals(self) -> list[Path]:
        return [*self.path.glob(JOURNAL), *shard_paths(self.path)]

    def reader(self, sweep: SweepInfo | None = None) -> SweepReader:
        """Return a reader of the results in the journal and the shards.

        If `sweep` is given, shards that were created after it was read are left out, because their
        results may name devices that `sweep` does not list.
        """
        return SweepReader(self.path, sweep.shards if sweep else None)

    def writer(self) -> JournalWriter:
        return JournalWriter(self.path / JOURNAL, self.path / "worker.log")

    def is_in_use(self) -> bool:
        """Whether a process on this host holds the folder's lock, as a running sweep does."""
        try:
            with (self.path / ".lock").open("rb") as lock:
                # Trying the lock could make a `resume` that starts at this moment refuse. So it is
                # tried only if the process that last took it still exists.
                with suppress(PermissionError):  # The process is another user's.
                    os.kill(int(lock.read().removeprefix(b"process ")), 0)
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (OSError, ValueError, OverflowError) as error:
            return isinstance(error, BlockingIOError)
        return False

    def locked(self) -> AbstractContextManager[object]:
        """Lock the folder, so that only one process appends to the journal or logs it to MLflow."""

        def refuse(holder: str) -> NoReturn:
            raise UserError(f"{self.path} is in use by {holder}. Wait for it to end.")

        return locks.hold(self.path / ".lock", f"process {os.getpid()}", refuse)
