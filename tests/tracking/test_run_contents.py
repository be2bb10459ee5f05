"""Test what the runs of points, series and sweeps hold, on literal results and with no store."""

import re
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from kit import GPU, write_kernel
from markdown_it import MarkdownIt
from sweeps import MARKUP, measured, unmeasured, write_sweep

from runner.analysis.findings.diagnosis import diagnose
from runner.analysis.search_record import Objective, ProblemRecord, SearchRecord
from runner.analysis.tuning import read_tuning
from runner.history.rerun import saved_request
from runner.plan.request import Request
from runner.results.device_state import DeviceState
from runner.results.resources import Resources
from runner.results.result import Status
from runner.sweep.folder import create_folder
from runner.tracking.content import run_content
from runner.tracking.edits import NOTE
from runner.tracking.repeat import SavedPoints
from runner.tracking.summaries import MAX_STEPS, name_of_sweep, series_contents, sweep_content
from runner.tracking.ui.colours import POOL, ColourChooser
from runner.tracking.ui.links import Links
from runner.tracking.ui.pages import SweepPages
from runner.workload.resolved_point import resolve_point


def contents(folder):
    """Return the point runs, the series runs and the sweep run of the sweep in `folder`."""
    sweep = folder.describe()
    diagnosed, tuning = diagnose(folder.reader(), sweep), read_tuning(folder)
    links = Links(SweepPages(sweep.id, "1", "2", "abc"), SavedPoints(folder, sweep))
    return (
        [run_content(result, findings, sweep, [], links) for result, findings in diagnosed],
        list(series_contents(diagnosed, sweep, "today", links, tuning)),
        sweep_content(diagnosed, folder, sweep, "today", links, tuning),
    )


def curve(series, metric):
    return {step: value for name, value, step in series.metrics if name == metric}


@pytest.mark.parametrize("count", [320, 321, 1501])
def test_a_long_series_keeps_its_ends_and_the_extremes_of_every_metric(tmp_path, count):
    results = [measured(n, 2 * n**3 / 1e12) for n in range(1, count + 1)]
    results[100], results[200] = measured(101, 1e-9), measured(201, 1.0)
    results[150] = replace(results[150], h2d_s=9.0)
    sweep = write_sweep(tmp_path / "a", []).describe()
    (series,) = series_contents(diagnose(results, sweep), sweep, "today")
    steps = curve(series, "gflops").keys()
    assert (len(steps), steps) == (MAX_STEPS, curve(series, "h2d_s").keys())
    assert {1, 101, 151, 201, count} <= steps
    assert (f"320 of {count:,} sizes" in series.tags[NOTE]) == (count > MAX_STEPS)


def test_users_text_is_escaped_in_every_description(tmp_path):
    results = [
        unmeasured(Status.BUILD_FAILED, MARKUP, variant=MARKUP),
        measured(variant=MARKUP * 2),
    ]
    points, series, sweep = contents(write_sweep(tmp_path / "it's `a`", results, label=MARKUP))
    assert (series[0].status, series[0].metrics) == ("FAILED", [])
    for run in (*points, *series, sweep):
        page = MarkdownIt().render(run.tags[NOTE])
        assert set(re.findall(r"<(\w+)", page)) <= {
            "p",
            "br",
            "a",
            "strong",
            "pre",
            "code",
            "ul",
            "li",
        }
        assert {address[:14] for address in re.findall(r'href="(.*?)"', page)} == {"#/experiments/"}
        assert run.tags["label"] == MARKUP


