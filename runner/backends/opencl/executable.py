"""Build the user's OpenCL kernels, check them against the manifest, and bind their arguments."""

import math
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, chdir, nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Any

from runner import units
from runner.backends import nvidia, remarks, signature
from runner.backends.base import BoundLaunch, BuildRefused
from runner.backends.macro_check import replaced_macro
from runner.backends.opencl import limits
from runner.backends.opencl.counter_copies import redirect_counter
from runner.backends.opencl.introspection import (
    TypeIntrospector,
    expand_macros,
    has_program_variables,
)
from runner.backends.opencl.program import BuildError, Kernel, LocalMemory, Program, build_user
from runner.backends.opencl.queue import DriverError, Event, Memory, Queue
from runner.manifest.code.sources import Sources, without_comments
from runner.manifest.signature import Parameter
from runner.manifest.spelling import Shape
from runner.manifest.types import ElementType
from runner.results.resources import Resources
from runner.results.result import Status
from runner.workload.arguments import Array, ImageSampler, NullPointer, ResolvedArgument, Scalar
from runner.workload.outcome import PointAborted, skip
from runner.workload.workload import Launch, Workload

# After these lines, a printf calls a function that does not exist. So the source still builds only
# if every printf is switched off, as by `#if DEBUG` or `if (0)`. The pragma is for -Werror.
_WITHOUT_PRINTF = """#pragma clang diagnostic ignored "-Weverything"
int runner_printf(void);
#undef printf
#define printf runner_printf() + sizeof
"""


