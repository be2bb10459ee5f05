"""Assemble the text and the charts of one or more sweeps into a single HTML file."""

import itertools
import json
import shlex
import string
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import jinja2

from runner.analysis import summary
from runner.analysis.problems import Problems
from runner.analysis.series import PointRounds
from runner.report import accuracy, roofline, throughput, timings, work_groups
from runner.report.data import Line, PlotPoint, ReportData, lines_of, selection
from runner.results import outputs
from runner.results.folder import SweepFolder
from runner.results.rates import Rates, rates
from runner.units import counted, figure, seconds

MAX_ROWS = 60
MAX_REASONS = 40
MAX_REASON_CHARACTERS = 6000

# The page shows the charts in this order.
_CHARTS = (
    throughput.charts,
    accuracy.charts,
    timings.breakdown,
    work_groups.charts,
    roofline.charts,
    timings.distributions,
)


def write_report(folders: list[SweepFolder]) -> Path:
    """Write one report of all the sweeps into the first folder, and return its path.

    No code from the folders is run, and their kernels need not exist on this machine.
    """
    if len(folders) == 1:
        return write_page([ReportData(folders[0])])
    labels = itertools.chain(string.ascii_uppercase, itertools.count(27))  # A to Z, then 27 and up.
    return write_page([ReportData(folder, f"{next(labels)}: ") for folder in folders])


def write_page(sweeps: list[ReportData]) -> Path:
    """Write the report of sweeps that are already read into the first sweep's folder."""
    lines = lines_of(sweeps)
    charts = [chart for make in _CHARTS for chart in make(lines)]
    figures = [{"data": chart.traces, "layout": chart.layout} for chart in charts]
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        title=", ".join(dict.fromkeys(data.sweep.name for data in sweeps)),
        sweeps=[_sweep_values(data) for data in sweeps],
        charts=charts,
        table=_table(lines),
        # Escaping `<` keeps a name such as "</script>" from ending the script element.
        figures=json.dumps(figures, separators=(",", ":")).replace("<", "\\u003c"),
        plotly=_plotly() if charts else "",
        max_reason_characters=MAX_REASON_CHARACTERS,
    )
    path = sweeps[0].folder.path / outputs.REPORT
    outputs.write_atomically(path, page)
    return path


def _plotly() -> str:
    """Read plotly.js from the installed package, without the slow import of `plotly`."""
    script = metadata.distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    return Path(str(script)).read_text(encoding="utf-8")


def _sweep_values(data: ReportData) -> dict[str, object]:
    """Return the values that page.html shows for one sweep."""
    sweep, reasons = data.sweep, summary.reasons(data.results)
    rounds = len({result.round for result in data.results})
    points, axes = counted(len(data.points), "point"), data.swept_axes
    return {
        "prefix": data.prefix,
        "description": sweep,
        "command": _command_to_repeat(sweep.command),
        "devices": list(sweep.all_devices.values()),
        "extent": f"{points} in {rounds} rounds" if rounds > 1 else points,
        "tally": summary.tally(data.results) or "no results",
        "failed": sum(result.status.failed for result in data.results),
        "answer": outputs.saved_answer(data.folder),
        "headline": summary.headline(data.points, axes, Problems(sweep, data.folder)),
        "findings": [(f, group.where(axes)) for f, group in summary.findings(data.diagnosed)],
        "reasons": [(group.example, group.where(axes)) for group in reasons[:MAX_REASONS]],
        "more_reasons": len(reasons[MAX_REASONS:]),
        "sources": sorted({(r.kernel, r.variant, r.source_hash) for r in data.results}),
    }


def _command_to_repeat(command: str) -> str:
    """Return the command without `out=`, because a second sweep cannot use the same folder."""
    with suppress(ValueError):
        words = shlex.split(command)
        kept = [word for word in words if not word.lstrip("+").startswith("out=")]
        if kept != words:
            return shlex.join(kept)
    return command


def _table(lines: list[Line]) -> dict[str, object]:
    """Build the table of results. Columns in which every cell is empty are left out."""
    plot_points, omitted = selection(lines, MAX_ROWS)
    cells: dict[str, Callable[[PlotPoint], str]] = {
        "point": lambda entry: entry.name,
        "time": lambda entry: seconds(entry.point.time_s),
        "interval": lambda entry: " to ".join(map(seconds, entry.point.interval_s() or ())),
        "GFLOPS": lambda entry: _rate(entry.point, lambda r: r.gflops),
        "GB/s": lambda entry: _rate(entry.point, lambda r: r.gbps),
        "Gitems/s": lambda entry: _rate(entry.point, lambda r: (r.items_per_s or 0) / 1e9),
        "% of roofline": lambda entry: _rate(entry.point, lambda r: r.pct_roofline),
        "× NumPy": lambda entry: _rate(entry.point, lambda r: r.speedup),
        "error": lambda entry: _error(entry.point),
    }
    columns = {name: list(map(cell, plot_points)) for name, cell in cells.items()}
    columns = {name: column for name, column in columns.items() if any(column)}
    rows = list(zip(*columns.values(), strict=True))
    return {"header": list(columns), "rows": rows, "omitted": omitted}


def _rate(point: PointRounds, pick: Callable[[Rates], float | None]) -> str:
    value = point.median(lambda result: pick(rates(result)))
    return figure(value) if value else ""


def _error(point: PointRounds) -> str:
    error = point.median(lambda result: result.rel_error)
    return "" if error is None else f"{error:.2g}"
