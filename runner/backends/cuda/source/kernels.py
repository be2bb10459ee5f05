"""Build a point's CUDA source, and check its kernels against the manifest. This needs no card."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from runner.backends import remarks, signature
from runner.backends.cuda.nvrtc import BuildError, Cubin, unloadable_target
from runner.backends.cuda.source.introspection import (
    TypeIntrospector,
    demangle,
    entry_of,
    parameter_type,
    signature_question,
)
from runner.backends.cuda.source.limits import is_shared_memory
from runner.backends.cuda.source.program import Program
from runner.backends.cuda.source.ptx import Ptx, Usage
from runner.backends.macro_check import replaced_macro
from runner.errors import UserError, unknown
from runner.manifest.signature import Parameter, function_name, template_words
from runner.manifest.types import ElementType
from runner.results.result import Status
from runner.workload.arguments import ImageSampler
from runner.workload.outcome import PointAborted, skip
from runner.workload.workload import Launch, Workload

_ENTRY_ERROR = re.compile(r"__nv_name_map:\d+: error: (.*)")
# This matches an error in the user's source. `<runner>` is the text that the runner adds, and an
# error there is always caused by another one in the entry or in the source.
_SOURCE_ERROR = re.compile(r"^(?!__nv_name_map|<runner>)\S.*\berror\b", re.MULTILINE)


@dataclass(frozen=True)
class BuiltKernels:
    """The cubin of a variant with one set of macros, and what its `Executable` reports."""

    cubin: Cubin
    build_s: float
    # The symbol of each kernel, by the manifest's `entry`. The key is None if that is left out.
    symbols: dict[str | None, str]
    structs: dict[str, ElementType]
    keeps_state: bool
    printf: str | None  # This sentence says where a kernel calls printf.


def build_kernels(workload: Workload, compute_capability: int) -> BuiltKernels:
    """Compile the kernels that a point launches, or raise `PointAborted`."""
    stages = workload.resolved.variant.spec.all_stages
    wanted = list(dict.fromkeys(stage.entry for stage in stages if not stage.times))
    named = [entry for entry in wanted if entry]
    words = [word for entry in named for word in template_words(entry)]
    sources = workload.resolved.variant.sources
    program = Program(sources, workload.defines, compute_capability, words)
    cubin, build_s = _compile(program, workload, named)
    ptx, types = Ptx(cubin.ptx), TypeIntrospector(program, cubin.symbols)
    symbols = {one: cubin.symbols[one] if one else _only_kernel(program, ptx) for one in wanted}
    usages = {entry: ptx.usage(symbol) for entry, symbol in symbols.items()}
    structs: dict[str, ElementType] = {}
    distinct = {(one.entry, *(a.name for a in one.arguments)): one for one in workload.launches}
    for launch in distinct.values():
        name = launch.entry or entry_of(symbols[None])
        try:
            problem = _mismatch(launch, name, usages[launch.entry], types, structs)
        except BuildError as error:
            raise _entry_refusal(program, [name], str(error)) from None
        if problem:
            raise signature.refusal(f"Kernel {name} does not match its manifest: {problem}.")
        if problem := _cannot_launch(name, usages[launch.entry], program):
            raise skip(problem)
    printing = [entry_of(symbols[entry]) for entry, usage in usages.items() if usage.printf]
    keeps_state = any(usage.variables for usage in usages.values())
    return BuiltKernels(cubin, build_s, symbols, structs, keeps_state, _printf(workload, printing))


@dataclass(frozen=True)
class CallKernel:
    """A kernel that a call's Python function has looked up by name in its `program`."""

    symbol: str
    parameters: list[Parameter]
    parameter_bytes: list[int]
    own_image: bytes | None  # An instance of a template can have a cubin of its own.


class CallSource:
    """The built source of a `call`. Which kernels it launches is known only when it runs."""

    def __init__(self, workload: Workload, compute_capability: int) -> None:
        # The call's Python function can ask for a kernel such as program["gemm<TILE>"] when it
        # runs. So any of the point's macros may become a template argument.
        macros = [name for name, _ in workload.defines]
        sources = workload.resolved.variant.sources
        self._workload = workload
        self._program = Program(sources, workload.defines, compute_capability, macros)
        self.cubin, self.build_s = _compile(self._program, workload, ())

    def kernel(self, entry: str) -> CallKernel:
        """Find a kernel by its C++ name. An instance of a template is compiled if it is new."""
        try:
            cubin, _ = _compile(self._program, self._workload, [entry])
        except PointAborted as aborted:
            raise UserError(aborted.reason) from None
        parameters = TypeIntrospector(self._program, cubin.symbols).parameters(entry)
        symbol, ptx = cubin.symbols[entry], Ptx(cubin.ptx)
        usage, sizes = ptx.usage(symbol), ptx.parameter_bytes[symbol]
        if problem := _cannot_launch(entry, usage, self._program):
            raise UserError(problem)
        for built in Ptx(self.cubin.ptx).kernels:
            if demangle(built) == demangle(symbol):
                return CallKernel(built, parameters, sizes, None)
        if usage.variables:
            raise UserError(
                f"Kernel {entry} uses the __device__ variable {demangle(min(usage.variables))}, "
                "and would get a copy of its own. Instantiate the template in the source, with "
                f"`template __global__ void {entry}(...);`."
            )
        return CallKernel(symbol, parameters, sizes, cubin.image)


