"""Parse the log of the simulator Oclgrind into hazards, such as data races.

Oclgrind exits with status 0 whatever it finds, so the log is the only evidence of a problem.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from runner.check.hazard import Hazard, Place, Race

# This maps a pattern in the first line of an Oclgrind report to the runner's wording.
_KINDS = {
    r"data race at (\w+) memory": "data race in {} memory",
    r"Invalid (read|write) of size \d+ at (\w+) memory": "out-of-bounds {} in {} memory",
    r"exceeds static array size": "out-of-bounds index into an array",
    r"divergence detected": "divergent barrier",
}
_PLACE = re.compile(r"At line (\d+)(?: \(column \d+\))? of (.+):$", re.MULTILINE)
_ITEM = re.compile(r"Global\((\d+,\d+,\d+)\)")
_FATAL = re.compile(r"^OCLGRIND FATAL ERROR.*\n\s*(\S.*)(?:\n[ \t].*)*", re.MULTILINE)
# Oclgrind writes this when it reaches its limit of reports and omits the rest.
_CUT_SHORT = "suppressing further errors"


def hazards(log: str) -> Iterator[Hazard]:
    """Yield one hazard for each report in `log`.

    A report starts with a line that is not indented, and its details are on indented lines.
    """
    for report in re.split(r"\n(?=\S)", _FATAL.sub("", log).strip()):
        heading = report.partition("\n")[0].strip()
        if not heading or _CUT_SHORT in heading:
            continue
        places = {Place(file, int(line)) for line, file in _PLACE.findall(report) if int(line)}
        items = " and ".join(f"({item})" for item in _ITEM.findall(report))
        reached = re.search(r"Only .*", report)
        yield Hazard(
            kind=_kind(heading),
            places=tuple(sorted(places)),
            detail=reached[0].lower() if reached else items and f"work-item {items}",
            race=_race(heading),
        )


def _kind(heading: str) -> str:
    """Reword the first line of a report. A line that matches no known pattern is kept as it is."""
    for pattern, wording in _KINDS.items():
        if match := re.search(pattern, heading):
            return wording.format(*match.groups())
    return heading


def _race(heading: str) -> Race | None:
    if "data race" not in heading:
        return None
    return Race.TWO_WRITES if heading.startswith("Write-write") else Race.READ_AND_WRITE


def with_values_compared(found: list[Hazard], lenient_log: str) -> list[Hazard]:
    """Mark each write-write race in `found` as writing equal or unequal values.

    `lenient_log` comes from the same launch without the option --uniform-writes. In that mode
    Oclgrind reports a write-write race only if the values differ. So a race that is missing from
    `lenient_log` writes equal values, unless that log was cut short.
    """
    unequal: dict[tuple[str, tuple[Place, ...]], Hazard] = {}
    for hazard in hazards(lenient_log):
        if hazard.race is Race.TWO_WRITES:
            key = (hazard.kind, hazard.places)
            unequal.setdefault(key, replace(hazard, race=Race.UNEQUAL_WRITES))
    otherwise = Race.TWO_WRITES if _CUT_SHORT in lenient_log else Race.EQUAL_WRITES
    return [
        unequal.get((hazard.kind, hazard.places), replace(hazard, race=otherwise))
        if hazard.race is Race.TWO_WRITES
        else hazard
        for hazard in found
    ]


def fatal_error(text: str) -> str | None:
    """Return the reason why Oclgrind could not run a kernel, if its log or output has one."""
    found = _FATAL.search(text)
    return found[1].strip() if found else None
