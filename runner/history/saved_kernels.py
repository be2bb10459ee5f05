"""Load a sweep's kernels from the copies in its sources/ folder, for `rerun`.

The copies keep their layout, so most relative paths in a manifest work as they are. An absolute
path, a link, and a data file that was too large to copy do not: each is replaced here. The files of
the loaded kernel are then checked against the hashes in sweep.json. So a rerun never measures an
edited file in place of a saved one.
"""

import itertools
import os
import re
import shlex
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePath
from typing import Any

from runner import locations, units
from runner.errors import UserError
from runner.history.catalog import START, Notify
from runner.history.causes import INCLUDE_OPTION
from runner.manifest.code.sources import Start, file_sha256
from runner.manifest.fields import FUNCTION
from runner.manifest.manifest import Manifest, parse_manifest
from runner.plan import stored
from runner.results.folder import SOURCES, SweepFolder, SweepInfo, file_name
from runner.sweep.folder import MAX_COPIED_BYTES, declares

_FILE_FIELDS = ("source", "init", "reference", "check", "call")


class SavedKernels:
    """All kernels of one earlier sweep. A `Request` asks this object for their manifests."""

    def __init__(
        self, folder: SweepFolder, sweep: SweepInfo, typed: Collection[str], notify: Notify
    ) -> None:
        """`typed` has the values of the `kernel.FIELD` overrides that were given to `rerun`."""
        self._folder, self._sweep = folder, sweep
        self._typed, self._notify = typed, cache(notify)
        self._kernels: dict[str, _SavedKernel] = {}

    def path(self, name: str) -> Path:
        if name not in self._kernels:
            if not (entries := self._sweep.stored_manifests(name)):
                raise UserError(
                    f"{self._folder.path} has no copy of the kernel {name}, because it planned no "
                    "point of it. Select the others with kernel=NAME."
                )
            self._kernels[name] = _SavedKernel(self._folder, name, entries, self._typed)
        return self._kernels[name].manifest

    def original(self, path: Path) -> Path:
        kernel = self._at(path)
        return kernel.original if kernel else path

    def parse(self, data: dict[str, Any], path: Path, start: Start) -> Manifest:
        if kernel := self._at(path):
            return kernel.parse(data, start, self._notify)
        self._notify(f"{path} is not a saved kernel, so it is measured as it is now.")
        return parse_manifest(data, path, start)

    def _at(self, path: Path) -> "_SavedKernel | None":
        return next((each for each in self._kernels.values() if each.manifest == path), None)


