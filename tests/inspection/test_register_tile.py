"""Test the kernel of the experiment `register_tile`, and that its answer follows its figures."""

import pandas as pd
from kit import ROOT, accepted, load_manifest, point, result

from runner.manifest.code import scripts
from runner.results.columns import as_row
from runner.results.resources import Resources


def test_the_kernel_is_right_where_its_tiles_cross_the_edges(any_lab):
    manifest = load_manifest(ROOT / "experiments/kernels/register_tile.yaml")
    awkward = point(manifest, (37, 101, 19), params={"TILE": 3})
    accepted(any_lab.point_runner(manifest).measure(awkward, 0).result)


def answer(tiles):
    results = (
        result(time_s=time_s, params={"TILE": side}, resources=used)
        for side, (time_s, used) in tiles.items()
    )
    offered = {"results": pd.DataFrame(map(as_row, results))}
    return " ".join(scripts.call("register_tile.py:answer", ROOT / "experiments/answers", offered))


def test_spills_are_blamed_only_where_the_driver_reports_them():
    on_gpu = {
        1: (0.04, Resources(32, 0, occupancy=1.0)),
        8: (0.01, Resources(128, 0, occupancy=0.25)),
        12: (0.015, Resources(220, 0, occupancy=0.125)),
        16: (0.08, Resources(255, 352, occupancy=0.125)),
    }
    text = answer(on_gpu)
    assert "Faster: 8x8 is 4.00×" in text
    assert "lower the occupancy from 25% to 12%" in text
    assert "16x16 takes 8.00×" in text
    assert "spills 352 bytes" in text
    on_cpu = answer({side: (time_s, Resources()) for side, (time_s, _) in on_gpu.items()})
    assert "the likely cause and not a measured one" in on_cpu


def test_equal_times_explain_nothing():
    text = answer(dict.fromkeys((1, 4, 8), (0.01, Resources())))
    assert "No tile is clearly faster" in text
    assert "is clearly slower. Try a larger" in text
