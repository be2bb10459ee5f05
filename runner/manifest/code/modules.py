"""Give the Python of each manifest its own modules, although all run in one process.

Python keeps one module for each name, so two manifests that each have a `utils.py` would share the
first. A scope holds the user's modules and the search path of one folder of scripts. It puts them
in place while its scripts run, and takes them out when another scope is entered.
"""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import ClassVar, TypeVar

from runner.manifest.code.imports import is_installed

T = TypeVar("T")


class ModuleScope:
    """The imports of one manifest's scripts in one folder. `scripts` keeps one for each."""

    _entered: ClassVar["ModuleScope | None"] = None

    def __init__(self, folders: Sequence[Path]) -> None:
        """`folders` hold the scripts' own modules, and are searched in this order."""
        self._folders = [str(folder) for folder in dict.fromkeys(folders)]
        self._inserted: list[str] = []  # into `sys.path`, by the scripts themselves
        self._appended = list(self._folders)
        self._modules: dict[str, ModuleType] = {}
        self._outer_modules: set[str] = set()

    def run(self, function: Callable[[], T]) -> T:
        """The scope stays entered afterwards, so that a timed call pays nothing for it."""
        if ModuleScope._entered is not self:
            self._enter()
        before = sys.path.copy()
        try:
            return function()
        finally:
            if sys.path != before:
                self._note_additions(before)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """A script's neighbour wins over a module in the current folder or on PYTHONPATH.

        It does not win over an installed package, or over a folder that the script has put first.
        """
        if path is not None or not PathFinder.find_spec(name, self._folders):
            return None
        usual = PathFinder.find_spec(name)
        if usual and any(is_installed(place) for place in _places(usual)):
            return None
        for folder in (*self._inserted, *self._folders):
            spec = PathFinder.find_spec(name, [folder])
            if spec and spec.origin:
                return spec
            if spec and any(Path(folder, name).rglob("*.py")):  # a package with no __init__.py
                others = (usual.submodule_search_locations if usual else None) or ()
                spec.submodule_search_locations = [str(Path(folder, name)), *others]
                return spec
        return None

    def _note_additions(self, before: list[str]) -> None:
        added = list((Counter(sys.path) - Counter(before)).elements())
        for entry in added:
            if entry in sys.path[-len(added) :]:
                self._appended.append(entry)
            else:
                self._inserted.append(entry)
        self._inserted.sort(key=lambda entry: sys.path.index(entry) if entry in sys.path else 0)

    def _enter(self) -> None:
        if ModuleScope._entered:
            ModuleScope._entered._leave()
        ModuleScope._entered = self
        self._outer_modules = set(sys.modules)
        sys.path[:] = [*self._inserted, *sys.path, *self._appended]
        sys.modules.update(self._modules)
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def _leave(self) -> None:
        added: dict[str, dict[str, ModuleType]] = {}
        for name in sys.modules.keys() - self._outer_modules:
            added.setdefault(name.partition(".")[0], {})[name] = sys.modules[name]
        self._modules = {}
        for top, package in added.items():
            if top in package and _is_users_own(package[top]) and not _has_extension(package):
                self._modules |= {name: sys.modules.pop(name) for name in package}
        sys.meta_path.remove(self)
        entries = _without(sys.path, self._inserted)
        sys.path[:] = _without(entries[::-1], self._appended)[::-1]


def _without(entries: list[str], unwanted: list[str]) -> list[str]:
    """Only the first occurrence of each goes: a folder may have been on the path before."""
    kept = list(entries)
    for entry in unwanted:
        if entry in kept:
            kept.remove(entry)
    return kept


def _places(spec: ModuleSpec) -> list[Path]:
    places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
    return [Path(place).resolve() for place in places if place]


def _is_users_own(module: ModuleType) -> bool:
    spec = getattr(module, "__spec__", None)
    return spec is not None and not all(map(is_installed, _places(spec)))


def _has_extension(package: dict[str, ModuleType]) -> bool:
    """Compiled modules often cannot be imported twice, so a library that has some stays shared."""
    origins = (getattr(getattr(one, "__spec__", None), "origin", "") for one in package.values())
    compiled = [str(origin).endswith(tuple(EXTENSION_SUFFIXES)) for origin in origins]
    return len(compiled) > 1 and any(compiled)
