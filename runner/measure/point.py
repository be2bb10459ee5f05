"""Measure points on one device, one after another, and turn each into a result."""

import math
import statistics
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial

from runner.analysis.intervals import median_interval
from runner.backends.opencl.context import DriverError, is_out_of_memory
from runner.backends.opencl.probes import launch_floor_s
from runner.manifest import formula
from runner.manifest.manifest import Manifest
from runner.manifest.validation import COUNT
from runner.measure.audit_launch import launch_on_input
from runner.measure.buffers import PointBuffers
from runner.measure.ceilings import CeilingCache, require_plausible
from runner.measure.counting import Tally, counting_workload, tally
from runner.measure.inputs import make_inputs
from runner.measure.preparation import prepare
from runner.measure.programs import Built, Programs
from runner.measure.repeats import loop_was_removed, time_with_repeats
from runner.measure.session import DeviceSession
from runner.measure.storage import BufferCache
from runner.measure.timing.baseline import Baseline
from runner.measure.timing.stopping import Converged
from runner.measure.trial import Timings, Trial, median
from runner.measure.verify.fresh_data import FreshData, FreshLaunch
from runner.measure.verify.outputs import OutputChecker, Scrutiny
from runner.measure.verify.reference import Reference
from runner.measure.verify.verifier import Verifier
from runner.measure.verify.weakness import TestedChecks
from runner.results.point import Point, Timing
from runner.results.result import Result, Status
from runner.workload.audit_inputs import AuditPoint
from runner.workload.outcome import (
    Failures,
    Outcome,
    PointAborted,
    WorkerOptions,
    announcer,
    skip,
    user_code,
)
from runner.workload.resolved_point import ResolvedPoint, resolve_point
from runner.workload.workload import Workload, declared_work

MAX_FLOOR_LAUNCHES = 16
# The host memory that judging in double may take, as a multiple of a point's buffers.
DOUBLE_FOOTPRINTS = 8