def _compile(program: Program, workload: Workload, entries: Sequence[str]) -> tuple[Cubin, float]:
    """Compile the source with these entries, and return the cubin with the time that this took."""
    options, device = workload.resolved.variant.sources.options, workload.resolved.device
    if target := unloadable_target(options, device.compute_capability):
        raise skip(
            f"The `options` build for {target}, which {device.name} cannot run: its compute "
            f"capability is {device.compute_capability / 10}. Leave that option out, and the "
            "runner builds for the card."
        )
    started = time.perf_counter()
    try:
        cubin = program.compile([*entries, *map(signature_question, entries)])
    except BuildError as error:
        log = str(error)
        if _ENTRY_ERROR.search(log) and not _SOURCE_ERROR.search(log):
            raise _entry_refusal(program, entries, log) from None
        raise remarks.build_failure(log, workload) from None
    build_s = time.perf_counter() - started
    uses = workload.resolved.variant.sources.macro_uses
    if reason := replaced_macro(workload.defines, uses, TypeIntrospector(program).expand):
        raise PointAborted(Status.BUILD_FAILED, reason)
    return cubin, build_s


def _entry_refusal(program: Program, entries: Sequence[str], log: str) -> PointAborted:
    """Explain why the compiler does not accept one of these entries as the name of a kernel."""
    declared = {one.qualified_name: one for one in program.kernels}
    first = found[1] if (found := _ENTRY_ERROR.search(log)) else log
    for entry in entries:
        name = entry.partition("<")[0].strip().removeprefix("::")
        if name not in declared and f'"{name.rpartition(":")[2]}"' in first:
            return signature.refusal(unknown("entry", name, declared))
        if name in declared and declared[name].is_template and f'{name.split(":")[-1]}"' in first:
            parameters = ", ".join(declared[name].template_parameters())
            return signature.refusal(
                f"Kernel {name} is a template, and `entry: {entry}` is no instance of it. Give an "
                f"argument for each parameter of {name}<{' '.join(parameters.split())}>."
            )
    return signature.refusal(
        f"The entry {' or '.join(entries)} does not name exactly one kernel: {first}. A template "
        "argument can be a number, a type, a param or one of the `defines`."
    )


def _only_kernel(program: Program, ptx: Ptx) -> str:
    """Return the symbol of the source's only kernel, for a manifest that has no `entry`."""
    names = [entry_of(symbol) for symbol in ptx.kernels]
    instances = {name.partition("<")[0] for name in names}
    templates = {one.qualified_name for one in program.kernels if one.is_template} - instances
    if templates and not names:
        raise _entry_refusal(program, sorted(templates), f'"{min(templates)}"')
    signature.choose_entry(None, names + [f"{name}<...>" for name in sorted(templates)])
    return ptx.kernels[0]


def _mismatch(
    launch: Launch,
    entry: str,
    usage: Usage,
    types: TypeIntrospector,
    structs: dict[str, ElementType],
) -> str | None:
    """Describe how a kernel differs from its launch. Add its struct layouts to `structs`."""
    arguments = [one for one in launch.arguments if not is_shared_memory(one)]
    parameters = types.parameters(entry)
    # The compiler has already resolved every typedef, so types can be compared by their names.
    if problem := signature.mismatch(arguments, parameters, str.__eq__, launch.stage is None):
        return problem
    if usage.dynamic_shared and len(arguments) == len(launch.arguments):
        return (
            "it has an `extern __shared__` array, and no argument gives that a size. Add one with "
            "`role: local`, such as tile: {type: float, shape: [local_x], role: local}"
        )
    for index, (argument, parameter) in enumerate(zip(arguments, parameters, strict=True)):
        kind = None if isinstance(argument, ImageSampler) else argument.type
        if kind and kind.members and parameter.type != "void":
            try:
                layout = types.layout(parameter_type(entry, index), kind)
            except signature.StructMismatch as error:
                return f"in argument {argument.name}, {error}"
            if structs.setdefault(kind.name, layout) != layout:
                return f"argument {argument.name} has another layout than an earlier {kind.name}"
    return None


def _cannot_launch(name: str, usage: Usage, program: Program) -> str | None:
    """Return why the runner cannot launch this kernel, or None if it can.

    The kernel may need a cooperative launch, or a `__constant__` variable that the source's host
    code fills. The runner provides neither.
    """
    if usage.grid_sync:
        return (
            f"Kernel {name} synchronises its whole grid, which needs a cooperative launch. Split "
            "it into `stages`, or launch it from a `call` with a library such as CuPy."
        )
    host_code = " ".join(one.text for one in program.left_out)
    set_by_host = re.findall(r"\bcudaMemcpyToSymbol\w*\s*\(\W*(?:\w+::)*(\w+)", host_code)
    for symbol in sorted(usage.constants):
        if (variable := demangle(symbol).rpartition(":")[2]) in set_by_host:
            return (
                f"Kernel {name} reads the __constant__ variable {variable}, which the source's "
                "host code fills with cudaMemcpyToSymbol. That code does not run here. Give the "
                "variable an initial value, or pass the data as an argument."
            )
    return None


def _printf(workload: Workload, kernels: Sequence[str]) -> str | None:
    if not kernels:
        return None
    names = map(function_name, kernels)
    place = remarks.printf_place(workload.resolved.variant.sources.kernel_texts(), names)
    return f"The kernel is built with a call of printf{f': see {place}' if place else ''}."
