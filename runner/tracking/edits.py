"""Detect what a user has changed in MLflow's UI, so that a later `sync` does not overwrite it.

Beside a description or a name, the mirror stores a hash of it. A text that no longer has that hash
was edited. Release 0.1.0 stored no hashes, so its texts are recognised by their wording.
"""

import hashlib
import re
from collections.abc import Mapping

NOTE = "mlflow.note.content"  # MLflow shows this tag as the description of a run or an experiment.
NAME = "mlflow.runName"
NOTE_HASH = "runner.description"
NAME_HASH = "runner.name"

# These patterns match every line that release 0.1.0 wrote.
_FENCED = re.compile(r"^(`{3,})\n.*?\n\1$", re.MULTILINE | re.DOTALL)
_TALLY = r"Results: [\w ,]+\. The report is among the artifacts\."
_BEST = (
    r"(No point was measured\.|.*: (\S+ \S+ in )?\S+ \S?s( \(unverified\))?"
    r"(, bound by its launch|, with the kernel at \d+% of the \w+ ceiling)?\."
    r"( That is \S+ the slowest at this size, ((?!\. ).)*\.)?"
    r"( It runs at \S+ the speed of NumPy on the host\.)?)"
)
_RELEASED_LINE = re.compile(
    rf"|{_TALLY}|- {_BEST}|\[Report\]\(\S*\) · {_BEST}|- \*\*\w+\*\*: .*|\*\*\w+\*\*(: .*)?"
    r"|The step is the size, .*(over rounds|has all)\."
)
_RELEASED_REPORT_NAME = re.compile(r"report: .*, \d{4}-\d\d-\d\d \d\d:\d\d")


def short_hash(data: bytes) -> str:
    """Return a hash for use in a tag. Existing stores hold these hashes, so it must not change."""
    return hashlib.sha256(data).hexdigest()[:16]


def hashed(value: object) -> str:
    return short_hash(repr(value).encode())


def text_hash(text: str) -> str:
    return short_hash(text.encode(errors="replace"))


def with_note_hash(tags: Mapping[str, str]) -> dict[str, str]:
    """Add a hash of the description to `tags`, by which a later edit can be detected."""
    return {**tags, NOTE_HASH: text_hash(tags[NOTE])} if NOTE in tags else dict(tags)


def keeping_edits(tags: Mapping[str, str], stored: Mapping[str, str]) -> dict[str, str]:
    """Return `tags` with hashes, but keep the description and the name if a user has edited them.

    `stored` holds the tags of the run or the experiment that is being updated or replaced.
    """
    kept = with_note_hash(tags)
    if NOTE in tags and _is_note_edited(stored, tags[NOTE]):
        kept[NOTE] = stored.get(NOTE, "")
    if NAME in tags:
        kept[NAME_HASH] = text_hash(tags[NAME])
        if NAME in stored and _is_renamed(stored, tags[NAME]):
            kept[NAME] = stored[NAME]
    return kept


def _is_note_edited(stored: Mapping[str, str], wanted: str) -> bool:
    """Whether a user changed the stored description. `wanted` is the one we would write now."""
    note = stored.get(NOTE, "")
    if NOTE_HASH in stored:
        return text_hash(note) != stored[NOTE_HASH]
    # A code block can hold any text. But if the count of results is the same, we would write the
    # same blocks again, so a block that differs was edited.
    if (tally := re.search(_TALLY, wanted)) and tally[0] in note:
        blocks = [match[0] for match in _FENCED.finditer(note)]
        if any(block not in wanted for block in blocks):
            return True
    return not all(map(_RELEASED_LINE.fullmatch, _FENCED.sub("", note).splitlines()))


def _is_renamed(stored: Mapping[str, str], wanted: str) -> bool:
    name = stored[NAME]
    if NAME_HASH in stored:
        return text_hash(name) != stored[NAME_HASH]
    if _RELEASED_REPORT_NAME.fullmatch(name):
        return False
    # The name of a series has only gained words since that release.
    return not set(name.split()) <= {*wanted.split(), "(unverified)"}
