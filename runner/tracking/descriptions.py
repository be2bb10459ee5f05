"""Tell a run's description that a user has edited from one that the mirror wrote."""

import hashlib
import re
from collections.abc import Mapping

NOTE = "mlflow.note.content"
_WRITTEN = "runner.description"  # a hash of the description as the mirror wrote it

# Release 0.1.0 kept no hash, so its descriptions are known by their form.
_FENCED = re.compile(r"^(`{3,})\n.*?\n\1$", re.MULTILINE | re.DOTALL)
_TALLY = r"Results: [\w ,]+\. The report is among the artifacts\."
_HEADLINE = re.compile(rf"\A(- .*\n)+\n(?={_TALLY})")
_RELEASED_LINE = re.compile(
    rf"|{_TALLY}|- \*\*\w+\*\*: .*|\*\*\w+\*\*(: .*)?|\[Report\]\(.*"
    r"|The step is the size, .*(over rounds|has all)\."
)


def signed(tags: Mapping[str, str]) -> dict[str, str]:
    """`tags`, with the hash by which their description is later known as ours."""
    return {**tags, _WRITTEN: _hashed(tags[NOTE])} if NOTE in tags else dict(tags)


def keeping_edits(tags: Mapping[str, str], stored: Mapping[str, str]) -> dict[str, str]:
    """The `tags` to write over, or in place of, a run that has the tags `stored`."""
    if NOTE in tags and _is_edited(stored, tags[NOTE]):
        return signed(tags) | {NOTE: stored.get(NOTE, "")}
    return signed(tags)


def _is_edited(stored: Mapping[str, str], wanted: str) -> bool:
    note = stored.get(NOTE, "")
    if _WRITTEN in stored:
        return _hashed(note) != stored[_WRITTEN]
    # A sweep with no new result has nothing new to say, so any difference may be the user's.
    if (tally := re.search(_TALLY, wanted)) and tally[0] in note:
        return note != wanted
    lines = _FENCED.sub("", _HEADLINE.sub("", note)).splitlines()
    return not all(map(_RELEASED_LINE.fullmatch, lines))


def _hashed(note: str) -> str:
    return hashlib.sha256(note.encode(errors="replace")).hexdigest()[:16]
