"""The launches of one point: the verified launch, the warm-up and the timed samples.

`PointRunner` in `point.py` calls the steps that this module defines.
"""

import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from runner import units
from runner.analysis.intervals import MIN_SAMPLES, median_interval
from runner.measure.buffers import PointBuffers
from runner.measure.builds import Build
from runner.measure.session import DeviceSession
from runner.measure.timing.energy import EnergyMeter
from runner.measure.timing.sampler import Sample, Sampler, median
from runner.measure.timing.stopping import Fixed, Settled, StoppingCriterion
from runner.measure.verify.outputs import OutputChecker
from runner.measure.verify.verifier import Verifier
from runner.results.device_state import DeviceState
from runner.results.point import Timing
from runner.results.result import Result, Status
from runner.workload.outcome import PointAborted

# The time of one round trip shorter than this is mostly noise, so a few more are taken.
SHORT_TRIP_S = 0.001
SHORT_TRIP_REPEATS = 3
# Several samples are enqueued together only if a launch takes at least this long. On an H100, an
# event reads up to 1 µs too long while other samples wait behind it.
LONG_LAUNCH_S = 0.0005
# The launch must also take this many times as long as enqueuing it, so that the queue never runs
# empty.
LONG_ENQUEUE = 5
# Samples are suspect if a launch on reset buffers takes LESS_WORK times as long, plus NOISE_S. Up
# to FRESH_LAUNCHES further launches must all confirm that.
LESS_WORK = 4
NOISE_S = 200e-6
FRESH_LAUNCHES = 6
JIT_S = 0.005  # Any JIT compilation takes longer than this.


