"""Say what changed between the sweeps of a report, with the verdicts and ratios of `compare`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from runner.analysis.compare import table
from runner.analysis.compare.matching import match_sweeps
from runner.analysis.compare.statistics import Verdict
from runner.analysis.compare.verdicts import Comparison, Row, judge
from runner.analysis.series import Curve, curves, group_by, spaced
from runner.errors import UserError
from runner.palette import colour
from runner.report import chart
from runner.report.chart import Chart, Json, plain, short
from runner.report.data import ReportData
from runner.report.tables import MAX_SORTED_ROWS, Column, Table, filled

MAX_ROWS = 12  # The table opens with this many rows, so that the rest of the report stays near.
MAX_LINES = 24
MAX_POINTS = 10_000  # One chart shows at most this many points.
MARKERS_UP_TO = 48

_RATIO = "new time / old time"
_MARKERS = {
    Verdict.SLOWER: {"symbol": "triangle-up", "color": chart.RED},
    Verdict.FASTER: {"symbol": "triangle-down", "color": chart.GREEN},
    Verdict.SAME: {"symbol": "circle", "color": chart.GREY},
    Verdict.INCONCLUSIVE: {"symbol": "circle-open", "color": chart.GREY},
}
_TEXTS = ("point", "verdict", "note")
_SYMBOLS = "▲ is slower, ▼ faster, ● the same and ○ inconclusive."


@dataclass(frozen=True)
class Changes:
    """The comparison of one sweep with the report's first sweep."""

    title: str
    summary: str  # The verdict on the whole, or why the sweeps cannot be compared.
    is_bad: bool  # True for a regression, and for sweeps that cannot be compared.
    notes: list[str]
    charts: list[Chart]
    table: Table | None


def changes(sweeps: list[ReportData]) -> Iterator[Changes]:
    """Compare each later sweep with the first."""
    old = sweeps[0]
    for number, new in enumerate(sweeps[1:], 1):
        title = f"What changed from {old.name} to {new.name}"
        try:
            found = judge(match_sweeps(old.sweep, old.results, new.sweep, new.results))
        except UserError as error:
            yield Changes(title, f"No comparison. {error}", True, [], [], None)
        else:
            charts, listed = list(_charts(found, new)), _table(found, f"changed-{number}")
            yield Changes(title, found.summary, found.regressed, found.notes, charts, listed)


def _table(comparison: Comparison, id_: str) -> Table:
    rows = comparison.most_important(MAX_SORTED_ROWS)
    changed = [row.change for row in rows]
    values: dict[str, list[float | None]] = {
        "old": [short(row.pair.old.time_s) for row in rows],
        "new": [short(row.pair.new.time_s) for row in rows],
        "new/old": [short(change.ratio) if change else None for change in changed],
        "interval": [short(change.high / change.low) if change else None for change in changed],
        "verdict": [list(Verdict).index(row.verdict) for row in rows],
    }
    texts = zip(table.HEADER, zip(*map(table.cells, rows), strict=True), strict=True)
    columns = [Column(name, cells, values.get(name), name in _TEXTS) for name, cells in texts]
    # The verdict and the ratio follow the name, so that they are in view in a narrow window.
    columns.sort(key=lambda column: {"point": 0, "verdict": 1, "new/old": 2}.get(column.name, 3))
    caption = "Click a heading to sort."
    if len(rows) > MAX_ROWS:
        caption += f" Shown: the {MAX_ROWS} most important of {len(comparison.rows):,} points."
    return Table(id_, "", caption, filled(columns), range(min(len(rows), MAX_ROWS)))


def _charts(comparison: Comparison, new: ReportData) -> Iterator[Chart]:
    """Chart the ratios against size. Series that have one size each get a row instead."""
    rows = {id(row.pair.new): row for row in comparison.rows}
    compared = curves(row.pair.new for row in comparison.rows)
    for axis, along in group_by(compared, lambda curve: curve.axis).items():
        series = [(curve, [rows[id(point)] for point in curve.points]) for curve in along]
        if not any(row.change for _, own in series for row in own):
            continue
        if any(len(own) > 1 for _, own in series):
            yield _against_size(axis, series, new)
        else:
            yield _by_point([own[0] for _, own in series])


def _distance(row: Row) -> float:
    """Say how far a row's ratio is from 1. A point that broke is the farthest."""
    if row.verdict is Verdict.BROKEN:
        return math.inf
    return abs(math.log(row.change.ratio)) if row.change else 0


def _hover(row: Row) -> str:
    name, old, new, ratio, interval, verdict, _ = table.cells(row)
    figures = f"{ratio} ({interval}), " if ratio else ""
    return f"{plain(name)}<br>{verdict}: {figures}{old} before, {new} now"


