"""Build the content of a sweep's summary runs: one run for each series, and one for the sweep."""

import statistics
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache

from runner import markdown, units
from runner.analysis import baseline, spans, summary
from runner.analysis.completeness import incomplete
from runner.analysis.findings.diagnosis import Diagnosed
from runner.analysis.problems import Problems
from runner.analysis.series import Curve, PointRounds, curves, group_rounds, spaced, thinned
from runner.analysis.tuning import Leader, Tuning
from runner.results import columns
from runner.results.folder import SweepFolder, SweepInfo, short_names
from runner.results.naming import TUNED, series, tuned_axes, varying_axes
from runner.results.outputs import saved_answer
from runner.results.rates import rates
from runner.results.result import Result, Status
from runner.tracking import content
from runner.tracking.content import LOADED_MARK, MAX_TAG, SHARED_DEVICE, RunContent, clipped
from runner.tracking.edits import NOTE
from runner.tracking.ui.links import Links

# MLflow's charts draw at most this many steps of a metric. Of a longer curve they draw evenly
# spaced steps, and so miss its dips.
MAX_STEPS = 320
MAX_REASONS = 5
MAX_LISTED_SIZES = 5
SWEEP_NAME = "sweep_name"  # This tag holds the words that end the names of a sweep's summary runs.
FAILED_MARK = "⚠"  # It begins a name, because MLflow's list cuts off the end of a long name.
_RATES = ("gflops", "gbps", "items_per_s", "pct_roofline", "speedup")
_SPEEDUP_INTERVAL = ("speedup_ci_low", "speedup_ci_high")
_TIMES = ("time_s", "h2d_s", "kernel_s", "d2h_s", "total_s")
_CURVES = frozenset((*_RATES, *_SPEEDUP_INTERVAL, *_TIMES, *columns.ERROR, *columns.EXPLAINING))


@cache
def is_curve(metric: str) -> bool:
    """Whether series runs have this metric."""
    return metric in _CURVES or metric.startswith("stage.")


def name_of_sweep(sweep: SweepInfo) -> str:
    """Name a sweep by its label or commit and its time, as in `tiled 12:30:05`.

    The time is always there, because a later sweep may have the same label or commit.
    """
    (name,) = short_names([sweep])
    if (sweep.label or "").strip() or sweep.short_commit:
        return f"{name} {sweep.started:%H:%M:%S}"
    return f"{name}:{sweep.started:%S}"


def unfinished_sweep_content(sweep: SweepInfo) -> RunContent:
    """Build the sweep run as it is while the sweep runs, so that the points can link to it."""
    note = [
        "The report and the answer appear here when the sweep ends. If it was killed, run `sync`.",
        markdown.block(sweep.command),
    ]
    tags = {"kind": "sweep", **content.sweep_tags(sweep), **sweep.provenance, NOTE: clipped(note)}
    return RunContent(
        key="sweep",
        name=f"report: {sweep.name} · {name_of_sweep(sweep)}",
        status="FINISHED",
        # MLflow lists the newest run first, so this start time puts the report below the series.
        time_ms=round(datetime.fromisoformat(sweep.created).timestamp() * 1000),
        params={},
        metrics=[],
        tags={name: value for name, value in tags.items() if value},
    )


def sweep_content(
    diagnosed: Diagnosed,
    folder: SweepFolder,
    sweep: SweepInfo,
    sweep_name: str,
    links: Links,
    tuning: Tuning | None,
) -> RunContent:
    """Build the sweep run, whose description has the warnings, the links and the answer."""
    results = [result for result, _ in diagnosed]
    points, swept_axes = group_rounds(results), varying_axes(results)
    folder = SweepFolder(folder.path.resolve())
    warnings = _load_warning(results)
    if failed := [point.status for point in points if point.failure]:
        share = f"{len(failed):,} of {units.counted(len(points), 'point')}"
        warnings.insert(0, f"**{share} failed**: {', '.join(dict.fromkeys(failed))}.")
    if lacking := incomplete(folder, sweep, results, tuning):
        warnings.insert(0, f"**Incomplete.** {markdown.text(lacking.text)}")
    problems = Problems(sweep, folder)
    if tuning:
        answer = list(_tuning_answer(tuning))
    elif saved := saved_answer(folder):
        answer = [markdown.block(saved)]
    else:
        lines = summary.headline(points, swept_axes, problems)
        answer = [f"- {markdown.text(line)}" for line in lines]
    ending = [
        *map(markdown.text, baseline.notes(results, problems)),
        f"Results: {summary.tally(results) or 'none'}. The report is among the artifacts.",
        markdown.block(sweep.command),
    ]
    line = links.of_sweep(curves(points), swept_axes)
    note = [content.opening(warnings, line), *answer, *ending, *_remarks(diagnosed, swept_axes)]
    tags = {SWEEP_NAME: sweep_name, NOTE: clipped(note), **_outcome_tags(diagnosed)}
    run = unfinished_sweep_content(sweep)
    mark = LOADED_MARK if any(result.is_loaded for result in results) else ""
    return replace(
        run,
        name=f"report: {sweep.name}{mark} · {sweep_name}",
        tags=run.tags | {name: value for name, value in tags.items() if value},
    )


