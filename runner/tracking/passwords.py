"""Keep a tracking URI's password out of files and messages."""

import re
from urllib.parse import unquote

from runner.errors import UserError

_HIDDEN = "***"
# This matches the password in `scheme://user:password@host`. It also accepts a single slash,
# because a URI that was handled as a path loses one. The user name may contain an @.
_BEFORE_HOST = re.compile(r"(\w:/{1,2}[^/:]*:)(.+)(?=@[^@]*$)", re.DOTALL)
_IN_QUERY = re.compile(r"([?&][\w-]*(?:password|pwd|token|secret|odbc_connect)=)([^&]+)", re.I)
_AMBIGUOUS = re.compile(r"[@/?#\[\]\\\s]")


def redact(text: str) -> str:
    """Replace the password with `***` in a URI, or in a command-line argument that holds one."""
    for pattern in (_IN_QUERY, _BEFORE_HOST):
        text = pattern.sub(rf"\1{_HIDDEN}", text)
    return text


def scrub(message: str, uri: str = "") -> str:
    """Hide the password of every URI in a message, and `uri`'s password wherever it appears."""
    for secret in _secrets(uri):
        message = message.replace(secret, _HIDDEN).replace(unquote(secret), _HIDDEN)
    return re.sub(r"\S+", lambda word: redact(word[0]), message)


def is_redacted(uri: str) -> bool:
    return _HIDDEN in _secrets(uri)


def require_encoded(uri: str) -> None:
    """Refuse a password with a character, such as @ or /, that should be percent-encoded.

    A URI parser would end the password at that character. It would then treat part of the password
    as a host name, look it up, and print it in an error message.
    """
    match = _BEFORE_HOST.search(_IN_QUERY.sub(r"\1", uri))
    if match and _AMBIGUOUS.search(match[2]):
        raise UserError(
            "The tracking URI's password has a character that must be percent-encoded: write @ as "
            "%40, / as %2F, ? as %3F, # as %23, [ as %5B, ] as %5D, \\ as %5C and a space as %20."
        )


def _secrets(uri: str) -> list[str]:
    return [match[2] for pattern in (_IN_QUERY, _BEFORE_HOST) for match in pattern.finditer(uri)]
