"""`key=value` arguments as people type them, and as Hydra needs them."""

import re
from collections.abc import Iterable

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from runner.config.axis import split_items, unquote
from runner.config.schema import KEYS, is_axis
from runner.errors import UserError, unknown

Overrides = dict[str, str | None]  # None puts a key back to its default

_FREE_TEXT = ("out", "tracking.uri", "tracking.experiment")
_OPEN_KEY = re.compile(r"params\.[A-Za-z_]\w*|kernel(\.[\w-]+)+|hydra[./].+", re.ASCII)


def parse_overrides(arguments: Iterable[str]) -> Overrides:
    """Hydra's `+` and `++` are accepted and never needed. A key's last value wins."""
    overrides: Overrides = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        reset = key.startswith("~")
        if not equals and not reset:
            raise UserError(
                f"'{argument}' is not key=value. "
                "Leave out spaces around = and after commas, or put the argument in quotes."
            )
        key, value = key.strip().lstrip("+~"), value.strip()
        require_key(key)
        if not value and not reset:
            raise UserError(f"{key}= has no value. Leave it out for the default.")
        text = unquote(value) if key in _FREE_TEXT else value
        overrides[key] = None if reset or value == "null" else text
    return overrides


def require_key(key: str) -> None:
    if key not in KEYS and not _OPEN_KEY.fullmatch(key):
        hint = " A kernel's tunable is set as params.NAME." if key.isupper() else ""
        raise UserError(unknown("key", key, [*KEYS, "params.NAME"]) + hint)


def for_hydra(key: str, value: str) -> str:
    """Quote the value: Hydra's grammar rejects accents, `Intel(R)` and `?a=b` otherwise."""
    if key.startswith(("hydra.launcher.", "hydra.job.env_set.")):  # A launcher checks its own.
        quoted = QuotedString(value, Quote.single).with_quotes()  # such as partition=a,b
        return f"++{key}={value if _is_one_hydra_value(value) else quoted}"
    if key.startswith("hydra"):
        return f"{key}={value}"
    if not is_axis(key):
        if key.startswith("kernel.") and _is_one_hydra_value(value):
            return f"++{key}={value}"
        if key not in _FREE_TEXT and _is_sweep(value):
            raise UserError(f"{key}={value}: {key} cannot be swept. Give it one value.")
        value = unquote(value)
    return f"++{key}={QuotedString(value, Quote.single).with_quotes()}"


def _is_sweep(value: str) -> bool:
    return len(split_items(value)) > 1 or value.startswith(("range(", "choice("))


def _is_one_hydra_value(value: str) -> bool:
    try:
        return not OverridesParser.create().parse_overrides([f"k={value}"])[0].is_sweep_override()
    except HydraException:
        return False
