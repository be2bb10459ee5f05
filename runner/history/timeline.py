"""Follow points through many sweeps, and find the sweeps in which their times changed."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter

from runner.analysis.compare.matching import Pair, Pairing, swept_or_not
from runner.analysis.compare.statistics import GPU_NOISE, Verdict, unloaded
from runner.analysis.compare.verdicts import Row, judge
from runner.analysis.recorded import with_seed_and_options
from runner.analysis.series import PointRounds, group_by, group_rounds
from runner.errors import UserError
from runner.history import skim
from runner.history.catalog import Notify, SavedSweep
from runner.history.selection import Selection
from runner.results.device import Device
from runner.results.folder import RERUN_OF
from runner.results.naming import axes, variation, with_actual_values
from runner.results.result import Result

# About this many results are parsed, so that a wide selection still gets a quick answer.
MAX_RESULTS = 10_000
CHANGES = (Verdict.SLOWER, Verdict.FASTER, Verdict.BROKEN, Verdict.FIXED)


@dataclass(frozen=True)
class Entry:
    """One point in one sweep, with its verdict against the same point in an earlier sweep."""

    sweep: SavedSweep
    point: PointRounds
    row: Row | None = None  # This is None if there was nothing to compare with.
    against: SavedSweep | None = None
    # True if sweeps between `against` and this one also have the point, and showed no change.
    skips_sweeps: bool = False

    @property
    def device(self) -> Device:
        return self.sweep.info.device(self.point.first.device_id)

    @property
    def counted(self) -> PointRounds:
        """The point without its loaded rounds, as `compare` counts it, unless all were loaded."""
        rounds = tuple(unloaded(self.point.measured))
        return replace(self.point, measured=rounds) if rounds else self.point

    @property
    def is_change(self) -> bool:
        return self.row is not None and self.row.verdict in CHANGES


@dataclass(eq=False)
class Track:
    """One point on one model of device, in each sweep that has it. `follow` fills it."""

    entries: list[Entry] = field(default_factory=list)
    last_measured: Entry | None = None
    # The entry with the most rounds since the time last changed. Steps that are each too small
    # for a verdict can add up to a change against it.
    anchor: Entry | None = None

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        measured = entry.point.measured
        # `compare` gives no verdict against a GPU that was busy in every round.
        if not (unloaded(measured) if entry.device.kind == "gpu" else measured):
            return
        self.last_measured = entry
        has_moved = entry.row is not None and entry.row.verdict in (Verdict.SLOWER, Verdict.FASTER)
        rounds = len(self.anchor.point.measured) if self.anchor else 0
        if has_moved or len(measured) > rounds:
            self.anchor = entry


def follow(
    sweeps: Sequence[SavedSweep], selection: Selection, threshold: float | None, notify: Notify
) -> list[Track]:
    """Return a track for each selected point. `sweeps` must be in the order of their start."""
    sweeps = [sweep for sweep in _reruns_after_originals(sweeps) if selection.has_sweep(sweep)]
    selected = _selected_results(sweeps, selection, notify)
    finder = _TrackFinder({key for own in selected for result in own for key in variation(result)})
    for sweep, results in zip(sweeps, selected, strict=True):
        entries = finder.assign([Entry(sweep, point) for point in group_rounds(results)])
        for track, entry in _with_verdicts(entries, threshold).items():
            track.add(entry)
    return finder.tracks


def _reruns_after_originals(sweeps: Sequence[SavedSweep]) -> list[SavedSweep]:
    """Move each rerun to just after the sweep whose sources it ran, so sources stay in order."""
    places = {sweep.info.id: place for place, sweep in enumerate(sweeps)}
    originals = (sweep.info.provenance.get(RERUN_OF, "") for sweep in sweeps)
    order = sorted((places.get(original, own), own) for own, original in enumerate(originals))
    return [sweeps[own] for _, own in order]


def _selected_results(
    sweeps: Sequence[SavedSweep], selection: Selection, notify: Notify
) -> list[list[Result]]:
    """Read each sweep's selected results. Of too many, read the points measured most often."""
    is_selected = functools.cache(selection.has_outline)
    candidates, sweep_counts, line_counts = [], Counter[skim.Outline](), Counter[skim.Outline]()
    for sweep in reversed(sweeps):  # Among points measured equally often, the newest come first.
        candidates.append(skim.skim(sweep, is_selected, notify))
        counts = Counter(line.outline for line in candidates[-1])
        sweep_counts.update(counts.keys())
        line_counts.update(counts)
    ranked = [outline for outline, _ in reversed(sweep_counts.most_common())]
    results: list[list[Result]] = [[] for _ in sweeps]
    while ranked and not any(results):
        batch, size = set(), 0
        while ranked and size < MAX_RESULTS:
            size += line_counts[ranked[-1]]
            batch.add(ranked.pop())
        for sweep, lines, kept in zip(sweeps, reversed(candidates), results, strict=True):
            parsed = skim.read(sweep, [line for line in lines if line.outline in batch], notify)
            filled = (with_seed_and_options(result, sweep.info) for result in parsed)
            kept += (result for result in filled if selection.has_result(result, sweep.info))
    if ranked:
        notify(
            f"Too many points match, so {len(ranked):,} that were measured less often are left "
            "out. Select fewer, for example with size=."
        )
    return results


