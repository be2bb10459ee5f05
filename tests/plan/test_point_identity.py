"""A result identifies the point that ran: its params, seed, build options and variant."""

import io
import json
import tracemalloc
from dataclasses import replace

import pytest
from kit import GPU, ROOT, built_in, load_manifest, point, result, write_kernel
from sweeps import measured, write_sweep

import runner
from runner.analysis.compare.matching import match_by_axis, match_sweeps
from runner.analysis.findings.diagnosis import diagnose
from runner.analysis.findings.series_rules import repeats_optimised_away
from runner.analysis.series import group_rounds
from runner.cli.display.tables import show_results
from runner.cli.display.terminal import Terminal
from runner.export.t4 import write_t4
from runner.export.table import Table
from runner.plan import stored
from runner.plan.request import Request
from runner.results.naming import title, varying_axes
from runner.tracking.content import run_content
from runner.tracking.summaries import series_contents
from runner.workload.resolved_point import resolve_point

NAMES = "iterations size dtype round device seed options variant local_size kernel time status"


@pytest.mark.parametrize("name", NAMES.split())
def test_a_param_may_have_any_name(tmp_path, capsys, name):
    results = [measured(params={name: 1111}), measured(time_s=0.5, params={name: 2222})]
    folder = write_sweep(tmp_path / "a", results)
    sweep = folder.describe()
    assert (
        len(group_rounds(results))
        == len({title(one, varying_axes(results)) for one in results})
        == 2
    )
    assert len(match_sweeps(sweep, results, sweep, results).pairs) == 2
    for by in (name, f"params.{name}=1111"):
        (pair,) = match_by_axis(sweep, results, by).pairs
        assert (pair.old.time_s, pair.new.time_s) == (0.01, 0.5)

    show_results(Terminal(), results)
    row = capsys.readouterr().out.splitlines()[-1].split()
    assert (row[:2], "500" in row) == (["2222", "4096"], True)

    write_t4(Table(folder), file := io.StringIO())
    configuration = json.loads(file.getvalue())["results"][1]["configuration"]
    assert configuration.get(f"params.{name}", configuration.get(name)) == 2222
    assert (configuration["size"], configuration["iterations"]) == (4096, "auto")

    runs = list(series_contents(diagnose(results, sweep), sweep, ""))
    assert [run.params[f"params.{name}"] for run in runs] == ["1111", "2222"]
    assert (runs[0].key != runs[1].key, runs[0].params["dtype"]) == (True, "float")


def test_a_tuned_param_is_not_confused_with_an_axis_of_the_same_name(tmp_path):
    fields = {"params": {"local_size": [1]}, "tuned": {"params": {"local_size": 2}}}
    manifest = load_manifest(write_kernel(tmp_path, **fields))
    blank = resolve_point(point(manifest, 8), manifest, GPU).blank_result(0)
    sweep = write_sweep(tmp_path / "a", [blank]).describe()
    (run,) = series_contents(diagnose([blank], sweep), sweep, "")
    assert (run.params["local_size"], run.params["params.local_size"]) == ("8", "tuned")


def test_options_and_the_seed_are_recorded_and_compared(tmp_path, monkeypatch):
    def sweep_with(name, *overrides):
        plan = Request(["kernel=saxpy", *overrides]).plan(lambda _: [GPU])
        (only,) = plan.points("auto")
        blank = resolve_point(only, plan.manifests["saxpy"], GPU).blank_result(
            0, plan.settings.seed
        )
        return write_sweep(tmp_path / name, [blank], plan=stored.store(plan))

    old = sweep_with("old")
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-w")
    new = sweep_with("new", "kernel.options=-cl-opt-disable", "seed=7", "kernel.defines.X=2")
    before, after = (runner.load(folder.path).iloc[0] for folder in (old, new))
    assert (before.options, before.seed, after.point_id) == ("", 0, before.point_id)
    assert (after.options, after.seed) == ("-cl-opt-disable -w", 7)
    params = run_content(next(iter(new.reader())), [], new.describe(), []).params
    assert (params["options"], params["seed"]) == ("-cl-opt-disable -w", "7")
    pairing = match_sweeps(old.describe(), old.reader(), new.describe(), new.reader())
    assert len(pairing.pairs) == 1
    assert "options differ at 1 point: none before, -cl-opt-disable -w now" in pairing.notes[0]
    assert "seeds differ at 1 point: 0 before, 7 now" in pairing.notes[1]
    assert "`defines` of saxpy differ" in pairing.notes[2]


