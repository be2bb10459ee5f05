"""One point on the device, step by step: first launch, verification, warm-up, samples."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from runner import units
from runner.measure.failure import skip
from runner.measure.programs import Built
from runner.measure.rig import Rig
from runner.measure.sampler import Sample, Sampler
from runner.measure.stopping import Fixed, Rule, Settled
from runner.measure.verify import Verifier
from runner.measure.workspace import Workspace
from runner.opencl.queue import DriverError, Event
from runner.results.point import Timing

# One round trip this short is mostly noise, and a few more cost nothing.
SHORT_TRIP_S = 0.001
SHORT_TRIP_REPEATS = 3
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
    def __init__(self, rig: Rig, built: Built, workspace: Workspace, verifier: Verifier) -> None:
        self._rig = rig
        self._built = built
        self._workspace = workspace
        self._case = workspace.case
        self._point = self._case.choice.point
        self._local_size = self._case.choice.local_size
        self._verifier = verifier
        built.kernel.bind(*workspace.kernel_arguments(self._case.arguments))
        self._sampler = Sampler(rig, self._launch, workspace, self._point.cache == "cold")
        self._warm = Sampler(rig, self._launch, workspace, cold=False)

    def run(self, automatic: Rule) -> Timings:
        """`automatic` decides the number of samples, unless the point fixes it."""
        point, sampler = self._point, self._sampler
        first = None if self._local_size in self._built.launched else self._verified_trip()
        self._built.launched.add(self._local_size)
        trips = [self._verified_trip(again=first is not None)]
        first_launch_s = (first or trips[0]).launch_and_wait_s
        self._warm_up()
        if point.iterations == "auto" and trips[0].time_s < SHORT_TRIP_S:
            trips = self._warm.collect(partial(self._warm.round_trip, 1), Fixed(SHORT_TRIP_REPEATS))

        launches = point.launches_per_sample
        counted = point.iterations != "auto" and point.timing is not Timing.AMORTIZED
        rule = Fixed(int(point.iterations)) if counted else automatic
        samples = sampler.collect(sampler.taker(point.timing, launches), rule)
        if launches > 1 and any(array.role == "inout" for array in self._case.arrays):
            self._warm.wall()  # `inout` has drifted over the launches, so a separate one is checked
        self._rig.expect_launch()
        self._verifier.require_later("The first launch was right, but not the last. ")
        # Some drivers compile again for a larger range, and the transfer times must not hold that.
        slowest_s = max(sample.time_s for sample in samples)
        if (trips[0].launch_and_wait_s or 0) > 2 * slowest_s + JIT_S:
            trips = [self._warm.round_trip(1)]
        return Timings(samples, samples if point.timing is Timing.SYSTEM else trips, first_launch_s)

    def _verified_trip(self, again: bool = False) -> Sample:
        if again:
            trip = self._sampler.stepwise(self._workspace, lambda: None)
            self._verifier.require_later("The first launch was right, but not the second. ")
        else:
            trip = self._sampler.stepwise(self._workspace, self._verifier.note_inputs)
            self._verifier.require_first()
        return trip

    def _warm_up(self) -> None:
        if self._point.warmup != "auto":
            self._warm.collect(self._warm.wall, Fixed(self._point.warmup))
        elif self._local_size not in self._built.settled:
            self._warm.collect(self._warm.wall, Settled())
            self._built.settled.add(self._local_size)

    def _launch(self) -> Event:
        kernel, local = self._built.kernel, self._local_size
        try:
            return kernel.launch(self._case.global_size, local)
        except DriverError:
            # Drivers understate this limit, so it counts only once a launch has been refused.
            if local and math.prod(local) > kernel.stated_max_work_group:
                raise skip(
                    f"local_size {units.extent(local)} is {math.prod(local)} work-items; "
                    f"{self._rig.device.name} allows this kernel {kernel.stated_max_work_group}. "
                    "Try a smaller work-group, or fewer registers."
                ) from None
            raise
