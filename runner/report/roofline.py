"""The roofline: each point's rate against its FLOPs for a byte, under the measured ceilings."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from runner.analysis.series import PointRounds, spaced
from runner.report import chart
from runner.report.chart import Chart, Json, plain, short
from runner.report.data import Line, fastest
from runner.results.device import Device
from runner.results.rates import rates
from runner.units import counted, figure

MAX_LINES = 16
MAX_POINTS = 400  # in one chart


def charts(lines: list[Line]) -> Iterator[Chart]:
    """One for each model of device, if a kernel on it counts its FLOPs."""
    devices, models = defaultdict(list), dict[str, Device]()
    for line in lines:
        if any(map(_has_place, line.curve.points)):
            found = line.study.sweep.device(line.curve.first.device_id)
            models.setdefault(found.model, found)
            devices[found.model].append(line)
    labels = Counter(found.label for found in models.values())
    for model, own in devices.items():
        found = models[model]
        details = f", {found.id}, {counted(found.compute_units, 'compute unit')}"
        details += f", driver {found.driver}"
        device = found.label + details * (labels[found.label] > 1)
        kept = fastest(own, MAX_LINES)
        placed = [list(filter(_has_place, line.curve.points)) for line in kept]
        shown = [spaced(points, MAX_POINTS // len(kept)) for points in placed]
        traces = [_marks(line, points) for line, points in zip(kept, shown, strict=True)]
        caption = "The kernel's time alone. Left of the ridge memory is the limit; right, compute."
        count, total = sum(map(len, shown)), sum(len(line.curve.measured) for line in own)
        caption += f" Shown: {count} of {total:,} points." * (count < total)
        traces += _roofs([point for points in shown for point in points])
        layout = {
            "xaxis": chart.log_axis("FLOPs for each byte", (x for t in traces for x in t["x"])),
            "yaxis": chart.log_axis("GFLOPS", (y for t in traces for y in t["y"])),
        }
        yield Chart("roofline", f"Roofline of {device}", caption, traces, layout)


def _has_place(point: PointRounds) -> bool:
    return any(
        r.flops and r.bytes and r.kernel_s and r.peak_gflops and r.peak_gbps for r in point.measured
    )


def _intensity(point: PointRounds) -> float:
    return point.median(lambda result: (result.flops or 0) / (result.bytes or 1)) or 1


def _marks(line: Line, points: list[PointRounds]) -> Json:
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
