"""Whether bank conflicts and partition camping matter on a device."""

from collections.abc import Iterator
from dataclasses import astuple
from typing import Any

import pandas as pd
from answer_text import MATTERS, Ratio, by_device, row, rows, table

from runner.units import figure, seconds

LADDER = (
    "copy",
    "copy_tiled",
    "naive",
    "tiled",
    "padded",
    "wide",
    "diagonal_unpadded",
    "diagonal",
    "coarse",
    "fine",
)
STRIDES = (256, 384, 512)


def answer(results: pd.DataFrame, devices: dict[str, dict[str, Any]]) -> Iterator[str]:
    return by_device(results, lambda own: _answer(own, devices[own.device_id.iloc[0]]["kind"]))


def _answer(results: pd.DataFrame, kind: str) -> Iterator[str]:
    once = results[(results["params.REPEATS"] == 1) & (results.cache == "cold")]
    copies = {point["size"]: point for point in rows(once, variant="copy")}
    if not copies:
        return
    body = [
        ["multiple of", *(",".join(map(str, _divisors(size))) or "none" for size in copies)],
        ["copy, GB/s", *(figure(copy["gbps"]) for copy in copies.values())],
    ]
    for variant in LADDER[1:]:
        found = [(row(once, variant=variant, size=size), copy) for size, copy in copies.items()]
        body.append(
            [variant, *(f"{p['gbps'] / copy['gbps']:.0%}" if p else "" for p, copy in found)]
        )
    yield from table(["share of copy", *map(str, copies)], body)
    yield from _banks(once, max(copies), kind)
    yield from _camping(once, list(copies))
    yield from _repeated(results, max(copies))


def _divisors(size: int) -> list[int]:
    return [stride for stride in STRIDES if size % stride == 0]


def _gain(results: pd.DataFrame, size: int, before: str, after: str) -> Ratio | None:
    slow, fast = (row(results, variant=variant, size=size) for variant in (before, after))
    return Ratio.of_times(slow, fast) if slow and fast else None


def _verdict(gains: list[Ratio]) -> str:
    if any(gain.low > MATTERS for gain in gains):
        return "Yes"
    return (
        "No"
        if all(gain.high <= MATTERS for gain in gains)
        else "Not shown: the intervals are too wide"
    )


def _banks(results: pd.DataFrame, size: int, kind: str) -> Iterator[str]:
    """Partition camping can hide bank conflicts, so padding is tried in both tile orders."""
    plain = _gain(results, size, "tiled", "padded")
    diagonal = _gain(results, size, "diagonal_unpadded", "diagonal")
    if plain and diagonal:
        verdict = (
            "No, a CPU's local memory has no banks"
            if kind == "cpu"
            else _verdict([plain, diagonal])
        )
        yield (
            f"Do bank conflicts matter here? {verdict}. At {size}, padding makes the kernel "
            f"{plain} as fast in row order, and {diagonal} in diagonal order."
        )


def _camping(results: pd.DataFrame, sizes: list[int]) -> Iterator[str]:
    """Partition camping shows if diagonal order gains more at aligned sizes than at others."""
    gains = {size: gain for size in sizes if (gain := _gain(results, size, "padded", "diagonal"))}
    aligned = [size for size in gains if _divisors(size)]
    other = next((size for size in gains if not _divisors(size)), None)
    if not aligned or other is None:
        return
    best = max(aligned, key=lambda size: (gains[size].low > MATTERS, gains[size].value))
    beyond = max(1.0, gains[other].value)
    excess = Ratio(*(end / beyond for end in astuple(gains[best])))
    yield (
        f"Does partition camping matter here? {_verdict([excess])}. Diagonal order makes the "
        f"padded kernel at best {gains[best]} as fast, at {best}, and {gains[other]} at {other}."
    )
    if halves := _gain(results, max(aligned), "coarse", "fine"):
        yield f"Moving the tiles (coarse) takes {halves} as long as turning them (fine)."


def _repeated(results: pd.DataFrame, size: int) -> Iterator[str]:
    body = []
    for inside in rows(results, size=size):
        repeats = inside["params.REPEATS"]
        launched = row(results, size=size, variant=inside["variant"], cache="warm", REPEATS=1)
        if repeats > 1 and launched:
            removed = "repeats_optimised_away" in inside["findings"]
            each = "loop removed" if removed else seconds(inside["time_s"] / repeats)
            body.append([inside["variant"], seconds(launched["time_s"]), each])
    yield from table([f"one repeat at {size}", "by launches", "inside the kernel"], body)
    if body:
        yield "Inside the kernel, a repeat can find its tile in cache: that is not memory's speed."
