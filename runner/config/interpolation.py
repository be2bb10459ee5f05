"""Resolve each `${...}` for every point, as Hydra's multirun does, but with no config per point.

OmegaConf does the resolving. While it does, each swept key holds the literal text `${KEY}`. So a
chain such as `params.A=${params.B} params.B=${size}` comes out as `${size}`, which is called a
*link*. The plan fills in a link for each point, which takes a few microseconds.

Some values cannot wait until then, such as a manifest's field. The swept keys that they read are
*pinned*: the config is resolved once for each of their values.
"""

import copy
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.config.axis import parse_axis, split_items, unquote
from runner.config.schema import AXES, CHOICES, NAMED_AXES
from runner.errors import UserError
from runner.manifest.spelling import parse_count, parse_shape

MAX_PINNED = 1000  # One config is resolved at most this many times.
LINK = re.compile(r"\$\{([\w.]+)\}")

Raw = dict[str, Any]  # A composed config as plain dicts and lists, with nothing resolved.
Place = tuple[Any, ...]  # The keys that lead to one value of a config, such as ("params", "TILE").

# A link can set these axes and read them, and also `params.NAME` and `dims.NAME`.
_LINKABLE = ("size", "local_size", "iterations", "warmup", "seed")
_REFERENCE = re.compile(r"(?<!\\)(?:\\\\)*\$\{\s*(oc\.select:\s*)?([\w.\[\]-]+)\s*[,}]")
# Hydra repeats the command's overrides in these places.
_ECHOES = (("hydra", "overrides"), ("hydra", "job", "override_dirname"))
_NESTED = re.compile(r"\$\{[^}]*\$\{")
_SEVERAL = re.compile(r"\w+\s*\(.*\)|pow2:.*|all", re.IGNORECASE)


@dataclass(frozen=True)
class PointConfig:
    """The axes and the manifest of one config, resolved. `Expansion` turns it into grids."""

    axes: dict[str, str]  # The text of each axis that is set, by a key such as `params.TILE`.
    links: dict[str, str]  # The axes that follow others, such as {"params.TILE": "${size}"}.
    kernel: dict[str, Any]


def point_configs(raw: Raw) -> Iterator[PointConfig]:
    """Yield the resolved configs that together have the points of `raw`. Usually there is one."""
    for count, config in enumerate(_configs(raw), 1):
        if count > MAX_PINNED:
            raise UserError(
                f"A ${{...}} makes over {MAX_PINNED} versions of the config. Sweep fewer values. "
                "A macro can follow any number of sizes, as in 'params.N=${size}'."
            )
        yield config


def _configs(raw: Raw) -> Iterator[PointConfig]:
    texts, axes = interpolated(raw), _axes(raw)
    read = {place: references(texts, place) for place in texts}
    # These keys have no single value. A size, a dim or a param that is not set has one for each
    # variant, which only the plan knows.
    unset = {key for key in _required(texts) if key == "size" or _is_named(key)} - axes.keys()
    swept = unset | {k for k, text in axes.items() if "${" not in text and is_several(k, text)}
    single = {
        k: _as_read(k, text) for k, text in axes.items() if k not in swept and "${" not in text
    }
    raw = _with_values(
        raw, {_place(k): text for k, text in single.items() if text != axes[k] and "," not in text}
    )
    links = {}
    # An axis comes after those that it reads, because a resolver can give it several values.
    for key in sorted((k for k in axes if _place(k) in texts), key=lambda k: len(read[_place(k)])):
        place, items = _place(key), split_items(axes[key])
        if not (sources := sorted(read[place] & swept)):
            if (value := _resolve(raw, [place], swept)[place]) is None:
                if _is_named(key):
                    raise UserError(f"{key}={axes[key]} reads a key that is not set. Set that key.")
                del axes[key]
                continue
            axes[key] = str(value)
            if is_several(key, axes[key]):
                swept.add(key)
        elif len(items) > 1:
            plain = ",".join(item for item in items if "${" not in item)
            for text in filter(None, [plain, *(item for item in items if "${" in item)]):
                yield from _configs(_with_axis(raw, key, text))
            return
        elif _can_link(key, sources, texts, read[place]):
            links[key] = unquote(str(_resolve(raw, [place], swept)[place]))
            del axes[key]
        else:
            yield from _pinned(raw, axes, sources[0], key)
            return
    in_kernel = [place for place in texts if place[0] == "kernel"]
    for place in in_kernel:
        if sources := sorted(read[place] & swept):
            yield from _pinned(raw, axes, sources[0], dotted(place))
            return
    yield PointConfig(axes, links, _with_values(raw, _resolve(raw, in_kernel, swept))["kernel"])


