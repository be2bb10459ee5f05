"""What the run of one result holds."""

from dataclasses import dataclass

from runner.analysis.finding import Finding
from runner.results import row as rows
from runner.results.folder import Description
from runner.results.naming import title
from runner.results.record import Result, Status

RESULT_TAG = "result"  # the result's key: with `sweep`, it makes logging repeatable
_RUN_STATUS = {Status.OK: "FINISHED", Status.SKIPPED: "KILLED"}


@dataclass(frozen=True)
class RunContent:
    name: str
    status: str
    time_ms: int
    params: dict[str, str]
    metrics: dict[str, float]
    tags: dict[str, str]


def run_content(result: Result, findings: list[Finding], sweep: Description) -> RunContent:
    row = rows.as_row(result)
    params = (*rows.POINT, *(f"params.{name}" for name in result.params), *rows.SETTING)
    numbers = ("size", "round", *rows.NUMBERS)
    device = sweep.device(result.device_id)
    tags = {
        "kind": "point",
        "sweep": sweep.id,
        RESULT_TAG: result.key,
        "status": result.status.value,
        "verified": str(result.verified).lower(),
        "reason": result.reason,
        "bound": row["bound"],
        "device": device.name,
        "platform": device.platform,
        "driver": device.driver,
        "source_hash": result.source_hash,
        "mlflow.source.git.commit": sweep.provenance.get("git_commit"),
        **sweep.provenance,
        **finding_tags(findings),
    }
    return RunContent(
        name=title(result)
        + (" (unverified)" if result.status is Status.OK and not result.verified else ""),
        status=_RUN_STATUS.get(result.status, "FAILED"),
        time_ms=round(result.finished_at * 1000),
        params={name: str(row[name]) for name in params},
        metrics={name: float(row[name]) for name in numbers if row[name] is not None},
        tags={name: value for name, value in tags.items() if value},
    )


def finding_tags(findings: list[Finding]) -> dict[str, str]:
    notes = (f"- **{f.code}**: {f.evidence} {f.advice}" for f in findings)
    return {"findings": ",".join(f.code for f in findings), "mlflow.note.content": "\n".join(notes)}
