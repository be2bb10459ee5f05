"""Chart throughput: as curves over size, or as ranked bars for a single size.

The kernels that solve one problem share a chart, with their baseline.
"""

import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterator

from runner.analysis.baseline import speedup_of
from runner.analysis.series import PointRounds, group_by, spaced, thinned
from runner.analysis.summary import Unit, unit_for
from runner.palette import COLOURS, colour
from runner.report import chart
from runner.report.chart import Chart, Json, plain, short
from runner.report.data import LEADERS_NOTE, Line, by_problem, fastest, span_note
from runner.results.naming import curve_step, size_text
from runner.results.rates import least_times_s
from runner.results.result import Result
from runner.units import figure, seconds

MAX_LINES = 24
MAX_POINTS = 20_000  # All curves of a report together show at most this many points.
# A curve with more points has no markers, and its intervals are drawn as a shaded band.
MARKERS_UP_TO = 48
INTERVALS = "Error bars are the median's 95% interval, or the range of the rounds' medians."
BASELINE = " The baseline is the median and the range of its timings beside all these series."


def charts(lines: list[Line]) -> Iterator[Chart]:
    families = by_problem(lines)
    for name, family in families.items():
        if not any(line.throughput for line in family):
            continue
        unit = unit_for(point for line in family for point in line.curve.points)
        single = [line for line in family if len(line.curve.points) == 1]
        measured = [line.curve.measured[0].measured[0] for line in single if line.throughput]
        has_bars = len(measured) > 1 or any(map(_is_beside_numpy, measured))
        ranked = single if has_bars else []
        curves = [line for line in family if len(line.curve.points) > 1]
        for axis, drawn in group_by(curves, lambda line: line.curve.axis).items():
            # A series with one size is drawn among the curves, unless it is in the ranking.
            drawn += [] if ranked else [line for line in single if line.curve.axis == axis]
            yield _against_size(name, drawn, unit, MAX_POINTS // len(families))
        if ranked:
            yield _ranking(name, ranked, unit)


def _against_size(kernels: str, lines: list[Line], unit: Unit, max_points: int) -> Chart:
    """Draw curves along one axis. The y axis is logarithmic if all are far below the ceiling."""
    kept = fastest(lines, MAX_LINES)
    shown = [thinned(line.curve.points, max(max_points // len(kept), 8)) for line in kept]
    traces = [t for line, part in zip(kept, shown, strict=True) for t in _curve(line, part, unit)]
    ceilings = list(_ceilings(kept, shown, unit))
    baselines = list(_baseline_curves(kept, unit))
    sizes = sorted({curve_step(point.first) for points in shown for point in points})
    measured = [rate for points in shown for point in points if (rate := unit.of(point))]
    roofs = [rate for trace in ceilings + baselines for rate in trace["y"] if rate]
    far_below_ceiling = measured and max(roofs, default=0) > 4 * max(measured)
    linear = chart.axis(unit.name, rangemode="tozero")
    layout = {
        "xaxis": chart.size_axis(lines[0].curve.axis, sizes),
        "yaxis": chart.log_axis(unit.name, measured + roofs) if far_below_ceiling else linear,
        "yaxis2": chart.BOTTOM_AXIS,
    }
    caption = INTERVALS + (
        " The ceiling is the measured roofline at each size." if ceilings else ""
    )
    caption += (BASELINE if baselines else "") + span_note(kept)
    if len(kept) < len(lines):
        caption += f" Shown: the fastest {len(kept)} of {len(lines)} series."
    if any(len(points) < len(line.curve.points) for line, points in zip(kept, shown, strict=True)):
        caption += " Long curves keep the fastest and the slowest size of each segment."
    traces += [*baselines, *ceilings, *_unmeasured(lines)]
    title = f"{kernels}: throughput against {lines[0].curve.axis}"
    return Chart("throughput", title, caption, traces, layout)


def _bounds(point: PointRounds, unit: Unit) -> tuple[float | None, float | None]:
    """Return the low and the high end of the point's interval, as throughput."""
    if not point.measured:
        return None, None
    low_s, high_s = point.interval_s() or (point.time_s, point.time_s)
    return short(unit.rate(point.measured[0], high_s)), short(unit.rate(point.measured[0], low_s))


def _error_bars(points: list[PointRounds], unit: Unit) -> Json:
    spans = [(unit.of(point) or 0, *_bounds(point, unit)) for point in points]
    return {
        "array": [short(max((high or 0) - rate, 0)) for rate, _, high in spans],
        "arrayminus": [short(max(rate - (low or 0), 0)) for rate, low, _ in spans],
        "thickness": 1,
        "width": 3,
    }


def _curve(line: Line, points: list[PointRounds], unit: Unit) -> Iterator[Json]:
    """Yield the traces that draw one line. A point that was not measured leaves a gap."""
    if not line.throughput:
        return
    trace = {
        "name": plain(line.name),
        "legendgroup": str(line.number),
        "x": [line.curve.step(point) for point in points],
        "y": [short(unit.of(point)) for point in points],
        "hovertext": [chart.hover(point) if point.measured else "" for point in points],
        "hoverinfo": "text+name",
        **chart.style(line.number),
    }
    measured = [point for point in points if point.measured]
    if len(points) <= MARKERS_UP_TO:
        yield trace | {"mode": "lines+markers", "error_y": _error_bars(points, unit)}
        return
    sizes, bounds = list(map(line.curve.step, measured)), [_bounds(p, unit) for p in measured]
    yield {
        "x": sizes + sizes[::-1],
        "y": [low for low, _ in bounds] + [high for _, high in reversed(bounds)],
        "mode": "none",
        "fill": "toself",
        "fillcolor": colour(line.number) + "33",
        "legendgroup": str(line.number),
        "showlegend": False,
        "hoverinfo": "skip",
    }
    trace["line"] = chart.style(line.number)["line"] | {"width": 1}
    # A line needs two neighbouring points. If over a tenth of the points are missing, it is drawn
    # across the gaps, or little of it would be visible.
    yield trace | {"mode": "lines", "connectgaps": 10 * len(measured) < 9 * len(points)}


def _ceiling(result: Result, unit: Unit) -> float | None:
    """Return the highest throughput that the roofline allows for this result."""
    return unit.rate(result, max(least_times_s(result)))


def _ceilings(lines: list[Line], shown: list[list[PointRounds]], unit: Unit) -> Iterator[Json]:
    """Yield one ceiling line for each device and data type."""
    roofs: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for line, points in zip(lines, shown, strict=True):
        for result in (result for point in points for result in point.measured):
            if ceiling := _ceiling(result, unit):
                device = line.data.prefix + line.data.device_name(result)
                roof = roofs[device, result.dtype]
                roof[curve_step(result)] = max(ceiling, roof.get(curve_step(result), 0))
    for (device, dtype), roof in roofs.items():
        sizes = spaced(sorted(roof), chart.MAX_MARKERS)
        yield {
            "name": plain(f"ceiling, {device}, {dtype}" if len(roofs) > 1 else "ceiling"),
            "x": sizes,
            "y": [short(roof[size]) for size in sizes],
            "mode": "lines",
            "line": chart.CEILING,
            "hoverinfo": "y+name",
        }


def _unmeasured(lines: list[Line]) -> Iterator[Json]:
    """Yield markers for the failed and the skipped points, along the bottom of the chart."""
    plot_points = [line.plot_point(point) for line in lines for point in line.curve.points]
    failed = [entry for entry in plot_points if entry.point.failure]
    skipped = [entry for entry in plot_points if not (entry.point.failure or entry.point.measured)]
    for name, group, marker in (
        ("failed", failed, chart.FAILED),
        ("skipped", skipped, {"symbol": "circle-open", "color": chart.GREY}),
    ):
        if shown := spaced(group, chart.MAX_MARKERS):
            marks = [
                (curve_step(e.point.first), plain(f"{e.name}: {e.point.status}")) for e in shown
            ]
            yield chart.bottom_marks(f"{name} ({len(group):,})", marks, marker)


def _is_beside_numpy(result: Result) -> bool:
    """Whether the result has NumPy's time. A baseline variant is drawn as any other series."""
    return bool(result.baseline_s) and not result.speedup


def _has_numpy(line: Line) -> bool:
    return any(_is_beside_numpy(point.measured[0]) for point in line.curve.measured)


def _baseline_rate(point: PointRounds, unit: Unit) -> float | None:
    return point.median(lambda result: unit.rate(result, result.baseline_s))


def _baselines(lines: list[Line]) -> list[tuple[str, list[PointRounds]]]:
    """Return the name and the points of each baseline that `baseline=numpy` timed.

    Lines that compute the same answer have the same baseline, which is drawn once. It was timed
    beside each of them, so one of its points holds the results of all those lines at that size.
    """
    timed = [line for line in lines if _has_numpy(line)]

    def key(line: Line) -> Hashable:
        return line.data, line.answer, line.curve.first.dtype, line.curve.shapes

    groups = list(group_by(timed, key).values())
    found = []
    for group in groups:
        results = (r for line in group for p in line.curve.points for r in p.measured)
        by_size = group_by((r for r in results if r.baseline_s), lambda r: size_text(r.shape))
        points = map(PointRounds.of, by_size.values())
        data = group[0].data
        name = f"{data.prefix}NumPy (baseline)"
        if sum(other[0].data is data for other in groups) > 1:
            name += f" for {group[0].curve.title(data.swept_axes)}"
        found.append((name, sorted(points, key=lambda p: curve_step(p.first))))
    return found


def _baseline_range(points: list[PointRounds], unit: Unit) -> Json:
    """Return error bars from the baseline's slowest timing to its fastest."""
    rates = [[unit.rate(r, r.baseline_s) or 0 for r in point.measured] for point in points]
    return {
        "array": [short(max(each) - statistics.median(each)) for each in rates],
        "arrayminus": [short(statistics.median(each) - min(each)) for each in rates],
        "thickness": 1,
        "width": 3,
    }


def _baseline_hover(name: str, point: PointRounds, unit: Unit) -> str:
    time = seconds(point.median(lambda result: result.baseline_s) or 0)
    rate = f"{figure(_baseline_rate(point, unit) or 0)} {unit.name}"
    return f"{plain(name)}<br>n={size_text(point.first.shape)}, {time}, {rate}"


def _baseline_curves(lines: list[Line], unit: Unit) -> Iterator[Json]:
    for number, (name, all_points) in enumerate(_baselines(lines)):
        points = spaced(all_points, chart.MAX_MARKERS)
        yield {
            "name": plain(name),
            "x": [curve_step(point.first) for point in points],
            "y": [short(_baseline_rate(point, unit)) for point in points],
            "mode": "lines+markers" if len(points) <= MARKERS_UP_TO else "lines",
            "error_y": _baseline_range(points, unit) | {"visible": len(points) <= MARKERS_UP_TO},
            "line": {"color": chart.GREY, "dash": "dot", "width": 2},
            "marker": chart.style(number * len(COLOURS))["marker"] | {"color": chart.GREY},
            "hovertext": [_baseline_hover(name, point, unit) for point in points],
            "hoverinfo": "text",
        }


def _baseline_bars(baselines: list[tuple[str, PointRounds]], unit: Unit, first_row: int) -> Json:
    return {
        "type": "bar",
        "orientation": "h",
        "x": [short(_baseline_rate(point, unit)) for _, point in baselines],
        "y0": first_row,
        "error_x": _baseline_range([point for _, point in baselines], unit),
        "marker": {"color": chart.GREY},
        "hovertext": [_baseline_hover(name, point, unit) for name, point in baselines],
        "hoverinfo": "text",
        "showlegend": False,
    }


def _ranking(kernels: str, lines: list[Line], unit: Unit) -> Chart:
    """Draw one bar for each series that has only one size, fastest first."""
    kept = sorted(fastest(lines, MAX_LINES), key=lambda line: -line.throughput)
    points = [line.curve.points[0] for line in kept]
    sizes = {size_text(point.first.shape) for point in points}
    names = [
        (line.name if len(sizes) == 1 else line.plot_point(point).name)
        + ("" if point.measured else f": {point.status}")
        for line, point in zip(kept, points, strict=True)
    ]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [short(unit.of(point)) for point in points],
        "marker": {"color": colour(0)},
        "error_x": _error_bars(points, unit),
        "hovertext": [
            f"{plain(line.name)}<br>{chart.hover(point)}" if point.measured else ""
            for line, point in zip(kept, points, strict=True)
        ],
        "hoverinfo": "text",
        "showlegend": False,
    }
    if any(line.data.baseline for line in kept):
        # A label starts at the axis, because the error bar is at the other end.
        labels = [f" {figure(ratio)}×" if ratio else "" for ratio in map(speedup_of, points)]
        bars |= {"text": labels, "textposition": "auto", "insidetextanchor": "start"}
    traces = [bars]
    if baselines := [(name, p) for name, own in _baselines(kept) for p in own]:
        traces.append(_baseline_bars(baselines, unit, first_row=len(names)))
        for name, point in baselines:
            names.append(name if len(sizes) == 1 else f"{name} n={size_text(point.first.shape)}")
    roofs = [short(_ceiling(p.measured[0], unit)) if p.measured else None for p in points]
    if any(roofs):
        far = max(filter(None, roofs)) > 4 * (unit.of(points[0]) or 0)
        symbol = {"symbol": "line-ns-open", "size": 16, "color": chart.CEILING["color"]}
        ceiling = {"name": "ceiling", "x": roofs, "mode": "markers", "hoverinfo": "x+name"}
        traces.append(ceiling | {"marker": symbol, "visible": "legendonly" if far else True})
    omitted = f" Shown: the fastest {len(kept)} of {len(lines)}." if len(kept) < len(lines) else ""
    if any(line.data.tuning for line in kept):
        omitted += LEADERS_NOTE
    layout = {
        "barmode": "overlay",
        "xaxis": chart.axis(unit.name, rangemode="tozero"),
        "yaxis": chart.row_axis(names),
    }
    title = f"{kernels}: throughput" + (f" at n={min(sizes)}" if len(sizes) == 1 else "")
    caption = INTERVALS + (BASELINE if baselines else "") + span_note(kept) + omitted
    height_px = chart.rows_height_px(len(names))
    return Chart("ranking", title, caption, traces, layout, height_px)
