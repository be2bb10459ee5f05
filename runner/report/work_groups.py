"""Heat maps of throughput over the shapes of a work-group."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from runner.analysis.series import PointRounds
from runner.analysis.summary import unit_for
from runner.report import chart
from runner.report.chart import Chart, plain, short
from runner.report.data import Line, ReportData
from runner.results.naming import axes, point_title, series
from runner.results.result import Result
from runner.units import figure

MAX_MAPS = 6

Cells = dict[str, PointRounds]  # by local_size

_SHAPE = re.compile(r"[0-9]+(x[0-9]+)*")


def charts(lines: list[Line]) -> Iterator[Chart]:
    """One for each variant and setting, at the size that has most shapes, and then the largest."""
    groups: dict[tuple[ReportData, object], dict[tuple[int, ...], list[PointRounds]]] = defaultdict(
        dict
    )
    for line in lines:
        first = line.curve.first
        if "local_size" in line.study.swept_axes and _SHAPE.fullmatch(axes(first)["local_size"]):
            by_shape = groups[line.study, series(_without_tunables(first))]
            for point in line.curve.points:
                by_shape.setdefault(point.first.shape, []).append(point)
    maps = []
    for (study, _), by_shape in groups.items():
        shape = max(by_shape, key=lambda shape: (_measured(_best(by_shape[shape])), shape))
        cells = _cells(by_shape[shape])
        maps += [(study, cells)] if len(cells) > 1 and _measured(cells) else []
    cut = f" Shown: {MAX_MAPS} of {len(maps)} maps." * (len(maps) > MAX_MAPS)
    for study, cells in maps[:MAX_MAPS]:
        yield _heat_map(study, cells, cut)


def _without_tunables(result: Result) -> Result:
    return replace(result, local_size="", params={}, tuned=())


def _best(points: list[PointRounds]) -> Cells:
    return {point.first.local_size: point for point in sorted(points, key=lambda p: p.pace)}


def _cells(points: list[PointRounds]) -> Cells:
    """With the same params throughout, if some were tried with every shape."""
    alike = defaultdict(list)
    for point in points:
        alike[frozenset(point.first.params.items())].append(point)
    best = _best(points)
    whole = [cells for cells in map(_best, alike.values()) if len(cells) == len(best)]
    return max(whole, key=lambda cells: max(point.pace for point in cells.values()), default=best)


def _measured(cells: Cells) -> int:
    return sum(bool(point.measured) for point in cells.values())


def _heat_map(study: ReportData, cells: Cells, cut: str) -> Chart:
    unit = unit_for(cells.values())
    placed = {name.partition("x")[::2]: point for name, point in cells.items()}
    xs = sorted({x for x, _ in placed}, key=int)
    ys = sorted({y for _, y in placed}, key=lambda y: [int(side or 0) for side in y.split("x")])
    grid = [[placed.get((x, y)) for x in xs] for y in ys]

    def label(point: PointRounds | None) -> str:
        if not point or not point.measured:
            return point.status.value if point else ""
        return figure(unit.of(point) or 0) + "<br>unverified" * point.unverified

    def described(point: PointRounds | None) -> str:
        return (
            plain(f"{point_title(point.first, study.swept_axes)}: ") + label(point) if point else ""
        )

    trace = {
        "type": "heatmap",
        "z": [[short(unit.of(point)) if point else None for point in row] for row in grid],
        "text": [[label(point) for point in row] for row in grid],
        "texttemplate": "%{text}",
        "hovertext": [[described(point) for point in row] for row in grid],
        "hoverinfo": "text",
        "colorscale": [[0, "#e8effd"], [1, "#1746b0"]],
        "showscale": False,  # Each cell has its figure.
        "xgap": 3,
        "ygap": 3,
    }
    bare = {"showgrid": False, "zeroline": False}
    layout = {
        "xaxis": chart.axis("local_x", tickvals=list(range(len(xs))), ticktext=xs) | bare,
        "yaxis": chart.axis("local_y", tickvals=list(range(len(ys))), ticktext=ys, visible=any(ys))
        | bare,
    }
    first = next(iter(cells.values())).first
    mixed = any(point.first.params != first.params for point in cells.values())
    shared = _without_tunables(first) if mixed else replace(first, local_size="")
    title = f"{study.mark}{point_title(shared, study.swept_axes)}: work-group shapes"
    caption = f"{unit.name} of each shape{', with its best params' * mixed}.{cut}"
    return Chart("work_groups", title, caption, [trace], layout, 130 + 46 * len(ys))
