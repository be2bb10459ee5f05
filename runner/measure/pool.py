"""Seeded random data, drawn once and shared by every point of a worker."""

import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.backends.opencl.context import Bytes, Queue
from runner.errors import UserError
from runner.manifest.arguments import Distribution
from runner.workload.arguments import Array
from runner.workload.distributions import draw
from runner.workload.outcome import skip

# Values come in blocks with a seed each, so they do not depend on the order of the points.
BLOCK = 2**16
# Each argument starts this many elements after the last, or swapped operands would verify.
STRIDE = 64 * 67
MAX_THREADS = 8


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
