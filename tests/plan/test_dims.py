"""`dims.NAME` as an axis, the curves that run along it, and dims that come from data files."""

from dataclasses import replace

import numpy as np
import pytest
from kit import ROOT, write_kernel
from planning import plan, points, restored, results_of
from sweeps import write_sweep

import runner
from runner.analysis.compare.matching import match_by_axis
from runner.analysis.findings.diagnosis import diagnose
from runner.analysis.series import curves, group_rounds
from runner.cli.display.tables import show_results
from runner.cli.display.terminal import Terminal
from runner.errors import UserError
from runner.plan import stored
from runner.results.device_state import DeviceState
from runner.results.point import Point


@pytest.fixture
def cube(tmp_path):
    """A small manifest with three dims, which is quicker to plan than matmul's."""
    return f"kernel={write_kernel(tmp_path, dims=['m', 'n', 'k'], size=8, params={'TILE': [4]})}"


def described(results):
    found = curves(group_rounds(results))
    return sorted((c.axis, c.shapes, [c.step(point) for point in c.points]) for c in found)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("size=512 dims.k=1k,pow2:64:128", [("dims.k", "m=512 n=512", [64, 128, 1024])]),
        ("size=8x8x2,8x8x4", [("dims.k", "m=8 n=8", [2, 4])]),
        ("size=4,8 dims.k=2", [("size", "k=2", [4, 8])]),
        ("size=4,8 dims.m=2", [("dims.n", "m=2", [4, 8])]),
        ("size=4,8 dims.k=1,2", [("size", "k=1", [4, 8]), ("size", "k=2", [4, 8])]),
        (
            "dims.m=1,2 dims.k=range(1,4)",
            [("dims.k", "m=1 n=8", [1, 2, 3]), ("dims.k", "m=2 n=8", [1, 2, 3])],
        ),
        ("dims.n=2,4 dims.k=${dims.n}", [("dims.n", "m=8", [2, 4])]),
        ("size=4,8,8x2", [("size", "nx2x2", [8]), ("size", "nxnxn", [4, 8])]),
    ],
)
def test_curves_run_along_the_dims_that_vary(cube, tmp_path, overrides, expected):
    assert described(results_of(restored(plan(cube, *overrides.split()), tmp_path))) == expected


@pytest.mark.parametrize("grids", ["[{dims: {k: 2}}, {dims.k: 4}, {}]", "[{}, {dims.k: [2, 4]}]"])
def test_a_grid_of_one_shape_joins_the_curve_of_the_others(cube, tmp_path, grids):
    (path := tmp_path / "e.yaml").write_text(f"grids: {grids}")
    results = results_of(plan(cube, f"experiment={path}"))
    assert described(results) == [("dims.k", "m=8 n=8", [2, 4, 8])]


def test_a_plan_of_the_first_release_keeps_its_curves_and_steps(cube, tmp_path):
    data = stored.store(plan(cube, "size=8x8x2,8x8x4"))
    for name in ("dim_axes", "seeds", "fields", "links", "along", "left_out"):
        del data["grids"][0][name]
    results = results_of(stored.read_stored(data).restored(tmp_path, print))
    assert described(results) == [("size", "nx8x2", [8]), ("size", "nx8x4", [8])]


def test_a_dim_applies_to_the_kernels_that_have_it_and_changes_no_id(cube):
    found = points(f"{cube},saxpy", "size=8", "dims.k=2,3")
    assert sorted(point.shape for point in found) == [(8,), (8, 8, 2), (8, 8, 3)]
    assert found[0].id == Point("twice", None, (8, 8, 2)).id
    assert len(points(cube, "size=8x4x1,8x4x2", "dims.k=5,6")) == 2


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("dims.K=2", "Unknown dim 'K'. Did you mean 'k'"),
        ("dims.tile=2", "TILE is a param: write params.TILE="),
        ("params.M=2", "m is a dimension: write dims.m="),
        ("dims.k=2x2", "a dim is one number"),
        ("dims.k=0", "dims.k=0.*at least 1"),
    ],
)
def test_a_bad_dim_is_refused_with_its_cause(cube, override, message):
    with pytest.raises(UserError, match=message):
        plan(cube, override)


def test_findings_tables_and_comparisons_follow_the_dim(cube, tmp_path, capsys):
    planned = plan(cube, "size=512", "dims.k=pow2:4:256")
    results = results_of(planned, lambda point: point.shape[2] ** 2 * 1e-3)
    with_cliff = results_of(planned, lambda point: 100 if point.shape[2] == 32 else point.shape[2])
    folder = write_sweep(tmp_path / "a", results, plan=stored.store(planned))
    diagnosed = [*diagnose(results, folder.describe()), *diagnose(with_cliff, folder.describe())]
    evidence = {finding.code: finding.evidence for _, own in diagnosed for finding in own}
    assert evidence["cliff"].startswith("k=32 runs at")
    assert "From k=4 to k=256, time grows as k^2.0" in evidence["flops_mismatch"]
    assert sorted(runner.load(folder.path)["dims.k"]) == [4, 8, 16, 32, 64, 128, 256]
    for by in ("dims.k=8", "k=8"):
        pairs = match_by_axis(folder.describe(), results, by).pairs
        assert [pair.old.first.shape for pair in pairs] == [(512, 512, 8)] * 6

    loaded = replace(results[0], device_state=DeviceState(other_load="Busy."), energy_j=0.002)
    show_results(Terminal(), [loaded, *results[1:]])
    header, first, second, *_ = capsys.readouterr().out.strip().splitlines()
    assert {"dims.k", "energy", "GFLOPS/W"} <= set(header.split())
    assert ("2.00 mJ" in first, "shared_device" in first) == (True, True)
    assert "shared_device" not in second


def test_results_of_the_first_release_get_the_names_of_their_dims():
    frame = runner.load(ROOT / "tests" / "fixtures" / "format-1-matmul")
    assert list(frame["dims.m"]) == list(frame["size"])
    assert frame["dims.k"].notna().all()


@pytest.fixture
def with_data(tmp_path):
    """A kernel whose input has the shape [m, n], and a folder of two matrices."""
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "README").write_text("These are test matrices.")
    for name, shape in (("a10", (6, 2)), ("a2", (4, 8))):
        np.save(tmp_path / "data" / f"{name}.npy", np.ones(shape, np.float32))
    args = {"x": {"shape": ["m", "n"]}}
    return f"kernel={write_kernel(tmp_path, dims=['m', 'n', 'k'], size=3, args=args)}"


@pytest.mark.parametrize(
    "files", ["data/*.npy", "data", "glob(data/*)", "data/a2.npy,data/a10.npy"]
)
def test_each_data_file_gives_its_own_dims(with_data, files):
    found = points(with_data, f"kernel.args.x.init={files}")
    expected = [("a2.npy", (4, 8, 3)), ("a10.npy", (6, 2, 3))]
    assert [(point.fields[0][1], point.shape) for point in found] == expected


def test_a_size_that_does_not_fit_the_data_gets_a_warning(with_data):
    with pytest.warns(UserWarning, match=r"size=4 gives n=4, but .*a2.npy has n=8.*dims.k="):
        (only,) = points(with_data, "kernel.args.x.init=data/a2.npy", "size=4")
    assert only.shape == (4, 4, 4)
    assert points(with_data, "kernel.args.x.init=data/a2.npy", "dims.k=5")[0].shape == (4, 8, 5)
