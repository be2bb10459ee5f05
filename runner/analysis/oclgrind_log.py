"""Read Oclgrind's log. It exits 0 whatever it finds, so the log is all there is."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_KINDS = {
    r"data race at (\w+) memory": "data race in {} memory",
    r"Invalid (read|write) of size \d+ at (\w+) memory": "out-of-bounds {} in {} memory",
    r"exceeds static array size": "out-of-bounds index into an array",
    r"divergence detected": "divergent barrier",
}
_PLACE = re.compile(r"At line (\d+)(?: \(column \d+\))? of (.+):$", re.MULTILINE)
_ITEM = re.compile(r"Global\((\d+,\d+,\d+)\)")


@dataclass(frozen=True)
class Place:
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Hazard:
    kind: str
    places: tuple[Place, ...]  # a race between two lines has both, in the source's order
    detail: str


def hazards(log: str) -> Iterator[Hazard]:
    """A report starts in the first column, and its details are indented."""
    for report in re.split(r"\n(?=\S)", log.strip()):
        heading = report.partition("\n")[0].strip()
        if not heading or "suppressing further errors" in heading:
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
        )
