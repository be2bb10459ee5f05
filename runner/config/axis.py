"""Parse the text of an axis, such as `range(1,3),8`, into its values.

An axis is a config key that can take several values in one sweep. This module splits the text at
its commas and gives only function calls to Hydra's parser. As a result, a range can be mixed with
plain values, and a plain value can contain characters that Hydra's grammar rejects.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from hydra.core.override_parser.types import ChoiceSweep, Glob, Override, RangeSweep
from hydra.errors import HydraException

from runner.config.hydra_internals import parse_value
from runner.errors import UserError, unknown
from runner.manifest.spelling import parse_count, quote

MAX_POINTS = 10_000_000
LISTED_UP_TO = 10_000  # A range with more values than this is counted, and not expanded.

_CALL = re.compile(
    r"(range|choice|glob|sort|shuffle|tag|interval|int|float|str)\s*\(", re.IGNORECASE
)
_SPELLED_COUNT = re.compile(r"(?<![\w.])[0-9.]+(?:e\+?[0-9]+|[kmg])(?![\w.])", re.IGNORECASE)
_SHAPE_KEYS = ("size", "local_size")
_FIELD = r"kernel(\.variants\.[^.]+)?\."
# These fields of a manifest never hold a list, so a list gives the values of an axis.
_SINGLE_FIELD = re.compile(
    _FIELD + r"(entry|flops|bytes|items|reference|check|tolerance(\.\w+)?|(let|defines)\.\w+"
    r"|args\.\w+\.(init|type|role|pixel|addressing|filter|tolerance))"
)
# These hold a flat list, so a list of lists gives the values of an axis.
_LIST_FIELD = re.compile(
    _FIELD + r"(source|options|include_dirs|constraints|global_size|global_offset|local_size"
    r"|args\.\w+\.(shape|init\.\w+))"
)
_SIZE_FIELD = re.compile(_FIELD + "size")
_CODE_FIELD = re.compile(_FIELD + r"(code|reference\.\w+)")  # Brackets in these are code.


@dataclass(frozen=True)
class FloatRange:
    """A range of floats that computes each value on demand, as `range` does for integers."""

    start: float
    step: float
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> float:
        return _rounded(float(Decimal(self.start) + range(self.count)[index] * Decimal(self.step)))

    def __iter__(self) -> Iterator[float]:
        return map(self.__getitem__, range(self.count))


Part = range | FloatRange | tuple[str, ...]


@dataclass(frozen=True)
class Axis:
    """The values of one axis, as one part for each comma-separated item.

    A range is kept unexpanded, so that a huge one can be counted and refused without using memory.
    Iterating over the axis gives every value as text.
    """

    parts: tuple[Part, ...]

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def __iter__(self) -> Iterator[str]:
        values = (value for part in self.parts for value in part)
        return (f"{value:.12g}" if isinstance(value, float) else str(value) for value in values)


def parse_axis(key: str, text: str, options: Sequence[str] = ()) -> Axis:
    """Parse `text`, the value given for `key`. A `glob(...)` in it selects from `options`."""
    try:
        return Axis(tuple(_parse_item(key, item, options) for item in split_items(text)))
    except UserError as error:
        raise UserError(f"{key}={text}: {error}.") from None


def pick(key: str, value: str, options: Sequence[str]) -> str:
    """Return the option that equals `value`, ignoring letter case, or raise a UserError."""
    matches = [value] if value in options else [o for o in options if o.lower() == value.lower()]
    if len(matches) != 1:
        raise UserError(unknown(key, value, options))
    return matches[0]


def split_items(text: str) -> list[str]:
    """Split `text` at each comma that is outside brackets and quotes."""
    items, start, depth, quote = [], 0, 0, ""
    for position, character in enumerate(text):
        if quote:
            quote = "" if character == quote and text[position - 1] != "\\" else quote
        elif character in "'\"" and text[start:position].rstrip()[-1:] in ("", "(", "[", ","):
            quote = character
        elif character in "([{":
            depth += 1
        elif character in ")]}":
            depth = max(depth - 1, 0)
        elif character == "," and not depth:
            items.append(text[start:position].strip())
            start = position + 1
    return [*items, text[start:].strip()]


def unquote(item: str) -> str:
    if len(item) > 1 and item[0] == item[-1] and item[0] in "'\"":
        return item[1:-1].replace("\\" + item[0], item[0])
    return item


def field_items(key: str, text: str) -> list[str]:
    """Split the text of `kernel.FIELD=` into the text of each value. See `field_value`.

    A comma in brackets or quotes separates nothing, so `min(n,64)` and `[-w,-Werror]` are each one
    value.
    """
    is_one = key.endswith(".code") or _one_hydra_value(text) is not None
    items: list[str] = []
    for item in [text] if is_one else split_items(text):
        inner = split_items(item[1:-1]) if item.startswith("[") and item.endswith("]") else []
        is_nested = inner and all(each.startswith("[") for each in inner)
        if item.startswith("glob(") and item.endswith(")"):
            items.append(item[5:-1].strip())
        elif item.startswith("pow2:") and _SIZE_FIELD.fullmatch(key):
            items.append(item)  # A manifest's `size` can itself be several sizes.
        elif item.startswith(("range(", "pow2:")):
            if len(axis := parse_axis(key, item)) > LISTED_UP_TO:
                raise UserError(f"{key}={text} is over the limit of {LISTED_UP_TO:,} values.")
            items += axis
        elif item.startswith("choice(") and item.endswith(")"):
            items += split_items(item[7:-1])
        elif (inner and _SINGLE_FIELD.fullmatch(key)) or (is_nested and _LIST_FIELD.fullmatch(key)):
            items += inner
        else:
            items.append(item)
    if not key.endswith(".options"):
        if "" in items:
            raise UserError(f"{key}={text}: a value is empty. Remove the extra comma.")
    elif stray := [item for item in items[1:] if not re.match(r"""[-'"\[$]|(null|none)?$""", item)]:
        raise UserError(
            f"{key}={text}: a comma separates values, and '{stray[0]}' is not a build option. "
            f"Write each option in full. For one value with a comma, write \"{key}='{text}'\"."
        )
    return items


def field_value(key: str, item: str) -> Any:
    """Parse one value of a manifest's field: a number, text, a list, a mapping or `null`."""
    if item == "none" and key.endswith(".options"):  # Tables and titles show no options so.
        return None
    if (override := _one_hydra_value(item)) is not None:
        return override.value()
    # Hydra's grammar rejects much that a manifest needs, such as `[cdiv(n,4)]` or `-DX=1`.
    inner = split_items(item[1:-1])
    if not _CODE_FIELD.fullmatch(key):
        if item.startswith("[") and item.endswith("]"):
            return [field_value(key, each) for each in inner]
        if item.startswith("{") and item.endswith("}") and all(":" in each for each in inner):
            pairs = (each.split(":", 1) for each in inner)
            return {unquote(name.strip()): field_value(key, text.strip()) for name, text in pairs}
    return unquote(item)


def field_text(value: Any) -> str:
    """Write a value of a manifest's field so that `field_value` reads it back."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{field_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(field_text, value))}]"
    if isinstance(value, str):
        is_plain = re.fullmatch(r"[\w./:+-]+", value) and field_value("", value) == value
        return value if is_plain else quote(value)
    return "null" if value is None else str(value)


def _one_hydra_value(text: str) -> Override | None:
    """Return what Hydra's grammar makes of `text`, or None if that is an error or a sweep."""
    try:
        override = parse_value(text)
    except (HydraException, RecursionError):
        return None
    return None if override.is_sweep_override() else override


def _parse_item(key: str, item: str, options: Sequence[str]) -> Part:
    """Parse one comma-separated item of an axis.

    `[a,b]` means two values, except for `size` and `local_size`, where it means one 2-D shape.
    """
    if not item:
        raise UserError("a value is empty. Remove the extra comma")
    if item.lower().startswith("pow2:"):
        return _powers_of_two(item)
    if _CALL.match(item):
        return _parse_function(item, options)
    if item.startswith("[") and item.endswith("]") and key not in _SHAPE_KEYS:
        return tuple(map(unquote, split_items(item[1:-1])))
    return (unquote(item),)


def _powers_of_two(item: str) -> tuple[str, ...]:
    bounds = item.split(":")[1:]
    if len(bounds) != 2:
        raise UserError("write pow2:LO:HI, such as pow2:256:8k")
    low, high = map(parse_count, bounds)
    powers = tuple(str(2**bit) for bit in range(63) if low <= 2**bit <= high)
    if not powers or low < 1:
        raise UserError("LO and HI must be at least 1, with a power of two from LO to HI")
    return powers


def _parse_function(item: str, options: Sequence[str]) -> Part:
    """Evaluate a call in Hydra's grammar, such as `range(1k,4k,1k)` or `glob(blocked*)`."""
    call = _CALL.sub(lambda match: f"{match[1].lower()}(", item)
    call = _SPELLED_COUNT.sub(lambda match: str(parse_count(match[0])), call)
    try:
        override = parse_value(call)
    except (HydraException, RecursionError) as error:
        detail = re.sub(r"\s*See https\S+.*", "", " ".join(str(error).split()))
        raise UserError(
            f"Hydra cannot read it ({detail}). A range is like range(128,1025,64)"
        ) from None
    value = override.value()
    if isinstance(value, RangeSweep):
        return _parse_range(value)
    if isinstance(value, Glob):
        if matched := value.filter(list(options)):
            return tuple(matched)
        raise UserError(f"it matches none of: {', '.join(options) or 'this key has no names'}")
    if isinstance(value, ChoiceSweep):
        return tuple(map(unquote, override.sweep_string_iterator()))
    if override.is_sweep_override():
        raise UserError("an interval has no list of values. Use range(START,STOP,STEP)")
    return (override.get_value_element_as_str(),)


def _parse_range(sweep: RangeSweep) -> Part:
    if not sweep.step:
        raise UserError("the step cannot be 0")
    count = ((sweep.stop or 0) - (sweep.start or 0)) / sweep.step
    if not count > 0:
        raise UserError("the range is empty. It runs from START up to, and without, STOP")
    if count > MAX_POINTS:
        raise UserError(f"the range is over the limit of {MAX_POINTS:,} points. Give it a step")
    values = sweep.range()
    if isinstance(values, range):
        return values
    # Hydra computes a float range by adding the step repeatedly, so its rounding errors decide
    # whether a value very near STOP is included. To agree with Hydra, a short range is counted by
    # iterating over Hydra's values.
    exact = sum(1 for _ in values) if count <= LISTED_UP_TO else math.ceil(_rounded(count))
    return FloatRange(float(sweep.start or 0), sweep.step, exact)


def _rounded(value: float) -> float:
    """Round to 12 significant digits, so that 3 × 0.1 gives 0.3 and not 0.30000000000000004."""
    return float(f"{value:.12g}")
