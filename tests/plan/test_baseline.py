"""Test which points `baseline=VARIANT`, calls and rivals add to a plan."""

import pytest
import yaml
from kit import GPU
from planning import plan, points, restored

from runner.errors import UserError
from runner.plan.request import Request

MANIFEST = {
    "dims": ["n"],
    "size": 64,
    "code": "kernel void k(global float* y) { y[get_global_id(0)] = STEPS + 0 * UNROLL; }",
    "params": {"STEPS": [1, 2]},
    "args": {"y": {"type": "float", "shape": ["n"], "role": "out"}},
    "global_size": ["n"],
    "local_size": [8],
    "flops": "n * STEPS",
    "reference": {"y": "STEPS"},
    "variants": {
        "library": {"call": "host.py:run", "rival": True, "params": {"BLOCK": [1, 2]}},
        "mine": {"params": {"UNROLL": [1, 2, 4]}},
        "large": {"size": 256, "defines": {"UNROLL": 1}},
        "cuda": {"source": "k.cu", "options": ["-lineinfo"], "rival": True},
    },
}


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    (folder / "host.py").write_text("def run(y, BLOCK): ...\n")
    (folder / "k.cu").write_text("__global__ void k(float* y) { *y = STEPS; }\n")
    (folder / "k.yaml").write_text(yaml.safe_dump(MANIFEST, sort_keys=False))
    return f"kernel={folder / 'k.yaml'}"


def on_gpu(selector):
    return [GPU]


def baselines(found):
    return {(p.shape[0], p.local_size, p.params, p.cache) for p in found if p.is_baseline}


def test_the_baseline_takes_the_problem_and_keeps_its_own_params_and_work_group(kernel, tmp_path):
    axes = "size=8,16", "params.STEPS=1,2", "params.UNROLL=2,4", "local_size=2,4", "cache=cold,warm"
    planned = plan(kernel, "variant=mine", "baseline=MINE", *axes)
    found = list(restored(planned, tmp_path).points("auto"))
    assert baselines(found) == {
        (size, None, (("STEPS", steps),), cache)
        for size in (8, 16)
        for steps in (1, 2)
        for cache in ("cold", "warm")
    }
    assert len(found) == planned.n_points == 8 + 32
    # At each size, the baseline is measured first.
    assert [point.is_baseline for point in found] == 2 * (4 * [True] + 16 * [False])


@pytest.mark.parametrize(
    ("overrides", "sizes", "count"),
    [
        (["variant=mine,large", "baseline=library"], {64, 256}, 4),
        (["variant=mine,large", "baseline=mine"], {64, 256}, 3),
        (["variant=mine", "params.UNROLL=all", "baseline=mine"], {64}, 3),
        (
            ["variant=mine", "params.UNROLL=2,4", "size=${params.UNROLL}", "baseline=mine"],
            {2, 4},
            4,
        ),
        (["variant=mine", "size=2,4", "params.UNROLL=${size}", "baseline=mine"], {2, 4}, 4),
    ],
)
def test_the_baseline_is_measured_once_at_every_size(kernel, overrides, sizes, count):
    found = points(kernel, *overrides)
    assert baselines(found) == {(size, None, (), "cold") for size in sizes}
    assert len(found) == count


@pytest.mark.parametrize(
    ("value", "message"),
    [("librery", "Did you mean 'library'"), ("numpi", "'numpy'"), ("mine,large", "one value")],
)
def test_a_baseline_that_is_no_variant_is_refused(kernel, value, message):
    with pytest.raises(UserError, match=message):
        plan(kernel, f"baseline={value}")


def test_a_search_has_the_baseline_beside_its_candidates(kernel):
    request = Request([kernel, "variant=all", "baseline=library", "params.STEPS=2"], search=True)
    planned = request.plan(on_gpu)
    candidates = list(planned.points("auto"))
    assert {point.variant for point in candidates} == {"mine", "large"}
    wanted = (planned.baseline_of(point) for point in candidates)
    assert baselines(wanted) == {(size, None, (("STEPS", 2),), "cold") for size in (64, 256)}


def test_a_search_tries_the_params_of_a_named_call_and_no_work_group(kernel):
    found = Request([kernel, "variant=library"], search=True).plan(on_gpu).points("auto")
    assert [(p.local_size, p.params) for p in found] == [(None, (("BLOCK", n),)) for n in (1, 2)]


def test_check_and_audit_take_only_a_rival_that_is_named(kernel):
    planned = Request([kernel, "variant=all,cuda"], named_rivals_only=True).plan(on_gpu)
    assert [grid.variant for grid in planned.grids] == ["mine", "large", "cuda"]


@pytest.mark.parametrize("axes", [["local_size=2,4"], ["local_size=${size}", "size=8"]])
def test_local_size_does_not_reach_a_call(kernel, axes):
    found = points(kernel, "variant=all", *axes)
    assert [point.local_size for point in found if point.variant == "library"] == [None]
    with pytest.raises(UserError, match="chooses its own work-groups"):
        plan(kernel, "variant=library", *axes)


@pytest.mark.parametrize(("variant", "options"), [("all", ("-lineinfo",)), ("cuda", ("-w",))])
def test_an_override_of_the_code_reaches_a_rival_only_if_it_is_named(kernel, variant, options):
    (manifest,) = plan(kernel, f"variant={variant}", "kernel.options=-w").manifests.values()
    assert manifest.variants["cuda"].spec.options == options
    assert manifest.variants["mine"].spec.options == ("-w",)
