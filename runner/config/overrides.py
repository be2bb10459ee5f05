"""Parse the user's `key=value` arguments, and rewrite them in the syntax that Hydra requires."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from runner.config.axis import split_items, unquote
from runner.config.hydra_internals import parse_value
from runner.config.names import intended_keys, kernel_names, manifest_fields
from runner.config.schema import KEYS, is_axis
from runner.errors import UserError

Overrides = dict[str, str | None]  # The value None resets a key to its default.

# The value of each of these keys is one string, in which a comma separates nothing.
_FREE_TEXT = (
    "out",
    "label",
    "tracking.uri",
    "tracking.experiment",
    "hydra.run.dir",
    "hydra.sweep.dir",
    "hydra.sweep.subdir",
)
# These keys contain a name that the user chooses, so `KEYS` cannot list them.
_OPEN_KEY = re.compile(r"(params|dims)\.[A-Za-z_]\w*|kernel(\.[\w-]+)+|hydra[./].+", re.ASCII)


def parse_overrides(arguments: Iterable[str], config_dir: Path | None = None) -> Overrides:
    """Parse `key=value` arguments. If a key is given twice, the last value is used.

    `~key` and `key=null` reset the key. Hydra's prefixes `+` and `++` are accepted and ignored.
    `config_dir` only helps to find the kernel, for the message about an unknown key.
    """
    overrides: Overrides = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        reset = key.startswith("~")
        if not equals and not reset:
            raise UserError(
                f"'{argument}' is not key=value. "
                "Leave out spaces around = and after commas, or put the argument in quotes."
            )
        key = key.strip().lstrip("+~").removeprefix("hydra.sweeper.params.").lstrip("+")
        value = value.strip()
        if not value and not reset:
            require_key(key)
            raise UserError(f"{key}= has no value. Leave it out for the default.")
        text = unquote(value) if key in _FREE_TEXT else value
        overrides[key] = None if reset or value == "null" else text
    for key in overrides:
        require_key(key, overrides, config_dir)
    return overrides


def require_key(
    key: str,
    given: Mapping[str, str | None] | None = None,
    config_dir: Path | None = None,
    also: tuple[str, ...] = (),
) -> None:
    """Refuse an unknown key, and suggest the one that was meant.

    The overrides in `given` select the kernel whose dims and params are suggested. The keys in
    `also` are only suggested, such as those that an experiment file can have.
    """
    selecting = {name: text for name, text in (given or {}).items() if text}
    if key in KEYS or (_OPEN_KEY.fullmatch(key) and not _is_misplaced(key, selecting, config_dir)):
        return
    if meant := intended_keys(key, kernel_names(selecting, config_dir), (*KEYS, *also)):
        hint = f" Did you mean {' or '.join(map(repr, meant))}?"
    else:
        hint = " A kernel's tunable is set as params.NAME." if key.isupper() else ""
    choices = ", ".join([*KEYS, *also, "params.NAME", "dims.NAME", "kernel.FIELD"])
    raise UserError(f"Unknown key '{key}'.{hint} Choose from: {choices}.")


def _is_misplaced(key: str, given: dict[str, str], config_dir: Path | None) -> bool:
    """Return whether `key` sets a dim or a param as if it were a field, as in `kernel.TILE=8`."""
    group, _, name = key.partition(".")
    if group != "kernel" or "." in name or key not in given or name in manifest_fields():
        return False
    names = kernel_names(given, config_dir)
    return name in (*names.dims, *names.params)


def for_hydra(key: str, value: str) -> str:
    """Write one override in Hydra's syntax.

    Most values are quoted, because Hydra's grammar rejects unquoted text such as `café`, `Intel(R)`
    or `?a=b`. An axis is quoted too: Hydra sees one string, and `parse_axis` expands it.
    """
    if key.startswith(("hydra.launcher.", "hydra.job.env_set.")):
        # Here a value with a comma, as in partition=a,b, is one string and not a sweep.
        return f"++{key}={value if _is_one_hydra_value(value) else hydra_string(value)}"
    if key.startswith("hydra"):
        return f"{key}={hydra_string(value) if key in _FREE_TEXT else value}"
    if key == "label":
        return f"++{key}={hydra_string(as_literal(unquote(value)))}"
    if not is_axis(key):
        if key.startswith("kernel.") and _is_one_hydra_value(value):
            return f"++{key}={value}"
        if key not in _FREE_TEXT and _is_sweep(value):
            raise UserError(f"{key}={value}: {key} cannot be swept. Give it one value.")
        value = unquote(value)
    return f"++{key}={hydra_string(value)}"


def hydra_string(text: str) -> str:
    """Quote `text`, so that Hydra's grammar reads it as one string."""
    return QuotedString(text, Quote.single).with_quotes()


def as_literal(text: str) -> str:
    """Escape each `${` in `text`, so that OmegaConf does not read it as an interpolation."""
    return re.sub(r"(\\*)\$\{", lambda match: 2 * match[1] + r"\${", text)


def _is_sweep(value: str) -> bool:
    return len(split_items(value)) > 1 or value.startswith(("range(", "choice("))


def _is_one_hydra_value(value: str) -> bool:
    try:
        return not parse_value(value).is_sweep_override()
    except HydraException:
        return False
