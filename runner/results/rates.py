"""Derive throughput and the position on the roofline from a result. Giga means 10^9."""

from dataclasses import dataclass

from runner.results.result import Result, Speedup, Status

# A kernel is launch-bound if it takes at most this many times as long as an empty kernel.
LAUNCH_BOUND_FLOORS = 3
NUMPY = "numpy"  # This value of `baseline` stands for the manifest's reference, and not a variant.


@dataclass(frozen=True, slots=True)
class Rates:
    """The figures that are derived from one result. A figure is None if it cannot be computed."""

    gflops: float | None = None
    gbps: float | None = None
    items_per_s: float | None = None
    kernel_gflops: float | None = None
    system_gflops: float | None = None
    pct_roofline: float | None = None
    bound: str | None = None
    baseline: str | None = None
    speedup: float | None = None
    speedup_ci_low: float | None = None
    speedup_ci_high: float | None = None
    system_speedup: float | None = None
    counting_overhead: float | None = None


def rates(result: Result) -> Rates:
    if result.status is not Status.OK:
        return Rates()
    kernel_s = result.launch_s
    compute_s, memory_s = least_times_s(result)
    least_s = max(compute_s, memory_s) if _has_roofline(result) else None
    if kernel_s and kernel_s <= LAUNCH_BOUND_FLOORS * (result.launch_floor_s or 0):
        bound = "launch"
    elif least_s is None:
        bound = None
    else:
        bound = "compute" if compute_s > memory_s else "memory"
    counting_ratio = ratio(result.counting_s, kernel_s)
    speedup = result.speedup or _over_numpy(result)
    return Rates(
        gflops=ratio(result.flops, result.time_s, 1e-9),
        gbps=ratio(result.bytes, result.time_s, 1e-9),
        items_per_s=ratio(result.items, result.time_s),
        kernel_gflops=ratio(result.flops, result.kernel_s, 1e-9),
        system_gflops=ratio(result.flops, result.total_s, 1e-9),
        pct_roofline=ratio(least_s, kernel_s, 100),
        bound=bound,
        baseline=speedup.baseline if speedup else None,
        speedup=speedup.ratio if speedup else None,
        speedup_ci_low=speedup.low if speedup else None,
        speedup_ci_high=speedup.high if speedup else None,
        system_speedup=speedup.with_copies if speedup else None,
        counting_overhead=None if counting_ratio is None else counting_ratio - 1,
    )


def _over_numpy(result: Result) -> Speedup | None:
    """Return the speed-up over the reference that `baseline=numpy` timed beside the result."""
    if not (result.baseline_s and result.time_s):
        return None
    return Speedup(
        baseline=NUMPY,
        ratio=result.baseline_s / result.time_s,
        low=ratio(result.baseline_ci_low_s, result.time_ci_high_s),
        high=ratio(result.baseline_ci_high_s, result.time_ci_low_s),
        with_copies=ratio(result.baseline_s, result.total_s),
    )


def least_times_s(result: Result) -> tuple[float, float]:
    """Return the times that the result's FLOPs and its bytes would take at the device's ceilings.

    Both times are 0 if a ceiling that the kernel needs is unknown.
    """
    if not _has_roofline(result):
        return 0.0, 0.0
    return (
        ratio(result.flops, result.peak_gflops, 1e-9) or 0.0,
        ratio(result.bytes, result.peak_gbps, 1e-9) or 0.0,
    )


def _has_roofline(result: Result) -> bool:
    """Whether every ceiling that could limit this kernel is known.

    A kernel with FLOPs needs the compute ceiling, and a kernel with bytes needs the memory ceiling.
    """
    lacks_arithmetic = result.flops and not result.peak_gflops
    lacks_memory = result.bytes and not result.peak_gbps
    return not (lacks_arithmetic or lacks_memory)


def ratio(amount: float | None, per: float | None, scale: float = 1.0) -> float | None:
    """Return `scale * amount / per`, or None if a value is missing or `per` is 0."""
    return None if amount is None or not per else scale * amount / per


def gflops_per_w(result: Result) -> float | None:
    """Return the GFLOPS for one watt, which equal the GFLOP for one joule."""
    return result.flops / result.energy_j / 1e9 if result.flops and result.energy_j else None
