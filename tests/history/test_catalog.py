"""Test how sweeps are found, ordered and named."""

import shutil
from pathlib import Path

import pytest
from sweeps import append, measured, write_sweep

import runner
from runner.errors import UserError
from runner.history.catalog import find_sweeps, resolve_folder, sweeps_before
from runner.results.folder import RESULTS, short_names


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sweep(path, time, **changes):
    return write_sweep(Path(path), [measured()], created=f"2025-01-01T{time}", **changes)


def found(notes=None):
    return [str(s.folder.path) for s in find_sweeps(RESULTS, [].append if notes is None else notes)]


def test_sweeps_are_ordered_by_their_start_wherever_they_lie():
    sweep("results/z", "12:00:00+02:00")
    sweep("results/day/one/a", "11:00:00+00:00")
    sweep("results/c", "12:00:00+00:00", started_at=1.25)
    sweep("results/b", "12:00:00+00:00", started_at=1.5)
    Path("results/day/loop").symlink_to("..")
    assert found() == ["results/z", "results/day/one/a", "results/c", "results/b"]
    assert resolve_folder("latest", print).path == Path("results/b")
    assert resolve_folder("results/day/one/latest", print).path == Path("results/day/one/a")


def test_a_real_folder_called_latest_is_a_path():
    with pytest.raises(UserError, match="There is no sweep under"):
        resolve_folder("latest", print)
    sweep("results/a", "12:00:00+00:00")
    sweep("latest", "11:00:00+00:00")
    assert resolve_folder("latest", print).path == Path("latest")


def test_a_copy_is_not_another_sweep():
    sweep("results/a", "12:00:00+00:00")
    shutil.copytree("results/a", "results/copy")
    (only,) = find_sweeps(RESULTS, print)
    assert (only.folder.path.name, [copy.path.name for copy in only.copies]) == ("a", ["copy"])
    assert list(sweeps_before(only, print)) == []
    append(only.copies[0], [measured(64)])
    assert found() == ["results/copy"]


def test_earlier_sweeps_include_those_beside_a_placed_folder():
    for path, hour in (("runs/a", 10), ("results/b", 11), ("runs/c", 12), ("runs/d", 13)):
        sweep(path, f"{hour}:00:00+00:00")
    (placed,) = find_sweeps(Path("runs/c"), print)
    assert [str(s.folder.path) for s in sweeps_before(placed, print)] == ["results/b", "runs/a"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:200], "sweep.json is damaged"),
        (lambda text: "[]", "sweep.json is damaged"),
        (lambda text: text.replace("2025-01-01T13", "noon"), "sweep.json is damaged"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "sweep.json has format 2"),
        (None, "it has results, but no sweep.json"),
    ],
)
def test_a_damaged_folder_is_passed_over_with_a_note(damage, cause):
    sweep("results/good", "12:00:00+00:00")
    file = sweep("results/bad", "13:00:00+00:00").path / "sweep.json"
    file.write_text(damage(file.read_text())) if damage else file.unlink()
    notes = []
    assert found(notes.append) == ["results/good"]
    assert [note.startswith(f"Passed over results/bad: {cause}") for note in notes] == [True]


def test_short_names_prefer_the_label_then_the_commit_then_the_time():
    described = [
        ("12:00:00", "tiled", "a"),
        ("12:01:00", "twin", "b"),
        ("12:02:00", "twin", "c"),
        ("12:03:00", None, "d"),
        ("12:04:00", None, "e"),
        ("12:05:10", None, "e"),
        ("12:05:20", None, ""),
        ("12:05:20", None, ""),
    ]
    sweeps = [
        sweep(str(index), time, label=label, provenance={"git_commit": digit * 40}).describe()
        for index, (time, label, digit) in enumerate(described)
    ]
    assert short_names(sweeps) == [
        "tiled",
        "twin (bbbbbbb)",
        "twin (ccccccc)",
        "ddddddd",
        "Jan 01 12:04",
        "Jan 01 12:05:10",
        "Jan 01 12:05:20 #1",
        "Jan 01 12:05:20 #2",
    ]


def test_rows_name_their_sweep():
    folder = sweep("a", "12:00:00+00:00", label="007", provenance={"git_commit": "abc"})
    assert runner.load(folder.path).iloc[0, -5:].to_dict() == {
        "sweep": "20250101-120000-a",
        "label": "007",
        "git_commit": "abc",
        "source_hash": measured().source_hash,
        "finished_at": "2025-01-01T12:00:00.000000+00:00",
    }
