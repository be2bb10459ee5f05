"""Test the HTML report, as Chromium shows it without a network."""

import json
import re
from dataclasses import replace

import pytest
from browsing import chromium
from kit import GPU, write_kernel
from sweeps import MARKUP, measured, rounds, unmeasured, write_sweep

from runner.analysis.series import curves, group_rounds, thinned
from runner.report.page import write_report
from runner.results.result import Status


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def shown(browser):
    """Return a function that opens a report. A script error or a network request fails the test."""
    context, faults = browser.new_context(offline=True), []

    def show(path):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on(
            "request", lambda request: request.url == path.as_uri() or faults.append(request.url)
        )
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-drawn]")
        return page

    yield show
    context.close()
    assert not faults


def charts(tmp_path, results):
    """Write a report, and return its charts' data by kind of chart, without using a browser."""
    text = write_report([write_sweep(tmp_path / "sweep", results)]).read_text()
    figures = json.loads(re.search(r'id="figures">(.*?)</script>', text)[1])
    return dict(zip(re.findall(r'<section data-chart="(\w+)"', text), figures, strict=True))


def grid():
    return [
        measured(size, size**3 / 5e12 * slowness, local_size=group)
        for size in (1024, 2048, 4096)
        for group, slowness in (("16x16", 1), ("32x8", 2))
    ]


def test_a_full_report_draws_its_sections_in_order(tmp_path, shown):
    failed = unmeasured(Status.WRONG_OUTPUT, "c is off by 3.", 3000)
    page = shown(write_report([write_sweep(tmp_path / "sweep", [*grid(), failed])]))
    order = page.eval_on_selector_all("section", "all => all.map(s => s.id || s.dataset.chart)")
    assert order == [
        "answer",
        "findings",
        "throughput",
        "breakdown",
        "work_groups",
        "roofline",
        "samples",
        "failures",
        "results",
        "provenance",
    ]
    assert "10,000 GFLOPS" in page.inner_text("#answer")
    assert "2.00× the speed of the runner-up, matmul tiled 32x8" in page.inner_text("#answer")
    legend = page.locator("[data-chart=throughput] .legendtext").all_text_contents()
    assert legend == ["matmul tiled 16x16", "matmul tiled 32x8", "ceiling", "failed (1)"]
    assert page.locator("[data-chart=throughput] .scatterlayer .point").count() == 7
    assert page.locator(".heatmap-label").all_text_contents() == ["5,000", "10,000"]
    assert "c is off by 3." in page.inner_text("#failures")
    assert "python -m runner kernel=matmul" in page.inner_text("#provenance")


@pytest.mark.parametrize(
    ("results", "kinds"),
    [
        ([], []),
        ([unmeasured(Status.CRASHED, size=n) for n in (1, 2)], []),
        ([measured()], ["breakdown", "roofline", "samples"]),
        ([measured(flops=None, samples_s=(0.01,))], ["breakdown"]),
        ([measured(n, flops=None) for n in (1, 2)], ["throughput", "breakdown", "samples"]),
        (
            [measured(variant="a", local_size="8x8"), measured(variant="b")],
            ["ranking", "breakdown", "roofline", "samples"],
        ),
    ],
)
def test_only_charts_that_the_axes_support_appear(tmp_path, results, kinds):
    assert list(charts(tmp_path, results)) == kinds


def test_a_curve_has_medians_and_ranges_and_no_rate_for_a_failure(tmp_path):
    flaky = [measured(2000), unmeasured(Status.WRONG_OUTPUT, size=2000, round=1)]
    curve, ceiling, failed = charts(tmp_path, rounds([1, 2, 8], 1000) + flaky)["throughput"]["data"]
    assert (curve["x"], curve["y"]) == ([1000, 2000], [1, None])
    assert (curve["error_y"]["array"][0], curve["error_y"]["arrayminus"][0]) == (1, 0.75)
    assert (ceiling["y"], failed["x"]) == ([20000], [2000])


def test_the_breakdown_splits_a_pipeline_by_stage(tmp_path):
    staged = measured(time_s=0.005, stages_s={"map": 0.004, "sum": 0.001}, total_s=0.01)
    shares = {
        bars["name"]: bars["x"][0] for bars in charts(tmp_path, [staged])["breakdown"]["data"]
    }
    assert list(shares) == ["upload", "stage map", "stage sum", "download", "host"]
    assert list(shares.values()) == [0.2, 0.4, 0.1, 0.1, 0.2]


