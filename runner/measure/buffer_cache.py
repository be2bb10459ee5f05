"""Memory and random data that a worker keeps between points, so that it rarely allocates."""

import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner import units
from runner.backends.base import Block, Bytes, Instruments, Queue
from runner.errors import UserError
from runner.manifest.arguments import Distribution
from runner.workload.arguments import Array
from runner.workload.distributions import draw
from runner.workload.memory import device_bytes, free_host_bytes, host_bytes
from runner.workload.outcome import skip
from runner.workload.workload import Workload

# Random values are drawn in blocks of this many, and each block has its own seed. So the values do
# not depend on the order in which the points make the pool grow.
BLOCK = 2**16
# Each argument's data starts this many elements further into the pool than the previous argument's.
# With equal data, a kernel that swaps two operands would pass.
STRIDE = 64 * 67
MAX_THREADS = 8

# Asking the system for its free memory takes longer than a tiny point's launches. So the last
# answer is reused for this long, for requests up to this fraction of it.
ASK_EVERY_S = 1.0
SMALL_REQUEST_FRACTION = 0.1
# Two back ends keep their caches side by side while each needs at most this part of the device.
SHARED_DEVICE_FRACTION = 0.125


class RandomPool:
    """Seeded random values, drawn once and shared by all the points of a worker.

    There is one growing stream of values for each dtype and distribution. An input array is a
    window into a stream, so it needs no copy.
    """

    def __init__(self, queue: Queue, seed: int) -> None:
        self._queue = queue
        self.seed = seed
        self._streams: dict[tuple[str, Distribution, bool], NDArray[Any]] = {}

    @property
    def nbytes(self) -> int:
        return sum(stream.nbytes for stream in self._streams.values())

    def clear(self) -> None:
        self._streams.clear()

    def window(
        self, array: Array, distribution: Distribution, pinned: bool, shift: int = 0
    ) -> Bytes:
        """Return the random bytes for `array`. They are the pool's memory, so do not write to them.

        `shift` moves the window by that many elements, to get other data from the same pool.
        """
        dtype = array.type.dtype
        start = array.position * STRIDE + shift
        end = start + array.nbytes // dtype.itemsize
        key = (dtype.str, distribution, pinned)
        stream = self._streams.get(key, np.empty(0, dtype))
        if pinned and (end + 2 * BLOCK) * dtype.itemsize > self._queue.device.max_buffer_bytes:
            raise skip(
                f"Buffer {array.name} is too near the limit of "
                f"{self._queue.device.max_buffer_bytes:,} bytes (MAX_MEM_ALLOC_SIZE) to be pinned. "
                "Try host_memory=pageable."
            )
        if stream.size < end:
            try:
                stream = self._streams[key] = self._grow(stream, end, distribution, pinned)
            except ValueError as error:
                raise UserError(f"args.{array.name}.init: {error}.") from None
        return stream[start:end].view(np.uint8)

    def _grow(
        self, old: NDArray[Any], needed: int, distribution: Distribution, pinned: bool
    ) -> NDArray[Any]:
        # The spare blocks leave room for the next arguments, whose windows start further in.
        size = (needed // BLOCK + 2) * BLOCK
        stream = self._queue.host_memory(size * old.itemsize, pinned).view(old.dtype)
        stream[: old.size] = old
        kind = zlib.crc32(f"{old.dtype.str}{distribution.model_dump_json()}".encode())

        def fill(start: int) -> None:
            generator = np.random.default_rng([self.seed, kind, start // BLOCK])
            stream[start : start + BLOCK] = draw(generator, distribution, old.dtype, BLOCK)

        # NumPy releases the interpreter's lock while it draws, so threads fill a large pool faster.
        with ThreadPoolExecutor(min(MAX_THREADS, 1 + (size - old.size) // (16 * BLOCK))) as threads:
            list(threads.map(fill, range(old.size, size, BLOCK)))
        return stream


class BufferCache:
    """The host and device memory that one `PointRunner` reuses from point to point.

    Each piece is keyed by its purpose, such as "output", and by its argument's position. It grows
    to the largest size requested so far.
    """

    def __init__(self, queue: Queue, seed: int) -> None:
        self._queue = queue
        self._blocks: dict[tuple[str, int], tuple[int, Block]] = {}
        self._host: dict[tuple[str, int, bool], Bytes] = {}
        self.pool = RandomPool(queue, seed)
        self._fresh_pool = RandomPool(queue, seed)
        self._asked_at, self._free_bytes = 0.0, 0

    def make_room(self, workload: Workload) -> None:
        """Skip the point if the host cannot hold it, even with this cache emptied.

        Empty the cache if the point might not fit beside it, on the host or on the device.
        """
        needed = host_bytes(workload)
        free = self._free_for(needed)
        if needed > (available := free + self._kept_on_host()):
            raise skip(
                f"The point needs {units.memory(needed)} of host memory; "
                f"{units.memory(available)} is available."
            )
        on_device = self._kept_on_device() + device_bytes(workload)
        if needed > free or on_device > self._queue.device.global_bytes:
            self.clear()

    def is_in_the_way_of(self, workload: Workload, host_need: int) -> bool:
        """Whether another back end's point might lack memory because of what this cache keeps.

        A library can need any amount of the device's memory, so a large cache is always in the way.
        """
        on_device = max(self._kept_on_device(), device_bytes(workload))
        is_large = on_device > SHARED_DEVICE_FRACTION * self._queue.device.global_bytes
        return is_large or not self.has_room(host_need)

    def has_room(self, nbytes: int) -> bool:
        """Whether the host has `nbytes` free. Optional checks ask this before they allocate."""
        return nbytes <= self._free_for(nbytes)

    def use_seed(self, seed: int) -> None:
        """Make `pool` hold this seed's data. Only one seed's data is kept, to limit the memory."""
        if self.pool.seed != seed:
            self.pool = RandomPool(self._queue, seed)

    def fresh_pool(self, seed: int) -> RandomPool:
        """Return the pool for launches on fresh data. It is replaced when the seed changes."""
        if self._fresh_pool.seed != seed:
            self._fresh_pool = RandomPool(self._queue, seed)
        return self._fresh_pool

    def _free_for(self, needed: int) -> int:
        if (
            time.monotonic() - self._asked_at > ASK_EVERY_S
            or needed > self._free_bytes * SMALL_REQUEST_FRACTION
        ):
            self._asked_at, self._free_bytes = time.monotonic(), free_host_bytes()
        return self._free_bytes

    def _kept_on_device(self) -> int:
        return sum(nbytes for nbytes, _ in self._blocks.values())

    def _kept_on_host(self) -> int:
        kept = self.pool.nbytes + self._fresh_pool.nbytes
        kept += sum(memory.nbytes for memory in self._host.values())
        return kept + (self._kept_on_device() if self._queue.device.shares_host_memory else 0)

    def clear(self) -> None:
        self._fresh_pool.clear()
        self._blocks.clear()
        self._host.clear()
        self.pool.clear()

    def block(self, instruments: Instruments, purpose: str, position: int, nbytes: int) -> Block:
        """Return a block of device memory for at least `nbytes`, and reuse the last one if it fits.

        For the purpose "constant" the size is exact. A driver counts a constant buffer's whole size
        against its limit, so a larger block might be refused.
        """
        key, exact = (purpose, position), purpose == "constant"
        held_bytes = self._blocks[key][0] if key in self._blocks else 0
        if held_bytes < nbytes or (exact and held_bytes != nbytes):
            self._blocks.pop(key, None)  # The old block is freed before the new one is allocated.
            self._blocks[key] = nbytes, instruments.allocate_block(nbytes, exact)
        return self._blocks[key][1]

    def host(self, purpose: str, position: int, nbytes: int, pinned: bool) -> Bytes:
        """Return `nbytes` of host memory, and reuse the last allocation if it is large enough."""
        key = (purpose, position, pinned)
        if key not in self._host or self._host[key].nbytes < nbytes:
            self._host.pop(key, None)
            self._host[key] = self._queue.host_memory(nbytes, pinned)
        return self._host[key][:nbytes]
