"""Draw heat maps of throughput over the shapes of a work-group."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import replace

from runner.analysis.series import PointRounds, group_by
from runner.analysis.summary import Unit, unit_for
from runner.report import chart
from runner.report.chart import Chart, Json, plain, short
from runner.report.data import Line, ReportData
from runner.results.naming import axes, point_title, series
from runner.results.result import Result
from runner.units import figure

MAX_MAPS = 6

Cells = dict[str, PointRounds]  # The cells of one heat map: a point for each `local_size`.

_SHAPE = re.compile(r"[0-9]+(x[0-9]+)*")


def charts(lines: list[Line]) -> Iterator[Chart]:
    """Yield one heat map for each variant and combination of settings.

    A map shows the size at which most work-group shapes were measured, or the largest such size.
    The maps of one kernel share a colour scale, so that equal colours mean equal speeds.
    """
    swept = filter(_sweeps_work_group, lines)
    groups = group_by(swept, lambda line: (line.data, _map_key(line)))
    maps = []
    for (data, _), group in groups.items():
        points = (point for line in group for point in line.curve.points)
        by_shape = group_by(points, lambda point: point.first.shape)
        shape = max(by_shape, key=lambda shape: (_measured(_best(by_shape[shape])), shape))
        cells = _cells(by_shape[shape])
        if len(cells) > 1 and _measured(cells):
            maps.append((data, cells))
    omitted = f" Shown: {MAX_MAPS} of {len(maps)} maps." if len(maps) > MAX_MAPS else ""
    for own in group_by(maps[:MAX_MAPS], lambda pair: _first(pair[1]).kernel).values():
        shown = [point for _, cells in own for point in cells.values()]
        unit = unit_for(shown)
        rates = [rate for point in shown if (rate := short(unit.of(point)))]
        scale = {"zmin": min(rates, default=0), "zmax": max(rates, default=0)}
        shared = " The maps of this kernel share one scale." if len(own) > 1 else ""
        for data, cells in own:
            yield _heat_map(data, cells, unit, scale, shared + omitted)


def _map_key(line: Line) -> Hashable:
    """Return a key that is equal for the lines of one map, which differ only in their tunables."""
    # The work-group is left out, because the map must exist even if the work depends on it.
    first = replace(line.curve.first, local_size="")
    return series(_without_tunables(first)), line.data.problems.of(first)


def _first(cells: Cells) -> Result:
    return next(iter(cells.values())).first


def _sweeps_work_group(line: Line) -> bool:
    """Whether the sweep varies `local_size`, and this line has an explicit one such as 16x8."""
    local_size = axes(line.curve.first)["local_size"]
    return "local_size" in line.data.swept_axes and bool(_SHAPE.fullmatch(local_size))


def _without_tunables(result: Result) -> Result:
    return replace(result, local_size="", params={}, tuned=(), follows={})


def _best(points: list[PointRounds]) -> Cells:
    """Return the fastest point for each work-group shape."""
    return {point.first.local_size: point for point in sorted(points, key=lambda p: p.throughput)}


def _cells(points: list[PointRounds]) -> Cells:
    """Choose the point to show for each work-group shape.

    If some sets of params were tried with every shape, the fastest such set is used for all cells.
    Otherwise each cell shows the best params for its own shape.
    """
    by_params = group_by(points, lambda point: frozenset(point.first.params.items()))
    best = _best(points)
    complete = [cells for cells in map(_best, by_params.values()) if len(cells) == len(best)]
    return max(complete, key=lambda cells: max(p.throughput for p in cells.values()), default=best)


def _measured(cells: Cells) -> int:
    return sum(bool(point.measured) for point in cells.values())


def _heat_map(data: ReportData, cells: Cells, unit: Unit, scale: Json, remarks: str) -> Chart:
    placed = {name.partition("x")[::2]: point for name, point in cells.items()}
    xs = sorted({x for x, _ in placed}, key=int)
    ys = sorted({y for _, y in placed}, key=lambda y: [int(side or 0) for side in y.split("x")])
    grid = [[placed.get((x, y)) for x in xs] for y in ys]

    def label(point: PointRounds | None) -> str:
        if not point or not point.measured:
            return point.status.value if point else ""
        return figure(unit.of(point) or 0) + ("<br>unverified" if point.unverified else "")

    def hover_text(point: PointRounds | None) -> str:
        name = f"{point_title(point.first, data.swept_axes)}: " if point else ""
        return plain(name) + label(point)

    trace = {
        "type": "heatmap",
        "z": [[short(unit.of(point)) if point else None for point in row] for row in grid],
        "text": [[label(point) for point in row] for row in grid],
        "texttemplate": "%{text}",
        "hovertext": [[hover_text(point) for point in row] for row in grid],
        "hoverinfo": "text",
        "colorbar": {"thickness": 10, "outlinewidth": 0, "tickformat": ",.6~r"},
        **scale,
        "xgap": 3,
        "ygap": 3,
    }
    x_axis = chart.axis("local_x", tickvals=list(range(len(xs))), ticktext=xs)
    y_axis = chart.axis("local_y", tickvals=list(range(len(ys))), ticktext=ys, visible=any(ys))
    no_grid = {"showgrid": False, "zeroline": False}
    layout = {"xaxis": x_axis | no_grid, "yaxis": y_axis | no_grid}
    first = _first(cells)
    mixed = any(point.first.params != first.params for point in cells.values())
    shared = _without_tunables(first) if mixed else replace(first, local_size="")
    title = f"{data.prefix}{point_title(shared, data.swept_axes)}: work-group shapes"
    caption = f"{unit.name} of each shape{', with its best params' if mixed else ''}.{remarks}"
    return Chart("work_groups", title, caption, [trace], layout, 130 + 46 * len(ys))
