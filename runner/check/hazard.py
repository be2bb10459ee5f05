"""What `check` finds in a point, in a form that is the same for every tool."""

from dataclasses import dataclass
from enum import Enum, auto

from runner.results.result import Result


@dataclass(frozen=True, order=True)
class Place:
    """A line in one of the kernel's source files."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Race(Enum):
    """The kind of a data race, according to what its two memory accesses do."""

    READ_AND_WRITE = auto()
    TWO_WRITES = auto()  # Both accesses write, and it is not known whether the values are equal.
    EQUAL_WRITES = auto()
    UNEQUAL_WRITES = auto()


@dataclass(frozen=True)
class Hazard:
    """One problem that a tool reported, such as a data race or an out-of-bounds access."""

    kind: str
    places: tuple[Place, ...]  # A race between two source lines has both, sorted by file and line.
    detail: str
    race: Race | None = None


@dataclass(frozen=True)
class CheckResult:
    """One point's result under a tool, and the hazards that the tool reported for it."""

    result: Result
    hazards: list[Hazard]
    refused: bool  # The manifest does not match the kernel.
