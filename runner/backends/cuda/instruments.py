"""The host side of `instruments.cu`: guard zones, checksums, the cache flush, the spin and gate."""

from collections.abc import Sequence

import numpy as np

from runner.backends import base, guards
from runner.backends.base import Block, Guarded, Inspection
from runner.backends.cuda.calls import libraries
from runner.backends.cuda.driver.api import CudaError
from runner.backends.cuda.driver.module import load_packaged
from runner.backends.cuda.driver.queue import Event, Memory, Queue
from runner.backends.guards import GUARD_BYTES, REPORT_BYTES
from runner.workload.memory import flush_bytes

_THREADS = 256
_VECTOR_BYTES = 16


class Instruments:
    """The runner's own CUDA kernels for one card. It implements `base.Instruments`.

    It owns the buffer that a flush reads, and allocates that buffer at the first flush.
    """

    guard_overhead = 2 * GUARD_BYTES

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        module = load_packaged(queue, "instruments.cu", f"-DGUARD={GUARD_BYTES}")
        self._arm = module.function("arm")
        self._inspect = module.function("inspect")
        self._spin = module.function("spin")
        self._gate = module.function("gate")
        self._flush = module.function("flush")
        self.enqueue_empty = module.function("empty").prepare_1d(1, 1)
        self._sink = queue.allocate(4)
        self._reports = guards.Reports(queue, self._allocate)
        self._flush_data: Memory | None = None
        self._last_spin: Event | None = None
        self._gate_timeout_s = 0.0

    def allocate_block(self, nbytes: int, exact: bool = False) -> Block:
        """Allocate a block. `exact` changes nothing, because a CUDA pointer has no size."""
        whole = self._allocate(nbytes + self.guard_overhead)
        return Block(whole, whole.after(GUARD_BYTES))

    def guard(self, block: Block, nbytes: int, salt: int) -> Guarded:
        # The block is about to serve a new point, which must not inherit an earlier call's window.
        self._queue.clear_access_policy()
        blocks = 2 * GUARD_BYTES // _THREADS
        self._arm.prepare_1d(blocks, _THREADS, block.whole, np.uint64(nbytes), np.uint32(salt))()
        return Guarded(block.whole, block.data, nbytes, salt)

    def inspect(self, buffers: Sequence[Guarded]) -> list[Inspection]:
        if not buffers:
            return []
        ranges = self._reports.make_room(buffers)
        for buffer, positions in zip(buffers, ranges, strict=True):
            reports = self._reports.memory.after(REPORT_BYTES * positions.start)
            arguments = buffer.whole, np.uint64(buffer.nbytes), np.uint32(buffer.salt), reports
            self._inspect.prepare_1d(len(positions), _THREADS, *arguments)()
        return self._reports.read(buffers, ranges)

    def spin(self, iterations: int) -> Event:
        launch = self._spin.prepare_1d(1, 1, self._sink, np.uint32(iterations))
        (self._last_spin,) = self._queue.timed([launch])
        return self._last_spin

    def close_gate(self, timeout_s: float) -> bool:
        queue, self._gate_timeout_s = self._queue, timeout_s
        arguments = queue.gate_address, queue.new_gate_ticket(), round(timeout_s * 1e9)
        self._gate.prepare_1d(1, 1, *map(np.uint64, arguments))()
        return True

    def launch_empty(self) -> list[base.Event]:
        return [*self._queue.timed([self.enqueue_empty])]

    def flush(self) -> None:
        """Unpin whatever is pinned in the L2 cache, which would survive, and then evict it all.

        Unpinning waits for the stream. That would use up a spin behind which the caller is still
        enqueuing, so it is left out then. A gate that the wait opens is closed again.
        """
        queue, nbytes = self._queue, flush_bytes(self._queue.device)
        was_gated = queue.is_gate_closed
        if self._flush_data is None:
            self._flush_data = self._allocate(nbytes)
        queue.clear_access_policy()
        if not self._last_spin or self._last_spin.is_done():
            queue.reset_persisting_cache()
        blocks = nbytes // (_VECTOR_BYTES * _THREADS)
        self._flush.prepare_1d(blocks, _THREADS, self._flush_data, self._sink)()
        if was_gated and not queue.is_gate_closed:
            self.close_gate(self._gate_timeout_s)

    def release_memory(self) -> None:
        self._flush_data = None
        libraries.free_cached_memory()

    def _allocate(self, nbytes: int) -> Memory:
        """Allocate memory. If the card is full, free what is only cached and try again."""
        try:
            return self._queue.allocate(nbytes)
        except CudaError as error:
            if not error.out_of_memory:
                raise
        self.release_memory()
        return self._queue.allocate(nbytes)
