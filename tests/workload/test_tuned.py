"""`tuned` rows and `let` names in a manifest."""

import re
from dataclasses import replace

import pytest
import yaml
from kit import GPU, ROOT, built_in, load_manifest, point, write_kernel

import runner
from runner import UserError
from runner.plan.request import Request
from runner.plan.search_space import tunables
from runner.results.folder import SweepFolder
from runner.results.naming import point_title, series, series_title
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import build_workload

H100 = replace(GPU, name="NVIDIA H100 80GB HBM3", compute_units=132, compute_capability=90)
PARAMS = {"STEP": [1, 2, 4], "OTHER": [7]}
ROWS = [
    {"devices": "elsewhere", "params": {"STEP": 9, "OTHER": 9}},
    {"devices": ["nothing", "TEST gpu"], "when": "n > 1000", "params": {"STEP": 4}},
    {"devices": "gpu", "when": "n > 100", "params": {"STEP": 2}, "local_size": "STEP * 16"},
]


def chosen(manifest, size, device=GPU, **changes):
    return resolve_point(point(manifest, size, **changes), manifest, device).blank_result(0)


def test_the_first_matching_row_gives_the_defaults(tmp_path):
    manifest = load_manifest(write_kernel(tmp_path, params=PARAMS, tuned=ROWS, local_size=8))
    results = [chosen(manifest, size) for size in (50, 500, 5000)]
    assert [(r.params["STEP"], r.local_size) for r in results] == [(1, "8"), (2, "32"), (4, "8")]
    assert {r.params["OTHER"] for r in results} == {7}
    assert len(set(map(series, results))) == 1
    assert series_title(results[1]).startswith("twice tuned")
    assert point_title(results[1]).startswith("twice 32 n=500")

    given = chosen(manifest, 500, params={"STEP": 1})
    assert (given.params["STEP"], given.local_size, given.tuned) == (1, "16", ("local_size",))
    other = chosen(manifest, 5000, replace(GPU, name="Other", kind="cpu"))
    assert (other.params["STEP"], other.tuned) == (1, ())


@pytest.mark.parametrize("dtype", ["float", "double"])
def test_the_matmul_rows_are_all_used_and_pass_its_constraints(dtype):
    manifest = built_in("matmul")
    used = set()
    deep = [(side, side, 40_000) for side in (192, 500)]  # Some rows are only for a long k.
    for size in [*range(1, 8193, 37), *deep]:
        workload = build_workload(resolve_point(point(manifest, size, dtype=dtype), manifest, H100))
        assert ("PTX", "1") in workload.defines
        used.add((*workload.resolved.params.values(), workload.resolved.local_size))
    rows = manifest.variants["blocked_gpu"].spec.tuned
    assert len(used) == sum(
        ("itemsize == 8" in (r.when or "")) == (dtype == "double") for r in rows
    )


def test_ptx_is_skipped_where_it_cannot_build(lab):
    manifest = built_in("matmul")
    result = (
        lab.point_runner(manifest).measure(point(manifest, 8, "blocked_gpu", {"PTX": 1}), 0).result
    )
    assert (result.status, "compute_capability=0" in result.reason) == ("skipped", True)


def test_a_when_with_no_value_is_false_and_one_of_text_is_refused(tmp_path):
    rows = [{"when": "8 % (n - 4) == 0", "params": {"STEP": 2}}]
    manifest = load_manifest(write_kernel(tmp_path, params=PARAMS, tuned=rows))
    assert [chosen(manifest, size).params["STEP"] for size in (4, 8)] == [1, 2]
    with pytest.raises(UserError, match="gives the text"):
        chosen(load_manifest(write_kernel(tmp_path, tuned={"when": "'no'"})), 4)


def test_tune_searches_a_rows_value_that_is_not_listed(tmp_path):
    path = write_kernel(tmp_path, params=PARAMS, tuned=ROWS)
    (grid,) = Request([f"kernel={path}"], search=True).plan(lambda _: [GPU]).grids
    assert grid.params == {"STEP": (1, 2, 4, 9), "OTHER": (7, 9)}


def test_null_removes_rows_and_names(tmp_path):
    variants = {"one": {"let": {"a": None}, "params": {"OTHER": None}}}
    path = write_kernel(tmp_path, params=PARAMS, tuned=ROWS[1:], let={"a": "n"}, variants=variants)
    plan = Request([f"kernel={path}", "kernel.tuned=null"]).plan(lambda _: [GPU])
    spec = plan.manifests["twice"].variants["one"].spec
    assert (spec.tuned, spec.let, list(spec.params)) == ((), {}, ["STEP"])


def test_let_keeps_the_points_work_group_in_a_stage_with_its_own(tmp_path):
    stage = {"entry": "twice", "args": ["n", "x", "y"], "global_size": "wide"}
    fields = {"stages": [stage, stage | {"local_size": 32}], "let": {"wide": "3 * local_x"}}
    manifest = load_manifest(write_kernel(tmp_path, local_size=8, **fields))
    launches = build_workload(resolve_point(point(manifest, 8), manifest, GPU)).launches
    assert [launch.global_size for launch in launches] == [(24,), (32,)]


def test_let_names_reach_formulas_and_references(lab):
    let = {"half": "n // 2", "whole": "2 * half", "factor": "whole // half"}
    fields = {"let": let, "flops": "3 * whole", "reference": {"y": "factor * x"}}
    result = lab.measure(n=64, **fields)
    assert (result.status, result.verified, result.flops) == ("ok", True, 192)
    assert lab.measure(n=1, **fields).status == "skipped"


