"""Keep the Python modules of different manifests apart, although they run in one process.

Python caches one module for each name. If two manifests each had a `utils.py`, both would get the
one that was imported first. A `ModuleScope` prevents that: it puts one manifest's modules and
folders into `sys.modules` and `sys.path`, and removes them when another scope becomes active.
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
    """The imported modules and the search path for one manifest's scripts in one folder.

    The module `scripts` creates the scopes and keeps them for the life of the process. Only one
    scope is active at a time. The active scope is also an import finder in `sys.meta_path`.
    """

    _entered: ClassVar["ModuleScope | None"] = None

    def __init__(self, folders: Sequence[Path]) -> None:
        """Modules are looked for in `folders`, in the order given."""
        self._folders = [str(folder) for folder in dict.fromkeys(folders)]
        # The scripts have put these entries at the front of `sys.path`.
        self._inserted: list[str] = []
        self._appended = list(self._folders)
        self._modules: dict[str, ModuleType] = {}
        self._outer_modules: set[str] = set()

    def run(self, function: Callable[[], T]) -> T:
        """Call `function` with this scope active.

        The scope stays active afterwards, so that repeated calls do not pay for switching scopes.
        That matters when the calls are timed.
        """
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
        """Find a top-level module in this scope's folders. Python's import system calls this.

        A module beside the script has priority over one in the current folder or on PYTHONPATH. An
        installed package has higher priority, and so does a folder that the script has put at the
        front of `sys.path`.
        """
        if path is not None or not PathFinder.find_spec(name, self._folders):
            return None
        usual = PathFinder.find_spec(name)
        if usual and any(is_installed(place) for place in _locations(usual)):
            return None
        for folder in (*self._inserted, *self._folders):
            spec = PathFinder.find_spec(name, [folder])
            if spec and spec.origin:
                return spec
            # This is a namespace package, which has no __init__.py.
            if spec and any(Path(folder, name).rglob("*.py")):
                others = (usual.submodule_search_locations if usual else None) or ()
                spec.submodule_search_locations = [str(Path(folder, name)), *others]
                return spec
        return None

    def _note_additions(self, before: list[str]) -> None:
        """Record what a script added to `sys.path`, so that entering the scope adds it again."""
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
        """Take this scope's modules and folders out of `sys.modules` and `sys.path`."""
        added: dict[str, dict[str, ModuleType]] = {}
        for name in sys.modules.keys() - self._outer_modules:
            added.setdefault(name.partition(".")[0], {})[name] = sys.modules[name]
        self._modules = {}
        for top, package in added.items():
            if top in package and _is_user_module(package[top]) and not _has_extension(package):
                self._modules |= {name: sys.modules.pop(name) for name in package}
        sys.meta_path.remove(self)
        entries = _without(sys.path, self._inserted)
        sys.path[:] = _without(entries[::-1], self._appended)[::-1]


def _without(entries: list[str], unwanted: list[str]) -> list[str]:
    """Remove only the first occurrence of each unwanted entry.

    A folder can be on `sys.path` twice: once from a scope, and once from before the scope began.
    """
    kept = list(entries)
    for entry in unwanted:
        if entry in kept:
            kept.remove(entry)
    return kept


def _locations(spec: ModuleSpec) -> list[Path]:
    places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
    return [Path(place).resolve() for place in places if place]


def _is_user_module(module: ModuleType) -> bool:
    spec = getattr(module, "__spec__", None)
    return spec is not None and not all(map(is_installed, _locations(spec)))


def _has_extension(package: dict[str, ModuleType]) -> bool:
    """Return whether a package contains a compiled extension module.

    Many extension modules cannot be imported twice, so all scopes share such a package.
    """
    origins = (getattr(getattr(one, "__spec__", None), "origin", "") for one in package.values())
    compiled = [str(origin).endswith(tuple(EXTENSION_SUFFIXES)) for origin in origins]
    return len(compiled) > 1 and any(compiled)
