"""Test the series runs, the report run and the `ui` verb, with a real store and Chromium."""

import csv
import json
import re
import signal
import socket
from pathlib import Path

import psutil
import pytest
from browsing import chromium
from kit import wait_for
from markdown_it import MarkdownIt
from sweeps import MARKUP, append, measured, rounds, unmeasured, write_sweep

from runner.analysis.findings.diagnosis import diagnose
from runner.results.result import Status
from runner.tracking.summaries import MAX_STEPS, series_contents


def runs_of(client, kind):
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    runs = client.search_runs(experiments, f"tags.kind = '{kind}'")
    assert "RUNNING" not in {run.info.status for run in runs}
    return sorted(runs, key=lambda run: run.info.run_name)


def curve(client, run, metric):
    return {m.step: m.value for m in client.get_metric_history(run.info.run_id, metric)}


def contents(tmp_path, results):
    sweep = write_sweep(tmp_path / "sweep", []).describe()
    return list(series_contents(diagnose(results, sweep), sweep, "#/page"))


def test_a_long_series_is_thinned_and_says_so(tmp_path):
    (series,) = contents(tmp_path, [measured(n) for n in range(1, 1502)])
    steps = [step for name, _, step in series.metrics if name == "gflops"]
    assert (steps[0], steps[-1]) == (1, 1501)
    assert len(set(steps)) == len(steps) <= MAX_STEPS
    assert f"{len(steps)} of 1501 sizes" in series.tags["mlflow.note.content"]


def test_a_failed_series_has_no_rates_and_its_reason_is_escaped(tmp_path):
    (series,) = contents(tmp_path, [unmeasured(Status.BUILD_FAILED, MARKUP, variant=MARKUP)])
    assert (series.status, series.metrics) == ("FAILED", [])
    page = MarkdownIt().render(series.tags["mlflow.note.content"])
    assert set(re.findall(r"<(\w+)", page)) == {"p", "a", "strong", "pre", "code"}
    assert page.count("<a ") == 1


@pytest.mark.slow
def test_series_runs_follow_the_journal_and_ui_opens_their_charts(cli, tmp_path, store):
    from mlflow import MlflowClient

    naive = [measured(n, variant="naive", verified=False, shape=(n, 8, 8)) for n in (1000, 2000)]
    results = [*rounds([1], 1000), *rounds([4], 2000), unmeasured(Status.CRASHED, size=3000)]
    folder = write_sweep(tmp_path / "sweep", [*results, *naive], id="it's odd")
    (folder.path / "sources" / "link").symlink_to(tmp_path / "mlflow.db")
    # This file blocks the artifact folder. The failed upload must give only a warning.
    (tmp_path / "mlartifacts").touch()
    first = cli("sync", "sweep")
    (tmp_path / "mlartifacts").unlink()
    assert (first.status, "The files are not attached" in first.text) == (0, True)
    assert "5 runs in experiment matmul, and 2 series" in first.text
    client = MlflowClient(store)
    slow, tiled = runs_of(client, "series")
    assert slow.info.run_name == "matmul naive 16x16 (unverified)"
    assert "**unverified**" in slow.data.tags["mlflow.note.content"]
    assert curve(client, tiled, "gflops") == {1000: 2, 2000: 4}
    assert tiled.info.experiment_id != runs_of(client, "point")[0].info.experiment_id

    # More rounds change a median. A second shape with the same first dimension splits a series.
    more = measured(1000, variant="naive", shape=(1000, 4, 4))
    append(folder, [*rounds([1, 2, 8], 1000)[1:], more])
    assert cli("sync", "sweep").status == 0
    narrow, wide, tiled = before = runs_of(client, "series")
    assert narrow.info.run_name == "matmul naive 16x16 nx4x4"
    assert list(curve(client, wide, "h2d_s")) == [1000, 2000]
    assert curve(client, tiled, "gflops") == {1000: 1, 2000: 4}

    # Leave one run as a killed mirror would. The next sync must replace only that run.
    client.delete_tag(narrow.info.run_id, "runner.seal")
    client.update_run(narrow.info.run_id, status="RUNNING")
    assert cli("sync", "sweep").status == 0
    after = runs_of(client, "series")
    assert [a.info.run_id == b.info.run_id for a, b in zip(before, after, strict=True)] == [0, 1, 1]

    (report,) = runs_of(client, "sweep")
    files = Path(client.download_artifacts(report.info.run_id, ""))
    assert {str(path.relative_to(files)) for path in files.rglob("*") if path.is_file()} == {
        "report.html",
        "config.yaml",
        "sweep.json",
        "results.csv",
        "sources/matmul/naive.cl",
    }
    table = list(csv.DictReader((files / "results.csv").read_text().splitlines()))
    assert (len(table), json.loads(table[0]["samples_s"])) == (8, [1] * 6)

    browse(cli)


def browse(cli):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    ui = cli.start("ui", "--port", port)
    link = next(line for line in ui.stdout if "starting" not in line).split()[-1]
    assert link.startswith(f"http://127.0.0.1:{port}/#/experiments/")
    servers = psutil.Process(ui.pid).children(recursive=True)
    sockets = [each for server in servers for each in server.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    with chromium() as browser:
        context = browser.new_context(viewport={"width": 1600, "height": 1000})
        context.set_default_timeout(90_000)
        context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        page = context.new_page()
        page.goto(link)
        page.get_by_role("heading", name="gflops").wait_for()
        page.locator(".js-plotly-plot .scatterlayer .trace:nth-child(3)").first.wait_for()
        page.get_by_role("link", name="matmul tiled 16x16").first.click()
        with context.expect_page() as opened:
            page.get_by_role("link", name="Report", exact=True).click()
        shown = opened.value.frame_locator("iframe")
        shown.locator("body[data-drawn]").wait_for()
        assert "GFLOPS" in shown.locator("#answer").inner_text()
    ui.send_signal(signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, servers)), 10)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("port", ["0", "70000", "http", "busy"])
def test_ui_refuses_a_bad_or_busy_port(cli, port):
    (cli.cwd / "mlflow.db").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = cli("ui", "--port", taken.getsockname()[1] if port == "busy" else port)
    assert (refused.status, refused.text.count("\n")) == (2, 1)
    assert ("already in use" if port == "busy" else "from 1 to 65535") in refused.text
