"""Analyse a manifest's Python scripts without running them.

This finds the files that a script imports, so that they can be hashed and saved with the sweep. It
also finds the parameter names of a script's functions.
"""

import ast
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from importlib import metadata
from importlib.machinery import all_suffixes
from pathlib import Path
from typing import TypeVar

Node = TypeVar("Node", bound=ast.AST)

_RUN_TIME_IMPORTERS = ("import_module", "__import__", "run_path", "spec_from_file_location")


def is_installed(path: Path) -> bool:
    """Return whether `path` belongs to Python, an installed package or the runner itself.

    Any other file is treated as the user's code.
    """
    named = "site-packages" in path.parts or "dist-packages" in path.parts
    return named or any(map(path.is_relative_to, _installation()))


@cache
def _installation() -> list[Path]:
    runner = str(Path(__file__).parents[2])
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), runner]
    return [Path(folder).resolve() for folder in folders]


@cache
def _installed_names(folder: Path) -> set[str]:
    """Return the names, such as `numpy`, of the packages that pip has installed in `folder`.

    `pip install --target` can install into any folder. It lists its files in a file named RECORD.
    """
    records = (one.read_text("RECORD") or "" for one in metadata.distributions(path=[str(folder)]))
    return {re.split("[/.,]", line)[0] for record in records for line in record.splitlines()}


def with_neighbours(files: list[Path]) -> list[Path]:
    """Return `files`, plus the `.py` modules that they import from their own folders.

    Release 0.1.0 found imports only in this way. `imported_files` finds more.
    """
    found = list(dict.fromkeys(files))
    for path in found:  # The loop also visits the files that it appends to `found`.
        for node in _nodes(_parsed(path), ast.Import, ast.ImportFrom):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
            beside = (path.parent / f"{name.replace('.', '/')}.py" for name in names)
            found += [module for module in beside if module.is_file() and module not in found]
    return found


def imported_files(script: Path, manifest_folder: Path, started_in: Path) -> list[Path]:
    """Return the user's files that `script` may import, directly or through other modules.

    A module is first looked for near the script and the manifest. If it is not there, it is looked
    for in `started_in`, the folder in which the sweep was started, and on PYTHONPATH. A package
    that pip installed in one of those is a library, and not the user's code.
    """
    near = [script.parent, manifest_folder]
    python_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    shared = [started_in, *((started_in / entry).resolve() for entry in python_path)]
    shared = [folder for folder in shared if not is_installed(folder)]
    found = [script]
    for path in found:  # The loop also visits the files that it appends to `found`.
        tree = _parsed(path)
        near += _added_folders(tree, path, started_in)
        files = list(_named_files(tree, path))
        for name, level in _imports(tree):
            if level:
                files += _module_files(name, path.parents[min(level, len(path.parents)) - 1])
            elif (package := name.partition(".")[0]) not in sys.stdlib_module_names:
                own = [folder for folder in shared if package not in _installed_names(folder)]
                files += _search(name, near) or _search(name, own)
        new = (file for file in dict.fromkeys(map(Path.resolve, files)) if file not in found)
        for file in new:
            if script.is_relative_to(file.parent) or not is_installed(file):
                found.append(file)
    return found[1:]


def taken_names(script: Path, function: str) -> set[str]:
    """Return the parameter names of `function` in `script`.

    The names are unknown if the function takes `**kwargs` or is not defined at the script's top
    level. Then this returns every name that could be one: all the parameter names and short strings
    in the script and in the modules that it imports from its folder.
    """
    tree = _parsed(script)
    for node in reversed(tree.body):
        if isinstance(node, ast.FunctionDef) and node.name == function and not node.args.kwarg:
            return {argument.arg for argument in (*node.args.args, *node.args.kwonlyargs)}
    trees = [_parsed(path) for path in with_neighbours([script])]
    parameters = {node.arg for one in trees for node in _nodes(one, ast.arg)}
    return parameters.union(*map(_strings, trees))


def _parsed(path: Path) -> ast.Module:
    return _parse(path.read_bytes() if path.suffix == ".py" else b"")


