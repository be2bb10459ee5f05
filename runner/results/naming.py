"""Describe a result by its axis values: the series that it belongs to, and its title.

A series is a set of points that differ only in size, so they make one curve in a chart.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from runner import units
from runner.results.point import SETTINGS
from runner.results.result import Result

Series = tuple[tuple[str, str], ...]

TUNED = "tuned"  # This is shown in place of an axis value that the manifest chooses for each size.
# Titles leave out a setting that has one of these default values.
_DEFAULTS = {"float", "kernel", "auto", "cold", "pinned"}
_BUILT_IN_AXES = frozenset(("kernel", "variant", "size", "local_size", *SETTINGS, "device"))
# These names are not axes. But in a title, a param shown as `round=3` or `n=8` would be mistaken
# for the round or the size, so it is shown as `params.round=3`.
_RESERVED_LABELS = frozenset(("round", "seed", "options", "n"))
SEED_AXIS = "runner.seed"  # The plain name `seed` is the axis of a param that is called so.


def param_axis(name: str) -> str:
    """Return a param's axis name: NAME, or `params.NAME` if a built-in axis is also called NAME."""
    return f"params.{name}" if name in _BUILT_IN_AXES else name


def axis_label(axis: str) -> str:
    """Return the name that titles and table headers show for an axis."""
    if axis == SEED_AXIS:
        return "seed"
    return f"params.{axis}" if axis in _RESERVED_LABELS else axis


def tuned_axes(result: Result) -> list[str]:
    """Return the axes whose value the manifest chose for this result's size.

    `Result.tuned` may hold a param's plain name even if a built-in axis has the same name, as older
    journals do. So each name is converted with `param_axis`.
    """
    return [name if name == "local_size" else param_axis(name) for name in result.tuned]


def size_text(shape: Sequence[int]) -> str:
    """Format a shape: (64, 32) gives "64x32", and a square such as (64, 64) gives "64"."""
    return str(shape[0]) if len(set(shape)) == 1 else units.extent(shape)


def dim_values(result: Result) -> dict[str, int]:
    """Return each side of the result's shape under its key, as in {"dims.m": 64, "dims.n": 32}."""
    return {f"dims.{name}": side for name, side in zip(result.dims, result.shape, strict=False)}


def curve_axis(result: Result) -> str:
    """Return the axis along which the result's curve runs: `size`, or one such as `dims.k`."""
    if not result.along or (result.along[0] == 0 and len(result.along) > 1):
        return "size"
    return f"dims.{result.dims[result.along[0]]}"


def curve_step(result: Result) -> int:
    """Return the result's value on its `curve_axis`."""
    return result.shape[result.along[0] if result.along else 0]


def fixed_dims(result: Result) -> str:
    """Name the dims that are the same all along the result's curve, as in "m=512 n=512"."""
    if not result.along:
        return ""
    sides = enumerate(zip(result.dims, result.shape, strict=True))
    return " ".join(f"{name}={side}" for index, (name, side) in sides if index not in result.along)


def variation(result: Result) -> dict[str, str]:
    """Return the result's value of each swept `kernel.FIELD`, and its seed if that is swept."""
    return result.fields | ({SEED_AXIS: str(result.seed)} if result.seed_is_swept else {})


def with_actual_values(result: Result) -> Result:
    """Return a copy for which `axes` gives the values that ran, and not "tuned" or "${size}"."""
    return replace(result, tuned=(), follows={}) if result.tuned or result.follows else result


def axes(result: Result) -> dict[str, str]:
    """Return the result's value on every axis except the size and the round, as text.

    MLflow's series runs are identified by these pairs. So an axis that an earlier release lacked
    may appear here only if it is swept.
    """
    return {
        "kernel": result.kernel,
        "variant": result.variant,
        "local_size": result.local_size,
        **{param_axis(name): str(value) for name, value in result.params.items()},
        **{name: str(getattr(result, name)) for name in SETTINGS},
        "device": f"{result.device_id} {result.device}",
        **dict.fromkeys(tuned_axes(result), TUNED),
        **variation(result),
        **result.follows,
    }


def series(result: Result) -> Series:
    """Return a key that is equal for results that differ only in size or round."""
    return tuple(axes(result).items())


def varying_axes(results: Iterable[Result]) -> list[str]:
    """Return the names of the axes on which these results differ.

    A param or `local_size` counts only if it varies within one variant. Two variants that merely
    have different defaults for it do not make it a swept axis.
    """
    overall: dict[str, set[str]] = {}
    within_variant: dict[tuple[str, str, str], set[str]] = {}
    for key in dict.fromkeys(map(series, results)):
        values = dict(key)
        for name, value in key:
            overall.setdefault(name, set()).add(value)
            within_variant.setdefault((values["kernel"], values["variant"], name), set()).add(value)
    swept = {name for (_, _, name), values in within_variant.items() if len(values) > 1}
    fields = (name for name in overall if name.startswith("kernel."))
    common = {"kernel", "variant", *SETTINGS, "device", SEED_AXIS, *fields}
    return [n for n, values in overall.items() if n in swept or (n in common and len(values) > 1)]


def title(result: Result, swept_axes: Iterable[str] = ()) -> str:
    """Name a result, for example `matmul tiled 16x16 n=1024 round=1`."""
    return point_title(result, swept_axes) + (f" round={result.round}" if result.round else "")


def point_title(result: Result, swept_axes: Iterable[str] = ()) -> str:
    """Name a result's point, for example `matmul tiled 16x16 n=1024`."""
    swept_axes = dict.fromkeys([*swept_axes, *result.follows])
    return series_title(with_actual_values(result), swept_axes, f"n={size_text(result.shape)}")


def series_title(result: Result, swept_axes: Iterable[str] = (), size: str = "") -> str:
    """Name a result's series, for example `matmul tiled 16x16 cache=warm`.

    A setting appears if it is not the default, and a swept seed or `kernel.FIELD` always appears. A
    param or the device appears only if it is in `swept_axes`.
    """
    values, swept_axes = axes(result), dict.fromkeys([*swept_axes, *result.follows])
    words = [result.kernel, result.variant if result.variant != "default" else ""]
    words += ["" if result.is_call else values["local_size"], size]
    params = set(map(param_axis, result.params))
    words += [f"{axis_label(axis)}={values[axis]}" for axis in swept_axes if axis in params]
    words += [f"{name}={values[name]}" for name in SETTINGS if values[name] not in _DEFAULTS]
    words += [f"{axis_label(axis)}={values[axis]}" for axis in variation(result)]
    words += [f"on {values['device']}" if "device" in swept_axes else ""]
    return " ".join(filter(None, words))


def reason_kind(result: Result) -> tuple[str, ...]:
    """Return a key that is equal for a variant's failures whose reasons differ only in numbers.

    Failures on different data files count as one kind, and those of different sources do not.
    """
    wording = re.sub(r"-?\d[\d.,e+-]*|nan|inf", "#", result.reason)
    code = (value for key, value in result.fields.items() if not key.endswith(".init"))
    return result.status, result.kernel, result.variant, *code, wording
