"""Chart the roofline: GFLOPS against FLOPs per byte, under the device's measured ceilings."""

from collections import Counter
from collections.abc import Iterator

from runner.analysis.series import PointRounds, group_by, spaced
from runner.report import chart
from runner.report.chart import Chart, Json, plain, short
from runner.report.data import Line, fastest
from runner.results.device import Device
from runner.results.rates import rates
from runner.units import counted, figure

MAX_LINES = 16
MAX_POINTS = 400  # One chart shows at most this many points.


def charts(lines: list[Line]) -> Iterator[Chart]:
    """Yield one chart for each model of device on which a kernel with a FLOP count ran."""
    drawable = (line for line in lines if any(map(_is_drawable, line.curve.points)))
    by_model = group_by(drawable, lambda line: _device(line).model).values()
    labels = Counter(_device(model_lines[0]).label for model_lines in by_model)
    for model_lines in by_model:
        device = _device(model_lines[0])
        name = device.label
        if labels[name] > 1:
            units = counted(device.compute_units, "compute unit")
            name += f", {device.id}, {units}, driver {device.driver}"
        kept = fastest(model_lines, MAX_LINES)
        candidates = [list(filter(_is_drawable, line.curve.points)) for line in kept]
        shown = [spaced(points, MAX_POINTS // len(kept)) for points in candidates]
        traces = [_markers(line, points) for line, points in zip(kept, shown, strict=True)]
        caption = "Kernel time only. Memory limits points left of the ridge, compute the rest."
        count, total = sum(map(len, shown)), sum(len(line.curve.measured) for line in model_lines)
        caption += f" Shown: {count} of {total:,} points." if count < total else ""
        traces += _roofs([point for points in shown for point in points])
        layout = {
            "xaxis": chart.log_axis("FLOPs for each byte", (x for t in traces for x in t["x"])),
            "yaxis": chart.log_axis("GFLOPS", (y for t in traces for y in t["y"])),
        }
        yield Chart("roofline", f"Roofline of {name}", caption, traces, layout)


def _device(line: Line) -> Device:
    return line.data.sweep.device(line.curve.first.device_id)


def _is_drawable(point: PointRounds) -> bool:
    """Whether the point has all the figures that a roofline needs."""
    return any(
        r.flops and r.bytes and r.kernel_s and r.peak_gflops and r.peak_gbps for r in point.measured
    )


def _intensity(point: PointRounds) -> float:
    return point.median(lambda result: (result.flops or 0) / (result.bytes or 1)) or 1


def _markers(line: Line, points: list[PointRounds]) -> Json:
    return {
        "name": plain(line.name),
        "x": [short(_intensity(point)) for point in points],
        "y": [short(point.median(lambda result: rates(result).kernel_gflops)) for point in points],
        "mode": "markers",
        "hovertext": [chart.hover(point) for point in points],
        "hoverinfo": "text+name",
        **chart.style(line.number),
    }


def _roofs(points: list[PointRounds]) -> Iterator[Json]:
    """Yield one roof for each data type: the memory ceiling's slope, then the compute ceiling."""
    results = [result for point in points for result in point.measured]
    gbps = max(result.peak_gbps or 0 for result in results)
    intensities = list(map(_intensity, points))
    for dtype in dict.fromkeys(result.dtype for result in results):
        gflops = max(result.peak_gflops or 0 for result in results if result.dtype == dtype)
        ridge = gflops / gbps
        corners = [min(*intensities, ridge / 2) / 2, ridge, 2 * max(*intensities, 2 * ridge)]
        yield {
            "name": plain(f"{dtype}: {figure(gflops)} GFLOPS, {figure(gbps)} GB/s"),
            "x": [short(corner) for corner in corners],
            "y": [short(min(gflops, corner * gbps)) for corner in corners],
            "mode": "lines",
            "line": chart.CEILING | {"dash": "dash" if dtype == "float" else "dot"},
            "hoverinfo": "name",
        }
