"""Write and read search.json, which says what a `tune` looks for and among which points.

The journal alone cannot say that: it does not list the points that were never tried, nor which
points compete. Release 0.1.0 wrote no such file, so for its folders the record is inferred.
"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from pydantic import TypeAdapter

from runner import units
from runner.analysis.series import group_by
from runner.errors import UserError
from runner.manifest.spelling import parse_count
from runner.results.folder import SweepFolder, SweepInfo
from runner.results.naming import size_text
from runner.results.outputs import write_atomically
from runner.results.point import SETTINGS, Point
from runner.results.result import Result, Status

SEARCH = "search.json"


class Objective(StrEnum):
    """What a search makes as small as it can: the time of a launch, or its energy."""

    TIME = "time"
    ENERGY = "energy"

    @property
    def column(self) -> str:
        """The name of the result's field, and of the column, that holds this figure."""
        return "time_s" if self is Objective.TIME else "energy_j"

    def cost(self, result: Result) -> float | None:
        """Return the result's seconds or joules, or None if this result cannot win a search."""
        passed = result.status is Status.OK and result.verified
        return getattr(result, self.column) if passed else None

    def text(self, cost: float) -> str:
        """Format a cost with its unit, as in `1.20 ms` or `35.0 mJ`."""
        # Joules take the same prefixes as seconds.
        return units.seconds(cost).removesuffix("s") + ("s" if self is Objective.TIME else "J")


@dataclass(frozen=True)
class ProblemRecord:
    """The search space of one problem. The field names are part of the format of search.json."""

    name: str
    point_ids: tuple[str, ...]
    # True if the first point is the manifest's default. The user's own values can leave that out.
    has_default: bool = True
    # False for a release 0.1.0 folder, where `point_ids` lists only the points that were tried.
    is_whole_space: bool = True


@dataclass(frozen=True)
class SearchRecord:
    """The content of search.json. `resume` writes it again, because `trials` may have changed."""

    objective: Objective
    trials: int | None  # The user's `trials=`, if there was one.
    limit: int | None  # The most trials for each problem, or None if only the budget limits them.
    problems: tuple[ProblemRecord, ...]

    def split(self, results: Sequence[Result]) -> list[list[Result]]:
        """Return the results of each of `problems`, in their given order."""
        places = {id_: n for n, problem in enumerate(self.problems) for id_ in problem.point_ids}
        by_place = group_by(results, lambda result: places.get(result.point_id))
        return [by_place.get(place, []) for place in range(len(self.problems))]

    def save(self, folder: SweepFolder) -> None:
        write_atomically(folder.path / SEARCH, _RECORD.dump_json(self).decode() + "\n")


_RECORD = TypeAdapter(SearchRecord)


def is_search(sweep: SweepInfo) -> bool:
    """Whether `tune` made this sweep."""
    return bool(sweep.plan.get("searched"))


def read_record(folder: SweepFolder, sweep: SweepInfo, results: Sequence[Result]) -> SearchRecord:
    """Read the folder's search.json. If it has none, infer the record from the journal."""
    path = folder.path / SEARCH
    if not path.exists():
        return _inferred(sweep, results)
    try:
        return _RECORD.validate_json(path.read_bytes())
    except ValueError:
        raise UserError(f"{path} is damaged. Delete it, and the journal is read alone.") from None


def _inferred(sweep: SweepInfo, results: Sequence[Result]) -> SearchRecord:
    """Split the journal into problems.

    A search that was never resumed measures one problem's trials, then its leaders, and then goes
    on to the next problem. So a problem begins where a trial follows a final round, or where the
    size or a setting changes.
    """
    groups: list[list[Result]] = []
    for result in results:
        last = groups[-1][-1] if groups else None
        if not last or (last.round and not result.round) or _fixed(last) != _fixed(result):
            groups.append([])
        groups[-1].append(result)
    pairs = (word.lstrip("+").partition("=") for word in shlex.split(sweep.command))
    typed = {key: value for key, _, value in pairs if value != "null"}
    has_default = not any(key.startswith(("variant", "local_size", "params.")) for key in typed)
    by_name = group_by(groups, lambda group: _name(group[0]))
    problems = []
    for group in groups:
        name, first = _name(group[0]), group[0]
        if len(by_name[name]) > 1:
            params = " ".join(f"params.{key}={value}" for key, value in first.params.items())
            name += f", from variant={first.variant} {params}".rstrip() + f" on {first.device_id}"
        point_ids = tuple(dict.fromkeys(result.point_id for result in group))
        problems.append(ProblemRecord(name, point_ids, has_default, is_whole_space=False))
    trials = parse_count(typed["trials"]) if "trials" in typed else None
    objective = Objective(typed.get("objective", Objective.TIME).lower())
    return SearchRecord(objective, trials, trials, tuple(problems))


def _fixed(result: Result) -> tuple[object, ...]:
    settings = (getattr(result, name) for name in SETTINGS)
    return result.kernel, result.shape, result.device_id, *settings


def _name(result: Result) -> str:
    default = Point("", None, ())
    changed = (name for name in SETTINGS if getattr(result, name) != getattr(default, name))
    words = (f"{name}={getattr(result, name)}" for name in changed)
    return " ".join([result.kernel, f"n={size_text(result.shape)}", *words])
