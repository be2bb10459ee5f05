"""Test speed-ups over a variant, and the comparison of pipelines with calls, on literal results."""

import json
import re
from dataclasses import replace

import pytest
from planned import manifest, planned_sweep
from sweeps import append, measured, unmeasured

import runner
from runner.analysis import baseline
from runner.analysis.compare.table import pair_folders
from runner.analysis.compare.verdicts import judge
from runner.analysis.ranking import contest
from runner.analysis.series import group_rounds
from runner.analysis.spans import SPAN_NOTE
from runner.analysis.summary import reasons
from runner.cli.display.summary import SweepDisplay
from runner.cli.display.terminal import Terminal
from runner.export.table import Table
from runner.plan.plan import Plan
from runner.report.data import ReportData
from runner.report.page import write_report
from runner.results.device_state import DeviceState
from runner.results.point import Timing
from runner.results.result import Status

LOADED = DeviceState(other_load="Another process used the GPU.")


def timed(variant, time_s, size=64, **changes):
    """Return a result whose interval reaches 10% to each side."""
    ends = {"time_ci_low_s": 0.9 * time_s, "time_ci_high_s": 1.1 * time_s, "total_s": time_s + 1}
    point_id = f"{variant} {size} {changes.get('cache')} {changes.get('kernel')}"
    return measured(size, time_s, variant=variant, point_id=point_id, **(ends | changes))


def naive(time_s, size=64, **changes):
    return timed("naive", time_s, size, is_baseline=True, **changes)


def pipeline(size=64, **changes):
    """Return a result whose launches take 1 s, and 4 s with the gaps between them."""
    spans = {"span_s": 4.0, "spans_s": (3.0, 4.0, 4.0, 4.0, 4.0, 5.0)}
    return timed("tiled", 1.0, size, kernel_s=1.0, stages_s={"a": 1.0}, **spans, **changes)


@pytest.fixture
def sweep(tmp_path):
    def write(results, kernels=("matmul",), variant="naive"):
        manifests = [manifest(k) if isinstance(k, str) else k for k in kernels]
        return planned_sweep(tmp_path / "sweep", manifests, results, baseline_variant=variant)

    return write


def read(folder):
    """Return the rows of a sweep, and its notes on the baseline."""
    table = Table(folder)
    return list(table), baseline.notes([result for result, _ in table.diagnosed], table.problems)


def test_each_point_is_compared_with_the_baseline_of_its_own_size_and_settings(sweep):
    others = [timed("tiled", 2), timed("tiled", 2, 128), timed("tiled", 2, cache="warm")]
    rows, notes = read(sweep([*others, naive(8), naive(16, 128), naive(1, cache="warm")]))
    assert [row["speedup"] for row in rows] == [4, 8, 0.5, 1, 1, 1]
    names = (
        "baseline_s",
        "baseline_ci_low_s",
        "speedup_ci_low",
        "speedup_ci_high",
        "system_speedup",
    )
    assert [rows[0][name] for name in names] == pytest.approx([8, 7.2, 7.2 / 2.2, 8.8 / 1.8, 3])
    assert (rows[0]["baseline"], rows[3]["speedup_ci_low"], notes) == ("naive", None, [])


