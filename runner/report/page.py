"""Assemble the text, the tables and the charts of one or more sweeps into a single HTML file."""

import json
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import jinja2

from runner.analysis import baseline, summary
from runner.analysis.completeness import incomplete
from runner.analysis.ranking import rank
from runner.report import accuracy, roofline, speedup, throughput, timings, work_groups
from runner.report.changes import changes
from runner.report.chart import Chart
from runner.report.data import ReportData, lines_of
from runner.report.search import searches
from runner.report.tables import Table, tables
from runner.results import outputs
from runner.results.folder import SweepFolder, short_names
from runner.results.naming import title
from runner.units import counted

MAX_REASONS = 40
MAX_REASONS_ON_TOP = 5
MAX_REASON_CHARACTERS = 6000
MAX_SHORT_REASON_CHARACTERS = 300

_FILES = Path(__file__).parent
# The page shows the charts in this order.
_CHARTS = (
    throughput.charts,
    speedup.charts,
    accuracy.charts,
    timings.breakdown,
    work_groups.charts,
    roofline.charts,
    timings.distributions,
)


def write_report(folders: list[SweepFolder], path: Path | None = None) -> Path:
    """Write one report of all the sweeps to `path`, or else into the first folder. Return its path.

    No code from the folders is run, and their kernels need not exist on this machine.
    """
    return write_page(read_sweeps(folders), path)


def read_sweeps(folders: list[SweepFolder]) -> list[ReportData]:
    names = short_names([folder.describe() for folder in folders]) if folders[1:] else [""]
    return list(map(ReportData, folders, names))


def write_page(sweeps: list[ReportData], path: Path | None = None) -> Path:
    """Write the report of sweeps that are already read to `path`, or into the first's folder."""
    path = path or sweeps[0].folder.path / outputs.REPORT
    outputs.write_atomically(path, render(sweeps))
    return path


def render(sweeps: list[ReportData]) -> bytes:
    """Return the report as an HTML file in UTF-8."""
    lines, content = lines_of(sweeps), _ScriptContent()
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FILES / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # Each template is rendered once, so compiling it fast matters more.
    )
    values = [_sweep_values(data) for data in sweeps]
    body = templates.get_template("page.html").render(
        title=", ".join(dict.fromkeys(data.sweep.name for data in sweeps)),
        sweeps=values,
        has={name: any(each[name] for each in values) for name in values[0]},
        searches=list(searches(sweeps)),
        comparisons=list(changes(sweeps)),
        charts=[chart for make in _CHARTS for chart in make(lines)],
        tables=list(tables(lines)),
        content=content,
        style=(_FILES / "page.css").read_text(encoding="utf-8"),
        max_reason_characters=MAX_REASON_CHARACTERS,
    )
    # plotly.js has over 4 MB, so it is copied as bytes, and does not pass through the template.
    scripts = [_plotly() if content.charts else b"", (_FILES / "page.js").read_bytes()]
    parts = [body.encode(errors="replace"), *content.elements()]
    for script in scripts:
        parts += [b"<script>", script, b"</script>\n"]
    return b"".join([*parts, b"</body>\n</html>\n"])


class _ScriptContent:
    """Collects the charts and tables as the template places them, for page.js to draw and sort."""

    def __init__(self) -> None:
        self.charts: list[Chart] = []
        self.tables: list[Table] = []

    def add_chart(self, chart: Chart) -> int:
        self.charts.append(chart)
        return len(self.charts) - 1

    def add_table(self, table: Table) -> int:
        self.tables.append(table)
        return len(self.tables) - 1

    def elements(self) -> Iterator[bytes]:
        figures = [
            {"data": c.traces, "layout": c.layout, "height": c.height_px} for c in self.charts
        ]
        for name, data in (("figures", figures), ("tables", [t.as_json() for t in self.tables])):
            # Escaping `<` keeps a name such as "</script>" from ending the script element.
            text = json.dumps(data, separators=(",", ":"), ensure_ascii=False).replace(
                "<", "\\u003c"
            )
            element = f'<script type="application/json" id="{name}">{text}</script>\n'
            yield element.encode(errors="replace")


def _plotly() -> bytes:
    """Read plotly.js from the installed package, without the slow import of `plotly`."""
    package = find_spec("plotly")
    if not (package and package.origin):
        raise ModuleNotFoundError("No module named 'plotly'")
    return (Path(package.origin).parent / "package_data" / "plotly.min.js").read_bytes()


