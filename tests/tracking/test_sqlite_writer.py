"""Test that runs written straight to SQLite equal those of MLflow's client, row by row."""

import math
import re
import shutil
import signal
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from sweeps import MARKUP, append, measured, unmeasured, write_sweep

from runner.plan import stored
from runner.plan.plan import Plan
from runner.plan.settings import Settings
from runner.process.watchdog import Watchdog
from runner.results.result import Status
from runner.tracking.content import MAX_TAG, RunContent
from runner.tracking.edits import NAME, NOTE
from runner.tracking.runs.sqlite_writer import writer_for
from runner.tracking.target import Target
from runner.tracking.uri import sqlite_path

PLAIN = RunContent("key", "name", "FINISHED", 1000, {"p": "1"}, [("m", 1.5, 0)], {"t": "text"})


@pytest.fixture
def new_mirror(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    from runner.tracking.mirror import Mirror

    return lambda: Mirror(Watchdog())


@pytest.fixture
def runs(store):
    """The calls on a store whose client has not logged a run yet."""
    from runner.tracking.runs.calls import SweepRuns
    from runner.tracking.store import open_experiment, open_store

    client = open_store(store)
    experiment = open_experiment(client, store, "matmul").experiment_id
    return SweepRuns(client, experiment, "sweep", Watchdog(), writer_for(store))


def execute(store, statement):
    with closing(sqlite3.connect(sqlite_path(store))) as database, database:
        return database.execute(statement).fetchall()


def rows_of(store):
    """Return every row of every table, with each run's id replaced by its name and its state."""
    with closing(sqlite3.connect(sqlite_path(store))) as database:
        names = dict(database.execute("SELECT run_uuid, name || lifecycle_stage FROM runs"))
        rows = [line for line in database.iterdump() if line.startswith("INSERT")]
    # These hold the time of day, or a hash of a text with an id.
    varying = re.compile(r"INTO \"experiments\"|'runner\.description'")
    rows = [re.sub(r"'deleted',(.*),\d+\)", r"'deleted',\1)", row) for row in rows]
    named = (re.sub(r"[0-9a-f]{32}", lambda id_: names[id_[0]], row) for row in rows)
    return sorted(row for row in named if not varying.search(row))


def point_runs(store):
    from mlflow import MlflowClient

    client = MlflowClient(store)
    experiment = client.get_experiment_by_name("matmul").experiment_id
    return client, client.search_runs([experiment], order_by=["metrics.size", "params.variant"])


def with_baseline(path, results):
    settings = replace(Settings(1, False, 0, 60, None, None, "matmul"), baseline_variant="naive")
    return write_sweep(path, results, plan=stored.store(Plan("matmul", (), {}, settings, {})))


def naive(size, time_s, **changes):
    return replace(measured(size, time_s, variant="naive", **changes), is_baseline=True)


def test_a_whole_sweep_gives_the_same_rows_as_the_client(
    tmp_path, store, empty_store, new_mirror, monkeypatch
):
    # The third size is a cliff and the others have speed-ups, so their runs are changed at the end.
    results = [measured(n, n**3 * (1e-11 if n == 1200 else 1e-12)) for n in range(1000, 1500, 100)]
    results += [
        naive(1000, 0.5),
        replace(unmeasured(Status.WRONG_OUTPUT, f"{MARKUP}\né", 64), rel_error=math.inf),
        unmeasured(Status.SKIPPED, size=32),
    ]
    folder, contents, created = with_baseline(tmp_path / "sweep", results), [], []
    from mlflow import MlflowClient

    create_run = MlflowClient.create_run
    monkeypatch.setattr(MlflowClient, "create_run", lambda *a: created.append(a) or create_run(*a))
    # A URI with an option is left to the client.
    for uri in (store, f"{store}?timeout=20"):
        created.clear()
        shutil.copy(empty_store, copy := tmp_path / f"{len(contents)}.db")
        uri = uri.replace("mlflow.db", copy.name)
        logged = new_mirror().finish(folder, Target(uri, "matmul"))
        assert (logged.runs, logged.added, logged.series) == (8, 8, 2)
        contents.append((len(created), rows_of(uri)))
    (few, direct), (all_runs, by_client) = contents
    assert (few, all_runs) == (2, 11)
    assert direct == by_client
    assert any("'findings'" in row and "cliff" in row for row in direct)


def test_unusual_values_give_the_same_rows_as_the_client(runs, store):
    values = [math.nan, math.inf, -math.inf, -0.0, 5e-324, 3]
    metrics = [(f"m{index}", value, 0) for index, value in enumerate(values)]
    metrics += [("curve", 1.0, 2**40), ("curve", 2.0, 7), ("curve", math.nan, 8)]
    tags = {NAME: "A name of the user's", "empty": "", "long": "é" * MAX_TAG, "nul": "a\0b"}
    content = replace(PLAIN, status="KILLED", params={"p": "007"}, metrics=metrics, tags=tags)
    runs.log(PLAIN)
    ids = runs.log_with_client(content), *runs.writer.write(runs.experiment_id, [content])
    for table in ("runs", "tags", "params", "metrics", "latest_metrics"):
        query = f"SELECT * FROM {table} WHERE run_uuid = '%s'"
        found = [sorted(repr(r).replace(i, "") for r in execute(store, query % i)) for i in ids]
        assert found[0] == found[1] != []


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE runs ADD COLUMN owner TEXT",
        "CREATE TRIGGER t AFTER INSERT ON params BEGIN UPDATE params SET value = 'other'; END",
        "CREATE TRIGGER t AFTER INSERT ON runs BEGIN "
        "INSERT INTO summaries VALUES (new.run_uuid); END",
    ],
)
def test_a_store_that_holds_runs_differently_is_left_to_the_client(runs, store, change):
    execute(store, "CREATE TABLE summaries (run TEXT REFERENCES runs (run_uuid))")
    execute(store, change)
    runs.log(PLAIN)
    assert not runs.can_write_directly(PLAIN)


