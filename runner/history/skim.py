"""Look through the journals of many sweeps, and parse only the lines that are wanted.

Parsing a journal of 8,000 points takes a quarter of a second. Its lines begin with the fields that
name the point, so a pattern can pick out the few lines of interest twenty times as fast. A line
that the pattern does not fit is parsed in full, so skimming never misses a result.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from runner.history.catalog import Notify, SavedSweep, passed_over
from runner.results.journal import parse_result
from runner.results.result import Result, Status
from runner.results.shards import JOURNAL, SHARDS
from runner.units import counted

_LINE = re.compile(
    rb'\{"point_id":"(?P<id>[^"]*)","round":(?P<round>\d+),'
    rb'(?P<outline>"kernel":"[^"]*","variant":"[^"]*","shape":\[[\d,]*\],'
    rb'"local_size":"[^"]*","params":\{[^}]*\}),"dtype":'
)
_STATUS = re.compile(rb'"status":"(\w+)","reason":')
_BUFFER_BYTES = 2**18


class Outline(NamedTuple):
    """The fields of a result that can be read without parsing its whole line."""

    kernel: str
    variant: str
    shape: tuple[int, ...]
    local_size: str
    params: tuple[tuple[str, int | float | str], ...]


class Line(NamedTuple):
    """Where one result lies in a journal, with what skimming could tell about it."""

    journal: Path
    offset: int
    point_id: bytes
    outline: Outline
    status: bytes


def skim(sweep: SavedSweep, notify: Notify) -> list[Line]:
    """Return a line for each result of a sweep. `notify` is told of any damage."""
    lines: dict[tuple[bytes, bytes], Line] = {}
    damaged = 0
    journals = [JOURNAL, *(f"{SHARDS}/{name}" for name in sweep.info.shards)]
    try:
        for journal in map(sweep.folder.path.joinpath, journals):
            for offset, text in _lines(journal):
                if not text.endswith(b"\n"):
                    damaged += not sweep.folder.is_in_use()
                elif offset and (found := _skim_line(journal, offset, text)):
                    lines.setdefault(*found)  # Two shards may hold the same result.
                elif offset:
                    damaged += 1
    except OSError as error:
        notify(passed_over(sweep.folder, error))
        return []
    if damaged:
        notify(_damage_note(sweep, damaged))
    return list(lines.values())


def statuses(lines: Iterable[Line]) -> dict[Status, int]:
    """Count the results of each status."""
    counts = Counter(line.status for line in lines)
    return {status: counts[status.encode()] for status in Status if counts[status.encode()]}


def read(sweep: SavedSweep, lines: list[Line], notify: Notify) -> list[Result]:
    """Parse the results that `lines` point to. Their samples are left out."""
    results = []
    try:
        for journal in dict.fromkeys(line.journal for line in lines):
            with journal.open("rb") as file:
                for line in lines:
                    if line.journal is journal:
                        file.seek(line.offset)
                        results.append(parse_result(_without_samples(file.readline())))
    except OSError as error:
        notify(passed_over(sweep.folder, error))
        return []
    whole = [r for r in results if r and r.device_id in sweep.info.all_devices]
    if len(whole) < len(results):
        notify(_damage_note(sweep, len(results) - len(whole)))
    return whole


def _lines(journal: Path) -> Iterator[tuple[int, bytes]]:
    """Yield each line with its offset. A sweep that began on a cluster has no main journal."""
    with suppress(FileNotFoundError), journal.open("rb", buffering=_BUFFER_BYTES) as file:
        offset = 0
        for text in file:
            yield offset, text
            offset += len(text)


def _skim_line(journal: Path, offset: int, text: bytes) -> tuple[tuple[bytes, bytes], Line] | None:
    """Return the key of the line's result and the line, or None if the line is damaged."""
    match = _LINE.match(text)
    status = match and text.endswith(b"}\n") and _STATUS.search(text, match.end())
    if match and status and (outline := _outline(match["outline"])):
        return (match["id"], match["round"]), Line(journal, offset, match["id"], outline, status[1])
    if not (result := parse_result(text)):
        return None
    params = tuple(result.params.items())
    outline = Outline(result.kernel, result.variant, result.shape, result.local_size, params)
    point_id = result.point_id.encode()
    line = Line(journal, offset, point_id, outline, result.status.encode())
    return (point_id, b"%d" % result.round), line


@lru_cache(maxsize=2**16)
def _outline(text: bytes) -> Outline | None:
    try:
        data: dict[str, Any] = json.loads(b"{%b}" % text)
    except ValueError:
        return None
    shape, params = tuple(data["shape"]), tuple(data["params"].items())
    return Outline(data["kernel"], data["variant"], shape, data["local_size"], params)


def _without_samples(text: bytes) -> bytes:
    """Empty a line's list of samples, which takes most of the time to parse."""
    before, opening, rest = text.partition(b',"samples_s":[')
    return before + opening + rest[rest.find(b"]") :] if opening else text


def _damage_note(sweep: SavedSweep, lines: int) -> str:
    return f"Passed over {counted(lines, 'damaged line')} in the journal of {sweep.folder.path}."
