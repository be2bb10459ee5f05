"""Where a point's time goes, and how its samples scatter."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator

from runner.analysis.series import PointRounds, spaced
from runner.palette import colour
from runner.report import chart
from runner.report.chart import Chart, Json, short
from runner.report.data import Line, PlotPoint, selection
from runner.units import seconds

MAX_ROWS = 18
MAX_SAMPLES = 200  # of one point

_FILLS = {"upload": "#8fb4f5", "kernel": "#2563eb", "download": "#f2b06b", "host": "#c5cad3"}
_STAGE_FILLS = ("#1e3a6e", "#0e9bb5", "#6d4fc2", "#16945a")


def breakdown(lines: list[Line]) -> Iterator[Chart]:
    spots, cut = selection(lines, MAX_ROWS)
    spots = [spot for spot in spots if sum(_parts_s(spot.point).values())]
    if not spots:
        return
    parts = [_parts_s(spot.point) for spot in spots]
    stages = dict.fromkeys(name for own in parts for name in own if name not in _FILLS)
    fills = _FILLS | dict(zip(stages, itertools.cycle(_STAGE_FILLS)))
    names = ("upload", "kernel", *stages, "download", "host")
    traces = [_bars(n, fills[n], parts) for n in names if any(own.get(n) for own in parts)]
    layout = {
        "barmode": "stack",
        "legend": {"traceorder": "normal"},
        "xaxis": chart.axis("share of the round trip", tickformat=".0%", range=[0, 1]),
        "yaxis": chart.row_axis([spot.name for spot in spots]),
    }
    caption = "One upload, launch and download. Host is what the host's clock saw beyond those."
    height_px = chart.rows_height_px(len(spots))
    yield Chart("breakdown", "Where the time goes", caption + cut, traces, layout, height_px)


def _parts_s(point: PointRounds) -> dict[str, float]:
    stages = defaultdict(list)
    for result in point.measured:
        for name, time_s in (result.stages_s or {}).items():
            stages[f"stage {name}"].append(time_s)
    parts = {name: statistics.median(times_s) for name, times_s in stages.items()}
    parts = parts or {"kernel": point.median(lambda result: result.kernel_s) or 0}
    parts["upload"] = point.median(lambda result: result.h2d_s) or 0
    parts["download"] = point.median(lambda result: result.d2h_s) or 0
    total_s = point.median(lambda result: result.total_s) or 0
    return parts | {"host": max(total_s - sum(parts.values()), 0)}


def _bars(name: str, fill: str, parts: list[dict[str, float]]) -> Json:
    times = [(own.get(name, 0), sum(own.values())) for own in parts]
    return {
        "type": "bar",
        "orientation": "h",
        "name": chart.plain(name),
        "x": [short(part_s / whole_s) for part_s, whole_s in times],
        "text": [seconds(part_s) if part_s > whole_s / 12 else "" for part_s, whole_s in times],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textangle": 0,
        "hovertext": [f"{seconds(part_s)} of {seconds(whole_s)}" for part_s, whole_s in times],
        "hoverinfo": "text+name",
        "marker": {"color": fill},
    }


def distributions(lines: list[Line]) -> Iterator[Chart]:
    spots, cut = selection(lines, MAX_ROWS)
    sampled = [(spot, own) for spot, own in zip(spots, _samples(spots), strict=True) if own[1:]]
    if not sampled:
        return
    traces: list[Json] = []
    for row, (_, samples_s) in enumerate(sampled):
        median_s = statistics.median(samples_s) or 1
        shown = spaced(sorted(samples_s), MAX_SAMPLES)
        traces.append(
            {
                "type": "box",
                "y0": row,
                "orientation": "h",
                "x": [short(sample_s / median_s - 1) for sample_s in shown],
                "text": [seconds(sample_s) for sample_s in shown],
                "hoverinfo": "text",
                "hoveron": "points",
                "boxpoints": "all",
                "pointpos": 0,
                "jitter": 0.6,
                "width": 0.7,
                "line": {"color": colour(0), "width": 1},
                "fillcolor": colour(0) + "22",
                "marker": {"size": 3.5, "opacity": 0.55},
            }
        )
    # A few slow outliers would squeeze every box into a line.
    low, high = min(t["x"][0] for t in traces), max(t["x"][-1] for t in traces)
    reach = min(high, max(0.1, *(2 * t["x"][len(t["x"]) * 9 // 10] for t in traces)))
    margin = 0.03 * (reach - low) or 0.01
    view = {"range": [low - margin, reach + margin], "tickformat": "+.2~%"}
    cut += f" Outliers go on to {high:+.0%}: double-click to see them." * (reach < high)
    layout = {
        "showlegend": False,
        "xaxis": chart.axis("time against the point's median", **view),
        "yaxis": chart.row_axis([spot.name for spot, _ in sampled]),
    }
    caption = f"The samples of all rounds, or {MAX_SAMPLES} of them evenly by rank.{cut}"
    yield Chart("samples", "Samples", caption, traces, layout, chart.rows_height_px(len(sampled)))


def _samples(spots: list[PlotPoint]) -> list[list[float]]:
    """From a second reading of the journals: all their samples might not fit in memory."""
    rows = {(s.study, r.key): row for row, s in enumerate(spots) for r in s.point.measured}
    found: dict[int, list[float]] = defaultdict(list)
    for study in {spot.study for spot in spots}:
        for result in study.folder.reader(study.sweep):
            if (row := rows.get((study, result.key))) is not None:
                found[row] += result.samples_s
    return [found[row] for row in range(len(spots))]
