"""Findings that one `ok` result shows by itself. Each rule gives its evidence, or None."""

import statistics
from collections.abc import Callable

from runner.results.device import Device
from runner.results.point import Timing
from runner.results.rates import Rates
from runner.results.result import Result
from runner.units import counted, figure, memory, seconds

Rule = Callable[[Result, Rates, Device], str | None]

NOISY_ABOVE = 0.15  # the interval's half-width, as a share of the median
DRIFT_ABOVE = 0.15
DRIFT_MIN_SAMPLES = 15
GPU_ITEMS_A_UNIT = 128  # fewer cannot even occupy a compute unit's lanes


def unverified(result: Result, rates: Rates, device: Device) -> str | None:
    if result.verified or result.weak_check:
        return None
    return "The output was not compared with anything."


def weak_check(result: Result, rates: Rates, device: Device) -> str | None:
    return result.weak_check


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
    """Only where copies are part of the question: in the timed span, or against the host."""
    copies_s = (result.h2d_s or 0) + (result.d2h_s or 0)
    if result.timing in (Timing.SYSTEM, Timing.AMORTIZED) and result.time_s:
        span_s = result.time_s * result.launches_per_sample
        if copies_s > span_s / 2:
            return (
                f"Copies take {seconds(copies_s)} of {seconds(span_s)} ({copies_s / span_s:.0%})."
            )
    lost = rates.speedup and rates.system_speedup and rates.speedup > 1 > rates.system_speedup
    if lost and copies_s > (result.kernel_s or 0):
        return (
            f"The device is {figure(rates.speedup or 0)} times as fast as the host, and "
            f"{figure(rates.system_speedup or 0)} times with {seconds(copies_s)} of copies."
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
    if (
        rates.bound == "launch"
        or (rates.pct_roofline or 0) >= 50
        or not is_underfilled(result, device)
    ):
        return None
    groups = f" in {counted(result.work_groups, 'work-group')}" if result.work_groups else ""
    return (
        f"{counted(result.work_items or 0, 'work-item')}{groups} for {device.compute_units} "
        f"compute units, at {figure(rates.pct_roofline or 0)}% of the roofline."
    )


def is_underfilled(result: Result, device: Device) -> bool:
    needed = device.compute_units * (GPU_ITEMS_A_UNIT if device.kind == "gpu" else 1)
    few_groups = result.work_groups is not None and result.work_groups < device.compute_units
    return few_groups or (result.work_items is not None and result.work_items < needed)


def cache_resident(result: Result, rates: Rates, device: Device) -> str | None:
    footprint, peak = result.footprint_bytes or 0, result.peak_gbps
    if rates.bound != "memory" or not (
        result.kernel_s and peak and 0 < footprint <= device.cache_bytes
    ):
        return None
    gbps = (result.bytes or 0) / result.kernel_s / 1e9
    # `cache_bytes` is an upper bound, so only a fraction of it is sure to stay.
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
    """The thirds' medians move one way, and the first and last thirds hardly overlap."""
    samples, third = result.samples_s, len(result.samples_s) // 3
    if len(samples) < DRIFT_MIN_SAMPLES:
        return None
    first, middle, last = (
        statistics.quantiles(part, n=10, method="inclusive")
        for part in (samples[:third], samples[third:-third], samples[-third:])
    )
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
    unused_param,
    repeats_optimised_away,
    transfer_bound,
    launch_bound,
    underfilled,
    cache_resident,
    noisy,
    drift,
    cold_start,
)
