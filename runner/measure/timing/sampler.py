"""Take samples in each timing mode.

Before a sample, the outputs are poisoned, `inout` buffers are restored, and the cache is flushed if
it is to be cold. None of that is inside the timed span.
"""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter

from runner.backends.base import BoundLaunch, Event
from runner.measure.buffers import PointBuffers
from runner.measure.session import DeviceSession
from runner.measure.timing.stopping import Fixed, StoppingCriterion
from runner.results.point import Timing

FLOOR_SAMPLES = 15


@dataclass(frozen=True)
class Sample:
    """The times of one sample. `time_s` is the figure that the timing mode defines.

    `kernel_s`, `h2d_s`, `d2h_s`, `stages_s` and `span_s` come from device events, and are None if
    the event clock is faulty.
    """

    time_s: float
    enqueue_s: float
    kernel_s: float | None
    h2d_s: float | None = None
    d2h_s: float | None = None
    launch_and_wait_s: float | None = None
    stages_s: dict[str, float] | None = None
    span_s: float | None = None  # This is `kernel_s` plus the gaps between a pipeline's launches.
    host_s: float | None = None  # For a call, this is the part of the span before it returned.


class Sampler:
    """Takes samples of one bound launch. It keeps no samples itself.

    `buffers` is None for the empty kernel, which has no data. With `cold`, the cache is flushed
    before each sample. `timeout_factor` multiplies the time that a launch is allowed.
    """

    def __init__(
        self,
        session: DeviceSession,
        launch: BoundLaunch,
        buffers: PointBuffers | None,
        cold: bool,
        timeout_factor: int = 1,
    ) -> None:
        self._session = session
        self._launch = launch
        self._buffers = buffers
        self._cold = cold
        self._timeout_factor = timeout_factor

    def collect(
        self, take: Callable[[], Sample], criterion: StoppingCriterion, taken: Sequence[Sample] = ()
    ) -> list[Sample]:
        """Call `take` until the criterion is met. Samples that are already `taken` count too."""
        samples = list(taken)
        for sample in samples:
            criterion.add(sample.time_s)
        started = perf_counter() - sum(sample.time_s for sample in samples)
        while not criterion.done(perf_counter() - started):
            samples.append(take())
            criterion.add(samples[-1].time_s)
        return samples

    def sample_function(self, timing: Timing, launches: int = 1) -> Callable[[], Sample]:
        """Return a function that takes one sample in this mode.

        Only `amortized` uses `launches`.
        """
        return {
            Timing.KERNEL: self.kernel,
            Timing.WALL: self.wall,
            Timing.SYSTEM: lambda: self.round_trip(1),
            Timing.AMORTIZED: lambda: self.round_trip(launches),
        }[timing]

    def kernel(self, strict: bool = True) -> Sample:
        """Take one sample of `kernel` mode: a launch, timed by the device's events.

        If the event clock is faulty, `strict` aborts the point. Without `strict`, the sample has
        the host's time and no `kernel_s`.
        """
        return self.kernels(1, lambda: None, strict)[0]

    def kernels(
        self, count: int, meanwhile: Callable[[], None], strict: bool = True
    ) -> list[Sample]:
        """Enqueue `count` samples of `kernel` mode, and call `meanwhile` while they run.

        On an idle queue, an event also includes the host's latency. So the first launch waits
        behind a spinning kernel. Each later launch waits behind the one before it, so use a `count`
        above 1 only for long launches, and never for a call.
        """
        clock, launched = self._session.clock, []
        for index in range(count):
            self._prepare(restore=True)
            if self._launch.host_side:
                self._launch.host_side.hold_queue(clock.hold_for)
            elif index == 0:
                clock.hold_queue(len(self._launch.stages))
            started = perf_counter()
            launched.append((self._launch.enqueue(), started, perf_counter() - started))
        self._session.queue.submit()
        try:
            meanwhile()
            self._session.expect_launch(count * self._timeout_factor)
            # Reading a sample's events takes the host some time. So each sample but the last is
            # read while the device still runs the next one.
            earlier = [self._read_events(*launch, strict) for launch in launched[:-1]]
        finally:
            self._session.expect_launch(count * self._timeout_factor)
            self._session.queue.wait()
        return [*earlier, self._read_events(*launched[-1], strict)]

    def wall(self) -> Sample:
        """Take one sample of `wall` mode: a launch and the wait for it, by the host's clock."""
        self._prepare(restore=True)
        self._session.queue.wait()
        events, enqueue_s, host_s = self._launch_and_wait()
        kernel_s = self._session.clock.total_s(events, host_s)
        return self._sample(host_s, enqueue_s, kernel_s, events)

    def round_trip(self, launches: int) -> Sample:
        """Time one upload, `launches` launches and one download by the host's clock.

        The total, the enqueue time and the kernel time are divided by `launches`.
        """
        self._prepare(restore=False, launches=launches)
        self._session.queue.wait()
        started = perf_counter()
        uploads = self._buffers.upload() if self._buffers else []
        uploaded = perf_counter()
        events = [event for _ in range(launches) for event in self._launch.enqueue()]
        enqueue_s = perf_counter() - uploaded
        downloads = self._buffers.download() if self._buffers else []
        self._wait_for(events)
        host_s = perf_counter() - started
        total_s = self._session.clock.total_s
        all_kernels_s = total_s(events, host_s)
        kernel_s = all_kernels_s / launches if all_kernels_s else None
        return Sample(
            time_s=host_s / launches,
            enqueue_s=enqueue_s / launches,
            kernel_s=kernel_s,
            h2d_s=total_s(uploads, host_s),
            d2h_s=total_s(downloads, host_s),
            stages_s=self._by_stage(events, kernel_s),
            span_s=self._span_s(events, kernel_s),
        )

    def checked_round_trip(self, buffers: PointBuffers, after_upload: Callable[[], None]) -> Sample:
        """Run a round trip that calls `after_upload` between the upload and the launch.

        The verifier uses that call to checksum the inputs. Its time is not counted.
        """
        self._session.expect_launch()
        buffers.poison()
        self._session.queue.wait()
        started = perf_counter()
        uploads = buffers.upload()
        self._session.queue.wait()
        upload_s = perf_counter() - started
        after_upload()
        events, enqueue_s, launch_s = self._launch_and_wait()
        started = perf_counter()
        downloads = buffers.download()
        self._session.queue.wait()
        download_s = perf_counter() - started
        total_s = self._session.clock.total_s
        return Sample(
            time_s=upload_s + launch_s + download_s,
            enqueue_s=enqueue_s,
            kernel_s=total_s(events, launch_s),
            h2d_s=total_s(uploads, upload_s),
            d2h_s=total_s(downloads, download_s),
            launch_and_wait_s=launch_s,
        )

    def _prepare(self, restore: bool, launches: int = 1) -> None:
        self._session.expect_launch(launches * self._timeout_factor)
        if self._buffers:
            self._buffers.poison()
            if restore:
                self._buffers.restore()
        if self._cold:
            self._session.instruments.flush()

    def _read_events(
        self, events: Sequence[Event], started: float, enqueue_s: float, strict: bool
    ) -> Sample:
        """Wait for one launch, and make a sample from its events.

        `started` is the value of `perf_counter` just before the launch was enqueued.
        """
        events[-1].wait()
        clock, host_s = self._session.clock, perf_counter() - started
        kernel_s = clock.total_s(events, host_s)
        if kernel_s is None and strict:
            raise clock.refusal(events, host_s)
        return self._sample(kernel_s or host_s, enqueue_s, kernel_s, events)

    def _launch_and_wait(self) -> tuple[Sequence[Event], float, float]:
        """Return the launch's events, the time to enqueue it, and the time until it finished."""
        started = perf_counter()
        events = self._launch.enqueue()
        enqueued = perf_counter()
        self._wait_for(events)
        return events, enqueued - started, perf_counter() - started

    def _wait_for(self, events: Sequence[Event]) -> None:
        self._session.queue.wait()
        # Waiting for the queue hides a failed launch. Waiting for its event raises the error.
        events[-1].wait()

    def _sample(
        self, time_s: float, enqueue_s: float, kernel_s: float | None, events: Sequence[Event]
    ) -> Sample:
        stages_s, span_s = self._by_stage(events, kernel_s), self._span_s(events, kernel_s)
        call = self._launch.host_side
        host_s = call.host_s(span_s) if call and span_s else None
        return Sample(time_s, enqueue_s, kernel_s, stages_s=stages_s, span_s=span_s, host_s=host_s)

    def _span_s(self, events: Sequence[Event], kernel_s: float | None) -> float | None:
        """Return the time from the start of a pass's first launch to the end of its last.

        `events` may cover several passes of a pipeline, and their mean is then returned.
        """
        launches = len(self._launch.stages)
        if kernel_s is None or launches == 1:
            return kernel_s
        passes = zip(events[::launches], events[launches - 1 :: launches], strict=True)
        return statistics.fmean(self._session.queue.span_s(first, last) for first, last in passes)

    def _by_stage(self, events: Sequence[Event], kernel_s: float | None) -> dict[str, float] | None:
        """Return each stage's time in one pass of a pipeline. `events` may cover several passes."""
        stages = self._launch.stages
        if kernel_s is None or stages[0] is None:
            return None
        times: dict[str, float] = defaultdict(float)
        for stage, event in zip(itertools.cycle(stages), events):
            times[str(stage)] += self._session.queue.elapsed_s(event) * len(stages) / len(events)
        return times


def median(values: Iterable[float | None]) -> float | None:
    """Return the median of the values that are not None, or None if there are none."""
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def launch_floor_s(
    session: DeviceSession,
    timing: Timing,
    cold: bool,
    launches: int = 1,
    empty: BoundLaunch | None = None,
) -> float | None:
    """Measure the event time of an empty kernel, launched in the same way as the real kernel.

    `empty` replaces that kernel, for example with a call that does nothing.
    """
    empty = empty or BoundLaunch(session.instruments.launch_empty, [None])
    sampler = Sampler(session, empty, None, cold)
    take = sampler.sample_function(timing, launches)
    if timing is Timing.KERNEL:
        take = partial(sampler.kernel, strict=False)
    return median(sample.kernel_s or None for sample in sampler.collect(take, Fixed(FLOOR_SAMPLES)))
