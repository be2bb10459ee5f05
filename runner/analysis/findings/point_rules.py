"""The finding rules that look at one `ok` result.

A rule returns a sentence of evidence, or None if it does not apply. The function's name is the
finding's code. A new rule must be listed in `RULES`, and needs an entry in `diagnosis.ADVICE`.
"""

import statistics
from collections.abc import Callable

from runner.results.device import Device
from runner.results.point import Timing
from runner.results.rates import Rates
from runner.results.resources import Resources, Waves
from runner.results.result import Result
from runner.units import counted, figure, memory, seconds

Rule = Callable[[Result, Rates, Device], str | None]

# The limit on the half-width of the median's interval, as a fraction of the median.
NOISY_ABOVE = 0.15
DRIFT_ABOVE = 0.15
DRIFT_MIN_SAMPLES = 15
# With fewer work-items than this for each compute unit, some of a GPU's lanes stay idle.
MIN_GPU_ITEMS_PER_UNIT = 128
# A kernel that reaches this percentage of its roofline is not told to change its resources.
GOOD_ENOUGH_PCT = 70
MIN_SPILL_BYTES = 32  # A few spilled values often lie outside the main loop, and cost nothing.
# Large register tiles trade warps for reuse on purpose. So occupancy is blamed only if it is this
# low, and the kernel is under this percentage of its roofline.
LOW_OCCUPANCY = 0.25
LOW_OCCUPANCY_UNDER_PCT = 40
PARTIAL_WAVE_EFFICIENCY = 0.75
# A pipeline has gaps if its span is this many times its kernels' time, and longer by at least these
# seconds. A CPU's runtime needs tens of microseconds to wake its threads for each launch.
GAPS_ABOVE = 1.5
MIN_GPU_GAP_S = 20e-6
MIN_CPU_GAP_S = 500e-6
HOST_SHARE = 0.05  # A call is reported if its function runs for this share of its span.


def unverified(result: Result, rates: Rates, device: Device) -> str | None:
    if result.verified or result.weak_check:
        return None
    return "The output was not compared with anything."


def weak_check(result: Result, rates: Rates, device: Device) -> str | None:
    return result.weak_check


def shared_device(result: Result, rates: Rates, device: Device) -> str | None:
    return result.device_state.other_load if result.device_state else None


def throttled(result: Result, rates: Rates, device: Device) -> str | None:
    state = result.device_state
    if not (state and state.throttled_by):
        return None
    clock = f" It ran at {state.clock_mhz:,.0f} MHz" if state.clock_mhz else ""
    most = f", and can reach {state.max_clock_mhz:,.0f}" if clock and state.max_clock_mhz else ""
    speed = f"{clock}{most}." if clock else ""
    return f"The device lowered its clock because of {state.throttled_by}.{speed}"


def printf(result: Result, rates: Rates, device: Device) -> str | None:
    return result.resources.printf if result.resources else None


def compiler_warning(result: Result, rates: Rates, device: Device) -> str | None:
    return result.resources.compiler_warning if result.resources else None


def unused_param(result: Result, rates: Rates, device: Device) -> str | None:
    return result.unused_param


def repeats_optimised_away(result: Result, rates: Rates, device: Device) -> str | None:
    if not result.repeats_removed:
        return None
    return (
        f"The launch takes {seconds(result.launch_s or 0)}, and that "
        "does not follow the number of repeats. Its rates count one repeat."
    )


def transfer_bound(result: Result, rates: Rates, device: Device) -> str | None:
    """Report that copies between the host and the device take most of the time.

    The rule applies only if the copies matter: either the timing mode includes them, or they make
    the device slower than the host baseline.
    """
    copies_s = (result.h2d_s or 0) + (result.d2h_s or 0)
    if result.timing in (Timing.SYSTEM, Timing.AMORTIZED) and result.time_s:
        span_s = result.time_s * result.launches_per_sample
        if copies_s > span_s / 2:
            fraction = copies_s / span_s
            return f"Copies take {seconds(copies_s)} of {seconds(span_s)} ({fraction:.0%})."
    speedup, with_copies = rates.speedup, rates.system_speedup
    if speedup and with_copies and speedup > 1 > with_copies and copies_s > (result.kernel_s or 0):
        return (
            f"The device is {figure(speedup)} times as fast as the host, and "
            f"{figure(with_copies)} times with {seconds(copies_s)} of copies."
        )
    return None


def launch_bound(result: Result, rates: Rates, device: Device) -> str | None:
    kernel_s, time_s = result.kernel_s or 0, result.time_s or 0
    if rates.bound == "launch":
        floor_s = result.launch_floor_s or 0
        return f"The kernel takes {seconds(kernel_s)}, and an empty one {seconds(floor_s)}."
    if result.timing is Timing.WALL and 0 < kernel_s < time_s / 2:
        return f"The kernel is {seconds(kernel_s)} of the {seconds(time_s)} that the host waits."
    return None


