"""Chart speed against error, for a kernel whose variants or options differ in accuracy."""

import math
from collections import defaultdict
from collections.abc import Iterator

from runner.analysis import summary
from runner.analysis.series import PointRounds
from runner.report import chart
from runner.report.chart import Chart, Json, short
from runner.report.data import Line, by_problem, fastest
from runner.results.naming import size_text

MAX_LINES = 24
# The chart is drawn only if the largest error is over this many times the smallest.
MIN_ERROR_RATIO = 1.1

# Each marker is a line, its point, and that point's relative error.
Markers = list[tuple[Line, PointRounds, float]]


def charts(lines: list[Line]) -> Iterator[Chart]:
    """Yield one chart for each problem, at the size where most series can be compared."""
    for kernel, kernel_lines in by_problem(lines).items():
        by_shape: dict[tuple[int, ...], Markers] = defaultdict(list)
        for line in fastest(kernel_lines, MAX_LINES):
            for point in line.curve.measured:
                error = point.median(lambda result: result.rel_error)
                if error is not None and math.isfinite(error):
                    by_shape[point.first.shape].append((line, point, error))
        # Error grows with size, so only points of one size are compared.
        differing = [shape for shape, markers in by_shape.items() if _differ_in_error(markers)]
        if differing:
            shape = max(differing, key=lambda shape: (len(by_shape[shape]), math.prod(shape)))
            yield _chart(kernel, shape, by_shape[shape])


def _differ_in_error(markers: Markers) -> bool:
    errors = [error for _, _, error in markers]
    return max(errors) > MIN_ERROR_RATIO * min(errors)


def _chart(kernel: str, shape: tuple[int, ...], markers: Markers) -> Chart:
    unit = summary.unit_for(point for _, point, _ in markers)
    errors = [error for _, _, error in markers]
    # A logarithmic axis has no zero, so an error of 0 is drawn at a tenth of the smallest other
    # error.
    exact_at = min(filter(None, errors)) / 10
    traces: list[Json] = []
    for line, point, error in markers:
        marker = chart.style(line.number)["marker"] | {"size": 12}
        traces.append(
            {
                "type": "scatter",
                "mode": "markers+text",
                "name": chart.plain(line.name),
                "x": [short(error or exact_at)],
                "y": [short(unit.of(point))],
                "text": ["" if error else "exact"],
                "textposition": "top center",
                "hovertext": [f"{chart.hover(point)}, error {error:.2g}"],
                "hoverinfo": "text+name",
                "hoverlabel": {"namelength": -1},
                "marker": marker,
            }
        )
    x_axis = chart.log_axis("relative error", [error or exact_at for error in errors])
    y_axis = chart.axis(unit.name, rangemode="tozero")
    layout = {"xaxis": x_axis | {"tickformat": ".0e"}, "yaxis": y_axis}
    caption = (
        f"At n={size_text(shape)}. The error is the norm of the difference from the reference, "
        "over the reference's norm. Up and to the left is better."
    )
    return Chart("accuracy", f"Speed against error: {kernel}", caption, traces, layout)
