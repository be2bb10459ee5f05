"""Browse a real store with Chromium, through one server that the verb `ui` starts."""

import re
import shutil
import signal
import socket
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
from browsing import chromium
from kit import ROOT, wait_for
from playwright.sync_api import expect
from sweeps import MARKUP, measured, unmeasured, write_sweep

from runner.cli.verbs.mlflow import show_link
from runner.process.watchdog import Watchdog
from runner.results.result import Status
from runner.sweep.run import refresh_report
from runner.tracking.target import Logged, Target
from runner.tracking.ui import ports

SIZES = (256, 512, 768, 1024, 2048, 3072, 4096)
WRONG = f"c differs in 12 of 100 elements. :fire: {MARKUP}"
DIP, PEAK = 203, 334


def gflops(size, rate, **changes):
    return measured(size, 2 * size**3 / rate / 1e9, **changes)


def write_sweeps(root):
    """Write one sweep twice. The second also has a partly wrong series, and a broken one."""
    tiled = [gflops(size, 1000 + size % 1000) for size in SIZES]
    naive = [gflops(size, 300 + size / 100, variant="naive") for size in SIZES]
    for index in (2, 5):
        naive[index] = unmeasured(Status.WRONG_OUTPUT, WRONG, SIZES[index], variant="naive")
    broken = unmeasured(Status.BUILD_FAILED, variant="broken")
    later = [replace(each, finished_at=each.finished_at + 9) for each in (*tiled, *naive, broken)]
    return write_sweep(root / "a", tiled, label="same"), write_sweep(
        root / "b", later, label="same"
    )


def log_long_series(root, uri):
    """Log only the series run of a sweep of 700 sizes, whose points would take too long."""
    from runner.analysis.findings.diagnosis import diagnose
    from runner.tracking import store, summaries
    from runner.tracking.runs.calls import SweepRuns
    from runner.tracking.runs.summary_runs import SummaryRuns

    rates = {DIP: 10, PEAK: 5000}
    results = [gflops(size, rates.get(size, 1000 + size % 7)) for size in range(1, 701)]
    sweep = write_sweep(root / "long", []).describe()
    client = store.open_store(uri)
    experiment = store.open_experiment(client, uri, "long").experiment_id
    diagnosed = diagnose((replace(each, finished_at=1.0) for each in results), sweep)
    logged = SummaryRuns(SweepRuns(client, experiment, sweep.id, Watchdog(), writer=None))
    logged.log_series(summaries.series_contents(diagnosed, sweep, "long"))
    return experiment


def printed(logged):
    """Return the lines that a sweep prints about MLflow."""
    lines = []
    show_link(SimpleNamespace(say=lambda text, *_: lines.append(text)), logged)
    return "\n".join(lines)


# This is one test, so that its steps share a server and a browser even with several test processes.
@pytest.mark.slow
def test_each_page_answers_its_question(cli, tmp_path, store, monkeypatch):
    from runner.tracking.mirror import Mirror

    monkeypatch.setattr(signal, "signal", lambda *_: None)
    first, folder = write_sweeps(tmp_path)
    refresh_report(folder)
    Mirror(Watchdog()).finish(first, Target(store, "matmul"))
    logged = Mirror(Watchdog()).finish(folder, Target(store, "matmul"))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    ui = cli.start("ui", "--port", port)
    long_experiment = log_long_series(tmp_path, store)
    with chromium() as browser:
        context = browser.new_context(viewport={"width": 1600, "height": 1000})
        context.set_default_timeout(90_000)
        expect.set_options(timeout=90_000)
        page = context.new_page()

        opened = next(line for line in ui.stdout if "starting" not in line).split()[-1]
        link = printed(logged).split()[-1]
        assert link.startswith(f"http://127.0.0.1:{port}/#/experiments/")
        assert link.startswith(opened)
        assert cli("ui").text.split()[-1] == opened
        servers = psutil.Process(ui.pid).children(recursive=True)
        sockets = [each for server in servers for each in server.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}

        page.goto(link)
        charts_have_only_runs_with_figures(page)
        overlay = address_of(page, "Curves of all sweeps")
        a_wrong_series_begins_with_its_error(page)
        follow(page, "Points, fastest first")
        points_are_sorted_and_have_columns(page)
        a_point_leads_to_its_source_report_and_command(page, folder)
        page.goto(overlay)
        two_sweeps_differ_in_name_and_colour(page)
        page.goto(re.sub(r"/\d+/runs\?.*(&compareRunsMode)", rf"/{long_experiment}/runs?\1", link))
        a_long_curve_keeps_its_ends_its_dip_and_its_peak(page)

    ui.send_signal(signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, servers)), 10)
    assert "Start it with" in printed(logged)


def address_of(page, name):
    return page.get_by_role("link", name=name, exact=True).evaluate("link => link.href")


def follow(page, name):
    """Check that a link can be clicked, and open it in this tab, which is quicker."""
    page.get_by_role("link", name=name, exact=True).click(trial=True)
    page.goto(address_of(page, name))


