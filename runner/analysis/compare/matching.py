"""Which points to compare: those of two sweeps, or those along one axis of a sweep."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from operator import attrgetter

from runner.analysis.recorded import planned_field, with_seed_and_options
from runner.analysis.series import PointRounds, pool
from runner.errors import UserError, unknown
from runner.results.folder import SweepInfo
from runner.results.naming import axes, param_axis, point_title, size_text, varying
from runner.results.result import Result
from runner.units import counted

_MODES = {"timing": "timing modes", "cache": "cache states"}
_SETTINGS = ("kernel", "size", "dtype", "host_memory", "device", *_MODES)
_MIXED = "A sweep ran on unlike nodes, so a point is compared only where its devices were alike."


@dataclass(frozen=True)
class Pair:
    name: str
    old: PointRounds
    new: PointRounds
    on_gpu: bool  # both


@dataclass(frozen=True)
class Pairing:
    pairs: list[Pair]
    notes: list[str]


def across(
    old: SweepInfo, old_results: Iterable[Result], new: SweepInfo, new_results: Iterable[Result]
) -> Pairing:
    before, after = _points(old_results, old), _points(new_results, new)
    if not (before and after):
        raise UserError(f"The {'new' if before else 'old'} sweep has no results. `resume` it.")
    swept_axes = varying(point.first for point in after)
    matched: dict[int, int] = {}  # positions, new to old
    # Among unlike nodes, chance decides which device gets a point. That must not decide a verdict.
    mixed = old.is_mixed or new.is_mixed
    anywhere = _on_any_device, _as_ran(_on_any_device)
    for key, alike in (
        *((key, mixed) for key in (_exactly, _as_ran(_exactly), attrgetter("point_id"))),
        *((key, True) for key in anywhere),
        *((key, mixed) for key in anywhere),
    ):
        olds = _unique(before, set(matched.values()), _by_model(key, old) if alike else key)
        news = _unique(after, set(matched), _by_model(key, new) if alike else key)
        matched |= {index: olds[value] for value, index in news.items() if value in olds}
    if not matched:
        raise UserError(_why_none_match(before, after) + f" {_MIXED}" * mixed)
    pairs = [
        _pair(point_title(after[n].first, swept_axes), old, before[o], new, after[n])
        for n, o in sorted(matched.items())
    ]
    kinds = {(pair.old.first.device_id, pair.new.first.device_id): pair for pair in pairs}.values()
    notes = list(dict.fromkeys(note for pair in kinds for note in _differences(old, new, pair)))
    notes += _seed_and_option_notes(pairs)
    notes += _define_notes(old, new, pairs)
    notes += [_MIXED] * mixed
    if retuned := sum(_build(pair.old.first) != _build(pair.new.first) for pair in pairs):
        notes.append(f"Other defaults, of params or work-group: {counted(retuned, 'point')}.")
    for side, points in (("old", before), ("new", after)):
        if left := len(points) - len(pairs):
            notes.append(f"Not compared: {counted(left, 'point')} of the {side} sweep alone.")
    return Pairing(pairs, notes)


def along(sweep: SweepInfo, results: Iterable[Result], by: str) -> Pairing:
    """`by` is an axis, or AXIS=VALUE to name what the others are held against."""
    name, _, base = by.partition("=")
    points = _points(results, sweep)
    axis = _named_axis(name, points)
    groups = defaultdict(list)
    for point in points:
        for value in filter(None, [_values(point.first).get(axis)]):
            groups[value].append(point)
    if len(groups) < 2:
        sizes = ["size"] * (len({point.first.shape for point in points}) > 1)
        swept = [*varying(point.first for point in points), *sizes]
        raise UserError(f"--by needs an axis that the sweep varies. {unknown('axis', axis, swept)}")
    # A device is also known by its id alone.
    names = [value for value in groups if not base or base in (value, value.split()[0])]
    if not names:
        raise UserError(unknown(axis, base, groups))
    base = names[0]
    baseline, swept_axes = groups.pop(base), varying(point.first for point in points)
    pairs = [
        _pair(point_title(new.first, swept_axes), sweep, old, sweep, new)
        for others in groups.values()
        for old, new in _counterparts(baseline, others, axis)
    ]
    if not pairs:
        raise UserError(f"No point with {axis}={base} has a counterpart that differs only in that.")
    notes = [f"Each point is held against {axis}={base}."]
    notes += [f"Unlike {_MODES[axis]} time different things."] if axis in _MODES else []
    notes += _seed_and_option_notes(pairs)
    if left := sum(map(len, groups.values())) - len(pairs):
        notes.append(f"Not compared: {counted(left, 'point')} with no counterpart.")
    return Pairing(pairs, notes)


def _points(results: Iterable[Result], sweep: SweepInfo) -> list[PointRounds]:
    return pool(with_seed_and_options(replace(result, samples_s=()), sweep) for result in results)


def _named_axis(name: str, points: list[PointRounds]) -> str:
    """`params.` can be left out, unless the sweep also varies the runner's axis of that name."""
    plain = name.removeprefix("params.")
    if not any(plain in point.first.params for point in points):
        return plain
    if name == plain and len({_values(point.first).get(plain) for point in points}) > 1:
        return plain
    return param_axis(plain)