class PointRunner:
    def __init__(
        self,
        session: DeviceSession,
        manifests: Mapping[str, Manifest],
        options: WorkerOptions,
        fatal: Failures,
    ) -> None:
        self._session = session
        self._manifests = manifests
        self._options = options
        self._programs = Programs(session.queue, session.watchdog, options.timeout_s, fatal)
        self._storage = BufferCache(session.queue, options.seed)
        self._fresh_data = FreshData(
            session, self._storage, manifests.values(), options.seed, options.failed_kernels
        )
        self._announce = announcer(session.watchdog)
        self._tested_checks = TestedChecks()
        self._floor_s = cache(partial(launch_floor_s, session))
        self.keeper = CeilingCache(session, fatal)
        session.timeout_s = options.timeout_s
        session.blas_threads(allowed=not options.quiet_host)

    def measure(self, point: Point, round_: int) -> Outcome:
        resolved = resolve_point(point, self._manifests[point.kernel], self._session.device)
        blank = resolved.blank_result(round_, self._options.seed)
        try:
            if isinstance(point, AuditPoint):
                return Outcome(self._audit(point, resolved, blank))
            return Outcome(self._measure(resolved, blank))
        except PointAborted as caught:
            stop = caught
        except formula.Undefined as error:
            stop = skip(str(error))
        except MemoryError as error:
            self._storage.clear()
            stop = skip(f"The host's memory ran out: {error}")
        except DriverError as error:
            full = is_out_of_memory(error)
            reason = f"The {'device is out of memory' if full else 'driver refused'}: {error}"
            stop = PointAborted(
                Status.SKIPPED if full else Status.LAUNCH_FAILED, reason, tainted=True
            )
        if stop.status in (Status.WRONG_OUTPUT, Status.IMPLAUSIBLE):
            self._fresh_data.note_failure(point.kernel)
        result = replace(
            blank,
            status=stop.status,
            reason=stop.reason,
            rel_error=stop.rel_error,
            max_abs_error=stop.max_abs_error,
            finished_at=time.time(),
        )
        return Outcome(result, stop.tainted, stop.refusal)

    def _measure(self, resolved: ResolvedPoint, blank: Result) -> Result:
        session, point, seed = self._session, resolved.point, self._options.seed
        workload, built = prepare(resolved, self._programs, session.instruments.guard_overhead)
        self._storage.make_room(workload)

        buffers = self._buffers(workload)
        reference = Reference(workload, seed, self._announce)
        is_fresh_due = self._fresh_data.is_due(workload, built)
        scrutiny = Scrutiny(
            in_double=self._storage.has_room(DOUBLE_FOOTPRINTS * workload.footprint_bytes),
            as_written_first=is_fresh_due,
            test_the_reference=True,
            spoiled_outputs=self._tested_checks.versions_due(workload),
        )
        checker = OutputChecker(buffers, reference, scrutiny)
        floor_launches = min(point.launches_per_sample, MAX_FLOOR_LAUNCHES)
        floor_s = self._floor_s(point.timing, point.cache == "cold", floor_launches)
        verifier = Verifier(buffers)
        trial = Trial(session, built, buffers, verifier, checker)
        result = _timed(blank, trial.run(self._rule(point), overlap=not self._options.quiet_host))
        weakness = checker.weakness
        self._tested_checks.note(workload, is_weak=bool(weakness))
        result = self._with_baseline(result, reference, buffers)

        spec, amended = workload.resolved.variant.spec, {}
        removed = self._repeats_removed(buffers)
        unjudged = None
        if is_fresh_due:
            unjudged = self._launch_on_fresh_data(buffers, built, verifier, scrutiny, result)
        if not unjudged:  # Otherwise the next point is due too.
            built.passed[resolved.local_size] += 1
        if removed and spec.repeats:
            amended[spec.repeats] = 1
        counted = self._tally(workload, reference, verifier)
        if counted:
            amended[COUNT] = counted.count
        work = declared_work(workload, amended)
        verified = checker.is_verified and not unjudged
        require_plausible(self.keeper, workload, work, result.launch_s or 0, verified)
        stages_s = result.stages_s or {}
        largest = max(  # launch of the longest stage
            workload.launches, key=lambda one: (stages_s.get(one.stage or "", 0), one.work_items)
        )
        local = largest.local_size
        return replace(
            result,
            verified=verified,
            weak_check=weakness or unjudged,
            rel_error=checker.error.rel_error if checker.error else None,
            max_abs_error=checker.error.max_abs_error if checker.error else None,
            build_s=built.build_s,
            launch_floor_s=floor_s and floor_s * len(workload.launches),
            flops=work.flops,
            bytes=work.bytes,
            items=work.items,
            footprint_bytes=workload.footprint_bytes,
            work_items=largest.work_items,
            work_groups=largest.work_items // math.prod(local) if local else None,
            peak_gflops=self.keeper.value(workload.precision) * workload.ceiling_factor or None,
            peak_gbps=self.keeper.value("memory") or None,
            counting_s=counted.kernel_s if counted else None,
            repeats_removed=removed,
            finished_at=time.time(),
        )

    def _audit(self, point: AuditPoint, resolved: ResolvedPoint, blank: Result) -> Result:
        workload, built = prepare(
            resolved, self._programs, self._session.instruments.guard_overhead
        )
        self._storage.make_room(workload)
        self._session.watchdog.expect("set-up")
        checker = launch_on_input(
            self._session, self._storage, point, workload, built, self._options.seed
        )
        return replace(blank, verified=checker.is_verified, weak_check=checker.weakness)

    def _buffers(self, workload: Workload) -> PointBuffers:
        session = self._session
        session.watchdog.expect("set-up")
        inputs = make_inputs(workload, self._storage, self._options.seed, self._announce)
        session.watchdog.expect("set-up")
        return PointBuffers(workload, session.queue, session.instruments, self._storage, inputs)

    def _launch_on_fresh_data(
        self,
        buffers: PointBuffers,
        built: Built,
        timed: Verifier,
        scrutiny: Scrutiny,
        result: Result,
    ) -> str | None:
        """Raises Stop for a kernel that fails. Returns why it could not be judged, if so."""
        input_bytes = sum(memory.nbytes for memory in buffers.own_inputs.values())
        if not self._storage.has_room(input_bytes):
            return "The host has no memory for a launch on fresh data. Try a smaller size."
        self._session.watchdog.expect("set-up")
        launch = FreshLaunch(
            self._session, self._fresh_data, buffers, built, timed.accepted, scrutiny.in_double
        )
        unjudged = launch.run(result.launch_s or 0)
        launch.require_no_kept_work(self._programs, result.launch_s or 0)
        return unjudged

    def _repeats_removed(self, buffers: PointBuffers) -> bool | None:
        resolved = buffers.workload.resolved
        if not (name := resolved.variant.spec.repeats):
            return None
        timer = partial(time_with_repeats, self._session, self._programs, buffers)
        return loop_was_removed(formula.integer(name, resolved.names), timer)

    def _tally(self, workload: Workload, reference: Reference, timed: Verifier) -> Tally | None:
        session, counting = self._session, workload.resolved.variant.spec.counting
        if not counting:
            return None
        workload = counting_workload(workload, counting)
        buffers = self._buffers(workload)
        verifier = Verifier(buffers)
        verifier.accepted = timed.accepted
        checker = OutputChecker(buffers, reference, Scrutiny())
        return tally(session, self._programs, buffers, verifier, checker)

    def _rule(self, point: Point) -> Converged:
        sampling = self._options.sampling[point.timing]
        return Converged(sampling.precision, sampling.time_cap_s)

    def _with_baseline(self, result: Result, reference: Reference, buffers: PointBuffers) -> Result:
        resolved = buffers.workload.resolved
        if not (self._options.baseline and resolved.variant.spec.reference):
            return result
        is_function = isinstance(resolved.variant.spec.reference, str)
        baseline = Baseline(reference, buffers.inputs(), buffers.outputs(), is_function)
        self._session.watchdog.expect("baseline")
        with (
            self._session.blas_threads(allowed=True),
            user_code(f"The baseline of {result.kernel}"),
        ):
            times = sorted(baseline.samples_s(self._rule(resolved.point)))
        low_s, high_s = median_interval(times) or (None, None)
        return replace(
            result,
            baseline_s=statistics.median(times),
            baseline_ci_low_s=low_s,
            baseline_ci_high_s=high_s,
        )


def _timed(blank: Result, timings: Timings) -> Result:
    samples, trips = timings.samples, timings.trips
    times = [sample.time_s for sample in samples]
    low_s, high_s = median_interval(sorted(times)) or (None, None)
    staged = [sample.stages_s for sample in samples if sample.stages_s]
    copies = samples if blank.timing is Timing.AMORTIZED else trips
    return replace(
        blank,
        samples_s=tuple(times),
        time_s=statistics.median(times),
        time_min_s=min(times),
        time_ci_low_s=low_s,
        time_ci_high_s=high_s,
        h2d_s=median(sample.h2d_s for sample in copies),
        enqueue_s=median(sample.enqueue_s for sample in samples),
        kernel_s=median(sample.kernel_s for sample in samples),
        d2h_s=median(sample.d2h_s for sample in copies),
        total_s=median(trip.time_s for trip in trips),
        first_launch_s=timings.first_launch_s,
        stages_s={name: statistics.median(s[name] for s in staged) for name in staged[0]}
        if staged
        else None,
    )