def _tuning_answer(tuning: Tuning) -> Iterator[str]:
    for problem in tuning.problems:
        words = [f"{problem.name}: {problem.tried}."]
        if winner := problem.winner:
            words.append(f"Best is {winner.overrides}, with {tuning.objective.text(winner.cost)}.")
        words += [*problem.sentences, *problem.warnings]
        yield f"- {markdown.text(' '.join(words))}"


def series_contents(
    diagnosed: Diagnosed,
    sweep: SweepInfo,
    sweep_name: str,
    links: Links | None = None,
    tuning: Tuning | None = None,
    by_span: Container[str] = (),
) -> Iterator[RunContent]:
    """Yield one run for each curve. `sweep_name` ends the name of each run.

    `by_span` has the keys of the results that are compared with a call.
    """
    found = {result.key: findings for result, findings in diagnosed}
    points = group_rounds(result for result, _ in diagnosed)
    problems = tuning.problems if tuning else ()
    leaders = {each.rounds.first.point_id: each for p in problems for each in p.leaders}
    winners = {p.winner.rounds.first.point_id for p in problems if p.winner}
    all_curves = curves(_without_trial(point, leaders) for point in points)
    swept_axes = varying_axes(curve.first for curve in all_curves)
    for curve in all_curves:
        on_curve = [(r, found[r.key]) for point in curve.points for r in point.results]
        run = _series_content(curve, on_curve, sweep, swept_axes, links, by_span)
        name, tags = run.name, {SWEEP_NAME: sweep_name}
        if won := [point for point in curve.points if point.first.point_id in winners]:
            tags["best_at"] = ",".join(units.extent(point.first.shape) for point in won)[:MAX_TAG]
            name += " (best)" if len(won) == len(curve.points) else ""
        yield replace(run, name=f"{name} · {sweep_name}", tags=run.tags | tags)


def _without_trial(point: PointRounds, leaders: dict[str, Leader]) -> PointRounds:
    """For a leader of a `tune`, count only the rounds that the tuner counts."""
    leader = leaders.get(point.first.point_id)
    return replace(point, measured=leader.rounds.measured) if leader and point.measured else point


def _series_content(
    curve: Curve,
    diagnosed: Diagnosed,
    sweep: SweepInfo,
    swept_axes: list[str],
    links: Links | None,
    by_span: Container[str],
) -> RunContent:
    first, measured, results = curve.first, curve.measured, [result for result, _ in diagnosed]
    metrics, failed = _metrics(curve), [point for point in curve.points if point.failure]
    name, warnings = curve.title(swept_axes), _load_warning(results)
    if failed:
        name = f"{FAILED_MARK} {name} ({_failures(curve, failed)})"
        warnings.insert(0, _error(curve, failed))
    if any(result.is_loaded for result in results):
        name += LOADED_MARK
    step = "the size" if curve.axis == "size" else markdown.text(curve.axis)
    legend = f"The step is {step}, and a value is the median over rounds."
    if len(measured) > MAX_STEPS:
        legend += (
            f" Curves hold {MAX_STEPS} of {len(measured):,} sizes, with the ends, the best and the "
            "worst; results.csv has all."
        )
    line = links.of_series(curve, content.series_tag(first), swept_axes) if links else ""
    note = [
        content.opening(warnings, line),
        f"{legend} {markdown.text(' '.join(summary.headline(curve.points, swept_axes)))}",
        spans.SPAN_NOTE if any(result.key in by_span for result in results) else "",
        *_remarks(diagnosed, swept_axes),
    ]
    status = Status.OK if measured else (failed or curve.points)[0].status
    is_verified = bool(measured) and not failed and not any(p.unverified for p in measured)
    tags = {
        "kind": "series",
        "series": content.series_tag(first),
        "step": curve.axis,
        "baseline": next(filter(None, (rates(r).baseline for r in results if r.baseline_s)), ""),
        "status": status.value,
        "verified": str(is_verified).lower(),
        NOTE: clipped(note),
        **_outcome_tags(diagnosed),
        **content.origin_tags(first, sweep),
        "host": ",".join(sorted(set(map(sweep.host_of, results))))[:MAX_TAG],
    }
    return RunContent(
        key=repr((series(first), curve.shapes)),
        name=name,
        status="FAILED" if failed else content.run_status(status),
        # The extra millisecond makes the series newer than all of its points.
        time_ms=round(max(result.finished_at for result in results) * 1000) + 1,
        params=_series_params(curve, sweep),
        metrics=metrics,
        tags={name: value for name, value in tags.items() if value},
    )