def test_a_param_that_changes_the_work_through_a_let_is_not_tuned(tmp_path):
    fields = {"params": PARAMS, "let": {"work": "STEP * n"}, "flops": "work"}
    (variant,) = load_manifest(write_kernel(tmp_path, **fields)).variants.values()
    assert tunables(variant.spec) == ["OTHER"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tuned": {"params": {"STPE": 1}}}, "tuned.params: .*STEP"),
        ({"tuned": [{"when": "STEP > 1"}]}, "tuned.when: .*'STEP'"),
        ({"tuned": [{"devcie": "gpu"}]}, "tuned: .*devices"),
        ({"tuned": [{"local_size": "8x8"}]}, "tuned.local_size: give 1 sides"),
        ({"tuned": [{"params": {"STEP": 2}}], "flops": "STEP"}, "STEP changes the work"),
        ({"tuned": [{"params": {"STEP": "2"}}]}, "STEP must be a number like 1"),
        ({"tuned": [{"local_size": "driver"}]}, "cannot leave it to the driver"),
        ({"ceiling_factor": 0.5}, "ceiling_factor: it must be at least 1"),
        ({"let": {"a": "b", "b": "n"}}, "let.a: .*'b'"),
        ({"let": {"n": "1"}}, "let: the name 'n' is taken"),
        ({"let": {"a": "8"}, "local_size": "a"}, "local_size: .*'a'"),
    ],
)
def test_a_mistake_in_tuned_or_let_is_named(tmp_path, fields, message):
    with pytest.raises(UserError, match=message):
        load_manifest(write_kernel(tmp_path, params=PARAMS, **fields))


def test_the_row_that_tune_prints_becomes_the_default(cli, tmp_path):
    fields = {"params": {"STEP": [1, 2], "OTHER": [1, 2]}, "tunables": "STEP"}
    fields["constraints"] = "STEP == 2 or n != 64"
    write_kernel(tmp_path, tuned={"params": {"OTHER": 2}}, **fields)
    done = cli("tune", *cli.quick(), "kernel=twice.yaml", "size=64", "local_size=4")
    rows = yaml.safe_load(re.search(r"^- \{.*\}", done.text, re.MULTILINE | re.DOTALL)[0])
    write_kernel(tmp_path, tuned=rows, **fields)
    frame = cli.sweep("kernel=twice.yaml", "size=64,128", out="again").results.sort_values("size")
    assert list(frame["params.STEP"]) == list(frame["params.OTHER"]) == [2, 1]
    assert list(frame.local_size == "4") == [True, False]


def test_a_format_1_folder_of_a_tuned_pipeline_opens_as_one_curve():
    path = ROOT / "tests/fixtures/format-1-tuned"
    frame, folder = runner.load(path), SweepFolder(path)
    assert list(frame["size"][:3]) == [128, 8129, 4065]
    assert list(frame.local_size[:3]) == ["8x8", "8x16", "16x16"]
    assert list(frame["stage.add_shares_s"].notna()[:2]) == [False, True]
    assert round(frame.gflops[1]) == 53_653
    assert {series_title(result) for result in folder.reader()} == {"matmul blocked_gpu tuned"}
    assert folder.describe().device(frame.device_id[0]).compute_capability == 90


@pytest.mark.parametrize(
    ("size", "changes", "variant"),
    [
        ((64, 64, 500_000), {}, "thin"),
        ((4096, 4096, 128), {}, "thin"),
        (128, {}, "blocked_gpu"),
        ((129, 4096, 4096), {}, "blocked_gpu"),
        ((64, 64, 500_000), {"params": {"ROWS": 4}}, "blocked_gpu"),
        ((64, 64, 500_000), {"local_size": "8x8"}, "blocked_gpu"),
        ((64, 64, 500_000), {"variant": "tiled"}, "tiled"),
        ((64, 64, 500_000), {"dtype": "int"}, "naive"),
    ],
)
def test_default_when_gives_a_thin_product_to_its_variant(size, changes, variant):
    assert chosen(built_in("matmul"), size, H100, **changes).variant == variant


@pytest.mark.parametrize(
    ("size", "tile"),
    [
        ((181, 187, 400_000), (96, 96)),
        ((243, 250, 400_000), (64, 128)),
        ((243, 250, 5_000), (64, 64)),
    ],
)
def test_a_small_output_gets_a_larger_tile_when_k_is_long(size, tile):
    manifest = built_in("matmul")
    names = resolve_point(point(manifest, size), manifest, H100).names
    assert (names["tile_m"], names["tile_n"]) == tile


def test_the_thin_matmul_has_the_params_and_stages_of_the_usual_default():
    """A program that reads those columns then works whichever of the two is the default."""
    usual, thin = (built_in("matmul").variants[name].spec for name in ("blocked_gpu", "thin"))
    assert usual.params.keys() <= thin.params.keys()
    assert [one.entry for one in usual.all_stages] == [one.entry for one in thin.all_stages]


@pytest.mark.parametrize(
    ("variants", "cause"),
    [
        ({"a": {"default_when": "n < 9"}, "b": {}}, "must come after"),
        ({"a": {}, "b": {"default_when": "n < 9", "rival": True}}, "be no rival"),
        ({"a": {}, "b": {"default_when": "n < 9", "reference": {"y": "3 * x"}}}, "the same dims"),
        ({"a": {}, "b": {"default_when": "STEP < 9"}}, "STEP"),
    ],
)
def test_a_default_when_that_cannot_apply_is_refused(tmp_path, variants, cause):
    with pytest.raises(UserError, match=f"default_when.*{cause}"):
        load_manifest(write_kernel(tmp_path, params=PARAMS, variants=variants))
