"""Test `list` and `history` on sweeps of literal results."""

import json
import shutil

import pytest
from sweeps import measured, rounds, unmeasured

from runner.cli.main import _dispatch
from runner.errors import UserError
from runner.results.device_state import DeviceState
from runner.results.result import Status


@pytest.fixture
def output(capsys):
    def run(*words):
        assert _dispatch(list(words)) == 0
        return capsys.readouterr()

    return run


def commit(letter, dirty=False, **more):
    return {"provenance": {"git_commit": letter * 40, "git_dirty": str(dirty).lower(), **more}}


def steady(time_s, **changes):
    return rounds([time_s * (1 + index / 5000) for index in range(5)], **changes)


def verdicts(output, *words):
    tracks = json.loads(output("history", *words, "--format", "json").out)
    return [[entry["verdict"] for entry in track["sweeps"]] for track in tracks]


def test_list_shows_each_folder_with_its_state(add, output):
    wrong = unmeasured(Status.WRONG_OUTPUT, size=8)
    first = add([measured(), wrong], label="[red]a\nb", **commit("a", dirty=True))
    shutil.copytree(first.path, "results/copy")
    (add([]).path / "sweep.json").write_text("{")
    with add([measured()], planned_results=3).locked():
        shown = output("list")
    assert shown.out.splitlines() == [
        "folder        began             name    label     commit         results               "
        "note",
        "results/copy  2025-01-01 12:00  matmul  [red]a b  aaaaaaa-dirty  1 ok, 1 wrong_output  "
        "copy of results/0",
        "results/0     2025-01-01 12:00  matmul  [red]a b  aaaaaaa-dirty  1 ok, 1 wrong_output",
        "results/2     2025-01-01 12:00  matmul                           1 ok                  "
        "running; 2 to go",
    ]
    assert shown.err.startswith("Note: Passed over results/1: sweep.json is damaged")
    (last,) = json.loads(output("list", "--limit", "1", "--format", "json").out)
    assert (last["folder"], last["results"], last["notes"]) == ("results/2", {"ok": 1}, ["2 to go"])


def test_history_names_the_commit_at_which_a_point_got_slower(add, output):
    add(steady(1.0), **commit("a"))
    add(steady(1.0), **commit("b"))
    add(steady(1.5, source_hash="1" * 16), label="unrolled", **commit("c"))
    add([unmeasured(Status.WRONG_OUTPUT, source_hash="2" * 16)], **commit("c", dirty=True))
    add(steady(1.0), **commit("d"))
    assert verdicts(output) == [[None, "same", "slower", "broken", "faster"]]
    lines = output("history", "kernel=matmul", "size=4k").out.splitlines()
    assert lines[4].split()[2:8] == ["ccccccc", "unrolled", "1.50", "s", "1.500", "slower"]
    assert lines[-3:-1] == [
        "matmul tiled 16x16 n=4096 got slower at commit ccccccc: 1.50× the time at commit bbbbbbb; "
        "source changed.",
        "matmul tiled 16x16 n=4096 broke with uncommitted edits on commit ccccccc: wrong_output; "
        "source changed.",
    ]


def test_a_time_leaves_out_the_rounds_that_other_programs_slowed(add, output):
    busy = DeviceState(other_load="Another process ran.")
    add(rounds([1.0]))
    add([measured(time_s=1.0), measured(time_s=9.0, round=1, device_state=busy, point_id="busy")])
    (track,) = json.loads(output("history", "--format", "json").out)
    last = track["sweeps"][-1]
    assert (last["time_s"], last["ratio"], last["notes"]) == (1.0, 1.0, ["1 round set aside"])


def test_small_steps_add_up_to_a_change(add, output):
    for time_s in (1.0, 1.1, 1.2, 1.3):
        add(rounds([time_s]))
    assert verdicts(output) == [[None, "inconclusive", "inconclusive", "slower"]]


def test_a_rerun_stands_beside_the_sweep_whose_sources_it_ran(add, output):
    old = add(rounds([1.0]), **commit("a")).describe().id
    new = add(rounds([1.1]), **commit("b")).describe().id
    add(steady(1.0), **commit("a", rerun_of=old))
    add(steady(1.1), **commit("b", rerun_of=new))
    assert "got slower at commit bbbbbbb: 1.10× the time at commit aaaaaaa" in output("history").out


def test_a_point_is_followed_when_its_default_changes(add, output):
    add(steady(1.0, local_size="8x8", point_id="default"))
    add(steady(1.0, local_size="8x8"))
    add(steady(2.0, local_size="4x4", point_id="default"))
    add(steady(1.0, local_size="8x8"))
    assert verdicts(output) == [[None, "same", "slower"], [None]]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("kernel=gone/matmul.yaml size=range(60,70)", 3),
        ("size=1k", 1),
        ("params.TILE=8.0,32", 1),
        ("params.TILE=all variant=all device=gpu", 5),
        ("size=64 dims.k=32", 1),
        ("dims.k=64 cache=WARM", 1),
        ("kernel.options=-w", 1),
        ("local_size=16x16 dtype=float32 rounds=5 tracking=none", 5),
        ("label=007", 5),
        ("label=7", 0),
        ("device=cpu", 0),
        ("size=1x2x3x4", 0),
    ],
)
def test_overrides_select_points(add, output, words, expected):
    dims = {"dims": ("m", "n", "k")}
    results = [
        measured(64, params={"TILE": 8}, **dims),
        measured(64, params={"TILE": 16}, cache="warm", **dims),
        measured(64, fields={"kernel.options": "-w"}, options="-w", **dims),
        measured(64, shape=(64, 64, 32), **dims),
        measured(1024, **dims),
    ]
    add(results, label="007")
    if expected:
        assert len(verdicts(output, *words.split())) == expected
    else:
        with pytest.raises(UserError, match="No saved result matches"):
            output("history", *words.split())
