"""The guard zones' size, and how to read the reports of a back end's `inspect` kernel.

Each work-group of that kernel reports four 32-bit words: two checksums, a count of the words that
could be part of a NaN, and the index of the first damaged guard byte.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from runner.backends.base import Guarded, Inspection, Memory, Queue
from runner.results.device import Device

GUARD_BYTES = 4096
REPORT_BYTES = 16
_BYTES_PER_GROUP = 2**16
_NO_DAMAGE = 2**32 - 1


def most_groups(device: Device) -> int:
    """Return the largest number of work-groups that inspect one buffer."""
    return device.compute_units * 8


def report_ranges(device: Device, buffers: Sequence[Guarded]) -> list[range]:
    """Return the positions of each buffer's reports. One work-group writes each report."""
    counts = (min(most_groups(device), 1 + one.nbytes // _BYTES_PER_GROUP) for one in buffers)
    return list(itertools.starmap(range, itertools.pairwise([0, *itertools.accumulate(counts)])))


def read_reports(
    queue: Queue, memory: Memory, buffers: Sequence[Guarded], ranges: Sequence[range]
) -> list[Inspection]:
    """Download the reports in `memory`, and combine those of each buffer."""
    reports = np.empty((ranges[-1].stop, 4), np.uint32)
    queue.download(reports, memory).wait()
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
