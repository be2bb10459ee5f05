"""Tests of `runner.run`, called as a notebook or a script would call it."""

import json
import pydoc
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import wait_for, write_kernel
from sweeps import rounds, write_sweep

import runner
from runner.api import _axis, _call
from runner.cli.main import _dispatch
from runner.config.axis import parse_axis
from runner.plan.sizes import parse_sizes

QUICK = {"device": "cpu", "tracking": "none", "iterations": 2, "warmup": 0, "cache": "warm"}

SCRIPT = f"""
import os, signal, sys
import hydra, runner
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra

def state():
    configs = ConfigStore.instance().list("")
    handler = signal.getsignal(signal.SIGTERM)
    return GlobalHydra.instance().hydra, configs, dict(os.environ), list(sys.path), handler

print("began")
hydra.initialize(version_base=None)
before = state()
sizes = [list(runner.run(kernel="twice.yaml", size=n, **{QUICK})["size"]) for n in (8, [16, 32])]
print(sizes, state() == before, "mlflow" in sys.modules, hydra.compose(overrides=["+a=1"]).a)
"""


def test_dir_and_help_show_the_api_and_importing_it_loads_no_library():
    script = "import sys, runner; print(*dir(runner), {'numpy', 'pandas'} & set(sys.modules))"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    public = [word for word in printed.split() if not word.startswith("__")]
    assert public == ["UserError", "compare", "load", "run", "tune", "set()"]
    page = pydoc.render_doc(runner, renderer=pydoc.plaintext)
    assert all(f"\n    {name}(" in page for name in public[1:5])


def test_keywords_become_the_overrides_of_the_command_line():
    keys = {"dims": {"k": (8, 16)}, "seed": [1, 2], "energy": True, "label": "a, b"}
    call, _ = _call((), keys | {"dtype": [np.float16, np.dtype("u1"), "int"]}, None, False)
    words = ["dims.k=8,16", "dtype=half,uchar,int", "energy=true", "label=a, b", "seed=1,2"]
    assert sorted(call.overrides) == words


@pytest.fixture
def two_sweeps(tmp_path, monkeypatch):
    """In results/, `new` is twice as slow as `old` at size 64, and the same at 128."""
    monkeypatch.chdir(tmp_path)
    for hour, (name, time_s) in enumerate({"old": 0.01, "new": 0.02}.items()):
        results = [*rounds([time_s] * 3, 64), *rounds([0.05] * 3, 128)]
        created = f"2025-01-01T0{hour}:00:00+00:00"
        write_sweep(Path("results", name), results, label=name, created=created)


@pytest.mark.usefixtures("two_sweeps")
def test_load_takes_folders_their_parent_and_latest():
    both = runner.load("results")
    assert list(both.label) == ["old"] * 6 + ["new"] * 6
    pd.testing.assert_frame_equal(both, runner.load("results/old", "latest", "results/new"))
    pd.testing.assert_frame_equal(both, runner.load(sorted(Path("results").iterdir())[::-1]))
    assert runner.load(folder="latest").attrs["folder"] == str(Path("results/new").absolute())
    with pytest.raises(runner.UserError, match="not by a value of type DataFrame"):
        runner.load(both)
    Path("results/old/sweep.json").write_text("{")
    with pytest.warns(UserWarning, match="Passed over results/old"):
        assert set(runner.load("results").label) == {"new"}
    with pytest.raises(runner.UserError, match="damaged"):
        runner.load("results/old", "results/new")
    with pytest.warns(UserWarning, match="Passed over results/old"):  # It was written last.
        assert set(runner.load("latest").label) == {"new"}


