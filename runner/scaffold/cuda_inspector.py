"""The worker of the verb `init` for a CUDA source. It asks NVRTC, so it needs no card."""

import re

from runner.backends.cuda.nvrtc import BuildError
from runner.backends.cuda.source.declarations import Declaration, only_code, parameter_name
from runner.backends.cuda.source.introspection import (
    TypeIntrospector,
    entry_of,
    parameter_type,
    signature_question,
)
from runner.backends.cuda.source.program import Program
from runner.backends.cuda.source.ptx import Ptx
from runner.errors import UserError
from runner.manifest.code.sources import Sources
from runner.manifest.formula import Value
from runner.manifest.signature import Interface, Parameter, Signature, template_words
from runner.measure.session import INTERNAL_TIMEOUT_S
from runner.process.watchdog import Watchdog
from runner.scaffold.type_namer import TypeNamer

DEFAULT_CAPABILITY = 90  # Without a card, the source is built for this kind.
GUESSED_NUMBER = 16
_UNDEFINED = re.compile(r'identifier "([A-Z][A-Z0-9_]*)" is undefined')
_DYNAMIC_SHARED = re.compile(r"\bextern\s+__shared__\b[^;\[]*?(\w+)\s+(\w+)\s*\[")


class CudaInspector:
    """Builds a CUDA source for `init`, in a child process."""

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog

    def interface(
        self, capability: int | None, sources: Sources, given: dict[str, Value]
    ) -> Interface:
        """Find macros and template arguments with which the source builds. Describe its kernels.

        `given` holds the values that the user set. Raise UserError if there is no kernel.
        """
        self._watchdog.expect("build", INTERNAL_TIMEOUT_S)
        code = "\n".join(sources.kernel_texts().values())
        templates = [one for one in Program(sources, (), 0).kernels if one.is_template]
        macros = dict(given)
        instances = {one.qualified_name: _instance(one, macros) for one in templates}
        while True:
            program = _program(sources, macros, capability or DEFAULT_CAPABILITY, instances)
            try:
                return _describe(program, instances, code, macros)
            except BuildError as error:
                log = str(error)
            if not (missing := set(_UNDEFINED.findall(log)) - macros.keys()):
                raise UserError(
                    "the source does not build with NVRTC. Pass a macro or a template's argument "
                    f"as params.NAME=VALUE, and build options as kernel.options=OPTIONS.\n{log}"
                )
            macros |= {name: _guess(name, only_code(code)) for name in sorted(missing)}


def _instance(template: Declaration, macros: dict[str, Value]) -> str:
    """Return an entry whose arguments are params, and add a guess for each to `macros`."""
    arguments = []
    for parameter in template.template_parameters():
        declared, _, default = (part.strip() for part in parameter.partition("="))
        is_type = bool(re.match(r"(typename|class)\b", declared))
        guess: Value = "float" if is_type else 1 if "bool" in declared.split() else GUESSED_NUMBER
        if default:
            guess = int(default) if default.isdecimal() else default
        name = parameter_name(parameter)
        if name and (not is_type or name in macros):
            macros.setdefault(name, guess)
        arguments.append(name if name in macros else str(guess))
    return f"{template.qualified_name}<{', '.join(arguments)}>"


def _guess(name: str, code: str) -> Value:
    """Guess a macro's value. It is taken for a type if it starts a declaration somewhere."""
    # `T value`, `T *__restrict__` and `const T *` start declarations. `N * i` is a product.
    declaration = rf"\b{name}\s+[A-Za-z_]|\b{name}\s*\*\s*__restrict|\bconst\s+{name}\s*\*"
    is_type = re.search(declaration, code)
    return "float" if is_type else GUESSED_NUMBER


def _program(
    sources: Sources, macros: dict[str, Value], capability: int, instances: dict[str, str]
) -> Program:
    real = {"REAL": "float"} if sources.takes_real else {}
    defines = [(n, str(value)) for n, value in {**real, **dict(sources.macros), **macros}.items()]
    words = [word for entry in instances.values() for word in template_words(entry)]
    return Program(sources, defines, capability, words)


def _describe(
    program: Program, instances: dict[str, str], code: str, macros: dict[str, Value]
) -> Interface:
    built = map(entry_of, Ptx(program.compile().ptx).kernels)
    entries = [entry for entry in built if entry.partition("<")[0] not in instances]
    entries += instances.values()
    if not entries:
        raise UserError("there is no __global__ function.")
    cubin = program.compile([*entries, *map(signature_question, entries)])
    ptx, introspector = Ptx(cubin.ptx), TypeIntrospector(program, cubin.symbols)
    types, signatures = TypeNamer(code, introspector, BuildError), []
    for entry in entries:
        parameters = [
            types.resolved(parameter, parameter_type(entry, index))
            for index, parameter in enumerate(introspector.parameters(entry))
        ]
        if ptx.usage(cubin.symbols[entry]).dynamic_shared:
            parameters.append(_dynamic_shared(code, {one.name for one in parameters}))
        signatures.append(Signature(entry, tuple(parameters), None))
    return Interface(signatures, types.structs, macros, None)


def _dynamic_shared(code: str, taken: set[str]) -> Parameter:
    """Return the argument that gives an `extern __shared__` array its size."""
    found = _DYNAMIC_SHARED.search(only_code(code))
    kind, name = found.groups() if found else ("float", "shared")
    # Only the size matters, so a type of four bytes stands for all but double.
    kind = "double" if kind == "double" else "float"
    return Parameter(f"{name}_" if name in taken else name, kind, "local", read_only=False)
