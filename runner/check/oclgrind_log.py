"""Read Oclgrind's log. It exits 0 whatever it finds, so the log is all there is."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

_KINDS = {
    r"data race at (\w+) memory": "data race in {} memory",
    r"Invalid (read|write) of size \d+ at (\w+) memory": "out-of-bounds {} in {} memory",
    r"exceeds static array size": "out-of-bounds index into an array",
    r"divergence detected": "divergent barrier",
}
_PLACE = re.compile(r"At line (\d+)(?: \(column \d+\))? of (.+):$", re.MULTILINE)
_ITEM = re.compile(r"Global\((\d+,\d+,\d+)\)")
_FATAL = re.compile(r"^OCLGRIND FATAL ERROR.*\n\s*(\S.*)(?:\n[ \t].*)*", re.MULTILINE)
_CUT_SHORT = "suppressing further errors"


@dataclass(frozen=True)
class Place:
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Race(Enum):
    """What the two accesses of a data race do."""

    READ_AND_WRITE = auto()
    TWO_WRITES = auto()  # whose values have not been compared
    EQUAL_WRITES = auto()
    UNEQUAL_WRITES = auto()


@dataclass(frozen=True)
class Hazard:
    """One of Oclgrind's reports."""

    kind: str
    places: tuple[Place, ...]  # a race between two lines has both, in the source's order
    detail: str
    race: Race | None = None


def hazards(log: str) -> Iterator[Hazard]:
    """A report starts in the first column, and its details are indented."""
    for report in re.split(r"\n(?=\S)", _FATAL.sub("", log).strip()):
        heading = report.partition("\n")[0].strip()
        if not heading or _CUT_SHORT in heading:
            continue
        found = (
            text.format(*m.groups())
            for rule, text in _KINDS.items()
            if (m := re.search(rule, heading))
        )
        places = {Place(file, int(line)) for line, file in _PLACE.findall(report) if int(line)}
        items = " and ".join(f"({item})" for item in _ITEM.findall(report))
        reached = re.search(r"Only .*", report)
        yield Hazard(
            kind=next(found, heading),
            places=tuple(sorted(places, key=lambda place: (place.file, place.line))),
            detail=reached[0].lower() if reached else items and f"work-item {items}",
            race=_race(heading),
        )


def _race(heading: str) -> Race | None:
    if "data race" not in heading:
        return None
    return Race.TWO_WRITES if heading.startswith("Write-write") else Race.READ_AND_WRITE


def with_values_compared(found: list[Hazard], lenient_log: str) -> list[Hazard]:
    """Tell the races of equal values from the others.

    `lenient_log` is of the same launch without --uniform-writes, which leaves out equal values.
    """
    unequal = {
        (hazard.kind, hazard.places): replace(hazard, race=Race.UNEQUAL_WRITES)
        for hazard in reversed(list(hazards(lenient_log)))
        if hazard.race is Race.TWO_WRITES
    }
    otherwise = Race.TWO_WRITES if _CUT_SHORT in lenient_log else Race.EQUAL_WRITES
    return [
        unequal.get((hazard.kind, hazard.places), replace(hazard, race=otherwise))
        if hazard.race is Race.TWO_WRITES
        else hazard
        for hazard in found
    ]


def fatal_error(text: str) -> str | None:
    """Oclgrind's reason for giving up on a kernel, from its log or from what it printed."""
    found = _FATAL.search(text)
    return found[1].strip() if found else None
