"""Take samples in each timing mode. Restores, poison and flushes stay outside every span."""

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
    """Figures from device events are None where that clock is faulty."""

    time_s: float
    enqueue_s: float
    kernel_s: float | None
    h2d_s: float | None = None
    d2h_s: float | None = None
    launch_and_wait_s: float | None = None
    stages_s: dict[str, float] | None = None


class Sampler:
    def __init__(
        self,
        session: DeviceSession,
        launch: BoundLaunch,
        data: PointBuffers | None,
        cold: bool,
        patience: int = 1,
    ) -> None:
        self._session = session
        self._launch = launch
        self._data = data
        self._cold = cold
        self._patience = patience

    def collect(
        self, take: Callable[[], Sample], rule: StoppingCriterion, taken: Sequence[Sample] = ()
    ) -> list[Sample]:
        """Go on from the samples already `taken` until the rule is done."""
        samples = list(taken)
        for sample in samples:
            rule.add(sample.time_s)
        started = perf_counter() - sum(sample.time_s for sample in samples)
        while not rule.done(perf_counter() - started):
            samples.append(take())
            rule.add(samples[-1].time_s)
        return samples

    def sample_function(self, timing: Timing, launches: int = 1) -> Callable[[], Sample]:
        """`launches` counts only in `amortized`."""
        return {
            Timing.KERNEL: self.kernel,
            Timing.WALL: self.wall,
            Timing.SYSTEM: lambda: self.round_trip(1),
            Timing.AMORTIZED: lambda: self.round_trip(launches),
        }[timing]

    def kernel(self, strict: bool = True) -> Sample:
        """Unless `strict`, a faulty clock gives the host's time and no `kernel_s`."""
        return self.kernels(1, lambda: None, strict)[0]

    def kernels(
        self, count: int, meanwhile: Callable[[], None], strict: bool = True
    ) -> list[Sample]:
        """Enqueue `count` samples, and call `meanwhile` as the device works through them.

        On an idle queue an event also holds the host's latency, so each launch is kept waiting.
        Several must each be long enough to do that for the next.
        """
        clock, launched = self._session.clock, []
        for index in range(count):
            self._prepare(restore=True)
            if not index:
                clock.hold_queue(len(self._launch.stages))
            started = perf_counter()
            launched.append((self._launch.enqueue(), started, perf_counter() - started))
        self._session.queue.submit()
        try:
            meanwhile()
        finally:
            self._session.expect_launch(count * self._patience)
            self._session.queue.wait()
        ended, samples = perf_counter(), []
        for events, started, enqueue_s in launched:
            self._wait_for(events)
            kernel_s = clock.span_s(events, ended - started)
            if kernel_s is None and strict:
                raise clock.refusal(events, ended - started)
            stages_s = self._by_stage(events, kernel_s)
            samples.append(
                Sample(kernel_s or ended - started, enqueue_s, kernel_s, stages_s=stages_s)
            )
        return samples

    def wall(self) -> Sample:
        self._prepare(restore=True)
        self._session.queue.wait()
        events, enqueue_s, host_s = self._launch_and_wait()
        kernel_s = self._session.clock.span_s(events, host_s)
        return Sample(host_s, enqueue_s, kernel_s, stages_s=self._by_stage(events, kernel_s))

    def round_trip(self, launches: int) -> Sample:
        """One upload, `launches` launches and one download, for each launch."""
        self._prepare(restore=False, launches=launches)
        self._session.queue.wait()
        started = perf_counter()
        uploads = self._data.upload() if self._data else []
        uploaded = perf_counter()
        events = [event for _ in range(launches) for event in self._launch.enqueue()]
        enqueue_s = perf_counter() - uploaded
        downloads = self._data.download() if self._data else []
        self._wait_for(events)
        host_s = perf_counter() - started
        kernels_s, h2d_s, d2h_s = (
            self._session.clock.span_s(part, host_s) for part in (events, uploads, downloads)
        )
        kernel_s = kernels_s and kernels_s / launches
        return Sample(
            host_s / launches,
            enqueue_s / launches,
            kernel_s,
            h2d_s,
            d2h_s,
            stages_s=self._by_stage(events, kernel_s),
        )

    def checked_round_trip(self, data: PointBuffers, after_upload: Callable[[], None]) -> Sample:
        """A round trip with a pause after the upload, which the clock does not count."""
        self._session.expect_launch()
        data.poison()
        self._session.queue.wait()
        started = perf_counter()
        uploads = data.upload()
        self._session.queue.wait()
        upload_s = perf_counter() - started
        after_upload()
        events, enqueue_s, launch_s = self._launch_and_wait()
        started = perf_counter()
        downloads = data.download()
        self._session.queue.wait()
        download_s = perf_counter() - started
        span_s = self._session.clock.span_s
        return Sample(
            time_s=upload_s + launch_s + download_s,
            enqueue_s=enqueue_s,
            kernel_s=span_s(events, launch_s),
            h2d_s=span_s(uploads, upload_s),
            d2h_s=span_s(downloads, download_s),
            launch_and_wait_s=launch_s,
        )

    def _prepare(self, restore: bool, launches: int = 1) -> None:
        self._session.expect_launch(launches * self._patience)
        if self._data:
            self._data.poison()
            if restore:
                self._data.restore()
        if self._cold:
            self._session.instruments.flush()

    def _launch_and_wait(self) -> tuple[Sequence[Event], float, float]:
        started = perf_counter()
        events = self._launch.enqueue()
        enqueued = perf_counter()
        self._wait_for(events)
        return events, enqueued - started, perf_counter() - started

    def _wait_for(self, events: Sequence[Event]) -> None:
        self._session.queue.wait()
        events[-1].wait()  # raises if a launch ended in an error, which waiting for the queue hides

    def _by_stage(self, events: Sequence[Event], kernel_s: float | None) -> dict[str, float] | None:
        """`events` are those of one or more passes through the pipeline."""
        stages = self._launch.stages
        if kernel_s is None or stages[0] is None:
            return None
        times: dict[str, float] = defaultdict(float)
        for stage, event in zip(itertools.cycle(stages), events):
            times[str(stage)] += self._session.queue.elapsed_s(event) * len(stages) / len(events)
        return times


def median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def launch_floor_s(
    session: DeviceSession, timing: Timing, cold: bool, launches: int = 1
) -> float | None:
    """Measure the event time of an empty kernel, launched in the same way as the real kernel."""
    sampler = Sampler(session, BoundLaunch(session.instruments.launch_empty, [None]), None, cold)
    take = sampler.sample_function(timing, launches)
    if timing is Timing.KERNEL:
        take = partial(sampler.kernel, strict=False)
    return median(sample.kernel_s or None for sample in sampler.collect(take, Fixed(FLOOR_SAMPLES)))
