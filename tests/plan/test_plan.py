"""Expanding overrides into the points of a plan. These tests need no device."""

import tracemalloc
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import GPU
from planning import plan, points

from runner.config.axis import Axis
from runner.errors import UserError
from runner.plan import stored
from runner.plan.request import Request
from runner.plan.values import distinct_values
from runner.results.point import Point


def test_a_long_size_range_starts_with_its_ends_and_its_middle():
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
def test_each_spelling_of_size_gives_its_shapes(text, shapes):
    assert [point.shape for point in points(f"size={text}")] == shapes


def test_every_axis_can_be_swept():
    found = points(
        "kernel=matmul,transpose",
        "variant=naive,tiled",
        "size=8,16",
        "local_size=4x4,driver",
        "dtype=float,double",
        "timing=kernel,wall",
        "iterations=1,auto",
        "warmup=0,AUTO",
        "cache=cold,Warm",
        "host_memory=pinned,pageable",
        "device=cpu,0:1",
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
        ("rounds=1,2", "cannot be swept"),
        ("seed=-1", "at least 0"),
        ("local_size=16,16", "16x16"),
        ("variant=tiled params.TILES=8", "Did you mean 'TILE'"),
        ("variant=naive params.TILE=8", "belongs to variant=tiled"),
        ("variant=tiled params.TILE=big", "must be a number"),
        ("kernel.dims.x=3", "does not fit"),
        ("kernel.options=-DX=1,2", "'2' is not a build option"),
        ("kernel.flop=1", "Did you mean 'flops'"),
        ("size=range(1,10000000000000000000000)", "limit of 10,000,000"),
        ("size=range(1,9999999) iterations=range(1,9999999)", "limit of 10,000,000"),
        ("size=range(1,9999999) variant=all", "limit of 10,000,000"),
        ("size=range(1,99) rounds=1000000", "limit of 10,000,000"),
    ],
)
def test_bad_input_is_refused_with_its_cause(overrides, message):
    with pytest.raises(UserError, match=message):
        plan(*overrides.split())


def test_shapes_are_sorted_by_their_number_of_elements():
    (grid,) = plan("size=range(1,4),2x1x1,3x3x2,9x1x1").grids
    expected = [(1, 1, 1), (2, 1, 1), (2, 2, 2), (9, 1, 1), (3, 3, 2), (3, 3, 3)]
    assert [grid.sizes[index] for index in range(6)] == expected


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


RANGES = st.builds(
    range, st.integers(-30, 30), st.integers(-30, 30), st.integers(-7, 7).filter(bool)
)


@given(st.lists(RANGES | st.tuples(st.integers(-30, 30).map(str)), min_size=1, max_size=4))
def test_ranges_that_overlap_count_each_value_once(parts):
    axis = Axis(tuple(parts))
    with mock.patch("runner.plan.values.LISTED_UP_TO", 1):
        values = distinct_values(axis, lambda text: [int(text)])
    expected = list(dict.fromkeys(map(int, axis)))
    assert (len(values), list(values)) == (len(expected), expected)
    assert [n for n in range(-31, 32) if n in values] == sorted(expected)


def test_an_integer_and_an_equal_float_are_different_points():
    found = points("kernel=matmul", "variant=tiled", "params.TILE=2,2.0,2")
    assert [repr(value) for point in found for _, value in point.params] == ["2", "2.0"]
