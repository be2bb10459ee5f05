"""Call the Python that a manifest or an experiment names. Both are trusted like scripts."""

import functools
import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Mapping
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
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return functools.partial(function, **offered)
    for parameter in parameters:
        if parameter.name not in offered and parameter.default is parameter.empty:
            raise UserError(f"{target}: {unknown('parameter', parameter.name, offered)}")
    wanted = {p.name: offered[p.name] for p in parameters if p.name in offered}
    return functools.partial(function, **wanted)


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
        except Exception as error:
            raise explain(f"Loading {path}", error) from None
    functions = {name: value for name, value in _LOADED[path].items() if callable(value)}
    if match["function"] not in functions:
        raise UserError(f"{path}: {unknown('function', match['function'], functions)}")
    function = functions[match["function"]]
    return function, list(inspect.signature(function).parameters.values())


@functools.cache
def _compile(expression: str) -> CodeType:
    return compile(expression.strip(), "<reference>", "eval")
