"""How many work-items each device needs, and whether a loop of repeats really runs."""

from collections.abc import Iterator

import pandas as pd
from answer_text import MATTERS, Ratio, Row, by_device, row, rows, table

from runner.units import figure, seconds


def answer(results: pd.DataFrame) -> Iterator[str]:
    yield from by_device(results, _answer)
    for variant in ("per_row", "per_pixel"):
        best = [_best(own, variant) for _, own in results.groupby("device_id")]
        ranked = sorted(filter(None, best), key=lambda point: point["time_s"])
        if len(ranked) > 1:
            times = (f"{seconds(point['time_s'])} on {point['device']}" for point in ranked)
            yield f"Across devices, {variant} takes {'; '.join(times)}."


def _once(results: pd.DataFrame, variant: str) -> dict[str, Row]:
    found = rows(results, variant=variant, REPEATS=1, ACCUMULATE=0)
    return {point["local_size"]: point for point in found}


def _best(results: pd.DataFrame, variant: str) -> Row | None:
    return min(_once(results, variant).values(), key=lambda point: point["time_s"], default=None)


def _answer(results: pd.DataFrame) -> Iterator[str]:
    for variant in ("per_row", "per_pixel"):
        if shapes := _once(results, variant):
            times = [seconds(point["time_s"]) for point in shapes.values()]
            yield from table([f"{variant}, work-group", *shapes], [["one fill", *times]])
    by_row, by_pixel = _best(results, "per_row"), _best(results, "per_pixel")
    if by_row and by_pixel:
        cost = Ratio.of_times(by_row, by_pixel)
        if cost.low <= MATTERS or pd.isna(cost.low):
            verdict = "Rows are enough for this device"
        elif "underfilled" in by_row["findings"]:
            verdict = "Rows are too few to fill this device"
        else:
            verdict = "Rows are slower here"
        yield f"  {verdict}: at their best work-groups, per_row takes {cost} as long as per_pixel."
    yield from _repeats(results)


def _repeats(results: pd.DataFrame) -> Iterator[str]:
    counts = sorted(set(results["params.REPEATS"].dropna()))
    body = []
    for variant in ("per_row", "per_pixel"):
        for accumulate, verb in enumerate(("storing", "accumulating")):
            own = {"variant": variant, "ACCUMULATE": accumulate}
            if len(counts) < 2 or not (most := row(results, REPEATS=counts[-1], **own)):
                continue
            found = (row(results, REPEATS=n, local_size=most["local_size"], **own) for n in counts)
            removed = "repeats_optimised_away" in most["findings"]
            body.append(
                [
                    f"{variant}, {verb}",
                    *(seconds(point["time_s"]) if point else "" for point in found),
                    "removed by the compiler" if removed else "runs",
                    figure(most["items_per_s"] / 1e9),
                ]
            )
    yield from table(["repeats", *(f"{n:.0f}" for n in counts), "the loop", "Gitems/s"], body)
    if body:
        yield "  Where the loop is removed, time ignores the repeats, and the rate counts only one."