def test_rounds_give_the_baseline_its_median_and_range_until_one_of_them_is_wrong(sweep):
    base = [
        naive(6),
        naive(8, round=1),
        naive(12, round=2),
        naive(99, round=3, device_state=LOADED),
    ]
    folder = sweep([*base, timed("tiled", 2), timed("tiled", 4, round=1)])
    assert [row["speedup"] for row in read(folder)[0][4:]] == [4, 2]
    assert baseline.speedup_interval(ReportData(folder).points[1]) == pytest.approx((6 / 4, 12 / 2))
    append(folder, [replace(naive(8, round=4), status=Status.WRONG_OUTPUT, time_s=None)])
    with pytest.warns(UserWarning, match=r"naive, failed there \(wrong_output\)"):
        assert runner.load(folder.path)[["speedup", "baseline_s"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("base", "cause"),
    [
        (replace(naive(8), status=Status.SKIPPED, time_s=None, flops=None), "was skipped"),
        (naive(8, verified=False), "is unverified"),
        (naive(8, device_state=LOADED), "shared the GPU"),
        (naive(8, 128), "has no result for that size"),
    ],
)
def test_a_baseline_that_cannot_be_trusted_gives_no_speedup_and_a_reason(sweep, base, cause):
    rows, (note,) = read(sweep([timed("tiled", 2), base]))
    assert rows[0]["speedup"] is rows[0]["baseline_s"] is None
    assert note.startswith(f"No speed-up for matmul tiled 16x16 n=64: the baseline, naive, {cause}")


def test_the_baseline_serves_another_kernel_only_for_the_same_problem(sweep):
    saxpy = timed("default", 2, kernel="saxpy", shape=(64,))
    kernels = "matmul", manifest("matmul", name="mine"), "saxpy"
    rows, (note,) = read(sweep([naive(8), timed("tiled", 2, kernel="mine"), saxpy], kernels))
    assert [row["speedup"] for row in rows] == [1, 4, None]
    assert "is no variant of saxpy" in note


def test_a_copy_is_a_baseline_for_a_transpose_that_does_as_much_work(sweep):
    def point(variant, time_s, repeats, **changes):
        work = {"flops": None, "items": 4096 * repeats, "params": {"TILE": 32, "REPEATS": repeats}}
        return timed(variant, time_s, kernel="transpose", shape=(64, 64), **work, **changes)

    results = [point("copy", 1, 1, is_baseline=True), point("naive", 2, 1), point("tiled", 2, 16)]
    rows, notes = read(sweep(results, ["transpose"], "copy"))
    assert [row["speedup"] for row in rows] == [1, 0.5, None]
    assert "another amount of work" in notes[0]
    assert "computes another answer" in notes[1]


@pytest.mark.parametrize(
    ("changes", "best"),
    [
        ({"is_call": True}, "naive"),
        ({}, "tiled"),
        ({"is_call": True, "timing": Timing.WALL}, "tiled"),
    ],
)
def test_a_pipeline_is_ranked_by_its_span_only_beside_a_call_on_the_event_clock(changes, best):
    results = [pipeline(timing=changes.get("timing", Timing.KERNEL)), naive(2, **changes)]
    held = contest(group_rounds(results), on_gpu=True)
    assert (held.best.point.first.variant, held.margin) == (best, 2)


def test_every_view_of_a_pipeline_beside_a_call_agrees(sweep, capsys, monkeypatch):
    results = [r for n in (1000, 2000) for r in (pipeline(n), naive(2, n, is_call=True))]
    folder = sweep(results)
    row = read(folder)[0][0]
    assert (row["time_s"], row["span_s"], row["speedup"]) == (1, 4, 0.5)
    assert (row["speedup_ci_low"], row["speedup_ci_high"]) == pytest.approx((1.8 / 5, 2.2 / 3))

    compared = judge(pair_folders([folder], "variant"))
    assert [each.change.ratio for each in compared.rows] == pytest.approx([2, 2])
    assert SPAN_NOTE in compared.notes

    monkeypatch.setenv("COLUMNS", "200")
    plan = Plan("matmul", (), {}, None, {})
    SweepDisplay(Terminal()).diagnosed(plan, folder, ReportData(folder).diagnosed)
    screen = capsys.readouterr().out
    assert re.search(r"tiled +1000 +1.00 s +4.00 s +25.0% +0.500 .* 0.500× +0.360 to 0.733", screen)
    assert "vs naive" in screen
    assert "is matmul naive: a median of 2.00×" in screen

    page = write_report([folder]).read_text()
    figures = json.loads(re.search(r'id="figures">(.*?)</script>', page)[1])
    assert [{trace["name"]: trace["y"] for trace in each["data"][:2]} for each in figures[:2]] == [
        {"matmul tiled 16x16": [0.5, 4], "matmul naive (baseline)": [1, 8]},
        {"matmul tiled 16x16": [0.5, 0.5], "naive (baseline)": [1, 1]},
    ]
    assert "NumPy" not in page.partition("<script>")[0]


def test_a_speedup_names_its_size_and_its_error_bar_fits_the_chart(sweep):
    results = [naive(4), naive(8, 128), timed("tiled", 2), timed("tiled", 2, 128)]
    page = write_report([sweep(results)]).read_text()
    assert "At that size it runs at 4.00× (3.27 to 4.89) the speed of the baseline" in page
    figures = json.loads(re.search(r'id="figures">(.*?)</script>', page)[1])
    assert figures[1]["layout"]["yaxis"]["range"][1] > 4.89


def test_a_speedup_without_an_interval_says_why(sweep):
    rows, (note,) = read(sweep([naive(4), timed("tiled", 2, time_ci_low_s=None)]))
    assert rows[1]["speedup"] == 2
    assert "has no interval, because that needs 6 samples" in note


@pytest.mark.parametrize("repeats", [1, 16])
def test_a_library_competes_with_a_kernel_that_makes_one_pass(sweep, repeats):
    ours = timed("tiled", 2, kernel="transpose", params={"TILE": 32, "REPEATS": repeats})
    theirs = timed("clblast", 1, kernel="transpose", params={}, is_call=True)
    problems = Table(sweep([ours, theirs], ["transpose"], "clblast")).problems
    assert (problems.of(ours) == problems.of(theirs)) == (repeats == 1)


def test_variants_that_are_skipped_for_one_reason_share_a_line():
    reason = "There is no CUDA driver."
    skips = [unmeasured(Status.SKIPPED, reason, n, variant=v) for v in "abc" for n in (8, 16)]
    (group,) = reasons(skips)
    assert group.where([]) == "matmul a 16x16 n=8 and 5 more, also of b, c"


def test_a_sweep_measures_and_verifies_its_baseline(cli):
    done = cli.sweep("variant=tiled", "params.TILE=8", "baseline=tiled", "size=16")
    assert done.status == 0, done.text
    default, own = done.results.to_dict("records")
    assert (default["params.TILE"], default["verified"], own["backend"]) == (16, True, "opencl")
    assert own["speedup"] == default["time_s"] / own["time_s"]
    assert "vs tiled" in done.text
