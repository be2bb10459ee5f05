"""One point on the device, step by step: first launch, verification, warm-up, samples."""

import itertools
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from runner import units
from runner.analysis.intervals import MIN_SAMPLES
from runner.measure.buffers import PointBuffers
from runner.measure.pipeline import Pipeline
from runner.measure.programs import Built
from runner.measure.session import DeviceSession
from runner.measure.timing.sampler import Sample, Sampler
from runner.measure.timing.stopping import Fixed, Rule, Settled
from runner.measure.verify.outputs import OutputChecker
from runner.measure.verify.verifier import Verifier
from runner.results.point import Timing
from runner.results.result import Status
from runner.workload.outcome import PointAborted

# One round trip this short is mostly noise, and a few more cost nothing.
SHORT_TRIP_S = 0.001
SHORT_TRIP_REPEATS = 3
# Only launches this long are enqueued together. On an H100, an event reads up to 1 µs too long
# while other samples wait behind it. And each launch must outlast the enqueuing of the next.
LONG_LAUNCH_S = 0.0005
LONG_ENQUEUE = 5  # times its own enqueue, besides
LESS_WORK = 4  # times faster than a launch on fresh buffers
NOISE_S = 200e-6
FRESH_LAUNCHES = 6
JIT_S = 0.005  # less than any compiler takes


def median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


@dataclass(frozen=True)
class Timings:
    samples: list[Sample]
    trips: list[Sample]  # each one upload, one launch and one download
    first_launch_s: float | None


class Trial:
    def __init__(
        self,
        session: DeviceSession,
        built: Built,
        buffers: PointBuffers,
        verifier: Verifier,
        checker: OutputChecker,
    ) -> None:
        self._session = session
        self._built = built
        self._buffers = buffers
        self._workload = buffers.workload
        self._point = self._workload.resolved.point
        self._local_size = self._workload.resolved.local_size
        self._verifier = verifier
        self._checker = checker
        pipeline = Pipeline(self._workload, built, buffers.handle)
        self._sampler = Sampler(session, pipeline, buffers, self._point.cache == "cold")
        self._warm = Sampler(session, pipeline, buffers, cold=False)

    def run(self, automatic: Rule, overlap: bool) -> Timings:
        """`automatic` decides the number of samples, unless the point fixes it.

        With `overlap`, the host may judge a long first launch while the device takes samples.
        They are dropped if it was wrong.
        """
        point, sampler, verifier = self._point, self._sampler, self._verifier
        fixed = (
            None
            if point.timing is Timing.AMORTIZED or point.iterations == "auto"
            else point.iterations
        )
        trip = first = sampler.stepwise(self._buffers, verifier.note_inputs)
        verifier.require_first_bounds()
        taken = []
        is_new, warm_up = self._local_size not in self._built.launched, self._warm_up_rule()
        long = (first.kernel_s or 0) > LONG_LAUNCH_S + LONG_ENQUEUE * first.enqueue_s
        if overlap and long and not is_new and not warm_up:
            count = min(fixed or MIN_SAMPLES, MIN_SAMPLES)
            taken = sampler.kernels(count, partial(verifier.require_first_outputs, self._checker))
        else:
            verifier.require_first_outputs(self._checker)
        if is_new:  # That launch held the JIT, so the breakdown comes from a second.
            trip = sampler.stepwise(self._buffers, lambda: None)
            verifier.require_later(
                self._checker, "The first launch was right, but not the second. "
            )
            self._built.launched.add(self._local_size)
        if warm_up:
            self._warm.collect(self._warm.wall, warm_up)
            if point.warmup == "auto":
                self._built.settled.add(self._local_size)

        take = sampler.taker(point.timing, point.launches_per_sample)
        samples = sampler.collect(take, Fixed(fixed) if fixed else automatic, taken)
        if point.launches_per_sample > 1 and any(a.role == "inout" for a in self._workload.arrays):
            self._warm.wall()  # `inout` has drifted over the launches, so a separate one is checked
        self._session.expect_launch()
        verifier.require_later(self._checker, "The first launch was right, but not the last. ")
        self._require_same_work(first, samples)
        return Timings(samples, self._trips(trip, samples), first.launch_and_wait_s)

    def _require_same_work(self, first: Sample, samples: list[Sample]) -> None:
        """What one launch leaves in a buffer can let the next skip work, and still be right."""
        drifts = self._point.launches_per_sample > 1
        carried = [
            array.name
            for array in self._workload.arrays
            if (array.role == "scratch" and not array.reset) or (drifts and array.role != "in")
        ]
        typical_s = median(sample.kernel_s for sample in samples)
        if not (carried and typical_s):
            return

        def afresh() -> float | None:
            self._buffers.reset_scratch()
            return self._warm.kernel(strict=False).kernel_s

        limit_s, times_s = LESS_WORK * typical_s + NOISE_S, []
        for fresh_s in itertools.chain([first.kernel_s], (afresh() for _ in range(FRESH_LAUNCHES))):
            if (fresh_s or 0) <= limit_s:
                return
            times_s.append(fresh_s or 0)
        remedy = "Use timing=system." if drifts else "Give it `reset: true`."
        raise PointAborted(
            Status.IMPLAUSIBLE,
            f"The timed launches take {units.seconds(typical_s)}, and one on fresh buffers "
            f"{units.seconds(min(times_s))}. So what {' or '.join(carried)} keeps from the last "
            f"launch saves work. {remedy}",
        )

    def _warm_up_rule(self) -> Rule | None:
        if self._point.warmup == "auto":
            return None if self._local_size in self._built.settled else Settled()
        return Fixed(self._point.warmup) if self._point.warmup else None

    def _trips(self, verified: Sample, samples: list[Sample]) -> list[Sample]:
        """The round trips that give the transfer times: the verified one, if it can be trusted."""
        if self._point.timing is Timing.SYSTEM:
            return samples
        # Some drivers compile again for a larger range.
        compiled = (verified.launch_and_wait_s or 0) > 2 * max(s.time_s for s in samples) + JIT_S
        short = self._point.iterations == "auto" and verified.time_s < SHORT_TRIP_S
        repeats = SHORT_TRIP_REPEATS if short else int(compiled)
        return self._warm.collect(partial(self._warm.round_trip, 1), Fixed(repeats)) or [verified]
