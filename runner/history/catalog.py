"""Find the sweeps under a folder, put them in order, and resolve the word `latest`.

There is no index, which could go stale when folders are copied, moved or deleted. To order the
sweeps, only the first bytes of each sweep.json are read. The whole file is read when a caller
reaches that sweep, so finding the newest of a thousand sweeps parses one file.
"""

import itertools
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from runner.analysis.series import group_by
from runner.errors import UserError
from runner.results.folder import RESULTS, SweepFolder, SweepInfo, stored_kernel_name
from runner.results.journal import read_header
from runner.results.shards import JOURNAL, SHARDS

LATEST = "latest"
# Sweeps are looked for this many levels down. Hydra's own layout, DATE/TIME, has two.
MAX_DEPTH = 6
START = "(start)"  # Under this key, a manifest's stored data says where its sweep began.

Notify = Callable[[str], None]

_HEAD_BYTES = 1024
_CREATED = re.compile(rb'"created": ?"([^"]+)"')


@dataclass(frozen=True)
class SavedSweep:
    """A sweep's folder with the content of its sweep.json, as the catalog found it."""

    folder: SweepFolder
    info: SweepInfo
    # Other folders that hold the same sweep. They are copies, not further measurements.
    copies: tuple[SweepFolder, ...] = ()

    @property
    def title(self) -> str:
        """The sweep's folder, after its label if it has one."""
        label = " ".join((self.info.label or "").split())
        return f'"{label}" ({self.folder.path})' if label else str(self.folder.path)

    @property
    def kernels(self) -> list[str]:
        """The names of the kernels in the sweep's plan."""
        entries = self.info.plan.get("manifests", {}).values()
        return list(dict.fromkeys(map(stored_kernel_name, entries)))

    @property
    def order(self) -> tuple[float, float, str]:
        """A key that sorts sweeps by their start. Release 0.1.0 stored only whole seconds."""
        folders = (self.folder, *self.copies)
        exact = self.info.started_at or min(_modified(f.path / "sweep.json") for f in folders)
        return self.info.started.timestamp(), exact, self.info.id

    def record(self) -> dict[str, str | bool | None]:
        """Return what identifies the sweep, as JSON data."""
        commit, dirty = map(self.info.provenance.get, ("git_commit", "git_dirty"))
        return {
            "folder": str(self.folder.path),
            "sweep": self.info.id,
            "label": self.info.label,
            "created": self.info.created,
            "git_commit": commit,
            "git_dirty": dirty == "true" if commit else None,
        }


def find_sweeps(parent: Path, notify: Notify) -> list[SavedSweep]:
    """Return the sweeps in or under `parent`, oldest first. `notify` is told of damaged ones."""
    return list(newest_first(sweep_paths(parent, notify), notify))[::-1]


def resolve_folder(word: str | os.PathLike[str], notify: Notify) -> SweepFolder:
    """Return the folder that the user named.

    `latest` is the newest sweep under results/, and `PARENT/latest` the newest under PARENT. If
    something called `latest` exists there, the word is an ordinary path.
    """
    path = Path(word).expanduser()
    if path.name != LATEST or os.path.lexists(path):
        return SweepFolder(path)
    parent = RESULTS if os.fspath(word).rstrip("/") == LATEST else path.parent
    return latest(parent, notify).folder


def latest(parent: Path, notify: Notify) -> SavedSweep:
    """Return the sweep under `parent` that began last. Raises UserError if there is none."""
    newest = next(newest_first(sweep_paths(parent, notify), notify), None)
    if newest is None:
        raise UserError(
            f"There is no sweep under {parent.absolute()}, so none is the latest. "
            "Run one, or name a sweep's folder."
        )
    return newest


def sweeps_before(sweep: SavedSweep, notify: Notify) -> Iterator[SavedSweep]:
    """Yield the sweeps that began before `sweep`, newest first.

    They are those under results/, and those in the same parent folder as `sweep`, so that
    `out=runs/b` finds `runs/a`.
    """
    paths = sweep_paths(RESULTS, notify)
    parent = sweep.folder.path.resolve().parent
    # A folder with the sticky bit, such as /tmp, also holds the sweeps of other users.
    if not (parent.is_relative_to(RESULTS.resolve()) or parent.stat().st_mode & stat.S_ISVTX):
        shown = parent if sweep.folder.path.is_absolute() else Path(os.path.relpath(parent))
        paths += sweep_paths(shown, lambda _: None, depth=1)
    order = sweep.order
    for other in newest_first(paths, notify, until=order[0]):
        if other.order < order and _identity(other.info) != _identity(sweep.info):
            yield other


