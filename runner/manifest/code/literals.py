"""Convert a param's text, such as `2.0f`, `0xFF` or `on`, to a number for formulas and Python."""

import math
import re
from collections.abc import Callable
from typing import Self, SupportsFloat

import numpy as np

from runner.manifest.formula import Value

SWITCH_WORDS = {"true": 1, "on": 1, "yes": 1, "false": 0, "off": 0, "no": 0}

_INTEGER = re.compile(
    r"(?P<sign>[-+]?)(?P<digits>0x[0-9a-f]{1,32}|0b[01]{1,128}|0[0-7]{0,43}|[1-9][0-9]{0,38})"
    r"(ul{0,2}|l{1,2}u?)?"
)
_FLOAT = re.compile(
    r"(?P<number>[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|[0-9]+e[-+]?[0-9]+"
    r"|0x([0-9a-f]+\.?[0-9a-f]*|\.[0-9a-f]+)p[-+]?[0-9]+))(?P<suffix>[fhl]?)"
)
_FLOAT_TYPES: dict[str, Callable[[float], SupportsFloat]] = {"f": np.float32, "h": np.float16}


class Switch(int):
    """A param value such as `on` or `off`, which acts as the integer 1 or 0.

    It also equals its original word, so a formula can test either `FAST` or `FAST == 'on'`.
    """

    word: str

    def __new__(cls, word: str) -> Self:
        switch = super().__new__(cls, SWITCH_WORDS[word.lower()])
        switch.word = word
        return switch

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.word,)

    def __eq__(self, other: object) -> bool:
        return self.word == other if isinstance(other, str) else int(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.word)

    def __str__(self) -> str:
        return self.word


def c_number(text: str) -> int | float | None:
    """Return the value of an OpenCL C number literal, which may have a sign.

    Return None if `text` is not such a literal, or if its value is not finite.
    """
    lowered = text.strip().lower()
    if match := _INTEGER.fullmatch(lowered):
        octal = match["digits"].isdecimal() and match["digits"].startswith("0")
        return int(match["sign"] + match["digits"], 8 if octal else 0)
    if not (match := _FLOAT.fullmatch(lowered)):
        return None
    try:
        number = float.fromhex(match["number"]) if "x" in lowered else float(match["number"])
    except OverflowError:
        return None
    # 0.1f is rounded to single precision, so that the reference uses the same value as the kernel.
    with np.errstate(all="ignore"):
        number = float(_FLOAT_TYPES.get(match["suffix"], float)(number))
    return number if math.isfinite(number) else None


def python_value(value: Value) -> Value:
    """Return the value that formulas and the manifest's Python functions get for a param."""
    if not isinstance(value, str):
        return value
    if value.lower() in SWITCH_WORDS:
        return Switch(value)
    number = c_number(value)
    return value if number is None else number
