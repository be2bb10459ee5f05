"""Build the content of a result's MLflow run: its name, params, metrics, tags and description."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from runner import markdown
from runner.analysis.findings.diagnosis import Finding
from runner.analysis.recorded import with_seed_and_options
from runner.results import columns
from runner.results.folder import SweepInfo
from runner.results.naming import curve_axis, fixed_dims, series, title
from runner.results.result import Result, Status
from runner.tracking.edits import NOTE, hashed

if TYPE_CHECKING:
    from runner.tracking.ui.links import Links

# This tag holds the result's key. With the `sweep` tag it identifies the run, so that no result is
# logged twice.
RESULT_TAG = "result"
MAX_TAG = 5000  # Every kind of MLflow store accepts a tag value of this many characters.
MAX_ERROR = 100  # This many characters of an error fit in the first lines of a description.
SHARED_DEVICE = "shared_device"
LOADED_MARK = " (shared device)"
# With `baseline=VARIANT`, these metrics depend on other results, so `resume` can change them.
SPEEDUPS = ("baseline_s", "speedup", "system_speedup", *columns.BASELINE_INTERVAL)
_RUN_STATUS = {Status.OK: "FINISHED", Status.SKIPPED: "KILLED"}


@dataclass(frozen=True)
class RunContent:
    """Everything that is logged for one MLflow run."""

    key: str  # This identifies the run within its sweep.
    name: str
    status: str
    time_ms: int
    params: dict[str, str]
    metrics: list[tuple[str, float, int]]  # Each metric is a name, a value and a step.
    tags: dict[str, str]


@dataclass(frozen=True)
class StoredValues:
    """What a store holds of one run. Of a metric, that is its latest value."""

    params: Mapping[str, str]
    metrics: Mapping[str, float]
    tags: Mapping[str, str]


@dataclass(frozen=True)
class Amendment:
    """A change to a logged run."""

    run_id: str
    content: RunContent  # This has only new params and metrics, and new or changed tags.
    removed_tags: Collection[str]


def run_content(
    result: Result,
    findings: list[Finding],
    sweep: SweepInfo,
    swept_axes: Sequence[str],
    links: "Links | None" = None,
) -> RunContent:
    """Build the run of one result."""
    result = with_seed_and_options(result, sweep)
    row = columns.as_row(result)
    params = (*columns.POINT, *(f"params.{name}" for name in result.params), *columns.SETTING)
    numbers = ("size", "round", *columns.NUMBERS, *map(columns.stage_column, result.stages_s or ()))
    if result.along:  # MLflow sorts and compares a param as text, and a metric as a number.
        numbers += (curve_axis(result),)
    tags = {
        "kind": "point",
        RESULT_TAG: result.key,
        "series": series_tag(result),
        "status": result.status.value,
        "verified": str(result.verified).lower(),
        "reason": result.reason[:MAX_TAG],
        "bound": row["bound"],
        "baseline": row["baseline"],
        "findings": ",".join(finding.code for finding in findings),
        NOTE: point_note(result, findings, links),
        **origin_tags(result, sweep),
    }
    name = title(result, swept_axes)
    if result.status is Status.OK and not result.verified:
        name += " (unverified)"
    if result.is_loaded:
        name += LOADED_MARK
    # Where every dim equals `size`, their params would say nothing and slow the logging by 3%.
    is_cube = len(set(result.shape)) == 1 and not result.along
    further = result.fields if is_cube else columns.dims_and_fields(result)
    present = (name for name in (*params, *further) if row[name] is not None)
    return RunContent(
        key=result.key,
        name=name,
        status=run_status(result.status),
        time_ms=round(result.finished_at * 1000),
        params={name: str(row[name])[:MAX_TAG] for name in present} | further_params(result, sweep),
        metrics=[(name, float(row[name]), 0) for name in numbers if row[name] is not None],
        tags={name: value for name, value in tags.items() if value},
    )


def point_note(result: Result, findings: list[Finding], links: "Links | None") -> str:
    """Write a point's description: its warnings, links, command and findings."""
    warnings = [f"**{result.status}**: {first_words(result.reason)}"] if result.reason else []
    if result.is_loaded:
        warnings.append(f"**{SHARED_DEVICE}**: other programs used the device during the samples.")
    note = [opening(warnings, links.of_point(result, series_tag(result)) if links else "")]
    if links:
        note.append(markdown.block(links.saved.command(result)))
    note += (f"- **{f.code}**: {markdown.text(f.evidence)} {f.advice}" for f in findings)
    if len(result.reason) > MAX_ERROR or "\n" in result.reason:
        note.append(markdown.block(result.reason[: MAX_TAG // 4]))
    return clipped(note)


def opening(warnings: Sequence[str], links: str) -> str:
    """Return the first paragraph of a description.

    Until the user clicks "Show more", MLflow shows five lines of a description. It fades all but
    the first two.
    """
    return "  \n".join(filter(None, [" ".join(warnings), links]))


def first_words(reason: str) -> str:
    """Return the start of a failure's reason, as one line of Markdown."""
    line = " ".join(reason.split())
    return markdown.text(line if len(line) <= MAX_ERROR else f"{line[:MAX_ERROR]}...")


def further_params(result: Result, sweep: SweepInfo) -> dict[str, str]:
    """Return the result's seed, build options and back end as MLflow params."""
    filled = with_seed_and_options(result, sweep)
    values = {name: getattr(filled, name) for name in (*columns.SEED_AND_OPTIONS, "backend")}
    return {name: str(value)[:MAX_TAG] for name, value in values.items() if value is not None}


def speedups(result: Result) -> dict[str, float]:
    """Return those of the metrics in `SPEEDUPS` that the result has."""
    row = columns.as_row(result) if result.baseline_s or result.speedup else {}
    return {name: row[name] for name in SPEEDUPS if row.get(name) is not None}


def run_status(status: Status) -> str:
    return _RUN_STATUS.get(status, "FAILED")


def sweep_tag(sweep: SweepInfo) -> str:
    """Return the sweep's id in a form that is safe inside an MLflow search query.

    An id that was edited by hand could contain a quote.
    """
    return re.sub(r"[^\w+-]", "_", sweep.id)


def series_tag(result: Result) -> str:
    """Return a hash that is equal for the points of one series, in this sweep and in others.

    Links search for this tag, because a search for the params would have to quote users' text.
    """
    return hashed((series(result), fixed_dims(result)))


def sweep_tags(sweep: SweepInfo) -> dict[str, str]:
    return {"sweep": sweep_tag(sweep), "label": (sweep.label or "")[:MAX_TAG]}


def origin_tags(result: Result, sweep: SweepInfo) -> dict[str, str]:
    """Return the tags that say where a result came from: sweep, device, source and host."""
    device = sweep.device(result.device_id)
    return {
        **sweep_tags(sweep),
        "device": device.name,
        "platform": device.platform,
        "driver": device.driver,
        "source_hash": result.source_hash,
        "mlflow.source.git.commit": sweep.provenance.get("git_commit", ""),
        **sweep.provenance_of(result),
    }


def clipped(paragraphs: Iterable[str]) -> str:
    """Join Markdown paragraphs into a description of at most `MAX_TAG` characters.

    A paragraph that does not fit is left out entirely, because cutting it could leave a code block
    open.
    """
    note = ""
    for paragraph in paragraphs:
        if paragraph and len(note) + len(paragraph) + 2 <= MAX_TAG:
            note += f"{paragraph}\n\n"
    return note.rstrip()
