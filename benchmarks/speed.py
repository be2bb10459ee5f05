"""The built-in kernels and the ceilings, each beside its peer.

A library is measured as a rival variant, in the same sweep as our kernel and under the same timer.
"""

import os
import random
import statistics
from unittest import mock

import pandas as pd
from harness import Unavailable, device, if_available, report, scratch, sweep
from peers import clpeak
from threadpoolctl import threadpool_info

ODD_SQUARES = range(128, 8193, 127)
ALIGNED_SQUARES = range(1024, 8193, 512)
RANDOM_SHAPES = 40
RANDOM_LAYERS = 12
LONG_ARRAYS = "size=16M,50000017,128M,256M"


def beside(rival: str, *overrides: str) -> pd.DataFrame:
    """Measure our points with `rival` as their baseline, and return ours, indexed by size.

    The column `speedup` is then our share of the rival's speed. For a pipeline it uses `span_s`.
    """
    results = sweep(f"device={device('gpu').id}", f"baseline={rival}", *overrides)
    if reasons := list(results.reason[results.status != "ok"]):  # A failure has already raised.
        raise Unavailable(reasons[0])
    ours = results[results.variant != rival].set_index("size")
    # A mean over only the points that have a speed-up could flatter us.
    if unrated := list(ours["shape"][ours.speedup.isna()]):
        raise Unavailable(f"at {', '.join(unrated)}, {rival} was unverified or shared the GPU")
    return ours


def report_shares(
    what: str, ours: pd.DataFrame, mean: float | None = None, least: float | None = None
) -> None:
    """Report the speed-ups of several shapes. `mean` and `least` are the targets, if any."""
    found, worst = statistics.geometric_mean(ours.speedup), ours.iloc[int(ours.speedup.argmin())]
    text = f"geometric mean {found:.3f}; least {worst.speedup:.3f}, at {worst['shape']}"
    targets = [f"{name} {value}" for name, value in (("mean", mean), ("least", least)) if value]
    met = found >= (mean or 0) and worst.speedup >= (least or 0)
    report(what, text, ", ".join(targets), bool(met) if targets else None)


def _sizes(sizes: range) -> str:
    return f"size=range({sizes.start},{sizes.stop},{sizes.step})"


def _beside_cublas(row: "pd.Series[float]") -> str:
    theirs = row.flops / row.baseline_s / 1e12
    return f"{theirs * row.speedup:.1f} TFLOPS, cuBLAS {theirs:.1f}: {row.speedup:.3f}"


def matmul() -> None:
    for size, row in beside("cublas", "size=4096,4097,8192").iterrows():
        target = () if size == 4097 else ("0.97", bool(row.speedup >= 0.97))
        report(f"matmul {size}", _beside_cublas(row), *target)
    for sizes, mean in ((ODD_SQUARES, 1.13), (ALIGNED_SQUARES, 1.09)):
        report_shares(f"matmul over {sizes}, of cuBLAS", beside("cublas", _sizes(sizes)), mean)


def clblast() -> None:
    ours = beside("clblast", _sizes(ODD_SQUARES))
    report_shares(f"matmul over {ODD_SQUARES}, of CLBlast", ours, least=1)


def thin_or_deep() -> None:
    rng = _unseen_shapes()
    drawn = [_thin(rng) if index % 2 else _deep(rng) for index in range(RANDOM_SHAPES)]
    ours = beside("cublas", _shapes(drawn))
    report_shares(f"matmul on {RANDOM_SHAPES} thin or deep shapes, of cuBLAS", ours, 0.95, 0.7)


def layers() -> None:
    rng = _unseen_shapes()
    drawn = [[256 * _between(rng, 4, 64) for _ in "mnk"] for _ in range(RANDOM_LAYERS)]
    ours = beside("cublas", _shapes(drawn))
    report_shares(f"matmul on {RANDOM_LAYERS} large layers, of cuBLAS", ours, mean=1.04)


def _unseen_shapes() -> random.Random:
    """Start a draw that no tuning has seen. The variable SHAPES_SEED repeats an earlier one."""
    seed = int(os.environ.get("SHAPES_SEED") or random.randrange(10**6))
    report("The random shapes", f"SHAPES_SEED={seed}")
    return random.Random(seed)


def _shapes(shapes: list[list[int]]) -> str:
    return "size=" + ",".join("x".join(map(str, shape)) for shape in shapes)


def _thin(rng: random.Random) -> list[int]:
    return rng.sample([_between(rng, 1, 128), *(_between(rng, 512, 2**14) for _ in range(2))], 3)


def _deep(rng: random.Random) -> list[int]:
    return [_between(rng, 8, 256), _between(rng, 8, 256), _between(rng, 2**14, 2**20)]


