"""Parse counts and shapes in the forms that users type: `4k`, `1e6`, `1024x512`, `[16,16]`."""

import functools
import re
from decimal import Decimal

from runner.errors import UserError

Shape = tuple[int, ...]

MAX_COUNT = 2**63 - 1
_COUNT = re.compile(
    r"(?P<digits>[-+]?[0-9]+(_[0-9]+)*(?P<fraction>\.[0-9]+)?)"
    r"(?P<exponent>e[-+]?[0-9]{1,2})? ?(?P<suffix>[kmg])?"
)


def parse_count(text: str) -> int:
    """Parse a whole number.

    The suffixes `k`, `M` and `G` are powers of 1024, in any letter case.
    """
    match = _COUNT.fullmatch(text.strip().lower())
    if not match:
        raise UserError(f"'{text}' is not a whole number. Write it like 1024, 4k, 1M or 1e6")
    if re.match(r"0[0-9]", match["digits"]):
        raise UserError(
            f"'{text}' starts with a zero. A comma separates values: write 1024, not 1,024"
        )
    value = Decimal(match["digits"] + (match["exponent"] or ""))
    value *= 1024 ** " kmg".index(match["suffix"] or " ")
    # Some countries write 1024 as 1.024 and 1000 as 1.000. Such text is refused, so that 1.000 is
    # never read as 1.
    grouped = len(match["fraction"] or "") == 4 and not (match["exponent"] or match["suffix"])
    if grouped or value != value.to_integral_value():
        raise UserError(f"'{text}' is not a whole number. Write it without a decimal point")
    if abs(value) > MAX_COUNT:
        raise UserError(f"'{text}' is over the limit of 2**63 - 1")
    return int(value)


@functools.lru_cache(256)  # Each point of a sweep parses its work-group.
def parse_shape(text: str) -> Shape:
    """Parse a shape such as `64`, `16x16` or `[16,16]`. Each side must be at least 1."""
    inner = text.strip()
    bracketed = inner.startswith("[") and inner.endswith("]")
    sides = inner[1:-1].split(",") if bracketed else re.split("[xX×]", inner)
    shape = tuple(parse_count(side) for side in sides)
    if min(shape) < 1:
        raise UserError(f"'{text}' is too small: each side must be at least 1")
    return shape


def quote(value: str) -> str:
    """Quote `value`, so that an axis reads it as one item even if it contains commas."""
    return "'" + value.replace("'", "\\'") + "'"