def underfilled(result: Result, rates: Rates, device: Device) -> str | None:
    efficient = (rates.pct_roofline or 0) >= 50
    if rates.bound == "launch" or efficient or not is_underfilled(result, device):
        return None
    groups = f" in {counted(result.work_groups, 'work-group')}" if result.work_groups else ""
    return (
        f"{counted(result.work_items or 0, 'work-item')}{groups} for {device.compute_units} "
        f"compute units, at {figure(rates.pct_roofline or 0)}% of the roofline."
    )


def is_underfilled(result: Result, device: Device) -> bool:
    """Whether the launch has too few work-groups or work-items to occupy every compute unit."""
    needed = device.compute_units * (MIN_GPU_ITEMS_PER_UNIT if device.kind == "gpu" else 1)
    few_groups = result.work_groups is not None and result.work_groups < device.compute_units
    return few_groups or (result.work_items is not None and result.work_items < needed)


def host_gaps(result: Result, rates: Rates, device: Device) -> str | None:
    span_s, kernel_s = result.span_s or 0, result.kernel_s or 0
    least_gap_s = MIN_CPU_GAP_S if device.kind == "cpu" else MIN_GPU_GAP_S
    if result.is_call:
        return _host_time_of_call(result, least_gap_s)
    if not kernel_s or span_s < max(GAPS_ABOVE * kernel_s, kernel_s + least_gap_s):
        return None
    if shared_device(result, rates, device):  # The other programs may have run in the gaps.
        return None
    return (
        f"The launches span {seconds(span_s)}, and their kernels take {seconds(kernel_s)}. "
        f"The device waits between them for {1 - kernel_s / span_s:.0%} of the time."
    )


def _host_time_of_call(result: Result, least_s: float) -> str | None:
    """Name the host's time inside a call's span, or else a long time that the span leaves out.

    The other timing modes read the host's clock, so they are meant to include that time.
    """
    span_s, host_s, function_s = result.span_s or 0, result.host_s or 0, result.enqueue_s or 0
    if result.timing is not Timing.KERNEL:
        return None
    if host_s >= HOST_SHARE * span_s > 0:
        return (
            f"The call's function was still running for {seconds(host_s)} of its span of "
            f"{seconds(span_s)}, because it waits for the device or is slow. Whatever the host "
            "does in that time counts too."
        )
    if function_s > GAPS_ABOVE * span_s + 10 * least_s:
        return (
            f"The call's function takes {seconds(function_s)} on the host, which its span of "
            f"{seconds(span_s)} leaves out. timing=wall includes it."
        )
    return None


def spills(result: Result, rates: Rates, device: Device) -> str | None:
    used = result.resources or Resources()
    if (used.spill_bytes or 0) < MIN_SPILL_BYTES or (rates.pct_roofline or 0) >= GOOD_ENOUGH_PCT:
        return None
    registers = f"its {used.registers} registers" if used.registers else "its registers"
    return (
        f"{_subject(used)} needs more than {registers}, and the compiler spills "
        f"{used.spill_bytes:,} bytes to memory.{_distance(rates)}"
    )


def low_occupancy(result: Result, rates: Rates, device: Device) -> str | None:
    """Report a slow kernel whose work-groups wait for a place on the compute units.

    If all work-groups run at once, as in a persistent kernel, more places would change nothing. A
    kernel that spills is left to that rule, since fewer registers would make it spill more. On a
    shared device, even a good kernel is slow.
    """
    used, launched = result.resources or Resources(), waves(result, device)
    if not (launched and launched.count > 1 and (used.occupancy or 1) <= LOW_OCCUPANCY):
        return None
    is_slow = (rates.pct_roofline or 0) < LOW_OCCUPANCY_UNDER_PCT and rates.bound != "launch"
    if not is_slow or spills(result, rates, device) or shared_device(result, rates, device):
        return None
    limit = {
        "registers": f"{used.registers} registers for each work-item",
        "local memory": f"{memory(used.local_bytes or 0)} of local memory for each work-group",
    }.get(used.limited_by or "", used.limited_by)
    return (
        f"{_subject(used)} has an occupancy of {used.occupancy:.0%}: with its {limit}, a compute "
        f"unit holds only {counted(used.groups_per_unit or 0, 'work-group')}.{_distance(rates)}"
    )


