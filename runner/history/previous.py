"""Find the last sweep before a given one that shares its points."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from runner.analysis.compare.matching import Pairing, match_sweeps
from runner.errors import UserError
from runner.history import skim
from runner.history.catalog import Notify, SavedSweep, latest, sweeps_before
from runner.results.folder import RESULTS, SweepFolder
from runner.results.result import Result


@dataclass(frozen=True)
class Previous:
    """An earlier sweep, with its points paired with those of the later one."""

    sweep: SavedSweep
    pairing: Pairing


def find_previous(sweep: SavedSweep, results: Sequence[Result], notify: Notify) -> Previous | None:
    """Return the last sweep before `sweep` of which `compare` can pair at least one point."""
    # `compare` never pairs points of different kernels or shapes, so only these lines are parsed.
    wanted = {(result.kernel, result.shape) for result in results}
    kernels = {kernel for kernel, _ in wanted}
    for earlier in sweeps_before(sweep, notify) if results else ():
        if earlier.kernels and kernels.isdisjoint(earlier.kernels):
            continue
        shared = skim.skim(earlier, lambda each: (each.kernel, each.shape) in wanted, notify)
        if old := skim.read(earlier, shared, notify):
            found = {(result.kernel, result.shape) for result in old}
            new = (result for result in results if (result.kernel, result.shape) in found)
            with suppress(UserError):  # The points differ on another axis.
                return Previous(earlier, match_sweeps(earlier.info, old, sweep.info, new))
    return None


def folders_to_compare(
    folders: Sequence[SweepFolder], by: str | None, notify: Notify
) -> list[SweepFolder]:
    """Add the folders that the user left out of a comparison.

    With none, the new sweep is the latest. With one, the old sweep is the last before it that
    shares points. A comparison `by` an axis needs no old sweep.
    """
    if len(folders) > 1 or (folders and by is not None):
        return list(folders)
    new = SavedSweep(folders[0], folders[0].describe()) if folders else latest(RESULTS, notify)
    if by is not None:
        return [new.folder]
    results = list(new.folder.reader(new.info))
    if not results:
        raise UserError(f"{new.folder.path} has no results yet, so there is nothing to compare.")
    if not (previous := find_previous(new, results, notify)):
        raise UserError(
            f"No earlier sweep under {RESULTS}/ shares a point with {new.folder.path}. Write "
            "`compare OLD NEW` for two sweeps, or `compare DIR --by AXIS`."
        )
    return [previous.sweep.folder, new.folder]
