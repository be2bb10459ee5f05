"""Distributions whose bounds are formulas, such as `{integers: [0, n]}`."""

import numpy as np
import pytest
from kit import GPU, accepted, load_manifest, point, skipped, write_kernel

from runner.errors import UserError
from runner.manifest.arguments import Distribution
from runner.measure.buffer_cache import BufferCache
from runner.measure.inputs import make_inputs
from runner.plan.search_space import tunables
from runner.workload.audit_inputs import AuditPoint
from runner.workload.outcome import PointAborted
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import build_workload

GATHER = {
    "extra": ", global int *at",
    "args": {"at": {"type": "int", "shape": ["n"], "role": "in", "init": {"integers": [0, "n"]}}},
    "reference": {"y": "x[at]"},
}


def with_init(folder, kind, init, **fields):
    return load_manifest(write_kernel(folder, args={"x": {"type": kind, "init": init}}, **fields))


def workload(manifest, n, **changes):
    return build_workload(resolve_point(point(manifest, n, **changes), manifest, GPU))


def test_indices_stay_inside_the_array_on_all_data(lab):
    manifest = load_manifest(lab.write("if (i < n) y[i] = x[at[i]];", **GATHER))
    point_runner = lab.point_runner(manifest)
    for n in (1000, 1, 7):
        accepted(point_runner.measure(point(manifest, n), 0).result)
    for name in ("usual", "high_end", "both_ends"):
        audited = AuditPoint(manifest.name, None, (50,), input=name)
        accepted(point_runner.measure(audited, 0).result)


def test_the_data_fills_the_range_and_is_not_kept(lab):
    manifest = with_init(lab.folder, "int", {"integers": ["-n", "n // 100"]})
    cache = BufferCache(lab.session.queue, 0)

    def data(n, seed=0):
        cache.pool.seed = seed
        return make_inputs(workload(manifest, n), cache, seed)["x"].view(np.int32).copy()

    for n in (100, 70_000):
        assert -n <= data(n).min() < -0.9 * n
        assert -0.1 * n < data(n).max() < n // 100
    assert (data(100) == data(100)).all()
    assert (data(100) != data(100, seed=1)).any()
    assert cache.pool.nbytes == 0


def test_a_constant_formula_is_the_same_as_its_number(tmp_path):
    manifest = with_init(tmp_path, "int", {"integers": [0, "2**16"]})
    assert manifest.variant(None, "cpu").spec.args["x"].init == Distribution(integers=(0, 65536))


@pytest.mark.parametrize(
    ("kind", "init", "fine", "bad", "message"),
    [
        ("int", {"integers": [1, "n"]}, 2, 1, r"the empty range \[1, 1\)"),
        ("uchar", {"integers": [0, "n"]}, 256, 257, "uchar holds only 0 to 255"),
        ("half", {"integers": [0, "n"]}, 2049, 2050, "exactly only up to 2,048"),
        ("half", {"uniform": ["-n", 0]}, 65504, 70000, "only numbers up to 65504"),
        ("float", {"normal": [0, "9 - n"]}, 9, 10, "standard deviation is -1"),
        ("int", {"uniform": [0, "8 / n"]}, 2, 8, "turn every value into 0"),
    ],
)
def test_a_size_with_no_valid_range_is_skipped(tmp_path, kind, init, fine, bad, message):
    manifest = with_init(tmp_path, kind, init)
    assert workload(manifest, fine).arrays[0].init
    with pytest.raises(PointAborted, match=message) as caught:
        workload(manifest, bad)
    skipped(caught.value, "args.x.init")


@pytest.mark.parametrize(
    ("init", "message"),
    [
        ({"integers": [0, "N"]}, "args.x.init: Unknown name 'N'. Did you mean 'n'"),
        ({"integers": "n"}, "integers takes two numbers or formulas"),
        ({"uniform": [0, "n +"]}, "'n \\+' is not a formula"),
        ({"uniform": ["2 * 2", 1]}, "the low end must be under the high end"),
        ({"integer": [0, "n"]}, "Did you mean 'integers'"),
    ],
)
def test_mistakes_are_explained(tmp_path, init, message):
    with pytest.raises(UserError, match=message):
        with_init(tmp_path, "int", init)


def test_a_param_in_the_bounds_is_used_and_is_not_tuned(tmp_path):
    manifest = with_init(tmp_path, "int", {"integers": [0, "BINS"]}, params={"BINS": [4, 8]})
    assert not manifest.params_without_effect
    assert tunables(manifest.variant(None, "cpu").spec) == []
