"""A plan as it is kept in `sweep.json`, and the proof that it still describes the same kernels.

Find a sweep's files after the project's folder was renamed or moved.

`sweep.json` holds absolute paths. The sweep's folder lies in the project as a rule, and moves with
it, so the end of an old path is looked up below the folders that now hold the sweep.
"""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from runner import locations
from runner.errors import UserError
from runner.manifest.fields import FUNCTION
from runner.manifest.manifest import Manifest, parse_manifest
from runner.manifest.yaml_file import read_mapping
from runner.plan.grid import Grid
from runner.plan.plan import Plan
from runner.plan.settings import Settings
from runner.results.folder import SOURCES, file_name
from runner.results.point import Sampling, Timing

_BUILT_IN = "built-in:"  # in place of the installation's own path, which may move
_KERNELS = locations.BUNDLE / "kernels"


@dataclass(frozen=True)
class StoredManifest:
    path: str
    declared: dict[str, Any]  # the file's content
    data: dict[str, Any]  # with overrides
    fingerprints: dict[str, str]


@dataclass(frozen=True)
class StoredPlan:
    name: str
    grids: tuple[Grid, ...]
    manifests: dict[str, StoredManifest]
    settings: Settings
    sampling: dict[Timing, Sampling]
    answers: tuple[str, ...]
    searched: bool = False
    device_kinds: dict[str, str] = field(default_factory=dict)
    folder: str | None = None  # where the sweep's folder was made; release 0.1.0 did not say

    def restored(self, folder: Path, notify: Callable[[str], None]) -> Plan:
        """Read the kernels again, for the sweep in `folder`. Refuses a user's changed kernel."""
        if self.searched:
            raise UserError(
                "This folder holds a search, which cannot be resumed. Run `tune` again."
            )
        manifests = {
            name: _restore_manifest(name, stored, folder, notify)
            for name, stored in self.manifests.items()
        }
        answers = tuple(relocated_text(_located(target), folder) for target in self.answers)
        settings = self.settings
        if settings.launcher and settings.launcher.config_dir:
            config_dir = relocated_text(settings.launcher.config_dir, folder)
            settings = replace(settings, launcher=replace(settings.launcher, config_dir=config_dir))
        return Plan(
            self.name,
            self.grids,
            manifests,
            settings,
            self.sampling,
            answers,
            device_kinds=self.device_kinds,
        )


_STORED = TypeAdapter(StoredPlan)


def store(plan: Plan, folder: Path | None = None) -> dict[str, Any]:
    manifests = {
        name: StoredManifest(
            _portable(str(manifest.path)),
            read_mapping(manifest.path),
            manifest.data,
            fingerprints(manifest),
        )
        for name, manifest in plan.manifests.items()
    }
    answers = tuple(map(_portable, plan.answers))
    stored = StoredPlan(
        plan.name,
        plan.grids,
        manifests,
        plan.settings,
        plan.sampling,
        answers,
        plan.searched,
        plan.device_kinds,
        str(folder.resolve()) if folder else None,
    )
    return dict(_STORED.dump_python(stored, mode="json"))


def read_stored(data: dict[str, Any]) -> StoredPlan:
    try:
        return _STORED.validate_python(data)
    except ValueError:
        raise UserError("The plan in sweep.json is damaged.") from None


def fingerprints(manifest: Manifest) -> dict[str, str]:
    return {
        k: v for each in manifest.variants.values() for k, v in each.sources.fingerprints.items()
    }


def _restore_manifest(
    name: str, stored: StoredManifest, folder: Path, notify: Callable[[str], None]
) -> Manifest:
    """A built-in kernel changes with an upgrade, which its user cannot undo: use the saved copy."""
    path = Path(_located(stored.path))
    stored = replace(stored, data=relocated_fields(stored.data, folder))
    if not stored.path.startswith(_BUILT_IN):
        if not os.access(found := relocated(path, folder), os.F_OK):
            raise UserError(
                f"The manifest {path} is gone. If it has moved, run `resume` in the folder that "
                f"holds it now. The sweep's {SOURCES}/ folder has a copy."
            )
        return _unchanged(stored, found.resolve() if found != path else path)
    with suppress(UserError):
        return _unchanged(stored, path)
    # An override such as `kernel.source=` can add the user's own files to a built-in kernel.
    for file, fingerprint in stored.fingerprints.items():
        own = (path.parent / file).resolve()
        if not _is_shipped(own) and own.is_file() and _sha256(own) != fingerprint:
            raise _Changed([str(own)])
    saved = folder.absolute() / SOURCES / file_name(name)
    manifest = _saved_manifest(name, stored, saved)
    notify(
        f"The built-in kernel {name} has changed since this sweep began. The sweep continues "
        f"with the version that it began with, from {saved}."
    )
    return manifest


def _saved_manifest(name: str, stored: StoredManifest, saved: Path) -> Manifest:
    file = Path(stored.path).name
    problem = f"{saved} has no {file}."
    for path in sorted(saved.rglob(file)):
        try:
            return _unchanged(stored, path.resolve())
        except _Changed as error:
            problem = f"These differ from what was measured: {', '.join(error.changes)}."
        except UserError as error:
            problem = str(error)
    raise UserError(
        f"The built-in kernel {name} has changed since this sweep began, and the sweep's own copy "
        f"of it is missing or damaged. {problem} Restore the sweep's {SOURCES}/ folder, or start "
        "a new sweep."
    )


class _Changed(UserError):
    """Fields or files of a kernel are not as they were when the sweep began."""

    def __init__(self, changes: list[str]) -> None:
        super().__init__(
            f"Changed since the sweep began: {', '.join(changes)}. Undo that (the sweep's "
            f"{SOURCES}/ folder has the originals), or start a new sweep."
        )
        self.changes = changes


def _unchanged(stored: StoredManifest, path: Path) -> Manifest:
    if fields := list(_differences(stored.declared, read_mapping(path))):
        raise _Changed([f"{field} in {path}" for field in fields])
    manifest = parse_manifest(stored.data, path)
    before, now = stored.fingerprints, fingerprints(manifest)
    # Names are relative to the manifest. If that has moved, a file that is given by its absolute
    # path has a new name, and is recognised by its content.
    gone = {before[name] for name in before.keys() - now.keys()}
    renamed = gone & {now[name] for name in now.keys() - before.keys()}
    files = [
        name
        for name in _differences(before, now)
        if (name in before and name in now) or (before | now)[name] not in renamed
    ]
    if files:
        raise _Changed([str((path.parent / name).resolve()) for name in files])
    return manifest


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_shipped(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in (locations.CONF, _KERNELS))


def _differences(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    for key in dict.fromkeys([*old, *new]):
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            before, after = ({str(k): v for k, v in side.items()} for side in (before, after))
            yield from (f"{key}.{inner}" for inner in _differences(before, after))
        elif before != after or (key in old) != (key in new):
            yield key


def _portable(path: str) -> str:
    shipped = any(Path(path).is_relative_to(f) for f in (locations.CONF, locations.EXPERIMENTS))
    return f"{_BUILT_IN}{Path(path).relative_to(locations.BUNDLE)}" if shipped else path


def _located(path: str) -> str:
    shipped = path.startswith(_BUILT_IN)
    return str(locations.BUNDLE / path.removeprefix(_BUILT_IN)) if shipped else path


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
