"""Store a plan in `sweep.json`, and restore it for `resume`.

Restoring reads the kernels' files again and checks that they have not changed, so that one sweep
never mixes results from two versions of a kernel.

`sweep.json` holds absolute paths, which break when the project's folder is moved or renamed. The
sweep's folder is usually inside the project and moves with it. So the functions at the end of this
module look for a missing file under the parents of the sweep's folder.
"""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from runner import locations
from runner.errors import UserError
from runner.manifest.code.sources import file_sha256
from runner.manifest.fields import FUNCTION
from runner.manifest.manifest import Manifest, parse_manifest
from runner.manifest.yaml_file import read_mapping
from runner.plan.grid import Grid
from runner.plan.plan import Plan
from runner.plan.settings import Settings
from runner.results.folder import SOURCES, file_name
from runner.results.point import Sampling, Timing

# In a stored path, this prefix replaces the folder in which the runner is installed, because that
# folder can change.
_BUILT_IN = "built-in:"


@dataclass(frozen=True)
class StoredManifest:
    """A manifest as it is stored in `sweep.json`, with what is needed to detect changes."""

    path: str
    declared: dict[str, Any]  # This is the content of the manifest's file.
    data: dict[str, Any]  # This is the same content after the `kernel.FIELD=` overrides.
    # This maps each file that the kernel uses to the SHA-256 of its content.
    fingerprints: dict[str, str]


@dataclass(frozen=True)
class StoredPlan:
    """A `Plan` as it is stored in `sweep.json`. The field names are part of the file format."""

    name: str
    grids: tuple[Grid, ...]
    manifests: dict[str, StoredManifest]
    settings: Settings
    sampling: dict[Timing, Sampling]
    answers: tuple[str, ...]
    searched: bool = False
    device_kinds: dict[str, str] = field(default_factory=dict)
    # This is the original path of the sweep's folder. Release 0.1.0 did not store it.
    folder: str | None = None

    def restored(self, folder: Path, notify: Callable[[str], None]) -> Plan:
        """Rebuild the plan of the sweep in `folder`, reading its kernels' files again.

        Raises UserError if one of the user's kernels has changed since the sweep began.
        """
        notify = cache(notify)  # The manifests of one kernel would each give the same notice.
        manifests = {
            key: _restore_manifest(stored, folder, notify) for key, stored in self.manifests.items()
        }
        answers = tuple(relocated_text(_expand_portable(target), folder) for target in self.answers)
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
            self.searched,
            self.device_kinds,
        )


_STORED = TypeAdapter(StoredPlan)


def store(plan: Plan, folder: Path | None = None) -> dict[str, Any]:
    """Return the plan as JSON data for `sweep.json`. `folder` is the sweep's folder."""
    manifests = {name: _store_manifest(manifest) for name, manifest in plan.manifests.items()}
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


def _store_manifest(manifest: Manifest) -> StoredManifest:
    path = _portable(str(manifest.path))
    return StoredManifest(path, read_mapping(manifest.path), manifest.data, fingerprints(manifest))


def read_stored(data: dict[str, Any]) -> StoredPlan:
    try:
        return _STORED.validate_python(data)
    except ValueError:
        raise UserError("The plan in sweep.json is damaged.") from None


def fingerprints(manifest: Manifest) -> dict[str, str]:
    """Return the SHA-256 of every file of every variant, by path relative to the manifest."""
    sources = [variant.sources for variant in manifest.variants.values()]
    return {file: sha256 for each in sources for file, sha256 in each.fingerprints.items()}


def _restore_manifest(
    stored: StoredManifest, folder: Path, notify: Callable[[str], None]
) -> Manifest:
    """Load one manifest as it was when the sweep began.

    If the user's kernel has changed, this raises UserError. A built-in kernel can change with an
    upgrade of the runner, which the user cannot easily undo. For a changed built-in kernel, this
    loads the copy that is saved in the sweep's folder. So it does for a manifest that is gone.
    """
    path = Path(_expand_portable(stored.path))
    name = str(stored.data.get("name") or path.stem)
    saved = folder.absolute() / SOURCES / file_name(name)
    stored = replace(stored, data=relocated_fields(stored.data, folder))
    if not stored.path.startswith(_BUILT_IN):
        if _exists(found := relocated(path, folder)):
            try:
                return _load_if_unchanged(stored, found.resolve() if found != path else path)
            except _KernelChanged:
                raise
            except UserError as error:  # For example, a data file has been moved.
                raise UserError(
                    f"{error} To continue the sweep, put the kernel's files back as they were "
                    "when it began. Or start a new sweep."
                ) from None
        try:
            manifest = _saved_manifest(name, stored, saved)
        except UserError:
            raise UserError(
                f"The manifest {path} is gone, and the copy in the sweep's {SOURCES}/ folder is "
                "incomplete. If it has moved, run `resume` in the folder that holds it now."
            ) from None
        notify(f"The manifest {path} is gone. The sweep continues with its copy in {saved}.")
        return manifest
    with suppress(UserError):
        return _load_if_unchanged(stored, path)
    # An override such as `kernel.source=` can add the user's own files to a built-in kernel.
    for file, sha256 in stored.fingerprints.items():
        target = (path.parent / file).resolve()
        if not _is_shipped(target) and target.is_file() and file_sha256(target) != sha256:
            raise _KernelChanged([str(target)])
    manifest = _saved_manifest(name, stored, saved)
    notify(
        f"The built-in kernel {name} has changed since this sweep began. The sweep continues "
        f"with the version that it began with, from {saved}."
    )
    return manifest


