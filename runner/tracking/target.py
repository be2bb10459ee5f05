"""Where a sweep is mirrored, and what came of it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    uri: str
    experiment: str


@dataclass(frozen=True)
class Logged:
    uri: str  # without its password
    experiment: str
    runs: int  # of this sweep's results
    added: int
    page: str  # within MLflow's UI
    series: int = 0
    unattached: str = ""  # why the files are not among the artifacts
    stopped_early: bool = False  # by SIGTERM, so runs may be missing
