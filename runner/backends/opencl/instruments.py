"""The host side of `instruments.cl`: guard zones, checksums, the cache flush and the spin."""

from collections.abc import Sequence

import numpy as np

from runner.backends import base
from runner.backends.base import Block, Guarded, Inspection
from runner.backends.opencl.program import build_packaged
from runner.backends.opencl.queue import Buffer, DriverError, Event, Queue, is_out_of_memory
from runner.workload.memory import flush_bytes

GUARD_BYTES = 4096
_NO_DAMAGE = 2**32 - 1


class Instruments:
    """The runner's own OpenCL kernels for one device. It implements `base.Instruments`.

    It owns the buffer that a flush reads, and allocates that buffer at the first flush.
    """

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        device = queue.device
        program = build_packaged(queue, "instruments.cl", f"-DGUARD={GUARD_BYTES}")
        self._arm = program.kernel("arm")
        self._inspect = program.kernel("inspect")
        self._spin = program.kernel("spin")
        self._flush = program.kernel("flush")
        self.empty = program.kernel("empty")
        on_cpu = device.kind == "cpu"
        self._vector_bytes = 64 if on_cpu else 16
        self._group = 1 if on_cpu else min(256, self._inspect.stated_max_work_group)
        self._max_groups = device.compute_units * 8
        # A sub-buffer must start at a multiple of the device's alignment, which is given in bits.
        self._start = max(GUARD_BYTES, queue.handle.mem_base_addr_align // 8)
        self.guard_overhead = self._start + GUARD_BYTES
        self._sink = queue.allocate(4)
        self._reports = queue.allocate(16)
        self._flush_data: Buffer | None = None

    def allocate_block(self, nbytes: int, exact: bool = False) -> Block:
        """Allocate a block whose `data` is a sub-buffer that starts after the front guard zone.

        The sub-buffer normally includes the rear guard zone. With `exact`, it ends just before that
        zone.
        """
        try:
            whole = self._queue.allocate(nbytes + self.guard_overhead)
        except DriverError as error:
            if self._flush_data is None or not is_out_of_memory(error):
                raise
            # The flush buffer of an earlier point is freed to make room. A point with cache=warm
            # does not need it, and must not run out of memory because of it.
            self._queue.wait()
            self._flush_data.release()
            self._flush_data = None
            whole = self._queue.allocate(nbytes + self.guard_overhead)
        data_bytes = nbytes if exact else nbytes + GUARD_BYTES
        # The sub-buffer is made once and lives as long as its parent. NVIDIA's driver sometimes
        # crashes if sub-buffers of a buffer in use are created and released for every point.
        return Block(whole, whole.get_sub_region(self._start, data_bytes))

    def guard(self, block: Block, nbytes: int, salt: int) -> Guarded:
        self._arm.bind(block.whole, np.uint64(self._start), np.uint64(nbytes), np.uint32(salt))
        self._arm.launch([2 * GUARD_BYTES], None)
        return Guarded(block.whole, block.data, nbytes, salt)

    def inspect(self, buffers: Sequence[Guarded]) -> list[Inspection]:
        """Run the `inspect` kernel on each buffer, and combine the reports of its work-groups."""
        if not buffers:
            return []
        if self._reports.size < 16 * self._max_groups * len(buffers):
            self._reports = self._queue.allocate(16 * self._max_groups * len(buffers))
        starts = [0]
        for buffer in buffers:
            groups = min(self._max_groups, 1 + buffer.nbytes // 2**16)
            self._inspect.bind(
                buffer.whole,
                np.uint64(self._start),
                np.uint64(buffer.nbytes),
                np.uint32(buffer.salt),
                self._reports,
                np.uint32(starts[-1]),
            ).launch([groups * self._group], [self._group])
            starts.append(starts[-1] + groups)
        reports = np.empty((starts[-1], 4), np.uint32)
        self._queue.download(reports, self._reports).wait()
        sums = np.add.reduceat(reports, starts[:-1], dtype=np.uint64).tolist()
        damage = np.minimum.reduceat(reports[:, 3], starts[:-1]).tolist()
        return [
            Inspection((first, second), nans > 0, _offset(damaged, buffer.nbytes))
            for (first, second, nans, _), damaged, buffer in zip(sums, damage, buffers, strict=True)
        ]

    def spin(self, iterations: int) -> Event:
        self._spin.bind(self._sink, np.uint32(iterations))
        return self._spin.launch([self._queue.device.compute_units], [1])

    def launch_empty(self) -> list[base.Event]:
        return [self.empty.launch([1], [1])]

    def flush(self) -> None:
        nbytes = flush_bytes(self._queue.device)
        if self._flush_data is None:
            self._flush_data = self._queue.allocate(nbytes)
            self._flush.bind(self._flush_data, self._sink)
        self._flush.launch([nbytes // self._vector_bytes], None)


def _offset(guard_index: int, nbytes: int) -> int | None:
    """Convert the index of a damaged guard byte to an offset from the start of the data."""
    if guard_index == _NO_DAMAGE:
        return None
    return guard_index - GUARD_BYTES + (nbytes if guard_index >= GUARD_BYTES else 0)
