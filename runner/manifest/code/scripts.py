"""Call the Python that a manifest or an experiment names. Both are trusted like scripts."""

import functools
import inspect
import runpy
import traceback
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

from runner.errors import UserError, unknown
from runner.manifest.code.imports import is_installed
from runner.manifest.code.modules import ModuleScope
from runner.manifest.fields import FUNCTION

_LOADED: set[Path] = set()  # the scripts, for `explain`
_STARTED_IN: dict[Path, Path | None] = {}  # by a manifest's folder


def set_start_folder(folder: Path, started_in: Path | None) -> None:
    """The scripts of the manifest in `folder` can import from where their sweep was started."""
    _STARTED_IN[folder] = started_in


def call(target: str, folder: Path, offered: Mapping[str, Any]) -> Any:
    """Call `file.py:function` with those of `offered` that it asks for by name."""
    return bind(target, folder, offered)()


def bind(target: str, folder: Path, offered: Mapping[str, Any]) -> Callable[[], Any]:
    function, parameters, scope = _load(target, folder)
    for parameter in parameters:
        required = (
            parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD
        )
        if required and parameter.name not in offered:
            raise UserError(f"{target}: {unknown('parameter', parameter.name, offered)}")
    arguments = {name: offered[name] for name in taken(target, folder, offered)}
    # A function may import as it runs.
    return functools.partial(scope.run, functools.partial(function, **arguments))


def taken(target: str, folder: Path, names: Collection[str]) -> list[str]:
    """Those of `names` that the function asks for."""
    parameters = _load(target, folder)[1]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return list(names)
    return [parameter.name for parameter in parameters if parameter.name in names]


def bind_expression(expression: str, offered: Mapping[str, Any]) -> Callable[[], Any]:
    return functools.partial(eval, _compile(expression), {"np": np, **offered})


def explain(what: str, error: BaseException) -> UserError:
    """The error that a user's code raised, with the last line of theirs that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if _is_theirs(Path(frame.filename))]
    where = f" ({Path(theirs[-1].filename).name}, line {theirs[-1].lineno})" if theirs else ""
    return UserError(f"{what} raised {type(error).__name__}{where}: {error}")


def _is_theirs(file: Path) -> bool:
    beside = any(file.is_relative_to(script.parent) for script in _LOADED)
    return file in _LOADED or (beside and not is_installed(file))


@functools.cache
def _scope(script_folder: Path, folder: Path) -> ModuleScope:
    started_in = _STARTED_IN.get(folder)
    return ModuleScope([script_folder, folder.resolve(), *([started_in] if started_in else [])])


@functools.cache
def _run_script(path: Path, scope: ModuleScope) -> dict[str, Any]:
    _LOADED.add(path)
    try:
        return scope.run(lambda: runpy.run_path(str(path), run_name=path.stem))
    except (Exception, SystemExit) as error:
        raise explain(f"Loading {path}", error) from None


@functools.cache
def _load(
    target: str, folder: Path
) -> tuple[Callable[..., Any], list[inspect.Parameter], ModuleScope]:
    match = FUNCTION.fullmatch(target)
    if not match:
        raise UserError(f"'{target}' is not file.py:function.")
    path = (folder / match["file"]).resolve()
    scope = _scope(path.parent, folder)
    functions = {name: value for name, value in _run_script(path, scope).items() if callable(value)}
    if match["function"] not in functions:
        raise UserError(f"{path}: {unknown('function', match['function'], functions)}")
    function = functions[match["function"]]
    return function, list(inspect.signature(function).parameters.values()), scope


@functools.cache
def _compile(expression: str) -> CodeType:
    return compile(expression.strip(), "<reference>", "eval")
