"""Tracking URIs: their passwords, and the paths in them."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from runner.errors import UserError

VARIABLE = "MLFLOW_TRACKING_URI"

_SQLITE = "sqlite:///"
_HIDDEN = "***"
_SECRET = re.compile(
    r"(://[^/:@]*:)(.+)(?=@[^@]*$)|([?&][\w-]*(?:password|pwd|token|secret)=)([^&]+)", re.IGNORECASE
)


def redact(text: str) -> str:
    """Hide the password of a URI, or of an argument that holds one."""
    return _SECRET.sub(lambda match: f"{match[1] or match[3]}{_HIDDEN}", text)


def scrub(message: str, uri: str) -> str:
    """Hide the password of `uri` wherever a message repeats it."""
    for match in _SECRET.finditer(uri):
        secret = match[2] or match[4]
        message = message.replace(secret, _HIDDEN).replace(unquote(secret), _HIDDEN)
    return message


def restore(redacted: str) -> str:
    """The environment's URI, if it is this one with its password."""
    current = os.environ.get(VARIABLE, "")
    return current if redact(current) == redacted else redacted


def sqlite_path(uri: str) -> Path | None:
    return (
        Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0]))
        if uri.startswith(_SQLITE)
        else None
    )


def sqlite_uri(path: Path) -> str:
    return _SQLITE + str(path).replace("%", "%25").replace("?", "%3F")


def absolute(uri: str) -> str:
    """The same store from any folder. A plain path to a `.db` file means SQLite."""
    if "://" not in uri and uri.endswith((".db", ".sqlite", ".sqlite3")):
        uri = sqlite_uri(Path(uri))
    path = sqlite_path(uri)
    if uri.startswith("sqlite:") and not (path and path.name):
        raise UserError(f"tracking.uri={uri} names no file. Write it like sqlite:///mlflow.db.")
    if path is None:
        return uri
    return sqlite_uri(path.expanduser().absolute()) + "".join(uri.partition("?")[1:])
