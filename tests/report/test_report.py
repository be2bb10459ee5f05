"""Test the HTML report, as Chromium shows it without a network."""

import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from browsing import chromium
from kit import GPU, write_kernel
from planned import manifest, planned_sweep
from sweeps import MARKUP, measured, rounds, unmeasured, write_sweep

from runner.analysis.compare.table import pair_folders
from runner.analysis.compare.verdicts import judge
from runner.analysis.completeness import Ending, incomplete, record_ending
from runner.analysis.search_record import Objective, ProblemRecord, SearchRecord
from runner.analysis.series import curves, group_rounds, thinned
from runner.analysis.tuning import read_tuning
from runner.plan.grid import Grid
from runner.report.page import write_report
from runner.results.device_state import DeviceState
from runner.results.point import Timing
from runner.results.resources import Resources
from runner.results.result import Status

LOADED = DeviceState(other_load="Another process used the GPU.")


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def shown(browser):
    """Return a function that opens a report. A script error or a network request fails the test."""
    contexts, faults = [], []

    def show(path, width=1280, **options):
        viewport = {"width": width, "height": 900}
        contexts.append(browser.new_context(offline=True, viewport=viewport, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        local = (path.as_uri(), "blob:")
        page.on("request", lambda asked: asked.url.startswith(local) or faults.append(asked.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-drawn]")
        return page

    yield show
    for context in contexts:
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
        "reasons",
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
    assert "c is off by 3." in page.inner_text("#reasons")
    assert "c is off by 3." in page.inner_text("#failures")
    assert "gives wrong output at 1 of its 4 sizes" in page.inner_text("#answer .notice")
    assert page.locator("header .notice").count() == 0
    headings = ["point", "time", "interval", "GFLOPS", "GB/s", "% of roofline"]
    assert page.locator("#results th").all_inner_texts() == headings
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
        assert MARKUP.replace(" ", "") in section.text_content().replace(" ", "")
        assert "unverified" in section.text_content()
    legend = page.locator(".legendtext").first.text_content()
    assert MARKUP.replace(" ", "") in legend.replace(" ", "")  # A long name is wrapped at spaces.


def test_a_report_of_8065_points_is_small_and_shows_every_size(tmp_path, shown):
    results = (measured(n, n**3 / (1e12 if n == 777 else 5e12)) for n in range(128, 8193))
    path = write_report([write_sweep(tmp_path / "sweep", results)])
    assert path.stat().st_size < 15e6
    page = shown(path)
    sizes = page.evaluate("document.querySelector('.chart').data.find(t => t.name).x")
    assert sizes == list(range(128, 8193))
    # The table shows 60 sizes, and sorting must find the dip among all the others.
    assert "n=777\t" not in page.inner_text("#results")
    page.click("#results button:text-is('GFLOPS')")
    assert page.inner_text("#results td") == "matmul tiled 16x16 n=777"


def test_several_sweeps_share_a_report_in_the_first_folder_or_in_the_output(cli):
    for name in "ab":
        write_sweep(cli.cwd / name, [measured(1024), measured(2048)], label=name)
    assert cli("report", "b", "a", "--output", "both.html").status == 0
    assert [path.name for path in cli.cwd.rglob("*.html")] == ["both.html"]
    assert cli("report", "b", "a").status == 0
    assert not (cli.cwd / "a" / "report.html").exists()
    assert (cli.cwd / "b" / "report.html").read_text() == (cli.cwd / "both.html").read_text()
    assert "What changed from b to a" in (cli.cwd / "both.html").read_text()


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


def hover_text(page, selector):
    """Move the mouse over an element of a chart, and return the text of the label that appears."""
    element = page.locator(selector).first
    element.scroll_into_view_if_needed()
    box = element.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    return page.locator(selector.split()[0]).locator(".hovertext").first.text_content()


def cells(page, selector):
    return [row.split("\t") for row in page.locator(f"{selector} tbody tr").all_inner_texts()]


def steady(time_s, size, **changes):
    return rounds([time_s, time_s * 1.001, time_s * 0.999], size, **changes)


def test_two_sweeps_open_with_the_verdicts_and_ratios_of_compare(tmp_path, shown):
    before = [result for size in (64, 128, 256, 512) for result in steady(1, size)]
    after = [*steady(1, 64), *steady(2, 128), *steady(0.5, 256)]
    after.append(unmeasured(Status.WRONG_OUTPUT, MARKUP, 512))
    sweeps = [
        write_sweep(tmp_path / "old", before, label="before"),
        write_sweep(tmp_path / "new", after, label="<b>after</b>"),
    ]
    page = shown(write_report(sweeps, tmp_path / "both.html"))
    comparison = judge(pair_folders(sweeps))
    assert page.inner_text(".changes h2") == "What changed from before to <b>after</b>"
    assert page.inner_text(".changes .headline") == comparison.summary
    assert [row[1:3] for row in cells(page, ".changes")] == [
        ["broken", ""],
        ["slower", "2.000"],
        ["faster", "0.500"],
        ["same", "1.000"],
    ]
    assert (
        page.locator(".changes").bounding_box()["y"] < page.locator("#answer").bounding_box()["y"]
    )
    ratio, broken = page.evaluate("document.querySelector('[data-chart=ratio] .chart').data")
    assert (ratio["x"], ratio["y"], broken["x"]) == ([64, 128, 256, 512], [1, 2, 0.5, None], [512])
    legend = page.locator("[data-chart=throughput] .legendtext").all_text_contents()
    assert legend[:2] == ["before: matmul tiled 16x16", "<b>after</b>: matmul tiled 16x16"]
    page.click(".changes button:text-is('note')")
    assert cells(page, ".changes")[0][-1] == MARKUP
    assert page.evaluate("[window.hit, document.images.length]") == [None, 0]


@pytest.mark.parametrize(
    ("after", "said"),
    [
        ([measured(device_state=LOADED)], "No comparison. Nothing can be compared. Other programs"),
        ([measured(timing=Timing.WALL)], "No comparison. The timing modes differ"),
        ([], "No comparison. The new sweep has no results"),
        ([measured(time_s=0.02)], "Ratio of each point"),
    ],
)
def test_sweeps_that_give_no_curve_of_ratios_say_so(tmp_path, after, said):
    sweeps = [write_sweep(tmp_path / "old", [measured()]), write_sweep(tmp_path / "new", after)]
    assert said in write_report(sweeps).read_text()


def test_a_tune_opens_with_the_tuners_own_figures(tmp_path, shown):
    def tile(side, time_s, round_=0):
        return measured(4096, time_s, params={"TILE": side}, round=round_, point_id=f"tile{side}")

    # By its lucky trial, or with that trial among its rounds, the winner would gain more than 1.2.
    results = [tile(8, 0.013), tile(16, 0.014), tile(32, 0.005)]
    for round_, time_s in ((1, 0.0099), (2, 0.0101)):
        results += [tile(8, 1.2 * time_s, round_), tile(32, time_s, round_)]
    folder = write_sweep(tmp_path / "sweep", results, plan={"searched": True})
    space = ProblemRecord("matmul n=4096", ("tile8", "tile16", "tile32"))
    SearchRecord(Objective.TIME, 3, 3, (space,)).save(folder)
    (problem,) = read_tuning(folder).problems
    page = shown(write_report([folder]))
    opening = page.locator("section").first.inner_text()
    assert "Use variant=tiled params.TILE=32 local_size=16x16" in opening
    assert "1.20× as fast as the default" in problem.sentences[0]
    assert all(sentence in opening for sentence in problem.sentences)
    best = page.evaluate("document.querySelector('[data-chart=trials] .chart').data[0]")
    assert (best["x"], best["y"]) == ([1, 3, 3], [13, 5, 5])
    assert [row[1] for row in cells(page, ".search")] == ["10.0 ms", "12.0 ms"]
    assert [row[1] for row in cells(page, "#results")] == ["12.0 ms", "14.0 ms", "10.0 ms"]
    assert page.locator("#answer").count() == 0
    assert "The search has not finished" in page.inner_text("header")


def cut_sweep(path, results, **settings):
    """Write a sweep whose plan has 8,999 points."""
    axes = [(None,), {}, ("float",), ("auto",), ("auto",), ("cold",), ("pinned",)]
    grid = Grid("matmul", None, Timing.KERNEL, "auto", ("m", "n", "k"), "range(1,9000)", *axes)
    return planned_sweep(path, [manifest("matmul")], results, (grid,), **settings)


@pytest.mark.parametrize(
    ("ending", "settings", "said"),
    [
        (Ending.INTERRUPTED, {"budget_s": 10}, "1 of its 8,999 points. It was interrupted."),
        (Ending.ERROR, {}, "An error stopped it: The disk is full."),
        (Ending.LOST_TASKS, {"rounds": 2}, "1 of 17,998 results (8,999 points in 2 rounds). Some"),
        (None, {"budget_s": 10}, "Its budget of 10 s was spent, or it was stopped"),
        (None, {}, "It was stopped, or it is still running."),
    ],
)
def test_an_incomplete_sweep_says_why(tmp_path, ending, settings, said):
    folder = cut_sweep(tmp_path / "sweep", [measured()], **settings)
    record_ending(folder, Ending.BUDGET)
    record_ending(folder, ending, "The disk is full.")
    assert said in incomplete(folder, folder.describe(), list(folder.reader()), None).text


def test_a_sweep_with_a_damaged_plan_still_gets_its_report(tmp_path):
    folder = write_sweep(tmp_path / "sweep", [measured()], plan={})
    assert "13,744 GFLOPS" in write_report([folder]).read_text()


def test_what_is_missing_or_in_doubt_is_on_top_and_the_new_figures_are_in_tables(tmp_path, shown):
    state = replace(LOADED, clock_mhz=1400, throttled_by="its power limit")
    results = [measured(size) for size in range(1, 9)]
    results += [
        measured(9, device_state=state, resources=Resources(64, 0), energy_j=0.035),
        measured(10, stages_s={"sum": 0.01}, span_s=0.012),
    ]
    folder = cut_sweep(tmp_path / "sweep", results, budget_s=10)
    record_ending(folder, Ending.BUDGET)
    page = shown(write_report([folder]))
    cut, shared = page.locator("header .notice").all_inner_texts()
    assert "10 of its 8,999 points. Its budget was spent." in cut
    assert cut.endswith(f"python -m runner resume {folder.path}")
    assert shared.startswith("shared_device")
    assert LOADED.other_load in shared
    assert {"35.0 mJ", "shared_device"} <= set(cells(page, "#results")[8])
    assert "12.0 ms" in cells(page, "#results")[9]
    assert cells(page, "#resources")[8][1:] == ["64", "1,400 MHz", "its power limit"]


def test_kernels_of_one_problem_share_a_chart_with_the_baseline(tmp_path, shown):
    manifests = [manifest("matmul"), manifest("matmul", name="mine"), manifest("saxpy")]
    results = [
        measured(size, time_s, kernel=kernel, variant=variant, baseline_s=2 * size**3 / rate)
        for kernel, variant, time_s, rate in (
            ("matmul", "naive", 1, 4e9),
            ("mine", "tiled", 0.25, 6e9),
        )
        for size in (1000, 2000)
    ]
    results += [measured(n, kernel="saxpy", variant="default", shape=(n,)) for n in (8, 16)]
    page = shown(write_report([planned_sweep(tmp_path / "sweep", manifests, results)]))
    assert page.locator("[data-chart=throughput] h2").all_inner_texts() == [
        "matmul, mine: throughput against size",
        "saxpy: throughput against size",
    ]
    traces = page.evaluate("document.querySelector('[data-chart=throughput] .chart').data")
    assert {trace["name"]: trace["y"] for trace in traces[:3]} == {
        "matmul naive 16x16": [2, 16],
        "mine tiled 16x16": [8, 64],
        "NumPy (baseline)": [5, 5],
    }
    assert "is mine tiled 16x16: a median of 4.00×" in page.inner_text("#answer")


def test_a_curve_along_one_dim_has_that_dim_as_its_x_axis(tmp_path):
    along = {"dims": ("m", "n", "k"), "along": (2,)}
    results = [measured(shape=(512, 512, k), **along) for k in (64, 256)]
    figure = charts(tmp_path, results)["throughput"]
    assert [trace["x"] for trace in figure["data"]] == [[64, 256]] * 2
    assert figure["layout"]["xaxis"]["title"]["text"] == "dims.k"


@pytest.fixture(scope="module")
def wide_report(tmp_path_factory):
    """A report with long names, bars, a baseline, two heat maps and many columns."""
    extras = {"baseline_s": 0.5, "energy_j": 2.0, "rel_error": 3e-7, "items": 1e9}
    results = [
        measured(4096, time_s, variant=variant, local_size=group, params={"COLUMNS": n}, **extras)
        for variant, group, time_s in (
            ("blocked_with_prefetch_and_WIDE_WORDS", "16x16", 0.008),
            ("blocked_with_prefetch_and_WIDE_WORDS", "32x8", 0.1),
            ("naive", "16x16", 0.9),
            ("naive", "32x8", 1.5),
        )
        for n in (8, 16)
    ]
    return write_report([write_sweep(tmp_path_factory.mktemp("wide") / "sweep", results)])


def test_charts_name_their_points_share_scales_and_can_be_saved(wide_report, shown):
    page = shown(wide_report)
    for selector in (
        "[data-chart=ranking] .point",
        "[data-chart=breakdown] .trace:nth-child(2) .point",
    ):
        assert "matmul blocked_with_prefetch_and_WIDE_WORDS 16x16" in hover_text(page, selector)
    assert "blocked_with_prefetch_and_WIDE_WORDS 16x16" in hover_text(
        page, "[data-chart=samples] .point"
    )
    assert "NumPy (baseline)" in page.text_content("[data-chart=ranking] .chart")
    maps = page.locator("[data-chart=work_groups] .chart")
    scales = maps.evaluate_all("all => all.map(c => [c._fullData[0].zmin, c._fullData[0].zmax])")
    assert scales == [[91.626, 17180]] * 2
    with page.expect_download() as saving:
        page.click("[data-chart=ranking] .save")
    assert saving.value.suggested_filename == "matmul-throughput-at-n-4096.svg"
    drawing = "".join(ElementTree.parse(saving.value.path()).getroot().itertext())
    assert "matmul: throughput at n=4096" in drawing
    assert "matmul naive 32x8 COLUMNS=16" in drawing
    for expected in (
        ["8.00 ms", "100 ms", "900 ms", "1.50 s"],
        ["1.50 s", "900 ms", "100 ms", "8.00 ms"],
    ):
        page.click("#results button:text-is('time')")
        assert [row[1] for row in cells(page, "#results")][::2] == expected


# This lists the texts of the charts, and the other `parts`, that reach outside the page.
OUTSIDE = """parts => [...document.querySelectorAll(`.chart text, .chart, ${parts}`)]
    .filter(part => {
        const box = part.getBoundingClientRect(), chart = part.closest(".chart");
        const bottom = chart ? chart.getBoundingClientRect().bottom : Infinity;
        const isInside = box.left > -1 && box.right < innerWidth + 1 && box.bottom < bottom + 1;
        return box.width && !isInside;
    })
    .map(part => part.textContent)"""
COLOURS = """[
    getComputedStyle(document.body).backgroundColor,
    getComputedStyle(document.querySelector(".main-svg")).backgroundColor,
    getComputedStyle(document.body).color,
    getComputedStyle(document.querySelector(".xtick text")).fill,
]"""


def test_the_page_reads_in_a_narrow_dark_window_and_on_paper(wide_report, shown):
    page = shown(wide_report, width=420, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 420
    assert page.evaluate(OUTSIDE, "p, pre, dd") == []
    assert page.locator("[data-chart=breakdown] .nsewdrag").bounding_box()["width"] > 300
    assert page.locator("#results td").first.bounding_box()["width"] > 140
    assert page.evaluate(COLOURS) == ["rgb(20, 24, 31)"] * 2 + ["rgb(227, 231, 238)"] * 2
    # The browser tells the page before it prints. A4 is 703 pixels wide within the margins.
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 703, "height": 900})
    assert page.evaluate(OUTSIDE, "table, p, pre, dd") == []
    assert page.locator(".main-svg").first.bounding_box()["width"] == 700
    assert page.evaluate(COLOURS) == ["rgb(255, 255, 255)"] * 2 + ["rgb(28, 35, 48)"] * 2
