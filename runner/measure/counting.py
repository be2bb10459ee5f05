"""Count data-dependent work with a second build, so that the timed build needs no counter.

A `uint` counter wraps at 2**32, any number of times, and its value does not show that. So one more
launch spreads the work-items over many copies of the counter, and the host adds the copies up.
"""

import re
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from runner.manifest.code.sources import without_comments
from runner.manifest.schema import Counting
from runner.manifest.signature import Parameter
from runner.manifest.types import element_type
from runner.measure.buffers import PointBuffers
from runner.measure.pipeline import Pipeline
from runner.measure.programs import Built, Programs
from runner.measure.session import DeviceSession
from runner.measure.timing.sampler import Sampler
from runner.measure.timing.stopping import Fixed
from runner.measure.trial import median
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

# The kernel's first statement. The buffer begins with the slots in one copy and the number of
# copies, so that one build serves every size. The header keeps the alignment of the widest vector.
_HEADER_SLOTS = 32
_MOVE_TO_OWN_COPY = (
    "{counter} += {step} * ({header} + ((global const uint *){counter})[0] * ((get_global_id(0)"
    " + get_global_size(0) * (get_global_id(1) + get_global_size(1) * get_global_id(2)))"
    " % ((global const uint *){counter})[1]));"
)


@dataclass(frozen=True)
class Tally:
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


def tally(
    session: DeviceSession,
    programs: Programs,
    buffers: PointBuffers,
    verifier: Verifier,
    checker: OutputChecker,
) -> Tally:
    """The count stands only if this build gives the right answer too."""
    workload = buffers.workload
    built = programs.get(workload)
    sampler = Sampler(
        session,
        Pipeline(workload, built, buffers.handle),
        buffers,
        workload.resolved.point.cache == "cold",
    )
    sampler.stepwise(buffers, verifier.note_inputs)
    slots = buffers.outputs()[COUNTER].flatten()
    verifier.require_later(checker, "The counting build differs from the timed one. ")
    samples = sampler.collect(partial(sampler.kernel, strict=False), Fixed(OVERHEAD_SAMPLES))
    kernel_s = median(sample.kernel_s for sample in samples)
    if slots.dtype == np.uint32:
        if (copies := _count_in_copies(session, programs, built, buffers, slots.size)) is not None:
            slots = _unwrapped(slots, copies)
        elif samples[0].time_s * session.device.compute_units * MAX_STEPS_PER_UNIT_S >= WRAP:
            raise _may_have_wrapped(
                "it cannot be checked, because the kernel's definition is not written out in "
                "`source`, or another kernel calls it"
            )
    return Tally(sum(slots.tolist()), kernel_s)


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
    session: DeviceSession, programs: Programs, built: Built, buffers: PointBuffers, slots: int
) -> NDArray[np.uint32] | None:
    """One row for each copy of the counter. None if the kernel cannot be made to use copies."""
    if (workload := _with_copies(buffers.workload, built)) is None:
        return None
    try:
        built = programs.get(workload)
    except PointAborted:
        return None
    work_items = max(launch.work_items for launch in workload.launches)
    wanted = max(SPREAD_SLOTS // slots, min(MIN_COPIES, work_items // slots))
    # An odd number, so that work-items a power of two apart do not all share a copy.
    copies = min(wanted, work_items) | 1
    memory = np.zeros(_HEADER_SLOTS + copies * slots, np.uint32)
    memory[:2] = slots, copies
    session.watchdog.expect("set-up")
    buffer = session.queue.allocate(memory.nbytes)
    session.queue.upload(buffer, memory).wait()
    buffers.reset_scratch()
    launch = Pipeline(
        workload, built, lambda one: buffer if one.name == COUNTER else buffers.handle(one)
    )
    Sampler(session, launch, buffers, cold=False).wall()
    session.queue.download(memory, buffer).wait()
    return memory[_HEADER_SLOTS:].reshape(copies, slots)


def _with_copies(workload: Workload, built: Built) -> Workload | None:
    """The counting case, with a source in which each work-item first moves to its own copy."""
    variant = workload.resolved.variant
    text: str | None = without_comments(variant.sources.text)
    for entry, kernel in built.kernels.items():
        text = text and _moving_to_own_copy(text, kernel.name, built.parameters[entry][-1])
    if text is None:
        return None
    variant = replace(variant, sources=replace(variant.sources, text=text))
    return replace(
        workload,
        resolved=replace(workload.resolved, variant=variant),
        defines=(
            *workload.defines,
            ("RUNNER_COUNTER_COPIES", ""),
        ),  # Builds are kept by their defines.
    )


def _moving_to_own_copy(text: str, kernel: str, parameter: Parameter) -> str | None:
    """None if `kernel` is not defined in `text`, or is called, which would move it twice."""
    counter = parameter.name
    step = 4 if parameter.type == "void" else 1  # Arithmetic on a void pointer counts bytes.
    statement = _MOVE_TO_OWN_COPY.format(counter=counter, header=_HEADER_SLOTS, step=step)

    def with_statement(head: re.Match[str]) -> str:
        return re.sub(rf"\bconst\b(?=[\w\s]*\b{counter}\b)", "", head[0]) + statement

    declared = rf"\bvoid\s+(__attribute__\s*\(\([^;{{}}]*?\)\)\s*)*{kernel}\s*\("
    if len(re.findall(declared, text)) != len(re.findall(rf"\b{kernel}\s*\(", text)):
        return None
    changed, definitions = re.subn(rf"{declared}[^;{{}}]*\{{", with_statement, text)
    return changed if definitions else None
