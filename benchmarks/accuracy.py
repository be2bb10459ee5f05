"""How true the times are, and how well they repeat."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from harness import Unavailable, device, report, require_module, sweep
from peers import tuner
from speed import beside

from runner import locations

KERNELS = Path(__file__).with_name("kernels")
SPINS_NS = (2_000, 5_000, 10_000, 20_000, 50_000, 100_000, 200_000, 500_000, 1_000_000)
RUNS = 10
REPEATED = {"matmul": 4096, "transpose": 8192}  # as in repeated.yaml


def timer() -> None:
    worst_s, has_telemetry = _spins("Timer", "spin.yaml", 0.3e-6)
    if has_telemetry:
        report("Its largest error", f"{worst_s * 1e6:.3f} µs", "0.15 µs", worst_s <= 0.15e-6)


def cuda_timer() -> None:
    _require_cuda()
    for variant in ("kernel", "call"):
        _spins(f"Timer of a CUDA {variant}", "cuda_spin.yaml", 0.1e-6, f"variant={variant}")


def call_timer(size: int = 4096) -> None:
    _require_cuda()
    from peers import cublas  # This imports cuda-bindings, which is optional.

    (ours_s,) = beside("cublas", f"size={size}", "cache=warm").baseline_s
    by_hand_s = cublas.matmul_s(device("gpu"), size)
    error = ours_s / by_hand_s - 1
    text = f"{ours_s * 1e3:.3f} ms, by hand {by_hand_s * 1e3:.3f} ms: {error:+.2%}"
    report(f"cuBLAS at {size}, against a timer by hand", text, "1%", abs(error) <= 0.01)


def both_apis() -> None:
    _require_cuda()
    manifest = locations.EXPERIMENTS / "kernels" / "same_kernel.yaml"
    results = sweep(f"device={device('gpu').id}", f"kernel={manifest}", "variant=all")
    times_s = results.set_index("variant").time_s
    # The target is for aligned tiles, because only those get the same reads of local memory through
    # both APIs. experiments/kernels/aligned_local.cl explains that.
    for variant, how in (("opencl", "as written"), ("opencl_aligned", "with aligned tiles")):
        difference = times_s[variant] / times_s["cuda"] - 1
        text = f"{times_s[variant] * 1e3:.3f} ms, and {times_s['cuda'] * 1e3:.3f} ms in CUDA"
        target = ("3%", bool(abs(difference) <= 0.03)) if variant == "opencl_aligned" else ()
        report(f"One kernel in OpenCL, {how}", f"{text}: {difference:+.2%}", *target)


def _require_cuda() -> None:
    if not device("gpu").compute_capability:
        raise Unavailable("it needs an NVIDIA GPU")
    require_module("cuda")


def _spins(what: str, manifest: str, allowed_s: float, *overrides: str) -> tuple[float, bool]:
    """Report the errors in timing the spins. Return the largest, and whether telemetry was on."""
    gpu = device("gpu")
    if not gpu.compute_capability:
        raise Unavailable("the spinning kernel reads an NVIDIA timer")
    sizes = ",".join(map(str, SPINS_NS))
    results = sweep(f"device={gpu.id}", f"kernel={KERNELS / manifest}", f"size={sizes}", *overrides)
    true_s = results["size"] / 1e9
    error_s = (results.kernel_s - results.launch_floor_s - true_s).abs()
    used = error_s / (0.005 * true_s).clip(lower=allowed_s)
    largest, tightest = int(error_s.argmax()), int(used.argmax())
    text = (
        f"at worst {error_s[largest] * 1e6:.2f} µs off, at {true_s[largest] * 1e6:g} µs; "
        f"at most {used[tightest]:.0%} of the allowance, at {true_s[tightest] * 1e6:g} µs; "
        f"the floor is {results.launch_floor_s[largest] * 1e6:.1f} µs"
    )
    # A point with no time misses the target.
    met = len(results) == len(SPINS_NS) and bool((used <= 1).all())
    report(f"{what}, against spins of 2 µs to 1 ms", text, f"{allowed_s * 1e6:g} µs or 0.5%", met)
    return float(error_s.max()), bool(results.clock_mhz.notna().all())


def repeatability() -> None:
    gpu = device("gpu")
    experiment = f"experiment={KERNELS / 'repeated.yaml'}"
    results = pd.concat(sweep(experiment, f"device={gpu.id}") for _ in range(RUNS))
    for kernel, size in REPEATED.items():
        spread = _spread(list(results[results.kernel == kernel].time_s))
        report(f"{kernel} {size}, spread of {RUNS} runs", f"{spread:.2%}", "1%", spread <= 0.01)


def tuner_repeatability() -> None:
    gpu = device("gpu")
    for kernel, size in REPEATED.items():
        spread = _spread(tuner.separate_runs_s(kernel, size, gpu, RUNS))
        report(f"{kernel} {size} in Kernel Tuner, spread of {RUNS} runs", f"{spread:.2%}")


def _spread(times_s: Sequence[float]) -> float:
    """The spread of the times, from the shortest to the longest."""
    return (max(times_s) - min(times_s)) / statistics.median(times_s)
