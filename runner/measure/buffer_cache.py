"""Memory that a worker keeps between points, so that a new size rarely allocates."""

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

# Values come in blocks with a seed each, so they do not depend on the order of the points.
BLOCK = 2**16
# Each argument starts this many elements after the last, or swapped operands would verify.
STRIDE = 64 * 67
MAX_THREADS = 8

# Asking the system for its free memory takes longer than a tiny point's launches.
ASK_EVERY_S = 1.0
EASY_SHARE = 0.1  # of the last answer


class RandomPool:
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
        """The bytes of `array`, in the pool's own memory: they must not be written."""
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
        size = (needed // BLOCK + 2) * BLOCK  # with room for the next arguments' offsets
        stream = self._queue.host_memory(size * old.itemsize, pinned).view(old.dtype)
        stream[: old.size] = old
        kind = zlib.crc32(f"{old.dtype.str}{distribution.model_dump_json()}".encode())

        def fill(start: int) -> None:
            generator = np.random.default_rng([self.seed, kind, start // BLOCK])
            stream[start : start + BLOCK] = draw(generator, distribution, old.dtype, BLOCK)

        # NumPy draws without the interpreter's lock, so a large pool fills on all cores.
        with ThreadPoolExecutor(min(MAX_THREADS, 1 + (size - old.size) // (16 * BLOCK))) as threads:
            list(threads.map(fill, range(old.size, size, BLOCK)))
        return stream


class BufferCache:
    """Blocks are kept by purpose and argument position. Each grows to the largest request."""

    def __init__(self, queue: Queue, seed: int) -> None:
        self._queue = queue
        self._blocks: dict[tuple[str, int], tuple[int, Block]] = {}
        self._host: dict[tuple[str, int, bool], Bytes] = {}
        self.pool = RandomPool(queue, seed)
        self._fresh_pool = RandomPool(queue, seed)
        self._asked, self._free_bytes = 0.0, 0

    def make_room(self, workload: Workload) -> None:
        """Skip the point if the host cannot hold it; free what is kept if both may not fit."""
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

    def has_room(self, nbytes: int) -> bool:
        """Whether the host has this much free, for a check that can be done without."""
        return nbytes <= self._free_for(nbytes)

    def fresh_pool(self, seed: int) -> RandomPool:
        """A second pool, for launches on fresh data. It is kept until another seed is asked for."""
        if self._fresh_pool.seed != seed:
            self._fresh_pool = RandomPool(self._queue, seed)
        return self._fresh_pool

    def _free_for(self, needed: int) -> int:
        if time.monotonic() - self._asked > ASK_EVERY_S or needed > self._free_bytes * EASY_SHARE:
            self._asked, self._free_bytes = time.monotonic(), free_host_bytes()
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
        key = (purpose, position)
        if self._blocks.get(key, (0,))[0] < nbytes:
            self._blocks.pop(key, None)
            self._blocks[key] = nbytes, instruments.allocate_block(nbytes)
        return self._blocks[key][1]

    def constant_block(self, instruments: Instruments, position: int, nbytes: int) -> Block:
        """A driver holds a `constant` argument's whole size to its limit, so none is to spare."""
        key = ("constant", position)
        if self._blocks.get(key, (0,))[0] != nbytes:
            self._blocks.pop(key, None)
            self._blocks[key] = nbytes, instruments.allocate_block(nbytes, exact=True)
        return self._blocks[key][1]

    def host(self, purpose: str, position: int, nbytes: int, pinned: bool) -> Bytes:
        key = (purpose, position, pinned)
        if key not in self._host or self._host[key].nbytes < nbytes:
            self._host.pop(key, None)
            self._host[key] = self._queue.host_memory(nbytes, pinned)
        return self._host[key][:nbytes]
