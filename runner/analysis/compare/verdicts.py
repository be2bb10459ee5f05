"""Give a verdict for each pair of points, and for the comparison as a whole."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from runner.analysis.compare import statistics
from runner.analysis.compare.matching import Pair, Pairing
from runner.analysis.compare.statistics import GPU_NOISE, HOST_NOISE, Change, Noise, Verdict
from runner.errors import UserError
from runner.results.point import Timing
from runner.units import counted

ADVISED_ROUNDS = 5


@dataclass(frozen=True)
class Row:
    """The verdict for one pair of points, with the figures that it is based on."""

    pair: Pair
    verdict: Verdict
    change: Change | None  # This is None unless both points have times that can be compared.
    noise: Noise
    set_aside: int = 0  # The number of rounds that were left out because load disturbed them.
    # True if other programs used the device in every round of the old or of the new point.
    always_loaded: bool = False

    @property
    def rounds(self) -> int:
        return min(len(self.pair.old.rounds_s()), len(self.pair.new.rounds_s()))

    @property
    def unverified(self) -> bool:
        return self.pair.old.unverified or self.pair.new.unverified

    @property
    def looks_like_load(self) -> bool:
        """Whether other programs on the same processor probably caused this row's change."""
        old, new = self.pair.old, self.pair.new
        return bool(self.change and self.noise.shared and statistics.is_load(self.change, old, new))


@dataclass(frozen=True)
class Comparison:
    """The outcome of `compare`: one row for each pair of points, and notes for the user."""

    rows: list[Row]
    notes: list[str]

    @property
    def regressed(self) -> bool:
        return any(row.verdict in (Verdict.SLOWER, Verdict.BROKEN) for row in self.rows)

    @property
    def summary(self) -> str:
        counts = Counter(row.verdict for row in self.rows)
        tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
        return f"{'Regression' if self.regressed else 'No regression found'}: {tally}."

    def most_important(self, count: int) -> list[Row]:
        """Return the first `count` rows, sorted by verdict and then by largest change."""

        def rank(row: Row) -> tuple[int, float]:
            size = abs(math.log(row.change.ratio)) if row.change else 0
            return list(Verdict).index(row.verdict), -size

        return sorted(self.rows, key=rank)[:count]


def judge(pairing: Pairing, threshold: float | None = None) -> Comparison:
    """Give each pair of points a verdict.

    `threshold` is the smallest change that counts, as a fraction. The default is 1% for a GPU's
    event clock, and 5% otherwise. Raises UserError if other programs shared a GPU in every round
    of every point.
    """
    tested = sum(bool(pair.old.rounds_s() and pair.new.rounds_s()) for pair in pairing.pairs)
    rows = [_row(pair, threshold, tested) for pair in pairing.pairs]
    notes = [*pairing.notes, *_shared_device_notes(rows)]
    notes += _method_notes([row for row in rows if row.change])
    loaded = [row.change.ratio for row in rows if row.change and row.looks_like_load]
    if loaded:
        least, most = min(1, *loaded), max(1, *loaded)
        rows = [_allow_for_load(row, least, most) for row in rows]
        notes.append(
            f"At {counted(len(loaded), 'point')} the median moved and the fastest sample did not, "
            f"as under other programs' load. So ratios from {least:.2f} to {most:.2f} get no "
            "verdict. Measure again on a quieter machine."
        )
    return Comparison(rows, notes)


def _shared_device_notes(rows: list[Row]) -> Iterator[str]:
    """Yield a note for the points that have no unloaded round, or refuse the whole comparison."""
    on_gpu = [row for row in rows if row.always_loaded and row.pair.on_gpu]
    on_host = [row for row in rows if row.always_loaded and not row.pair.on_gpu]
    if on_gpu:
        cause = (
            f"Other programs used the GPU in every round of {counted(len(on_gpu), 'point')}, and "
            f"a GPU's time then includes their work. {_load_evidence(on_gpu[0])}"
        )
        remedy = "Measure again when the GPU is free."
        if len(on_gpu) == len(rows):
            raise UserError(f"Nothing can be compared. {cause} {remedy}")
        yield f"{cause} Those points get no verdict. {remedy}"
    if on_host:
        yield (
            f"Warning: other programs used the processor in every round of "
            f"{counted(len(on_host), 'point')}, so a change there may come from their load. "
            f"{_load_evidence(on_host[0])}"
        )


