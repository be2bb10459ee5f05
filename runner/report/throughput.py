"""Throughput for each kernel: against size, or as a ranking where there is one size."""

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
MAX_POINTS = 20_000  # in all the curves of a report
MAX_MARKS = 300
MARKERS_UP_TO = 48  # A longer curve is a line within a band.
INTERVALS = "Intervals are the median's 95%, or with several rounds the range of their medians."


def charts(lines: list[Line]) -> Iterator[Chart]:
    kernels = by_kernel(lines)
    for kernel, own in kernels.items():
        if not any(line.pace for line in own):
            continue
        unit = unit_for(point for line in own for point in line.curve.points)
        single = [line for line in own if len(line.curve.points) == 1]
        ranked = single if sum(bool(line.pace) for line in single) > 1 else []
        if len(single) < len(own):
            curved = [line for line in own if len(line.curve.points) > 1] if ranked else own
            yield _against_size(kernel, curved, unit, MAX_POINTS // len(kernels))
        if ranked:
            yield _ranking(kernel, ranked, unit)


def _against_size(kernel: str, lines: list[Line], unit: Unit, room: int) -> Chart:
    kept = fastest(lines, MAX_LINES)
    shown = [thinned(line.curve.points, max(room // len(kept), 8)) for line in kept]
    traces = [t for line, own in zip(kept, shown, strict=True) for t in _curve(line, own, unit)]
    ceilings = list(_ceilings(kept, shown, unit))
    sizes = sorted({point.first.shape[0] for own in shown for point in own})
    measured = [rate for own in shown for point in own if (rate := unit.of(point))]
    roofs = [rate for trace in ceilings for rate in trace["y"]]
    dwarfed = measured and max(roofs, default=0) > 4 * max(measured)
    linear = chart.axis(unit.name, rangemode="tozero")
    layout = {
        "xaxis": _size_axis(sizes),
        "yaxis": chart.log_axis(unit.name, measured + roofs) if dwarfed else linear,
        "yaxis2": {"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
    }
    caption = f"{INTERVALS} The ceiling is the measured roofline at each size."
    if len(kept) < len(lines):
        caption += f" Shown: the fastest {len(kept)} of {len(lines)} series."
    if any(len(own) < len(line.curve.points) for line, own in zip(kept, shown, strict=True)):
        caption += " Long curves keep the fastest and the slowest size of each stretch."
    traces += [*ceilings, *_unmeasured(lines)]
    height_px = max(440, 90 + 20 * (len(kept) + len(ceilings)))
    title = f"{kernel}: throughput against size"
    return Chart("throughput", title, caption, traces, layout, height_px)


def _size_axis(sizes: list[int]) -> Json:
    """Logarithmic where the sizes crowd at the small end, as powers of two do."""
    if sizes[(len(sizes) - 1) // 2] >= 0.3 * (sizes[0] + sizes[-1]) or len(sizes) < 3:
        return chart.axis("size", tickformat=",~f")
    step, ticks = (sizes[-1] / sizes[0]) ** (1 / 11), sizes[:1]
    for size in sizes:
        ticks += [size] * (size >= step * ticks[-1])
    return chart.log_axis("size", sizes) | {"tickvals": ticks, "tickformat": ",d"}


def _bounds(point: PointRounds, unit: Unit) -> tuple[float | None, float | None]:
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
    """A point without figures is a gap."""
    if not line.pace:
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
    # Between many gaps, a line would have no two neighbours to join.
    yield trace | {"mode": "lines", "connectgaps": 10 * len(measured) < 9 * len(points)}


def _ceiling(result: Result, unit: Unit) -> float | None:
    return unit.rate(result, max(least_times_s(result)))


def _ceilings(lines: list[Line], shown: list[list[PointRounds]], unit: Unit) -> Iterator[Json]:
    roofs: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for line, points in zip(lines, shown, strict=True):
        for result in (result for point in points for result in point.measured):
            if ceiling := _ceiling(result, unit):
                device = line.study.mark + line.study.device_name(result)
                roof = roofs[device, result.dtype]
                roof[result.shape[0]] = max(ceiling, roof.get(result.shape[0], 0))
    for (device, dtype), roof in roofs.items():
        sizes = spaced(sorted(roof), MAX_MARKS)
        yield {
            "name": plain(f"ceiling, {device}, {dtype}" if len(roofs) > 1 else "ceiling"),
            "x": sizes,
            "y": [short(roof[size]) for size in sizes],
            "mode": "lines",
            "line": chart.CEILING,
            "hoverinfo": "y+name",
        }


def _unmeasured(lines: list[Line]) -> Iterator[Json]:
    """Marks along the foot of the chart, on an axis of their own: they have no rate."""
    spots = [spot for line in lines for spot in line.spots(line.curve.points)]
    for name, marker, own in (
        ("failed", {"symbol": "x", "color": chart.RED}, [s for s in spots if s.point.failure]),
        (
            "skipped",
            {"symbol": "circle-open", "color": "#8a929e"},
            [s for s in spots if not (s.point.failure or s.point.measured)],
        ),
    ):
        if marks := spaced(own, MAX_MARKS):
            yield {
                "name": f"{name} ({len(own):,})",
                "x": [spot.point.first.shape[0] for spot in marks],
                "y": [0.03] * len(marks),
                "yaxis": "y2",
                "mode": "markers",
                "marker": marker | {"size": 9},
                "hovertext": [plain(f"{spot.name}: {spot.point.status}") for spot in marks],
                "hoverinfo": "text",
            }


def _ranking(kernel: str, lines: list[Line], unit: Unit) -> Chart:
    kept = sorted(fastest(lines, MAX_LINES), key=lambda line: -line.pace)
    points = [line.curve.points[0] for line in kept]
    sizes = {size_text(point.first.shape) for point in points}
    names = [
        (line.name if len(sizes) == 1 else line.spots([point])[0].name)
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
        mark = {"symbol": "line-ns-open", "size": 16, "color": chart.CEILING["color"]}
        ceiling = {"name": "ceiling", "x": roofs, "mode": "markers", "hoverinfo": "x+name"}
        traces.append(ceiling | {"marker": mark, "visible": "legendonly" if far else True})
    cut = f" Shown: the fastest {len(kept)} of {len(lines)}." * (len(kept) < len(lines))
    layout = {"xaxis": chart.axis(unit.name, rangemode="tozero"), "yaxis": chart.row_axis(names)}
    title = f"{kernel}: throughput" + (f" at n={min(sizes)}" if len(sizes) == 1 else "")
    return Chart("ranking", title, INTERVALS + cut, traces, layout, chart.rows_height_px(len(kept)))
