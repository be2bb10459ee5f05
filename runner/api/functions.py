"""Save a Python function in a sweep's folder, so that a manifest can name it as `file.py:function`.

Two files are written. The pickle holds the function, with the variables and the helper functions
that it uses. The script shows their source text, declares the function's parameters, and loads the
pickle when it is called. So the rest of the runner treats it like any script of a manifest.
"""

import hashlib
import inspect
import io
import keyword
import re
import sys
import textwrap
import tokenize
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from runner.errors import UserError
from runner.manifest.code import saved_function
from runner.manifest.code.imports import is_installed
from runner.manifest.code.saved_function import NOTEBOOK_CELL, named_parameters, place_text

_IN_NOTEBOOK = re.compile(r"^<ipython-input-|[/\\]ipykernel_\d+[/\\]")
# The script has no `import runner`. The search for a script's own modules would follow that into
# any checkout of the runner in the current folder, and save its files with the sweep.
_SCRIPT = '''\
"""A function that was passed to runner.run. Editing this file does not change the function.

What runs is in the {suffix} file of the same name, whose SHA-256 is
{sha256}.
"""

{source}

import pkgutil

_saved = pkgutil.resolve_name("{module}")
_FUNCTION = _saved.SavedFunction({arguments})
{names}

def {name}({signature}):
    return _FUNCTION({values})
'''


def save_function(saved: Any, key: str, folder: Path, output: str | None = None) -> str:
    """Write `saved` into `folder`, and return the `file.py:function` that calls it.

    `saved` is a callable, or a dict with a callable or an array for each output. `key` is its place
    in the manifest, such as `args.x.init`. `output` is as in `SavedFunction`.
    """
    field = key.rpartition(".")[2]
    functions = [f for f in (saved.values() if isinstance(saved, dict) else [saved]) if callable(f)]
    parameters = [parameter for one in functions for parameter in _parameters(one, key)]
    shown = ", ".join(dict.fromkeys(map(_name_of, functions))) or "array"
    name = shown if shown.isidentifier() and not keyword.iskeyword(shown) else field
    name = name if name.isascii() and not name.startswith("_") else field
    pickler = _Pickler()
    content = pickler.dumps(saved, f"{key}: {shown}")
    signature, values = _signature(parameters)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    script = _SCRIPT.format(
        module=saved_function.__name__,
        suffix=saved_function.SUFFIX,
        sha256=hashlib.sha256(content).hexdigest(),
        source="\n\n".join(pickler.sources) or f"# {shown} has no source text of its own.",
        arguments=f"__file__, {field!r}, {shown!r}, {saved_function.PYTHON!r}, {output!r}",
        # `tune` looks for a param's name in the script of a function that takes any keyword.
        names=f"_MAY_READ = {sorted(pickler.names)!r}\n" if takes_any else "",
        name=name,
        signature=signature,
        values=values,
    )
    path = unused_path(folder, f"{field}_{name}".removesuffix(f"_{field}"), ".py")
    path.write_text(script, encoding="utf-8", errors="replace")
    path.with_suffix(saved_function.SUFFIX).write_bytes(content)
    return f"{path.name}:{name}"


def unused_path(folder: Path, stem: str, suffix: str) -> Path:
    """Return `folder/stem.suffix`, with a number added to the stem if that file exists."""
    path, number = folder / f"{stem}{suffix}", 1
    while path.exists():
        number += 1
        path = folder / f"{stem}_{number}{suffix}"
    return path


def _name_of(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def _parameters(function: Any, key: str) -> list[inspect.Parameter]:
    try:
        return named_parameters(function)
    except (TypeError, ValueError):
        name = _name_of(function)
        raise UserError(
            f"{key}: arguments are passed by name, and {name} does not say what its parameters "
            f"are called. Wrap it, as in `lambda x: {name}(x)`."
        ) from None


def _signature(parameters: list[inspect.Parameter]) -> tuple[str, str]:
    """Return the parameter list of the script's function, and the arguments that it passes on."""
    named = [p for p in parameters if p.kind is not p.VAR_KEYWORD]
    required = {p.name for p in named if p.default is p.empty}
    names = list(dict.fromkeys(p.name for p in named))
    declared = [name if name in required else f"{name}=_saved.OMITTED" for name in names]
    further = ["**_further"] if len(named) < len(parameters) else []
    values = "{" + ", ".join(f"{name!r}: {name}" for name in names) + "}"
    return ", ".join([*(["*"] if names else []), *declared, *further]), ", ".join(
        [values, *further]
    )


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles one function, and collects the source text of all the user's code that it meets."""

    def __init__(self) -> None:
        self._buffer = io.BytesIO()
        super().__init__(self._buffer)
        self.sources: dict[str, None] = {}  # The keys are the texts, as comments, in their order.
        self.names: set[str] = set()  # The parameter names and the identifier strings in that code.

    def dumps(self, saved: Any, what: str) -> bytes:
        try:
            with _own_modules_by_value():
                self.dump(saved)
        except Exception as error:  # Any object's own __reduce__ can raise any error.
            raise UserError(
                f"{what} cannot be saved with the sweep: {error}. It runs in another process, so "
                "each variable that it uses from outside must be picklable. Create such an object "
                "inside the function."
            ) from None
        return self._buffer.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            texts = (*value.co_varnames, *value.co_consts)
            self.names.update(t for t in texts if isinstance(t, str) and t.isidentifier())
            # cloudpickle drops the file's name, which an error message needs.
            constructor, arguments = self.dispatch_table[CodeType](value)
            return saved_function.code_in_file, (_file_of(value), constructor, arguments)
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType) and reduced is not NotImplemented:
            self._note_source(value.__code__)
        return reduced

    def _note_source(self, code: CodeType) -> None:
        if is_installed(Path(code.co_filename)):
            return
        try:
            text = textwrap.dedent(inspect.getsource(code))
        except (OSError, SyntaxError, tokenize.TokenError):
            text = "Python did not keep its source text, as for code typed at the prompt."
        heading = f"{code.co_name}, from {place_text(_file_of(code), code.co_firstlineno)}:"
        lines = [heading, "", *text.splitlines()]
        self.sources["\n".join(f"# {line}".rstrip() for line in lines)] = None


def _file_of(code: CodeType) -> str:
    """A cell's own file name changes with each restart, which would look like a changed source."""
    return NOTEBOOK_CELL if _IN_NOTEBOOK.search(code.co_filename) else code.co_filename


@contextmanager
def _own_modules_by_value() -> Iterator[None]:
    """Make cloudpickle copy the code of the user's own modules, and not only name it.

    Otherwise `resume` would import such a module again, and it may have been edited or be gone.
    Installed packages, and packages with compiled parts, are still imported.
    """
    never = {"__main__", "runner", *sys.stdlib_module_names}
    modules = {
        name: (module, file)
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType
        and name == module.__name__
        and name.partition(".")[0] not in never
        and isinstance(file := vars(module).get("__file__"), str)
        and not is_installed(Path(file))
    }
    compiled = {
        name.partition(".")[0]
        for name, (_, file) in modules.items()
        if file.endswith(tuple(EXTENSION_SUFFIXES))
    }
    already = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for name, (module, _) in modules.items():
            if name not in already and name.partition(".")[0] not in compiled:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
