"""Measure points on one device, one after another, and turn each into a result."""

import math
import statistics
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial

from runner.analysis.intervals import median_interval
from runner.analysis.repeats import loop_was_removed
from runner.manifest import formula
from runner.manifest.consistency import COUNT
from runner.manifest.model import Manifest
from runner.measure.audit_inputs import AuditPoint
from runner.measure.audit_launch import launch_on_input
from runner.measure.baseline import Baseline
from runner.measure.case import Case
from runner.measure.ceilings import CeilingKeeper
from runner.measure.choice import Choice, choose
from runner.measure.counting import Tally, counting_case, tally
from runner.measure.failure import Stop, announcer, skip, user_code
from runner.measure.inputs import make_inputs
from runner.measure.options import Failures, Options, Outcome
from runner.measure.plausibility import require_plausible
from runner.measure.preparation import prepare
from runner.measure.probes import launch_floor_s
from runner.measure.programs import Built, Programs
from runner.measure.repeats import time_with_repeats
from runner.measure.rig import Rig
from runner.measure.stopping import Converged
from runner.measure.storage import Storage
from runner.measure.trial import Timings, Trial, median
from runner.measure.verify.fresh_data import FreshData, FreshLaunch
from runner.measure.verify.outputs import OutputChecker, Scrutiny
from runner.measure.verify.reference import Reference
from runner.measure.verify.verifier import Verifier
from runner.measure.verify.weakness import TestedChecks
from runner.measure.work import declared_work
from runner.measure.workspace import Workspace
from runner.opencl.queue import DriverError, is_out_of_memory
from runner.results.point import Point, Timing
from runner.results.record import Result, Status

MAX_FLOOR_LAUNCHES = 16
# The host memory that judging in double may take, as a multiple of a point's buffers.
DOUBLE_FOOTPRINTS = 8


