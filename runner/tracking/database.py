"""Check that a database server can be reached, before MLflow connects to it.

MLflow would retry for minutes without saying what is wrong. This check tries once, and reports the
cause.
"""

from sqlalchemy import NullPool, create_engine
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from runner.errors import UserError
from runner.tracking.passwords import scrub

CONNECT_S = 10

# Maps the module that SQLAlchemy imports for a database to the package that provides it.
_PACKAGES = {
    "psycopg": "'psycopg[binary]'",
    "psycopg2": "psycopg2-binary",
    "MySQLdb": "mysqlclient",
}


def require_reachable(uri: str) -> None:
    timeout = {"connect_timeout": CONNECT_S} if uri.startswith("postgresql") else {}
    try:
        create_engine(uri, poolclass=NullPool, connect_args=timeout).connect().close()
    except ModuleNotFoundError as error:
        package = _PACKAGES.get(error.name or "", error.name)
        raise UserError(f"The database's driver is missing. Run `pip install {package}`.") from None
    except (SQLAlchemyError, ValueError) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        raise UserError(scrub(str(cause), uri).partition("\n")[0]) from None
