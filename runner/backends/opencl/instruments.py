"""The host side of `instruments.cl`: guard zones, checksums, the cache flush and the spin."""

from collections.abc import Sequence

import numpy as np

from runner.backends import base, guards
from runner.backends.base import Block, Guarded, Inspection
from runner.backends.guards import GUARD_BYTES
from runner.backends.opencl.program import build_packaged
from runner.backends.opencl.queue import Buffer, DriverError, Event, Queue, is_out_of_memory
from runner.workload.memory import flush_bytes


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
        # A sub-buffer must start at a multiple of the device's alignment, which is given in bits.
        self._start = max(GUARD_BYTES, queue.handle.mem_base_addr_align // 8)
        self.guard_overhead = self._start + GUARD_BYTES
        self._sink = queue.allocate(4)
        self._reports = guards.Reports(queue, queue.allocate)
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
            self.release_memory()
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
        ranges = self._reports.make_room(buffers)
        for buffer, positions in zip(buffers, ranges, strict=True):
            self._inspect.bind(
                buffer.whole,
                np.uint64(self._start),
                np.uint64(buffer.nbytes),
                np.uint32(buffer.salt),
                self._reports.memory,
                np.uint32(positions.start),
            ).launch([len(positions) * self._group], [self._group])
        return self._reports.read(buffers, ranges)

    def spin(self, iterations: int) -> Event:
        self._spin.bind(self._sink, np.uint32(iterations))
        return self._spin.launch([self._queue.device.compute_units], [1])

    def close_gate(self, timeout_s: float) -> bool:
        """OpenCL has no gate, because a user event does not hold NVIDIA's queue."""
        return False

    def launch_empty(self) -> list[base.Event]:
        return [self.empty.launch([1], [1])]

    def flush(self) -> None:
        nbytes = flush_bytes(self._queue.device)
        if self._flush_data is None:
            self._flush_data = self._queue.allocate(nbytes)
            self._flush.bind(self._flush_data, self._sink)
        self._flush.launch([nbytes // self._vector_bytes], None)

    def release_memory(self) -> None:
        if self._flush_data is not None:
            self._queue.wait()
            self._flush_data.release()
            self._flush_data = None
