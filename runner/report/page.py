"""Put the words and the charts of some sweeps into one HTML file."""

import json
import shlex
import string
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import jinja2

from runner.analysis import summary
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

_CHARTS = (
    *(throughput.charts, accuracy.charts, timings.breakdown, work_groups.charts),
    *(roofline.charts, timings.distributions),
)


def write_report(folders: list[SweepFolder]) -> Path:
    """Into the first folder. It runs none of the folders' code, and needs none of their kernels."""
    letters = string.ascii_uppercase
    marks = [f"{letters[i] if i < len(letters) else i + 1}: " for i in range(len(folders))]
    studies = [ReportData(f, m * (len(folders) > 1)) for f, m in zip(folders, marks, strict=True)]
    return write_page(studies)


def write_page(studies: list[ReportData]) -> Path:
    lines = lines_of(studies)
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
        title=", ".join(dict.fromkeys(study.sweep.name for study in studies)),
        sweeps=[_words(study) for study in studies],
        charts=charts,
        table=_table(lines),
        # Without `<`, no name can end the script element that holds it.
        figures=json.dumps(figures, separators=(",", ":")).replace("<", "\\u003c"),
        plotly=_plotly() if charts else "",
        max_reason_characters=MAX_REASON_CHARACTERS,
    )
    path = studies[0].folder.path / outputs.REPORT
    outputs.write_atomically(path, page)
    return path


def _plotly() -> str:
    """The script that the package ships. The package itself is slow to import."""
    script = metadata.distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    return Path(str(script)).read_text(encoding="utf-8")


def _words(study: ReportData) -> dict[str, object]:
    sweep, reasons = study.sweep, summary.reasons(study.results)
    rounds = len({result.round for result in study.results})
    return {
        "mark": study.mark,
        "description": sweep,
        "command": _again(sweep.command),
        "devices": list(sweep.all_devices.values()),
        "extent": counted(len(study.points), "point") + f" in {rounds} rounds" * (rounds > 1),
        "tally": summary.tally(study.results) or "no results",
        "failed": sum(result.status.failed for result in study.results),
        "answer": outputs.saved_answer(study.folder),
        "headline": summary.headline(study.points, study.swept_axes),
        "findings": [
            (f, alike.where(study.swept_axes)) for f, alike in summary.findings(study.diagnosed)
        ],
        "reasons": [
            (alike.example, alike.where(study.swept_axes)) for alike in reasons[:MAX_REASONS]
        ],
        "more_reasons": len(reasons[MAX_REASONS:]),
        "sources": sorted({(r.kernel, r.variant, r.source_hash) for r in study.results}),
    }


def _again(command: str) -> str:
    """Without `out`, since a folder holds only one sweep."""
    with suppress(ValueError):
        words = shlex.split(command)
        kept = [word for word in words if not word.lstrip("+").startswith("out=")]
        if kept != words:
            return shlex.join(kept)
    return command


def _table(lines: list[Line]) -> dict[str, object]:
    spots, cut = selection(lines, MAX_ROWS)
    cells: dict[str, Callable[[PlotPoint], str]] = {
        "point": lambda spot: spot.name,
        "time": lambda spot: seconds(spot.point.time_s),
        "interval": lambda spot: " to ".join(map(seconds, spot.point.interval_s() or ())),
        "GFLOPS": lambda spot: _rate(spot.point, lambda own: own.gflops),
        "GB/s": lambda spot: _rate(spot.point, lambda own: own.gbps),
        "Gitems/s": lambda spot: _rate(spot.point, lambda own: (own.items_per_s or 0) / 1e9),
        "% of roofline": lambda spot: _rate(spot.point, lambda own: own.pct_roofline),
        "× NumPy": lambda spot: _rate(spot.point, lambda own: own.speedup),
        "error": lambda spot: _error(spot.point),
    }
    columns = {name: list(map(cell, spots)) for name, cell in cells.items()}
    columns = {name: column for name, column in columns.items() if any(column)}
    return {"header": list(columns), "rows": list(zip(*columns.values(), strict=True)), "cut": cut}


def _rate(point: PointRounds, pick: Callable[[Rates], float | None]) -> str:
    value = point.median(lambda result: pick(rates(result)))
    return figure(value) if value else ""


def _error(point: PointRounds) -> str:
    error = point.median(lambda result: result.rel_error)
    return "" if error is None else f"{error:.2g}"
