"""Name the likeliest causes of a kernel's distance from its roof.

No hardware counter is read, so a cause is a reasoned guess with its evidence. Each one comes with a
rough estimate of the slowdown that it can explain. The estimates only put the causes in order.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runner.analysis.findings import point_rules
from runner.analysis.findings.diagnosis import Finding
from runner.backends.nvidia import WARP
from runner.check.oclgrind_counts import Executed
from runner.results.device import Device
from runner.results.rates import rates
from runner.results.resources import Resources
from runner.results.result import Result
from runner.units import counted, figure, memory, seconds

MAX_CAUSES = 2
WORTH_NAMING = 1.3  # A cause is named only if it can explain this slowdown.
LARGE_SLOWDOWN = 2  # A smaller cause does not come first if it leaves more than this unexplained.
# The nearest cache, or local memory, delivers about this many values for each FLOP at the peak.
GPU_VALUES_PER_FLOP = 1 / 8
CPU_VALUES_PER_FLOP = 1 / 4
SPECIAL_FLOPS = 16  # A division or a function such as exp takes about as long as this many FLOPs.
SHORT_FLOORS = 10  # A kernel is short if it takes at most this many times as long as an empty one.


@dataclass(frozen=True)
class Cause:
    """One explanation, with its evidence and what to try."""

    slowdown: float
    text: str
    code: str | None = None  # This is set if the cause is a finding.


@dataclass(frozen=True)
class Mix:
    """The proportions of a kernel's operations, and where they were counted."""

    executed: Executed
    subject: str  # The start of a sentence, such as "Its main loop".
    # The bytes of all loads and stores over the declared bytes. Only a whole launch has this.
    traffic: float | None = None


def likeliest(
    result: Result, device: Device, findings: Sequence[Finding], mix: Mix | None
) -> list[Cause]:
    """Return one or two causes for an `ok` result, the likeliest first."""
    derived, found = rates(result), {finding.code: finding for finding in findings}
    percent = derived.pct_roofline
    if derived.bound == "launch":  # This hides every other cause.
        return [_from_finding(found["launch_bound"], 0)]
    if not percent:
        return [Cause(0, "The point has no place on the roofline, so no distance to explain.")]
    if percent >= point_rules.GOOD_ENOUGH_PCT:
        less = "fewer FLOPs" if derived.bound == "compute" else "fewer bytes"
        return [Cause(0, f"The kernel is near its roof. To be much faster, it needs {less}.")]
    if result.is_call:
        named = [found[code] for code in ("shared_device", "host_gaps") if code in found]
        unknown = "The runner cannot see a call's kernels. To explain one, give it a manifest."
        return [_from_finding(finding, 0) for finding in named] or [Cause(0, unknown)]
    causes = [*_from_findings(result, device, found), *_from_launch(result, device)]
    if mix:
        causes += _from_mix(result, device, mix)
    causes = sorted(
        (cause for cause in causes if cause.slowdown >= WORTH_NAMING),
        key=lambda cause: -cause.slowdown,
    )
    # The usual cause for its kind of kernel gets what the measured ones leave unexplained.
    explained = causes[0].slowdown if causes else 1.0
    unexplained = 100 / percent / explained
    if not causes or (unexplained > max(explained, LARGE_SLOWDOWN) and not _is_short(result)):
        place, part = (
            (1, "the rest") if explained >= LARGE_SLOWDOWN else (0, "most of the distance")
        )
        usual = _usual_cause(result, device, mix)
        causes.insert(place, Cause(0, f"Nothing that was measured explains {part}. {usual}"))
    return causes[:MAX_CAUSES]


def _from_finding(finding: Finding, slowdown: float) -> Cause:
    return Cause(slowdown, f"{finding.evidence} {finding.advice}", finding.code)


def _from_findings(result: Result, device: Device, found: dict[str, Finding]) -> Iterator[Cause]:
    used, state = result.resources or Resources(), result.device_state
    waves = point_rules.waves(result, device)
    per_unit = point_rules.MIN_GPU_ITEMS_PER_UNIT if device.kind == "gpu" else 1
    filled = min(result.work_groups or device.compute_units, (result.work_items or 1) / per_unit)
    clocks = (state.max_clock_mhz or 0) / state.clock_mhz if state and state.clock_mhz else 1.0
    slowdowns = {
        "printf": 100,
        "shared_device": 2,
        "spills": min(1.5 + (used.spill_bytes or 0) / 64, 32),
        "underfilled": device.compute_units / filled,
        "low_occupancy": 0.5 / (used.occupancy or 1),
        "partial_wave": 1 / waves.efficiency if waves else 1.0,
        "throttled": clocks,
    }
    yield from (_from_finding(found[code], slowdowns[code]) for code in slowdowns if code in found)


def _is_short(result: Result) -> bool:
    """Whether the launch is too short for its rate to say much about the kernel's code."""
    return (result.launch_s or 0) <= SHORT_FLOORS * (result.launch_floor_s or 0)