def test_older_journals_get_options_and_seed_from_the_stored_plan(tmp_path):
    variants = {"plain": {"options": None}, "two": {"options": ["-w", "-Werror"]}, "base": None}
    path = write_kernel(tmp_path, options="-cl-mad-enable", variants=variants)
    plan = stored.store(Request([f"kernel={path}", "seed=3"]).plan(lambda _: [GPU]))
    results = [measured(kernel="twice", variant=name) for name in variants]
    frame = runner.load(write_sweep(tmp_path / "a", results, plan=plan).path)
    assert list(frame.options) == ["", "-w -Werror", "-cl-mad-enable"]
    assert set(frame.seed) == {3}
    released = runner.load(ROOT / "tests" / "fixtures" / "format-1")
    assert (set(released.options), set(released.seed)) == ({""}, {0})


def test_findings_need_little_memory_with_many_params():
    fixed = {f"P{number}": 1 for number in range(50)}
    results = [
        result(params=fixed | {"LOOPS": loops}, flops=1e12 * loops) for loops in range(1, 401)
    ]
    tracemalloc.start()
    flagged = list(repeats_optimised_away(results))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [one.params["LOOPS"] for one, _ in flagged] == list(range(16, 401))
    assert peak_bytes < 5e6


@pytest.mark.parametrize("name", ["reduce", "matvec"])
def test_a_gpu_with_wide_vectors_is_not_treated_as_a_cpu(name):
    manifest, wide = built_in(name), replace(GPU, vector_bytes=16)
    assert resolve_point(point(manifest, 512), manifest, wide).local_size[0] >= 128
    assert resolve_point(point(manifest, 512), manifest, replace(GPU, kind="cpu")).local_size == (
        1,
    )


@pytest.mark.parametrize(
    "fields", [{"params": {"device_kind": [5]}}, {"let": {"device_kind": "5"}}]
)
def test_a_manifest_may_redefine_the_name_device_kind(tmp_path, fields):
    manifest = load_manifest(write_kernel(tmp_path, **fields))
    assert resolve_point(point(manifest, 8), manifest, GPU).names["device_kind"] == 5


@pytest.mark.parametrize(
    "demanding",
    [
        {"local_size": [2048]},
        {"constraints": "compute_capability >= 80"},
        {"args": {"tile": {"type": "float", "shape": [2**14], "role": "local"}}},
    ],
)
def test_the_next_variant_is_the_default_if_the_device_cannot_run_the_first(tmp_path, demanding):
    variants = {
        "best": demanding,
        "for_cpus": {"devices": "cpu"},
        "other_task": {"reference": {"y": "x"}},
        "plain": None,
    }
    manifest = load_manifest(write_kernel(tmp_path, variants=variants))
    large = replace(
        GPU, max_work_group=2048, max_work_items=(2048,), compute_capability=90, local_bytes=2**16
    )
    assert resolve_point(point(manifest, 8), manifest, GPU).variant.name == "plain"
    assert resolve_point(point(manifest, 8), manifest, large).variant.name == "best"
    assert resolve_point(point(manifest, 8, "best"), manifest, GPU).variant.name == "best"


def test_device_limits_change_the_default_variant_but_overrides_do_not():
    small = replace(GPU, local_bytes=2**14)
    for name, best, fallback in (
        ("transpose", "wide", "padded"),
        ("matmul", "blocked_gpu", "naive"),
    ):
        manifest = built_in(name)
        assert resolve_point(point(manifest, 512), manifest, small).variant.name == fallback
        assert (
            resolve_point(point(manifest, 512, local_size="64x64"), manifest, GPU).variant.name
            == best
        )
