"""Load and call the user's Python: the `file.py:function` targets and reference expressions.

Manifests and experiments are trusted like scripts, so this code runs without a sandbox.
"""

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

_LoadedFunction = tuple[Callable[..., Any], list[inspect.Parameter], ModuleScope]

_LOADED: set[Path] = set()  # `explain` uses these paths to find the user's lines in a traceback.
# This maps a manifest's folder to the folder in which its sweep was started.
_STARTED_IN: dict[Path, Path | None] = {}


def is_function(init: object) -> bool:
    """Whether an argument's `init` names a Python function, as `file.py:function`."""
    return isinstance(init, str) and bool(FUNCTION.fullmatch(init))


def set_start_folder(folder: Path, started_in: Path | None) -> None:
    """Let the scripts of the manifest in `folder` also import modules from `started_in`."""
    _STARTED_IN[folder] = started_in


def call(target: str, folder: Path, offered: Mapping[str, Any]) -> Any:
    """Call `target`, a `file.py:function` relative to `folder`, and return its result.

    The function gets those values of `offered` whose names match its parameters.
    """
    return bind(target, folder, offered)()


def bind(target: str, folder: Path, offered: Mapping[str, Any]) -> Callable[[], Any]:
    """Return a callable with no arguments that does what `call` does with these arguments."""
    function, parameters, scope = _load(target, folder)
    for parameter in parameters:
        required = parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
        if required and parameter.name not in offered:
            raise UserError(f"{target}: {unknown('parameter', parameter.name, offered)}")
    arguments = {name: offered[name] for name in accepted_names(target, folder, offered)}
    # The function runs inside its scope, because it may import modules when it is called.
    return functools.partial(scope.run, functools.partial(function, **arguments))


def forget_loaded() -> None:
    """Make every script run again at its next use, so that its global variables start afresh."""
    _load.cache_clear()
    _run_script.cache_clear()


def accepted_names(target: str, folder: Path, names: Collection[str]) -> list[str]:
    """Return those of `names` that the function `target` accepts as parameters."""
    parameters = _load(target, folder)[1]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return list(names)
    return [parameter.name for parameter in parameters if parameter.name in names]


def bind_expression(expression: str, offered: Mapping[str, Any]) -> Callable[[], Any]:
    """Return a callable that evaluates a NumPy expression with the names in `offered`."""
    return functools.partial(eval, _compile(expression), {"np": np, **offered})


def explain(what: str, error: BaseException) -> UserError:
    """Turn an exception from the user's code into a UserError.

    The message gives the file and line of the innermost traceback frame that is in the user's code.
    """
    frames = traceback.extract_tb(error.__traceback__)
    last = next((frame for frame in reversed(frames) if _is_user_file(Path(frame.filename))), None)
    where = f" ({Path(last.filename).name}, line {last.lineno})" if last else ""
    return UserError(f"{what} raised {type(error).__name__}{where}: {error}")


def _is_user_file(file: Path) -> bool:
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
        raise explain(f"Loading {path}", error) from error


@functools.cache
def _load(target: str, folder: Path) -> _LoadedFunction:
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