@pytest.mark.usefixtures("two_sweeps")
def test_compare_gives_the_verbs_figures_for_folders_and_for_tables():
    _dispatch(["compare", "results/old", "results/new", "--output", "verb.json"])
    verb, table = json.loads(Path("verb.json").read_text()), runner.compare()
    shared = ["point", "ratio", "low", "high", "verdict"]
    assert table[shared].to_dict("records") == [{k: p[k] for k in shared} for p in verb["points"]]
    assert (table.attrs["summary"], list(table.verdict)) == (verb["summary"], ["slower", "same"])
    both = runner.load("results")
    old, new = (both[both.label == label] for label in ("old", "new"))
    pd.testing.assert_frame_equal(table, runner.compare(old, "latest"))
    assert list(runner.compare(old, new[new["size"] == 128]).verdict) == ["same"]
    for threshold in (1.5, "x"):
        with pytest.raises(runner.UserError, match="not a valid percentage"):
            runner.compare(old, new, threshold=threshold)
    assert not runner.compare(old, new, threshold="150%").attrs["regression"]
    assert list(runner.compare(new, by="size").ratio) == [pytest.approx(2.5)]
    with pytest.raises(runner.UserError, match="rows of 2 sweeps"):
        runner.compare(both, by="size")


def test_run_returns_what_load_does(tmp_path):
    body = "if (i < n) y[i] = TIMES * x[i];"
    manifest = write_kernel(tmp_path / "a, b", body, params={"TIMES": [2, 3]})
    keys = {"size": range(8, 25, 8), "params": {"TIMES": [2, 3]}, "out": tmp_path / "it's out"}
    with pytest.warns(UserWarning, match="timing.precision has no effect"):
        frame = runner.run("timing.precision=0.1", kernel=manifest, **keys, **QUICK)
    pd.testing.assert_frame_equal(frame, runner.load(tmp_path / "it's out"))
    assert sorted(frame["size"][frame.status == "ok"]) == [8, 16, 24]
    assert set(frame.status[frame["params.TIMES"] == 3]) == {"wrong_output"}
    assert Path(frame.attrs["folder"], "report.html").is_file()


def test_a_script_without_a_main_guard_runs_two_sweeps_and_keeps_its_global_state(tmp_path):
    write_kernel(tmp_path)
    (tmp_path / "script.py").write_text(SCRIPT)
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert printed == "began\n[[8], [16, 32]] True False 1\n"


def test_an_interruption_keeps_the_results_and_reaches_the_caller(tmp_path):
    write_kernel(tmp_path)
    call = (
        f"import runner; runner.run(kernel='twice.yaml', size=range(1, 99999), out='s', **{QUICK})"
    )
    journal = tmp_path / "s" / "journal.jsonl"
    # A shell starts its background jobs with SIGINT ignored.
    handled = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", f"{handled}; {call}"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as caller:
        try:
            wait_for(lambda: journal.exists() and journal.stat().st_size > 2000)
            caller.send_signal(signal.SIGINT)
            printed = caller.communicate(timeout=60)[1]
        finally:
            caller.kill()
    assert f"What was measured is in {journal.parent}" in printed
    assert printed.endswith("KeyboardInterrupt\n")
    assert (tmp_path / "s" / "report.html").is_file()


@pytest.mark.parametrize(
    ("keys", "message"), [({"sise": 8}, "Did you mean 'size'"), ({"size": range(0)}, "is empty")]
)
def test_bad_input_raises_user_error(keys, message):
    with pytest.raises(runner.UserError, match=message):
        runner.run(**keys)


@pytest.mark.parametrize(
    ("size", "shapes"),
    [
        ((8, 4), [(8, 4)]),
        ([4, 8], [(4, 4), (8, 8)]),
        ([(8, 4), "2x2"], [(2, 2), (8, 4)]),
        (np.array([4, 8]), [(4, 4), (8, 8)]),
        (np.int64(4), [(4, 4)]),
        (["range(1,3)", 8], [(1, 1), (2, 2), (8, 8)]),
    ],
)
def test_a_list_is_a_sweep_and_a_tuple_a_shape(size, shapes):
    sizes = parse_sizes(_axis("size", size), "mn")
    assert [sizes[index] for index in range(len(sizes))] == shapes


@given(
    st.lists(st.text("ab ,'\"()[é", min_size=1).map(lambda name: Path(f"{name}.yaml")), min_size=1)
)
def test_paths_in_a_list_keep_their_commas_and_quotes(paths):
    assert list(parse_axis("kernel", _axis("kernel", paths))) == list(map(str, paths))
