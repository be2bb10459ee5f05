"""Build the coming points in other processes, so that the worker finds them cached.

The builders only save time. The worker still builds and checks every point itself, so a builder
that fails changes no result: the worker then meets the same error, and reports it.
"""

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from runner.devices.builder import Builder
from runner.errors import UserError
from runner.manifest.manifest import Manifest
from runner.process.child import ChildFailed, ChildProcess, DeadlineReached, Reply, first_ready
from runner.results.device import Device, usable_cores
from runner.results.point import Point
from runner.results.result import Result
from runner.workload.memory import device_bytes, free_host_bytes
from runner.workload.outcome import RunningBuilders
from runner.workload.workload import Workload

COUNT_VARIABLE = "OPENCL_RUNNER_BUILDERS"  # It sets the number of builders. With 0, there are none.
MAX_BUILDERS = 16
# Starting the builders takes seconds, so it waits until the builds ahead would take this long.
WORTHWHILE_S = 5.0
SPARE_CORES = 2  # Beside a GPU's samples, these are left to the worker and to MLflow.
# These are allowances for one builder: for a compiler on the host, and for a context on a GPU.
HOST_BYTES = 2**30
DEVICE_BYTES = 2**29
# The builders stop if the worker still takes most of the usual time for this many builds in a row.
MAX_CACHE_MISSES = 3
MISSED_FRACTION = 0.7


@dataclass(frozen=True)
class BuildKey:
    """Identifies a compiled program. Points with equal keys use the same compiled program."""

    backend: str
    manifest_key: str
    variant: str
    defines: tuple[tuple[str, str], ...]


@dataclass
class NeededBuilds:
    """The input of a `BuilderPool`: the build that each point needs, and the points' memory."""

    manifests: dict[str, Manifest]
    # A call that has no source file needs no build, so its point is not listed.
    keys: dict[Point, BuildKey] = field(default_factory=dict)
    largest_bytes: int = 0  # No point needs more device memory than this.
    has_calls: bool = False

    def add(self, point: Point, workload: Workload) -> None:
        variant = workload.resolved.variant
        self.largest_bytes = max(self.largest_bytes, device_bytes(workload))
        self.has_calls |= workload.is_call
        if variant.sources.text.strip():
            self.keys[point] = BuildKey(
                variant.spec.backend_name, point.manifest_key, variant.name, workload.defines
            )

    @property
    def count(self) -> int:
        return len(set(self.keys.values()))


def requested_builders() -> int | None:
    """Return the number of builders that the user's environment asks for, if it does."""
    if not (text := os.environ.get(COUNT_VARIABLE, "").strip()):
        return None
    if not text.isdecimal() or int(text) > MAX_BUILDERS:
        raise UserError(
            f"{COUNT_VARIABLE} is {text!r}; it must be a number from 0 to {MAX_BUILDERS}. "
            "Unset it, and the runner chooses how many processes build kernels."
        )
    return int(text)


