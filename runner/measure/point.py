"""Measure points on one device, and turn each into a result.

`PointRunner._run_steps` is the whole procedure for one point, from top to bottom.
"""

import math
import statistics
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial

from runner.analysis.intervals import median_interval
from runner.backends.base import DeviceError
from runner.manifest import formula
from runner.manifest.manifest import Manifest
from runner.manifest.validation import COUNT
from runner.measure.audit_launch import launch_on_input
from runner.measure.buffer_cache import BufferCache
from runner.measure.buffers import PointBuffers
from runner.measure.builds import Build, BuildCache
from runner.measure.calls.executable import BoundCall, CallCompiler
from runner.measure.calls.sealed import CallBuffers, SealedLaunches
from runner.measure.ceilings import CeilingCache, arithmetic_ceiling, require_plausible
from runner.measure.counting import WorkCount, count_work, counting_workload
from runner.measure.inputs import make_inputs
from runner.measure.launches import PointLaunches
from runner.measure.lookahead import Lookahead
from runner.measure.repeats import loop_was_removed, time_with_repeats
from runner.measure.session import DeviceSession
from runner.measure.timing.baseline import Baseline
from runner.measure.timing.sampler import launch_floor_s
from runner.measure.timing.stopping import Converged
from runner.measure.verify.fresh_data import FreshData
from runner.measure.verify.fresh_launch import FreshLaunch
from runner.measure.verify.outputs import OutputChecker, Scrutiny
from runner.measure.verify.reference import Reference
from runner.measure.verify.verifier import Verifier
from runner.measure.verify.weakness import TestedChecks
from runner.results.device import usable_cores
from runner.results.point import Point
from runner.results.result import Result, Status
from runner.workload.audit_inputs import AuditPoint
from runner.workload.memory import host_bytes
from runner.workload.outcome import (
    WRONG_RESULTS,
    FatalSteps,
    Outcome,
    PointAborted,
    WorkerOptions,
    announcer,
    skip,
    user_code,
)
from runner.workload.resolved_point import ResolvedPoint
from runner.workload.workload import Work, Workload, declared_work

MAX_FLOOR_LAUNCHES = 16
# Checking the outputs in double precision may need this many times the size of a point's buffers in
# host memory.
DOUBLE_FOOTPRINTS = 8
BLAS_SHARE = 0.75  # Beside a GPU, references and checks get this share of the host's cores.


