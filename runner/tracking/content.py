"""What the run of one result holds."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from runner import markdown
from runner.analysis.findings.diagnosis import Finding
from runner.analysis.recorded import with_seed_and_options
from runner.results import columns as rows
from runner.results.folder import SweepInfo
from runner.results.naming import title
from runner.results.result import Result, Status

RESULT_TAG = "result"  # the result's key: with `sweep`, it makes logging repeatable
MAX_TAG = 5000  # characters, which every kind of store takes
_RUN_STATUS = {Status.OK: "FINISHED", Status.SKIPPED: "KILLED"}


@dataclass(frozen=True)
class RunContent:
    key: str  # unique within a sweep
    name: str
    status: str
    time_ms: int
    params: dict[str, str]
    metrics: list[tuple[str, float, int]]  # name, value and step
    tags: dict[str, str]


def run_content(
    result: Result, findings: list[Finding], sweep: SweepInfo, swept_axes: Sequence[str]
) -> RunContent:
    row = rows.as_row(result)
    params = (*rows.POINT, *(f"params.{name}" for name in result.params), *rows.SETTING)
    numbers = ("size", "round", *rows.NUMBERS, *map(rows.stage_column, result.stages_s or ()))
    tags = {
        "kind": "point",
        RESULT_TAG: result.key,
        "status": result.status.value,
        "verified": str(result.verified).lower(),
        "reason": result.reason[:MAX_TAG],
        "bound": row["bound"],
        **origin_tags(result, sweep),
        **finding_tags(result, findings),
    }
    return RunContent(
        key=result.key,
        name=title(result, swept_axes)
        + (" (unverified)" if result.status is Status.OK and not result.verified else ""),
        status=run_status(result.status),
        time_ms=round(result.finished_at * 1000),
        params={name: str(row[name]) for name in params} | seed_and_options(result, sweep),
        metrics=[(name, float(row[name]), 0) for name in numbers if row[name] is not None],
        tags={name: value for name, value in tags.items() if value},
    )


def seed_and_options(result: Result, sweep: SweepInfo) -> dict[str, str]:
    """As MLflow's params."""
    whole = with_seed_and_options(result, sweep)
    values = {name: getattr(whole, name) for name in rows.SEED_AND_OPTIONS}
    return {name: str(value)[:MAX_TAG] for name, value in values.items() if value is not None}


def run_status(status: Status) -> str:
    return _RUN_STATUS.get(status, "FAILED")


def sweep_tag(sweep: SweepInfo) -> str:
    """The id, which goes into queries. One that was edited by hand could hold a quote."""
    return re.sub(r"[^\w+-]", "_", sweep.id)


def origin_tags(result: Result, sweep: SweepInfo) -> dict[str, str]:
    device = sweep.device(result.device_id)
    return {
        "sweep": sweep_tag(sweep),
        "device": device.name,
        "platform": device.platform,
        "driver": device.driver,
        "source_hash": result.source_hash,
        "mlflow.source.git.commit": sweep.provenance.get("git_commit", ""),
        **sweep.provenance_of(result),
    }


def finding_tags(result: Result, findings: list[Finding]) -> dict[str, str]:
    notes = [f"- **{f.code}**: {markdown.text(f.evidence)} {f.advice}" for f in findings]
    if result.reason:
        notes += [f"**{result.status}**", markdown.block(result.reason[: MAX_TAG // 4])]
    return {"findings": ",".join(f.code for f in findings), "mlflow.note.content": clipped(notes)}


def clipped(paragraphs: Iterable[str]) -> str:
    """A description of those paragraphs that fit whole, so that none loses its closing fence."""
    note = ""
    for paragraph in paragraphs:
        if len(note) + len(paragraph) + 2 <= MAX_TAG:
            note += f"{paragraph}\n\n"
    return note.rstrip()
