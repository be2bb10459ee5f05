"""Make input data that a kernel has never seen, and decide which points get a launch on it.

`fresh_launch.py` runs that launch, and judges it.
"""

import itertools
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from runner.backends.base import Bytes
from runner.manifest.arguments import Distribution
from runner.manifest.manifest import Manifest
from runner.manifest.types import split_fields
from runner.measure.buffer_cache import BufferCache, RandomPool
from runner.measure.buffers import PointBuffers
from runner.measure.builds import Build
from runner.measure.inputs import Window, make_inputs, random_bytes
from runner.measure.session import DeviceSession
from runner.measure.verify.bound import differ
from runner.measure.verify.expectation import is_rounded
from runner.workload.arguments import Array
from runner.workload.distributions import sub_range
from runner.workload.outcome import announcer
from runner.workload.workload import Workload

EVERY = 50  # One in this many points of a build and work-group gets a launch on fresh data.
SHIFT = 976  # Each launch reads its data this many elements further into the fresh pool.
# Floats from a file or a function cannot be drawn again, so they are scaled by about this factor.
FIXED_DATA_FACTOR = 0.97


@dataclass(frozen=True)
class InputSet:
    """The bytes of all a point's inputs, and the seed that the manifest's Python receives."""

    inputs: dict[str, Bytes]
    seed: int
    # True if the runner scaled the values, which may have broken a rule such as unit length.
    is_altered: bool = False


class FreshData:
    """Decides which points get a launch on fresh data, and makes that data.

    The `PointRunner` owns it.
    """

    def __init__(
        self,
        session: DeviceSession,
        buffer_cache: BufferCache,
        manifests: Iterable[Manifest],
        seed: int,
        failed: Iterable[str],
    ) -> None:
        """`failed` names the kernels that have already given a wrong result in this sweep."""
        self._session = session
        self._buffer_cache = buffer_cache
        self._failed = set(failed)
        # The seed depends on the hashes of the sources. So nobody can write the answers for the
        # fresh data into a source, because that edit would change the data.
        digests = [v.sources.digest for manifest in manifests for v in manifest.variants.values()]
        self._random = np.random.default_rng([seed, zlib.crc32(" ".join(digests).encode())])
        self._pool_seed = self.next_seed()
        self._shifts = itertools.count(0, SHIFT)

    def is_due(self, workload: Workload, build: Build) -> bool:
        """Whether this point gets fresh data. Every point does once its kernel has been wrong.

        Every point of a call does too, because a library chooses other kernels for other sizes.
        """
        if workload.is_call:
            return True
        passed = build.passed[workload.resolved.local_size]
        return passed % EVERY == 0 or workload.resolved.point.kernel in self._failed

    def note_failure(self, kernel: str) -> None:
        self._failed.add(kernel)

    @property
    def timed_seed(self) -> int:
        """The seed of the samples' data."""
        return self._buffer_cache.pool.seed

    def renew(self) -> None:
        """Switch to a new pool of values, because a failed kernel may remember the old ones."""
        self._pool_seed = self.next_seed()

    def next_seed(self) -> int:
        # Seeds stay small, because a user's code may multiply them.
        return int(self._random.integers(2**10, 2**20))

    def in_sub_range(self, buffers: PointBuffers) -> InputSet:
        """Make inputs from only a part of each distribution's range.

        That changes answers, such as a maximum, which a new seed alone would not change. Large
        inputs are slow to draw, so many launches share one pool and read it at different offsets.
        """
        pool, shift = self._buffer_cache.fresh_pool(self._pool_seed), next(self._shifts)
        generator = np.random.default_rng(self._pool_seed)
        width, place = generator.uniform(0.5, 0.75), generator.uniform(0.15, 0.35)

        def window(array: Array, distribution: Distribution, pinned: bool) -> Bytes:
            return random_bytes(pool, array, sub_range(distribution, width, place), pinned, shift)

        return self._make(buffers, window)

    def in_whole_range(self, buffers: PointBuffers) -> InputSet:
        """Make inputs with the same distributions as the samples' data, from a new seed."""
        pool = RandomPool(self._session.queue, self.next_seed())
        return self._make(buffers, partial(random_bytes, pool))

    def _make(self, buffers: PointBuffers, window: Window) -> InputSet:
        """Make inputs from `window`. If they equal the samples' data, scale them where possible."""
        workload, seed = buffers.workload, self.next_seed()
        announce = announcer(self._session.watchdog)
        inputs = make_inputs(workload, self._buffer_cache, seed, announce, window, "fresh input")
        data = InputSet(inputs, seed)
        if any(differ(inputs[name], old) for name, old in buffers.timed_inputs.items()):
            return data
        return self.scaled(workload.arrays, data) or replace(data, is_altered=True)

    def scaled(self, arrays: Iterable[Array], data: InputSet) -> InputSet | None:
        """Scale those floats of `arrays` that came from files and functions, in place.

        Arrays of round numbers are left alone, because they may be counts or indices. Return None
        if there is nothing to scale.
        """
        arrays = filter(is_given, arrays)
        fields = (
            split_fields(one.name, one.view(data.inputs[one.name])).values() for one in arrays
        )
        scalable = list(filter(is_rounded, itertools.chain.from_iterable(fields)))
        for values in scalable:
            values *= FIXED_DATA_FACTOR * self._random.uniform(0.99, 1)
        return replace(data, is_altered=True) if scalable else None


def is_given(array: Array) -> bool:
    """Whether this is an input from a file or a function, which the runner does not draw."""
    return array.is_input and isinstance(array.init, str) and array.init != "zeros"
