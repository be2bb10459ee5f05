"""Build the content of a sweep's summary runs: one run for each series, and one report run."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from runner import markdown, units
from runner.analysis import summary
from runner.analysis.findings.diagnosis import Diagnosed
from runner.analysis.series import Curve, PointRounds, curves, group_rounds, thinned
from runner.palette import colour
from runner.results import columns
from runner.results.folder import SweepInfo
from runner.results.naming import TUNED, series, tuned_axes, varying_axes
from runner.results.result import Status
from runner.tracking import content
from runner.tracking.content import MAX_TAG, NOTE, RunContent, clipped

# The most sizes that are logged for one curve. Each value of each metric costs MLflow 0.1 ms.
MAX_STEPS = 1000
MAX_REASONS = 5
_RATES = ("gflops", "gbps", "items_per_s", "pct_roofline", "speedup")
_TIMES = ("time_s", "h2d_s", "kernel_s", "d2h_s", "total_s")
# A series run has these metrics, with the size as the step.
CURVES = (*_RATES, *_TIMES, *columns.ERROR)


def sweep_content(diagnosed: Diagnosed, sweep: SweepInfo, answer: str) -> RunContent:
    """Build the report run, whose description summarises the whole sweep."""
    results = [result for result, _ in diagnosed]
    swept_axes = varying_axes(results)
    headline = (
        f"- {markdown.text(line)}" for line in summary.headline(group_rounds(results), swept_axes)
    )
    note = [
        markdown.block(answer) if answer else "\n".join(headline),
        f"Results: {summary.tally(results) or 'none'}. The report is among the artifacts.",
        *_remarks(diagnosed, swept_axes),
        markdown.block(sweep.command),
    ]
    began = datetime.fromisoformat(sweep.created)
    tags = {"kind": "sweep", "sweep": content.sweep_tag(sweep), **sweep.provenance}
    return RunContent(
        key="sweep",
        name=f"report: {sweep.name}, {began:%Y-%m-%d %H:%M}",
        status="FINISHED",
        # MLflow lists the newest run first, so this start time puts the report below the series.
        time_ms=round(began.timestamp() * 1000),
        params={},
        metrics=[],
        tags=tags | {NOTE: clipped(note)},
    )


def series_contents(diagnosed: Diagnosed, sweep: SweepInfo, page: str) -> Iterator[RunContent]:
    """Yield one run for each curve. `page` is the address of the report in MLflow's UI."""
    found = {result.key: findings for result, findings in diagnosed}
    all_curves = curves(group_rounds(result for result, _ in diagnosed))
    swept_axes = varying_axes(curve.first for curve in all_curves)
    for number, curve in enumerate(all_curves):
        on_curve = [(r, found[r.key]) for point in curve.points for r in point.results]
        run = _series_content(curve, on_curve, sweep, swept_axes, page)
        yield replace(run, tags=run.tags | {"mlflow.runColor": colour(number)})


def _series_content(
    curve: Curve, diagnosed: Diagnosed, sweep: SweepInfo, swept_axes: list[str], page: str
) -> RunContent:
    first, measured, results = curve.first, curve.measured, [result for result, _ in diagnosed]
    steps, row = thinned(measured, MAX_STEPS), columns.as_row(first)
    lead = f"[Report]({page}) · {markdown.text(' '.join(summary.headline(measured, swept_axes)))}"
    legend = "The step is the size, and a value is the median over rounds."
    if len(steps) < len(measured):
        legend += f" Curves hold {len(steps)} of {len(measured)} sizes; results.csv has all."
    note = [lead, *_remarks(diagnosed, swept_axes), legend]
    names = ("kernel", "variant", "local_size", *(f"params.{name}" for name in first.params))
    params = {name: str(row[name]) for name in (*names, *columns.SETTING) if name != "round"}
    for axis in tuned_axes(first):
        params[axis if axis == "local_size" else f"params.{axis.removeprefix('params.')}"] = TUNED
    params |= content.seed_and_options(first, sweep)
    ends = dict.fromkeys(units.extent(curve.points[index].first.shape) for index in (0, -1))
    status = Status.OK if measured else curve.points[0].status
    hosts = set(map(sweep.host_of, results))
    tags = {
        "kind": "series",
        "status": status.value,
        "statuses": summary.tally(results),
        "verified": str(bool(measured) and not any(p.unverified for p in measured)).lower(),
        "findings": ",".join(finding.code for finding, _ in summary.findings(diagnosed)),
        NOTE: clipped(note),
        **content.origin_tags(first, sweep),
        "host": ",".join(sorted(hosts))[:MAX_TAG],
    }
    return RunContent(
        key=repr((series(first), curve.shapes)),
        name=curve.title(swept_axes),
        status=content.run_status(status),
        # The extra millisecond makes the series newer than all of its points.
        time_ms=round(max(result.finished_at for result in results) * 1000) + 1,
        params=params | {"sizes": " to ".join(ends)},
        metrics=[metric for point in steps for metric in _medians(point)],
        tags={name: value for name, value in tags.items() if value},
    )


def _medians(point: PointRounds) -> Iterator[tuple[str, float, int]]:
    """Yield the name, the median over rounds and the step (the size) of each metric of a point."""
    rounds = defaultdict(list)
    for row in map(columns.as_row, point.measured):
        for name, value in row.items():
            if value is not None and (name in CURVES or name.startswith("stage.")):
                rounds[name].append(value)
    for name, values in rounds.items():
        yield name, statistics.median(values), point.first.shape[0]


def _remarks(diagnosed: Diagnosed, swept_axes: Sequence[str]) -> Iterator[str]:
    """Yield the Markdown paragraphs that list the findings and the failure reasons."""
    for finding, group in summary.findings(diagnosed):
        words = f"{finding.evidence} ({group.where(swept_axes)})"
        yield f"- **{finding.code}**: {markdown.text(words)} {finding.advice}"
    for group in summary.reasons(result for result, _ in diagnosed)[:MAX_REASONS]:
        yield f"**{group.example.status}**: {markdown.text(group.where(swept_axes))}"
        yield markdown.block(group.example.reason[:600])
