"""A default that equals a listed value is measured once."""

import pytest
from kit import GPU, write_kernel
from planning import plan, restored, results_of

from runner.plan import stored


@pytest.fixture
def experiment(tmp_path):
    def write(grids, **fields):
        write_kernel(tmp_path, size=8, local_size=256, params={"A": [1, 2]}, **fields)
        (tmp_path / "e.yaml").write_text(f"kernel: twice.yaml\ngrids: {grids}")
        return f"experiment={tmp_path / 'e.yaml'}"

    return write


def what_runs(planned):
    results = results_of(planned)
    assert len(results) == planned.n_points
    return sorted((r.shape[0], int(r.local_size), r.params["A"]) for r in results)


@pytest.mark.parametrize(
    ("grids", "expected"),
    [
        ("[{}, {local_size: [256, 64]}]", [(8, 64, 1), (8, 256, 1)]),
        ("[{local_size: 256}, {size: [8, 9]}]", [(8, 256, 1), (9, 256, 1)]),
        ("[{local_size: 256}, {params.A: all}]", [(8, 256, 1), (8, 256, 2)]),
        ("[{}, {params.A: '1.0'}]", [(8, 256, 1), (8, 256, 1.0)]),
    ],
)
def test_a_repeated_default_is_left_out_with_no_device(experiment, tmp_path, grids, expected):
    assert what_runs(restored(plan(experiment(grids)), tmp_path)) == expected


def test_a_default_that_depends_on_the_device_is_compared_on_it(experiment):
    tuned = {"devices": "gpu", "when": "n > 8", "local_size": 64}
    words = experiment("[{}, {local_size: 64}]", tuned=tuned), "size=8,9"
    assert what_runs(plan(*words, find=lambda _: [GPU])) == [(8, 64, 1), (8, 256, 1), (9, 64, 1)]
    # The devices of a launcher's nodes are not known, so nothing may be left out.
    assert plan(*words, "hydra/launcher=joblib").n_points == 4


def test_the_default_variant_is_not_measured_again_by_name(experiment):
    words = experiment("[{}]", variants={"a": None, "b": None}), "variant=default,all"
    assert [r.variant for r in results_of(plan(*words, find=lambda _: [GPU]))] == ["a", "b"]


def test_a_plan_of_the_first_release_keeps_its_repeated_default(experiment, tmp_path):
    data = stored.store(plan(experiment("[{}, {local_size: [256, 64]}]")))
    for grid in data["grids"]:
        del grid["left_out"]
    assert stored.read_stored(data).restored(tmp_path, print).n_points == 3
