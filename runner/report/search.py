"""Show the answer of a `tune`: its leaders, and how the best figure fell from trial to trial."""

from collections.abc import Iterator
from dataclasses import dataclass

from runner.analysis.summary import unit_for
from runner.analysis.tuning import Trial, TunedProblem, overrides
from runner.palette import colour
from runner.report import chart
from runner.report.chart import Chart, Json, plain, short
from runner.report.data import ReportData
from runner.report.tables import Column, Table, figures, filled
from runner.units import figure

MAX_CHARTS = 6  # Later problems have their answer and their leaders, but no chart.
MAX_TRIALS = 3000  # A chart shows at most this many trials, besides those that were a new best.


@dataclass(frozen=True)
class Search:
    """What the report shows for one problem of a `tune`."""

    prefix: str
    problem: TunedProblem
    leaders: Table | None
    chart: Chart | None


def searches(sweeps: list[ReportData]) -> Iterator[Search]:
    problems = [(data, each) for data in sweeps if data.tuning for each in data.tuning.problems]
    for number, (data, problem) in enumerate(problems):
        has_chart = number < MAX_CHARTS and any(trial.cost for trial in problem.trials)
        leaders = _leaders(problem, f"leaders-{number + 1}") if problem.leaders else None
        yield Search(data.prefix, problem, leaders, _progress(problem) if has_chart else None)


def _leaders(problem: TunedProblem, id_: str) -> Table:
    leaders, text = problem.leaders, problem.objective.text
    unit = unit_for(leader.rounds for leader in leaders)
    notes = [
        ", ".join(
            word for word, holds in (("default", one.is_default), ("tie", one.is_tied)) if holds
        )
        for one in leaders
    ]
    columns = [
        Column("leaders, measured again", [leader.name for leader in leaders], is_text=True),
        figures(problem.objective.value, [leader.cost for leader in leaders], text),
        figures("from", [min(leader.costs) for leader in leaders], text),
        figures("to", [max(leader.costs) for leader in leaders], text),
        figures(unit.name, [unit.of(leader.rounds) for leader in leaders], figure),
        Column("note", notes, is_text=True),
    ]
    return Table(id_, "", "", filled(columns), range(len(leaders)))


def _progress(problem: TunedProblem) -> Chart:
    """Chart each trial's figure, and the best so far, against the number of trials."""
    objective, trials = problem.objective, problem.trials
    passed = [trial for trial in trials if trial.cost]
    steps = [trial for trial in passed if trial.cost == trial.best]
    # The axis takes the unit in which the best figure is written, such as ms.
    least = steps[-1].best or 1
    unit = objective.text(least).split()[-1]
    scale = {"m": 1e-3, "µ": 1e-6, "n": 1e-9}.get(unit[0], 1)

    def scaled(cost: float | None) -> float | None:
        return short(cost / scale) if cost else None

    def hover(trial: Trial) -> str:
        outcome = objective.text(trial.cost) if trial.cost else _why_out(trial)
        return f"{plain(overrides(trial.result))}<br>trial {trial.number}: {outcome}"

    shown = passed[:: -(-len(passed) // MAX_TRIALS)]
    traces: list[Json] = [
        {
            "name": "best so far",
            "x": [trial.number for trial in (*steps, trials[-1])],
            "y": [scaled(trial.best) for trial in (*steps, trials[-1])],
            "mode": "lines",
            "line": {"color": colour(0), "width": 2, "shape": "hv"},
            "hovertext": [hover(trial) for trial in (*steps, steps[-1])],
            "hoverinfo": "text",
        },
        {
            "name": "trial",
            "x": [trial.number for trial in shown],
            "y": [scaled(trial.cost) for trial in shown],
            "mode": "markers",
            "marker": {"color": chart.GREY, "size": 6},
            "hovertext": list(map(hover, shown)),
            "hoverinfo": "text",
        },
    ]
    if problem.default:
        level = {"x": [1, len(trials)], "y": [scaled(problem.default.cost)] * 2, "mode": "lines"}
        name = f"default, {objective.text(problem.default.cost)}"
        traces.append(level | {"name": name, "line": chart.CEILING, "hoverinfo": "name"})
    if out := [trial for trial in trials if not trial.cost]:
        marks = [(trial.number, hover(trial)) for trial in out[: chart.MAX_MARKERS]]
        traces.append(chart.bottom_marks(f"cannot win ({len(out):,})", marks, chart.FAILED))
    layout = {
        "xaxis": chart.axis(
            "trials", tickformat=",d", **({"dtick": 1} if len(trials) < 12 else {})
        ),
        "yaxis": chart.log_axis(
            f"{objective} in {unit}", (y for t in traces[:3] for y in t["y"] if "yaxis" not in t)
        ),
        "yaxis2": chart.BOTTOM_AXIS,
    }
    caption = (
        "A trial is one measurement, so the best trial is partly luck. The answer comes from "
        "measuring the leaders again."
    )
    caption += f" Shown: {len(shown):,} of {len(passed):,} trials." if shown != passed else ""
    return Chart("trials", f"Best {objective} against trials", caption, traces, layout, 320)


def _why_out(trial: Trial) -> str:
    result = trial.result
    if result.status.failed:
        return result.status.value
    return "no figure" if result.verified else "unverified"