def _seed_and_option_notes(pairs: list[Pair]) -> Iterator[str]:
    """Points that differ in these are still compared, since that may be the very question."""
    for field, what in (("options", "build options"), ("seed", "seeds")):
        changes = Counter(
            (getattr(pair.old.first, field), getattr(pair.new.first, field)) for pair in pairs
        )
        for (before, after), count in changes.items():
            if before != after and None not in (before, after):
                was, now = (str(value) or "none" for value in (before, after))
                yield (
                    f"The {what} differ at {counted(count, 'point')}: {was} before, {now} now. "
                    "A change may come from that."
                )


def _define_notes(old: SweepInfo, new: SweepInfo, pairs: list[Pair]) -> Iterator[str]:
    """`kernel.defines.NAME=` changes a build as an option does, and shows in no column."""
    variants = {(p.new.first.kernel, p.new.first.variant): p for p in pairs if _same_variant(p)}
    changed = []
    for pair in variants.values():
        before = planned_field("defines", pair.old.first, old)
        if before != planned_field("defines", pair.new.first, new):
            changed.append(pair.new.first.kernel)
    for kernel in dict.fromkeys(changed):
        yield f"The `defines` of {kernel} differ. A change may come from that."


def _same_variant(pair: Pair) -> bool:
    return pair.old.first.variant == pair.new.first.variant


def _pair(name: str, was: SweepInfo, old: PointRounds, now: SweepInfo, new: PointRounds) -> Pair:
    kinds = {was.device(old.first.device_id).kind, now.device(new.first.device_id).kind}
    return Pair(name, old, new, kinds == {"gpu"})


def _values(result: Result) -> dict[str, str]:
    return axes(result) | {"size": size_text(result.shape)}


def _exactly(result: Result) -> Hashable:
    return frozenset(_values(result).items())


def _on_any_device(result: Result) -> Hashable:
    """The number of samples and the warm-up do not change what a sample is."""
    free = {"device": "", "warmup": "", "iterations": str(result.launches_per_sample)}
    return frozenset((_values(result) | free).items())


def _as_ran(key: Callable[[Result], Hashable]) -> Callable[[Result], Hashable]:
    """With the values that a `tuned` row gave."""
    return lambda result: key(replace(result, tuned=()))


def _build(result: Result) -> object:
    return result.params, result.local_size


def _by_model(key: Callable[[Result], Hashable], sweep: SweepInfo) -> Callable[[Result], Hashable]:
    models = {device.id: device.model for device in sweep.all_devices.values()}
    return lambda result: (key(result), models.get(result.device_id))


def _unique(
    points: list[PointRounds], taken: set[int], key: Callable[[Result], Hashable]
) -> dict[Hashable, int]:
    positions = defaultdict(list)
    for index, point in enumerate(points):
        if index not in taken:
            positions[key(point.first)].append(index)
    return {value: found[0] for value, found in positions.items() if len(found) == 1}


def _why_none_match(before: list[PointRounds], after: list[PointRounds]) -> str:
    olds, news = ([_values(point.first) for point in side] for side in (before, after))
    for axis in dict.fromkeys([*_MODES, *olds[0]]):
        was, now = (dict.fromkeys(each.get(axis, "none") for each in side) for side in (olds, news))
        if was.keys().isdisjoint(now) and axis not in ("device", "warmup"):
            cause = f"Unlike {_MODES[axis]} do not compare" if axis in _MODES else "No points match"
            old, new = (",".join(list(values)[:5]) for values in (was, now))
            return (
                f"{cause}: the old sweep has {axis}={old}, and the new one {axis}={new}. "
                "Run both with the same."
            )
    return "No point is in both sweeps. Run both with the same overrides."


def _differences(old: SweepInfo, new: SweepInfo, pair: Pair) -> Iterator[str]:
    was, now = old.device(pair.old.first.device_id), new.device(pair.new.first.device_id)
    facts = (
        ("devices", was.label, now.label),
        ("drivers", was.driver, now.driver),
        ("numbers of compute units", was.compute_units, now.compute_units),
        ("OpenCL versions", was.opencl, now.opencl),
        ("hosts", ", ".join(old.hosts(was.id)), ", ".join(new.hosts(now.id))),
    )
    for what, before, after in facts:
        if before != after:
            yield f"The {what} differ: {before} before, {after} now. A change may come from that."


def _counterparts(
    baseline: list[PointRounds], others: list[PointRounds], axis: str
) -> Iterator[tuple[PointRounds, PointRounds]]:
    """An axis that only one side sweeps may differ, as a variant's own work-group does.

    The counterpart is then the nearest on such axes, and the fastest of those.
    """
    ours, theirs = (set(varying(point.first for point in side)) for side in (baseline, others))
    amortized = any(point.first.launches_per_sample > 1 for point in (*baseline, *others))
    fixed = sorted({*_SETTINGS, *(ours & theirs), *["iterations"] * amortized} - {axis})
    candidates = defaultdict(list)
    for point in sorted(baseline, key=lambda point: point.time_s):
        values = _values(point.first)
        candidates[tuple(map(values.get, fixed))].append((values, point))
    for point in others:
        values = _values(point.first)
        if found := candidates.get(tuple(map(values.get, fixed))):
            distances = [len(values.items() ^ other.items()) for other, _ in found]
            yield found[distances.index(min(distances))][1], point
