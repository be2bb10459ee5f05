"""Write the line that ends a sweep: how it compares with the last sweep that shares its points."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runner.analysis.compare.statistics import Verdict
from runner.analysis.compare.verdicts import ADVISED_ROUNDS, Row, judge
from runner.analysis.series import group_by, group_rounds
from runner.errors import UserError
from runner.history.catalog import LATEST, Notify, SavedSweep
from runner.history.causes import SOURCE_UNCHANGED, causes
from runner.history.previous import find_previous
from runner.invocation import command
from runner.results.folder import SweepFolder
from runner.results.result import Result
from runner.units import counted, figure

_BUSY_GPU = "Other programs used the GPU, so measure again when it is free."
_MACHINE_MAY_VARY = (
    f"The machine's own speed may have changed, which rounds={ADVISED_ROUNDS} helps to show."
)


@dataclass(frozen=True)
class LastLine:
    """The text of the line, and the most important verdict in it."""

    text: str
    verdict: Verdict


def last_line(folder: SweepFolder, results: Sequence[Result], notify: Notify) -> LastLine | None:
    """Compare a sweep with the one before. Return None if no earlier sweep shares a point."""
    sweep = SavedSweep(folder, folder.describe())
    if not (previous := find_previous(sweep, results, notify)):
        return None
    pairs, total = previous.pairing.pairs, len(group_rounds(results))
    name = previous.sweep.title
    if len(pairs) < total:
        name += f", which has {len(pairs)} of these {total} points"
    differences = "; ".join(causes(previous.sweep.info, sweep.info, pairs))
    try:
        rows = judge(previous.pairing).rows
    except UserError:  # `judge` refuses only when every point was measured on a busy GPU.
        return LastLine(f"{name}: inconclusive; {differences}. {_BUSY_GPU}", Verdict.INCONCLUSIVE)
    by_verdict = group_by(rows, lambda row: row.verdict)
    verdicts = [verdict for verdict in Verdict if verdict in by_verdict]
    outcome = ", ".join(_clause(by_verdict[verdict], len(rows)) for verdict in verdicts)
    if Verdict.FASTER in by_verdict and Verdict.SLOWER in by_verdict:
        outcome = f"mixed, {outcome}"
    advice = list(_advice(rows, previous.sweep.folder))
    changed = [*by_verdict.get(Verdict.FASTER, ()), *by_verdict.get(Verdict.SLOWER, ())]
    if differences == SOURCE_UNCHANGED and not advice and any(row.rounds == 1 for row in changed):
        advice.append(_MACHINE_MAY_VARY)
    return LastLine(" ".join([f"{name}: {outcome}; {differences}.", *advice]), verdicts[0])


def _clause(rows: list[Row], total: int) -> str:
    """Describe the rows that have one verdict, as in `2 slower (1.40× to 2.10× the time)`."""
    verdict = rows[0].verdict
    word = "the same" if verdict is Verdict.SAME else verdict.value
    if total > 1:
        word = f"all {total} {word}" if len(rows) == total else f"{len(rows)} {word}"
    details = [*_ratios(rows, with_interval=total == 1), *_failures(rows)]
    if unverified := sum(row.unverified for row in rows):
        details.append("unverified" if unverified == len(rows) else f"{unverified} unverified")
    return f"{word} ({', '.join(details)})" if details else word


def _ratios(rows: list[Row], with_interval: bool) -> Iterator[str]:
    changes = [row.change for row in rows if row.change]
    if not changes:
        return
    ratios = [change.ratio for change in changes]
    ends = dict.fromkeys(f"{figure(ratio)}×" for ratio in (min(ratios), max(ratios)))
    yield f"{' to '.join(ends)} the time"
    # With one round the interval is only the assumed noise band, which the advice states.
    if with_interval and rows[0].rounds > 1:
        yield f"interval {figure(changes[0].low)} to {figure(changes[0].high)}"


def _failures(rows: list[Row]) -> Iterator[str]:
    """Yield the statuses that left rows without a ratio."""
    for side, when in (("old", "before"), ("new", "now")):
        points = (getattr(row.pair, side) for row in rows)
        if statuses := dict.fromkeys(point.status for point in points if not point.measured):
            yield f"{' or '.join(statuses)} {when}"


def _advice(rows: list[Row], earlier: SweepFolder) -> Iterator[str]:
    """Yield what casts doubt on the verdicts, and what would decide the inconclusive ones."""
    loaded = [row for row in rows if row.always_loaded or row.looks_like_load]
    if any(row.pair.on_gpu and row.always_loaded for row in loaded):
        yield _BUSY_GPU
    elif loaded:
        where = f" at {counted(len(loaded), 'point')}" if len(loaded) < len(rows) else ""
        yield f"The load of other programs may have changed the time{where}."
    undecided = [row for row in rows if row.change and row.verdict is Verdict.INCONCLUSIVE]
    if not undecided:
        return
    old, new = (
        min(len(getattr(row.pair, side).results) for row in undecided) for side in ("old", "new")
    )
    # The next sweep's own last line would be against this sweep, and not against the earlier one.
    comparing = command("compare", earlier.path, LATEST)
    remedy = f"repeat this sweep with rounds={ADVISED_ROUNDS}, and then run `{comparing}`"
    if old < ADVISED_ROUNDS:
        remedy = f"`rerun` that sweep and then repeat this one, both with rounds={ADVISED_ROUNDS}"
    if min(old, new) == 1:
        band = max(row.noise.band for row in undecided)
        yield f"One round shows only a change beyond {band:g}×: to decide, {remedy}."
    elif min(old, new) < ADVISED_ROUNDS:
        yield f"To decide, {remedy}."
    elif not loaded:
        yield "More rounds or a quieter machine may decide it."
