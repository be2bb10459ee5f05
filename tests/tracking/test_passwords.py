"""Test that a password in a tracking URI is never written to a file or a message.

test_tracking.py checks the same with a running server.
"""

import socket
from importlib.util import find_spec

import pytest
from kit import PASSWORD, assert_no_password, write_kernel

import runner
from runner.errors import UserError
from runner.plan.request import Request
from runner.tracking import uri as uris
from runner.tracking.passwords import redact, scrub


@pytest.fixture
def database():
    """Yield a database URI whose port this test has reserved, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"postgresql://me:{PASSWORD}@127.0.0.1:{held.getsockname()[1]}/runs"


def test_a_database_that_is_down_is_named_with_its_cause(cli, tmp_path, database):
    write_kernel(tmp_path)
    cause = "Connection refused" if find_spec("psycopg") else "pip install 'psycopg[binary]'"
    done = cli.sweep("kernel=twice.yaml", "tracking=mlflow", f"tracking.uri={database}")
    assert (done.status, cause in done.text) == (0, True), done.text
    assert "postgresql://me:***@127.0.0.1" in (done.folder / "report.html").read_text()
    forgotten = cli("sync", "sweep")
    assert (forgotten.status, "The password is never saved" in forgotten.text) == (2, True)
    ui = cli("ui", env={"MLFLOW_TRACKING_URI": database})
    assert (ui.status, cause in ui.text) == (2, True), ui.text
    exported = cli("export", "sweep", "--format", "t4")
    assert "me:***@" in exported.text
    assert_no_password(tmp_path, done.text, forgotten.text, ui.text, exported.text)


@pytest.mark.parametrize(
    "command",
    [
        "--cfg all tracking.uri={}",
        "--tracking.uri={}",
        "tracking.uri {}",
        "size=8 {}",
        "tracking={}",
        "report tracking.uri={}",
    ],
)
def test_a_command_that_prints_its_arguments_hides_the_password(cli, tmp_path, database, command):
    done = cli(*command.format(database).split())
    assert "me:***@" in done.text or "'tracking.uri'" in done.text, done.text
    assert_no_password(tmp_path, done.text)


def test_the_python_api_hides_the_password(database):
    with pytest.raises(UserError, match=r"me:\*\*\*@") as raised:
        runner.run(database)
    assert "hunter2" not in str(raised.value)


def test_a_password_that_looks_like_an_interpolation_is_not_shown():
    with pytest.raises(UserError, match="%24") as raised:
        Request(["tracking.uri=postgresql://me:a${hunter2}@host/db"])
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("https://me@example.org:hunter2@host/path", "https://me@example.org:***@host/path"),
        ("postgresql://host:5432/db?password=a@hunter2", "postgresql://host:5432/db?password=***"),
        (
            "mysql://me:hunter2@host/db?a=1&ssl_pwd=hunter2",
            "mysql://me:***@host/db?a=1&ssl_pwd=***",
        ),
        ("mssql+pyodbc:///?odbc_connect=PWD%3Dhunter2", "mssql+pyodbc:///?odbc_connect=***"),
        ("postgresql://me@host:5432/db", "postgresql://me@host:5432/db"),
        ("sqlite:////home/me@work/a:b.db", "sqlite:////home/me@work/a:b.db"),
    ],
)
def test_a_password_is_hidden_in_any_part_of_a_uri(uri, shown):
    assert redact(uris.absolute(uri)) == shown
    assert scrub(f"Tried {uri} twice.") == f"Tried {shown} twice."


@pytest.mark.parametrize("character", "@/?#[ ")
def test_a_password_that_needs_percent_encoding_is_refused(character):
    with pytest.raises(UserError, match="percent-encoded") as raised:
        uris.absolute(f"postgresql://me:hunter2{character}hunter2@host/db")
    assert "hunter2" not in str(raised.value)