@lru_cache(maxsize=64)  # The variants of a manifest share most of their scripts.
def _parse(content: bytes) -> ast.Module:
    try:
        return ast.parse(content)
    # The error is reported later, with a better message, when the script is run.
    except (SyntaxError, ValueError):
        return ast.Module([], [])


@lru_cache(maxsize=512)
def _nodes(tree: ast.AST, *kinds: type[Node]) -> list[Node]:
    """Return the nodes of these kinds in `tree`. The caller must not change the list."""
    return [node for node in ast.walk(tree) if isinstance(node, kinds)]


def _strings(tree: ast.AST) -> list[str]:
    """Return the string constants in `tree` that could be a name or a path."""
    values = (node.value for node in _nodes(tree, ast.Constant))
    texts = (value for value in values if isinstance(value, str))
    return [text for text in texts if text.isprintable() and 0 < len(text.encode()) < 200]


def _run_time_imports(tree: ast.Module) -> Iterator[ast.Call]:
    """Yield the calls that import a module at run time, such as `importlib.import_module(...)`."""
    for node in _nodes(tree, ast.Call):
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if name.endswith(_RUN_TIME_IMPORTERS):
            yield node


def _imports(tree: ast.Module) -> Iterator[tuple[str, int]]:
    """Yield each dotted name that `tree` may import, with its number of leading dots."""
    for node in _nodes(tree, ast.Import, ast.ImportFrom):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0) for alias in node.names)
        # In `from a import b`, `b` may be a module, so `a.b` is yielded.
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            yield from ((prefix + alias.name, node.level) for alias in node.names)
    if any(_run_time_imports(tree)):
        names = (text for text in _strings(tree) if all(map(str.isidentifier, text.split("."))))
        yield from ((name, 0) for name in names)


def _named_files(tree: ast.Module, path: Path) -> Iterator[Path]:
    """Yield the `.py` files that the run-time imports of the script at `path` may load.

    These are the files that its strings name. If an import's argument is computed, every `.py` file
    in the script's folder is yielded too.
    """
    calls = list(_run_time_imports(tree))
    if any(not all(isinstance(arg, ast.Constant) for arg in call.args) for call in calls):
        yield from sorted(file for file in path.parent.glob("*.py") if file.is_file())
    named = (path.parent / text for text in _strings(tree) if calls and text.endswith(".py"))
    yield from filter(Path.is_file, named)


def _added_folders(tree: ast.Module, path: Path, started_in: Path) -> list[Path]:
    """Guess which folders the script at `path` adds to `sys.path`.

    The guesses join the script's parent folders with its string constants. That finds the folder in
    `sys.path.insert(0, str(Path(__file__).parents[1] / "lib"))`.
    """
    attributes = {(getattr(one.value, "id", ""), one.attr) for one in _nodes(tree, ast.Attribute)}
    if attributes.isdisjoint([("sys", "path"), ("site", "addsitedir")]):
        return []
    bases, texts = [*path.parents[:4], started_in], _strings(tree)
    folders = [*bases, *(base / text for base in bases for text in texts)]
    folders = [folder for folder in folders if os.path.isdir(folder)]  # noqa: PTH112 (never raises)
    deeper = (folder / text for folder in folders for text in texts)
    return list(dict.fromkeys(map(Path.resolve, [*folders, *filter(os.path.isdir, deeper)])))


def _search(name: str, folders: Sequence[Path]) -> list[Path]:
    return [file for folder in dict.fromkeys(folders) for file in _module_files(name, folder)]


def _module_files(name: str, folder: Path) -> list[Path]:
    """Return the files in `folder` that `import a.b.c` runs: each `__init__.py`, and the module."""
    files = []
    for part in name.split("."):
        if part == "*":
            files += sorted(folder.glob("*.py"))
        files += [folder / f"{part}{suffix}" for suffix in all_suffixes()]
        folder /= part
        files.append(folder / "__init__.py")
    return list(filter(os.path.isfile, files))
