"""Pair up the points to compare: those of two sweeps, or those along one axis of a sweep."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from operator import attrgetter

from runner.analysis.problems import Problems
from runner.analysis.recorded import planned_field, with_seed_and_options
from runner.analysis.series import PointRounds, group_by, group_rounds
from runner.analysis.spans import SPAN_NOTE, as_compared, comparable_points, is_by_span
from runner.errors import UserError, unknown
from runner.results.folder import SweepInfo
from runner.results.naming import (
    SEED_AXIS,
    axes,
    axis_label,
    curve_axis,
    dim_values,
    param_axis,
    point_title,
    size_text,
    variation,
    varying_axes,
    with_actual_values,
)
from runner.results.result import Result
from runner.units import counted

_MODES = {"timing": "timing modes", "cache": "cache states"}
_SETTINGS = ("kernel", "size", "dtype", "host_memory", "device", *_MODES)
_FILE_FIELDS = (".source", ".code", ".init", ".reference", ".check")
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
    variations = [{axis for p in side for axis in variation(p.first)} for side in (before, after)]
    passes = (_matching_passes(side, mixed, variations[0] ^ variations[1]) for side in (old, new))
    for old_key, new_key in zip(*passes, strict=True):
        olds = _unique(before, set(matched.values()), old_key)
        news = _unique(after, set(matched), new_key)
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
    notes += _span_notes(pairs)
    notes += caveats
    if retuned := sum(_tunables(pair.old.first) != _tunables(pair.new.first) for pair in pairs):
        notes.append(f"The default params or work-group differ at {counted(retuned, 'point')}.")
    for side, points in (("old", before), ("new", after)):
        if left := len(points) - len(pairs):
            notes.append(f"Not compared: {counted(left, 'point')} found only in the {side} sweep.")
    return Pairing(pairs, notes)


def _matching_passes(sweep: SweepInfo, mixed: bool, one_sided: set[str]) -> list[MatchKey]:
    """List the ways to match the points of `sweep` with those of another sweep, strictest first.

    In a `mixed` sweep, chance decided which model of device measured each point. The models must
    then agree in every pass, or that chance would decide the verdict.

    `one_sided` has the seed and the manifest's fields, if only one of the sweeps has them as axes.
    """
    strict: list[MatchKey] = [_exactly, _with_tuned_values(_exactly), attrgetter("point_id")]
    loose: list[MatchKey] = [_on_any_device, _with_tuned_values(_on_any_device)]
    if one_sided:
        strict += _ignoring_whether_swept(_exactly, one_sided, sweep)
        loose += _ignoring_whether_swept(_on_any_device, one_sided, sweep)
    passes = [(strict, mixed), (loose, True), (loose, mixed)]
    return [
        _by_model(key, sweep) if same_model else key for keys, same_model in passes for key in keys
    ]


def field_value_of(key: str, result: Result, sweep: SweepInfo) -> object:
    """Return the value that a `kernel.FIELD` had for a result, whether or not it was swept."""
    if key == "kernel.options":
        return result.options
    data = sweep.stored_manifest(result).get("data")
    steps = key.split(".")[1:]
    own = _value_at(data, ["variants", result.variant, *steps])
    return _value_at(data, steps) if own is None else own


def _value_at(value: object, steps: list[str]) -> object:
    for step in steps:
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        value = value.get(step) if isinstance(value, dict) else None
    return value


def swept_or_not(result: Result, sweep: SweepInfo, keys: Iterable[str]) -> tuple[Result, Hashable]:
    """Return a result without the axes in `keys`, and its values for them even if it lacks them.

    Each key is `SEED_AXIS` or a `kernel.FIELD`. So `seed=1` equals the first half of `seed=1,2`.
    """
    if not (keys := sorted(keys)):
        return result, ()
    values = (result.seed if k == SEED_AXIS else field_value_of(k, result, sweep) for k in keys)
    fields = {name: value for name, value in result.fields.items() if name not in keys}
    is_swept = result.seed_is_swept and SEED_AXIS not in keys
    return replace(result, fields=fields, seed_is_swept=is_swept), tuple(map(repr, values))


def match_by_axis(sweep: SweepInfo, results: Iterable[Result], by: str) -> Pairing:
    """Pair the points of one sweep that differ on one axis.

    `by` is AXIS or AXIS=VALUE. The points with VALUE are the baseline, which the other points are
    compared with. By default it is the variant in `baseline=`, or else the first value measured.
    """
    name, _, base = by.partition("=")
    filled = (with_seed_and_options(replace(result, samples_s=()), sweep) for result in results)
    points = group_rounds(as_compared(list(filled), Problems(sweep)))
    axis = _named_axis(name, points)
    label = "seed" if axis == SEED_AXIS else axis
    groups = group_by(points, lambda point: _values_for(axis, point.first).get(axis, ""))
    groups.pop("", None)  # These points do not have the axis.
    if len(groups) < 2:
        swept = list(map(axis_label, varying_axes(point.first for point in points)))
        if len({point.first.shape for point in points}) > 1:
            swept += dict.fromkeys(["size", *(curve_axis(point.first) for point in points)])
        raise UserError(f"--by needs an axis that the sweep varies. {unknown('axis', axis, swept)}")
    # A device's value is "ID NAME", and the user may give only the ID.
    # A file may be given with the folder that its label leaves out.
    names = [v for v in groups if not base or base in (v, v.split()[0]) or base.endswith(f"/{v}")]
    if not names:
        raise UserError(unknown(label, base, groups))
    if not base and axis == "variant":
        base = next((point.first.variant for point in points if point.first.is_baseline), "")
    base = base if base in groups else names[0]
    baseline, swept_axes = groups.pop(base), varying_axes(point.first for point in points)
    pairs = [
        _pair(point_title(new.first, swept_axes), sweep, old, sweep, new)
        for others in groups.values()
        for old, new in _counterparts(baseline, others, axis)
    ]
    if not pairs:
        raise UserError(
            f"No point with {label}={base} has a counterpart that differs only in that."
        )
    notes = [f"Each point is compared with {label}={base}."]
    if axis.startswith("dims.") or (axis != "size" and any(map(_differs_in_size, pairs))):
        notes.append("The sizes differ, so a longer time may only mean more work.")
    notes += [f"Different {_MODES[axis]} measure different things."] if axis in _MODES else []
    notes += _span_notes(pairs)
    if axis not in (SEED_AXIS, "kernel.options"):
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
    the same name. A dim may be named without `dims.`, and a manifest's field without `kernel.`.
    """
    plain = name.removeprefix("params.")
    if name == "seed" and any(point.first.seed_is_swept for point in points):
        return SEED_AXIS
    if not any(plain in point.first.params for point in points):
        keys = {key for p in points for key in (*p.first.fields, *dim_values(p.first))}
        if points and name in _values(points[0].first):
            return name
        return next((key for key in (f"dims.{name}", f"kernel.{name}") if key in keys), plain)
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


