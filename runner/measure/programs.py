"""The worker's built kernels. Each is built and checked once, however many sizes use it."""

import hashlib
import re
import time
from collections import Counter
from contextlib import chdir, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial

from runner.backends.opencl.context import Queue
from runner.backends.opencl.program import BuildError, Kernel, Program, build_user
from runner.errors import UserError, unknown
from runner.manifest.signature import Parameter
from runner.manifest.types import ElementType
from runner.measure import signature
from runner.measure.macro_check import replaced_macro
from runner.measure.questions import StructMismatch, TypeIntrospector
from runner.process.watchdog import Watchdog
from runner.results.result import Status
from runner.workload.arguments import Array, ImageSampler
from runner.workload.outcome import Failures, PointAborted, skip
from runner.workload.workload import Launch, Workload

MAX_KEPT = 256
MAX_LOG_CHARACTERS = 4000


@dataclass
class Built:
    kernels: dict[str | None, Kernel]  # by the manifest's `entry`
    parameters: dict[str | None, list[Parameter]]
    structs: dict[str, ElementType]  # with the device's layout
    build_s: float
    launched: set[tuple[int, ...] | None] = field(default_factory=set)  # by work-group
    settled: set[tuple[int, ...] | None] = field(default_factory=set)
    # By work-group: the points that have passed, which decides when fresh data is due.
    passed: Counter[tuple[int, ...] | None] = field(default_factory=Counter)

    def in_constant_memory(self, launch: Launch) -> list[Array]:
        pairs = zip(launch.arguments, self.parameters[launch.entry], strict=True)
        return [
            argument
            for argument, parameter in pairs
            if isinstance(argument, Array) and parameter.space == "constant"
        ]


class Programs:
    def __init__(self, queue: Queue, watchdog: Watchdog, timeout_s: float, fatal: Failures) -> None:
        """`fatal` holds the builds that killed or hung an earlier worker."""
        self._queue = queue
        self._watchdog = watchdog
        self._timeout_s = timeout_s
        self._kept: dict[str, Built | PointAborted] = {
            key: PointAborted(*fatal[key]) for key in fatal
        }

    def get(self, workload: Workload) -> Built:
        variant = workload.resolved.variant
        identity = (workload.resolved.point.kernel, variant.name, workload.defines)
        key = hashlib.sha256(repr(identity).encode()).hexdigest()
        outcome = self._kept.pop(key, None)
        if outcome is None:
            if changed := variant.sources.changed():
                raise UserError(f"{', '.join(changed)} changed during the sweep. Start a new one.")
            try:
                outcome = self._build(workload, key)
            except PointAborted as stop:
                outcome = stop
        self._kept[key] = outcome  # last, as the most recently used
        if len(self._kept) > MAX_KEPT:
            del self._kept[next(iter(self._kept))]
        if isinstance(outcome, PointAborted):
            raise outcome.with_traceback(None)
        return outcome

    def _build(self, workload: Workload, key: str) -> Built:
        self._watchdog.expect("build", self._timeout_s, key)
        started = time.perf_counter()
        try:
            program = self._compile(workload)
        except BuildError as error:
            raise self._failure(str(error), workload) from None
        build_s = time.perf_counter() - started
        uses = workload.resolved.variant.sources.macro_uses
        if reason := replaced_macro(
            workload.defines, uses, self._queue, partial(self._compile, workload)
        ):
            raise PointAborted(Status.BUILD_FAILED, reason)
        entries = (
            stage.entry for stage in workload.resolved.variant.spec.all_stages if not stage.times
        )
        kernels = {
            e: program.kernel(_entry(e, program.kernel_names())) for e in dict.fromkeys(entries)
        }
        parameters = {entry: kernel.parameters() for entry, kernel in kernels.items()}
        built = Built(kernels, parameters, {}, build_s)
        questions = TypeIntrospector(self._queue, partial(self._compile, workload))
        same_type = cache(questions.same_type)
        distinct = {(one.entry, *(a.name for a in one.arguments)): one for one in workload.launches}
        for launch in distinct.values():
            own, alone = parameters[launch.entry], launch.stage is None
            problem = signature.mismatch(launch.arguments, own, same_type, alone)
            if problem := problem or _read_structs(launch, own, questions, built.structs):
                name = kernels[launch.entry].name
                raise _refusal(f"Kernel {name} does not match its manifest: {problem}.")
        return built

    def _compile(self, workload: Workload, appendix: str = "") -> Program:
        sources = workload.resolved.variant.sources
        # Drivers cache by source text and can miss an edited header, so its hash is in the text.
        defines = [(f"RUNNER_SOURCES_{sources.digest}", ""), *workload.defines]
        text = f"{sources.text}\n{appendix}"
        # Drivers look for a header in the current folder before any -I, so build in the source's.
        # A resumed sweep of the first release goes on building as it began.
        with chdir(sources.include_dirs[0]) if sources.started_in else nullcontext():
            return build_user(self._queue, text, defines, sources.options, sources.include_dirs)

    def _failure(self, log: str, workload: Workload) -> PointAborted:
        if len(log) > MAX_LOG_CHARACTERS:
            log = log[:MAX_LOG_CHARACTERS] + "\n[the log goes on]"
        device = self._queue.device
        # Some compilers enforce this limit themselves.
        if re.search(r"too much shared data|local memory .*exceeds", log):
            return skip(
                f"The kernel needs more local memory than the {device.local_bytes:,} bytes that "
                f"{device.name} allows. Try a smaller tile or work-group.\n{log}"
            )
        for name, value in workload.defines:
            if value.endswith(".0") and "/" in (
                workload.resolved.variant.spec.defines.get(name) or ""
            ):
                log += f"\n{name} is {value}. For an integer, divide with // in the manifest."
        return PointAborted(Status.BUILD_FAILED, f"The build failed:\n{log}")


def _read_structs(
    launch: Launch,
    parameters: list[Parameter],
    questions: TypeIntrospector,
    structs: dict[str, ElementType],
) -> str | None:
    """Add the layouts of this launch's structs to `structs`, or say how one differs."""
    for argument, parameter in zip(launch.arguments, parameters, strict=True):
        kind = None if isinstance(argument, ImageSampler) else argument.type
        if kind and kind.members and kind.name not in structs and parameter.type != "void":
            try:
                structs[kind.name] = questions.layout(parameter.type, kind)
            except StructMismatch as error:
                return f"in argument {argument.name}, {error}"
    return None


def _entry(wanted: str | None, names: list[str]) -> str:
    if wanted is None and len(names) != 1:
        found = f"kernels {', '.join(names)}" if names else "no kernel"
        raise _refusal(f"The source has {found}. Name one with `entry` in the manifest.")
    if wanted is not None and wanted not in names:
        raise _refusal(unknown("entry", wanted, names))
    return wanted or names[0]


def _refusal(reason: str) -> PointAborted:
    return PointAborted(Status.BUILD_FAILED, reason, refusal=True)