def _load_evidence(row: Row) -> str:
    """Say which side of a row was always loaded, and what was seen in its first round."""
    is_new = not statistics.unloaded(row.pair.new.measured)
    state = (row.pair.new if is_new else row.pair.old).measured[0].device_state
    evidence = state.other_load if state else ""
    return f"At {row.pair.name}, on the {'new' if is_new else 'old'} side: {evidence}"


def _without_loaded_rounds(pair: Pair) -> Pair | None:
    """Keep only each side's unloaded rounds. Return None if that leaves one side with none."""
    old, new = (tuple(statistics.unloaded(side.measured)) for side in (pair.old, pair.new))
    if not (old and new):
        return None
    if len(old + new) == len(pair.old.measured + pair.new.measured):
        return pair
    return replace(pair, old=replace(pair.old, measured=old), new=replace(pair.new, measured=new))


def _allow_for_load(row: Row, least: float, most: float) -> Row:
    """Make the verdict inconclusive if load could explain the row's change.

    Load changed some points by ratios between `least` and `most`. It may have changed any other
    point on a shared processor by as much.
    """
    if not (row.change and row.noise.shared):
        return row
    margin = 1 + row.noise.threshold
    doubtful = {
        Verdict.SLOWER: most > 1 and row.change.low <= most * margin,
        Verdict.FASTER: least < 1 and row.change.high >= least / margin,
    }
    return replace(row, verdict=Verdict.INCONCLUSIVE) if doubtful.get(row.verdict) else row


def _row(pair: Pair, threshold: float | None, tested: int) -> Row:
    by_events = {pair.old.first.timing, pair.new.first.timing} == {Timing.KERNEL}
    noise = GPU_NOISE if pair.on_gpu and by_events else HOST_NOISE
    noise = noise if threshold is None else replace(noise, threshold=threshold)
    if pair.old.measured and pair.new.measured:
        return _measured_row(pair, noise, tested)
    if pair.old.measured and pair.new.failure:
        return Row(pair, Verdict.BROKEN, None, noise)
    fixed = pair.old.failure and pair.new.measured
    return Row(pair, Verdict.FIXED if fixed else Verdict.INCONCLUSIVE, None, noise)


def _measured_row(pair: Pair, noise: Noise, tested: int) -> Row:
    """Compare the times of two measured points, by their unloaded rounds if both have some."""
    all_rounds = len(pair.old.rounds_s() + pair.new.rounds_s())
    unloaded = _without_loaded_rounds(pair)
    if not unloaded and pair.on_gpu:
        return Row(pair, Verdict.INCONCLUSIVE, None, noise, always_loaded=True)
    pair = unloaded or pair
    old_s, new_s = pair.old.rounds_s(), pair.new.rounds_s()
    old, new = (statistics.undisturbed(s) if noise.shared else s for s in (old_s, new_s))
    found = statistics.change(old, new, noise, tested)
    # The code itself may have caused a slow round that no other program explains. So if such a
    # round was left out, the verdict cannot be "same".
    unsure = len(old + new) < len(old_s + new_s) and found.verdict is Verdict.SAME
    verdict = Verdict.INCONCLUSIVE if unsure else found.verdict
    return Row(pair, verdict, found, noise, all_rounds - len(old + new), always_loaded=not unloaded)


def _method_notes(rows: list[Row]) -> Iterator[str]:
    """Yield the notes that tell the user how the verdicts were reached."""
    if repeated := [row for row in rows if row.rounds > 1]:
        limits = " or ".join(dict.fromkeys(f"{100 * row.noise.threshold:g}%" for row in repeated))
        yield (
            f"Intervals are 95%, corrected for {counted(len(rows), 'point')}. "
            f"A change counts when its whole interval is beyond {limits}."
        )
    if set_aside := sum(row.set_aside for row in rows):
        yield (
            f"Set aside as disturbed: {counted(set_aside, 'result')} with `shared_device`, or over "
            f"{statistics.DISTURBED_ABOVE:g}× the same point's fastest round."
        )
    if single := [row for row in rows if row.rounds == 1]:
        bands = " or ".join(dict.fromkeys(f"{row.noise.band:g}×" for row in single))
        yield (
            "With one round the spread between runs is unknown, so only a change beyond "
            f"{bands} gets a verdict. Measure with rounds={ADVISED_ROUNDS} to see smaller ones."
        )
    elif any(r.verdict is Verdict.INCONCLUSIVE and r.rounds < ADVISED_ROUNDS for r in rows):
        yield f"Measure with rounds={ADVISED_ROUNDS} for narrower intervals."
