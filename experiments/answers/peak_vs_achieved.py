"""What peak is, and how near to the roofline each kernel comes."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from answer_text import Row, by_device, row, rows, table

from runner.units import figure


def answer(results: pd.DataFrame, devices: dict[str, dict[str, Any]]) -> Iterator[str]:
    return by_device(results, lambda own: _answer(own, devices[own.device_id.iloc[0]]))


def _answer(results: pd.DataFrame, device: dict[str, Any]) -> Iterator[str]:
    points = sorted(rows(results), key=lambda point: -point["pct_roofline"])
    if not points:
        return
    yield "GFLOPS are the algorithm's operations over the kernel's time. A multiply-add is two."
    if theory := device["theoretical_gflops"]:
        yield (
            f"Theoretical peak: {device['clock_mhz']} MHz × {device['compute_units']} units × "
            f"{device['lanes']} lanes × 2 = {figure(theory)} GFLOPS."
        )
    else:
        yield "The driver does not give the lanes and the clock that a theoretical peak needs."
    if single := row(results, dtype="float"):
        peak, bandwidth = single["peak_gflops"], single["peak_gbps"]
        double = next((p for p in rows(results, dtype="double") if not _on_matrix_units(p)), None)
        yield (
            f"Measured: {figure(peak)} GFLOPS in float"
            + (f", {figure(double['peak_gflops'])} in double" if double else "")
            + f", and {figure(bandwidth)} GB/s. A float kernel needs {figure(peak / bandwidth)} "
            "FLOPs for each byte to reach peak; with fewer, memory is its roof."
        )
    header = ["kernel", "achieved", "FLOPs/byte", "of peak", "roof", "of its roof"]
    yield from table(header, map(_line, points))
    for point in points:
        if pd.notna(point["counting_overhead"]):
            yield (
                f"{point['kernel']}'s work depends on its data: a counting build tallied "
                f"{point['flops']:.4g} FLOPs. With the counter the kernel's time changes by "
                f"{point['counting_overhead']:+.0%}, so the timed build has none."
            )


def _on_matrix_units(point: Row) -> bool:
    """Whether the point used matrix units. Its ceiling is then a multiple of the measured one."""
    return bool(point["dtype"] == "double" and point.get("params.PTX") == 1)


def _line(point: Row) -> list[str]:
    units = ", matrix units" if _on_matrix_units(point) else ""
    name = point["kernel"] + (f" (double{units})" if point["dtype"] == "double" else "")
    roof = [point["bound"], f"{point['pct_roofline']:.0f}%"]
    if pd.notna(point["gflops"]):
        intensity, share = point["flops"] / point["bytes"], point["gflops"] / point["peak_gflops"]
        return [name, f"{figure(point['gflops'])} GFLOPS", figure(intensity), f"{share:.1%}", *roof]
    items = point["items_per_s"]
    rate = f"{figure(items / 1e9)} Gitems/s" if pd.notna(items) else f"{figure(point['gbps'])} GB/s"
    return [name, rate, "", "", *roof]
