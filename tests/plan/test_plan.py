"""From overrides and experiment files to points, with no device."""

import tracemalloc
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import GPU, write_kernel

from runner.config.axis import Axis
from runner.errors import UserError
from runner.plan import stored
from runner.plan.request import Request
from runner.plan.values import distinct_values
from runner.results.point import Point


def plan(*overrides, config_dir=None, find=None):
    def no_device(selector):
        raise AssertionError("This plan needs no device.")

    return Request(map(str, overrides), config_dir).plan(find or no_device)


def points(*overrides, **options):
    planned = plan(*overrides, **options)
    found = [point for device in planned.devices for point in planned.points(device)]
    assert len({point.id for point in found}) == len(found) == planned.n_points
    return found


def sizes(*overrides):
    return sorted({point.shape[0] for point in points(*overrides)})


def test_the_headline():
    found = points("kernel=matmul", "size=range(128,8193)")
    assert len(found) == 8065
    assert [point.shape for point in found[:3]] == [(128,) * 3, (8192,) * 3, (4160,) * 3]


def test_point_ids_never_change():
    assert (
        Point("matmul", None, (128, 128, 128)).id == points("size=128")[0].id == "557b4cfaf990ab2c"
    )


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("4K", [(4096, 4096, 4096)]),
        ("1024X512", [(1024, 512, 512)]),
        ("[8,4,2]", [(8, 4, 2)]),
        ("8,8x8x8,[8,8]", [(8, 8, 8)]),
        ("range(1,3),8", [(1, 1, 1), (8, 8, 8), (2, 2, 2)]),
        ("range(3,0,-1)", [(1, 1, 1), (3, 3, 3), (2, 2, 2)]),
    ],
)
def test_sizes(text, shapes):
    assert [point.shape for point in points(f"size={text}")] == shapes


def test_every_key_from_kernel_to_device_sweeps():
    found = points(
        *("kernel=matmul,transpose", "variant=naive,tiled", "size=8,16", "local_size=4x4,driver"),
        *("dtype=float,double", "timing=kernel,wall", "iterations=1,auto", "warmup=0,AUTO"),
        *("cache=cold,Warm", "host_memory=pinned,pageable", "device=cpu,0:1"),
    )
    assert len(found) == 2**11


def test_a_param_sweeps_the_variants_that_have_it():
    found = points("variant=naive,tiled", "params.TILE=all")
    expected = [("naive", ()), *(("tiled", (("TILE", tile),)) for tile in (16, 8, 32))]
    assert [(point.variant, point.params) for point in found] == expected
    assert len(points("variant=glob(blocked*)")) == 2
    assert len(points("params.ROWS=all", find=lambda _: [GPU])) == 4


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("sise=4", "Unknown key 'sise'. Did you mean 'size'"),
        ("+sise=4", "Did you mean 'size'"),
        ("TILE=4", "params.NAME"),
        ("kernel=matmull", "Did you mean 'matmul'"),
        ("kernel=nowhere.yaml", "there is no file"),
        ("variant=tild", "Did you mean 'tiled'"),
        ("timing=wal", "Did you mean 'wall'"),
        ("tracking=mlfow", "Did you mean 'mlflow'"),
        ("tracking.url=x", "Did you mean 'tracking.uri'"),
        ("experiment=quikstart", "Did you mean 'quickstart'"),
        ("cache=hot", "cold, warm"),
        ("dtype=flaot", "Did you mean 'float'"),
        ("size=range(5,5)", "empty"),
        ("size=range(0,5)", "at least 1"),
        ("size=0", "at least 1"),
        ("size=-4", "at least 1"),
        ("size=1,024", "not 1,024"),
        ("size=2x2x2x2", "dims are m, n, k"),
        ("size=interval(1,9)", "Use range"),
        ("size=pow2:5:7", "power of two"),
        ("size=8, 16", "comma|key=value"),
        ("iterations=0", "at least 1"),
        ("iterations=atuo", "Did you mean 'auto'"),
        ("warmup=-1", "at least 0"),
        ("rounds=0", "at least 1"),
        ("rounds=two", "rounds: .*Integer"),
        ("seed=1,2", "cannot be swept"),
        ("local_size=16,16", "16x16"),
        ("variant=tiled params.TILES=8", "Did you mean 'TILE'"),
        ("variant=naive params.TILE=8", "belongs to variant=tiled"),
        ("variant=tiled params.TILE=big", "must be a number"),
        ("kernel.dims.x=3", "does not fit"),
        ("kernel.options=-a,-b", "cannot be swept"),
        ("kernel.flop=1", "Did you mean 'flops'"),
        ("size=range(1,10000000000000000000000)", "limit of 10,000,000"),
        ("size=range(1,9999999) iterations=range(1,9999999)", "limit of 10,000,000"),
        ("size=range(1,9999999) variant=all", "limit of 10,000,000"),
        ("size=range(1,99) rounds=1000000", "limit of 10,000,000"),
    ],
)
def test_bad_input_gets_its_cause(overrides, message):
    with pytest.raises(UserError, match=message):
        plan(*overrides.split())


