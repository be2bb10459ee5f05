"""Resolving `${...}` for each point. Hydra's own multirun says which points there must be."""

import json

import pytest
from kit import write_kernel
from planning import plan, points, restored, results_of

from runner.analysis.series import curves, group_rounds
from runner.config.hydra_internals import LocalHydra
from runner.errors import UserError
from runner.plan import stored
from runner.results.naming import title

HYDRAS_CONFIG = """
size: 8
local_size: 4
seed: 0
cache: cold
params: {A: 1, B: 1}
kernel: {options: -w}
hydra: {output_subdir: null}
defaults: [_self_, {override hydra/job_logging: none}, {override hydra/hydra_logging: none}]
"""


@pytest.fixture
def kernel(tmp_path):
    variants = {"plain": None, "other": {"params": {"B": None}}}
    fields = {"size": 8, "local_size": 4, "options": "-w", "variants": variants}
    return f"kernel={write_kernel(tmp_path, params={'A': [1, 2], 'B': [1]}, **fields)}"


@pytest.mark.parametrize(
    "overrides",
    [
        "size=16,32 params.A=${size}",
        "params.A=${params.B} params.B=${size}0 size=1,2 seed=${params.A}",
        "params.A=2,4 local_size=${params.A} size=${local_size}0",
        "size=4,8 params.A=${size},8 params.B=${.A}",
        "size=4,8 kernel.options=-D${cache}${size} cache=cold,warm",
        "size=1,2 params.A=${oc.env:TILE_${size}} params.B=${oc.env:TILE_1}",
    ],
)
def test_the_points_are_those_of_hydras_multirun(kernel, tmp_path, monkeypatch, overrides):
    monkeypatch.setenv("TILE_1", "5")
    monkeypatch.setenv("TILE_2", "6")
    # Hydra's grammar needs quotes around a nested interpolation.
    words = [w.replace("=", "='", 1) + "'" if "}}" in w else w for w in overrides.split()]
    expected = set()

    def task(job):
        numbers = job.size, job.local_size, job.seed, job.params.A, job.params.B
        expected.add((*map(int, numbers), job.cache, job.kernel.options))

    (tmp_path / "app.yaml").write_text(HYDRAS_CONFIG)
    LocalHydra(tmp_path, None, "app").multirun(task, [*words, f"hydra.sweep.dir={tmp_path}/out"])
    found = [
        (r.shape[0], int(r.local_size), r.seed, r.params["A"], r.params["B"], r.cache, r.options)
        for r in results_of(restored(plan(kernel, *overrides.split()), tmp_path))
    ]
    assert sorted(found) == sorted(expected)


def test_a_long_axis_with_a_link_stays_one_small_grid_and_one_curve(kernel):
    planned = plan(kernel, "size=range(1,9000001)", "params.A=${size}")
    assert (planned.n_points, len(planned.grids)) == (9_000_000, 1)
    assert len(json.dumps(stored.store(planned))) < 5000
    results = results_of(plan(kernel, "size=4,1k", "params.A=${size}"))
    (curve,) = curves(group_rounds(results))
    assert curve.title() == "twice plain 4 A=${size}"
    assert title(results[1]) == "twice plain 4 n=1024 A=1024"
    results = results_of(plan(kernel, "size=4,8", "params.A=${size}", "kernel.local_size=A"))
    (curve,) = curves(group_rounds(results))
    assert [result.local_size for result in results] == ["4", "8"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("params.B=${size}", [("4", {"A": 1, "B": 8})]),
        ("size=2 params.B=${dims.n} local_size=${params.A}", [("1", {"A": 1, "B": 2})]),
        ("params.A=all local_size=${params.A}", [(f"{a}", {"A": a, "B": 1}) for a in (1, 2)]),
        (
            "variant=plain,other params.B=2 local_size=${params.B}",
            [("2", {"A": 1, "B": 2}), ("2", {"A": 1})],
        ),
        (
            "params.A=2,3 params.B=range(1,${params.A})",
            [("4", {"A": a, "B": b}) for a, b in ((2, 1), (3, 1), (3, 2))],
        ),
    ],
)
def test_a_link_reads_defaults_and_values_that_only_the_manifest_knows(kernel, overrides, expected):
    results = results_of(plan(kernel, *overrides.split()))
    assert [(result.local_size, result.params) for result in results] == expected


def test_experiment_files_and_manifests_are_resolved_for_each_point(tmp_path):
    write_kernel(tmp_path, size="1k", defines={"N": "${size}"})
    (path := tmp_path / "e.yaml").write_text(
        "kernel: twice.yaml\nsize: [2, 4]\nwarmup: [0, 1]\ntogether: [size, warmup]\n"
        "local_size: ${size}0\n"
    )
    planned = plan(f"experiment={path}")
    defines = {key: m.variant(None, "cpu").spec.defines for key, m in planned.manifests.items()}
    found = [(p.local_size, defines[p.manifest_key]["N"]) for p in planned.points("auto")]
    assert found == [("20", "2"), ("40", "4")]
    (alone,) = plan(f"kernel={tmp_path / 'twice.yaml'}").manifests.values()
    assert alone.variant(None, "cpu").spec.defines == {"N": "1024"}


def test_a_manifest_reads_a_dim_in_digits_however_it_was_typed(kernel):
    planned = plan(kernel, "dims.n=1k,2e3", "kernel.defines.N=${dims.n}")
    found = [m.variant(None, "cpu").spec.defines["N"] for m in planned.manifests.values()]
    assert found == ["1024", "2000"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("params.A=${params.B} params.B=${params.A}", "circle: params.A reads params.B reads"),
        ("size=1,2 rounds=${size}", "rounds has one value for the whole sweep, but it reads size"),
        ("size=1,2 iterations=-${size}", r"iterations=-\$\{size\} gives -1"),
        ("params.A=${params.C}", r"reads \$\{params.C\}, which is not set"),
        ("params.A=${local_size}", "reads a key that is not set"),
        ("params.A=${oc.env:NOT_SET_ANYWHERE}", "NOT_SET_ANYWHERE"),
    ],
)
def test_a_bad_interpolation_is_refused_with_its_cause(kernel, overrides, message):
    with pytest.raises(UserError, match=message):
        plan(kernel, *overrides.split())


def test_a_name_that_reads_a_swept_key_gets_a_warning(kernel):
    with pytest.warns(UserWarning, match="tracking.experiment has one value .* reads size"):
        assert len(points(kernel, "size=1,2", "tracking.experiment=n${size}")) == 2