def _series_params(curve: Curve, sweep: SweepInfo) -> dict[str, str]:
    first, row = curve.first, columns.as_row(curve.first)
    names = ("kernel", "variant", "local_size", *(f"params.{name}" for name in first.params))
    present = (name for name in (*names, *columns.SETTING) if row[name] is not None)
    params = {name: str(row[name]) for name in present if name != "round"}
    for axis, text in (dict.fromkeys(tuned_axes(first), TUNED) | first.follows).items():
        is_built_in = axis in params and not axis.startswith("params.")
        params[axis if is_built_in else f"params.{axis.removeprefix('params.')}"] = text
    params |= first.fields
    if first.along:
        sides = enumerate(zip(first.dims, first.shape, strict=True))
        params |= {f"dims.{dim}": str(side) for i, (dim, side) in sides if i not in first.along}
    ends = dict.fromkeys(units.extent(curve.points[index].first.shape) for index in (0, -1))
    params |= content.further_params(first, sweep) | {"sizes": " to ".join(ends)}
    return {name: value[:MAX_TAG] for name, value in params.items()}


def _metrics(curve: Curve) -> list[tuple[str, float, int]]:
    """Return the name, the value and the step of each metric at no more than `MAX_STEPS` steps.

    Those steps include the ends, each metric's highest and lowest value, and the fastest and the
    slowest point of each section of the curve.
    """
    measured = curve.measured
    values = {curve.step(point): _medians(point) for point in measured}
    steps = set(values)
    if len(steps) > MAX_STEPS:
        steps = set()
        for name in dict.fromkeys(name for medians in values.values() for name in medians):
            column = [(medians[name], step) for step, medians in values.items() if name in medians]
            if len(steps) < MAX_STEPS // 2:  # A pipeline can have any number of stages.
                steps |= {min(column)[1], max(column)[1]}
        steps |= set(map(curve.step, thinned(measured, MAX_STEPS - len(steps))))
        if room := MAX_STEPS - len(steps):
            steps |= set(spaced([step for step in values if step not in steps], room))
    return [(name, value, step) for step in sorted(steps) for name, value in values[step].items()]


def _medians(point: PointRounds) -> dict[str, float]:
    """Return the median over rounds of each metric of a point."""
    rows = [
        {name: float(row[name]) for name in filter(is_curve, row) if row[name] is not None}
        for row in map(columns.as_row, point.measured)
    ]
    if len(rows) == 1:
        return rows[0]
    rounds = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            rounds[name].append(value)
    medians = {n: statistics.median(v) for n, v in rounds.items() if n not in _SPEEDUP_INTERVAL}
    return medians | dict(
        zip(_SPEEDUP_INTERVAL, baseline.speedup_interval(point) or (), strict=False)
    )


def _failures(curve: Curve, failed: Sequence[PointRounds]) -> str:
    """Say how much of a curve failed, as in `wrong_output at 2 of 7 sizes`."""
    statuses = " or ".join(dict.fromkeys(point.status for point in failed))
    if len(curve.points) == 1:
        return statuses
    return f"{statuses} at {len(failed):,} of {len(curve.points):,} sizes"


def _error(curve: Curve, failed: Sequence[PointRounds]) -> str:
    """Return the sentence with which the description of a series that has failures begins."""
    sizes = [str(curve.step(point)) for point in failed[:MAX_LISTED_SIZES]]
    listed = ", ".join(sizes + (["..."] if len(failed) > len(sizes) else []))
    reason = content.first_words((failed[0].failure or failed[0].first).reason)
    return f"**{_failures(curve, failed)}** ({listed}): {reason}"


def _load_warning(results: Sequence[Result]) -> list[str]:
    if not (loaded := sum(result.is_loaded for result in results)):
        return []
    share = f"{loaded:,} of {units.counted(len(results), 'result')}"
    return [f"**{SHARED_DEVICE}**: other programs used the device during {share}."]


def _outcome_tags(diagnosed: Diagnosed) -> dict[str, str]:
    return {
        "statuses": summary.tally(result for result, _ in diagnosed),
        "findings": ",".join(finding.code for finding, _ in summary.findings(diagnosed)),
    }


def _remarks(diagnosed: Diagnosed, swept_axes: Sequence[str]) -> Iterator[str]:
    """Yield the Markdown paragraphs that list the failure reasons and the findings."""
    for group in summary.reasons(result for result, _ in diagnosed)[:MAX_REASONS]:
        where = f"**{group.example.status}**: {markdown.text(group.where(swept_axes))}"
        yield f"{where}\n\n{markdown.block(group.example.reason[:600])}"
    for finding, group in summary.findings(diagnosed):
        words = f"{finding.evidence} ({group.where(swept_axes)})"
        yield f"- **{finding.code}**: {markdown.text(words)} {finding.advice}"