def test_text_that_hydras_grammar_rejects_is_taken_as_it_is(tmp_path):
    path = write_kernel(tmp_path / "Café (new), o'clock")
    address = "http://localhost:1/é?a=b&c=d,e"
    planned = plan(f"kernel={path}", f"tracking.uri={address}", "device=Intel(R)")
    assert planned.manifests["twice"].path == path
    assert (planned.settings.tracking_uri, planned.devices) == (address, ("intel(r)",))


def test_a_users_config_beats_a_built_in_one_of_its_name(tmp_path):
    path = write_kernel(tmp_path / "kernel", name="matmul")
    assert plan("kernel=matmul", config_dir=tmp_path).manifests["matmul"].path == path
    assert plan(f"kernel={path}").manifests["matmul"].path == path


def test_manifest_fields_can_be_overridden():
    spec = plan("kernel=saxpy", "kernel.flops=max(n, 3)", "kernel.tolerance=1e-3").manifests[
        "saxpy"
    ]
    assert spec.variant(None, "cpu").spec.flops == "max(n, 3)"
    assert spec.variant(None, "cpu").spec.tolerance == 1e-3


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


def test_hydras_own_form_of_an_experiment(experiment):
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
        ("grids: [{seed: 1}]", "top level"),
        ("variant: tild", "Did you mean 'tiled'"),
    ],
)
def test_a_mistake_in_an_experiment_names_the_file(experiment, text, message):
    with pytest.raises(UserError, match=rf"mine\.yaml.*{message}"):
        plan(f"experiment={experiment(text)}")


def test_axes_that_advance_together(experiment):
    text = "variant: tiled\nsize: pow2:8:32\nparams: {TILE: [2, 4, 8]}\ncache: [cold, warm]\n"
    path = experiment(text + "together: [size, params.TILE]")
    pairs = [(point.shape[0], point.params[0][1]) for point in points(f"experiment={path}")]
    assert pairs == [(8, 2)] * 2 + [(16, 4)] * 2 + [(32, 8)] * 2
    assert len(points(f"experiment={path}", "params.TILE=4")) == 6
    with pytest.raises(UserError, match="size has 3, cache has 2"):
        plan(f"experiment={experiment(text + 'together: [size, cache]')}")


def test_shapes_slot_in_among_cubes_by_volume():
    (grid,) = plan("size=range(1,4),2x1x1,3x3x2,9x1x1").grids
    expected = [(1, 1, 1), (2, 1, 1), (2, 2, 2), (9, 1, 1), (3, 3, 2), (3, 3, 3)]
    assert [grid.sizes[index] for index in range(6)] == expected


def test_a_field_on_the_command_line_beats_a_variants_own():
    manifest = plan("variant=tiled", "kernel.local_size=[4,4]").manifests["matmul"]
    assert manifest.variants["tiled"].spec.local_size == ("4", "4")


def test_millions_of_values_are_counted_without_being_listed():
    requests = [
        Request(["kernel=matmul", "variant=tiled", override])
        for override in (
            "params.TILE=range(1,9000001),16,0",
            "params.TILE=range(1,4000001),range(3000001,5000001)",
            "params.TILE=range(0,900,0.0001)",
            "iterations=range(1,9000001),auto",
        )
    ]
    tracemalloc.start()
    counts = [request.plan(lambda _: [GPU]).n_points for request in requests]
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert counts == [9_000_001, 5_000_000, 9_000_000, 9_000_001]
    assert peak_bytes < 30e6


def test_a_long_range_is_stored_and_read_back():
    planned = plan("kernel=matmul", "variant=tiled", "params.TILE=7,range(1,10500)")
    (grid,) = stored.read_stored(stored.store(planned)).grids
    assert grid.params == {"TILE": (7, *range(1, 7), *range(8, 10500))}


SPANS = st.builds(
    range, st.integers(-30, 30), st.integers(-30, 30), st.integers(-7, 7).filter(bool)
)


@given(st.lists(SPANS | st.tuples(st.integers(-30, 30).map(str)), min_size=1, max_size=4))
def test_ranges_that_overlap_count_each_value_once(parts):
    axis = Axis(tuple(parts))
    with mock.patch("runner.plan.values.LISTED_UP_TO", 1):
        values = distinct_values(axis, lambda text: [int(text)])
    expected = list(dict.fromkeys(map(int, axis)))
    assert (len(values), list(values)) == (len(expected), expected)
    assert [n for n in range(-31, 32) if n in values] == sorted(expected)


def test_two_and_two_point_zero_are_two_points():
    found = points("kernel=matmul", "variant=tiled", "params.TILE=2,2.0,2")
    assert [repr(value) for point in found for _, value in point.params] == ["2", "2.0"]


def test_hydras_grammar_works_with_assertions_off(cli):
    words = ["plan", "kernel=saxpy", "size=range(1,9)", "kernel.let={half:2}"]
    process = cli.start(*words, env={"PYTHONOPTIMIZE": "1"})
    assert process.communicate()[0].startswith("8 points")