def partial_wave(result: Result, rates: Rates, device: Device) -> str | None:
    """Report a short launch whose last wave leaves many compute units with no work at all.

    A last wave that gives every unit a work-group costs little, as each then runs faster. A launch
    of less than one wave is left to `underfilled`.
    """
    launched = waves(result, device)
    if not launched or launched.count <= 1 or launched.efficiency > PARTIAL_WAVE_EFFICIENCY:
        return None
    idle_units = device.compute_units - launched.in_last
    # A kernel that is faster than its waves allow does not wait for the last one.
    is_fast = (rates.pct_roofline or 0) >= min(GOOD_ENOUGH_PCT, 100 * launched.efficiency)
    if is_fast or rates.bound == "launch" or idle_units < device.compute_units / 2:
        return None
    return (
        f"{launched.work_groups:,} work-groups run in waves of {launched.capacity:,}. The last "
        f"wave has only {launched.in_last}, so {idle_units} of {device.compute_units} compute "
        f"units are idle in it. That can cost up to {1 - launched.efficiency:.0%} of the time."
    )


def waves(result: Result, device: Device) -> Waves | None:
    """Return the waves of the result's main launch, or None if its occupancy is not known."""
    if not (result.work_groups and result.resources and result.resources.groups_per_unit):
        return None
    return Waves(result.work_groups, result.resources.groups_per_unit * device.compute_units)


def _subject(used: Resources) -> str:
    return f"Stage {used.stage}" if used.stage else "The kernel"


def _distance(rates: Rates) -> str:
    percent = rates.pct_roofline
    return f" It runs at {figure(percent)}% of the roofline." if percent else ""


def cache_resident(result: Result, rates: Rates, device: Device) -> str | None:
    footprint, peak = result.footprint_bytes or 0, result.peak_gbps
    fits_in_cache = 0 < footprint <= device.cache_bytes
    if not (rates.bound == "memory" and fits_in_cache and result.kernel_s and peak):
        return None
    gbps = (result.bytes or 0) / result.kernel_s / 1e9
    # `cache_bytes` is an upper bound, so the data is assumed to stay in the cache only if it takes
    # at most a quarter of that.
    if gbps > 1.1 * peak or (result.cache == "warm" and footprint <= device.cache_bytes / 4):
        return (
            f"{memory(footprint)} of data fits in cache: the kernel makes {figure(gbps)} GB/s, "
            f"and memory gives {figure(peak)}."
        )
    return None


def noisy(result: Result, rates: Rates, device: Device) -> str | None:
    low_s, high_s, time_s = result.time_ci_low_s, result.time_ci_high_s, result.time_s
    if not (low_s and high_s and time_s) or (high_s - low_s) / 2 <= NOISY_ABOVE * time_s:
        return None
    return (
        f"After {len(result.samples_s)} samples, the median is known only to lie between "
        f"{seconds(low_s)} and {seconds(high_s)}."
    )


def drift(result: Result, rates: Rates, device: Device) -> str | None:
    """Report samples that become steadily faster or slower during the measurement.

    The samples are split into thirds. The first and the last third must differ and hardly overlap,
    and the median of the middle third must lie within their range.
    """
    samples, third = result.samples_s, len(result.samples_s) // 3
    if len(samples) < DRIFT_MIN_SAMPLES:
        return None
    first, middle, last = (
        statistics.quantiles(part, n=10, method="inclusive")
        for part in (samples[:third], samples[third:-third], samples[-third:])
    )
    # Each list holds nine deciles, so index 4 is the median.
    lower, upper = sorted((first, last), key=lambda deciles: deciles[4])
    apart = lower[-1] < upper[0] and upper[4] > (1 + DRIFT_ABOVE) * lower[4]
    if not apart or not lower[0] <= middle[4] <= upper[-1]:
        return None
    start, end = seconds(first[4]), seconds(last[4])
    return f"Samples went from {start} in the first third to {end} in the last."


def cold_start(result: Result, rates: Rates, device: Device) -> str | None:
    first, *rest = result.samples_s or (0.0,)
    if result.warmup != "auto" and len(rest) >= 3 and first > 2 * max(rest):
        return f"The first sample took {seconds(first)}, and no other over {seconds(max(rest))}."
    first_s, later_s = result.first_launch_s or 0, result.launch_s or 0
    if first_s > 10 * later_s + 0.02:
        return f"The first launch took {seconds(first_s)}, and later ones {seconds(later_s)}."
    return None


RULES: tuple[Rule, ...] = (
    weak_check,
    unverified,
    shared_device,
    unused_param,
    repeats_optimised_away,
    printf,
    compiler_warning,
    throttled,
    transfer_bound,
    launch_bound,
    host_gaps,
    spills,
    underfilled,
    low_occupancy,
    partial_wave,
    cache_resident,
    noisy,
    drift,
    cold_start,
)
