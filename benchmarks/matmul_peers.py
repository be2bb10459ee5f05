"""The default matmul beside the vendor's: cuBLAS on a GPU (needs PyTorch), NumPy on a CPU.

python benchmarks/matmul_peers.py gpu|cpu [KEY=VALUE...]
"""

import statistics
import sys

from harness import report, sweep
from threadpoolctl import threadpool_info

SAMPLES = 10


def cublas_gflops(size: int) -> float:
    """Timed as `timing=kernel cache=cold` is: by events, behind a kernel that reads 256 MiB."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = False
    a, b, c = (torch.rand(size, size, device="cuda") * 2 - 1 for _ in range(3))
    flush = torch.ones(2**26, device="cuda")
    times_ms = []
    for _ in range(3 + SAMPLES):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        flush.sum()
        torch.cuda._sleep(200_000)
        start.record()
        torch.matmul(a, b, out=c)
        end.record()
        end.synchronize()
        times_ms.append(start.elapsed_time(end))
    return float(2 * size**3 / statistics.median(times_ms[3:]) / 1e6)


def on_gpu(overrides: list[str]) -> None:
    results = sweep("device=gpu", "size=4096,4097,8192", f"iterations={SAMPLES}", *overrides)
    for row in results.sort_values("size").to_dict("records"):
        peer = cublas_gflops(row["size"])
        share = row["gflops"] / peer
        text = f"{row['gflops']:,.0f} GFLOPS, cuBLAS {peer:,.0f}, ratio {share:.3f}"
        met = share >= 0.85 if row["size"] in (4096, 8192) else None
        report(f"{row['device']}, matmul {row['size']}", text, "0.85", met)


def on_cpu(overrides: list[str]) -> None:
    results = sweep("device=cpu", "size=2048", "baseline=numpy", "rounds=5", *overrides)
    ours, peer = results.gflops.median(), (results.flops / results.baseline_s).median() / 1e9
    blas = ", ".join(f"{i['internal_api']} {i.get('architecture')}" for i in threadpool_info())
    text = f"{ours:.0f} GFLOPS, NumPy ({blas}) {peer:.0f}, ratio {ours / peer:.2f}"
    report(f"{results.device[0]}, matmul 2048", text, "0.5", ours / peer >= 0.5)


if __name__ == "__main__":
    {"gpu": on_gpu, "cpu": on_cpu}[sys.argv[1]](sys.argv[2:])
