"""Write the lines of links in the descriptions of points, series, sweeps and experiments."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from runner.analysis.series import Curve
from runner.results.naming import axis_label, curve_axis, curve_step, param_axis
from runner.results.rates import rates
from runner.results.result import Result
from runner.tracking.repeat import SavedPoints
from runner.tracking.ui import pages
from runner.tracking.ui.pages import Charts, SweepPages, link

_FAILED = "attributes.status = 'FAILED'"
_MAX_AXIS_COLUMNS = 8


@dataclass(frozen=True)
class Links:
    """Writes the links between the runs of one sweep, as Markdown. The `Mirror` owns it."""

    pages: SweepPages
    saved: SavedPoints
    _point_lines: dict[str, str] = field(default_factory=dict)  # The keys are series tags.

    def of_point(self, result: Result, series_tag: str) -> str:
        if series_tag not in self._point_lines:
            self._point_lines[series_tag] = self._point_line(result, series_tag)
        return self._point_lines[series_tag]

    def _point_line(self, result: Result, series_tag: str) -> str:
        series = pages.table_page(self.pages.series_id, [self._of_sweep, _of_series(series_tag)])
        return _line(
            link("Report", self.pages.report),
            self._source(result),
            link("Series", series),
            link("Sweep", self.pages.sweep_run),
            "To measure this point again:",
        )

    def of_series(self, curve: Curve, series_tag: str, swept_axes: Sequence[str]) -> str:
        results = [result for point in curve.points for result in point.results]
        conditions = [_of_series(series_tag), *_shape_conditions(curve)]
        history = pages.charts_page(
            self.pages.series_id, conditions[:1], charts_of([curve]), newest_first=True
        )
        return _line(
            link("Report", self.pages.report),
            self._source(curve.first),
            *self._points(results, conditions, swept_axes),
            link("This series in all sweeps", history),
            link("Sweep", self.pages.sweep_run),
        )

    def of_sweep(self, curves: Sequence[Curve], swept_axes: Sequence[str]) -> str:
        results = [result for curve in curves for point in curve.points for result in point.results]
        found = [link("Report", self.pages.report)]
        measured = [
            result for curve in curves for point in curve.measured for result in point.measured
        ]
        if measured:
            found.append(link("Charts", self.pages.charts(charts_of(curves))))
        found += self._points(results, [], swept_axes) if results else []
        if len(set(map(curve_step, measured))) > 1:
            # The user can then type another size into the search box.
            largest = max(measured, key=curve_step)
            axis, step, rate = curve_axis(largest), curve_step(largest), _rate(measured)
            shown = _columns(results, rate, swept_axes)
            page = self.pages.points([f"metrics.`{axis}` = {step}"], rate, shown)
            found.append(link(f"Points at {axis}={step}", page))
        return _line(*found)

    @property
    def _of_sweep(self) -> str:
        return pages.of_sweep(self.pages.sweep)

    def _source(self, result: Result) -> str:
        return link("Source", self.pages.artifact(self.saved.source(result)))

    def _points(
        self, results: Sequence[Result], conditions: Sequence[str], swept_axes: Sequence[str]
    ) -> list[str]:
        rate, axis = _rate(results), curve_axis(results[0])
        shown = _columns(results, rate, swept_axes)
        found = [link("Points, fastest first", self.pages.points(conditions, rate, shown))]
        if len({result.shape for result in results}) > 1:
            found.append(link(f"Points by {axis}", self.pages.points(conditions, axis, shown)))
        if any(result.status.failed for result in results):
            shown = [f"metrics.{axis}", "tags.status", "tags.reason"]
            page = self.pages.points([*conditions, _FAILED], axis, shown)
            found.append(link("Failed points", page))
        return found


def experiment_notes(points_id: str, series_id: str) -> tuple[str, str]:
    """Return the descriptions of the experiment of points and of the experiment of series.

    MLflow shows only the first line until the user expands it.
    """
    charts = Charts(step="the size, or the one dimension that varies")
    overlay = pages.charts_page(series_id, ["tags.kind = 'series'"], charts, newest_first=True)
    shown = ["tags.label", "tags.git_commit", "tags.statuses", "tags.findings"]
    sweeps = pages.table_page(series_id, ["tags.kind = 'sweep'"], "", shown)
    onward = _line(
        link("Sweeps and reports", sweeps),
        link("Curves of all sweeps", overlay),
        link("All points", pages.saved_view_page(points_id)),
    )
    points = (
        f"Each run here is one measured point. {onward}\n\n"
        "A point's description links to its report and its source, and has the command that "
        "measures it again. A sweep's description links to its own points, sorted.\n\n"
        "To find one size, search for `metrics.size = 1024`."
    )
    series = (
        f"In the charts, **the step is the size**, or the one dimension that varies. {onward}\n\n"
        "Each curve is one series of one sweep, and its name ends with that sweep's label, commit "
        "or time. A series that is marked ⚠ failed at some sizes. The tag `step` names the "
        "axis along which it runs.\n\n"
        "A run whose name begins with `report:` has a sweep's answer, report and sources."
    )
    return points, series


def charts_of(curves: Sequence[Curve]) -> Charts:
    """Decide how the series runs of these curves are best drawn."""
    drawn = [curve for curve in curves if curve.measured]
    rate = _rate([curve.measured[0].measured[0] for curve in drawn])
    further = _further([point.measured[0] for curve in drawn for point in curve.measured])
    lines = [curve for curve in drawn if len(curve.points) > 1]
    if not lines:
        return Charts(rate, None, further=further)
    steps = sorted({curve.step(point) for curve in lines for point in curve.points})
    axes = " or ".join(dict.fromkeys(curve.axis for curve in lines))
    return Charts(rate, axes, pages.is_geometric(steps), further)


def _further(results: Sequence[Result]) -> tuple[str, ...]:
    """Return the metrics by which these results are compared with a baseline or with a call."""
    further = ["speedup"] if any(result.baseline_s for result in results) else []
    return (*further, "span_s") if any(result.is_call for result in results) else tuple(further)


def _line(*parts: str) -> str:
    return " · ".join(parts)


def _of_series(series_tag: str) -> str:
    return f"tags.series = '{series_tag}'"


def _shape_conditions(curve: Curve) -> list[str]:
    """Select the points of one curve of a series that was split by shape, such as nx512."""
    others = {point.first.shape[1:] for point in curve.points}
    if not curve.shapes or curve.first.along or len(others) > 1:
        return []
    return [f"params.shape LIKE '%x{'x'.join(map(str, others.pop()))}'"]


def _rate(results: Sequence[Result]) -> str:
    """Return the first rate that all the measured kernels among these results have, or time_s."""
    examples = {(r.kernel, r.variant): r for r in results if r.time_s}.values()
    derived = [rates(result) for result in examples]
    return pages.rate_metric([n for n in pages.RATES if all(getattr(d, n) for d in derived)])


def _columns(results: Sequence[Result], rate: str, swept_axes: Sequence[str]) -> list[str]:
    """Choose the columns for a list of these results: the step, the figures and what varies."""
    steps = dict.fromkeys(map(curve_axis, results))
    shown = [f"metrics.{name}" for name in dict.fromkeys([*steps, rate, "time_s", "pct_roofline"])]
    shown += [f"metrics.{name}" for name in _further(results)]
    if any(result.energy_j for result in results):
        shown.append("metrics.energy_j")
    params = {param_axis(name): f"params.{name}" for r in results for name in r.params}
    axes = dict.fromkeys(["local_size", *(params.get(a) or axis_label(a) for a in swept_axes)])
    if any(result.round for result in results):
        axes["round"] = None
    shown += [f"params.{axis}" for axis in axes][:_MAX_AXIS_COLUMNS]
    return [*shown, "tags.status", "tags.findings"]
