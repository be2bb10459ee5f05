"""What the answers share: picking results, comparing two with an interval, and laying out text.

An override or a budget can leave any point unmeasured, so an answer says only what it has.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

Row = dict[Any, Any]
MATTERS = 1.05  # a ratio counts only when its whole interval is beyond this
UNANSWERED = "Too few of this experiment's points were measured to answer it."


def rows(results: pd.DataFrame, **wanted: object) -> list[Row]:
    """The `ok` results with these values, smallest first. A name in capitals is a param."""
    chosen = results[results.status == "ok"]
    for name, value in wanted.items():
        column = f"params.{name}" if name.isupper() else name
        chosen = chosen[chosen[column] == value] if column in chosen else chosen[:0]
    return chosen.sort_values(["size", "round"], kind="stable").to_dict("records")


def row(results: pd.DataFrame, **wanted: object) -> Row | None:
    """The `ok` result with these values that has the largest size."""
    return max(rows(results, **wanted), key=lambda found: found["size"], default=None)


def by_device(
    results: pd.DataFrame, answer: Callable[[pd.DataFrame], Iterable[str]]
) -> Iterator[str]:
    several = results.device_id.nunique() > 1  # Two different devices can have the same name.
    for device_id, own in results.groupby("device_id", sort=False):
        yield f"On {own.device.iloc[0]}{f' ({device_id})' if several else ''}:"
        yield from list(answer(own)) or [UNANSWERED]


@dataclass(frozen=True)
class Ratio:
    """The ratio of two times, with the two ends of its interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of_times(cls, slow: Row, fast: Row) -> "Ratio":
        """The interval spans the ends of both medians' 95% intervals. Without those it is NaN."""
        return cls(
            slow["time_s"] / fast["time_s"],
            slow["time_ci_low_s"] / fast["time_ci_high_s"],
            slow["time_ci_high_s"] / fast["time_ci_low_s"],
        )

    def __str__(self) -> str:
        interval = "" if math.isnan(self.low) else f" ({self.low:.2f} to {self.high:.2f})"
        return f"{self.value:.2f}×{interval}"


def table(header: Sequence[str], body: Iterable[Sequence[str]]) -> Iterator[str]:
    """The first column is left-aligned, and the rest right-aligned."""
    lines = [header, *body]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for first, *rest in lines if len(lines) > 1 else []:
        cells = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        yield ("  " + "  ".join(cells)).rstrip()