def _ratio_axis(rows: list[Row]) -> Json:
    """Return a logarithmic axis, on which twice as slow is as far from 1 as twice as fast."""
    powers = [0.0, *(math.log10(row.change.ratio) for row in rows if row.change)]
    margin = 0.02 + 0.15 * (max(powers) - min(powers))
    span = [min(powers) - margin, max(powers) + margin]
    ticks = {"dtick": "D2", "minorloglabels": "complete"} if 1 < span[1] - span[0] < 3.5 else {}
    return chart.axis(_RATIO, type="log", range=span, minorloglabels="complete") | ticks


def _intervals(rows: list[Row]) -> Json:
    changed = [row.change for row in rows]
    return {
        "array": [short(change.high - change.ratio) if change else None for change in changed],
        "arrayminus": [short(change.ratio - change.low) if change else None for change in changed],
        "thickness": 1,
        "width": 3,
    }


def _ratios(rows: list[Row]) -> list[float | None]:
    return [short(row.change.ratio) if row.change else None for row in rows]


def _marker_values(rows: list[Row], name: str) -> list[str]:
    return [_MARKERS.get(row.verdict, _MARKERS[Verdict.INCONCLUSIVE])[name] for row in rows]


def _thinned(rows: list[Row], count: int) -> list[Row]:
    """Keep at most `count` rows: the largest change of each segment."""
    width = math.ceil(len(rows) / count)
    return [max(rows[start : start + width], key=_distance) for start in range(0, len(rows), width)]


def _against_size(axis: str, series: list[tuple[Curve, list[Row]]], new: ReportData) -> Chart:
    most_changed = sorted(series, key=lambda pair: -max(map(_distance, pair[1])))[:MAX_LINES]
    kept = [pair for pair in series if any(pair is other for other in most_changed)]
    traces: list[Json] = []
    drawn: list[Row] = []
    for number, (curve, all_rows) in enumerate(kept):
        rows = _thinned(all_rows, MAX_POINTS // len(kept))
        drawn += rows
        trace = {
            "name": plain(curve.title(new.swept_axes)),
            "x": [curve.step(row.pair.new) for row in rows],
            "y": _ratios(rows),
            "hovertext": list(map(_hover, rows)),
            "hoverinfo": "text",
            **chart.style(number),
        }
        if len(rows) <= MARKERS_UP_TO:
            trace["marker"] |= {"symbol": _marker_values(rows, "symbol"), "size": 9}
            traces.append(trace | {"mode": "lines+markers", "error_y": _intervals(rows)})
        else:
            traces.append(trace | {"mode": "lines", "line": {"color": colour(number), "width": 1}})
    broken = [
        (c.step(r.pair.new), r) for c, rows in series for r in rows if _distance(r) == math.inf
    ]
    if shown := spaced(broken, chart.MAX_MARKERS):
        marks = [(step, _hover(row)) for step, row in shown]
        traces.append(chart.bottom_marks(f"broken ({len(broken):,})", marks, chart.FAILED))
    steps = sorted({curve.step(row.pair.new) for curve, rows in series for row in rows})
    layout = {
        "xaxis": chart.size_axis(axis, steps),
        "yaxis": _ratio_axis(drawn),
        "yaxis2": chart.BOTTOM_AXIS,
        "shapes": [{"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": 1, "y1": 1}],
    }
    caption = "Above 1 is slower than before."
    if any("error_y" in trace for trace in traces):
        caption += f" {_SYMBOLS} Error bars are the ratio's interval."
    if len(kept) < len(series):
        caption += f" Shown: the {len(kept)} of {len(series)} series that changed most."
    if len(drawn) < sum(len(rows) for _, rows in kept):
        caption += " Long curves keep the largest change of each segment."
    height_px = max(340, 90 + 20 * len(traces))
    return Chart("ratio", f"Ratio against {axis}", caption, traces, layout, height_px)


def _by_point(all_rows: list[Row]) -> Chart:
    rows = sorted(all_rows, key=lambda row: -_distance(row))[:MAX_LINES]
    trace = {
        "x": _ratios(rows),
        "y": list(range(len(rows))),
        "mode": "markers",
        "marker": {name: _marker_values(rows, name) for name in ("symbol", "color")} | {"size": 11},
        "error_x": _intervals(rows) | {"color": chart.GREY},
        "hovertext": list(map(_hover, rows)),
        "hoverinfo": "text",
    }
    names = [row.pair.name + ("" if row.change else f": {row.verdict}") for row in rows]
    layout = {
        "showlegend": False,
        "xaxis": _ratio_axis(rows),
        "yaxis": chart.row_axis(names),
        "shapes": [{"type": "line", "yref": "paper", "y0": 0, "y1": 1, "x0": 1, "x1": 1}],
    }
    caption = f"Right of 1 is slower than before. {_SYMBOLS} Error bars are the ratio's interval."
    if len(rows) < len(all_rows):
        caption += f" Shown: the {len(rows)} of {len(all_rows):,} points that changed most."
    height_px = chart.rows_height_px(len(rows))
    return Chart("ratio", "Ratio of each point", caption, [trace], layout, height_px)
