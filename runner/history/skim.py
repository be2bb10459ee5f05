"""Look through the journals of many sweeps, and parse only the lines that are wanted.

Parsing a journal of 8,000 points takes a quarter of a second. Its lines begin with the fields that
name the point, so a pattern can pick out the few lines of interest ten times as fast. A line
that the pattern does not fit is parsed in full, so skimming never misses a result.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from runner.history.catalog import Notify, SavedSweep, passed_over
from runner.results.journal import format_result, parse_result
from runner.results.result import Result, Status
from runner.results.shards import JOURNAL, SHARDS
from runner.units import counted

_TEXT = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_LINE = re.compile(
    rb'\{(?P<key>"point_id":%(text)b,"round":\d+),'
    rb'(?P<outline>"kernel":%(text)b,"variant":%(text)b,"shape":\[[\d,]*\],'
    rb'"local_size":%(text)b,"params":\{.*?\}),"dtype":'
    rb'(?:[^,]*+,)+?"status":"(?P<status>\w+)","reason":' % {b"text": _TEXT}
)
_BUFFER_BYTES = 2**18


class Outline(NamedTuple):
    """The fields of a result that can be read without parsing its whole line."""

    kernel: str
    variant: str
    shape: tuple[int, ...]
    local_size: str
    params: tuple[tuple[str, int | float | str], ...]


class Line(NamedTuple):
    """Where one result lies in a journal."""

    journal: Path
    offset: int
    outline: Outline


def skim(sweep: SavedSweep, is_wanted: Callable[[Outline], bool], notify: Notify) -> list[Line]:
    """Return a line for each wanted result of a sweep. `notify` is told of any damage."""
    lines: dict[bytes, Line] = {}
    for journal, offset, match in _matches(sweep, notify):
        if is_wanted(outline := _outline(match["outline"])):
            # Two shards may hold the same result.
            lines.setdefault(match["key"], Line(journal, offset, outline))
    return list(lines.values())


def count_statuses(sweep: SavedSweep, notify: Notify) -> dict[Status, int]:
    """Count a sweep's results by status. `notify` is told of any damage."""
    by_key = {match["key"]: match["status"] for _, _, match in _matches(sweep, notify)}
    counts = Counter(by_key.values())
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


def _matches(sweep: SavedSweep, notify: Notify) -> Iterator[tuple[Path, int, re.Match[bytes]]]:
    """Yield each result's journal, its offset there, and the match of `_LINE` on it."""
    damaged = 0
    names = [JOURNAL, *(f"{SHARDS}/{name}" for name in sweep.info.shards)]
    for journal in map(sweep.folder.path.joinpath, names):
        try:
            with journal.open("rb", buffering=_BUFFER_BYTES) as file:
                offset = len(file.readline())  # The first line is the header.
                for text in file:
                    if not text.endswith(b"\n"):  # A running sweep may be writing this line.
                        damaged += not sweep.folder.is_in_use()
                    elif match := (text.endswith(b"}\n") and _LINE.match(text)) or _rematch(text):
                        yield journal, offset, match
                    else:
                        damaged += 1
                    offset += len(text)
        except FileNotFoundError:
            continue  # A sweep that began on a cluster has no main journal.
        except OSError as error:
            notify(passed_over(sweep.folder, error))
    if damaged:
        notify(_damage_note(sweep, damaged))


def _rematch(text: bytes) -> re.Match[bytes] | None:
    """Match a line that another program has formatted. Return None if the line is damaged."""
    result = parse_result(text)
    return _LINE.match(format_result(result)) if result else None


@lru_cache(maxsize=2**16)
def _outline(text: bytes) -> Outline:
    try:
        data: dict[str, Any] = json.loads(b"{%b}" % text)
    except ValueError:
        return Outline("", "", (), "", ())  # If this is wanted, `read` reports the damage.
    shape, params = tuple(data["shape"]), tuple(data["params"].items())
    return Outline(data["kernel"], data["variant"], shape, data["local_size"], params)


def _without_samples(text: bytes) -> bytes:
    """Empty a line's list of samples, which takes most of the time to parse."""
    before, opening, rest = text.partition(b',"samples_s":[')
    return before + opening + rest[rest.find(b"]") :] if opening else text


def _damage_note(sweep: SavedSweep, lines: int) -> str:
    return f"Passed over {counted(lines, 'damaged line')} in the journal of {sweep.folder.path}."