class PointLaunches:
    """Launches one point's kernel and keeps its samples. It lives for that point only.

    Call the public methods in the order in which they are defined. Each step raises `PointAborted`
    if the kernel fails it.
    """

    _first: Sample  # This is the very first launch, which may include JIT compilation.
    _verified_trip: Sample  # This is a verified upload, launch and download after compilation.

    def __init__(
        self, session: DeviceSession, build: Build, buffers: PointBuffers, checker: OutputChecker
    ) -> None:
        self._session = session
        self._build = build
        self._buffers = buffers
        self._workload = buffers.workload
        self._point = point = self._workload.resolved.point
        self._local_size = self._workload.resolved.local_size
        self._checker = checker
        self.verifier = Verifier(buffers)
        self._launch = launch = build.executable.bind(self._workload, buffers.memory)
        self._sampler = Sampler(session, launch, buffers, self._workload.is_cold)
        self._warm = Sampler(session, launch, buffers, cold=False)
        self._samples: list[Sample] = []
        self._device_state: DeviceState | None = None
        # In `amortized` mode, `iterations` counts the launches in one sample and not the samples.
        self._fixed_count: int | None = None
        if point.timing is not Timing.AMORTIZED and point.iterations != "auto":
            self._fixed_count = point.iterations

    def run_verified_launch(self, may_overlap: bool, meanwhile: Callable[[], None]) -> None:
        """Upload the inputs, launch on poisoned outputs, download, and check the result.

        With `may_overlap`, the host may check the outputs of a long launch while the device already
        runs the first samples. Those samples are dropped if the outputs are wrong. If they are
        right, `meanwhile` is called, so that the caller can work while the samples finish.
        """
        sampler, verifier, checker = self._sampler, self.verifier, self._checker

        def use_the_wait() -> None:
            verifier.require_first_outputs(checker)
            meanwhile()

        first = sampler.checked_round_trip(self._buffers, verifier.note_inputs)
        self._first = self._verified_trip = first
        verifier.require_first_bounds()
        is_new = self._local_size not in self._build.launched
        is_long = (first.kernel_s or 0) > LONG_LAUNCH_S + LONG_ENQUEUE * first.enqueue_s
        may_overlap = may_overlap and not self._workload.is_call
        if may_overlap and is_long and not is_new and not self._warm_up_criterion():
            count = min(self._fixed_count or MIN_SAMPLES, MIN_SAMPLES)
            self._session.monitor.begin()
            self._samples = sampler.kernels(count, use_the_wait)
        else:
            verifier.require_first_outputs(checker)
        if is_new:
            # The first launch included JIT compilation, so a second one gives the transfer times.
            self._verified_trip = sampler.checked_round_trip(self._buffers, lambda: None)
            verifier.require_later(checker, "The first launch was right, but not the second. ")
            self._build.launched.add(self._local_size)

    def warm_up(self) -> None:
        """Run untimed launches. With `warmup=auto`, each build and work-group does so only once."""
        if criterion := self._warm_up_criterion():
            self._warm.collect(self._warm.wall, criterion)
            if self._point.warmup == "auto":
                self._build.warmed_up.add(self._local_size)

    def take_samples(self, automatic: StoppingCriterion) -> None:
        """Take the timed samples. `automatic` decides how many, unless `iterations` fixes that.

        The device's sensors are read between the samples, so that no query can disturb a launch.
        """
        monitor = self._session.monitor
        take = self._sampler.sample_function(self._point.timing, self._point.launches_per_sample)

        def take_and_poll() -> Sample:
            sample = take()
            monitor.poll()
            return sample

        if not self._samples:
            monitor.begin()
        criterion = Fixed(self._fixed_count) if self._fixed_count else automatic
        self._samples = self._sampler.collect(take_and_poll, criterion, self._samples)
        self._device_state = monitor.end()

    def verify_last_sample(self) -> None:
        """Check that the last sample was right too, and that the samples did not skip work."""
        arrays = self._workload.arrays
        if self._point.launches_per_sample > 1 and any(array.role == "inout" for array in arrays):
            # Many launches in a row have updated the `inout` buffers, and the reference describes
            # only one update. So one separate launch is checked instead.
            self._warm.wall()
        self._session.expect_launch()
        self.verifier.require_later(self._checker, "The first launch was right, but not the last. ")
        self._require_same_work()

    def add_times(self, blank: Result) -> Result:
        """Return `blank` with its times filled in. This may run a few more round trips."""
        samples, trips = self._samples, self._round_trips()
        times = [sample.time_s for sample in samples]
        low_s, high_s = median_interval(sorted(times)) or (None, None)
        stages_s = None
        if staged := [sample.stages_s for sample in samples if sample.stages_s]:
            stages_s = {name: statistics.median(one[name] for one in staged) for name in staged[0]}
        copies = samples if blank.timing is Timing.AMORTIZED else trips
        is_pipeline = len(self._launch.stages) > 1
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
            first_launch_s=self._first.launch_and_wait_s,
            stages_s=stages_s,
            span_s=median(sample.span_s for sample in samples),
            host_s=median(sample.host_s for sample in samples),
            spans_s=tuple(filter(None, (one.span_s for one in samples))) if is_pipeline else (),
            device_state=self._device_state,
        )

    def add_energy(self, result: Result) -> Result:
        """Return `result` with the energy of one launch, if the device can measure that."""
        meter = EnergyMeter(self._session, self._launch, self._buffers)
        if not (result.span_s and (energy := meter.measure(result.span_s))):
            return result
        # This power is the kernel's own. A reading during short samples still shows earlier work.
        state = replace(result.device_state or DeviceState(), power_w=energy.power_w)
        return replace(result, energy_j=energy.launch_j, device_state=state)

    def _require_same_work(self) -> None:
        """Refuse a kernel whose samples are much faster than a launch on freshly reset buffers.

        For example, a kernel may store its answer in a `scratch` buffer, and only copy it in later
        launches. Its output is right, but its time is not the time of the work.
        """
        is_amortized = self._point.launches_per_sample > 1
        carried = [
            array.name
            for array in self._workload.arrays
            if (array.role == "scratch" and not array.reset)
            or (is_amortized and array.role != "in")
        ]
        typical_s = median(sample.kernel_s for sample in self._samples)
        if not (carried and typical_s):
            return

        limit_s = LESS_WORK * typical_s + NOISE_S
        times_s = [self._first.kernel_s or 0]
        while times_s[-1] > limit_s and len(times_s) <= FRESH_LAUNCHES:
            self._buffers.reset_scratch()
            times_s.append(self._warm.kernel(strict=False).kernel_s or 0)
        if times_s[-1] <= limit_s:
            return
        remedy = "Use timing=system." if is_amortized else "Give it `reset: true`."
        raise PointAborted(
            Status.IMPLAUSIBLE,
            f"The timed launches take {units.seconds(typical_s)}, and one on fresh buffers "
            f"{units.seconds(min(times_s))}. So what {' or '.join(carried)} keeps from the last "
            f"launch saves work. {remedy}",
        )

    def _warm_up_criterion(self) -> StoppingCriterion | None:
        """Return the criterion that ends the warm-up, or None if this point needs no warm-up."""
        if self._point.warmup == "auto":
            return None if self._local_size in self._build.warmed_up else Settled()
        return Fixed(self._point.warmup) if self._point.warmup else None

    def _round_trips(self) -> list[Sample]:
        """Return the round trips (upload, launch, download) that give the transfer times.

        The verified launch is such a trip. New ones are run only if its times cannot be trusted.
        """
        if self._point.timing is Timing.SYSTEM:
            return self._samples
        verified, slowest_s = self._verified_trip, max(one.time_s for one in self._samples)
        if self._point.iterations == "auto" and verified.time_s < SHORT_TRIP_S:
            count = SHORT_TRIP_REPEATS
        elif (verified.launch_and_wait_s or 0) > 2 * slowest_s + JIT_S:
            count = 1  # Some drivers compile again for a larger range, and this launch included it.
        else:
            return [verified]
        return self._warm.collect(partial(self._warm.round_trip, 1), Fixed(count))
