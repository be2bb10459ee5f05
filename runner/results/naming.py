"""Results by their axes: which series each belongs to, and what to call it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from runner import units
from runner.results.point import SETTINGS
from runner.results.result import Result

Series = tuple[tuple[str, str], ...]

TUNED = "tuned"  # on an axis whose value the manifest chooses by size
_DEFAULTS = {"float", "kernel", "auto", "cold", "pinned"}
_OWN_AXES = frozenset(("kernel", "variant", "size", "local_size", *SETTINGS, "device"))
# These are no axes, but a reader would take `round=3` or `n=8` in a title for the runner's own.
_OWN_WORDS = frozenset(("round", "seed", "options", "n"))


def param_axis(name: str) -> str:
    """A param's axis is its name, or `params.NAME` if one of the runner's axes has that name."""
    return f"params.{name}" if name in _OWN_AXES else name


def axis_label(axis: str) -> str:
    """What titles and table headers call an axis."""
    return f"params.{axis}" if axis in _OWN_WORDS else axis


def tuned_axes(result: Result) -> list[str]:
    """Older journals have a param's plain name in `tuned`, even if an axis has that name."""
    return [name if name == "local_size" else param_axis(name) for name in result.tuned]


def size_text(shape: Sequence[int]) -> str:
    """A square or a cube is called by its side."""
    return str(shape[0]) if len(set(shape)) == 1 else units.extent(shape)


def axes(result: Result) -> dict[str, str]:
    """Every axis but the size and the round."""
    return {
        "kernel": result.kernel,
        "variant": result.variant,
        "local_size": result.local_size,
        **{param_axis(name): str(value) for name, value in result.params.items()},
        **{name: str(getattr(result, name)) for name in SETTINGS},
        "device": f"{result.device_id} {result.device}",
        **dict.fromkeys(tuned_axes(result), TUNED),
    }


def series(result: Result) -> Series:
    """Equal for the points of one curve over size."""
    return tuple(axes(result).items())


def varying(results: Iterable[Result]) -> list[str]:
    """The axes that tell these results apart. A variant's own defaults are no such axis."""
    overall: dict[str, set[str]] = {}
    within: dict[tuple[str, str, str], set[str]] = {}
    for one in dict.fromkeys(map(series, results)):
        values = dict(one)
        for name, value in one:
            overall.setdefault(name, set()).add(value)
            within.setdefault((values["kernel"], values["variant"], name), set()).add(value)
    swept = {name for (_, _, name), values in within.items() if len(values) > 1}
    common = ("kernel", "variant", *SETTINGS, "device")
    return [n for n, values in overall.items() if n in swept or (n in common and len(values) > 1)]


def title(result: Result, swept_axes: Iterable[str] = ()) -> str:
    """Such as `matmul tiled 16x16 n=1024 round=1`."""
    return point_title(result, swept_axes) + (f" round={result.round}" if result.round else "")


def point_title(result: Result, swept_axes: Iterable[str] = ()) -> str:
    return series_title(replace(result, tuned=()), swept_axes, f"n={size_text(result.shape)}")


def series_title(result: Result, swept_axes: Iterable[str] = (), size: str = "") -> str:
    """With unusual settings, and with the params and the device if `also` names them."""
    values, swept_axes = axes(result), list(swept_axes)
    words = [result.kernel, result.variant if result.variant != "default" else ""]
    words += [values["local_size"], size]
    params = set(map(param_axis, result.params))
    words += [f"{axis_label(axis)}={values[axis]}" for axis in swept_axes if axis in params]
    words += [f"{name}={values[name]}" for name in SETTINGS if values[name] not in _DEFAULTS]
    words += [f"on {values['device']}" if "device" in swept_axes else ""]
    return " ".join(filter(None, words))


def reason_kind(result: Result) -> tuple[str, ...]:
    """Equal for reasons that differ only in their numbers."""
    wording = re.sub(r"-?\d[\d.,e+-]*|nan|inf", "#", result.reason)
    return result.status, result.kernel, result.variant, wording
