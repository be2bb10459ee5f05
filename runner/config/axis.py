"""The values of one axis, from text in Hydra's override grammar.

Hydra parses each function. Items are split here first, so that `range(1,3),8` is three values and
a plain item may hold any character.
"""

import inspect
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from hydra._internal.grammar.grammar_functions import Glob  # type: ignore[attr-defined]
from hydra.core.override_parser import overrides_parser, overrides_visitor
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, RangeSweep
from hydra.errors import HydraException

from runner.errors import UserError, unknown
from runner.manifest.spelling import parse_count

MAX_POINTS = 10_000_000
LISTED_UP_TO = 10_000  # values of one range

_CALL = re.compile(
    r"(range|choice|glob|sort|shuffle|tag|interval|int|float|str)\s*\(", re.IGNORECASE
)
_SPELLED_COUNT = re.compile(r"(?<![\w.])[0-9.]+(?:e\+?[0-9]+|[kmg])(?![\w.])", re.IGNORECASE)
_SHAPE_KEYS = ("size", "local_size")


def _restore_hydra_assertions() -> None:
    """Hydra's parser steps over `(` and `:` inside `assert` statements, which `python -O` drops.

    It then fails on every function and mapping. So its visitor is compiled again with them.
    """
    namespace = dict(vars(overrides_visitor))
    source = inspect.getsource(overrides_visitor)
    exec(compile(source, inspect.getfile(overrides_visitor), "exec", optimize=0), namespace)
    vars(overrides_parser)["HydraOverrideVisitor"] = namespace["HydraOverrideVisitor"]


if not __debug__:
    _restore_hydra_assertions()


@dataclass(frozen=True)
class FloatRange:
    """A range of floats. Python's own `range` has integers only."""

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
    """A range stays unexpanded, so that a huge one can be counted and refused."""

    parts: tuple[Part, ...]

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def __iter__(self) -> Iterator[str]:
        values = (value for part in self.parts for value in part)
        return (f"{value:.12g}" if isinstance(value, float) else str(value) for value in values)


def parse_axis(key: str, text: str, options: Sequence[str] = ()) -> Axis:
    """`options` are what `glob` chooses from."""
    try:
        return Axis(tuple(_item(key, item, options) for item in split_items(text)))
    except UserError as error:
        raise UserError(f"{key}={text}: {error}.") from None


def pick(key: str, value: str, options: Sequence[str]) -> str:
    """The option that `value` spells, in any letter case."""
    matches = [value] if value in options else [o for o in options if o.lower() == value.lower()]
    if len(matches) != 1:
        raise UserError(unknown(key, value, options))
    return matches[0]


def split_items(text: str) -> list[str]:
    """Split at the commas outside brackets and quotes."""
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


def _item(key: str, item: str, options: Sequence[str]) -> Part:
    if not item:
        raise UserError("a value is empty. Remove the extra comma")
    if item.lower().startswith("pow2:"):
        return _powers_of_two(item)
    if _CALL.match(item):
        return _function(item, options)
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


def _function(item: str, options: Sequence[str]) -> Part:
    call = _CALL.sub(lambda match: f"{match[1].lower()}(", item)
    call = _SPELLED_COUNT.sub(lambda match: str(parse_count(match[0])), call)
    try:
        override = OverridesParser.create().parse_overrides([f"key={call}"])[0]
    except (HydraException, RecursionError) as error:
        detail = re.sub(r"\s*See https\S+.*", "", " ".join(str(error).split()))
        raise UserError(
            f"Hydra cannot read it ({detail}). A range is like range(128,1025,64)"
        ) from None
    value = override.value()
    if isinstance(value, RangeSweep):
        return _range(value)
    if isinstance(value, Glob):
        if matched := value.filter(list(options)):
            return tuple(matched)
        raise UserError(f"it matches none of: {', '.join(options) or 'this key has no names'}")
    if isinstance(value, ChoiceSweep):
        return tuple(map(unquote, override.sweep_string_iterator()))
    if override.is_sweep_override():
        raise UserError("an interval has no list of values. Use range(START,STOP,STEP)")
    return (override.get_value_element_as_str(),)


def _range(sweep: RangeSweep) -> Part:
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
    # Hydra adds up the steps, and its rounding decides whether a value next to STOP is included.
    exact = sum(1 for _ in values) if count <= LISTED_UP_TO else math.ceil(_rounded(count))
    return FloatRange(float(sweep.start or 0), sweep.step, exact)


def _rounded(value: float) -> float:
    """Without the rounding error of adding up steps, so that 3 × 0.1 is 0.3."""
    return float(f"{value:.12g}")