def test_a_skipped_size_is_no_failure_and_one_bad_round_is(tmp_path):
    crashed = unmeasured(Status.CRASHED, "It broke.", 64, variant="naive", round=1)
    results = [measured(64), unmeasured(Status.SKIPPED, size=128)]
    results += [measured(size, variant="naive") for size in (64, 128)]
    _, (good, bad), sweep = contents(write_sweep(tmp_path / "a", [*results, crashed]))
    assert (good.name, good.status) == ("matmul tiled 16x16 · today", "FINISHED")
    assert (good.tags["verified"], bad.tags["verified"], bad.status) == ("true", "false", "FAILED")
    assert bad.tags[NOTE].startswith("**crashed at 1 of 2 sizes** (64): It broke.")
    assert list(curve(bad, "gflops")) == [128]
    assert sweep.tags[NOTE].startswith("**1 of 4 points failed**: crashed.")


def test_load_and_the_explaining_figures_show_on_every_kind_of_run(tmp_path):
    state = DeviceState(clock_mhz=1400, other_load="Another process used 90% of it.")
    figures = {"span_s": 0.011, "energy_j": 2.0, "resources": Resources(registers=64)}
    results = [measured(1024), replace(measured(2048), device_state=state, **figures)]
    (free, loaded), (series,), sweep = contents(write_sweep(tmp_path / "a", results))
    assert "shared" not in free.name + free.tags[NOTE]
    for run in (loaded, series, sweep):
        assert "(shared device)" in run.name
        assert run.tags[NOTE].startswith("**shared_device**")
        assert "shared_device" in run.tags["findings"]
    for metric, value in {
        "span_s": 0.011,
        "registers": 64,
        "clock_mhz": 1400,
        "energy_j": 2,
    }.items():
        assert (curve(loaded, metric), curve(series, metric)) == ({0: value}, {2048: value})


def test_the_step_follows_the_dimension_that_varies(tmp_path):
    axes = {"dims": ("m", "n", "k"), "along": (2,), "fields": {"kernel.options": "-w"}}
    results = [measured(shape=(m, 8, k), **axes) for m in (8, 16) for k in (64, 256)]
    points, (small, large), sweep = contents(write_sweep(tmp_path / "a", results))
    assert (list(curve(small, "gflops")), curve(points[1], "dims.k")) == ([64, 256], {0: 256})
    assert (small.params["dims.m"], large.params["dims.m"], small.tags["step"]) == (
        "8",
        "16",
        "dims.k",
    )
    assert (points[1].params["dims.k"], small.params["kernel.options"]) == ("256", "-w")
    assert [point.tags["series"] == small.tags["series"] for point in points] == [1, 1, 0, 0]
    assert "The step is dims.k" in small.tags[NOTE]
    assert "&step=dims.k" in sweep.tags[NOTE]


def test_a_tune_shows_the_answer_of_the_tuner_and_not_its_luckiest_trial(tmp_path):
    times_s = {8: [0.1, 3.0, 3.0], 16: [2.5, 1.9, 2.1]}
    results = [
        replace(
            measured(time_s=times[round_], params={"TILE": tile}, round=round_), point_id=f"{tile}"
        )
        for round_ in range(3)
        for tile, times in times_s.items()
    ]
    plan = write_sweep(tmp_path / "plain", []).describe().plan | {"searched": True}
    folder = write_sweep(tmp_path / "a", results, plan=plan)
    SearchRecord(Objective.TIME, 2, 2, (ProblemRecord("matmul n=4096", ("8", "16")),)).save(folder)
    _, (default, winner), sweep = contents(folder)
    assert "params.TILE=16 local_size=16x16, with 2.00 s. The best is 1.50×" in sweep.tags[NOTE]
    assert (winner.name, "best_at" in default.tags) == (
        "matmul tiled 16x16 TILE=16 (best) · today",
        False,
    )
    assert curve(winner, "time_s") == {4096: 2.0}


def test_a_sweep_is_named_by_its_label_or_commit_and_its_time(tmp_path):
    plain = write_sweep(tmp_path / "a", []).describe()
    committed = replace(plain, provenance={"git_commit": "3f2a1bc" * 5})
    time = f"{plain.started:%H:%M:%S}"
    assert name_of_sweep(plain) == f"{plain.started:%b %d} {time}"
    assert name_of_sweep(committed) == f"3f2a1bc {time}"
    assert name_of_sweep(replace(committed, label="padded")) == f"padded {time}"