class PointRunner:
    """Measures the points of one sweep on one device, one after another.

    The `Worker` owns it. It keeps what the points share: the builds, the buffers, the ceilings and
    the launch floors.
    """

    def __init__(
        self,
        session: DeviceSession,
        manifests: Mapping[str, Manifest],
        options: WorkerOptions,
        fatal: FatalSteps,
    ) -> None:
        self._session = session
        self._lookahead = Lookahead(manifests, session.device)
        self._options = options
        self._builds = BuildCache(CallCompiler(session), session.watchdog, options.timeout_s, fatal)
        self._buffer_cache = BufferCache(session.queue, options.seed)
        self._fresh_data = FreshData(
            session, self._buffer_cache, manifests.values(), options.seed, options.failed_kernels
        )
        self._empty_call = BoundCall(session, session.host_code.launch_empty).as_launch()
        self._announce = announcer(session.watchdog)
        self._tested_checks = TestedChecks()
        self._cached_floor_s = cache(partial(launch_floor_s, session))
        self.ceiling_cache = CeilingCache(session, fatal, options.uncached_ceilings)
        self.neighbour: PointRunner | None = None  # It serves another back end on the same card.
        session.timeout_s = options.timeout_s
        # NumPy's BLAS threads busy-wait after their work. If they occupy every core, the parent
        # process must share this worker's core, which delays each point by about a millisecond.
        # So even beside a GPU, BLAS gets only a part of the cores.
        session.limit_blas(1 if options.quiet_host else math.ceil(BLAS_SHARE * usable_cores()))

    @property
    def _seed(self) -> int:
        """The seed of the point that is being measured."""
        return self._buffer_cache.pool.seed

    def measure(self, point: Point, round_: int, following: Point | None = None) -> Outcome:
        """Measure a point. A failure or a skip becomes the result's status, and is not raised.

        `following` is the point that is likely to come next.
        """
        resolved = self._lookahead.resolve(point)
        self._buffer_cache.use_seed(self._options.seed if point.seed is None else point.seed)
        blank = resolved.blank_result(round_, self._seed)
        try:
            with self._session.translate_errors():
                if isinstance(point, AuditPoint):
                    return Outcome(self._audit(point, resolved, blank))
                return Outcome(self._run_steps(resolved, blank, following))
        except PointAborted as caught:
            aborted = caught
        except formula.Undefined as error:
            aborted = skip(str(error))
        except MemoryError as error:
            self._buffer_cache.clear()
            aborted = skip(f"The host's memory ran out: {error}")
        except DeviceError as error:
            if error.out_of_memory:
                aborted = skip(f"The device is out of memory: {error}")
            else:
                aborted = PointAborted(Status.LAUNCH_FAILED, f"The driver refused: {error}")
            aborted.tainted = True
        if aborted.status in WRONG_RESULTS:
            self._fresh_data.note_failure(point.kernel)
            # A call's stray work could still write into the next point's buffers.
            aborted.tainted |= resolved.variant.spec.call is not None
        result = replace(
            blank,
            status=aborted.status,
            reason=aborted.reason,
            rel_error=aborted.rel_error,
            max_abs_error=aborted.max_abs_error,
            finished_at=time.time(),
        )
        return Outcome(result, aborted.tainted, aborted.manifest_at_fault)

    def make_way_for(self, workload: Workload) -> None:
        """Free the memory that is kept for later points, if the neighbour's point might need it."""
        host_need = host_bytes(workload) + DOUBLE_FOOTPRINTS * workload.footprint_bytes
        if self._buffer_cache.is_in_the_way_of(workload, host_need):
            self._buffer_cache.clear()
            self._session.instruments.release_memory()

    def _run_steps(self, resolved: ResolvedPoint, blank: Result, following: Point | None) -> Result:
        """Measure one point. The numbered steps are those of "One point" in docs/measuring.md.

        Any step can raise `PointAborted`, and the point then gets no times or rates.
        """
        point = resolved.point

        # 1. Limits: skip a point that is too large, before anything is allocated for it.
        workload, build = self._build_within_limits(resolved)

        # 2. The verified launch.
        buffers = self._allocate_buffers(workload)
        reference = Reference(workload, self._seed, self._announce)
        is_fresh_data_due = self._fresh_data.is_due(workload, build)
        scrutiny = self._scrutiny(workload, reference, is_fresh_data_due)
        checker = OutputChecker(buffers, reference, scrutiny)
        floor_s = self._launch_floor_s(workload)
        launches = PointLaunches(self._session, build, buffers, checker)
        prepare_next = partial(self._lookahead.prepare, following)
        launches.run_verified_launch(not self._options.quiet_host, prepare_next)

        # 3. Warm-up.
        launches.warm_up()

        # 4. Samples.
        launches.take_samples(self._stopping_criterion(point))

        # 5. The last sample is judged too. Only then do the times enter the result.
        launches.verify_last_sample()
        result = launches.add_times(blank)
        weakness = checker.weakness
        self._tested_checks.note(workload, reference, is_weak=bool(weakness))

        # These optional measurements need the samples' data, which the next step replaces.
        if self._options.energy:
            result = launches.add_energy(result)
        result = self._with_baseline(result, reference, buffers)
        repeats_removed = self._repeats_removed(buffers)

        # 6. Fresh data. If the output cannot be judged on it, the next point gets this step too.
        # A call's launches are sealed from here on, which shows work outside its span.
        doubt = None
        if is_fresh_data_due:
            doubt = self._launch_on_fresh_data(buffers, build, launches.verifier, checker, result)
        if not doubt:
            build.passed[resolved.local_size] += 1
        verified = checker.is_verified and not doubt

        # 7. Ceilings: find how much work a launch does, and refuse an impossible rate.
        counted = self._count_work(workload, reference, launches.verifier)
        work = _work_done(workload, repeats_removed, counted)
        ceilings, launch_s = self.ceiling_cache, result.launch_s or 0
        arithmetic = arithmetic_ceiling(ceilings, workload, build, work, launch_s, verified)
        require_plausible(ceilings, workload, arithmetic, work, launch_s, verified)

        peak_gflops = ceilings.value(arithmetic.resource) * arithmetic.factor
        return replace(
            _with_main_launch(result, workload, build),
            verified=verified,
            weak_check=weakness or doubt,
            rel_error=checker.error.rel_error if checker.error else None,
            max_abs_error=checker.error.max_abs_error if checker.error else None,
            build_s=build.executable.build_s,
            launch_floor_s=floor_s,
            flops=work.flops,
            bytes=work.bytes,
            items=work.items,
            footprint_bytes=workload.footprint_bytes,
            peak_gflops=peak_gflops or None,
            peak_gbps=self.ceiling_cache.value("memory") or None,
            counting_s=counted.kernel_s if counted else None,
            repeats_removed=repeats_removed,
            finished_at=time.time(),
        )

    def _audit(self, point: AuditPoint, resolved: ResolvedPoint, blank: Result) -> Result:
        """Launch the kernel once on one of the inputs of `audit`. The result has no times."""
        workload, build = self._build_within_limits(resolved)
        self._session.watchdog.expect("set-up")
        seed = self._seed
        checker = launch_on_input(self._session, self._buffer_cache, point, workload, build, seed)
        return replace(blank, verified=checker.is_verified, weak_check=checker.weakness)

    def _build_within_limits(self, resolved: ResolvedPoint) -> tuple[Workload, Build]:
        """Build the point's kernels. Skip the point if the device or the host cannot hold it."""
        overhead = self._session.instruments.guard_overhead
        prepared = self._lookahead.workload(resolved)
        workload, build = self._builds.prepare(resolved, overhead, prepared)
        if self.neighbour:
            self.neighbour.make_way_for(workload)
        self._buffer_cache.make_room(workload)
        return workload, build

    def _scrutiny(
        self, workload: Workload, reference: Reference, is_fresh_data_due: bool
    ) -> Scrutiny:
        """Decide how thoroughly this point's outputs, and the manifest's check, are examined."""
        return Scrutiny(
            in_double=self._buffer_cache.has_room(DOUBLE_FOOTPRINTS * workload.footprint_bytes),
            as_written_first=is_fresh_data_due,
            test_the_reference=True,
            spoiled_outputs=self._tested_checks.versions_due(workload, reference),
        )

    def _launch_floor_s(self, workload: Workload) -> float | None:
        """Return the time that the point's launches would take if their kernels were empty."""
        point = workload.resolved.point
        launches = min(point.launches_per_sample, MAX_FLOOR_LAUNCHES)
        if workload.is_call:
            return self._cached_floor_s(point.timing, workload.is_cold, launches, self._empty_call)
        floor_s = self._cached_floor_s(point.timing, workload.is_cold, launches)
        return floor_s * len(workload.launches) if floor_s else None

    def _allocate_buffers(self, workload: Workload) -> PointBuffers:
        """Make the point's input data, and set up its guarded buffers on the device."""
        session = self._session
        session.watchdog.expect("set-up")
        inputs = make_inputs(workload, self._buffer_cache, self._seed, self._announce)
        session.watchdog.expect("set-up")
        kind = CallBuffers if workload.is_call else PointBuffers
        return kind(workload, session, self._buffer_cache, inputs)

    def _launch_on_fresh_data(
        self,
        buffers: PointBuffers,
        build: Build,
        timed: Verifier,
        checker: OutputChecker,
        result: Result,
    ) -> str | None:
        """Check the kernel on data that it has not seen, and raise `PointAborted` if it fails.

        Return None if it passed, or the reason why it could not be checked.
        """
        session, typical_s, launch_s = self._session, result.launch_s or 0, None
        if isinstance(buffers, CallBuffers):
            sealed = SealedLaunches(session, build, buffers)
            sealed.require_work_inside_span(timed, checker, typical_s)
            sealed.require_no_kept_result(typical_s)
            launch_s = sealed.launch_s
        input_bytes = sum(memory.nbytes for memory in buffers.timed_inputs.values())
        if not self._buffer_cache.has_room(input_bytes):
            return "The host has no memory for a launch on fresh data. Try a smaller size."
        session.watchdog.expect("set-up")
        in_double = checker.scrutiny.in_double
        launch = FreshLaunch(
            session, self._fresh_data, buffers, build, timed.accepted, in_double, launch_s
        )
        doubt = launch.run(typical_s)
        launch.require_no_kept_work(self._builds, typical_s)
        if buffers.workload.is_call or not build.passed.total():
            launch.require_full_precision()
        return doubt

    def _repeats_removed(self, buffers: PointBuffers) -> bool | None:
        """Whether the compiler removed the manifest's `repeats` loop. None if that is not known."""
        resolved = buffers.workload.resolved
        if not (name := resolved.variant.spec.repeats):
            return None
        timer = partial(time_with_repeats, self._session, self._builds, buffers)
        return loop_was_removed(formula.integer(name, resolved.names), timer)

    def _count_work(
        self, workload: Workload, reference: Reference, timed: Verifier
    ) -> WorkCount | None:
        """Run the counting build, if the manifest has one. Its outputs must be right too."""
        session, counting = self._session, workload.resolved.variant.spec.counting
        if not counting:
            return None
        workload = counting_workload(workload, counting)
        buffers = self._allocate_buffers(workload)
        verifier = Verifier(buffers)
        verifier.accepted = timed.accepted
        checker = OutputChecker(buffers, reference, Scrutiny())
        return count_work(session, self._builds, buffers, verifier, checker)

    def _stopping_criterion(self, point: Point) -> Converged:
        sampling = self._options.sampling[point.timing]
        return Converged(sampling.precision, sampling.time_cap_s)

    def _with_baseline(self, result: Result, reference: Reference, buffers: PointBuffers) -> Result:
        """Add the time of the manifest's reference on the host, if the sweep asks for it."""
        resolved = buffers.workload.resolved
        if not (self._options.baseline and resolved.variant.spec.reference):
            return result
        is_function = isinstance(resolved.variant.spec.reference, str)
        baseline = Baseline(reference, buffers.inputs(), buffers.outputs(), is_function)
        self._session.watchdog.expect("baseline")
        what = f"The baseline of {result.kernel}"
        with self._session.limit_blas(None), user_code(what):
            times = sorted(baseline.samples_s(self._stopping_criterion(resolved.point)))
        low_s, high_s = median_interval(times) or (None, None)
        return replace(
            result,
            baseline_s=statistics.median(times),
            baseline_ci_low_s=low_s,
            baseline_ci_high_s=high_s,
        )


def _work_done(workload: Workload, repeats_removed: bool | None, counted: WorkCount | None) -> Work:
    """Evaluate the manifest's work formulas, with what was measured about the kernel.

    A loop that the compiler removed counts as one repeat. The name `count` gets the counted value.
    """
    measured = {}
    if repeats_removed and (repeats := workload.resolved.variant.spec.repeats):
        measured[repeats] = 1
    if counted:
        measured[COUNT] = counted.count
    return declared_work(workload, measured)


def _with_main_launch(result: Result, workload: Workload, build: Build) -> Result:
    """Add the sizes and resources of the slowest stage's largest launch. A call has none."""
    if workload.is_call:
        return result
    stages_s = result.stages_s or {}
    main = max(
        workload.launches, key=lambda one: (stages_s.get(one.stage or "", 0), one.work_items)
    )
    return replace(
        result,
        work_items=main.work_items,
        work_groups=main.work_items // math.prod(main.local_size) if main.local_size else None,
        resources=build.executable.resources(main),
    )