def _span_notes(pairs: list[Pair]) -> list[str]:
    sides = (result for pair in pairs for result in (*pair.old.measured, *pair.new.measured))
    return [SPAN_NOTE] if any(map(is_by_span, sides)) else []


def _define_notes(old: SweepInfo, new: SweepInfo, pairs: list[Pair]) -> Iterator[str]:
    """Yield a note for each kernel whose `defines` differ, since no column would show that."""
    same_variant = (p for p in pairs if p.old.first.variant == p.new.first.variant)
    variants = {(p.new.first.manifest_key, p.new.first.variant): p for p in same_variant}
    changed = []
    for pair in variants.values():
        before = planned_field("defines", pair.old.first, old)
        if before != planned_field("defines", pair.new.first, new):
            changed.append(pair.new.first.kernel)
    for kernel in dict.fromkeys(changed):
        yield f"The `defines` of {kernel} differ. A change may come from that."


def _pair(name: str, was: SweepInfo, old: PointRounds, now: SweepInfo, new: PointRounds) -> Pair:
    kinds = {was.device(old.first.device_id).kind, now.device(new.first.device_id).kind}
    old, new = comparable_points([old, new])
    return Pair(name, old, new, kinds == {"gpu"})


def _values(result: Result) -> dict[str, str]:
    return axes(result) | {"size": size_text(result.shape)}


def _values_for(axis: str, result: Result) -> dict[str, str]:
    """Return `_values` for a comparison along `axis`. Along a dim, `size` has the other dims."""
    if axis in result.follows:
        result = with_actual_values(result)
    dims = dim_values(result)
    if axis not in dims:
        return _values(result)
    side = dims.pop(axis)
    # Dims that grow together with this one, as with dims.n=${dims.m}, are not held fixed.
    if axis in (growing := [f"dims.{result.dims[index]}" for index in result.along]):
        dims = {key: value for key, value in dims.items() if key not in growing}
    return axes(result) | {axis: str(side), "size": repr(dims)}


def _differs_in_size(pair: Pair) -> bool:
    return pair.old.first.shape != pair.new.first.shape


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
    return lambda result: key(with_actual_values(result))


def _ignoring_whether_swept(key: MatchKey, one_sided: set[str], sweep: SweepInfo) -> list[MatchKey]:
    """Return two forms of `key`, for axes that only one of the two sweeps has.

    The first matches equal values, so `kernel.source=b.cl` matches the second half of
    `kernel.source=a.cl,b.cl`, even after an edit. The second matches equal files by any path.
    """
    files = {axis for axis in one_sided if axis.endswith(_FILE_FIELDS)}

    def by_values(result: Result) -> Hashable:
        plain, values = swept_or_not(result, sweep, one_sided)
        return key(with_actual_values(plain)), values

    def by_content(result: Result) -> Hashable:
        plain, _ = swept_or_not(result, sweep, one_sided)
        _, values = swept_or_not(result, sweep, one_sided - files)
        return key(with_actual_values(plain)), values, result.source_hash

    return [by_values, by_content] if files else [by_values]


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
    for axis in dict.fromkeys([*_MODES, *olds[0], *news[0]]):
        was, now = (dict.fromkeys(each.get(axis, "none") for each in side) for side in (olds, news))
        if was.keys().isdisjoint(now) and axis not in ("device", "warmup"):
            cause = f"The {_MODES[axis]} differ" if axis in _MODES else "No points match"
            old, new = (",".join(list(values)[:5]) for values in (was, now))
            name = "seed" if axis == SEED_AXIS else axis
            return (
                f"{cause}: the old sweep has {name}={old}, and the new one {name}={new}. "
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
    # A data file can bring its own size, and a param can follow the size. Then there is no pair of
    # equal size to find.
    first, shapes = others[0].first, {point.first.shape for point in baseline}
    sizes_are_apart = len(shapes) == 1 and all(p.first.shape not in shapes for p in others)
    if axis in (*first.fields, *first.follows) and sizes_are_apart:
        must_agree.remove("size")
    fixed = sorted(must_agree - {axis})
    by_time = sorted(baseline, key=attrgetter("time_s"))
    fastest_first = [(_values_for(axis, point.first), point) for point in by_time]
    candidates = group_by(fastest_first, lambda entry: tuple(map(entry[0].get, fixed)))
    for point in others:
        values = _values_for(axis, point.first)
        if found := candidates.get(tuple(map(values.get, fixed))):
            _, nearest = min(found, key=lambda entry: len(values.items() ^ entry[0].items()))
            yield nearest, point