class _TrackFinder:
    """Assigns the points of each sweep in turn to the tracks of the sweeps before it.

    As in `compare`, a point continues a track if it has the same values, or if it was requested
    with the same overrides. So a track continues when the manifest's defaults change.
    """

    def __init__(self, varied: set[str]) -> None:
        """`varied` has the seed and the manifest's fields, if any sweep has them as axes."""
        self._varied = varied
        self.tracks: list[Track] = []
        self._by_values: dict[Hashable, list[Track]] = defaultdict(list)
        self._values: dict[Track, Hashable] = {}
        # This maps a request to its track, and to the values that the request last resulted in.
        self._by_request: dict[Hashable, tuple[Track, Hashable]] = {}

    def assign(self, entries: list[Entry]) -> dict[Track, Entry]:
        assigned: dict[Track, Entry] = {}
        keys = [
            ((entry.point.first.point_id, entry.device.label), _values(entry, self._varied), entry)
            for entry in entries
        ]
        # Points with a known request choose first, so that no other point takes their track.
        for request, values, entry in sorted(keys, key=lambda key: key[0] not in self._by_request):
            track = next((t for t in self._options(request, values) if t not in assigned), None)
            if track is None:
                self.tracks.append(track := Track())
            if self._values.get(track) != values:
                self._by_values[values].append(track)
            self._values[track], self._by_request[request] = values, (track, values)
            assigned[track] = entry
        return assigned

    def _options(self, request: Hashable, values: Hashable) -> Iterator[Track]:
        if request in self._by_request:
            track, last_values = self._by_request[request]
            if self._values[track] == last_values:
                yield track
        yield from (track for track in self._by_values[values] if self._values[track] == values)


def _values(entry: Entry, varied: set[str]) -> Hashable:
    """Return what was measured. The warm-up and the number of samples do not change that."""
    first, values = swept_or_not(with_actual_values(entry.point.first), entry.sweep.info, varied)
    free = {"device": entry.device.label, "warmup": "", "iterations": first.launches_per_sample}
    return first.shape, values, frozenset((axes(first) | free).items())


def _with_verdicts(entries: dict[Track, Entry], threshold: float | None) -> dict[Track, Entry]:
    """Judge one sweep's points against their last entries.

    Where that shows no change of time, judge them also against the last measured entry, which
    differs after a failure, and then against the anchor.
    """
    judged = entries | dict(_judged(entries, lambda track: track.entries[-1], threshold))
    for choose in (attrgetter("last_measured"), attrgetter("anchor")):
        undecided = {
            track: entry
            for track, entry in judged.items()
            if entry.point.measured
            and entry.row
            and entry.row.verdict not in (Verdict.SLOWER, Verdict.FASTER)
            and choose(track) is not None
            and choose(track) is not track.entries[-1]
        }
        for track, entry in _judged(undecided, choose, threshold):
            if entry.is_change:
                judged[track] = replace(entry, skips_sweeps=True)
    return judged


def _judged(
    entries: dict[Track, Entry], choose: Callable[[Track], Entry | None], threshold: float | None
) -> Iterator[tuple[Track, Entry]]:
    """Yield each entry with its verdict against the earlier entry that `choose` returns.

    The points that two sweeps share are judged together, as `compare` would judge them.
    """
    chosen = [(track, old) for track in entries if track.entries and (old := choose(track))]
    for group in group_by(chosen, lambda each: each[1].sweep.folder).values():
        pairs = [
            Pair("", old.point, entries[track].point, on_gpu=old.device.kind == "gpu")
            for track, old in group
        ]
        try:
            rows = judge(Pairing(pairs, []), threshold).rows
        except UserError:  # Every point was measured on a busy GPU, and gets no verdict.
            rows = [Row(pair, Verdict.INCONCLUSIVE, None, GPU_NOISE) for pair in pairs]
        for (track, old), row in zip(group, rows, strict=True):
            yield track, replace(entries[track], row=row, against=old.sweep)
