"""Build the kernels of a sweep's coming points in parallel, before those points are measured.

A sweep over params needs a build for each point, and `tuned` rows give a sweep over sizes several.
So when the worker has made a slow build, the next points are taken as a *batch*. Builder processes
put that batch's kernels into the driver's cache, and they end before its first point is measured.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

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

SLOW_BUILD_S = 0.1  # A faster build came from the driver's cache, or is too small to need builders.
# A batch is full with this many new builds. They then fit the driver's cache, and the user does not
# wait long for the next result.
MAX_BUILDS = 256
MAX_WITHOUT_BUILD = 100  # A batch also ends after this many points in a row with no new build.


@dataclass(frozen=True)
class Batch:
    """Points that the worker can measure one after another, with no pause for builders."""

    points: Iterator[Point]
    # This is the builders' time, divided by the number of points. The estimate of the time left
    # adds it to each point. It is 0 unless the batch is full, as only then will more builds follow.
    build_share_s: float = 0.0


class BatchBuilder:
    """Splits one worker's points into batches, and has their kernels built. A `Scheduler` owns it.

    Measure all points of a batch, and pass each result through `amend`, before you take the next.
    """

    def __init__(self, plan: Plan, device: Device, listener: ProgressListener) -> None:
        self._device, self._listener = device, listener
        self._needed = NeededBuilds(plan.manifests)
        self._build_times_s: dict[BuildKey, float | None] = {}  # The pool fills this.
        self._pool = BuilderPool(
            self._needed,
            device,
            quiet_host=True,
            timeout_s=plan.settings.timeout_s,
            notify=listener.notice,
            build_times_s=self._build_times_s,
        )
        self._wants_builders = False
        self._largest_bytes = 0  # The worker may still hold the buffers of its largest point.
        # A worker gives all results of one build the same `build_s`, so that value identifies the
        # build. This maps it to the time of the real build, which a builder may have made.
        self._real_build_s: dict[float, float | None] = {}

    def batches(self, points: Iterator[Point]) -> Iterator[Batch]:
        """Yield all the points, in their order."""
        # The first point runs alone. If its build is slow, builders compile all the others.
        yield Batch(islice(points, 1))
        for first in points:
            rest = chain([first], points)
            yield self._built_batch(rest) if self._is_due else Batch(self._until_due(rest))

    def amend(self, point: Point, result: Result) -> Result:
        """Give a result the time of the real build, if the worker only read it from the cache."""
        self._largest_bytes = max(self._largest_bytes, result.footprint_bytes or 0)
        if (worker_s := result.build_s) is None:
            return result
        if worker_s not in self._real_build_s:
            is_new = self._note_build(point) is not None
            self._wants_builders |= is_new and worker_s >= SLOW_BUILD_S
            self._real_build_s[worker_s] = self._pool.amend(point, result).build_s
        return with_build_time(result, self._real_build_s[worker_s])

    @property
    def _is_due(self) -> bool:
        """Whether to pause the measuring now, and compile the next points in builder processes."""
        return self._wants_builders and not self._pool.is_closed

    def _until_due(self, points: Iterator[Point]) -> Iterator[Point]:
        for point in points:
            yield point
            if self._is_due:
                return

    def _built_batch(self, points: Iterator[Point]) -> Batch:
        """Take a batch from `points`, and wait until the builders have built it."""
        began, batch, without_build = time.monotonic(), [], 0
        new: dict[BuildKey, Point] = {}
        for point in points:
            batch.append(point)
            without_build += 1
            if (key := self._note_build(point)) and key not in new:
                new[key], without_build = point, 0
            if len(new) == MAX_BUILDS or without_build == MAX_WITHOUT_BUILD:
                break
        self._pool.build_all(list(new.values()), self._largest_bytes, self._listener.building)
        self._wants_builders = is_full = len(new) == MAX_BUILDS
        return Batch(iter(batch), (time.monotonic() - began) / len(batch) if is_full else 0.0)

    def _note_build(self, point: Point) -> BuildKey | None:
        """Record which build the point needs. Return its key if nobody has compiled it yet."""
        manifest = self._needed.manifests[point.manifest_key]
        # The worker meets the same errors when it measures the point, and reports them then.
        with suppress(PointAborted, UserError):
            resolved = resolve_point(point, manifest, self._device)
            # CUDA builds are not cached on disk, so the worker could not use a builder's result.
            if resolved.variant.spec.backend_name != "cuda":
                self._needed.add(point, build_workload(resolved))
        key = self._needed.keys.get(point)
        return None if key in self._build_times_s else key
