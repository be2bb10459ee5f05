"""Call a function that was passed to `runner.run`, from the pickle in the sweep's folder.

`runner.api.functions` writes a script for each such function, and that script imports this module.
Those scripts are in users' sweep folders, so keep the public names and their arguments.

Only a worker runs the script. Code that merely reads a folder never loads the pickle.
"""

import inspect
import pickle
import sys
import traceback
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from types import CodeType
from typing import Any

from runner.errors import UserError
from runner.manifest.code.imports import is_installed

SUFFIX = ".cloudpickle"
NOTEBOOK_CELL = "<notebook cell>"  # This stands for the file name of code from a notebook.
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# A script gives this default to each optional parameter, so that the function's own one applies.
OMITTED: Any = object()


def named_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return the parameters to which the runner may pass a value.

    A keyword that a `functools.partial` has bound is left out. Otherwise a dim or a param of the
    same name would replace the value that the user chose.
    """
    bound = function.keywords if isinstance(function, partial) else {}
    parameters = inspect.signature(function).parameters.values()
    return [p for p in parameters if p.kind is not p.VAR_POSITIONAL and p.name not in bound]


def place_text(file: str, line: int | None) -> str:
    """Name a line of the user's code, as in `bench.py, line 12`."""
    if file == NOTEBOOK_CELL:
        return f"line {line} of its notebook cell"
    return f"{Path(file).name}, line {line}"


def code_in_file(file: str, constructor: type[CodeType], arguments: tuple[Any, ...]) -> CodeType:
    """Rebuild a pickled code object with the name of its file. The pickles call this function."""
    return constructor(*arguments).replace(co_filename=file)


class SavedFunction:
    """A pickled `reference`, `check`, `init` or `call`, which is loaded at its first call.

    A `reference` can also be a dict, with a function or an array for each output.
    """

    def __init__(
        self, script: str, field: str, name: str, python: str, output: str | None = None
    ) -> None:
        """`output` names the kernel's only output, for a reference that returns a bare array."""
        self._file = Path(script).with_suffix(SUFFIX)
        self._field, self._title = field, f"The {field} {name}"
        self._python, self._output = python, output

    def __call__(self, values: Mapping[str, Any], /, **further: Any) -> Any:
        given = {name: value for name, value in values.items() if value is not OMITTED} | further
        saved = self._saved
        try:
            if isinstance(saved, dict):
                return {name: one(given) if callable(one) else one for name, one in saved.items()}
            returned = saved(given)
        except (Exception, SystemExit) as error:
            is_verdict = isinstance(error, AssertionError) and self._field == "check"
            if is_verdict or isinstance(error, MemoryError):
                raise
            raise self._explained(error) from error
        is_bare = self._output and returned is not None and not isinstance(returned, dict)
        return {self._output: returned} if is_bare else returned

    @cached_property
    def _saved(self) -> Any:
        if self._python != PYTHON:  # The byte code of another version could crash the interpreter.
            raise UserError(
                f"{self._title} was saved by Python {self._python}, and this is Python {PYTHON}. "
                f"Use Python {self._python}, or call runner.run again."
            )
        try:
            loaded = pickle.loads(self._file.read_bytes())
        except Exception as error:
            raise UserError(
                f"{self._title} cannot be loaded from {self._file}: {type(error).__name__}: "
                f"{error}. It needs the packages that were installed when it was saved."
            ) from None
        if isinstance(loaded, dict):
            return {name: _by_name(one) if callable(one) else one for name, one in loaded.items()}
        return _by_name(loaded)

    def _explained(self, error: BaseException) -> UserError:
        """Name the innermost line of the user's own code in the error's traceback."""
        frames = reversed(traceback.extract_tb(error.__traceback__))
        frame = next((frame for frame in frames if _is_own(frame.filename)), None)
        where = f" in {frame.name} ({place_text(frame.filename, frame.lineno)})" if frame else ""
        return UserError(f"{self._title} raised {type(error).__name__}{where}: {error}")


def _is_own(file: str) -> bool:
    """Whether a traceback's file is the user's. Compiled modules give relative `.pyx` paths."""
    if Path(file).is_absolute():
        return not is_installed(Path(file))
    return file.startswith("<") and not file.startswith("<frozen")


def _by_name(function: Callable[..., Any]) -> Callable[[Mapping[str, Any]], Any]:
    """Return a callable that passes to `function` those of the given values that it takes."""
    parameters = named_parameters(function)
    positional = [p for p in parameters if p.kind is p.POSITIONAL_ONLY]
    keywords = {p.name for p in parameters} - {p.name for p in positional}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    withheld = {p.name for p in positional}.union(getattr(function, "keywords", ()))

    def call(given: Mapping[str, Any]) -> Any:
        names = given.keys() - withheld if takes_any else given.keys() & keywords
        first = (given.get(p.name, p.default) for p in positional)
        return function(*first, **{name: given[name] for name in names})

    return call
