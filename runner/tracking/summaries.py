"""What the runs that sum a sweep up hold: one for each series, and one for the sweep itself."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from runner import markdown, units
from runner.analysis import summary
from runner.analysis.findings.diagnosis import Diagnosed
from runner.analysis.series import Curve, PointRounds, curves, pool, thinned
from runner.palette import colour
from runner.results import columns as rows
from runner.results.folder import SweepInfo
from runner.results.naming import TUNED, series, tuned_axes, varying
from runner.results.result import Status
from runner.tracking.content import (
    MAX_TAG,
    RunContent,
    clipped,
    origin_tags,
    run_status,
    seed_and_options,
    sweep_tag,
)

MAX_STEPS = 1000  # of one curve: each step of each metric costs MLflow 0.1 ms
MAX_REASONS = 5
CURVES = (
    *("gflops", "gbps", "items_per_s", "pct_roofline", "speedup"),
    *("time_s", "h2d_s", "kernel_s", "d2h_s", "total_s"),
    *rows.ERROR,
)


def sweep_content(diagnosed: Diagnosed, sweep: SweepInfo, answer: str) -> RunContent:
    results = [result for result, _ in diagnosed]
    swept_axes = varying(results)
    headline = (f"- {markdown.text(line)}" for line in summary.headline(pool(results), swept_axes))
    note = [
        markdown.block(answer) if answer else "\n".join(headline),
        f"Results: {summary.tally(results) or 'none'}. The report is among the artifacts.",
        *_remarks(diagnosed, swept_axes),
        markdown.block(sweep.command),
    ]
    began = datetime.fromisoformat(sweep.created)
    tags = {"kind": "sweep", "sweep": sweep_tag(sweep), **sweep.provenance}
    return RunContent(
        key="sweep",
        name=f"report: {sweep.name}, {began:%Y-%m-%d %H:%M}",
        status="FINISHED",
        time_ms=round(began.timestamp() * 1000),  # which lists it below its series
        params={},
        metrics=[],
        tags=tags | {"mlflow.note.content": clipped(note)},
    )


def series_contents(diagnosed: Diagnosed, sweep: SweepInfo, page: str) -> Iterator[RunContent]:
    """`page` is where the sweep's report is, within MLflow's UI."""
    found = {result.key: findings for result, findings in diagnosed}
    every = curves(pool(result for result, _ in diagnosed))
    swept_axes = varying(curve.first for curve in every)
    for number, curve in enumerate(every):
        own = [(result, found[result.key]) for point in curve.points for result in point.results]
        content = _series_content(curve, own, sweep, swept_axes, page)
        yield replace(content, tags=content.tags | {"mlflow.runColor": colour(number)})


def _series_content(
    curve: Curve, diagnosed: Diagnosed, sweep: SweepInfo, swept_axes: list[str], page: str
) -> RunContent:
    first, measured, results = curve.first, curve.measured, [result for result, _ in diagnosed]
    steps, row = thinned(measured, MAX_STEPS), rows.as_row(first)
    lead = f"[Report]({page}) · {markdown.text(' '.join(summary.headline(measured, swept_axes)))}"
    key = "The step is the size, and a value is the median over rounds."
    if len(steps) < len(measured):
        key += f" Curves hold {len(steps)} of {len(measured)} sizes; results.csv has all."
    note = [lead, *_remarks(diagnosed, swept_axes), key]
    names = ("kernel", "variant", "local_size", *(f"params.{name}" for name in first.params))
    params = {name: str(row[name]) for name in (*names, *rows.SETTING) if name != "round"}
    for axis in tuned_axes(first):
        params[axis if axis == "local_size" else f"params.{axis.removeprefix('params.')}"] = TUNED
    params |= seed_and_options(first, sweep)
    ends = dict.fromkeys(units.extent(curve.points[index].first.shape) for index in (0, -1))
    status = Status.OK if measured else curve.points[0].status
    hosts = set(map(sweep.host_of, results))
    tags = {
        "kind": "series",
        "status": status.value,
        "statuses": summary.tally(results),
        "verified": str(bool(measured) and not any(p.unverified for p in measured)).lower(),
        "findings": ",".join(finding.code for finding, _ in summary.findings(diagnosed)),
        "mlflow.note.content": clipped(note),
        **origin_tags(first, sweep),
        "host": ",".join(sorted(hosts))[:MAX_TAG],
    }
    return RunContent(
        key=repr((series(first), curve.shapes)),
        name=curve.title(swept_axes),
        status=run_status(status),
        time_ms=round(max(result.finished_at for result in results) * 1000) + 1,  # after its points
        params=params | {"sizes": " to ".join(ends)},
        metrics=[metric for point in steps for metric in _medians(point)],
        tags={name: value for name, value in tags.items() if value},
    )


def _medians(point: PointRounds) -> Iterator[tuple[str, float, int]]:
    rounds = defaultdict(list)
    for row in map(rows.as_row, point.measured):
        for name, value in row.items():
            if value is not None and (name in CURVES or name.startswith("stage.")):
                rounds[name].append(value)
    for name, values in rounds.items():
        yield name, statistics.median(values), point.first.shape[0]


def _remarks(diagnosed: Diagnosed, swept_axes: Sequence[str]) -> Iterator[str]:
    for finding, alike in summary.findings(diagnosed):
        words = f"{finding.evidence} ({alike.where(swept_axes)})"
        yield f"- **{finding.code}**: {markdown.text(words)} {finding.advice}"
    for alike in summary.reasons(result for result, _ in diagnosed)[:MAX_REASONS]:
        yield f"**{alike.example.status}**: {markdown.text(alike.where(swept_axes))}"
        yield markdown.block(alike.example.reason[:600])
