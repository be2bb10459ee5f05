"""Memory that a worker keeps between points, so that a new size rarely allocates."""

import time

from runner.backends.opencl.context import Bytes, Queue
from runner.backends.opencl.instruments import Block, Instruments
from runner.measure import limits
from runner.measure.pool import RandomPool
from runner.workload.workload import Workload

# Asking the system for its free memory takes longer than a tiny point's launches.
ASK_EVERY_S = 1.0
EASY_SHARE = 0.1  # of the last answer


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
        needed = limits.host_bytes(workload)
        free = self._free_for(needed)
        limits.require_host(needed, free + self._kept_on_host())
        on_device = self._kept_on_device() + limits.device_bytes(workload)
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
            self._asked, self._free_bytes = time.monotonic(), limits.free_host_bytes()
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
            self._blocks[key] = nbytes, instruments.block(nbytes)
        return self._blocks[key][1]

    def constant_block(self, instruments: Instruments, position: int, nbytes: int) -> Block:
        """A driver holds a `constant` argument's whole size to its limit, so none is to spare."""
        key = ("constant", position)
        if self._blocks.get(key, (0,))[0] != nbytes:
            self._blocks.pop(key, None)
            self._blocks[key] = nbytes, instruments.block(nbytes, exact=True)
        return self._blocks[key][1]

    def host(self, purpose: str, position: int, nbytes: int, pinned: bool) -> Bytes:
        key = (purpose, position, pinned)
        if key not in self._host or self._host[key].nbytes < nbytes:
            self._host.pop(key, None)
            self._host[key] = self._queue.host_memory(nbytes, pinned)
        return self._host[key][:nbytes]
