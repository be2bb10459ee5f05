"""Read the two keys that only `tune` has, `trials` and `objective`, and build its request."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from runner.analysis.search_record import Objective
from runner.config.axis import pick
from runner.errors import UserError
from runner.manifest.spelling import parse_count
from runner.plan.request import Request, SavedKernels

KEYS = ("trials", "objective")


@dataclass(frozen=True)
class SearchOptions:
    """What the user asked of a search. A field is None if the command does not give it."""

    trials: int | None = None
    objective: Objective | None = None


def split_options(words: Iterable[str]) -> tuple[SearchOptions, list[str]]:
    """Take `trials=` and `objective=` out of a command. Also return the remaining overrides."""
    given, overrides = {}, []
    for word in words:
        key, _, value = (part.strip() for part in word.partition("="))
        if key.lstrip("+~") in KEYS:
            given[key.lstrip("+~")] = None if key.startswith("~") or value == "null" else value
        else:
            overrides.append(word)
    trials, objective = given.get("trials"), given.get("objective")
    options = SearchOptions(
        None if trials is None else _trials(trials),
        None if objective is None else Objective(pick("objective", objective, list(Objective))),
    )
    return options, overrides


def search_request(
    overrides: list[str],
    options: SearchOptions,
    config_dir: Path | None,
    saved: SavedKernels | None = None,
) -> Request:
    """Return the request of a new search. Refuse the keys that contradict a search.

    `rerun` passes `saved`, the kernels of the earlier search.
    """
    needs_energy = options.objective is Objective.ENERGY
    implied = ["energy=true"] if needs_energy else []
    request = Request([*implied, *overrides], config_dir, search=True, saved=saved)
    if request.config["rounds"] != 1:
        raise UserError("tune chooses its own rounds, for the leaders. Leave `rounds` out.")
    if needs_energy and not request.config["energy"]:
        raise UserError("objective=energy has to measure energy. Leave `energy=false` out.")
    return request


def _trials(text: str) -> int:
    try:
        if (count := parse_count(text)) < 1:
            raise UserError("it must be at least 1")
    except UserError as error:
        raise UserError(f"trials={text}: {error}.") from None
    return count
