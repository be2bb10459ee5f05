"""Build the kernels of a sweep's coming points in parallel, before those points are measured.

A sweep over params needs a build for each point, and `tuned` rows give a sweep over sizes several.
So the points are taken in *batches*. Builder processes put a batch's kernels into the driver's
cache, and they end before its first point is measured. So they cannot disturb a sample.
"""

from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice

from runner.devices.builder_pool import BuilderPool, BuildKey, NeededBuilds, with_build_time
from runner.errors import UserError
from runner.plan.plan import Plan
from runner.results.device import Device
from runner.results.point import Point
from runner.results.result import Result
from runner.sweep.progress import ProgressListener
from runner.workload.outcome import PointAborted
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import build_workload

# The worker builds up to this many first points itself. If none of those builds is slow, then the
# driver has this sweep's kernels cached, or they are too small to need builders.
FIRST_POINTS = 4
SLOW_BUILD_S = 0.1
# A batch has at most this many new builds, so that they fit the driver's cache and results keep
# coming.
MAX_BUILDS = 256
# The last batch ends after this many points in a row that need no new build.
MAX_WITHOUT_BUILD = 100


class BatchBuilder:
    """Splits one worker's points into batches, and has their kernels built. A `Scheduler` owns it.

    Measure all points of a batch, and pass each result through `amend`, before you take the next.
    """

    def __init__(self, plan: Plan, device: Device, listener: ProgressListener) -> None:
        self._plan, self._device, self._listener = plan, device, listener
        self._worker_build_s = 0.0  # This is the `build_s` of the worker's latest result.
        # These builds need no builder any more. Each has its time if a builder made it.
        self._build_times_s: dict[BuildKey, float | None] = {}
        self._keys: dict[str, BuildKey] = {}  # The builds of the current batch, by point id.
        # A worker gives all results of one build the same `build_s`, so that value identifies the
        # build. This holds the builder's time for each such value.
        self._true_build_s: dict[float, float] = {}

    def batches(self, points: Iterator[Point]) -> Iterator[Iterator[Point]]:
        """Yield all the points, in their order."""
        measured = []
        for point in islice(points, FIRST_POINTS):
            yield iter([point])
            measured.append(point)
            if self._worker_build_s >= SLOW_BUILD_S:
                _, needed, _ = self._next_batch(iter(measured))
                self._build_times_s = dict.fromkeys(needed.keys.values())
                yield from self._built_batches(points, self._worker_build_s)
                break
        yield points

    def amend(self, result: Result) -> Result:
        """Give a result the time of the real build, if the worker only read it from the cache."""
        if result.build_s is None:
            return result
        self._worker_build_s, key = result.build_s, self._keys.get(result.point_id)
        if key and (builder_s := self._build_times_s.get(key)):
            self._true_build_s[result.build_s] = builder_s
        return with_build_time(result, self._true_build_s.get(result.build_s))

    def _built_batches(self, points: Iterator[Point], alone_s: float) -> Iterator[Iterator[Point]]:
        """Yield batches with their kernels built, until one is not full or gets no builders."""
        timeout_s, notify = self._plan.settings.timeout_s, self._listener.notice
        while True:
            batch, needed, is_full = self._next_batch(points)
            pool = BuilderPool(needed, self._device, True, timeout_s, notify, self._build_times_s)
            with closing(pool):
                pool.build_all(alone_s, self._listener.building)
            self._keys = {point.id: key for point, key in needed.keys.items()}
            yield iter(batch)
            if not (is_full and any(map(self._build_times_s.get, needed.keys.values()))):
                return

    def _next_batch(self, points: Iterator[Point]) -> tuple[list[Point], NeededBuilds, bool]:
        """Take a batch from `points`. Return it, its builds, and whether it has `MAX_BUILDS`."""
        batch, needed = [], NeededBuilds(self._plan.manifests)
        new: set[BuildKey] = set()
        without_build = 0
        for point in points:
            batch.append(point)
            manifest = self._plan.manifests[point.manifest_key]
            with suppress(PointAborted, UserError):  # The worker reports these at that point.
                needed.add(point, build_workload(resolve_point(point, manifest, self._device)))
            without_build += 1
            if (key := needed.keys.get(point)) and not (key in new or key in self._build_times_s):
                new.add(key)
                without_build = 0
            if len(new) == MAX_BUILDS or without_build == MAX_WITHOUT_BUILD:
                break
        return batch, needed, len(new) == MAX_BUILDS
