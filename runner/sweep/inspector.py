"""What `init`'s process serves: the signatures of the kernels in a source file."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from runner.errors import UserError
from runner.manifest.cltypes import SCALARS, WIDTHS, is_builtin, stored_as
from runner.manifest.formula import Value
from runner.manifest.signature import Parameter, Signature
from runner.manifest.sources import numbered, read_with_headers, takes_real
from runner.measure.questions import Questions
from runner.measure.rig import OWN_WORK_S
from runner.opencl.discovery import discover
from runner.opencl.program import BuildError, Program, build_user
from runner.opencl.queue import Queue
from runner.watchdog import Watchdog

# What a source expects from its host's build options, and a value that usually serves.
_MISSING: dict[str, Value] = {
    r"unknown type name '(\w+)'": "float",
    r"undeclared identifier '([A-Z][A-Z0-9_]*)'": 16,
}


class Inspector:
    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog

    def signatures(
        self, device_id: str, path: Path, given: dict[str, Value]
    ) -> tuple[list[Signature], dict[str, Value]]:
        """The kernels, and the macros that the source needed: those `given`, and guessed ones."""
        self._watchdog.expect("build", OWN_WORK_S)
        queue, macros = Queue(*discover()[device_id]), dict(given)
        build = partial(_build, queue, path, macros)
        while True:
            try:
                program = build()
                break
            except BuildError as error:
                if not (guesses := _guesses(str(error), macros)):
                    raise UserError(
                        f"{path} does not build. For a macro, pass params.NAME=VALUE.\n{error}"
                    ) from None
                macros |= guesses
        questions = Questions(queue, build)
        kernels = [program.kernel(name) for name in program.kernel_names()]
        return [
            Signature(
                kernel.name,
                tuple(_plain(one, questions, queue.device.fp64) for one in kernel.parameters()),
                kernel.required_local_size,
            )
            for kernel in kernels
        ], macros


def _build(queue: Queue, path: Path, macros: dict[str, Value], appendix: str = "") -> Program:
    real = takes_real("\n".join(read_with_headers([path], [path.parent]).values()))
    defines = [("REAL", "float")] * real + [(name, str(value)) for name, value in macros.items()]
    return build_user(queue, numbered(path) + appendix, defines, [], [path.parent])


def _guesses(log: str, known: dict[str, Value]) -> dict[str, Value]:
    """Types first: a missing one makes other names look undeclared."""
    for pattern, guess in _MISSING.items():
        if new := [name for name in re.findall(pattern, log) if name not in known]:
            return dict.fromkeys(new, guess)
    return {}


def _plain(parameter: Parameter, questions: Questions, fp64: bool) -> Parameter:
    """With a typedef of a built-in type resolved."""
    name = stored_as(parameter.type)
    if not is_builtin(name) and parameter.space not in ("image", "sampler"):
        scalars = [
            scalar for scalar in SCALARS if scalar != "half" and (fp64 or scalar != "double")
        ]
        with suppress(BuildError):
            name = (
                questions.which_type(name, [s + width for s in scalars for width in WIDTHS]) or name
            )
    return replace(parameter, type=name)
