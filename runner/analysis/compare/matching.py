"""Pair up the points to compare: those of two sweeps, or those along one axis of a sweep."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from operator import attrgetter

from runner.analysis.recorded import planned_field, with_seed_and_options
from runner.analysis.series import PointRounds, group_by, group_rounds
from runner.errors import UserError, unknown
from runner.results.folder import SweepInfo
from runner.results.naming import axes, param_axis, point_title, size_text, varying_axes
from runner.results.result import Result
from runner.units import counted

_MODES = {"timing": "timing modes", "cache": "cache states"}
_SETTINGS = ("kernel", "size", "dtype", "host_memory", "device", *_MODES)
_MIXED = "A sweep ran on different device models, so points are compared only on the same model."

# Two points match if such a function gives the same value for both.
MatchKey = Callable[[Result], Hashable]


@dataclass(frozen=True)
class Pair:
    """An old and a new point that are compared with each other."""

    name: str
    old: PointRounds
    new: PointRounds
    on_gpu: bool  # True if both points ran on a GPU.


@dataclass(frozen=True)
class Pairing:
    """The pairs to compare, and notes that tell the user what else differs or was left out."""

    pairs: list[Pair]
    notes: list[str]


def match_sweeps(
    old: SweepInfo, old_results: Iterable[Result], new: SweepInfo, new_results: Iterable[Result]
) -> Pairing:
    """Pair the points of two sweeps. Raises UserError if they have no point in common."""
    before, after = _points(old_results, old), _points(new_results, new)
    if not (before and after):
        raise UserError(f"The {'new' if before else 'old'} sweep has no results. `resume` it.")
    swept_axes = varying_axes(point.first for point in after)
    mixed = old.is_mixed or new.is_mixed
    matched: dict[int, int] = {}  # Maps an index in `after` to an index in `before`.
    for key, same_model in _matching_passes(mixed):
        olds = _unique(before, set(matched.values()), _by_model(key, old) if same_model else key)
        news = _unique(after, set(matched), _by_model(key, new) if same_model else key)
        matched |= {index: olds[value] for value, index in news.items() if value in olds}
    caveats = [_MIXED] if mixed else []
    if not matched:
        raise UserError(" ".join([_why_none_match(before, after), *caveats]))
    pairs = [
        _pair(point_title(after[n].first, swept_axes), old, before[o], new, after[n])
        for n, o in sorted(matched.items())
    ]
    by_devices = {(p.old.first.device_id, p.new.first.device_id): p for p in pairs}
    differences = (note for pair in by_devices.values() for note in _differences(old, new, pair))
    notes = list(dict.fromkeys(differences))
    notes += _seed_and_option_notes(pairs)
    notes += _define_notes(old, new, pairs)
    notes += caveats
    if retuned := sum(_tunables(pair.old.first) != _tunables(pair.new.first) for pair in pairs):
        notes.append(f"The default params or work-group differ at {counted(retuned, 'point')}.")
    for side, points in (("old", before), ("new", after)):
        if left := len(points) - len(pairs):
            notes.append(f"Not compared: {counted(left, 'point')} found only in the {side} sweep.")
    return Pairing(pairs, notes)


def _matching_passes(mixed: bool) -> list[tuple[MatchKey, bool]]:
    """List the ways to match points, strictest first: a key, and whether device models must agree.

    In a `mixed` sweep, chance decided which model of device measured each point. The models must
    then agree in every pass, or that chance would decide the verdict.
    """
    strict: list[MatchKey] = [_exactly, _with_tuned_values(_exactly), attrgetter("point_id")]
    loose: list[MatchKey] = [_on_any_device, _with_tuned_values(_on_any_device)]
    passes = [(strict, mixed), (loose, True), (loose, mixed)]
    return [(key, same_model) for keys, same_model in passes for key in keys]


def match_by_axis(sweep: SweepInfo, results: Iterable[Result], by: str) -> Pairing:
    """Pair the points of one sweep that differ on one axis.

    `by` is AXIS or AXIS=VALUE. The points with VALUE are the baseline, which the other points are
    compared with. By default the baseline is the value that was measured first.
    """
    name, _, base = by.partition("=")
    points = _points(results, sweep)
    axis = _named_axis(name, points)
    groups = group_by(points, lambda point: _values(point.first).get(axis, ""))
    groups.pop("", None)  # These points do not have the axis.
    if len(groups) < 2:
        swept = varying_axes(point.first for point in points)
        if len({point.first.shape for point in points}) > 1:
            swept.append("size")
        raise UserError(f"--by needs an axis that the sweep varies. {unknown('axis', axis, swept)}")
    # A device's value is "ID NAME", and the user may give only the ID.
    names = [value for value in groups if not base or base in (value, value.split()[0])]
    if not names:
        raise UserError(unknown(axis, base, groups))
    base = names[0]
    baseline, swept_axes = groups.pop(base), varying_axes(point.first for point in points)
    pairs = [
        _pair(point_title(new.first, swept_axes), sweep, old, sweep, new)
        for others in groups.values()
        for old, new in _counterparts(baseline, others, axis)
    ]
    if not pairs:
        raise UserError(f"No point with {axis}={base} has a counterpart that differs only in that.")
    notes = [f"Each point is compared with {axis}={base}."]
    notes += [f"Different {_MODES[axis]} measure different things."] if axis in _MODES else []
    notes += _seed_and_option_notes(pairs)
    if left := sum(map(len, groups.values())) - len(pairs):
        notes.append(f"Not compared: {counted(left, 'point')} with no counterpart.")
    return Pairing(pairs, notes)


def _points(results: Iterable[Result], sweep: SweepInfo) -> list[PointRounds]:
    return group_rounds(
        with_seed_and_options(replace(result, samples_s=()), sweep) for result in results
    )


def _named_axis(name: str, points: list[PointRounds]) -> str:
    """Resolve the axis that the user named.

    A param may be named without `params.`, unless the sweep also varies a built-in axis that has
    the same name.
    """
    plain = name.removeprefix("params.")
    if not any(plain in point.first.params for point in points):
        return plain
    if name == plain and len({_values(point.first).get(plain) for point in points}) > 1:
        return plain
    return param_axis(plain)


def _seed_and_option_notes(pairs: list[Pair]) -> Iterator[str]:
    """Yield a note for each difference in seed or build options.

    Such points are still compared, because the user may want to see the effect of that difference.
    """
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
    """Yield a note for each kernel whose `defines` differ, since no column would show that."""
    same_variant = (p for p in pairs if p.old.first.variant == p.new.first.variant)
    variants = {(p.new.first.kernel, p.new.first.variant): p for p in same_variant}
    changed = []
    for pair in variants.values():
        before = planned_field("defines", pair.old.first, old)
        if before != planned_field("defines", pair.new.first, new):
            changed.append(pair.new.first.kernel)
    for kernel in dict.fromkeys(changed):
        yield f"The `defines` of {kernel} differ. A change may come from that."


def _pair(name: str, was: SweepInfo, old: PointRounds, now: SweepInfo, new: PointRounds) -> Pair:
    kinds = {was.device(old.first.device_id).kind, now.device(new.first.device_id).kind}
    return Pair(name, old, new, kinds == {"gpu"})


def _values(result: Result) -> dict[str, str]:
    return axes(result) | {"size": size_text(result.shape)}


def _exactly(result: Result) -> Hashable:
    return frozenset(_values(result).items())


def _on_any_device(result: Result) -> Hashable:
    """Match on every axis except the device, the warm-up and the number of samples.

    The last two do not change what one sample measures.
    """
    free = {"device": "", "warmup": "", "iterations": str(result.launches_per_sample)}
    return frozenset((_values(result) | free).items())


def _with_tuned_values(key: MatchKey) -> MatchKey:
    """Make `key` use the actual value of each tuned axis, in place of the label "tuned"."""
    return lambda result: key(replace(result, tuned=()))


def _tunables(result: Result) -> object:
    return result.params, result.local_size


def _by_model(key: MatchKey, sweep: SweepInfo) -> MatchKey:
    """Extend `key`, so that only points from the same model of device match."""
    models = {device.id: device.model for device in sweep.all_devices.values()}
    return lambda result: (key(result), models.get(result.device_id))


def _unique(points: list[PointRounds], taken: set[int], key: MatchKey) -> dict[Hashable, int]:
    """Map each key to its index in `points`, leaving out `taken` indices and ambiguous keys."""
    free = (index for index in range(len(points)) if index not in taken)
    indices = group_by(free, lambda index: key(points[index].first))
    return {value: found[0] for value, found in indices.items() if len(found) == 1}


def _why_none_match(before: list[PointRounds], after: list[PointRounds]) -> str:
    olds, news = ([_values(point.first) for point in side] for side in (before, after))
    for axis in dict.fromkeys([*_MODES, *olds[0]]):
        was, now = (dict.fromkeys(each.get(axis, "none") for each in side) for side in (olds, news))
        if was.keys().isdisjoint(now) and axis not in ("device", "warmup"):
            cause = f"The {_MODES[axis]} differ" if axis in _MODES else "No points match"
            old, new = (",".join(list(values)[:5]) for values in (was, now))
            return (
                f"{cause}: the old sweep has {axis}={old}, and the new one {axis}={new}. "
                "Run both with the same value."
            )
    return "No point is in both sweeps. Run both with the same overrides."


def _differences(old: SweepInfo, new: SweepInfo, pair: Pair) -> Iterator[str]:
    """Yield a note for each way in which the devices or hosts of a pair differ."""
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
    """Yield (baseline point, other point) for each of `others` that has a counterpart.

    The two must agree on the settings and on every axis that both sides sweep. They may differ on
    the remaining axes, as two variants differ in their default work-group. If several baseline
    points qualify, the one with the fewest differences is chosen, and of those the fastest.
    """
    ours, theirs = (set(varying_axes(point.first for point in side)) for side in (baseline, others))
    must_agree = {*_SETTINGS, *(ours & theirs)}
    if any(point.first.launches_per_sample > 1 for point in (*baseline, *others)):
        must_agree.add("iterations")  # With timing=amortized, it changes what a sample measures.
    fixed = sorted(must_agree - {axis})
    fastest_first = [(_values(p.first), p) for p in sorted(baseline, key=attrgetter("time_s"))]
    candidates = group_by(fastest_first, lambda entry: tuple(map(entry[0].get, fixed)))
    for point in others:
        values = _values(point.first)
        if found := candidates.get(tuple(map(values.get, fixed))):
            _, nearest = min(found, key=lambda entry: len(values.items() ^ entry[0].items()))
            yield nearest, point