@dataclass(frozen=True)
class _Notice:
    """Something that a reader must know before any figure, shown at the top of the page."""

    badge: str
    text: str
    command: str = ""


def _notices(data: ReportData) -> Iterator[_Notice]:
    """Say that the sweep is incomplete, lacks speed-ups, or shared its device."""
    if lacking := incomplete(data.folder, data.sweep, data.results, data.tuning):
        text = f"{lacking.extent} {lacking.cause} To continue:"
        yield _Notice("incomplete", text, lacking.command)
    for note in baseline.notes(data.results, data.problems):
        yield _Notice("baseline", note)
    if loaded := [result for result in data.results if result.is_loaded]:
        evidence = loaded[0].device_state.other_load if loaded[0].device_state else ""
        yield _Notice(
            "shared_device",
            f"Other programs used the device during {len(loaded):,} of "
            f"{counted(len(data.results), 'result')}, so those times may be too long. "
            f"At {title(loaded[0], data.swept_axes)}: {evidence}",
        )


def _sweep_values(data: ReportData) -> dict[str, object]:
    """Return the values that the templates show for one sweep."""
    sweep, axes, reasons = data.sweep, data.swept_axes, summary.reasons(data.results)
    answer = outputs.saved_answer(data.folder)
    # Skipped points are expected, unless they are the reason why the report has no figures.
    has_figures = any(point.measured for point in data.points)
    urgent = [group for group in reasons if group.example.status.failed or not has_figures]
    return {
        "prefix": data.prefix,
        "facts": " · ".join(filter(None, _facts(data))),
        "command": _command_to_repeat(sweep.command),
        "tally": summary.tally(data.results) or "no results",
        "failed": sum(result.status.failed for result in data.results),
        "notices": list(_notices(data)),
        "urgent": [
            (group.example, group.where(axes), _short_reason(group.example.reason))
            for group in urgent[:MAX_REASONS_ON_TOP]
        ],
        "more_urgent": len(urgent[MAX_REASONS_ON_TOP:]),
        "answer": answer,
        "best": []
        if answer or data.tuning
        else summary.answers(rank(data.points, data.problems), axes),
        "findings": [(f, group.where(axes)) for f, group in summary.findings(data.diagnosed)],
        "reasons": [(group.example, group.where(axes)) for group in reasons[:MAX_REASONS]],
        "more_reasons": len(reasons[MAX_REASONS:]),
        "provenance": list(_provenance(data)),
    }


def _facts(data: ReportData) -> Iterator[str]:
    """Yield what the line under the title says about a sweep, before its count of results."""
    sweep, rounds = data.sweep, len({result.round for result in data.results})
    yield sweep.label if sweep.label and sweep.label != data.name else ""
    yield ", ".join(dict.fromkeys(device.name for device in sweep.all_devices.values()))
    yield f"{sweep.started:%Y-%m-%d %H:%M}"
    points = counted(len(data.points), "point")
    yield f"{points} in {rounds} rounds" if rounds > 1 and not data.tuning else points


def _provenance(data: ReportData) -> Iterator[tuple[str, str]]:
    sweep = data.sweep
    yield "sweep", f"{sweep.id}, begun {sweep.created}"
    for device in sweep.all_devices.values():
        facts = [device.label, counted(device.compute_units, "compute unit"), device.opencl]
        facts.append(f"driver {device.driver}")
        if sweep.shards:
            facts.append(f"on {', '.join(sweep.hosts(device.id))}")
        yield f"device {device.id}", ", ".join(facts)
    yield from sweep.provenance.items()
    sources = {(result.kernel, result.variant, result.source_hash) for result in data.results}
    for kernel, variant, source_hash in sorted(sources):
        yield f"source of {kernel} {variant}", source_hash


def _short_reason(reason: str) -> str:
    text = summary.short_reason(reason)
    limit = MAX_SHORT_REASON_CHARACTERS
    return text if len(text) <= limit else f"{text[:limit]}..."


def _command_to_repeat(command: str) -> str:
    """Return the command without `out=`, because a second sweep cannot use the same folder."""
    with suppress(ValueError):
        words = shlex.split(command)
        kept = [word for word in words if not word.lstrip("+").startswith("out=")]
        if kept != words:
            return shlex.join(kept)
    return command
