"""Read a manifest's Python without running it: what it imports, and which names it takes."""

import ast
import os
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.machinery import all_suffixes
from pathlib import Path

_RUN_TIME_IMPORTERS = ("import_module", "__import__", "run_path", "spec_from_file_location")


def is_installed(path: Path) -> bool:
    """Whether it is part of Python, of an installed package or of the runner, not the user's."""
    named = "site-packages" in path.parts or "dist-packages" in path.parts
    return named or any(map(path.is_relative_to, _installation()))


@cache
def _installation() -> list[Path]:
    runner = str(Path(__file__).parents[2])
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), runner]
    return [Path(folder).resolve() for folder in folders]


def with_neighbours(files: list[Path]) -> list[Path]:
    """The files, and the plain modules beside them that the Python ones import."""
    found = list(dict.fromkeys(files))
    for path in found:  # which grows
        for node in ast.walk(_parsed(path)):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
            beside = (path.parent / f"{name.replace('.', '/')}.py" for name in names)
            found += [module for module in beside if module.is_file() and module not in found]
    return found


def imported_files(script: Path, manifest_folder: Path, started_in: Path) -> list[Path]:
    """The user's files that `script` may import, directly or not, with the files of packages."""
    own = [script.parent, manifest_folder]
    python_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    shared = [started_in, *((started_in / entry).resolve() for entry in python_path)]
    shared = [folder for folder in shared if not is_installed(folder)]
    found = [script]
    for path in found:  # which grows
        tree = _parsed(path)
        own += _added_folders(tree, path, started_in)
        files = list(_named_files(tree, path))
        for name, level in _imports(tree):
            if level:
                files += _module_files(name, path.parents[min(level, len(path.parents)) - 1])
            elif name.partition(".")[0] not in sys.stdlib_module_names:
                files += _search(name, own) or _search(name, shared)
        new = (file for file in dict.fromkeys(map(Path.resolve, files)) if file not in found)
        found += [
            file for file in new if script.is_relative_to(file.parent) or not is_installed(file)
        ]
    return found[1:]


def taken_names(script: Path, function: str) -> set[str]:
    """Its parameters. If those do not tell, as with `**names`, all the file's words that might."""
    tree = _parsed(script)
    for node in reversed(tree.body):
        if isinstance(node, ast.FunctionDef) and node.name == function and not node.args.kwarg:
            return {argument.arg for argument in (*node.args.args, *node.args.kwonlyargs)}
    nodes = [node for path in with_neighbours([script]) for node in ast.walk(_parsed(path))]
    parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
    return parameters | {
        text for node in nodes if isinstance(node, ast.Module) for text in _strings(node)
    }


def _parsed(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes() if path.suffix == ".py" else b"")
    except (SyntaxError, ValueError):  # Loading it gives the better message.
        return ast.Module([], [])


def _strings(tree: ast.AST) -> list[str]:
    """The string constants that are short and plain enough to be a name or a path."""
    values = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    texts = (value for value in values if isinstance(value, str))
    return [text for text in texts if text.isprintable() and 0 < len(text.encode()) < 200]


def _run_time_imports(tree: ast.Module) -> Iterator[ast.Call]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_RUN_TIME_IMPORTERS):
            yield node


def _imports(tree: ast.Module) -> Iterator[tuple[str, int]]:
    """Dotted names, each with the number of its leading dots."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):  # What it takes from a package may be a module.
            prefix = f"{node.module}." if node.module else ""
            yield from ((prefix + alias.name, node.level) for alias in node.names)
    if any(_run_time_imports(tree)):
        names = (text for text in _strings(tree) if all(map(str.isidentifier, text.split("."))))
        yield from ((name, 0) for name in names)


def _named_files(tree: ast.Module, path: Path) -> Iterator[Path]:
    """For an import whose name is computed: the files named in `path`, and those beside it."""
    calls = list(_run_time_imports(tree))
    if any(not all(isinstance(arg, ast.Constant) for arg in call.args) for call in calls):
        yield from sorted(file for file in path.parent.glob("*.py") if file.is_file())
    named = (path.parent / text for text in _strings(tree) if calls and text.endswith(".py"))
    yield from filter(Path.is_file, named)


def _added_folders(tree: ast.Module, path: Path, started_in: Path) -> list[Path]:
    """The folders that a file which changes `sys.path` may mean, as in `parents[1] / "common"`."""
    attributes = (ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute))
    if not any(text in ("sys.path", "site.addsitedir") for text in attributes):
        return []
    bases, texts = [*path.parents[:4], started_in], _strings(tree)
    folders = [*bases, *(base / text for base in bases for text in texts)]
    folders = [folder for folder in folders if os.path.isdir(folder)]  # noqa: PTH112 (never raises)
    deeper = (folder / text for folder in folders for text in texts)
    return list(dict.fromkeys(map(Path.resolve, [*folders, *filter(os.path.isdir, deeper)])))


def _search(name: str, folders: Sequence[Path]) -> list[Path]:
    return [file for folder in dict.fromkeys(folders) for file in _module_files(name, folder)]


def _module_files(name: str, folder: Path) -> list[Path]:
    """The files that importing `a.b.c` from `folder` runs: each `__init__.py`, and the module."""
    files = []
    for part in name.split("."):
        if part == "*":
            files += sorted(folder.glob("*.py"))
        files += [folder / f"{part}{suffix}" for suffix in all_suffixes()]
        folder /= part
        files.append(folder / "__init__.py")
    return list(filter(os.path.isfile, files))