def sweep_paths(parent: Path, notify: Notify, depth: int = MAX_DEPTH) -> list[str]:
    """Return the paths of the folders in or under `parent` that hold a sweep, in no order.

    Links are followed, and hidden folders are left out. Paths are text here, because making a
    thousand `Path` objects would take longer than the search.
    """
    found, pending, linked = [], [(str(parent), depth)], set[str]()
    while pending:
        path, levels_left = pending.pop()
        if is_sweep := os.access(f"{path}/sweep.json", os.F_OK):
            found.append(path)
            if path != str(RESULTS):  # After `out=results`, later sweeps lie inside that one.
                continue
        try:
            entries = list(os.scandir(path))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            notify(f"Passed over {path}: {error.strerror}.")
            continue
        if not is_sweep and any(entry.name in (JOURNAL, SHARDS) for entry in entries):
            notify(f"Passed over {path}: it has results, but no sweep.json.")
            continue
        for entry in entries if levels_left else ():
            if not entry.name.startswith(".") and _is_new_folder(entry, linked):
                pending.append((entry.path, levels_left - 1))
    return found


def newest_first(
    paths: Iterable[str], notify: Notify, until: float | None = None
) -> Iterator[SavedSweep]:
    """Yield each sweep in `paths` once, newest first. Those that began after `until` are left out.

    A damaged folder is reported to `notify` when its turn comes, and passed over.
    """
    dated = sorted(((_start_time(path), path) for path in paths), reverse=True)
    for start, same_second in itertools.groupby(dated, key=lambda entry: entry[0]):
        if until is not None and start > until:
            continue
        sweeps = [sweep for _, path in same_second if (sweep := _read(path, notify))]
        distinct = map(_merge_copies, group_by(sweeps, lambda s: _identity(s.info)).values())
        yield from sorted(distinct, key=lambda sweep: sweep.order, reverse=True)


def manifest_path(entry: Mapping[str, Any]) -> Path:
    """Return where the user's manifest was, given its entry in a stored plan.

    A rerun read a copy of the manifest, and has noted the path of the original.
    """
    return Path(entry["data"].get(START, {}).get("original", entry["path"]))


def passed_over(folder: SweepFolder, error: Exception) -> str:
    """Write the note for a folder that could not be read."""
    if isinstance(error, OSError):
        return f"Passed over {folder.path}: {error.strerror}."
    cause = str(error).replace(f"{folder.path}{os.sep}", "")
    return f"Passed over {folder.path}: {cause}"


def _is_new_folder(entry: os.DirEntry[str], linked: set[str]) -> bool:
    """Whether `entry` is a folder. A link counts only the first time that its target is reached."""
    with suppress(OSError):
        if not entry.is_symlink():
            return entry.is_dir()
        target = os.path.realpath(entry.path)
        if entry.is_dir() and target not in linked:
            linked.add(target)
            return True
    return False


def _start_time(path: str) -> float:
    """Return when a sweep began. For a damaged sweep.json, return when that file was written."""
    file = f"{path}/sweep.json"
    with suppress(OSError, ValueError):
        descriptor = os.open(file, os.O_RDONLY)
        try:
            head = os.read(descriptor, _HEAD_BYTES)
        finally:
            os.close(descriptor)
        # The field is near the start, unless another program has rewritten the file.
        if match := _CREATED.search(head) or _CREATED.search(Path(file).read_bytes()):
            return datetime.fromisoformat(match[1].decode()).timestamp()
    return _modified(Path(file))


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0


def _read(path: str, notify: Notify) -> SavedSweep | None:
    folder = SweepFolder(Path(path))
    try:
        sweep = SavedSweep(folder, folder.describe())
        _require_plan(sweep)
        with suppress(FileNotFoundError):  # A sweep that has only just begun has no journal.
            read_header(folder.path / JOURNAL)
        return sweep
    except (UserError, OSError) as error:
        notify(passed_over(folder, error))
        return None


def _require_plan(sweep: SavedSweep) -> None:
    """Check the parts of the stored plan that this package reads. The rest is checked on use."""
    try:
        entries = sweep.info.plan["manifests"].values()
        whole = all(isinstance(e[key], dict) for e in entries for key in ("data", "fingerprints"))
        whole &= all(isinstance(entry["path"], str) for entry in entries)
    except (KeyError, TypeError, AttributeError):
        whole = False
    if not whole:
        raise UserError("The plan in sweep.json is damaged.")


def _identity(info: SweepInfo) -> tuple[str, str]:
    return info.id, info.created


def _merge_copies(sweeps: list[SavedSweep]) -> SavedSweep:
    """Choose one folder to stand for a sweep: the one with the most results, or the original."""
    if len(sweeps) == 1:
        return sweeps[0]

    def preference(sweep: SavedSweep) -> tuple[int, bool, bool, float, str]:
        path = sweep.folder.path
        size = sum(journal.stat().st_size for journal in sweep.folder.journals())
        original_name = Path(sweep.info.plan.get("folder") or sweep.info.id).name
        is_linked = path.resolve() != path.absolute()
        written = (path / "sweep.json").stat().st_ctime
        return -size, is_linked, path.name != original_name, written, str(path)

    # A folder that was reached both directly and through a link is not its own copy.
    by_target = group_by(sorted(sweeps, key=preference), lambda sweep: sweep.folder.path.resolve())
    chosen, *copies = (reached[0] for reached in by_target.values())
    return replace(chosen, copies=tuple(copy.folder for copy in copies))