def test_what_mlflow_would_refuse_or_change_is_left_to_the_client(runs):
    from mlflow.exceptions import MlflowException

    assert not runs.can_write_directly(PLAIN)
    runs.log(PLAIN)
    assert runs.can_write_directly(PLAIN)
    for changes in ({"tags": {"t": "x" * 9000}}, {"time_ms": 0}, {"tags": {"mlflow.user": "me"}}):
        assert not runs.can_write_directly(replace(PLAIN, **changes))
    with pytest.raises(MlflowException, match="Invalid value"):
        runs.log(replace(PLAIN, metrics=[("stage.a*b_s", 1.0, 0)]))
    runs.client.delete_experiment(runs.experiment_id)
    with pytest.raises(MlflowException, match="must be in the 'active' state"):
        runs.log(PLAIN)


def test_a_write_that_fails_midway_leaves_nothing_and_sync_completes_it(
    tmp_path, store, new_mirror
):
    folder = write_sweep(tmp_path / "sweep", [measured(size) for size in (1000, 2000, 3000)])
    condition = "WHEN new.key = 'size' AND new.value = 3000"
    failure = "BEGIN SELECT RAISE(FAIL, 'full'); END"
    execute(store, f"CREATE TRIGGER t BEFORE INSERT ON latest_metrics {condition} {failure}")
    with pytest.raises(sqlite3.Error, match="full"):
        new_mirror().finish(folder, Target(store, "matmul"))
    assert len(point_runs(store)[1]) == 1
    execute(store, "DROP TRIGGER t")
    assert new_mirror().finish(folder, Target(store, "matmul")).added == 2
    assert [run.data.metrics["size"] for run in point_runs(store)[1]] == [1000, 2000, 3000]


def test_a_summary_that_was_made_early_is_made_again_for_more_results(tmp_path, store, new_mirror):
    folder, mirror = write_sweep(tmp_path / "sweep", [measured(1000)]), new_mirror()
    mirror.summarise(folder, Target(store, "matmul"))
    append(folder, [measured(2000)])
    (folder.path / "report.html").write_text("written meanwhile")
    assert mirror.finish(folder, Target(store, "matmul")).runs == 2
    (files,) = tmp_path.glob("mlartifacts/*/artifacts")
    assert (files / "report.html").read_text() == "written meanwhile"
    assert len((files / "results.csv").read_text().splitlines()) == 3


def test_a_speedup_follows_its_baseline_and_keeps_the_users_edits(
    tmp_path, store, new_mirror, monkeypatch
):
    from runner.tracking.runs.calls import SweepRuns

    def sync():
        new_mirror().finish(folder, Target(store, "matmul"))
        client, found = point_runs(store)
        (tiled,) = (run for run in found if run.data.params["variant"] == "tiled")
        return client, tiled.info.run_id, tiled.data

    folder = with_baseline(tmp_path / "sweep", [measured(1000, 1), naive(1000, 2)])
    client, run_id, run = sync()
    assert (run.metrics["speedup"], run.tags["baseline"]) == (2, "naive")
    assert (run.params["backend"], "baseline=none" in run.tags[NOTE]) == ("opencl", True)
    assert sync()[1] == run_id
    mine = {NOTE: "Mine", NAME: "My name", "owner": "me"}
    for name, value in mine.items():
        client.set_tag(run_id, name, value)

    # The mirror dies between logging the new run and deleting the old one.
    append(folder, [naive(1000, 4, round=1)])
    with monkeypatch.context() as patch:
        patch.setattr(SweepRuns, "withdraw", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            sync()
    run = sync()[2]
    assert (run.metrics["speedup"], mine.items() <= run.tags.items()) == (3, True)

    wrong = unmeasured(Status.WRONG_OUTPUT, size=1000, variant="naive", round=2)
    append(folder, [replace(wrong, is_baseline=True)])
    run = sync()[2]
    assert not any("speedup" in name or "baseline" in name for name in run.metrics)
    (note,) = execute(store, "SELECT value FROM tags WHERE value LIKE '%No speed%'")
    assert "failed there" in note[0]
