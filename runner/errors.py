"""The exception for mistakes that the user can correct, and wording for its messages."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Bad input, or a request that the runner refuses. The command exits with status 2.

    The message states the cause and how to correct it.
    """


def closest(given: str, valid: Iterable[str], cutoff: float = 0.55) -> str | None:
    """Return the valid name that is most like `given`, ignoring letter case, if any is close."""
    by_lower = {option.lower(): option for option in valid}
    close = difflib.get_close_matches(given.lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[close[0]] if close else None


def unknown(what: str, given: object, valid: Iterable[str]) -> str:
    """Write the message for an unknown name, with the closest valid name and all the choices.

    For example: "Unknown variant 'tild'. Did you mean 'tiled'? Choose from: naive, tiled."
    """
    options = list(valid)
    close = closest(str(given), options)
    hint = f" Did you mean '{close}'?" if close else ""
    choice = f" Choose from: {', '.join(options)}." if options else " There are none."
    return f"Unknown {what} '{given}'.{hint}{choice}"
