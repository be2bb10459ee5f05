"""Print a sweep's results as a table: all of a short sweep, or a selection from a long one."""

import math
from collections.abc import Callable

from runner.analysis.series import group_by, spaced
from runner.analysis.spans import SPAN_NOTE, is_by_span
from runner.cli.display.terminal import Terminal
from runner.results.naming import (
    axes,
    axis_label,
    curve_axis,
    dim_values,
    fixed_dims,
    series,
    size_text,
    varying_axes,
    with_actual_values,
)
from runner.results.point import Timing
from runner.results.rates import gflops_per_w, rates
from runner.results.result import Result, Status
from runner.units import extent, figure, seconds

MAX_ROWS = 60
SELECTED_ROWS = 12

Cell = Callable[[Result], str]


def _shown(value: float | None, form: Callable[[float], str] = figure) -> str:
    return "" if value is None else form(value)


def _spread(result: Result) -> str:
    """Format half the width of the median's interval, as a percentage of the median."""
    if not (result.time_ci_low_s and result.time_ci_high_s and result.time_s):
        return ""
    return f"{(result.time_ci_high_s - result.time_ci_low_s) / 2 / result.time_s:.1%}"


def _note(result: Result) -> str:
    if result.status is not Status.OK:
        return result.status
    marks = [] if result.verified else ["unverified"]
    return ", ".join([*marks, "shared_device"] if result.is_loaded else marks)


def _joules(energy_j: float) -> str:
    return seconds(energy_j).removesuffix("s") + "J"  # Joules take the same prefixes as seconds.


def _size(result: Result) -> str:
    """Format the size. Along a dim, a cube is written in full, like the rows around it."""
    return extent(result.shape) if result.along else size_text(result.shape)


def _speedup(result: Result) -> str:
    if result.is_baseline:
        return "baseline"
    return _shown(rates(result).speedup, lambda ratio: f"{figure(ratio)}×")


def _speedup_interval(result: Result) -> str:
    if (speedup := result.speedup) and speedup.low and speedup.high:
        return f"{figure(speedup.low)} to {figure(speedup.high)}"
    return ""


_SPEEDUP = "vs NumPy"  # With `baseline=VARIANT`, the header names that variant.
# A row that is compared by its span has that as its `time_s`, so its rates follow the span.
_FIGURES: dict[str, Cell] = {
    "time": lambda r: _shown(r.kernel_s if is_by_span(r) else r.time_s, seconds),
    "span": lambda r: _shown(r.span_s, seconds) if is_by_span(r) else "",
    "±": _spread,
    "GFLOPS": lambda r: _shown(rates(r).gflops),
    "GB/s": lambda r: _shown(rates(r).gbps),
    "Gitems/s": lambda r: _shown(rates(r).items_per_s, lambda rate: figure(rate / 1e9)),
    "roofline": lambda r: _shown(rates(r).pct_roofline, lambda percent: f"{percent:.0f}%"),
    "energy": lambda r: _shown(r.energy_j, _joules),
    "GFLOPS/W": lambda r: _shown(gflops_per_w(r)),
    "upload": lambda r: _shown(r.h2d_s, seconds),
    "launch": lambda r: _shown(r.kernel_s, seconds) if r.timing is not Timing.KERNEL else "",
    "download": lambda r: _shown(r.d2h_s, seconds),
    _SPEEDUP: _speedup,
    "interval": _speedup_interval,
    "status": _note,
}
# If the table is too wide for the terminal, these columns are dropped in this order.
_OPTIONAL = ("GB/s", "download", "upload", "roofline", "launch", "interval")


def show_results(terminal: Terminal, results: list[Result]) -> None:
    """Print the table. Pass the results through `as_compared` first."""
    following = (name for result in results for name in result.follows)
    names = dict.fromkeys([*varying_axes(results), *following])
    results = _without_skipped_variants(results)
    curves = group_by(results, lambda result: (series(result), fixed_dims(result)))
    for curve in curves.values():
        curve.sort(key=lambda r: (math.prod(r.shape), r.shape, r.round))
    rows, caption = _selection(list(curves.values()), len(results))
    columns: dict[str, Cell] = {_header(name): _axis(name) for name in names}
    left = [*columns, "status"]
    columns["size"] = _size
    columns |= {axis: _dim(axis) for axis in map(curve_axis, rows) if axis != "size"}
    if any(result.round for result in rows):
        columns["round"] = lambda r: str(r.round)
    cells = {name: [cell(row) for row in rows] for name, cell in (columns | _FIGURES).items()}
    cells = {name: column for name, column in cells.items() if any(column)}
    for name in _OPTIONAL if "GFLOPS" in cells else _OPTIONAL[1:]:
        width = sum(2 + max(map(len, [name, *column])) for name, column in cells.items())
        if width > terminal.console.width:
            cells.pop(name, None)
    baseline = next((result.variant for result in results if result.is_baseline), "NumPy")
    header = [f"vs {baseline}" if name == _SPEEDUP else name for name in cells]
    terminal.table(header, zip(*cells.values(), strict=True), left=left)
    if caption:
        terminal.say(caption, "dim")
    if "span" in cells:
        terminal.say(SPAN_NOTE, "dim")


def _without_skipped_variants(results: list[Result]) -> list[Result]:
    """Leave out each variant of which every point was skipped. One line below gives the reason."""
    tried = {(r.kernel, r.variant) for r in results if r.status is not Status.SKIPPED}
    return [result for result in results if (result.kernel, result.variant) in tried]


def _header(axis: str) -> str:
    """Return an axis's column header. A param named like a fixed column gets `params.` in front."""
    return f"params.{axis}" if axis in _FIGURES else axis_label(axis)


def _axis(name: str) -> Cell:
    def cell(result: Result) -> str:
        if name == "local_size" and result.is_call:
            return ""
        return axes(with_actual_values(result) if name in result.follows else result).get(name, "")

    return cell


def _dim(key: str) -> Cell:
    return lambda result: str(dim_values(result).get(key, ""))


def _selection(curves: list[list[Result]], count: int) -> tuple[list[Result], str]:
    """Choose the rows to print, and a caption if some results are left out."""
    if count <= MAX_ROWS:
        return [result for curve in curves for result in curve], ""
    measured = [kept for curve in curves if (kept := [r for r in curve if r.status is Status.OK])]
    if len(measured) <= SELECTED_ROWS // 3:
        each = SELECTED_ROWS // max(len(measured), 1)
        rows = [result for curve in measured for result in _spaced(curve, each)]
        return rows, f"{len(rows)} of {count} results: sizes across the range, and the best rate."
    best = sorted((max(curve, key=_rate) for curve in measured), key=_rate, reverse=True)
    rows = best[: MAX_ROWS // 2]
    return rows, f"{len(rows)} of {count} results: the best of each series, fastest first."


def _spaced(curve: list[Result], count: int) -> list[Result]:
    """Pick `count` evenly spaced results of a curve, plus its fastest result."""
    indices = set(spaced(range(len(curve)), count))
    indices.add(max(range(len(curve)), key=lambda index: _rate(curve[index])))
    return [curve[index] for index in sorted(indices)]


def _rate(result: Result) -> float:
    return (result.work or 1) / (result.time_s or math.inf)
