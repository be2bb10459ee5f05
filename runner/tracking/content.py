"""Build the content of a result's MLflow run: its name, params, metrics, tags and description.

Users can edit a run's description in MLflow's UI. The functions at the end of this module detect
such an edit, so that a later `sync` does not overwrite it.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from runner import markdown
from runner.analysis.findings.diagnosis import Finding
from runner.analysis.recorded import with_seed_and_options
from runner.results import columns
from runner.results.folder import SweepInfo
from runner.results.naming import title
from runner.results.result import Result, Status

# This tag holds the result's key. With the `sweep` tag it identifies the run, so that no result is
# logged twice.
RESULT_TAG = "result"
MAX_TAG = 5000  # Every kind of MLflow store accepts a tag value of this many characters.
_RUN_STATUS = {Status.OK: "FINISHED", Status.SKIPPED: "KILLED"}

NOTE = "mlflow.note.content"  # MLflow shows this tag as the run's description.
# This tag holds a hash of the description as the mirror wrote it.
_NOTE_HASH = "runner.description"

# Release 0.1.0 stored no hash. These patterns match every line that it wrote, so a description with
# any other line was edited by a user.
_FENCED = re.compile(r"^(`{3,})\n.*?\n\1$", re.MULTILINE | re.DOTALL)
_TALLY = r"Results: [\w ,]+\. The report is among the artifacts\."
_HEADLINE = re.compile(rf"\A(- .*\n)+\n(?={_TALLY})")
_RELEASED_LINE = re.compile(
    rf"|{_TALLY}|- \*\*\w+\*\*: .*|\*\*\w+\*\*(: .*)?|\[Report\]\(.*"
    r"|The step is the size, .*(over rounds|has all)\."
)


@dataclass(frozen=True)
class RunContent:
    """Everything that is logged for one MLflow run.

    A series run stores a hash of this object's `repr`. Renaming the class or a field changes that
    hash, and makes the next `sync` replace every series run.
    """

    key: str  # This identifies the run within its sweep.
    name: str
    status: str
    time_ms: int
    params: dict[str, str]
    metrics: list[tuple[str, float, int]]  # Each metric is a name, a value and a step.
    tags: dict[str, str]


def run_content(
    result: Result, findings: list[Finding], sweep: SweepInfo, swept_axes: Sequence[str]
) -> RunContent:
    """Build the run of one result."""
    row = columns.as_row(result)
    params = (*columns.POINT, *(f"params.{name}" for name in result.params), *columns.SETTING)
    numbers = ("size", "round", *columns.NUMBERS, *map(columns.stage_column, result.stages_s or ()))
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
    unverified = result.status is Status.OK and not result.verified
    return RunContent(
        key=result.key,
        name=title(result, swept_axes) + (" (unverified)" if unverified else ""),
        status=run_status(result.status),
        time_ms=round(result.finished_at * 1000),
        params={name: str(row[name]) for name in params} | seed_and_options(result, sweep),
        metrics=[(name, float(row[name]), 0) for name in numbers if row[name] is not None],
        tags={name: value for name, value in tags.items() if value},
    )


def seed_and_options(result: Result, sweep: SweepInfo) -> dict[str, str]:
    """Return the result's seed and build options as MLflow params."""
    filled = with_seed_and_options(result, sweep)
    values = {name: getattr(filled, name) for name in columns.SEED_AND_OPTIONS}
    return {name: str(value)[:MAX_TAG] for name, value in values.items() if value is not None}


def run_status(status: Status) -> str:
    return _RUN_STATUS.get(status, "FAILED")


def sweep_tag(sweep: SweepInfo) -> str:
    """Return the sweep's id in a form that is safe inside an MLflow search query.

    An id that was edited by hand could contain a quote.
    """
    return re.sub(r"[^\w+-]", "_", sweep.id)


def origin_tags(result: Result, sweep: SweepInfo) -> dict[str, str]:
    """Return the tags that say where a result came from: sweep, device, source and host."""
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
    """Return the `findings` tag, and a description with the findings and any failure reason."""
    notes = [f"- **{f.code}**: {markdown.text(f.evidence)} {f.advice}" for f in findings]
    if result.reason:
        notes += [f"**{result.status}**", markdown.block(result.reason[: MAX_TAG // 4])]
    return {"findings": ",".join(f.code for f in findings), NOTE: clipped(notes)}


def clipped(paragraphs: Iterable[str]) -> str:
    """Join Markdown paragraphs into a description of at most `MAX_TAG` characters.

    A paragraph that does not fit is left out entirely, because cutting it could leave a code block
    open.
    """
    note = ""
    for paragraph in paragraphs:
        if len(note) + len(paragraph) + 2 <= MAX_TAG:
            note += f"{paragraph}\n\n"
    return note.rstrip()


def with_note_hash(tags: Mapping[str, str]) -> dict[str, str]:
    """Add a hash of the description to `tags`, by which a later edit can be detected."""
    return {**tags, _NOTE_HASH: _note_hash(tags[NOTE])} if NOTE in tags else dict(tags)


def keeping_edits(tags: Mapping[str, str], stored: Mapping[str, str]) -> dict[str, str]:
    """Return `tags`, but keep the description in `stored` if a user has edited it.

    `stored` holds the tags of the run that is being updated or replaced.
    """
    if NOTE in tags and _is_edited(stored, tags[NOTE]):
        return with_note_hash(tags) | {NOTE: stored.get(NOTE, "")}
    return with_note_hash(tags)


def _is_edited(stored: Mapping[str, str], wanted: str) -> bool:
    """Whether a user changed the stored description. `wanted` is the one we would write now."""
    note = stored.get(NOTE, "")
    if _NOTE_HASH in stored:
        return _note_hash(note) != stored[_NOTE_HASH]
    # If the count of results is the same, we would write the same description again. So any
    # difference is taken to be the user's edit.
    if (tally := re.search(_TALLY, wanted)) and tally[0] in note:
        return note != wanted
    lines = _FENCED.sub("", _HEADLINE.sub("", note)).splitlines()
    return not all(map(_RELEASED_LINE.fullmatch, lines))


def short_hash(data: bytes) -> str:
    """Return a hash for use in a tag. Existing stores hold these hashes, so it must not change."""
    return hashlib.sha256(data).hexdigest()[:16]


def _note_hash(note: str) -> str:
    return short_hash(note.encode(errors="replace"))