class Bench:
    def __init__(
        self, rig: Rig, manifests: Mapping[str, Manifest], options: Options, fatal: Failures
    ) -> None:
        self._rig = rig
        self._manifests = manifests
        self._options = options
        self._programs = Programs(rig.queue, rig.watchdog, options.timeout_s, fatal)
        self._storage = Storage(rig.queue, options.seed)
        self._fresh_data = FreshData(
            rig, self._storage, manifests.values(), options.seed, options.failed_kernels
        )
        self._announce = announcer(rig.watchdog)
        self._tested_checks = TestedChecks()
        self._floor_s = cache(partial(launch_floor_s, rig))
        self.keeper = CeilingKeeper(rig, fatal)
        rig.timeout_s = options.timeout_s
        rig.blas_threads(allowed=not options.quiet_host)

    def measure(self, point: Point, round_: int) -> Outcome:
        choice = choose(point, self._manifests[point.kernel], self._rig.device)
        blank = choice.blank_result(round_, self._options.seed)
        try:
            if isinstance(point, AuditPoint):
                return Outcome(self._audit(point, choice, blank))
            return Outcome(self._measure(choice, blank))
        except Stop as caught:
            stop = caught
        except formula.Undefined as error:
            stop = skip(str(error))
        except MemoryError as error:
            self._storage.clear()
            stop = skip(f"The host's memory ran out: {error}")
        except DriverError as error:
            full = is_out_of_memory(error)
            reason = f"The {'device is out of memory' if full else 'driver refused'}: {error}"
            stop = Stop(Status.SKIPPED if full else Status.LAUNCH_FAILED, reason, tainted=True)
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

    def _measure(self, choice: Choice, blank: Result) -> Result:
        rig, point, seed = self._rig, choice.point, self._options.seed
        case, built = prepare(choice, self._programs, rig.service.guard_overhead)
        self._storage.make_room(case)

        workspace = self._workspace(case)
        reference = Reference(case, seed, self._announce)
        is_fresh_due = self._fresh_data.is_due(case, built)
        scrutiny = Scrutiny(
            in_double=self._storage.has_room(DOUBLE_FOOTPRINTS * case.footprint_bytes),
            as_written_first=is_fresh_due,
            test_the_reference=True,
            spoiled_outputs=self._tested_checks.versions_due(case),
        )
        checker = OutputChecker(workspace, reference, scrutiny)
        floor_launches = min(point.launches_per_sample, MAX_FLOOR_LAUNCHES)
        floor_s = self._floor_s(point.timing, point.cache == "cold", floor_launches)
        verifier = Verifier(workspace)
        trial = Trial(rig, built, workspace, verifier, checker)
        result = _timed(blank, trial.run(self._rule(point), overlap=not self._options.quiet_host))
        weakness = checker.weakness
        self._tested_checks.note(case, is_weak=bool(weakness))
        result = self._with_baseline(result, reference, workspace)

        spec, amended = case.choice.variant.spec, {}
        removed = self._repeats_removed(workspace)
        unjudged = None
        if is_fresh_due:
            unjudged = self._launch_on_fresh_data(workspace, built, verifier, scrutiny, result)
        if not unjudged:  # Otherwise the next point is due too.
            built.passed[choice.local_size] += 1
        if removed and spec.repeats:
            amended[spec.repeats] = 1
        counted = self._tally(case, reference, verifier)
        if counted:
            amended[COUNT] = counted.count
        work = declared_work(case, amended)
        verified = checker.is_verified and not unjudged
        require_plausible(self.keeper, case, work, result.launch_s or 0, verified)
        stages_s = result.stages_s or {}
        largest = max(  # launch of the longest stage
            case.launches, key=lambda one: (stages_s.get(one.stage or "", 0), one.work_items)
        )
        local = largest.local_size
        return replace(
            result,
            verified=verified,
            weak_check=weakness or unjudged,
            rel_error=checker.error.rel_error if checker.error else None,
            max_abs_error=checker.error.max_abs_error if checker.error else None,
            build_s=built.build_s,
            launch_floor_s=floor_s and floor_s * len(case.launches),
            flops=work.flops,
            bytes=work.bytes,
            items=work.items,
            footprint_bytes=case.footprint_bytes,
            work_items=largest.work_items,
            work_groups=largest.work_items // math.prod(local) if local else None,
            peak_gflops=self.keeper.value(case.precision) * case.ceiling_factor or None,
            peak_gbps=self.keeper.value("memory") or None,
            counting_s=counted.kernel_s if counted else None,
            repeats_removed=removed,
            finished_at=time.time(),
        )

    def _audit(self, point: AuditPoint, choice: Choice, blank: Result) -> Result:
        case, built = prepare(choice, self._programs, self._rig.service.guard_overhead)
        self._storage.make_room(case)
        self._rig.watchdog.expect("set-up")
        checker = launch_on_input(self._rig, self._storage, point, case, built, self._options.seed)
        return replace(blank, verified=checker.is_verified, weak_check=checker.weakness)

    def _workspace(self, case: Case) -> Workspace:
        rig = self._rig
        rig.watchdog.expect("set-up")
        inputs = make_inputs(case, self._storage, self._options.seed, self._announce)
        rig.watchdog.expect("set-up")
        return Workspace(case, rig.queue, rig.service, self._storage, inputs)

    def _launch_on_fresh_data(
        self,
        workspace: Workspace,
        built: Built,
        timed: Verifier,
        scrutiny: Scrutiny,
        result: Result,
    ) -> str | None:
        """Raises Stop for a kernel that fails. Returns why it could not be judged, if so."""
        input_bytes = sum(memory.nbytes for memory in workspace.own_inputs.values())
        if not self._storage.has_room(input_bytes):
            return "The host has no memory for a launch on fresh data. Try a smaller size."
        self._rig.watchdog.expect("set-up")
        launch = FreshLaunch(
            self._rig, self._fresh_data, workspace, built, timed.accepted, scrutiny.in_double
        )
        unjudged = launch.run(result.launch_s or 0)
        launch.require_no_kept_work(self._programs, result.launch_s or 0)
        return unjudged

    def _repeats_removed(self, workspace: Workspace) -> bool | None:
        choice = workspace.case.choice
        if not (name := choice.variant.spec.repeats):
            return None
        timer = partial(time_with_repeats, self._rig, self._programs, workspace)
        return loop_was_removed(formula.integer(name, choice.names), timer)

    def _tally(self, case: Case, reference: Reference, timed: Verifier) -> Tally | None:
        rig, counting = self._rig, case.choice.variant.spec.counting
        if not counting:
            return None
        case = counting_case(case, counting)
        workspace = self._workspace(case)
        verifier = Verifier(workspace)
        verifier.accepted = timed.accepted
        checker = OutputChecker(workspace, reference, Scrutiny())
        return tally(rig, self._programs, workspace, verifier, checker)

    def _rule(self, point: Point) -> Converged:
        sampling = self._options.sampling[point.timing]
        return Converged(sampling.precision, sampling.time_cap_s)

    def _with_baseline(self, result: Result, reference: Reference, workspace: Workspace) -> Result:
        choice = workspace.case.choice
        if not (self._options.baseline and choice.variant.spec.reference):
            return result
        is_function = isinstance(choice.variant.spec.reference, str)
        baseline = Baseline(reference, workspace.inputs(), workspace.outputs(), is_function)
        self._rig.watchdog.expect("baseline")
        with self._rig.blas_threads(allowed=True), user_code(f"The baseline of {result.kernel}"):
            times = sorted(baseline.samples_s(self._rule(choice.point)))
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