def _from_launch(result: Result, device: Device) -> Iterator[Cause]:
    used, kernel_s = result.resources or Resources(), result.launch_s or 0
    items = (result.work_items or 0) // (result.work_groups or 1)
    if device.kind == "gpu" and result.work_groups and items < WARP:
        yield Cause(
            WARP / items,
            f"A work-group has only {counted(items, 'work-item')}, and a GPU runs about {WARP} in "
            "step, so the other lanes are idle. Use a work-group of 64 or more.",
        )
    if result.launch_floor_s and _is_short(result):
        yield Cause(
            1 + SHORT_FLOORS / 2 * result.launch_floor_s / kernel_s,
            f"The launch is short: {seconds(kernel_s)}, where an empty one takes "
            f"{seconds(result.launch_floor_s)}. Starting it and waiting for the first loads take "
            "much of that. Try a larger size.",
        )
    if device.kind == "cpu" and used.local_bytes and items > 1:
        yield Cause(
            4,
            "Its work-items share local memory, which suits a GPU. A CPU has no such memory, and "
            "runs a work-group as one loop for each stretch between two barriers. Give each "
            "work-item a long run of consecutive elements, with no barrier.",
        )
    # Functions such as sin keep a few values in private memory on a path that is rarely taken.
    if used.spill_bytes == 0 and (used.private_bytes or 0) >= 128:
        yield Cause(
            3,
            f"Each work-item keeps {memory(used.private_bytes or 0)} in private memory, which is "
            "as slow as global memory. An array stays in registers only if every index is a "
            "constant, so unroll the loops over it.",
        )


def _from_mix(result: Result, device: Device, mix: Mix) -> Iterator[Cause]:
    executed, derived = mix.executed, rates(result)
    slowdown = 100 / (derived.pct_roofline or 100)
    # This is the share of the roof's time that the declared arithmetic needs. It is 1 for a kernel
    # that is bound by compute.
    gflops = (result.flops or 0) / (result.launch_s or 1) / 1e9
    arithmetic = slowdown * gflops / result.peak_gflops if result.peak_gflops else 0.0
    value_bytes = 8 if result.dtype == "double" else 4
    delivered = value_bytes * (GPU_VALUES_PER_FLOP if device.kind == "gpu" else CPU_VALUES_PER_FLOP)
    if executed.flops:
        from_global, from_local = (
            nbytes / executed.flops for nbytes in (executed.global_bytes, executed.local_bytes)
        )
        needed = (result.bytes or 0) / (result.flops or 1)
        if from_global > 2 * needed:
            yield Cause(
                arithmetic * from_global / delivered,
                f"It reuses too little. {mix.subject} reads or writes {figure(2 * from_global)} "
                f"bytes of global memory for each multiply-add, where the problem needs "
                f"{figure(2 * needed)}. Even from a cache, loads cannot keep up with the "
                "arithmetic. Let each work-item compute a tile of outputs in registers, so that "
                "one load serves many multiply-adds.",
            )
        yield Cause(
            arithmetic * from_local / delivered,
            f"It waits for local memory. {mix.subject} reads or writes {figure(2 * from_local)} "
            "bytes of it for each multiply-add. Let each work-item compute a tile of outputs in "
            "registers, so that one load serves many multiply-adds.",
        )
    if executed.special:
        total = executed.flops + executed.special
        faster = "the native_ functions or -cl-fast-relaxed-math"
        if result.backend == "cuda":
            faster = "intrinsics such as __expf, or the option --use_fast_math"
        yield Cause(
            arithmetic * (executed.flops + SPECIAL_FLOPS * executed.special) / total,
            f"Divisions and functions such as sqrt and exp are {executed.special / total:.0%} of "
            "its arithmetic, and the roof is for multiply-adds, which are many times faster. If "
            f"their accuracy is enough, try {faster}.",
        )
    if executed.atomics and 64 * executed.atomics >= executed.global_bytes:
        yield Cause(
            4,
            "Many of its accesses are atomic, and atomics on one address run one after another. "
            "Combine values in each work-item or work-group first.",
        )
    if mix.traffic and derived.bound == "memory":
        yield Cause(
            mix.traffic**0.5,  # Caches serve a part of the extra accesses.
            f"It loads and stores {figure(mix.traffic)} times the bytes that the roofline counts. "
            "Keep values that are used again in registers or in local memory.",
        )


def _usual_cause(result: Result, device: Device, mix: Mix | None) -> str:
    """Name what most often holds back a kernel with this bound, when nothing measured does."""
    if rates(result).bound == "memory":
        pattern = (
            "each work-item reads consecutive addresses, in vectors"
            if device.kind == "cpu"
            else "neighbouring work-items use neighbouring addresses, ideally 16 bytes each"
        )
        arithmetic = "" if result.flops else " It declares no `flops`, so arithmetic may limit it."
        return (
            "The usual cause is the pattern of access: memory moves whole cache lines, and a "
            f"strided or scattered access uses little of each. Check that {pattern}.{arithmetic}"
        )
    vectors = ""
    if device.kind == "cpu":
        vectors = (
            f" A CPU also needs vectors of {device.vector_bytes} bytes: use vector types, or see "
            "in the build log whether the compiler vectorised the kernel."
        )
    if mix:
        return (
            "The roof needs a multiply-add in every lane and cycle. Usually each result waits for "
            "the one before it, or indexing and branches take the cycles. Keep several independent "
            f"sums in each work-item, and unroll the main loop.{vectors}"
        )
    intensity = figure((result.flops or 0) / (result.bytes or 1))
    return (
        f"The usual cause is too little reuse. The roofline counts {intensity} FLOPs for each "
        "byte, as if each value were loaded only once. A kernel that loads its operands for every "
        "multiply-add waits for those loads, even from a cache. Let each work-item compute a tile "
        f"of outputs in registers.{vectors}"
    )
