"""Cache the worker's built kernels, so that each is built and checked once for all sizes."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field, replace

from runner.backends.base import Compiler, Executable
from runner.errors import UserError
from runner.manifest.code import scripts
from runner.manifest.spelling import Shape
from runner.process.watchdog import Watchdog
from runner.workload.arguments import ImageSampler
from runner.workload.outcome import FatalSteps, PointAborted
from runner.workload.resolved_point import ResolvedPoint
from runner.workload.workload import Workload, build_workload

MAX_CACHED_BUILDS = 256


@dataclass
class Build:
    """An executable, and what earlier points have done with it. The `BuildCache` owns it.

    The history is kept for each work-group size, because a driver may compile the kernel again for
    a new size. The size None means that the driver chooses.
    """

    executable: Executable
    # These work-group sizes have been launched, so their JIT compilation is over.
    launched: set[Shape | None] = field(default_factory=set)
    # These work-group sizes have had their automatic warm-up.
    warmed_up: set[Shape | None] = field(default_factory=set)
    # The number of points that passed. It decides when the next launch on fresh data is due.
    passed: Counter[Shape | None] = field(default_factory=Counter)


class BuildCache:
    """The most recently used builds of one worker. It also remembers the builds that failed."""

    def __init__(
        self, compiler: Compiler, watchdog: Watchdog, timeout_s: float, fatal: FatalSteps
    ) -> None:
        """`fatal` holds the builds that crashed or hung an earlier worker. None is tried again."""
        self._compiler = compiler
        self._watchdog = watchdog
        self._timeout_s = timeout_s
        self._cached: dict[str, Build | PointAborted] = {
            key: PointAborted(*failure) for key, failure in fatal.items()
        }

    def prepare(
        self, resolved: ResolvedPoint, guard_overhead: int, prepared: Workload | None = None
    ) -> tuple[Workload, Build]:
        """Compute a point's workload and build its kernels, or raise `PointAborted`.

        The device's limits are checked first, so a point that exceeds one costs no build.
        `prepared` is the point's workload, if that is already computed.
        """
        sources = resolved.variant.sources
        scripts.set_start_folder(sources.folder, sources.started_in)
        workload = prepared or build_workload(resolved)
        self._compiler.require_limits(workload, guard_overhead)
        build = self.get(workload)
        executable = build.executable
        if executable.structs:  # Only the compiler knows a struct's padding, so sizes may change.
            workload = build_workload(resolved, executable.structs)
            self._compiler.require_limits(workload, guard_overhead)
        executable.require_limits(workload)
        if constant_buffers := executable.constant_buffers(workload):
            workload = replace(workload, constant_buffers=constant_buffers)
        return workload, build

    def get(self, workload: Workload) -> Build:
        """Return the build for this variant, macros and types, and compile it if it is new."""
        variant = workload.resolved.variant
        # The types are listed because a build is checked against them, and they can follow a dim.
        types = [one.type.name for one in workload.arguments if not isinstance(one, ImageSampler)]
        identity = (workload.resolved.point.manifest_key, variant.name, workload.defines, types)
        key = hashlib.sha256(repr(identity).encode()).hexdigest()
        outcome = self._cached.pop(key, None)
        if outcome is None:
            if changed := variant.sources.changed():
                raise UserError(f"{', '.join(changed)} changed during the sweep. Start a new one.")
            self._watchdog.expect("build", self._timeout_s, key)
            try:
                outcome = Build(self._compiler.build(workload))
            except PointAborted as aborted:
                outcome = aborted
        self._cached[key] = outcome  # The dictionary's last entry is the most recently used one.
        if len(self._cached) > MAX_CACHED_BUILDS:
            del self._cached[next(iter(self._cached))]
        if isinstance(outcome, PointAborted):
            raise outcome.with_traceback(None)
        return outcome
