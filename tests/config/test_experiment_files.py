"""Reading experiment files, and combining them with the command line."""

import pytest
from kit import GPU, write_kernel
from planning import plan, points, sizes

from runner.errors import UserError


@pytest.mark.parametrize("prefix", ["", "+", "++"])
def test_an_override_replaces_an_experiments_axis(prefix):
    assert sizes("experiment=quickstart") == [128, 250, 512]
    assert sizes("experiment=quickstart", f"{prefix}size=7,9") == [7, 9]
    assert sizes("experiment=quickstart", "~size") == [1024]


@pytest.fixture
def experiment(tmp_path):
    def write(text, name="mine"):
        (tmp_path / f"{name}.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
        return tmp_path / f"{name}.yaml"

    return write


def test_lists_in_an_experiment_are_axes(experiment, tmp_path):
    write_kernel(tmp_path / "my kernels")
    text = "kernel: my kernels/twice.yaml\nsize: [1e3, 'range(1,3)']\ntiming: [wall, system]\n"
    found = points(f"experiment={experiment(text + 'device: 1:0')}")
    assert len(found) == 6
    assert {(point.kernel, point.device) for point in found} == {("twice", "1:0")}
    shaped = points(f"experiment={experiment('size: [[4, 2, 1], 8]')}")
    assert [point.shape for point in shaped] == [(4, 2, 1), (8, 8, 8)]


def test_an_experiment_can_be_written_in_hydras_format(experiment):
    text = (
        "# @package _global_\ndefaults:\n  - override /kernel: saxpy\n  - _self_\n"
        "hydra:\n  sweeper:\n    params:\n      size: range(1,4)\n      cache: cold,warm\n"
    )
    found = points(f"experiment={experiment(text)}", "cache=warm")
    assert [(point.kernel, point.cache) for point in found] == [("saxpy", "warm")] * 3


def test_two_experiments_give_both_grids_and_no_point_twice(experiment):
    first, second = experiment("size: [1, 2]", "a"), experiment("size: [2, 3]\nseed: 4", "b")
    assert sizes(f"experiment={first},{second}") == [1, 2, 3]
    with pytest.raises(UserError, match="disagree on seed"):
        plan(f"experiment={second},{experiment('seed: 5')}")


def test_grids_can_be_for_one_kind_of_device(experiment):
    path = experiment("grids:\n- {only_on: gpu, size: 9}\n- {only_on: cpu, size: 3}\n")
    assert [p.shape[0] for p in points(f"experiment={path}", find=lambda _: [GPU])] == [9]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sizes: 8", "Did you mean 'size'"),
        ("size: []", "empty"),
        ("local_size: [16, 16]", "16x16"),
        ("size: [range(1,5), 8]", "needs quotes"),
        ("grids: [{rounds: 1}]", "top level"),
        ("variant: tild", "Did you mean 'tiled'"),
    ],
)
def test_a_mistake_in_an_experiment_names_the_file(experiment, text, message):
    with pytest.raises(UserError, match=rf"mine\.yaml.*{message}"):
        plan(f"experiment={experiment(text)}")


def test_together_pairs_the_values_of_its_axes(experiment):
    text = "variant: tiled\nsize: pow2:8:32\nparams: {TILE: [2, 4, 8]}\ncache: [cold, warm]\n"
    path = experiment(text + "together: [size, params.TILE]")
    pairs = [(point.shape[0], point.params[0][1]) for point in points(f"experiment={path}")]
    assert pairs == [(8, 2)] * 2 + [(16, 4)] * 2 + [(32, 8)] * 2
    assert len(points(f"experiment={path}", "params.TILE=4")) == 6
    with pytest.raises(UserError, match="size has 3, cache has 2"):
        plan(f"experiment={experiment(text + 'together: [size, cache]')}")