def curves(page, count):
    """Wait until the first chart has `count` curves, and return them as plotly.js holds them."""
    script = """count => {
        const traces = document.querySelector(".js-plotly-plot")?.data ?? [];
        const drawn = [...new Map(traces.map(trace => [trace.uuid, trace])).values()];
        return drawn.length === count && drawn.map(({name, x, marker}) => [name, x, marker.color]);
    }"""
    return page.wait_for_function(script, arg=count).json_value()


def charts_have_only_runs_with_figures(page):
    assert [len(steps) for _, steps, _ in curves(page, 2)] in ([7, 5], [5, 7])
    expect(page.get_by_text("2 matching runs")).to_be_visible()
    expect(page.get_by_text(re.compile("^The step is the size"))).to_be_visible()
    expect(page.get_by_text("In the charts, the step is the size")).to_be_visible()


def a_wrong_series_begins_with_its_error(page):
    page.get_by_role("link", name="⚠ matmul naive 16x16 (wrong_output at 2 of 7 sizes)").click()
    error = page.locator("p", has_text="(768, 3072)")
    expect(error).to_contain_text(f"wrong_output at 2 of 7 sizes (768, 3072): {WRONG[:90]}")
    assert error.evaluate("paragraph => paragraph.previousElementSibling") is None
    expect(page.get_by_text("verified: false")).to_be_visible()
    assert page.evaluate("window.hit") is None
    # MLflow's own link has dropped the mode from the address. Only the GenAI mode has Judges.
    assert "workflowType" not in page.url
    expect(page.get_by_role("link", name="Model registry")).to_be_visible()
    expect(page.get_by_role("link", name="Judges")).to_have_count(0)


def points_are_sorted_and_have_columns(page):
    expect(page.get_by_text("7 matching runs")).to_be_visible()
    expect(page.get_by_text("Each run here is one measured point.")).to_be_visible()
    cells = page.locator("[role=gridcell][col-id='metrics.`size`']")
    expect(cells).to_have_count(7)
    by_row = "cells => cells.map(c => [+c.parentNode.getAttribute('row-index'), +c.innerText])"
    sizes = [size for _, size in sorted(cells.evaluate_all(by_row))]
    assert (sizes[:5], sorted(sizes[5:])) == ([4096, 2048, 1024, 512, 256], [768, 3072])
    for column in ("metrics.`gflops`", "params.`local_size`", "tags.`status`"):
        expect(page.locator(f"[role=gridcell][col-id='{column}']")).to_have_count(7)


def a_point_leads_to_its_source_report_and_command(page, folder):
    page.get_by_role("link", name="matmul naive 16x16 n=4096").click()
    command = page.locator("pre", has_text=f"python -m runner rerun {folder.path}")
    expect(command).to_be_visible()
    expect(command.locator("code")).to_have_css("white-space", "pre-wrap")
    page.set_viewport_size({"width": 1200, "height": 1000})  # A legend now has one name a line.
    report = address_of(page, "Report")
    follow(page, "Source")
    first_line = (ROOT / "kernels/matmul/naive.cl").read_text().splitlines()[0]
    expect(page.locator("pre", has_text=first_line)).to_be_visible()
    page.goto(report)
    expect(page.frame_locator("iframe").locator("#answer")).to_contain_text("GFLOPS")


def two_sweeps_differ_in_name_and_colour(page):
    names, _, colours = zip(*curves(page, 3), strict=True)
    assert len(set(names)) == len(set(colours)) == 3
    assert sum(name.startswith("matmul tiled 16x16 · same ") for name in names) == 2
    for name in names:  # MLflow's own legend has room for only two lines.
        expect(page.get_by_text(f"{name} (gflops)").first.locator("..")).to_be_in_viewport(
            ratio=0.9
        )


def a_long_curve_keeps_its_ends_its_dip_and_its_peak(page):
    ((_, steps, _),) = curves(page, 1)
    assert len(steps) == 320
    assert {1, DIP, PEAK, 700} <= set(steps)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_only_a_live_ui_of_the_same_store_gives_its_port(tmp_path, store, monkeypatch):
    path = tmp_path / "mlflow.db"
    (tmp_path / "alias").symlink_to(tmp_path)
    other = f"sqlite:///{shutil.copy(path, tmp_path / 'other.db')}"
    with socket.create_server(("127.0.0.1", 0)) as taken, path.open():
        port = taken.getsockname()[1]
        monkeypatch.setattr(ports, "DEFAULT_PORT", port)
        with ports.announced(store, port):
            assert ports.serving_port(f"sqlite:///{tmp_path}/alias/mlflow.db") == port
            advice = printed(Logged(other, "matmul", 1, 1, "#/page"))
            (free,) = re.findall(r"ui --port (\d+) tracking\.uri=", advice)
            assert (int(free) > port, f"http://127.0.0.1:{free}/#/page" in advice) == (True, True)
            (tmp_path / "other.db").replace(path)  # The server still reads the old file.
            assert ports.serving_port(store) is None


@pytest.mark.parametrize("port", ["0", "70000", "http", "busy"])
def test_ui_refuses_a_bad_or_busy_port(cli, port):
    (cli.cwd / "mlflow.db").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = cli("ui", "--port", taken.getsockname()[1] if port == "busy" else port)
    assert (refused.status, refused.text.count("\n")) == (2, 1)
    assert ("already in use" if port == "busy" else "from 1 to 65535") in refused.text
