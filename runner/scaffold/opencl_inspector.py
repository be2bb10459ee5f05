"""The worker of the verb `init` for an OpenCL source. It builds it and reads its signatures."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from runner.backends.opencl.devices import discover
from runner.backends.opencl.introspection import TypeIntrospector
from runner.backends.opencl.program import BuildError, Program, build_user
from runner.backends.opencl.queue import DriverError, Queue
from runner.errors import UserError
from runner.manifest.code.sources import Sources, read_with_headers
from runner.manifest.formula import Value
from runner.manifest.signature import Interface, Signature
from runner.measure.session import INTERNAL_TIMEOUT_S
from runner.process.watchdog import Watchdog
from runner.scaffold.type_namer import TypeNamer

# These values of -cl-std are tried in order. Without the option, drivers compile OpenCL C 1.x.
STANDARDS = (None, "CL2.0", "CL3.0", "CLC++", "CLC++2021")
# A source often expects its host program to define macros with -D. Each pattern finds such a name
# in a build log, and maps to a value that usually lets the source build.
_MISSING: dict[str, Value] = {
    r"unknown type name '(\w+)'": "float",
    r"undeclared identifier '([A-Z][A-Z0-9_]*)'": 16,
}
_SOURCE_ERROR = re.compile(r":\d+:\d+: ")
_CXX = re.compile(r"\b(template\s*<|namespace\s+\w+\s*\{|class\s+\w+\s*[:{]|using\s+\w+\s*=)")


@dataclass(frozen=True)
class _Attempt:
    """The outcome of trying to build a source with one value of -cl-std."""

    standard: str | None
    macros: dict[str, Value]
    program: Program | None  # This is None if the source did not build.
    log: str = ""


class OpenCLInspector:
    """Builds a source for `init`, in a child process, so that a compiler's crash is survived."""

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog

    def interface(self, device_id: str, sources: Sources, given: dict[str, Value]) -> Interface:
        """Find a standard and macros with which the source builds, and describe its kernels.

        `given` holds the macros that the user set. Raise UserError if no attempt yields a kernel.
        """
        queue = Queue(*discover()[device_id])
        build = partial(self._build, queue, sources)
        files = [sources.folder / name for name in sources.fingerprints]
        code = "\n".join(read_with_headers(files, list(sources.include_dirs)).values())
        has_standard = any(option.startswith("-cl-std=") for option in sources.options)
        attempts: list[_Attempt] = []
        best: _Attempt | None = None
        # The standard that needs the fewest guessed macros wins. Under an old standard, a guessed
        # macro might only hide a type that a later standard has built in.
        for standard in (None,) if has_standard else STANDARDS:
            attempts.append(attempt := _attempt(build, standard, given, best))
            if attempt.program and _has_kernel(attempt.program):
                best = attempt
                if best.macros == given:
                    break
        if not (best and best.program):
            raise UserError(_failure(attempts, code, queue.device.label))
        compile_with = partial(build, best.standard, best.macros)
        types = TypeNamer(code, TypeIntrospector(queue, compile_with), BuildError)
        signatures = []
        for kernel in map(best.program.kernel, best.program.kernel_names()):
            parameters = tuple(map(types.resolved, kernel.parameters()))
            signatures.append(Signature(kernel.name, parameters, kernel.required_local_size))
        return Interface(signatures, types.structs, best.macros, best.standard)

    def _build(
        self,
        queue: Queue,
        sources: Sources,
        standard: str | None,
        macros: dict[str, Value],
        appendix: str = "",
    ) -> Program:
        self._watchdog.expect("build", INTERNAL_TIMEOUT_S)
        real = {"REAL": "float"} if sources.takes_real else {}
        defines = {**real, **dict(sources.macros), **macros}
        options = [f"-cl-std={standard}", *sources.options] if standard else sources.options
        return build_user(
            queue,
            f"{sources.text}\n{appendix}",
            [(name, str(value)) for name, value in defines.items()],
            options,
            sources.include_dirs,
        )


def _attempt(
    build: Callable[[str | None, dict[str, Value]], Program],
    standard: str | None,
    given: dict[str, Value],
    best: _Attempt | None,
) -> _Attempt:
    """Build under one standard, and add guessed macros until the source builds.

    Give up when there is nothing more to guess, or when this needs as many macros as `best`, the
    best attempt so far.
    """
    macros, first_log = given, ""
    while True:
        try:
            return _Attempt(standard, macros, build(standard, macros))
        except BuildError as error:
            log = str(error)
        first_log = first_log or log
        guesses = _guesses(log, macros)
        if not guesses or (best and len(macros | guesses) >= len(best.macros)):
            # Report the log with fewer errors. Bad guesses can add errors that hide the source's
            # real ones.
            return _Attempt(standard, macros, None, min(log, first_log, key=_count_errors))
        macros = macros | guesses


def _has_kernel(program: Program) -> bool:
    try:
        return bool(program.kernel_names())
    except DriverError:  # Intel's runtime raises an error for a program that has no kernel.
        return False


def _guesses(log: str, known: dict[str, Value]) -> dict[str, Value]:
    """Guess values for the names that a build log reports as missing.

    Types are guessed first, because a missing type makes other names look undeclared.
    """
    for pattern, guess in _MISSING.items():
        if new := [name for name in re.findall(pattern, log) if name not in known]:
            return dict.fromkeys(new, guess)
    return {}


def _count_errors(log: str) -> int:
    return sum(bool("error" in line and _SOURCE_ERROR.search(line)) for line in log.splitlines())


def _failure(attempts: list[_Attempt], code: str, device: str) -> str:
    """Explain why no attempt gave a kernel, and quote the log that has the fewest errors."""
    if any(attempt.program for attempt in attempts):
        return "there is no kernel function."
    # If a log points at no line of the source, the driver just does not support that standard.
    compiled = [attempt for attempt in attempts if _count_errors(attempt.log)] or attempts
    closest = min(compiled, key=lambda attempt: _count_errors(attempt.log))
    tried_cxx = [attempt for attempt in attempts if "++" in (attempt.standard or "")]
    if _CXX.search(code) and tried_cxx and not any(attempt in compiled for attempt in tried_cxx):
        return (
            f"this looks like C++ for OpenCL, which {device} does not compile "
            f"({tried_cxx[0].log.splitlines()[0]}). Choose another with device=."
        )
    under = f" with -cl-std={closest.standard}" if closest.standard else ""
    others = ", nor under any other -cl-std" if len(attempts) > 1 else ""
    return (
        f"the source does not build on {device}{under}{others}. Pass a macro as params.NAME=VALUE, "
        f"and build options as kernel.options=OPTIONS.\n{closest.log}"
    )
