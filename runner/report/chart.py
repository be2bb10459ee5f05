"""Define a chart in the form that plotly.js takes, and the styles that all charts share."""

import html
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from runner.analysis.baseline import baseline_name, speedup_of
from runner.analysis.series import PointRounds
from runner.analysis.spans import is_by_span
from runner.analysis.summary import UNITS
from runner.palette import COLOURS, colour
from runner.results.naming import size_text
from runner.units import figure, seconds

Json = dict[str, Any]

DASHES = ("solid", "dot", "dashdot", "longdash")
SYMBOLS = ("circle", "square", "diamond", "triangle-up")
CEILING = {"color": "#555e6b", "width": 1.5, "dash": "dash"}
RED = "#d11f1f"
GREEN = "#16945a"
GREY = "#8a929e"
FAILED = {"symbol": "x", "color": RED}
# Points without a figure are marked along the bottom of a chart, on this second, hidden y axis.
BOTTOM_AXIS = {"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True}
ROW_PX = 24
MAX_MARKERS = 300


@dataclass(frozen=True)
class Chart:
    """One chart of the report. `traces` and `layout` are passed to plotly.js as they are."""

    kind: str
    title: str
    caption: str
    traces: list[Json]
    layout: Json
    height_px: int = 440


def plain(text: str) -> str:
    """Escape a label, because plotly.js would interpret HTML tags and links in it."""
    return html.escape(text, quote=False)


def style(number: int) -> Json:
    """Return the style of series `number`. When the colours run out, dashes and symbols change."""
    cycle = number // len(COLOURS) % len(DASHES)
    return {
        "line": {"color": colour(number), "dash": DASHES[cycle], "width": 1.8},
        "marker": {"color": colour(number), "symbol": SYMBOLS[cycle], "size": 7},
    }


def axis(title: str, **settings: Any) -> Json:
    return {"title": {"text": plain(title)}, "automargin": True, **settings}


def log_axis(title: str, values: Iterable[float | None]) -> Json:
    """Return a logarithmic axis whose range fits `values`.

    An automatic range would also fit the error bars, and one wide bar would flatten every curve.
    """
    powers = [math.log10(value) for value in values if value]
    low, high = min(powers), max(powers)
    margin = 0.1 + 0.03 * (high - low)
    ticks = {"dtick": "D2" if high - low < 3.5 else 1, "minorloglabels": "complete"}
    return axis(title, type="log", range=[low - margin, high + margin], **ticks)


def size_axis(name: str, sizes: list[int]) -> Json:
    """Return the x axis, which is logarithmic if most sizes are small, as powers of two are."""
    if sizes[(len(sizes) - 1) // 2] >= 0.3 * (sizes[0] + sizes[-1]) or len(sizes) < 3:
        return axis(name, tickformat=",~f")
    step, ticks = (sizes[-1] / sizes[0]) ** (1 / 11), sizes[:1]
    for size in sizes:
        if size >= step * ticks[-1]:
            ticks.append(size)
    return log_axis(name, sizes) | {"tickvals": ticks, "tickformat": ",d"}


def bottom_marks(name: str, marks: Sequence[tuple[int, str]], marker: Json) -> Json:
    """Return markers on `BOTTOM_AXIS`. Each mark is an x value and its escaped hover text."""
    return {
        "name": name,
        "x": [x for x, _ in marks],
        "y": [0.03] * len(marks),
        "yaxis": "y2",
        "mode": "markers",
        "marker": marker | {"size": 9},
        "hovertext": [text for _, text in marks],
        "hoverinfo": "text",
    }


def row_axis(names: Sequence[str]) -> Json:
    """Return an axis with one labelled row for each name, from top to bottom.

    The rows are placed by number, because plotly.js would merge two rows that have the same name.
    """
    return {
        "meta": "rows",  # In a narrow window, page.js writes the names above the rows.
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
    """Round to five significant digits, which is enough for a chart and makes the file smaller.

    JSON has no infinity, so that becomes None.
    """
    return float(f"{value:.5g}") if value is not None and math.isfinite(value) else None


def hover(point: PointRounds) -> str:
    """Return the hover text of a measured point: its size, time and throughput."""
    parts = [f"n={size_text(point.first.shape)}", seconds(point.time_s)]
    if is_by_span(point.measured[0]):
        parts[-1] += " (span)"
    parts += [f"{figure(rate)} {unit.name}" for unit in UNITS if (rate := unit.of(point))]
    if (speedup := speedup_of(point)) and not point.first.is_baseline:
        parts.append(f"{figure(speedup)}× {baseline_name(point.measured[0])}")
    parts += ["unverified"] if point.unverified else []
    parts += ["shared_device"] if any(result.is_loaded for result in point.measured) else []
    return ", ".join(parts)