class Executable:
    """The kernels of one built OpenCL program. It implements `base.Executable`.

    `kernels` and `parameters` are keyed by the manifest's `entry`. The key is None if the manifest
    names no entry, because the source has only one kernel.
    """

    def __init__(
        self, queue: Queue, program: Program, kernels: dict[str | None, Kernel], build_s: float
    ) -> None:
        self._queue = queue
        self._program = program
        self.kernels = kernels
        self.parameters = {entry: kernel.parameters() for entry, kernel in kernels.items()}
        self.structs: dict[str, ElementType] = {}
        self.keeps_state = False
        self.build_s = build_s
        self.build_log = program.log
        self.printf: str | None = None  # This sentence says where a kernel calls printf.
        self._cached_resources = cache(self._resources)

    def require_limits(self, workload: Workload) -> None:
        for launch in workload.launches:
            kernel, parameters = self.kernels[launch.entry], self.parameters[launch.entry]
            limits.require_kernel(launch, kernel, parameters, workload.resolved.device)

    def constant_buffers(self, workload: Workload) -> frozenset[str]:
        return frozenset(
            array.name for launch in workload.launches for array in self._in_constant_memory(launch)
        )

    def bind(self, workload: Workload, memory: Mapping[str, Memory]) -> BoundLaunch:
        launches, to_driver = workload.launches, partial(self._driver_argument, memory)
        steps = [
            (launch, self.kernels[launch.entry], list(map(to_driver, launch.arguments)))
            for launch in launches
        ]
        # If every kernel is launched only once, the arguments are set now, so that `enqueue_s`
        # measures only the enqueue. Otherwise they must be set again before each launch.
        must_rebind = len({launch.entry for launch in launches}) < len(launches)
        if not must_rebind:
            for _, kernel, arguments in steps:
                kernel.bind(*arguments)

        def enqueue() -> list[Event]:
            events = []
            for launch, kernel, arguments in steps:
                if must_rebind:
                    kernel.bind(*arguments)
                try:
                    events.append(
                        kernel.launch(launch.global_size, launch.local_size, launch.global_offset)
                    )
                except DriverError:
                    self._skip_if_constants_add_up(launch)
                    self._skip_if_over(launch, kernel.stated_max_work_group)
                    raise
            return events

        return BoundLaunch(enqueue, [launch.stage for launch in launches])

    def resources(self, launch: Launch) -> Resources:
        arrays = (argument for argument in launch.arguments if isinstance(argument, Array))
        argument_bytes = sum(array.nbytes for array in arrays if array.role == "local")
        return self._cached_resources(launch.entry, launch.stage, launch.local_size, argument_bytes)

    def generated_code(self) -> bytes:
        return self._program.binary()

    def with_counter_copies(self, workload: Workload) -> Workload | None:
        variant = workload.resolved.variant
        text: str | None = without_comments(variant.sources.text)
        for entry, kernel in self.kernels.items():
            text = text and redirect_counter(text, kernel.name, self.parameters[entry][-1])
        if text is None:
            return None
        variant = replace(variant, sources=replace(variant.sources, text=text))
        # Builds are cached by their macros, so the changed source needs a macro of its own.
        defines = (*workload.defines, ("RUNNER_COUNTER_COPIES", ""))
        resolved = replace(workload.resolved, variant=variant)
        return replace(workload, resolved=resolved, defines=defines)

    def _resources(
        self, entry: str | None, stage: str | None, local_size: Shape | None, argument_bytes: int
    ) -> Resources:
        kernel = self.kernels[entry]
        built = nvidia.read_report(self.build_log).get(kernel.name) or kernel.stated_resources()
        found = replace(
            built,
            local_bytes=(built.local_bytes or 0) + argument_bytes,
            stage=stage,
            compiler_warning=remarks.describe_warnings(self.build_log),
            printf=self.printf,
        )
        if local_size is None:  # OpenCL does not tell which work-group size the driver chose.
            return found
        capability = self._queue.device.compute_capability
        return nvidia.with_occupancy(found, math.prod(local_size), capability)

    def _driver_argument(self, memory: Mapping[str, Memory], argument: ResolvedArgument) -> Any:
        """Return the object that `Kernel.bind` takes for one argument of the manifest."""
        if isinstance(argument, NullPointer):
            return None
        if isinstance(argument, Scalar):
            return argument.packed.tobytes()
        if isinstance(argument, ImageSampler):
            return self._queue.create_sampler(argument)
        return LocalMemory(argument.nbytes) if argument.role == "local" else memory[argument.name]

    def _in_constant_memory(self, launch: Launch) -> list[Array]:
        pairs = zip(launch.arguments, self.parameters[launch.entry], strict=True)
        return [
            argument
            for argument, parameter in pairs
            if isinstance(argument, Array) and parameter.space == "constant"
        ]

    def _skip_if_constants_add_up(self, launch: Launch) -> None:
        """After a refused launch, skip the point if its constant buffers together are too large.

        OpenCL's limit is for each `constant` buffer, but some drivers apply it to their sum.
        """
        arrays = self._in_constant_memory(launch)
        if (total := sum(array.nbytes for array in arrays)) > self._queue.device.constant_bytes:
            raise skip(
                f"Buffers {', '.join(array.name for array in arrays)} are {total:,} bytes of "
                f"constant memory together; {self._queue.device.name} allows "
                f"{self._queue.device.constant_bytes:,}. Make one of them `global const`."
            )

    def _skip_if_over(self, launch: Launch, stated_limit: int) -> None:
        """After a refused launch, skip the point if its work-group exceeds the kernel's limit.

        Drivers understate this limit, so it is not checked before the launch.
        """
        local = launch.local_size
        if local and math.prod(local) > stated_limit:
            raise skip(
                f"local_size {units.extent(local)} is {math.prod(local)} work-items; "
                f"{self._queue.device.name} allows this kernel {stated_limit}. "
                "Try a smaller work-group, or fewer registers."
            )


