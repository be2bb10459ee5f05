"""The built-in kernels, with their defaults, and the ceilings, each beside its peer."""

import os
import statistics
from unittest import mock

from harness import device, if_available, report, scratch, sweep
from peers import clpeak, cublas
from peers.clblast import Clblast
from threadpoolctl import threadpool_info

RANGE = range(128, 8193, 127)


def times_s(*overrides: str) -> dict[int, float]:
    results = sweep(f"device={device('gpu').id}", *overrides)
    return dict(zip(results["size"], results.time_s, strict=True))


def _tflops(size: int, time_s: float) -> str:
    return f"{2 * size**3 / time_s / 1e12:.1f}"


def matmul() -> None:
    ours = times_s(f"size=4096,4097,8192,range({RANGE.start},{RANGE.stop},{RANGE.step})")
    what = f"matmul over {RANGE}"
    with if_available("matmul, of cuBLAS"):
        for size in (4096, 4097, 8192):
            peer_s = cublas.matmul_s(size)
            share = peer_s / ours[size]
            text = (
                f"{_tflops(size, ours[size])} TFLOPS, cuBLAS {_tflops(size, peer_s)}: {share:.3f}"
            )
            report(f"matmul {size}", text, *(() if size % 2 else ("0.97", share >= 0.97)))

        shares = {size: cublas.matmul_s(size) / ours[size] for size in RANGE}
        report(f"{what}, of cuBLAS", _over_sizes(shares), "mean 0.92", _mean(shares) >= 0.92)
    with if_available(f"{what}, of CLBlast"):
        clblast = Clblast(device("gpu").id, max(RANGE))
        shares = {size: clblast.matmul_s(size) / ours[size] for size in RANGE}
        report(f"{what}, of CLBlast", _over_sizes(shares), "least over 1", min(shares.values()) > 1)


def _mean(shares: dict[int, float]) -> float:
    return statistics.geometric_mean(shares.values())


def _over_sizes(shares: dict[int, float]) -> str:
    worst = min(shares, key=shares.__getitem__)
    return f"geometric mean {_mean(shares):.3f}; least {shares[worst]:.3f}, at {worst}"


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
    with if_available("matmul 4096 in double, of cuBLAS"):
        peer_s = cublas.matmul_s(4096, "double")
        share = peer_s / best["time_s"]
        text = f"{best['gflops'] / 1e3:.1f} TFLOPS, cuBLAS {_tflops(4096, peer_s)}: {share:.2f}"
        report("matmul 4096 in double, of cuBLAS", text, "0.97", share >= 0.97)


def bandwidth(size: int = 8192) -> None:
    matrix_bytes = 4 * size**2
    copy_gbps = 2 * matrix_bytes / times_s("kernel=transpose", "variant=copy", f"size={size}")[size]
    with if_available("CUDA's copy"):  # The faster of the two copies is the peer.
        copy_gbps = max(copy_gbps, 2 * matrix_bytes / cublas.copy_s(size))
    copy_gbps /= 1e9
    for kernel, passes, target in (("transpose", 2, 0.95), ("matvec", 1, 0.9)):
        time_s = times_s(f"kernel={kernel}", f"size={size}")[size]
        gbps = passes * matrix_bytes / time_s / 1e9
        text = f"{gbps:,.0f} GB/s, copy {copy_gbps:,.0f}: {gbps / copy_gbps:.3f}"
        report(f"{kernel} {size}", text, f"{target:.2f}", gbps >= target * copy_gbps)
    with if_available(f"matvec {size}, of cuBLAS"):
        peer_s = cublas.matvec_s(size)
        text = f"cuBLAS {matrix_bytes / peer_s / 1e9:,.0f} GB/s: {peer_s / time_s:.2f}"
        report(f"matvec {size}, of cuBLAS", text, "over 1", time_s < peer_s)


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
    report("matmul 2048 on the CPU", text, "0.80", ours / peer >= 0.8)
