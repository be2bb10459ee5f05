"""Count a kernel's data-dependent work with a second build, so that the timed one has no counter.

A `uint` counter wraps at 2**32, possibly many times, and its final value does not show that. So one
more launch spreads the work-items over many copies of the counter, and the host adds up the copies.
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

COUNTER = "(counter)"  # No kernel parameter can have this name, so it cannot clash.
OVERHEAD_SAMPLES = 3
WRAP = 2**32
# All copies of the counter together have about this many slots. A counter with many slots gets up
# to MIN_COPIES copies even so.
SPREAD_SLOTS = 2**18
MIN_COPIES = 8
# If the total has wrapped, the copies are trusted only if each stays below this value, which is far
# from wrapping itself.
TRUSTED_COPY = 2**26
# No compute unit can count faster than this. It would need 128 lanes at 8 GHz.
MAX_STEPS_PER_UNIT_S = 1e12


@dataclass(frozen=True)
class WorkCount:
    """The total that the counting build counted in one launch."""

    count: int
    # The time of the counting build. It is reported only to show the counter's overhead.
    kernel_s: float | None


def counting_workload(workload: Workload, counting: Counting) -> Workload:
    """Return the workload with the counting macro set and a zeroed counter as its last argument."""
    shape = sides("counting.shape", counting.shape, workload.resolved.names)
    kind = element_type(counting.type, workload.resolved.point.dtype)
    counter = Array(COUNTER, len(workload.arguments), kind, shape, "inout", "zeros")
    launches = (replace(one, arguments=(*one.arguments, counter)) for one in workload.launches)
    return replace(
        workload,
        arguments=(*workload.arguments, counter),
        arrays=(*workload.arrays, counter),
        launches=tuple(launches),
        defines=(*workload.defines, (counting.define, "1")),
    )


def count_work(
    session: DeviceSession,
    builds: BuildCache,
    buffers: PointBuffers,
    verifier: Verifier,
    checker: OutputChecker,
) -> WorkCount:
    """Run the counting build and return its count. Its outputs must be right too."""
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
            if workload.resolved.variant.spec.backend_name == "cuda":
                raise _may_have_wrapped("on CUDA that cannot be checked", "unsigned long long")
            raise _may_have_wrapped(
                "it cannot be checked, because the kernel's definition is not written out in "
                "`source`, or another kernel calls it"
            )
    return WorkCount(sum(slots.tolist()), kernel_s)


def _unwrapped(slots: NDArray[np.uint32], copies: NDArray[np.uint32]) -> NDArray[np.uint64]:
    """Return the values that the counter's slots would hold if they had 64 bits."""
    totals: NDArray[np.uint64] = copies.sum(axis=0, dtype=np.uint64)
    if totals.max() < WRAP:
        return slots.astype(np.uint64)
    if not np.array_equal(totals % WRAP, slots):
        raise _may_have_wrapped("two launches gave different counts")
    if copies.max() >= TRUSTED_COPY:
        raise _may_have_wrapped(f"a few work-items alone add {int(copies.max()):,} or more")
    return totals


def _may_have_wrapped(evidence: str, wide_type: str = "ulong") -> PointAborted:
    return skip(
        f"The uint counter may have wrapped at {WRAP:,}: {evidence}. "
        f"Count in {wide_type} in the kernel, and set `counting.type` to ulong."
    )


def _count_in_copies(
    session: DeviceSession, builds: BuildCache, build: Build, buffers: PointBuffers, slots: int
) -> NDArray[np.uint32] | None:
    """Launch with many copies of the counter, and return one row of slots for each copy.

    Return None if the kernel cannot be rewritten to use copies.
    """
    if (workload := build.executable.with_counter_copies(buffers.workload)) is None:
        return None
    try:
        build = builds.get(workload)
    except PointAborted:
        return None
    work_items = max(launch.work_items for launch in workload.launches)
    wanted = max(SPREAD_SLOTS // slots, min(MIN_COPIES, work_items // slots))
    # The number of copies is odd. Otherwise work-items whose ids differ by a power of two could all
    # use the same copy.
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
