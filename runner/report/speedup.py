"""Chart the speed-up over the variant in `baseline=VARIANT` against size."""

from collections.abc import Iterator

from runner.analysis.baseline import speedup_interval, speedup_of
from runner.analysis.series import PointRounds, group_by, thinned
from runner.report import chart
from runner.report.chart import Chart, Json, plain, short
from runner.report.data import Line, by_problem, fastest, span_note
from runner.report.throughput import MARKERS_UP_TO, MAX_LINES

MAX_POINTS = 4_000  # The curves of one chart together show at most this many points.
LINEAR_UP_TO = 8


def charts(lines: list[Line]) -> Iterator[Chart]:
    """Yield one chart for each chart of throughput curves that has a baseline variant."""
    if not any(line.data.baseline for line in lines):
        return
    for kernels, family in by_problem(lines).items():
        rated = [line for line in family if len(line.curve.points) > 1 and _is_rated(line)]
        groups = group_by(rated, lambda line: (line.data.baseline, line.curve.axis))
        for (baseline, _), drawn in groups.items():
            yield _against_size(kernels, str(baseline), drawn)


def _is_rated(line: Line) -> bool:
    results = (point.measured[0] for point in line.curve.measured)
    return any(result.speedup and not result.is_baseline for result in results)


def _against_size(kernels: str, baseline: str, lines: list[Line]) -> Chart:
    kept = fastest(lines, MAX_LINES)
    traces = [_curve(line, thinned(line.curve.points, MAX_POINTS // len(kept))) for line in kept]
    sizes = sorted({size for trace in traces for size in trace["x"]})
    level = {"x": [sizes[0], sizes[-1]], "y": [1, 1], "mode": "lines", "hoverinfo": "name"}
    traces.append(level | {"name": plain(f"{baseline} (baseline)"), "line": chart.CEILING})
    axis = lines[0].curve.axis
    ratios = [ratio for trace in traces for ratio in trace["y"] if ratio]
    tops = [
        (ratio or 0) + (bar or 0)
        for trace in traces
        if "error_y" in trace
        for ratio, bar in zip(trace["y"], trace["error_y"]["array"], strict=True)
    ]
    layout = {"xaxis": chart.size_axis(axis, sizes), "yaxis": _ratio_axis(ratios, tops)}
    caption = (
        f"A point above 1 is faster than {baseline}. Error bars run from the least to the greatest "
        f"ratio that the intervals of the two times allow.{span_note(kept)}"
    )
    if len(kept) < len(lines):
        caption += f" Shown: the fastest {len(kept)} of {len(lines)} series."
    return Chart("speedup", f"{kernels}: speed-up over {baseline}", caption, traces, layout, 380)


def _ratio_axis(ratios: list[float], tops: list[float]) -> Json:
    """Return a logarithmic axis for ratios that are far apart, and else a linear one from 0.

    It makes room for the `tops` of the error bars, unless that would flatten the curves.
    """
    top = min(max(*ratios, *tops), 2 * max(ratios))
    if max(ratios) > LINEAR_UP_TO * min(ratios):
        return chart.log_axis("speed-up", [*ratios, top])
    return chart.axis("speed-up", range=[0, 1.1 * top], ticksuffix="×")


def _curve(line: Line, points: list[PointRounds]) -> Json:
    """Return the trace of one line. A point without a speed-up leaves a gap."""
    ratios = list(map(speedup_of, points))
    trace = {
        "name": plain(line.name),
        "x": list(map(line.curve.step, points)),
        "y": list(map(short, ratios)),
        "hovertext": [chart.hover(point) if point.measured else "" for point in points],
        "hoverinfo": "text+name",
        **chart.style(line.number),
    }
    if len(points) > MARKERS_UP_TO:
        return trace | {"mode": "lines", "connectgaps": True}
    middles = [ratio or 0 for ratio in ratios]
    ends = [speedup_interval(p) or (ratio, ratio) for p, ratio in zip(points, middles, strict=True)]
    bars = {
        "array": [short(high - ratio) for ratio, (_, high) in zip(middles, ends, strict=True)],
        "arrayminus": [short(ratio - low) for ratio, (low, _) in zip(middles, ends, strict=True)],
        "thickness": 1,
        "width": 3,
    }
    return trace | {"mode": "lines+markers", "error_y": bars}
