"""Why one matmul has several GFLOPS figures."""

import math
from collections.abc import Iterator

import pandas as pd
from answer_text import MATTERS, Ratio, by_device, row, rows, table

from runner.units import counted, figure, seconds

AMORTISED_SHARE = 0.1  # of the time, that copies may still take


def answer(results: pd.DataFrame) -> Iterator[str]:
    return by_device(results, _answer)


def launches_to_amortise(copies_s: float, kernel_s: float) -> int:
    return max(1, math.ceil(copies_s / kernel_s * (1 - AMORTISED_SHARE) / AMORTISED_SHARE))


def _answer(results: pd.DataFrame) -> Iterator[str]:
    if not (largest := row(results)):
        return
    results = results[results["shape"] == largest["shape"]]
    counts = list(dict.fromkeys(results.iterations))
    cells = {(r["timing"], r["host_memory"], r["iterations"]): r["gflops"] for r in rows(results)}
    modes = dict.fromkeys(key[:2] for key in cells)
    body = (
        [", ".join(mode), *(figure(cells[*mode, n]) if (*mode, n) in cells else "" for n in counts)]
        for mode in modes
    )
    yield from table(["GFLOPS, by iterations", *map(str, counts)], body)

    results = results[results.iterations == counts[-1]]
    kernel, wall = row(results, timing="kernel"), row(results, timing="wall")
    if kernel:
        yield (
            f"The {kernel['shape']} product is {kernel['flops']:.4g} FLOPs. Its kernel takes "
            f"{seconds(kernel['time_s'])}, which is {figure(kernel['gflops'])} GFLOPS. Dividing by "
            f"2^30 in place of 10^9 would print {figure(kernel['gflops'] * 1e9 / 2**30)}."
        )
    if wall:
        yield f"Waiting for it on the host adds {seconds(wall['time_s'] - wall['kernel_s'])}."
    for system in rows(results, timing="system"):
        copies_s, kernel_s = system["h2d_s"] + system["d2h_s"], system["kernel_s"]
        yield (
            f"With {system['host_memory']} copies in every iteration it is "
            f"{figure(system['gflops'])} GFLOPS: upload {seconds(system['h2d_s'])}, kernel "
            f"{seconds(kernel_s)}, download {seconds(system['d2h_s'])}. Copied once, the data "
            f"needs {counted(launches_to_amortise(copies_s, kernel_s), 'iteration')} before "
            f"copies are under {AMORTISED_SHARE:.0%} of the time."
        )
    pageable, pinned = (
        row(results, timing="system", host_memory=m) for m in ("pageable", "pinned")
    )
    if pageable and pinned:
        gain = Ratio.of_times(pageable, pinned)
        verdict = "matters" if gain.low > MATTERS else "shows no clear gain"
        yield f"Pinning {verdict} here: a round trip from pageable memory takes {gain} as long."
