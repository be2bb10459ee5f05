"""Test that shards are read as one sweep, with a separate curve for each model of device."""

from contextlib import closing
from dataclasses import replace

import pytest
from kit import GPU, ROOT
from sweeps import measured, write_sweep

import runner
from runner.analysis.compare.matching import match_sweeps
from runner.cluster import task
from runner.errors import UserError
from runner.export.table import Table
from runner.plan.plan import Plan
from runner.plan.stored import read_stored
from runner.report import roofline
from runner.report.data import ReportData, lines_of
from runner.results.folder import SweepFolder
from runner.tracking.summaries import series_contents

PLAN = Plan("matmul", (), {}, None, {})
SAME_MODEL = replace(GPU, id="1:3", hardware="another slot", global_bytes=GPU.global_bytes - 4096)
MODEL_CHANGES = [{"name": "Other"}, {"driver": "2.0"}, {"compute_units": 50}]


@pytest.fixture
def sharded(tmp_path, monkeypatch):
    def write(name, *tasks, devices=None):
        """Write a sweep with one shard for each task. A task is (device, {size: time_s})."""
        folder = write_sweep(tmp_path / name, [], devices=devices or {})
        for number, (device, times_s) in enumerate(tasks):
            monkeypatch.setattr("platform.node", lambda number=number: f"node{number}")
            sweep = folder.describe()
            with closing(task.open_shard(folder, "0-0", PLAN, sweep, {"auto": device})) as shard:
                for size, time_s in times_s.items():
                    result = measured(size, time_s)
                    origin = {"device": device.name, "device_id": device.id, "finished_at": size}
                    shard.append(replace(result, **origin))
        return folder

    return write


def steady(*sizes, slowdown=1):
    return {size: slowdown * size**3 * 1e-12 for size in sizes}


@pytest.mark.parametrize("change", MODEL_CHANGES)
def test_each_model_of_device_makes_one_curve(sharded, change):
    folder = sharded(
        "mixed",
        (GPU, steady(1000, 4000)),
        (replace(GPU, **change), steady(3000, slowdown=5)),
        (SAME_MODEL, steady(2000, 5000)),
    )
    frame = runner.load(folder.path)
    assert list(frame["size"]) == [1000, 2000, 3000, 4000, 5000]  # in the order measured
    assert list(frame.host) == ["node0", "node2", "node1", "node0", "node2"]
    assert sorted(frame.device_id.value_counts()) == [1, 4]
    assert not any("cliff" in codes for codes in frame.findings)
    table = Table(folder)
    series = list(series_contents(table.diagnosed, table.sweep, ""))
    assert [content.tags["host"] for content in series] == ["node0,node2", "node1"]
    assert len({content.name for content in series}) == 2
    assert len({chart.title for chart in roofline.charts(lines_of([ReportData(folder)]))}) == 2


def test_a_slow_size_on_another_node_with_the_same_model_is_a_cliff(sharded):
    tasks = (GPU, steady(1000, 2000, 4000, 5000)), (SAME_MODEL, steady(3000, slowdown=5))
    assert "cliff" in runner.load(sharded("like", *tasks).path).findings[2]


def test_a_task_continues_a_curve_that_began_on_the_same_model(sharded):
    tasks = (SAME_MODEL, steady(1000)), (replace(GPU, driver="2.0"), steady(2000))
    same_model, other_model = runner.load(
        sharded("began", *tasks, devices={"auto": GPU}).path
    ).device_id
    assert same_model == GPU.id != other_model


def test_compare_pairs_only_the_same_model_if_the_nodes_differed(sharded):
    slow = replace(GPU, compute_units=50)
    old = sharded("old", (GPU, steady(1000, 2000)), (slow, steady(3000, slowdown=2)))
    new = sharded("new", (SAME_MODEL, steady(1000)), (slow, steady(2000, 3000, slowdown=2)))
    pairing = match_sweeps(old.describe(), old.reader(), new.describe(), new.reader())
    assert [pair.new.first.shape[0] for pair in pairing.pairs] == [1000, 3000]
    assert "different device models" in " ".join(pairing.notes)


def test_a_reader_follows_shards_as_they_appear_and_counts_a_point_once(sharded):
    folder = sharded("twice", (GPU, steady(1000, 2000)), (GPU, steady(2000, 3000)))
    complete = (folder.path / "shards/0-0-1.jsonl").read_bytes()
    # Leave the shard's header half written.
    (folder.path / "shards/0-0-1.jsonl").write_bytes(complete[:30])
    reader, sweep = folder.reader(), folder.describe()
    assert (len(list(reader)), len(sweep.shards)) == (2, 1)
    (folder.path / "shards/0-0-1.jsonl").write_bytes(complete)
    assert [result.shape[0] for result in reader] == [3000]
    assert len(list(folder.reader(sweep))) == 2


def test_a_node_with_another_kind_of_device_than_planned_is_refused(sharded):
    plan, sweep = replace(PLAN, device_kinds={"auto": "gpu"}), sharded("empty").describe()
    task.require_kinds(plan, sweep, {"auto": GPU})
    with pytest.raises(UserError, match="planned for a gpu"):
        task.require_kinds(plan, sweep, {"auto": replace(GPU, kind="cpu")})


def test_a_format_1_folder_with_shards_opens_with_all_its_results():
    folder = SweepFolder(ROOT / "tests/fixtures/format-1-shards")
    frame, sweep = runner.load(folder.path), folder.describe()
    assert list(frame["size"]) == [1000, 2000, 4000, 3000]
    assert list(frame.host) == ["node1", "node2", "node3", "node4"]
    assert list(frame.device_id) == ["cpu-f500f7d7", "cpu-f500f7d7", "cpu-9c8f7481", "cpu-f500f7d7"]
    # Every release must give the same model the same id, or `resume` would split its curve.
    assert [f"cpu-{device.model}" for device in sweep.all_devices.values()] == [*sweep.all_devices]
    launcher = read_stored(sweep.plan).settings.launcher
    assert (launcher.backend, launcher.tasks) == ("submitit_local", 2)
    assert launcher.overrides["hydra.launcher.timeout_min"] == "30"