def check_settings(raw: Raw, swept: Collection[str], warn: Callable[[str], None]) -> None:
    """Refuse a setting for the whole sweep that reads one of the `swept` keys.

    A name or a path can hold the text of the whole axis, so it only gets a warning.
    """
    texts = interpolated(raw)
    for place in texts:
        if place[0] == "kernel" or _is_axis(dotted(place)):
            continue
        read = references(texts, place)
        if source := min(
            (k for k in swept for r in read if f"{r}.".startswith(f"{k}.")), default=None
        ):
            problem = (
                f"{dotted(place)} has one value for the whole sweep, "
                f"but it reads {source}, which is swept."
            )
            if place[0] not in ("out", "tracking", "hydra"):
                raise UserError(f"{problem} Give it a value of its own, or run one sweep for each.")
            warn(f"{problem} It cannot change from point to point.")


def shown(raw: Raw, keys: Collection[str]) -> Raw:
    """Return these sections of `raw`. Each `${...}` that reads no axis is resolved."""
    texts = interpolated(raw)
    places = (place for place in texts if place[0] in keys)
    fixed = [place for place in places if not any(map(_is_axis, references(texts, place)))]
    resolved = _with_values(raw, _resolve(raw, fixed, ()))
    return {key: resolved[key] for key in keys}


def is_several(key: str, text: str) -> bool:
    """Return whether the text of an axis is anything but one plain value."""
    is_list = text.startswith("[") and not key.endswith("size")
    return is_list or len(split_items(text)) > 1 or bool(_SEVERAL.fullmatch(text))


def interpolated(value: Any, place: Place = ()) -> dict[Place, str]:
    """Return every text in a config that has a `${`, by its place."""
    if place in _ECHOES:
        return {}
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {p: text for k, v in items for p, text in interpolated(v, (*place, k)).items()}
    return {place: value} if isinstance(value, str) and "${" in value else {}


def references(texts: dict[Place, str], place: Place, chain: tuple[Place, ...] = ()) -> set[str]:
    """Return the keys that the text at `place` reads, directly or through others in `texts`."""
    if place in chain:
        circle = " reads ".join(map(dotted, (*chain[chain.index(place) :], place)))
        raise UserError(f"The interpolations form a circle: {circle}. Give one of them a value.")
    keys = {_absolute(name, place) for _, name in _REFERENCE.findall(texts[place])}
    reached = (p for p in texts if any(f"{dotted(p)}.".startswith(f"{key}.") for key in keys))
    return keys.union(*[references(texts, other, (*chain, place)) for other in reached])


def dotted(place: Place) -> str:
    return ".".join(map(str, place))


def _absolute(name: str, place: Place) -> str:
    """Convert a reference such as `.TILE` or `a[0]`, in the text at `place`, to a whole key."""
    key = name.replace("[", ".").replace("]", "")
    levels_up = len(name) - len(name.lstrip("."))
    return dotted((*place[:-levels_up], key.lstrip("."))) if levels_up else key.lstrip(".")


def _required(texts: dict[Place, str]) -> Iterator[str]:
    """Yield the keys that axes and the manifest read with no default, as `oc.select` would give."""
    for place, text in texts.items():
        if place[0] in (*AXES, *NAMED_AXES):
            found = _REFERENCE.findall(text)
            yield from (_absolute(name, place) for select, name in found if not select)


def _axes(raw: Raw) -> dict[str, str]:
    texts = {key: raw[key] for key in AXES if key not in ("kernel", "timing")}
    texts |= {f"{group}.{name}": text for group in NAMED_AXES for name, text in raw[group].items()}
    return {key: str(text) for key, text in texts.items() if text is not None}


def _as_read(key: str, text: str) -> str:
    """Return what `${key}` stands for, if the axis `key` has the single value `text`.

    `together` puts each value in quotes, which are no part of it. A dim is given in digits, as it
    is when it comes from `size`.
    """
    if key.startswith("dims."):
        with suppress(UserError):  # The plan reports a bad dim, with its key.
            return str(parse_count(unquote(text)))
    return unquote(text)


def _place(key: str) -> Place:
    return tuple(key.split("."))


def _is_named(key: str) -> bool:
    return key.count(".") == 1 and key.partition(".")[0] in NAMED_AXES


def _is_axis(key: str) -> bool:
    return key in AXES or _is_named(key) or key == "timing.mode"