def test_shapes_that_share_a_first_dimension_never_share_a_curve():
    shapes = [(8, 8), (16, 16), (8, 4), (16, 4), (4, 4), (16, 2)]
    found = curves(group_rounds(measured(shape=shape) for shape in shapes))
    assert {curve.shapes: [point.first.shape[0] for point in curve.points] for curve in found} == {
        "nxn": [8, 16],
        "nx4": [4, 8, 16],
        "nx2": [16],
    }
    assert len(curves(group_rounds(measured(shape=shape) for shape in [(8, 4), (16, 8)]))) == 1


def test_thinning_keeps_the_ends_and_the_extremes():
    times_s = {333: 0.1, 777: 9}
    points = group_rounds(measured(n, times_s.get(n, 1), flops=1.0) for n in range(1, 1001))
    sizes = [point.first.shape[0] for point in thinned(points, 50)]
    assert len(sizes) <= 50
    assert {1, 333, 777, 1000} <= set(sizes)


def test_markup_in_names_is_escaped_and_every_section_says_unverified(tmp_path, shown):
    named = {"kernel": MARKUP, "device": MARKUP, "verified": False}
    results = [replace(result, **named) for result in grid()]
    results += [unmeasured(Status.BUILD_FAILED, MARKUP, kernel=MARKUP, variant="other")]
    described = {"name": MARKUP, "command": MARKUP, "provenance": {MARKUP: MARKUP}}
    folder = write_sweep(tmp_path / "sweep", results, replace(GPU, name=MARKUP), **described)
    page = shown(write_report([folder]))
    assert page.evaluate("[window.hit, document.images.length]") == [None, 0]
    for part in ("h1", "#failures pre", "#provenance pre"):
        assert page.inner_text(part) == MARKUP
    for section in page.locator("#answer, #findings, #results, [data-chart]").all():
        assert MARKUP in section.text_content()
        assert "unverified" in section.text_content()
    assert MARKUP in page.locator(".legendtext").first.text_content()


def test_a_report_of_8065_points_is_small_and_shows_every_size(tmp_path, shown):
    results = (measured(n, n**3 / 5e12) for n in range(128, 8193))
    path = write_report([write_sweep(tmp_path / "sweep", results)])
    assert path.stat().st_size < 15e6
    sizes = shown(path).evaluate("document.querySelector('.chart').data.find(t => t.name).x")
    assert sizes == list(range(128, 8193))


def test_several_sweeps_share_a_report_in_the_first_folder(cli, shown):
    for name in "ab":
        write_sweep(cli.cwd / name, [measured(1024), measured(2048)])
    assert cli("report", "b", "a").status == 0
    assert not (cli.cwd / "a" / "report.html").exists()
    page = shown(cli.cwd / "b" / "report.html")
    legend = page.locator("[data-chart=throughput] .legendtext").all_text_contents()
    assert legend[:2] == ["A: matmul tiled 16x16", "B: matmul tiled 16x16"]


def test_a_sweep_saves_its_answer_and_a_later_report_runs_no_code(cli):
    write_kernel(cli.cwd)
    script = cli.cwd / "say.py"
    script.write_text("def answer(results):\n    return f'<{len(results)} rows>'\n")
    (cli.cwd / "ask.yaml").write_text("kernel: twice.yaml\nsize: [8, 16]\nanswer: say.py:answer\n")
    done, report = cli.sweep("experiment=ask.yaml"), cli.cwd / "sweep" / "report.html"
    assert "<2 rows>" in done.text
    assert "Report  sweep/report.html" in done.text
    report.unlink()
    script.write_text("open('ran', 'w')\n")
    assert cli("report", "sweep").status == 0
    assert "&lt;2 rows&gt;" in report.read_text()
    # The command to repeat omits `out=`.
    assert "cache=warm experiment=ask.yaml</pre>" in report.read_text()
    assert not (cli.cwd / "ran").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [([], "takes one sweep's folder"), (["none"], "is not a folder"), (["."], "not written by")],
)
def test_a_missing_or_foreign_folder_gets_one_message(cli, words, message):
    (cli.cwd / "sweep.json").write_text("[1, 2]")
    refused = cli("report", *words)
    assert (refused.status, refused.text.count("\n")) == (2, 1)
    assert message in refused.text
