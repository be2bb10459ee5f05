"""Call the Python that a manifest or an experiment names. Both are trusted like scripts."""

import functools
import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

from runner.errors import UserError, unknown
from runner.manifest.fields import FUNCTION


def call(target: str, folder: Path, offered: Mapping[str, Any]) -> Any:
    """Call `file.py:function` with those of `offered` that it asks for by name."""
    return bind(target, folder, offered)()


def bind(target: str, folder: Path, offered: Mapping[str, Any]) -> Callable[[], Any]:
    function, parameters = _load(target, folder)
    for parameter in parameters:
        required = (
            parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD
        )
        if required and parameter.name not in offered:
            raise UserError(f"{target}: {unknown('parameter', parameter.name, offered)}")
    return functools.partial(
        function, **{name: offered[name] for name in taken(target, folder, offered)}
    )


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
    theirs = [frame for frame in frames if Path(frame.filename) in _LOADED]
    where = f" ({Path(theirs[-1].filename).name}, line {theirs[-1].lineno})" if theirs else ""
    return UserError(f"{what} raised {type(error).__name__}{where}: {error}")


_LOADED: dict[Path, dict[str, Any]] = {}


@functools.cache
def _load(target: str, folder: Path) -> tuple[Callable[..., Any], list[inspect.Parameter]]:
    match = FUNCTION.fullmatch(target)
    if not match:
        raise UserError(f"'{target}' is not file.py:function.")
    path = (folder / match["file"]).resolve()
    if not _LOADED.get(path):
        _LOADED[path] = {}
        sys.path.append(str(path.parent))  # for its imports of neighbouring files
        try:
            _LOADED[path] = runpy.run_path(str(path), run_name=path.stem)
        except (Exception, SystemExit) as error:
            raise explain(f"Loading {path}", error) from None
    functions = {name: value for name, value in _LOADED[path].items() if callable(value)}
    if match["function"] not in functions:
        raise UserError(f"{path}: {unknown('function', match['function'], functions)}")
    function = functions[match["function"]]
    return function, list(inspect.signature(function).parameters.values())


@functools.cache
def _compile(expression: str) -> CodeType:
    return compile(expression.strip(), "<reference>", "eval")
