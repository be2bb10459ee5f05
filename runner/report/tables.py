"""Build the report's tables of results, which the reader can sort by any column."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from runner.analysis.baseline import baseline_name, speedup_interval, speedup_of
from runner.analysis.search_record import Objective
from runner.analysis.series import PointRounds
from runner.analysis.spans import is_by_span
from runner.analysis.summary import UNITS
from runner.report.chart import short
from runner.report.data import LEADERS_NOTE, Line, PlotPoint, selection, span_note
from runner.results.rates import gflops_per_w, rates
from runner.results.result import Result
from runner.units import figure, memory, seconds

MAX_ROWS = 60  # A table opens with at most this many rows.
MAX_SORTED_ROWS = 20_000  # Sorting chooses from at most this many rows.


@dataclass(frozen=True)
class Column:
    """One column of a table. It is sorted by its `values`, or by its texts if it has none."""

    name: str
    texts: Sequence[str]
    values: Sequence[float | None] | None = None
    is_text: bool = False  # Text is aligned left and may wrap. Figures are aligned right.

    @property
    def kind(self) -> str:
        """The CSS class of the column's cells."""
        return "text" if self.is_text else "figure"


@dataclass(frozen=True)
class Table:
    """A table of the report. The page holds the rows in `shown`, and page.js has all of them."""

    id: str
    title: str
    caption: str
    columns: Sequence[Column]
    shown: Sequence[int]  # The indices of the rows with which the table opens.

    def as_json(self) -> list[dict[str, Any]]:
        return [{"texts": column.texts, "values": column.values} for column in self.columns]


def filled(columns: Sequence[Column]) -> list[Column]:
    """Leave out the columns in which every cell is empty."""
    return [column for column in columns if any(column.texts)]


def figures(name: str, values: Sequence[float | None], text: Callable[[float], str]) -> Column:
    texts = ["" if value is None else text(value) for value in values]
    return Column(name, texts, list(map(short, values)))


def tables(lines: list[Line]) -> Iterator[Table]:
    """Yield the table of results, and one of resources and device state if a result has those."""
    everything, left_out = selection(lines, MAX_SORTED_ROWS)
    if not everything:
        return
    opening, omitted = selection(lines, MAX_ROWS)
    rows = {id(entry.point): row for row, entry in enumerate(everything)}
    for entry in opening:  # In a very long sweep, the two selections may differ.
        if rows.setdefault(id(entry.point), len(everything)) == len(everything):
            everything.append(entry)
    shown = [rows[id(entry.point)] for entry in opening]
    if omitted:
        omitted += f" Sorting chooses from {f'{len(everything):,}' if left_out else 'all'} of them."
    names = Column("point", [entry.name for entry in everything], is_text=True)
    points = [entry.point for entry in everything]
    caption = "Medians over samples, and then over rounds. Click a heading to sort."
    if any(line.data.tuning for line in lines):
        caption += LEADERS_NOTE
    caption += span_note(lines)
    yield Table("results", "Results", caption + omitted, [names, *_results(everything)], shown)
    if explaining := _resources(points) + _device_state(points):
        caption = "What the built kernel takes, and the device's state during the samples."
        title = "Resources and device state"
        yield Table("resources", title, caption + omitted, [names, *explaining], shown)


def _medians(
    points: list[PointRounds],
    name: str,
    pick: Callable[[Result], float | None],
    text: Callable[[float], str] = figure,
) -> Column:
    return figures(name, [point.median(pick) for point in points], text)


def _results(plot_points: list[PlotPoint]) -> list[Column]:
    points = [entry.point for entry in plot_points]
    intervals = [point.interval_s() for point in points]
    widths = [short(ends[1] / ends[0]) if ends else None for ends in intervals]
    flops, items, bytes_ = (figures(u.name, [u.of(p) for p in points], figure) for u in UNITS)
    loads = ["shared_device" if any(r.is_loaded for r in p.measured) else "" for p in points]
    return filled(
        [
            _medians(points, "time", lambda r: r.kernel_s if is_by_span(r) else r.time_s, seconds),
            _medians(points, "span", lambda r: r.span_s if r.stages_s else None, seconds),
            Column("interval", [" to ".join(map(seconds, i or ())) for i in intervals], widths),
            flops,
            bytes_,
            items,
            _medians(points, "% of roofline", lambda r: rates(r).pct_roofline or None),
            *_speedups(points),
            _medians(points, "energy", lambda r: r.energy_j, Objective.ENERGY.text),
            _medians(points, "GFLOPS/W", gflops_per_w),
            _medians(points, "error", lambda r: r.rel_error, "{:.2g}".format),
            Column("note", loads, is_text=True),
        ]
    )


def _speedups(points: list[PointRounds]) -> Iterator[Column]:
    """Yield the speed-up and its interval. The sweeps of a report may have different baselines."""
    baselines = [baseline_name(point.measured[0]) for point in points]
    for name in filter(None, dict.fromkeys(baselines)):
        own = [p if each == name else None for p, each in zip(points, baselines, strict=True)]
        yield figures(f"× {name}", [speedup_of(point) if point else None for point in own], figure)
        intervals = [speedup_interval(point) if point else None for point in own]
        texts = [" to ".join(map(figure, ends or ())) for ends in intervals]
        yield Column("× interval", texts, [short(ends[0]) if ends else None for ends in intervals])


def _fields(
    points: list[PointRounds], record: str, fields: dict[str, tuple[str, Callable[[float], str]]]
) -> list[Column]:
    """Return a column for each field of a result's `record` that is not zero for every point."""
    if not any(getattr(point.measured[0], record) for point in points):
        return []

    def reader(field: str) -> Callable[[Result], float | None]:
        return lambda result: getattr(getattr(result, record), field, None)

    columns = [
        _medians(points, name, reader(field), text) for field, (name, text) in fields.items()
    ]
    return [column for column in columns if any(column.values or ())]


def _resources(points: list[PointRounds]) -> list[Column]:
    fields: dict[str, tuple[str, Callable[[float], str]]] = {
        "registers": ("registers", "{:.0f}".format),
        "spill_bytes": ("spills", memory),
        "private_bytes": ("private memory", memory),
        "local_bytes": ("local memory", memory),
        "occupancy": ("occupancy", "{:.0%}".format),
    }
    return _fields(points, "resources", fields)


def _device_state(points: list[PointRounds]) -> list[Column]:
    fields: dict[str, tuple[str, Callable[[float], str]]] = {
        "clock_mhz": ("clock", "{:,.0f} MHz".format),
        "power_w": ("power", "{:,.0f} W".format),
        "temperature_c": ("temperature", "{:.0f} °C".format),
    }
    throttled = Column("throttled by", list(map(_throttled_by, points)), is_text=True)
    return [*_fields(points, "device_state", fields), *filled([throttled])]


def _throttled_by(point: PointRounds) -> str:
    states = (result.device_state for result in point.measured if result.device_state)
    return next((state.throttled_by for state in states if state.throttled_by), "")
