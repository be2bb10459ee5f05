"""The error that a user can mend, and the wording that helps them mend it."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A refusal or bad input. The message holds the cause and the fix; the exit status is 2."""


def unknown(what: str, given: object, valid: Iterable[str]) -> str:
    """Say that `given` is no valid `what`, with the nearest spelling and the whole choice."""
    options = list(valid)
    by_lower = {option.lower(): option for option in options}
    close = difflib.get_close_matches(str(given).lower(), by_lower, n=1, cutoff=0.55)
    hint = f" Did you mean '{by_lower[close[0]]}'?" if close else ""
    choice = f" Choose from: {', '.join(options)}." if options else " There are none."
    return f"Unknown {what} '{given}'.{hint}{choice}"
