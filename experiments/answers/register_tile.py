"""Why a larger register tile makes the matmul faster, and then much slower."""

from collections.abc import Iterator

import pandas as pd
from answer_text import MATTERS, Ratio, Row, by_device, rows, table

from runner.units import figure

# These columns appear if the driver reports them. Each has a heading and a format.
RESOURCES = {
    "registers": ("registers", "{:.0f}"),
    "spill_bytes": ("spilled bytes", "{:,.0f}"),
    "occupancy": ("occupancy", "{:.0%}"),
}


def answer(results: pd.DataFrame) -> Iterator[str]:
    yield from by_device(results, _answer)


def _answer(results: pd.DataFrame) -> Iterator[str]:
    measured = [point for point in rows(results) if pd.notna(point.get("params.TILE"))]
    largest = [point for point in measured if point["shape"] == measured[-1]["shape"]]
    # If an override adds rounds or work-groups, each tile is shown at its best.
    slowest_first = sorted(largest, key=lambda point: -point["time_s"])
    by_side = {_side(point): point for point in slowest_first}
    tiles = [by_side[side] for side in sorted(by_side)]
    if len(tiles) < 2:
        return
    known = [name for name in RESOURCES if all(pd.notna(point[name]) for point in tiles)]
    header = ["tile", "loads per multiply-add", *(RESOURCES[name][0] for name in known), "GFLOPS"]
    body = (
        [
            _name(point),
            f"{2 / _side(point):.2f}",
            *(RESOURCES[name][1].format(point[name]) for name in known),
            figure(point["gflops"]),
        ]
        for point in tiles
    )
    yield from table(header, body)
    best = min(tiles, key=lambda point: point["time_s"])
    yield f"  {_why_faster(tiles[0], best)}"
    larger = [point for point in tiles if _side(point) > _side(best)]
    yield from (f"  {sentence}" for sentence in _why_slower(best, larger))


def _why_faster(smallest: Row, best: Row) -> str:
    gain = Ratio.of_times(smallest, best)
    if not _matters(gain):
        return f"No tile is clearly faster than {_name(smallest)} here."
    return (
        f"Faster: {_name(best)} is {gain} as fast as {_name(smallest)}. Each value that it loads "
        f"feeds {_side(best)} multiply-adds, and not {_side(smallest)}."
    )


def _why_slower(best: Row, larger: list[Row]) -> Iterator[str]:
    slower = [point for point in larger if _matters(Ratio.of_times(point, best))]
    if not slower:
        yield f"No measured tile above {_name(best)} is clearly slower. Try a larger params.TILE."
        return
    worst = max(slower, key=lambda point: point["time_s"])
    if pd.isna(worst["spill_bytes"]):
        yield (
            f"Slower: {_name(worst)} takes {Ratio.of_times(worst, best)} as long as {_name(best)}. "
            f"It keeps {_side(worst) ** 2} sums, and {_name(best)} keeps {_side(best) ** 2}."
        )
        yield (
            "This driver does not report spills, so they are the likely cause and not a measured "
            "one. A CPU has 16 or 32 vector registers, and sums that do not fit live in memory."
        )
        return
    if fitting := [point for point in slower if not point["spill_bytes"]]:
        last = fitting[-1]
        text = f"{_name(last)} spills nothing, and takes {Ratio.of_times(last, best)} as long."
        if last["occupancy"] < best["occupancy"]:
            text += (
                f" Its {last['registers']:.0f} registers lower the occupancy from "
                f"{best['occupancy']:.0%} to {last['occupancy']:.0%}, so fewer warps hide the "
                "wait for each load."
            )
        yield f"Slower: {text}"
    if worst["spill_bytes"]:
        yield (
            f"Much slower: {_name(worst)} takes {Ratio.of_times(worst, best)} as long as "
            f"{_name(best)}. Its {_side(worst) ** 2} sums do not fit in its "
            f"{worst['registers']:.0f} registers, so the compiler spills "
            f"{worst['spill_bytes']:,.0f} bytes, and the main loop moves sums to memory and back."
        )


def _matters(ratio: Ratio) -> bool:
    """Whether the whole interval is beyond the noise. With too few samples, the value decides."""
    return (ratio.value if pd.isna(ratio.low) else ratio.low) > MATTERS


def _side(point: Row) -> int:
    return int(point["params.TILE"])


def _name(point: Row) -> str:
    return f"{_side(point)}x{_side(point)}"
