"""The guard zones' size, and how to read the reports of a back end's `inspect` kernel.

Each work-group of that kernel reports four 32-bit words: two checksums, a count of the words that
could be part of a NaN, and the index of the first damaged guard byte.
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from runner.backends.base import Bytes, Guarded, Inspection, Memory, Queue

GUARD_BYTES = 4096
REPORT_BYTES = 16
_BYTES_PER_GROUP = 2**16
_GROUPS_PER_UNIT = 8  # At most this many work-groups for each compute unit inspect one buffer.
_NO_DAMAGE = 2**32 - 1


class Reports:
    """The memory for the reports, on the device and on the host. `Instruments` owns it.

    The host's part is pinned, which saves 0.1 ms in each download from an H100.
    """

    memory: Memory  # The `inspect` kernel writes here. Each call of `make_room` may replace it.

    def __init__(self, queue: Queue, allocate: Callable[[int], Memory]) -> None:
        self._queue = queue
        self._allocate = allocate
        self._on_host: Bytes = np.empty(0, np.uint8)

    def make_room(self, buffers: Sequence[Guarded]) -> list[range]:
        """Grow the memory if these buffers need it, and return where each buffer's reports go.

        One work-group writes each report.
        """
        most = self._queue.device.compute_units * _GROUPS_PER_UNIT
        if self._on_host.nbytes < (nbytes := REPORT_BYTES * most * len(buffers)):
            self.memory = self._allocate(nbytes)
            self._on_host = self._queue.host_memory(nbytes, pinned=True)
        counts = (min(most, 1 + buffer.nbytes // _BYTES_PER_GROUP) for buffer in buffers)
        ends = itertools.accumulate(counts, initial=0)
        return list(itertools.starmap(range, itertools.pairwise(ends)))

    def read(self, buffers: Sequence[Guarded], ranges: Sequence[range]) -> list[Inspection]:
        """Download the reports, and combine those of each buffer."""
        reports = self._on_host[: REPORT_BYTES * ranges[-1].stop].view(np.uint32).reshape(-1, 4)
        self._queue.download(reports, self.memory).wait()
        starts = [positions.start for positions in ranges]
        sums = np.add.reduceat(reports, starts, dtype=np.uint64).tolist()
        damage = np.minimum.reduceat(reports[:, 3], starts).tolist()
        return [
            Inspection((first, second), nans > 0, _offset(damaged, buffer.nbytes))
            for (first, second, nans, _), damaged, buffer in zip(sums, damage, buffers, strict=True)
        ]


def _offset(guard_index: int, nbytes: int) -> int | None:
    """Convert the index of a damaged guard byte to an offset from the start of the data."""
    if guard_index == _NO_DAMAGE:
        return None
    return guard_index - GUARD_BYTES + (nbytes if guard_index >= GUARD_BYTES else 0)
