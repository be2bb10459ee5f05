"""The worker's built kernels. Each is built and checked once, however many sizes use it."""

import hashlib
import re
import shlex
import time
from dataclasses import dataclass, field

import numpy as np

from runner.errors import UserError, unknown
from runner.measure import signature
from runner.measure.case import Case
from runner.measure.failure import Stop, skip
from runner.measure.options import Failures
from runner.opencl.program import BuildError, Kernel, Parameter, Program
from runner.opencl.queue import Queue
from runner.results.record import Status
from runner.watchdog import Watchdog

MAX_KEPT = 256
MAX_LOG_CHARACTERS = 4000


@dataclass
class Built:
    kernel: Kernel
    parameters: list[Parameter]
    build_s: float
    launched: set[tuple[int, ...] | None] = field(default_factory=set)  # by work-group
    settled: set[tuple[int, ...] | None] = field(default_factory=set)


class Programs:
    def __init__(self, queue: Queue, watchdog: Watchdog, timeout_s: float, fatal: Failures) -> None:
        """`fatal` holds the builds that killed or hung an earlier worker."""
        self._queue = queue
        self._watchdog = watchdog
        self._timeout_s = timeout_s
        self._kept: dict[str, Built | Stop] = {key: Stop(*fatal[key]) for key in fatal}

    def get(self, case: Case) -> Built:
        variant = case.choice.variant
        identity = (case.choice.point.kernel, variant.name, case.defines)
        key = hashlib.sha256(repr(identity).encode()).hexdigest()
        outcome = self._kept.pop(key, None)
        if outcome is None:
            if changed := variant.sources.changed():
                raise UserError(f"{', '.join(changed)} changed during the sweep. Start a new one.")
            try:
                outcome = self._build(case, key)
            except Stop as stop:
                outcome = stop
        self._kept[key] = outcome  # last, as the most recently used
        if len(self._kept) > MAX_KEPT:
            del self._kept[next(iter(self._kept))]
        if isinstance(outcome, Stop):
            raise outcome.with_traceback(None)
        return outcome

    def _build(self, case: Case, key: str) -> Built:
        self._watchdog.expect("build", self._timeout_s, key)
        started = time.perf_counter()
        try:
            program = self._compile(case)
        except BuildError as error:
            raise self._failure(str(error)) from None
        build_s = time.perf_counter() - started
        kernel = program.kernel(_entry(case.choice.variant.spec.entry, program.kernel_names()))
        parameters = kernel.parameters()
        problem = signature.mismatch(
            case.arguments, parameters, lambda alias, name: self._same_type(case, alias, name)
        )
        if problem:
            raise _refusal(f"Kernel {kernel.name} does not match its manifest: {problem}.")
        return Built(kernel, parameters, build_s)

    def _compile(self, case: Case, appendix: str = "") -> Program:
        variant = case.choice.variant
        # Drivers cache by source text and can miss an edited header, so its hash is in the text.
        lines = [f"#define RUNNER_SOURCES_{variant.sources.digest}"]
        if case.choice.point.dtype == "double":
            lines.append("#pragma OPENCL EXTENSION cl_khr_fp64 : enable")
        lines += [f"#define {name} {value}" for name, value in case.defines]
        source = "\n".join([*lines, variant.sources.text, appendix])
        options = ["-cl-kernel-arg-info", *shlex.split(" ".join(variant.spec.options))]
        return Program(self._queue, source, options, variant.sources.include_dirs)

    def _same_type(self, case: Case, alias: str, name: str) -> bool:
        """Ask the compiler, since drivers report a typedef as it is written."""
        question = (
            "kernel void runner_same_type(global int *answer) "
            f"{{ *answer = __builtin_types_compatible_p({alias}, {name}); }}"
        )
        try:
            kernel = self._compile(case, question).kernel("runner_same_type")
        except BuildError:
            return True  # This compiler cannot say. Verification still sees a wrong type.
        buffer, answer = self._queue.allocate(4), np.empty(1, np.int32)
        kernel.bind(buffer).launch([1], None)
        self._queue.download(answer, buffer).wait()
        return bool(answer[0])

    def _failure(self, log: str) -> Stop:
        if len(log) > MAX_LOG_CHARACTERS:
            log = log[:MAX_LOG_CHARACTERS] + "\n[the log goes on]"
        device = self._queue.device
        # Some compilers enforce this limit themselves.
        if re.search(r"too much shared data|local memory .*exceeds", log):
            return skip(
                f"The kernel needs more local memory than the {device.local_bytes:,} bytes that "
                f"{device.name} allows. Try a smaller tile or work-group.\n{log}"
            )
        return Stop(Status.BUILD_FAILED, f"The build failed:\n{log}")


def _entry(wanted: str | None, names: list[str]) -> str:
    if wanted is None and len(names) != 1:
        found = f"kernels {', '.join(names)}" if names else "no kernel"
        raise _refusal(f"The source has {found}. Name one with `entry` in the manifest.")
    if wanted is not None and wanted not in names:
        raise _refusal(unknown("entry", wanted, names))
    return wanted or names[0]


def _refusal(reason: str) -> Stop:
    return Stop(Status.BUILD_FAILED, reason, refusal=True)
