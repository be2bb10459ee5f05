"""Count data-dependent work with a second build, so that the timed build needs no counter.

A `uint` counter wraps at 2**32, any number of times, and its value does not show that. So one more
launch spreads the work-items over many copies of the counter, and the host adds the copies up.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from runner.backends.base import COUNTER_HEADER_SLOTS
from runner.manifest.schema import Counting
from runner.manifest.types import element_type
from runner.measure.buffers import PointBuffers
from runner.measure.builds import Build, BuildCache
from runner.measure.session import DeviceSession
from runner.measure.timing.sampler import Sampler, median
from runner.measure.timing.stopping import Fixed
from runner.measure.verify.outputs import OutputChecker
from runner.measure.verify.verifier import Verifier
from runner.workload.arguments import Array, sides
from runner.workload.outcome import PointAborted, skip
from runner.workload.workload import Workload

COUNTER = "(counter)"  # no kernel can have a parameter of this name
OVERHEAD_SAMPLES = 3
WRAP = 2**32
SPREAD_SLOTS = 2**18  # in all copies together, unless that would leave under MIN_COPIES
MIN_COPIES = 8
# Once a counter has wrapped, its copies are trusted only if all are this far from doing so too.
TRUSTED_COPY = 2**26
MAX_STEPS_PER_UNIT_S = 1e12  # more than a compute unit can do: 128 lanes at 8 GHz


@dataclass(frozen=True)
class WorkCount:
    count: int
    kernel_s: float | None  # of the counting build, only to report the counter's overhead


def counting_workload(workload: Workload, counting: Counting) -> Workload:
    """The same point with the define set, and a zeroed counter as its last argument."""
    shape = sides("counting.shape", counting.shape, workload.resolved.names)
    kind = element_type(counting.type, workload.resolved.point.dtype)
    counter = Array(COUNTER, len(workload.arguments), kind, shape, "inout", "zeros")
    return replace(
        workload,
        arguments=(*workload.arguments, counter),
        arrays=(*workload.arrays, counter),
        launches=tuple(
            replace(one, arguments=(*one.arguments, counter)) for one in workload.launches
        ),
        defines=(*workload.defines, (counting.define, "1")),
    )


def count_work(
    session: DeviceSession,
    builds: BuildCache,
    buffers: PointBuffers,
    verifier: Verifier,
    checker: OutputChecker,
) -> WorkCount:
    """The count stands only if this build gives the right answer too."""
    workload = buffers.workload
    build = builds.get(workload)
    launch = build.executable.bind(workload, buffers.memory)
    sampler = Sampler(session, launch, buffers, workload.is_cold)
    sampler.checked_round_trip(buffers, verifier.note_inputs)
    slots = buffers.outputs()[COUNTER].flatten()
    verifier.require_later(checker, "The counting build differs from the timed one. ")
    samples = sampler.collect(partial(sampler.kernel, strict=False), Fixed(OVERHEAD_SAMPLES))
    kernel_s = median(sample.kernel_s for sample in samples)
    if slots.dtype == np.uint32:
        if (copies := _count_in_copies(session, builds, build, buffers, slots.size)) is not None:
            slots = _unwrapped(slots, copies)
        elif samples[0].time_s * session.device.compute_units * MAX_STEPS_PER_UNIT_S >= WRAP:
            raise _may_have_wrapped(
                "it cannot be checked, because the kernel's definition is not written out in "
                "`source`, or another kernel calls it"
            )
    return WorkCount(sum(slots.tolist()), kernel_s)


def _unwrapped(slots: NDArray[np.uint32], copies: NDArray[np.uint32]) -> NDArray[np.uint64]:
    """What each slot would hold if it had 64 bits."""
    totals: NDArray[np.uint64] = copies.sum(axis=0, dtype=np.uint64)
    if totals.max() < WRAP:
        return slots.astype(np.uint64)
    if not np.array_equal(totals % WRAP, slots):
        raise _may_have_wrapped("two launches gave different counts")
    if copies.max() >= TRUSTED_COPY:
        raise _may_have_wrapped(f"a few work-items alone add {int(copies.max()):,} or more")
    return totals


def _may_have_wrapped(evidence: str) -> PointAborted:
    return skip(
        f"The uint counter may have wrapped at {WRAP:,}: {evidence}. "
        "Count in ulong, in the kernel and as `counting.type`."
    )


def _count_in_copies(
    session: DeviceSession, builds: BuildCache, build: Build, buffers: PointBuffers, slots: int
) -> NDArray[np.uint32] | None:
    """One row for each copy of the counter. None if the kernel cannot be made to use copies."""
    if (workload := build.executable.with_counter_copies(buffers.workload)) is None:
        return None
    try:
        build = builds.get(workload)
    except PointAborted:
        return None
    work_items = max(launch.work_items for launch in workload.launches)
    wanted = max(SPREAD_SLOTS // slots, min(MIN_COPIES, work_items // slots))
    # An odd number, so that work-items a power of two apart do not all share a copy.
    copies = min(wanted, work_items) | 1
    memory = np.zeros(COUNTER_HEADER_SLOTS + copies * slots, np.uint32)
    memory[:2] = slots, copies
    session.watchdog.expect("set-up")
    buffer = session.queue.allocate(memory.nbytes)
    session.queue.upload(buffer, memory).wait()
    buffers.reset_scratch()
    launch = build.executable.bind(workload, buffers.memory | {COUNTER: buffer})
    Sampler(session, launch, buffers, cold=False).wall()
    session.queue.download(memory, buffer).wait()
    return memory[COUNTER_HEADER_SLOTS:].reshape(copies, slots)