def affordable_builders(device: Device, point_bytes: int, quiet_host: bool) -> int:
    """Return how many builders the cores and the memory allow, for points of `point_bytes`."""
    limits = [MAX_BUILDERS, usable_cores() - (0 if quiet_host else SPARE_CORES)]
    # The builders get part of what is left when a point has its buffers, its pools of random data
    # and its copies for the checks. Otherwise they could make a point be skipped.
    limits.append((free_host_bytes() - 4 * point_bytes) // 2 // HOST_BYTES)
    if device.kind != "cpu":
        limits.append((device.global_bytes - 4 * point_bytes) // 4 // DEVICE_BYTES)
    count = min(limits)
    # If the worker has to wait for the builders, a single one gains nothing.
    return count if count > (1 if quiet_host else 0) else 0


class BuilderPool:
    """The builder processes for some points on one device.

    A search calls `prepare` before each trial, and must close the pool. A sweep calls `build_all`
    for each batch, which leaves no builder running. Both pass their results through `amend`. The
    pool has no thread, so it starts processes and builds only when no point is measured.
    """

    def __init__(
        self,
        needed: NeededBuilds,
        device: Device,
        quiet_host: bool,
        timeout_s: float,
        notify: Callable[[str], None],
        build_times_s: dict[BuildKey, float | None],
    ) -> None:
        """With `quiet_host`, no builder runs beside a sample.

        `build_times_s` has the builds that need no builder any more, with the time of each that
        succeeded. In a search, all problems of one device share it.
        """
        self._needed, self._device, self._quiet_host = needed, device, quiet_host
        self._timeout_s, self._notify, self._build_times_s = timeout_s, notify, build_times_s
        self._keys = set(needed.keys.values())
        self._backends = {key.backend for key in self._keys}
        self._wanted = requested_builders()  # It is None until the builders are worth starting.
        self._idle: list[ChildProcess[Builder]] = []
        self._busy: dict[BuildKey, Reply[float | None]] = {}
        self._unused: set[BuildKey] = set()  # The builders made these, and no trial has used them.
        self._alone_s = 0.0  # This is the time of the worker's latest build without a builder.
        self._cache_misses = 0

    def prepare(self, coming: Sequence[Point], trials_left: int, until: float) -> None:
        """Return when the first of `coming` can be measured, and start building the others.

        Raises DeadlineReached if the time `until` comes first.
        """
        if self._wanted is None:
            built = sum(key in self._keys for key in self._build_times_s)
            builds_left = min(trials_left, len(self._keys) - built)
            self._wanted = self._worthwhile_count(builds_left, self._needed.largest_bytes)
        for key, reply in list(self._busy.items()):
            if reply.child.has_reply() or reply.child.is_lost():
                self._finish(key)
        first = self._needed.keys.get(coming[0])
        if self._quiet_host and first not in self._unbuilt(coming):
            return  # The worker has to wait for builders, so they only work in full batches.
        count = self._wanted or 0
        self._start_builds(coming, count, until)
        while first in self._busy or (self._busy and (self._quiet_host or self._waits(coming))):
            self._finish_one(until)
            self._start_builds(coming, count, until)

    def build_all(
        self, points: Sequence[Point], held_bytes: int, on_progress: Callable[[int, int], None]
    ) -> None:
        """Compile these points, which each need a different build, and then end the builders.

        This does nothing if builders are not worth starting. `held_bytes` is the size of the
        buffers that the worker holds. `on_progress` gets the number of finished builds, and the
        total number.
        """
        total, count = len(points), self._wanted
        if count is None:
            count = self._worthwhile_count(total, held_bytes) or 0
        if not (count := min(count, total)):
            return
        self._backends = {self._needed.keys[point].backend for point in points}
        try:
            on_progress(0, total)
            self._start_builds(points, count, math.inf)
            while self._busy:
                self._finish_one(math.inf)
                self._start_builds(points, count, math.inf)
                on_progress(total - len(self._unbuilt(points)) - len(self._busy), total)
        finally:
            self._end_builders()

    @property
    def is_closed(self) -> bool:
        """Whether the builders are turned off for good, by the user or after a failure."""
        return self._wanted == 0

    @property
    def running(self) -> RunningBuilders | None:
        """The builders that will run beside the next trial, or None if there are none."""
        pids = frozenset(builder.pid for builder in self._builders())
        return RunningBuilders(pids, len(self._busy)) if pids else None

    def amend(self, point: Point, result: Result) -> Result:
        """Give a trial's result the time of the real build, if the worker only read the cache."""
        key = self._needed.keys.get(point)
        if key and result.build_s is not None:
            if key not in self._build_times_s:
                self._build_times_s[key] = self._alone_s = result.build_s
            elif key in self._unused:
                self._unused.remove(key)
                self._check_cache(result.build_s, self._build_times_s[key] or 0.0)
        return with_build_time(result, self._build_times_s.get(key) if key else None)

    def close(self) -> None:
        """Kill every builder. The worker then builds the remaining points by itself."""
        self._wanted = 0
        self._end_builders()

    def _end_builders(self) -> None:
        builders = self._builders()
        self._idle, self._busy = [], {}
        # A process needs some time to release its GPU context. So all builders are told to end
        # before any of them is waited for.
        for builder in builders:
            builder.interrupt()
        for builder in builders:
            builder.close()

    def _builders(self) -> list[ChildProcess[Builder]]:
        return [*self._idle, *(reply.child for reply in self._busy.values())]

    def _worthwhile_count(self, builds_left: int, point_bytes: int) -> int | None:
        """Return how many builders to start, or None if the builds would take too little time."""
        if builds_left < 2 or builds_left * self._alone_s < WORTHWHILE_S:
            return None
        return min(affordable_builders(self._device, point_bytes, self._quiet_host), builds_left)

    def _unbuilt(self, points: Sequence[Point]) -> dict[BuildKey, Point]:
        """Return the builds that these points need and that no builder has begun, in order."""
        return {
            key: point
            for point in points
            if (key := self._needed.keys.get(point))
            and key.backend in self._backends
            and not (key in self._build_times_s or key in self._busy)
        }

    def _waits(self, coming: Sequence[Point]) -> bool:
        """Whether the first point still waits for a builder to become free."""
        return bool(self._unbuilt(coming[:1]))

    def _start_builds(self, coming: Sequence[Point], count: int, until: float) -> None:
        """Give each idle builder a point, and start new builders until there are `count`.

        This waits until all new builders have opened the device, so that none opens it during a
        sample. The points are sent before that wait, so a builder compiles as soon as it can.
        """
        if self.is_closed or not count or not (unbuilt := self._unbuilt(coming)):
            return
        missing = count - len(self._idle) - len(self._busy)
        try:
            opening = [self._start_builder() for _ in range(missing)]
            for key, point in list(unbuilt.items())[: len(self._idle)]:
                builder = self._idle.pop(0)
                self._busy[key] = builder.send(builder.remote.build, point, self._timeout_s)
            for reply in opening:
                self._backends = self._backends & reply.wait(until)
        except (ChildFailed, UserError, OSError) as error:
            self.close()
            cause = str(error).partition("\n")[0].rstrip(".")
            self._notify(
                f"A process that builds kernels ahead could not start: {cause}. The runner goes on "
                f"with one build at a time. {COUNT_VARIABLE}=0 turns these processes off."
            )
        if not self._backends:
            self.close()

    def _start_builder(self) -> Reply[set[str]]:
        """Start one builder without waiting. Its reply will name the back ends that it supports."""
        self._idle.append(builder := ChildProcess(Builder))
        builder.poll_s = min(1.0, self._timeout_s / 4)
        return builder.send(
            builder.remote.open, self._device, self._needed.manifests, self._backends
        )

    def _finish_one(self, until: float) -> None:
        if time.monotonic() >= until:
            raise DeadlineReached
        keys = list(self._busy)
        builders = [self._busy[key].child for key in keys]
        index = first_ready(builders, [until] * len(keys))
        if builders[index].has_reply() or builders[index].is_lost():
            self._finish(keys[index])

    def _finish(self, key: BuildKey) -> None:
        """Take the answer of a builder that has replied, crashed or run out of time."""
        reply = self._busy[key]
        self._build_times_s[key] = None
        is_alive = False
        with suppress(ChildFailed, UserError):
            self._build_times_s[key] = reply.wait()
            is_alive = True
        del self._busy[key]
        if self._build_times_s[key]:
            self._unused.add(key)
        if is_alive:
            self._idle.append(reply.child)
        else:
            reply.child.close()

    def _check_cache(self, worker_s: float, builder_s: float) -> None:
        """Stop the builders if the worker does not find their builds, as with no cache."""
        is_miss = worker_s > MISSED_FRACTION * max(builder_s, self._alone_s or math.inf)
        self._cache_misses = self._cache_misses + 1 if is_miss else 0
        if self._cache_misses == MAX_CACHE_MISSES and not self.is_closed:
            self.close()
            self._notify(
                f"The driver of {self._device.label} does not seem to cache its builds, so "
                "building kernels ahead gains nothing. The runner goes on with one build at a time."
            )


def with_build_time(result: Result, build_s: float | None) -> Result:
    """Return `result` with the time of the real build, which a builder or a worker made earlier."""
    if result.build_s is None or build_s is None:
        return result
    return replace(result, build_s=build_s)
