"""Chart each kernel's throughput: as curves over size, or as ranked bars for a single size."""

from collections import defaultdict
from collections.abc import Iterator

from runner.analysis.series import PointRounds, spaced, thinned
from runner.analysis.summary import Unit, unit_for
from runner.palette import colour
from runner.report import chart
from runner.report.chart import Chart, Json, plain, short
from runner.report.data import Line, by_kernel, fastest
from runner.results.naming import size_text
from runner.results.rates import least_times_s
from runner.results.result import Result

MAX_LINES = 24
MAX_POINTS = 20_000  # All curves of a report together show at most this many points.
MAX_MARKERS = 300
# A curve with more points has no markers, and its intervals are drawn as a shaded band.
MARKERS_UP_TO = 48
INTERVALS = "Error bars are the median's 95% interval, or the range of the rounds' medians."


def charts(lines: list[Line]) -> Iterator[Chart]:
    kernels = by_kernel(lines)
    for kernel, kernel_lines in kernels.items():
        if not any(line.throughput for line in kernel_lines):
            continue
        unit = unit_for(point for line in kernel_lines for point in line.curve.points)
        single = [line for line in kernel_lines if len(line.curve.points) == 1]
        ranked = single if sum(bool(line.throughput) for line in single) > 1 else []
        if curves := [line for line in kernel_lines if len(line.curve.points) > 1]:
            # A series with one size is drawn among the curves, unless it is in the ranking.
            drawn = curves if ranked else kernel_lines
            yield _against_size(kernel, drawn, unit, MAX_POINTS // len(kernels))
        if ranked:
            yield _ranking(kernel, ranked, unit)


def _against_size(kernel: str, lines: list[Line], unit: Unit, max_points: int) -> Chart:
    """Draw the curves of one kernel. The y axis is logarithmic if all are far below the ceiling."""
    kept = fastest(lines, MAX_LINES)
    shown = [thinned(line.curve.points, max(max_points // len(kept), 8)) for line in kept]
    traces = [t for line, part in zip(kept, shown, strict=True) for t in _curve(line, part, unit)]
    ceilings = list(_ceilings(kept, shown, unit))
    sizes = sorted({point.first.shape[0] for points in shown for point in points})
    measured = [rate for points in shown for point in points if (rate := unit.of(point))]
    roofs = [rate for trace in ceilings for rate in trace["y"]]
    far_below_ceiling = measured and max(roofs, default=0) > 4 * max(measured)
    linear = chart.axis(unit.name, rangemode="tozero")
    layout = {
        "xaxis": _size_axis(sizes),
        "yaxis": chart.log_axis(unit.name, measured + roofs) if far_below_ceiling else linear,
        "yaxis2": {"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
    }
    caption = f"{INTERVALS} The ceiling is the measured roofline at each size."
    if len(kept) < len(lines):
        caption += f" Shown: the fastest {len(kept)} of {len(lines)} series."
    if any(len(points) < len(line.curve.points) for line, points in zip(kept, shown, strict=True)):
        caption += " Long curves keep the fastest and the slowest size of each segment."
    traces += [*ceilings, *_unmeasured(lines)]
    height_px = max(440, 90 + 20 * (len(kept) + len(ceilings)))
    title = f"{kernel}: throughput against size"
    return Chart("throughput", title, caption, traces, layout, height_px)


def _size_axis(sizes: list[int]) -> Json:
    """Return the x axis, which is logarithmic if most sizes are small, as powers of two are."""
    if sizes[(len(sizes) - 1) // 2] >= 0.3 * (sizes[0] + sizes[-1]) or len(sizes) < 3:
        return chart.axis("size", tickformat=",~f")
    step, ticks = (sizes[-1] / sizes[0]) ** (1 / 11), sizes[:1]
    for size in sizes:
        if size >= step * ticks[-1]:
            ticks.append(size)
    return chart.log_axis("size", sizes) | {"tickvals": ticks, "tickformat": ",d"}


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
        "x": [point.first.shape[0] for point in points],
        "y": [short(unit.of(point)) for point in points],
        "hovertext": [chart.hover(point) if point.measured else "" for point in points],
        "hoverinfo": "text+name",
        **chart.style(line.number),
    }
    measured = [point for point in points if point.measured]
    if len(points) <= MARKERS_UP_TO:
        yield trace | {"mode": "lines+markers", "error_y": _error_bars(points, unit)}
        return
    sizes, bounds = [p.first.shape[0] for p in measured], [_bounds(p, unit) for p in measured]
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
                roof[result.shape[0]] = max(ceiling, roof.get(result.shape[0], 0))
    for (device, dtype), roof in roofs.items():
        sizes = spaced(sorted(roof), MAX_MARKERS)
        yield {
            "name": plain(f"ceiling, {device}, {dtype}" if len(roofs) > 1 else "ceiling"),
            "x": sizes,
            "y": [short(roof[size]) for size in sizes],
            "mode": "lines",
            "line": chart.CEILING,
            "hoverinfo": "y+name",
        }


def _unmeasured(lines: list[Line]) -> Iterator[Json]:
    """Yield markers for the failed and the skipped points, along the bottom of the chart.

    These points have no throughput, so they are placed on a second, hidden y axis.
    """
    plot_points = [line.plot_point(point) for line in lines for point in line.curve.points]
    failed = [entry for entry in plot_points if entry.point.failure]
    skipped = [entry for entry in plot_points if not (entry.point.failure or entry.point.measured)]
    for name, group, marker in (
        ("failed", failed, {"symbol": "x", "color": chart.RED}),
        ("skipped", skipped, {"symbol": "circle-open", "color": "#8a929e"}),
    ):
        if shown := spaced(group, MAX_MARKERS):
            yield {
                "name": f"{name} ({len(group):,})",
                "x": [entry.point.first.shape[0] for entry in shown],
                "y": [0.03] * len(shown),
                "yaxis": "y2",
                "mode": "markers",
                "marker": marker | {"size": 9},
                "hovertext": [plain(f"{entry.name}: {entry.point.status}") for entry in shown],
                "hoverinfo": "text",
            }


def _ranking(kernel: str, lines: list[Line], unit: Unit) -> Chart:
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
        "hovertext": [chart.hover(point) if point.measured else "" for point in points],
        "hoverinfo": "text",
        "showlegend": False,
    }
    traces = [bars]
    roofs = [short(_ceiling(p.measured[0], unit)) if p.measured else None for p in points]
    if any(roofs):
        far = max(filter(None, roofs)) > 4 * (unit.of(points[0]) or 0)
        symbol = {"symbol": "line-ns-open", "size": 16, "color": chart.CEILING["color"]}
        ceiling = {"name": "ceiling", "x": roofs, "mode": "markers", "hoverinfo": "x+name"}
        traces.append(ceiling | {"marker": symbol, "visible": "legendonly" if far else True})
    omitted = f" Shown: the fastest {len(kept)} of {len(lines)}." if len(kept) < len(lines) else ""
    layout = {"xaxis": chart.axis(unit.name, rangemode="tozero"), "yaxis": chart.row_axis(names)}
    title = f"{kernel}: throughput" + (f" at n={min(sizes)}" if len(sizes) == 1 else "")
    height_px = chart.rows_height_px(len(kept))
    return Chart("ranking", title, INTERVALS + omitted, traces, layout, height_px)
