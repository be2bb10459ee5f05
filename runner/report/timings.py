"""Chart how each point's time splits into copies and kernels, and how its samples scatter."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator

from runner.analysis.series import PointRounds, group_by, spaced
from runner.palette import colour
from runner.report import chart
from runner.report.chart import Chart, Json, short
from runner.report.data import Line, PlotPoint, selection
from runner.units import seconds

MAX_ROWS = 18
MAX_SAMPLES = 200  # At most this many samples of one point are drawn.

_FILLS = {"upload": "#8fb4f5", "kernel": "#2563eb", "download": "#f2b06b", "host": "#c5cad3"}
_STAGE_FILLS = ("#1e3a6e", "#0e9bb5", "#6d4fc2", "#16945a")


def breakdown(lines: list[Line]) -> Iterator[Chart]:
    """Yield the stacked bars of upload, kernel, download and host time, if any point has them."""
    plot_points, omitted = selection(lines, MAX_ROWS)
    plot_points = [entry for entry in plot_points if sum(_parts_s(entry.point).values())]
    if not plot_points:
        return
    parts = [_parts_s(entry.point) for entry in plot_points]
    stages = dict.fromkeys(name for times_s in parts for name in times_s if name not in _FILLS)
    fills = _FILLS | dict(zip(stages, itertools.cycle(_STAGE_FILLS)))
    names = ("upload", "kernel", *stages, "download", "host")
    rows = [entry.name for entry in plot_points]
    present = [name for name in names if any(times_s.get(name) for times_s in parts)]
    traces = [_bars(name, fills[name], parts, rows) for name in present]
    layout = {
        "barmode": "stack",
        "legend": {"traceorder": "normal"},
        "xaxis": chart.axis("share of the round trip", tickformat=".0%", range=[0, 1]),
        "yaxis": chart.row_axis(rows),
    }
    caption = "One upload, launch and download. Host is the rest of the time on the host's clock."
    height_px = chart.rows_height_px(len(plot_points))
    yield Chart("breakdown", "Where the time goes", caption + omitted, traces, layout, height_px)


def _parts_s(point: PointRounds) -> dict[str, float]:
    """Return the median time of each part of a round trip. A pipeline has a part for each stage."""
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


def _bars(name: str, fill: str, parts: list[dict[str, float]], rows: list[str]) -> Json:
    times = [(times_s.get(name, 0), sum(times_s.values())) for times_s in parts]
    return {
        "type": "bar",
        "orientation": "h",
        "name": chart.plain(name),
        "x": [short(part_s / whole_s) for part_s, whole_s in times],
        "text": [seconds(part_s) if part_s > whole_s / 12 else "" for part_s, whole_s in times],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textangle": 0,
        "hovertext": [
            f"{chart.plain(row)}<br>{chart.plain(name)}: {seconds(part_s)} of {seconds(whole_s)}"
            for row, (part_s, whole_s) in zip(rows, times, strict=True)
        ],
        "hoverinfo": "text",
        "marker": {"color": fill},
    }


def distributions(lines: list[Line]) -> Iterator[Chart]:
    """Yield the box plots of each point's samples, relative to that point's median."""
    plot_points, omitted = selection(lines, MAX_ROWS)
    with_samples = zip(plot_points, _samples(plot_points), strict=True)
    sampled = [(entry, samples_s) for entry, samples_s in with_samples if len(samples_s) > 1]
    if not sampled:
        return
    traces: list[Json] = []
    for row, (entry, samples_s) in enumerate(sampled):
        median_s = statistics.median(samples_s) or 1
        name = chart.plain(entry.name)
        shown = spaced(sorted(samples_s), MAX_SAMPLES)
        traces.append(
            {
                "type": "box",
                "y0": row,
                "orientation": "h",
                "x": [short(sample_s / median_s - 1) for sample_s in shown],
                "text": [f"{name}<br>{seconds(sample_s)}" for sample_s in shown],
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
    # The axis may end before the slowest samples, because a few outliers would otherwise squeeze
    # every box into a line.
    low, high = min(t["x"][0] for t in traces), max(t["x"][-1] for t in traces)
    end = min(high, max(0.1, *(2 * t["x"][len(t["x"]) * 9 // 10] for t in traces)))
    margin = 0.03 * (end - low) or 0.01
    view = {"range": [low - margin, end + margin], "tickformat": "+.2~%"}
    omitted += f" Outliers go on to {high:+.0%}: double-click to see them." if end < high else ""
    layout = {
        "showlegend": False,
        "xaxis": chart.axis("time against the point's median", **view),
        "yaxis": chart.row_axis([entry.name for entry, _ in sampled]),
    }
    caption = f"The samples of all rounds, or {MAX_SAMPLES} evenly spaced quantiles.{omitted}"
    yield Chart("samples", "Samples", caption, traces, layout, chart.rows_height_px(len(sampled)))


def _samples(plot_points: list[PlotPoint]) -> list[list[float]]:
    """Return the samples of each point, over all its measured rounds."""
    kept = {
        data: data.samples_s({result.key for entry in own for result in entry.point.measured})
        for data, own in group_by(plot_points, lambda entry: entry.data).items()
    }
    return [
        [sample_s for result in entry.point.measured for sample_s in kept[entry.data][result.key]]
        for entry in plot_points
    ]
