"""Interpret MLflow tracking URIs: which kind of store a URI names, and where its file is."""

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
    """Recover the password of a saved URI from MLFLOW_TRACKING_URI.

    If that variable names the same URI apart from the password, return it. Otherwise return
    `redacted` unchanged.
    """
    current = os.environ.get(VARIABLE, "")
    return absolute(current) if redact(current) == redacted else redacted


def require_password(uri: str) -> None:
    """Refuse a URI whose password is `***`, so that the server does not see a failed login."""
    if is_redacted(uri):
        raise UserError(
            f"The password is never saved. Set {VARIABLE} to the whole URI, or pass it as "
            "tracking.uri=."
        )


def is_server(uri: str) -> bool:
    return uri.lower().startswith(("http://", "https://"))


def is_database_server(uri: str) -> bool:
    """Whether the URI names a PostgreSQL, MySQL or SQL Server database."""
    return bool(re.match(r"(postgresql|mysql|mssql)(\+\w+)?://", uri))


def is_file_store(uri: str) -> bool:
    """Whether the URI names a folder, such as ./mlruns, and not a database or a server."""
    return uri.startswith("file:") or ("://" not in uri and not uri.startswith("databricks"))


def for_browser(uri: str) -> str:
    """Return a server's address without the user name and password. A browser asks for those."""
    return re.sub(r"://[^/]*@", "://", uri).rstrip("/")


def sqlite_path(uri: str) -> Path | None:
    """Return the file that a SQLite URI names, or None for any other kind of URI."""
    if not uri.startswith(_SQLITE):
        return None
    return Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0]))


def sqlite_uri(path: Path) -> str:
    return _SQLITE + str(path).replace("%", "%25").replace("?", "%3F")


def absolute(uri: str) -> str:
    """Make a SQLite URI's path absolute, so that it names the same store from any folder.

    A plain path such as `runs.db` is taken as a SQLite file. Other URIs are checked and returned
    unchanged.
    """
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
    """Return a SQLite URI for the file `path`, with the query options of `uri`."""
    return sqlite_uri(path) + "".join(uri.partition("?")[1:])
