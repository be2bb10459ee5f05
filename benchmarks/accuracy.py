"""How true the times are, and how well they repeat."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from harness import Unavailable, device, report, sweep
from peers import tuner

KERNELS = Path(__file__).with_name("kernels")
SPINS_NS = (2_000, 5_000, 10_000, 20_000, 50_000, 100_000, 200_000, 500_000, 1_000_000)
RUNS = 10
REPEATED = {"matmul": 4096, "transpose": 8192}  # as in repeated.yaml


def timer() -> None:
    gpu = device("gpu")
    if not gpu.compute_capability:
        raise Unavailable("the spinning kernel reads an NVIDIA timer")
    sizes = ",".join(map(str, SPINS_NS))
    results = sweep(f"device={gpu.id}", f"kernel={KERNELS / 'spin.yaml'}", f"size={sizes}")
    true_s = results["size"] / 1e9
    error_s = (results.kernel_s - results.launch_floor_s - true_s).abs()
    used = error_s / (0.005 * true_s).clip(lower=0.3e-6)
    largest, tightest = int(error_s.argmax()), int(used.argmax())
    text = (
        f"at worst {error_s[largest] * 1e6:.2f} µs off, at {true_s[largest] * 1e6:g} µs; "
        f"at most {used[tightest]:.0%} of the allowance, at {true_s[tightest] * 1e6:g} µs; "
        f"the floor is {results.launch_floor_s[largest] * 1e6:.1f} µs"
    )
    # A point with no time misses the target.
    met = len(results) == len(SPINS_NS) and bool((used <= 1).all())
    report("Timer, against spins of 2 µs to 1 ms", text, "0.3 µs or 0.5%", met)
    worst_s = error_s.max()
    if results.clock_mhz.notna().all():
        report("Its largest error", f"{worst_s * 1e6:.3f} µs", "0.15 µs", worst_s <= 0.15e-6)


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