class _SavedKernel:
    """One kernel's copies. A file's *key* is its path from the manifest, as sweep.json has it."""

    def __init__(
        self, folder: SweepFolder, name: str, entries: list[dict[str, Any]], typed: Collection[str]
    ) -> None:
        self._folder, self._entries, self._typed = folder, entries, typed
        self._root = folder.path.resolve() / SOURCES / file_name(name)
        # If the sweep is itself a rerun, it read its manifest from an earlier sweep's copies.
        self._read_from = locations.BUNDLE / entries[0]["path"].removeprefix("built-in:")
        self._start: dict[str, Any] = entries[0]["data"].get(START, {})
        self.original = Path(self._start.get("original", self._read_from))
        self._hashes: dict[str, str] = {
            key: sha256 for entry in entries for key, sha256 in entry["fingerprints"].items()
        }
        self.manifest = self._find_manifest()
        for key, sha256 in self._hashes.items():
            if (copy := self._copy(key)) and file_sha256(copy) != sha256:
                raise UserError(
                    f"{copy} has been edited, so it is not what the sweep measured. Undo that. To "
                    f"measure the edited copy, run kernel={self.manifest} without `rerun`."
                )

    def parse(self, data: dict[str, Any], start: Start, notify: Notify) -> Manifest:
        data, began = self._redirected(data), self._start
        # Other overrides may need fewer files than the sweep did.
        is_same_request = not self._typed and set(start.param_values) == set(
            began["param_values"] if began else start.param_values
        )
        manifest = None
        if began:  # Headers and modules from the sweep's working folder were copied too.
            folder = Path(os.path.normpath(self.manifest.parent / began["folder"]))
            folder = folder if folder.is_relative_to(self._root) else self._root.parent
            manifest = parse_manifest(data, self.manifest, replace(start, folder=folder))
        if not manifest or self._unknown(manifest) or (is_same_request and self._lost(manifest)):
            manifest = parse_manifest(data, self.manifest, start)
        lost = self._lost(manifest)
        if lost and is_same_request:
            raise UserError(
                f"The sweep used {', '.join(lost)}, which the kernel cannot find among the copies "
                f"in {self._root}, nor unchanged in its first place. Restore it there."
            )
        for file in self._unknown(manifest):
            notify(f"{file} is not one of the sweep's saved files, so it is used as it is now.")
        noted = manifest.data[START] | {"original": str(self.original)}
        return replace(manifest, data=manifest.data | {START: noted})

    def _find_manifest(self) -> Path:
        """Return the manifest's copy. Without one, the original serves if it has not changed."""
        files = (path for path in self._root.rglob("*") if path.name == self.original.name)
        for path in (*sorted(files), stored.relocated(self._read_from, self._folder.path)):
            if path.is_file() and declares(path, self._entries[0]):
                return path.resolve()
        raise UserError(
            f"The copy of {self.original.name} in {self._root} is missing or has been edited, "
            "and the original has changed or is gone. Restore one of them."
        )

    def _copy(self, key: str) -> Path | None:
        path = Path(os.path.normpath(self.manifest.parent / key))
        return path if path.is_relative_to(self._root) and path.is_file() else None

    def _unknown(self, manifest: Manifest) -> list[Path]:
        """Return the manifest's files that the sweep did not use."""
        known, files = set(self._hashes.values()), stored.fingerprints(manifest).items()
        return [(manifest.path.parent / n).resolve() for n, sha256 in files if sha256 not in known]

    def _lost(self, manifest: Manifest) -> list[str]:
        """Return the keys of the files that the sweep used, and that `manifest` lacks."""
        found = set(stored.fingerprints(manifest).values())
        versions = (entry["fingerprints"].items() for entry in self._entries)
        return min(([k for k, sha256 in each if sha256 not in found] for each in versions), key=len)

    def _redirected(self, value: Any, field: str = "") -> Any:
        """Return the manifest's data, with each path leading to the file that the sweep used."""
        if isinstance(value, dict):
            # Below these fields, the keys are the user's own names and the values are not paths.
            opaque = ("params", "defines", "let", "structs", "reference", "tuned")
            items = () if field in opaque else value.items()
            return value | {key: self._redirected(inner, key) for key, inner in items}
        if field == "include_dirs" and isinstance(value, str | list):
            names = [value] if isinstance(value, str) else value
            return list(filter(None, (self._include_dir(str(name)) for name in names)))
        if isinstance(value, list):
            return [self._redirected(inner, field) for inner in value]
        if not isinstance(value, str) or (field, value) == ("init", "zeros"):
            return value
        if field == "options":
            return INCLUDE_OPTION.sub(self._include_option, value)
        if field in _FILE_FIELDS:
            name = match["file"] if (match := FUNCTION.fullmatch(value)) else value
            return self._file(name) + value.removeprefix(name)
        return value

    def _file(self, name: str) -> str:
        if (key := self._key(name, self._hashes)) is None:
            return str(self._today(name) or name)
        if self._copy(key):
            return name if os.path.normpath(name) == key else key
        original = self._today(self._read_from.parent / key) or self._today(name)
        is_typed = self._is_typed(name)
        if original and (is_typed or file_sha256(original) == self._hashes[key]):
            return str(original)
        raise UserError(
            f"The sweep has no copy of {name}, and "
            + (f"{original} has changed since" if original else "the original is gone")
            + f". Files over {units.memory(MAX_COPIED_BYTES)} are not copied. Restore it, or "
            "name the file to use with an override such as kernel.args.NAME.init=FILE"
        )

    def _include_option(self, match: re.Match[str]) -> str:
        name = match[2].strip("'\"")
        folder = self._include_dir(name)
        if folder == name:
            return match[0]
        return f"{match[1]}{shlex.quote(folder)}" if folder else ""

    def _include_dir(self, name: str) -> str:
        """Return the folder to search in place of `name`, or "" if the sweep used nothing there."""
        folders = {str(parent) for key in self._hashes for parent in PurePath(key).parents}
        key = self._key(name, folders)
        copy = Path(os.path.normpath(self.manifest.parent / key)) if key else None
        if key and copy and copy.is_relative_to(self._root) and copy.is_dir():
            return name if os.path.normpath(name) == key else key
        if key or self._is_typed(name) or not self.manifest.is_relative_to(self._root):
            return str(self._today(name, os.path.isdir) or "")
        return ""

    def _key(self, name: str, keys: Collection[str]) -> str | None:
        """Return the key of the file or folder that the manifest calls `name`, if it has one."""
        named = self.original.parent / name
        homes = (self.original.parent, self._read_from.parent)
        for path, home in itertools.product((named, os.path.realpath(named)), homes):
            if (key := str(os.path.relpath(path, home))) in keys:
                return key
        if self._is_typed(name) and name not in self._config_text():
            return None
        # A link is gone, or the project has moved. Then the end of the path identifies the file.
        overlaps = {key: _common_ending(name, key) for key in keys}
        longest = max(overlaps.values(), default=0)
        best = [key for key in keys if overlaps[key] == longest]
        return best[0] if longest and len(best) == 1 else None

    def _is_typed(self, name: str) -> bool:
        return any(PurePath(name).name in text for text in self._typed)

    def _config_text(self) -> str:
        return (self._folder.path / "config.yaml").read_text(encoding="utf-8", errors="replace")

    def _today(
        self, name: str | Path, exists: Callable[[Path], bool] = os.path.isfile
    ) -> Path | None:
        """Return where `name` is now, outside the copies. The project may have moved."""
        path = Path(os.path.normpath(self.original.parent / name))
        return next(filter(exists, _places(path, self._folder.path)), None)


def _places(path: Path, sweep: Path) -> Iterator[Path]:
    yield path
    yield from stored.candidates(path, sweep)


def _common_ending(first: str, second: str) -> int:
    """Count the last parts that two paths have in common."""
    pairs = zip(reversed(PurePath(first).parts), reversed(PurePath(second).parts), strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1] != "..", pairs))
