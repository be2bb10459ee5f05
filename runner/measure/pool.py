"""Seeded random data, drawn once and shared by every point of a worker."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.errors import UserError
from runner.manifest.arguments import Distribution
from runner.manifest.cltypes import ClType, leaves
from runner.measure.arguments import Array
from runner.measure.failure import skip
from runner.opencl.queue import Bytes, Queue

# Values come in blocks with a seed each, so they do not depend on the order of the points.
BLOCK = 2**16
# Each argument starts this many elements after the last, or swapped operands would verify.
STRIDE = 64 * 67

_FIELD_POSITIONS = 37  # more than a kernel is likely to have arguments
_FLOATS = Distribution(uniform=(-1, 1))
_INTEGERS = Distribution(integers=(0, 100))


class Pool:
    def __init__(self, queue: Queue, seed: int) -> None:
        self._queue = queue
        self._seed = seed
        self._streams: dict[tuple[str, Distribution, bool], NDArray[Any]] = {}

    @property
    def nbytes(self) -> int:
        return sum(stream.nbytes for stream in self._streams.values())

    def clear(self) -> None:
        self._streams.clear()

    def window(self, array: Array, distribution: Distribution | None, pinned: bool) -> Bytes:
        """The bytes of `array`, in the pool's own memory: they must not be written."""
        dtype = array.type.dtype
        distribution = distribution or (_FLOATS if dtype.kind == "f" else _INTEGERS)
        start = array.position * STRIDE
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

    def fill_fields(self, array: Array, distribution: Distribution | None, memory: Bytes) -> None:
        """Give every field of an array of structs data of its own."""
        for index, (label, field) in enumerate(leaves(array.name, array.view(memory)).items()):
            position = array.position + _FIELD_POSITIONS * (index + 1)
            own = Array(
                label, position, ClType(label, field.dtype), field.shape, "in", distribution
            )
            field[...] = own.view(self.window(own, distribution, pinned=False))

    def _grow(
        self, old: NDArray[Any], needed: int, distribution: Distribution, pinned: bool
    ) -> NDArray[Any]:
        size = (needed // BLOCK + 2) * BLOCK  # with room for the next arguments' offsets
        stream = self._queue.host_memory(size * old.itemsize, pinned).view(old.dtype)
        stream[: old.size] = old
        kind = zlib.crc32(f"{old.dtype.str}{distribution.model_dump_json()}".encode())
        for start in range(old.size, size, BLOCK):
            generator = np.random.default_rng([self._seed, kind, start // BLOCK])
            stream[start : start + BLOCK] = _draw(generator, distribution, old.dtype)
        return stream


def _draw(
    generator: np.random.Generator, distribution: Distribution, dtype: np.dtype[Any]
) -> NDArray[Any]:
    if distribution.integers:
        whole = np.dtype(np.int64) if dtype.kind == "f" else dtype
        return np.asarray(generator.integers(*distribution.integers, BLOCK, dtype=whole))
    if distribution.normal:
        values = generator.normal(*distribution.normal, BLOCK)
    else:
        low, high = distribution.uniform or (0, 1)
        values = generator.uniform(low, high, BLOCK)
        if dtype.kind == "f":  # Rounding to the narrower type must not reach the excluded end.
            values = np.minimum(values, np.nextafter(dtype.type(high), dtype.type(low)))
    if dtype.kind == "f":
        return values
    return np.asarray(np.clip(np.floor(values), np.iinfo(dtype).min, np.iinfo(dtype).max))