def _saved_manifest(name: str, stored: StoredManifest, saved: Path) -> Manifest:
    """Load a kernel from `saved`, the sweep's copy of that kernel's files."""
    file = Path(stored.path).name
    problem = f"{saved} has no {file}."
    for path in sorted(saved.rglob(file)):
        try:
            return _load_if_unchanged(stored, path.resolve())
        except _KernelChanged as error:
            problem = f"These differ from what was measured: {', '.join(error.changes)}."
        except UserError as error:
            problem = str(error)
    raise UserError(
        f"The built-in kernel {name} has changed since this sweep began, and the sweep's own copy "
        f"of it is missing or damaged. {problem} Restore the sweep's {SOURCES}/ folder, or start "
        "a new sweep."
    )


class _KernelChanged(UserError):
    """A kernel's manifest or one of its files has changed since the sweep began."""

    def __init__(self, changes: list[str]) -> None:
        super().__init__(
            f"Changed since the sweep began: {', '.join(changes)}. Undo that (the sweep's "
            f"{SOURCES}/ folder has the originals), or start a new sweep."
        )
        self.changes = changes


def _load_if_unchanged(stored: StoredManifest, path: Path) -> Manifest:
    """Load the manifest at `path`.

    Raise `_KernelChanged` if it or its files differ from `stored`.
    """
    if fields := list(_differences(stored.declared, read_mapping(path))):
        raise _KernelChanged([f"{field} in {path}" for field in fields])
    manifest = parse_manifest(stored.data, path)
    before, now = stored.fingerprints, fingerprints(manifest)
    # File names are stored relative to the manifest. After the manifest has moved, a file that it
    # names by absolute path has a different relative name. Such a file is matched by its hash.
    gone = {before[name] for name in before.keys() - now.keys()}
    renamed = gone & {now[name] for name in now.keys() - before.keys()}
    changed = []
    for name in _differences(before, now):
        if (name in before and name in now) or (before | now)[name] not in renamed:
            changed.append(str((path.parent / name).resolve()))
    if changed:
        raise _KernelChanged(changed)
    return manifest


def _is_shipped(path: Path) -> bool:
    return path.is_relative_to(locations.CONF) or path.is_relative_to(locations.BUNDLE / "kernels")


def _differences(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    """Yield the dotted keys, such as `args.x.shape`, whose values differ between two mappings."""
    for key in dict.fromkeys([*old, *new]):
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            before, after = ({str(k): v for k, v in side.items()} for side in (before, after))
            yield from (f"{key}.{inner}" for inner in _differences(before, after))
        elif before != after or (key in old) != (key in new):
            yield key


def _portable(path: str) -> str:
    """Replace the installation's folder with `built-in:` in the path of a shipped file."""
    shipped = any(Path(path).is_relative_to(f) for f in (locations.CONF, locations.EXPERIMENTS))
    return f"{_BUILT_IN}{Path(path).relative_to(locations.BUNDLE)}" if shipped else path


def _expand_portable(path: str) -> str:
    """Replace a leading `built-in:` with the folder of the current installation."""
    shipped = path.startswith(_BUILT_IN)
    return str(locations.BUNDLE / path.removeprefix(_BUILT_IN)) if shipped else path


def candidates(old: Path, sweep: Path) -> Iterator[Path]:
    """Yield the existing paths to which `old` may have moved, the most likely first.

    For `/a/b/k.yaml`, this tries `a/b/k.yaml`, then `b/k.yaml`, then `k.yaml`. Each is tried under
    the folder `sweep` and its parents, nearest first, and then under the current folder.
    """
    # A folder with the sticky bit, such as /tmp, is skipped: another user could have put a file
    # with the same name there.
    parents = (path for path in sweep.resolve().parents if not path.stat().st_mode & stat.S_ISVTX)
    roots = dict.fromkeys([sweep.resolve(), *parents, Path.cwd()])
    for start in range(1, len(old.parts)):
        for root in roots:
            if _exists(path := root.joinpath(*old.parts[start:])):
                yield path


def relocated(old: Path, sweep: Path) -> Path:
    """Return the path to which `old` has moved, or `old` if it still exists or cannot be found."""
    return old if _exists(old) else next(candidates(old, sweep), old)


def relocated_text(text: str, sweep: Path) -> str:
    """Apply `relocated` to an absolute path or to `/path/file.py:function`. Keep any other text."""
    match = FUNCTION.fullmatch(text)
    file = match["file"] if match else text
    if "\n" in text or not (old := Path(file)).is_absolute():
        return text
    new = relocated(old, sweep)
    return text if new == old else f"{new}{text.removeprefix(file)}"


def relocated_fields(value: Any, sweep: Path) -> Any:
    """Apply `relocated_text` to every string in a manifest's data.

    An override such as `kernel.source=` can put an absolute path in any field.
    """
    if isinstance(value, dict):
        return {key: relocated_fields(inner, sweep) for key, inner in value.items()}
    if isinstance(value, list):
        return [relocated_fields(inner, sweep) for inner in value]
    return relocated_text(value, sweep) if isinstance(value, str) else value


def _exists(path: Path) -> bool:
    """Return whether `path` exists. Unlike `Path.exists`, this never raises PermissionError."""
    return os.access(path, os.F_OK)
