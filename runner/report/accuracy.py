"""Speed against error, for a kernel whose variants or build options trade one for the other."""

import math
from collections import defaultdict
from collections.abc import Iterator

from runner.analysis import summary
from runner.analysis.series import PointRounds
from runner.report import chart
from runner.report.chart import Chart, Json, short
from runner.report.data import Line, by_kernel, fastest
from runner.results.naming import size_text

MAX_LINES = 24
DIFFERENT = 1.1  # the ratio of two errors that is worth a chart

Marks = list[tuple[Line, PointRounds, float]]  # each with its relative error


def charts(lines: list[Line]) -> Iterator[Chart]:
    for kernel, own in by_kernel(lines).items():
        by_shape: dict[tuple[int, ...], Marks] = defaultdict(list)
        for line in fastest(own, MAX_LINES):
            for point in line.curve.measured:
                error = point.median(lambda result: result.rel_error)
                if error is not None and math.isfinite(error):
                    by_shape[point.first.shape].append((line, point, error))
        # Error grows with size, so only points of one size are compared.
        differing = [shape for shape, marks in by_shape.items() if _differ_in_error(marks)]
        if differing:
            shape = max(differing, key=lambda shape: (len(by_shape[shape]), math.prod(shape)))
            yield _chart(kernel, shape, by_shape[shape])


def _differ_in_error(marks: Marks) -> bool:
    errors = [error for _, _, error in marks]
    return max(errors) > DIFFERENT * min(errors)


def _chart(kernel: str, shape: tuple[int, ...], marks: Marks) -> Chart:
    unit = summary.unit_for(point for _, point, _ in marks)
    errors = [error for _, _, error in marks]
    # A logarithmic axis has no zero, so an exact output is drawn a decade left of the others.
    exact_at = min(filter(None, errors)) / 10
    traces: list[Json] = []
    for line, point, error in marks:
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
    layout = {
        "xaxis": chart.log_axis("relative error", [error or exact_at for error in errors])
        | {"exponentformat": "e"},
        "yaxis": chart.axis(unit.name, rangemode="tozero"),
    }
    caption = (
        f"At n={size_text(shape)}. The error is the norm of the difference from the reference, "
        "over the reference's norm. Up and to the left is better."
    )
    return Chart("accuracy", f"Speed against error: {kernel}", caption, traces, layout)
