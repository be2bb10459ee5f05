"""From which size the device beats the host, and three ways to get a matvec's GFLOPS wrong."""

from collections.abc import Iterator

import pandas as pd
from answer_text import MATTERS, Row, by_device, row, rows, table

from runner.units import figure, seconds


def answer(results: pd.DataFrame) -> Iterator[str]:
    return by_device(results, _answer)


def crossover(curve: list[Row], column: str) -> int | None:
    """The size from which every measured size is clearly faster on the device."""
    size = None
    for point in reversed(curve):
        if not point[column] > MATTERS:
            break
        size = point["size"]
    return size


def _answer(results: pd.DataFrame) -> Iterator[str]:
    curves = {
        "matvec": rows(results, kernel="matvec", variant="tuned"),
        "matmul": rows(results, kernel="matmul"),
    }
    for name, curve in curves.items():
        if curve and pd.notna(curve[-1]["speedup"]):
            yield from _against_host(name, curve)
    yield from _variants(results)
    if last := row(results, kernel="matvec", variant="tuned"):
        fake = last["flops"] / last["enqueue_s"] / 1e9
        yield (
            f"At {last['size']} the enqueue returns after {seconds(last['enqueue_s'])}, and the "
            f"kernel takes {seconds(last['kernel_s'])}. A timer that stops at the enqueue would "
            f"print {figure(fake)} GFLOPS for a true {figure(last['gflops'])}. Counting 2·n·m·m "
            f"FLOPs would multiply either by {last['size']}. "
            f"The device's peak is {figure(last['peak_gflops'])}."
        )
    if first := next(iter(curves["matvec"]), None):
        yield (
            f"The first launch took {seconds(first['first_launch_s'])} on the host's clock, "
            f"after a build of {seconds(first['build_s'])}. Later ones take "
            f"{seconds(first['kernel_s'])} on the device, at size {first['size']}."
        )
    for skipped in results[results.status == "skipped"].to_dict("records"):
        yield f"Size {skipped['size']} was skipped, and has no figure. {skipped['reason']}"


def _against_host(name: str, curve: list[Row]) -> Iterator[str]:
    last, verdicts = curve[-1], []
    for column in ("speedup", "system_speedup"):
        size = crossover(curve, column)
        verdicts.append(f"beats NumPy from size {size}" if size else "does not pull ahead of NumPy")
    yield f"{name} {verdicts[0]} with its data on the device. With copies it {verdicts[1]}."
    copies_s = last["h2d_s"] + last["d2h_s"]
    yield (
        f"  At {last['size']} it is {figure(last['speedup'])}× as fast as NumPy, and "
        f"{figure(last['system_speedup'])}× with copies. "
        f"It does {figure(last['flops'] / last['bytes'])} FLOPs for each byte copied, and "
        f"the copies take {figure(copies_s / last['baseline_s'])}× the host's whole computation."
    )


def _variants(results: pd.DataFrame) -> Iterator[str]:
    sizes = sorted({point["size"] for point in rows(results, variant="item_per_row")})
    body = []
    for variant in ("item_per_row", "group_per_row", "tuned") if sizes else ():
        found = (row(results, kernel="matvec", variant=variant, size=size) for size in sizes)
        cells = (f"{figure(p['gflops'])} ({figure(p['gbps'])} GB/s)" if p else "" for p in found)
        body.append([variant, *cells])
    yield from table(["matvec GFLOPS", *map(str, sizes)], body)