@pytest.mark.parametrize("count", [1, 3, 10, len(POOL), 40])
def test_a_series_changes_its_colour_from_sweep_to_sweep(count):
    keys, others = list(map(str, range(count))), []
    for _ in range(5):
        chooser = ColourChooser([], others)
        chosen = [(key, chooser.choose(key)) for key in keys]
        assert len({colour for _, colour in chosen[:10]}) == min(count, 10)
        assert not set(chosen) & set(others)
        others = [*reversed(chosen), *others]


GRIDS = """
rounds: 2
budget: 1h
grids:
  - {kernel: twice.yaml, kernel.flops: 3 * n, size: [8, 16], params: {WORD: ["a,b"]}}
  - {kernel: twice.yaml, kernel.flops: 3 * n, size: 32, local_size: 4, kernel.options: -w}
  - {kernel: matmul, variant: tiled, size: 64, dims.k: [16, 32], timing: wall}
"""


def planned_results(plan):
    points = (point for device in plan.devices for point in plan.points(device))
    resolved = (resolve_point(point, plan.manifests[point.manifest_key], GPU) for point in points)
    seed = plan.settings.seed
    return [
        each.blank_result(0, seed if each.point.seed is None else each.point.seed)
        for each in resolved
    ]


@pytest.mark.parametrize(
    "words",
    [
        "kernel=twice.yaml size=8,16 local_size=4,driver dtype=float,double seed=1,2",
        "kernel=twice.yaml \"params.WORD='x; y','it\\'s $(z)'\" timing=kernel,wall cache=warm,cold",
        "kernel=twice.yaml size=8,16 'params.TILE=${size}' \"kernel.options=-w,'-D A=1 -w'\"",
        "kernel=twice.yaml kernel.source=twice.cl,$PWD/other/twice.cl",
        "kernel=matmul variant=naive,tiled size=32 dims.k=16,64 params.TILE=8,16",
        "experiment=grids.yaml",
        "tune kernel=twice.yaml size=8,16",
    ],
)
def test_the_command_of_a_point_plans_that_point_alone(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    write_kernel(tmp_path, params={"TILE": [4, 8], "WORD": ["a"]}, tunables=["TILE"])
    write_kernel(tmp_path / "other", "y[i] = x[i] + x[i];")
    Path("grids.yaml").write_text(GRIDS)
    words = shlex.split(words.replace("$PWD", str(tmp_path)))
    is_search = words[0] == "tune"
    request = Request([*words[is_search:], "out=it's a $(sweep)"], search=is_search)
    plan = request.plan(lambda _: [GPU])
    folder, results = create_folder(plan, request.config, "", {"auto": GPU}), planned_results(plan)
    for source in (Path("twice.cl"), Path("other/twice.cl")):
        source.write_text(source.read_text().replace("x[i]", "0"))
    saved = SavedPoints(folder, folder.describe())
    for result in (results[0], results[-1]):
        echo = f"printf '%s\\n' {saved.command(result)}"
        words = subprocess.check_output(echo, shell=True, text=True).splitlines()
        verb, path, *overrides = words[3:]
        assert (verb, path) == ("rerun", str(folder.path.resolve()))
        again = saved_request(folder, overrides, None, pytest.fail).plan(lambda _: [GPU])
        (repeated,) = planned_results(again)
        assert (again.settings.rounds, again.settings.budget_s, again.searched) == (1, None, False)
        # These fields say how the point was swept, and not what is measured.
        how = ("point_id", "seed_is_swept", "fields", "along", "follows", "unused_param")
        assert replace(repeated, **{name: getattr(result, name) for name in how}) == result
        assert (folder.path / saved.source(result).removesuffix(".txt")).suffix == ".cl"
