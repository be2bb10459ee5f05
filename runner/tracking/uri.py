"""Which store a tracking URI names."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from runner.errors import UserError
from runner.plan.settings import DEFAULT_URI
from runner.tracking.passwords import is_redacted, redact, require_encoded

VARIABLE = "MLFLOW_TRACKING_URI"

_SQLITE = "sqlite:///"


def default() -> str:
    return absolute(os.environ.get(VARIABLE) or DEFAULT_URI)


def restore(redacted: str) -> str:
    """The environment's URI, if it is this one with its password."""
    current = os.environ.get(VARIABLE, "")
    return absolute(current) if redact(current) == redacted else redacted


def require_password(uri: str) -> None:
    """Refuse a URI that was saved or shown, before `***` counts as a failed login."""
    if is_redacted(uri):
        raise UserError(
            f"The password is never saved. Set {VARIABLE} to the whole URI, or pass it as "
            "tracking.uri=."
        )


def is_server(uri: str) -> bool:
    return uri.lower().startswith(("http://", "https://"))


def is_database_server(uri: str) -> bool:
    """The kinds that MLflow supports, with or without a driver's name."""
    return bool(re.match(r"(postgresql|mysql|mssql)(\+\w+)?://", uri))


def is_file_store(uri: str) -> bool:
    """A folder, such as ./mlruns."""
    return uri.startswith("file:") or ("://" not in uri and not uri.startswith("databricks"))


def for_browser(uri: str) -> str:
    """A server's address without its user and password, for which a browser asks."""
    return re.sub(r"://[^/]*@", "://", uri).rstrip("/")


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
        require_encoded(uri)
        return uri
    return with_path(uri, path.expanduser().absolute())


def with_path(uri: str, path: Path) -> str:
    """A SQLite URI with the same options, for another file."""
    return sqlite_uri(path) + "".join(uri.partition("?")[1:])