def _between(rng: random.Random, low: int, high: int) -> int:
    """Draw a side, so that each doubling between `low` and `high` is equally likely."""
    return round(float(low * (high / low) ** rng.random()))


def double() -> None:
    gpu = f"device={device('gpu').id}"
    (plain,) = sweep(gpu, "size=4096", "dtype=double", "params.PTX=0").to_dict("records")
    (best,) = sweep(gpu, "size=4096", "dtype=double").to_dict("records")
    # A row's own peak includes its `ceiling_factor`, so on the matrix units it is their roof.
    for what, row in (("", best), (", without PTX", plain)):
        share = row["gflops"] / row["peak_gflops"]
        text = f"{row['gflops'] / 1e3:.1f} TFLOPS, its roof {row['peak_gflops'] / 1e3:.1f}"
        target = () if what else ("0.80", share >= 0.8)
        report(f"matmul 4096 in double{what}", f"{text}: {share:.2f}", *target)
    what = "matmul 4096 in double, of cuBLAS"
    with if_available(what):
        ours = beside("cublas", "size=4096", "dtype=double").iloc[0]
        report(what, _beside_cublas(ours), "0.92", bool(ours.speedup >= 0.92))


def bandwidth(size: int = 8192) -> None:
    gpu, square = f"device={device('gpu').id}", f"size={size}"
    # The faster of the two copies is the peer. Without CUDA, its copy is skipped.
    copy_gbps = sweep(gpu, "kernel=transpose", "variant=copy,cuda_copy", square).gbps.max()
    for kernel, target in (("transpose", 0.95), ("matvec", 0.9)):
        (gbps,) = sweep(gpu, f"kernel={kernel}", square).gbps
        text = f"{gbps:,.0f} GB/s, copy {copy_gbps:,.0f}: {gbps / copy_gbps:.3f}"
        report(f"{kernel} {size}", text, f"{target:.2f}", bool(gbps >= target * copy_gbps))

    odd = sweep(gpu, "kernel=transpose", "variant=wide,aligned", f"size={size - 1}")
    for row in odd.to_dict("records"):
        share = row["gbps"] / row["peak_gbps"]
        text = f"{row['gbps']:,.0f} GB/s, the memory ceiling {row['peak_gbps']:,.0f}: {share:.2f}"
        odd_target = ("0.90", share >= 0.9) if row["variant"] == "aligned" else ()
        report(f"transpose {row['variant']} {size - 1}", text, *odd_target)

    what = f"matvec {size}, of cuBLAS"
    with if_available(what):
        ours = beside("cublas", "kernel=matvec", square).iloc[0]
        text = f"cuBLAS {ours.gbps / ours.speedup:,.0f} GB/s: {ours.speedup:.2f}"
        report(what, text, "over 1", bool(ours.speedup > 1))


def scan() -> None:
    ours = beside("cub", "kernel=scan", "variant=default,single_pass", LONG_ARRAYS)
    for variant, mean in (("default", None), ("single_pass", 0.85)):
        report_shares(f"scan {variant}, of CUB", ours[ours.variant == variant], mean)


def reduce() -> None:
    ours = beside("cub", "kernel=reduce", "variant=total", LONG_ARRAYS)
    report_shares("reduce total, of CUB", ours, mean=1)


def conv2d() -> None:
    ours = beside("cudnn", "kernel=conv2d", "variant=blocked,staged", "size=256,511,1024")
    for variant, mean in (("blocked", None), ("staged", 1)):
        report_shares(f"conv2d {variant}, of cuDNN", ours[ours.variant == variant], mean)


def ceilings() -> None:
    gpu = device("gpu")
    peer = clpeak.peaks(gpu)
    with scratch() as cache, mock.patch.dict(os.environ, XDG_CACHE_HOME=str(cache)):
        results = sweep(f"device={gpu.id}", "variant=naive", "size=8", "dtype=float,double")
    ours = dict(zip(results.dtype, results.peak_gflops, strict=True))
    for name, value in (ours | {"memory": results.peak_gbps[0]}).items():
        unit, share = "GB/s" if name == "memory" else "GFLOPS", value / peer[name]
        text = f"{value:,.0f} {unit}, clpeak {peer[name]:,.0f}: {share:.3f}"
        report(f"The {name} ceiling", text, "0.98", share >= 0.98)


def cpu_matmul() -> None:
    results = sweep(f"device={device('cpu').id}", "size=2048", "baseline=numpy", "rounds=5")
    ours, peer = results.gflops.median(), (results.flops / results.baseline_s).median() / 1e9
    blas = {f"{i['internal_api']} {i.get('architecture')}" for i in threadpool_info()}
    text = f"{ours:.0f} GFLOPS, NumPy ({', '.join(sorted(blas))}) {peer:.0f}: {ours / peer:.2f}"
    report("matmul 2048 on the CPU", text, "0.95", ours / peer >= 0.95)