def _can_link(key: str, sources: list[str], texts: dict[Place, str], read: set[str]) -> bool:
    """Return whether putting the sources' values into the text gives one value of the axis."""
    chain = [text for place, text in texts.items() if dotted(place) in (key, *read)]
    if any(_NESTED.search(text) for text in chain) or is_several(key, texts[_place(key)]):
        return False
    return all(name in _LINKABLE or _is_named(name) for name in (key, *sources))


def _pinned(raw: Raw, axes: dict[str, str], source: str, reader: str) -> Iterator[PointConfig]:
    """Yield the configs for each value of the axis `source`, which the key `reader` needs."""
    group, _, name = source.partition(".")
    dims = _listed(raw["kernel"].get("dims"))
    needs_size = raw["size"] is None and source not in axes and group in ("size", "dims")
    if needs_size and (size := _shared_size(raw["kernel"])):
        yield from _configs(_with_axis(raw, "size", size))
        return
    if source in axes:
        values = _values(source, axes[source], raw["kernel"])
    elif group == "dims" and name in dims and "size" in axes:
        if is_several("size", axes["size"]):
            yield from _pinned(raw, axes, "size", reader)
            return
        sides = parse_shape(unquote(axes["size"]))
        values = [str(sides[min(dims.index(name), len(sides) - 1)])]
    else:
        raise UserError(f"{reader} reads ${{{source}}}, which is not set. Pass {source}=.")
    for value in values:
        if is_several(source, value):
            raise UserError(
                f"{reader} reads ${{{source}}}, which is '{value}'. List the values of {source}."
            )
        yield from _configs(_with_axis(raw, source, value))


def _shared_size(manifest: dict[str, Any]) -> str | None:
    """Return the manifest's `size` as text, if it is a plain one that holds for every variant.

    One size is given in digits, so that a formula can read it: `1k` becomes `1024`.
    """
    size, variants = manifest.get("size"), (manifest.get("variants") or {}).values()
    if size is None or "${" in str(size) or any("size" in (own or {}) for own in variants):
        return None
    text = "x".join(map(str, _listed(size)))
    return text if is_several("size", text) else "x".join(map(str, parse_shape(text)))


def _values(key: str, text: str, manifest: dict[str, Any]) -> Iterable[str]:
    """Return each value of an axis as text. For a variant or a param, `all` gives all values."""
    variants = manifest.get("variants") or {}
    options = list(map(str, variants)) if key == "variant" else list(CHOICES.get(key, ()))
    if key.startswith("params."):
        declared = ((part or {}).get("params") or {} for part in (manifest, *variants.values()))
        name = key.removeprefix("params.")
        options = [str(value) for params in declared for value in _listed(params.get(name))]
    values: list[str] = []
    for value in itertools.islice(parse_axis(key, text, options), MAX_PINNED + 1):
        values += options if options and value.lower() == "all" else [value]
    return dict.fromkeys(values)


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _with_axis(raw: Raw, key: str, text: str) -> Raw:
    return _with_values(raw, {_place(key): text})


def _with_values(raw: Raw, values: dict[Place, Any]) -> Raw:
    """Return a copy of `raw` with these values. Only the sections that change are copied."""
    changed = raw | {place[0]: copy.deepcopy(raw[place[0]]) for place in values}
    for (*parents, last), value in values.items():
        section = changed
        for parent in parents:
            section = section[parent]
        section[last] = value
    return changed


def _resolve(raw: Raw, places: list[Place], swept: Iterable[str]) -> dict[Place, Any]:
    """Return the value at each place. A reference to a key in `swept` stays as `${KEY}`."""
    if not places:
        return {}
    marked = _with_values(raw, {_place(key): f"\\${{{key}}}" for key in swept})
    # Building a config is slow, so its two large sections are left out unless they are needed.
    used = " ".join(f"{p[0]} {text}" for p, text in interpolated(raw).items() if p[0] != "hydra")
    unused = [section for section in ("kernel", "hydra") if section not in used]
    values, place = {}, places[0]
    try:
        config = OmegaConf.create({k: v for k, v in marked.items() if k not in unused})
        for place in places:
            value: Any = config
            for key in place:
                value = value[key]
            is_section = OmegaConf.is_config(value)
            values[place] = OmegaConf.to_container(value, resolve=True) if is_section else value
    except OmegaConfBaseException as error:
        is_type = place[0] == "kernel" and place[-1] == "type"
        hint = ' A type follows a param without the $, as in "float{VW}".' if is_type else ""
        raise UserError(f"{dotted(place)}: {str(error).splitlines()[0]}.{hint}") from None
    return values
