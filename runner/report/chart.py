"""A chart as plotly.js takes it, and the look that all charts share."""

import html
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from runner.analysis.series import PointRounds
from runner.analysis.summary import UNITS
from runner.palette import COLOURS, colour
from runner.results.naming import size_text
from runner.units import figure, seconds

Json = dict[str, Any]

DASHES = ("solid", "dot", "dashdot", "longdash")
SYMBOLS = ("circle", "square", "diamond", "triangle-up")
CEILING = {"color": "#555e6b", "width": 1.5, "dash": "dash"}
RED = "#d11f1f"
ROW_PX = 24


@dataclass(frozen=True)
class Chart:
    kind: str
    title: str
    caption: str
    traces: list[Json]
    layout: Json
    height_px: int = 440


def plain(text: str) -> str:
    """plotly.js reads tags and links in every label."""
    return html.escape(text, quote=False)


def style(number: int) -> Json:
    """Once the colours run out, dashes and symbols tell series apart."""
    lap = number // len(COLOURS) % len(DASHES)
    return {
        "line": {"color": colour(number), "dash": DASHES[lap], "width": 1.8},
        "marker": {"color": colour(number), "symbol": SYMBOLS[lap], "size": 7},
    }


def axis(title: str, **settings: Any) -> Json:
    return {"title": {"text": plain(title)}, "automargin": True, **settings}


def log_axis(title: str, values: Iterable[float | None]) -> Json:
    """Fitted to `values`, so that one wide interval does not flatten every curve."""
    powers = [math.log10(value) for value in values if value]
    low, high = min(powers), max(powers)
    margin = 0.1 + 0.03 * (high - low)
    ticks = {"dtick": "D2" if high - low < 3.5 else 1, "minorloglabels": "complete"}
    return axis(title, type="log", range=[low - margin, high + margin], **ticks)


def row_axis(names: Sequence[str]) -> Json:
    """Rows are numbered from the top, so that two with one name stay apart."""
    return {
        "tickvals": list(range(len(names))),
        "ticktext": [plain(name) for name in names],
        "range": [len(names) - 0.4, -0.6],
        "ticklabelstandoff": 6,
        "automargin": True,
        "showgrid": False,
        "zeroline": False,
        "fixedrange": True,
    }


def rows_height_px(rows: int) -> int:
    return 110 + ROW_PX * rows


def short(value: float | None) -> float | None:
    """Five digits are more than a screen shows, and a third of the bytes."""
    return None if value is None else float(f"{value:.5g}")


def hover(point: PointRounds) -> str:
    """The figures of a measured point."""
    parts = [f"n={size_text(point.first.shape)}", seconds(point.time_s)]
    parts += [f"{figure(rate)} {unit.name}" for unit in UNITS if (rate := unit.of(point))]
    return ", ".join(parts + ["unverified"] * point.unverified)