class Compiler:
    """Builds the user's kernels for one OpenCL device. It implements `base.Compiler`."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def require_limits(self, workload: Workload, guard_overhead: int) -> None:
        limits.require_device(workload, guard_overhead)

    def build_program(self, workload: Workload) -> tuple[Program, float]:
        """Compile the point's source, and return the program with the time that this took."""
        started = time.perf_counter()
        try:
            program = self._compile(workload)
        except BuildError as error:
            raise self._failure(str(error), workload) from None
        build_s = time.perf_counter() - started
        uses = workload.resolved.variant.sources.macro_uses
        expand = partial(expand_macros, partial(self._compile, workload))
        if reason := replaced_macro(workload.defines, uses, expand):
            raise PointAborted(Status.BUILD_FAILED, reason)
        return program, build_s

    def build(self, workload: Workload) -> Executable:
        variant, compile_with = workload.resolved.variant, partial(self._compile, workload)
        program, build_s = self.build_program(workload)
        entries = dict.fromkeys(stage.entry for stage in variant.spec.all_stages if not stage.times)
        names = program.kernel_names()
        kernels = {name: program.kernel(signature.choose_entry(name, names)) for name in entries}
        with _in_source_folder(variant.sources):
            program.recover_log()
        executable = Executable(self._queue, program, kernels, build_s)
        _check_signatures(workload, executable, TypeIntrospector(self._queue, compile_with))
        executable.printf = self._find_printf(workload, [one.name for one in kernels.values()])
        executable.keeps_state = has_program_variables(variant.sources)
        return executable

    def _find_printf(self, workload: Workload, kernels: list[str]) -> str | None:
        """Say where these kernels call printf. Only a source that names it costs a build."""
        texts = workload.resolved.variant.sources.kernel_texts()
        if place := remarks.printf_place(texts, kernels):
            try:
                self._compile(workload, prefix=_WITHOUT_PRINTF)
            except BuildError:
                return f"The kernel is built with a call of printf: see {place}."
        return None

    def _compile(self, workload: Workload, appendix: str = "", prefix: str = "") -> Program:
        """Build the point's source with its macros, between the texts `prefix` and `appendix`."""
        sources = workload.resolved.variant.sources
        # Drivers cache builds by their source text, and can miss an edited header. So a hash of all
        # the source files goes into the text.
        defines = [(f"RUNNER_SOURCES_{sources.digest}", ""), *workload.defines]
        text = f"{limits.extension_pragmas(workload)}{prefix}{sources.text}\n{appendix}"
        with _in_source_folder(sources):
            return build_user(self._queue, text, defines, sources.options, sources.include_dirs)

    def _failure(self, log: str, workload: Workload) -> BuildRefused:
        """Turn the log of a failed build into the point's status and reason."""
        if reason := limits.missing_half(workload, self._queue.handle.extensions, log):
            return BuildRefused(Status.SKIPPED, reason, log)
        return remarks.build_failure(log, workload)


def _in_source_folder(sources: Sources) -> AbstractContextManager[None]:
    """Return a context in which to build, so that the compiler finds the right headers.

    Drivers look for a header in the current folder before any -I folder. A sweep that the first
    release began has no `started_in`, and keeps building in the current folder when it is resumed.
    """
    return chdir(sources.include_dirs[0]) if sources.started_in else nullcontext()


def _check_signatures(workload: Workload, executable: Executable, types: TypeIntrospector) -> None:
    """Refuse a kernel whose parameters differ from the manifest, and record its struct layouts."""
    same_type = cache(types.same_type)
    distinct = {(one.entry, *(a.name for a in one.arguments)): one for one in workload.launches}
    for launch in distinct.values():
        parameters, is_only_stage = executable.parameters[launch.entry], launch.stage is None
        problem = signature.mismatch(launch.arguments, parameters, same_type, is_only_stage)
        if problem := problem or _read_structs(launch, parameters, types, executable.structs):
            name = executable.kernels[launch.entry].name
            raise signature.refusal(f"Kernel {name} does not match its manifest: {problem}.")


def _read_structs(
    launch: Launch,
    parameters: list[Parameter],
    types: TypeIntrospector,
    structs: dict[str, ElementType],
) -> str | None:
    """Add the layouts of this launch's structs to `structs`.

    If a struct differs from the source, return a description of the difference.
    """
    for argument, parameter in zip(launch.arguments, parameters, strict=True):
        kind = None if isinstance(argument, ImageSampler) else argument.type
        if kind and kind.members and kind.name not in structs and parameter.type != "void":
            try:
                structs[kind.name] = types.layout(parameter.type, kind)
            except signature.StructMismatch as error:
                return f"in argument {argument.name}, {error}"
    return None
