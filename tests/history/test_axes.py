"""Test the last line and `history` where a seed or a `kernel.FIELD` is swept only sometimes."""

import json
from pathlib import Path

import numpy as np
import pytest
from kit import GPU, write_kernel
from planning import results_of
from sweeps import append

from runner.cli.main import _dispatch
from runner.history.last_line import last_line
from runner.plan.request import Request
from runner.sweep.folder import create_folder


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """A function that writes a sweep of k/twice.yaml, and returns its last line."""
    monkeypatch.chdir(tmp_path)
    source = write_kernel(tmp_path / "k").with_suffix(".cl")
    Path("other").mkdir()
    Path("other/twice.cl").write_text(f"// Another version.\n{source.read_text()}")
    for name, value in (("a", 1), ("b", 2)):
        np.save(f"other/{name}.npy", np.full(64, value, np.float32))

    def write(name, *words, time_s=1.0):
        request = Request(["kernel=k/twice.yaml", "size=64", f"out=results/{name}", *words])
        plan = request.plan(lambda _: [GPU])
        folder = create_folder(plan, request.config, "", {"auto": GPU})
        append(folder, results := results_of(plan, lambda _: time_s))
        line = last_line(folder, results, pytest.fail)
        return line and line.text

    return write


@pytest.fixture
def tracks(capsys):
    """A function that returns the names of the sweeps in each table of `history`."""

    def follow(*words):
        _dispatch(["history", *words, "--format", "json"])
        found = json.loads(capsys.readouterr().out)
        return sorted([Path(each["folder"]).name for each in track["sweeps"]] for track in found)

    return follow


def test_an_edited_source_is_compared_with_its_part_of_an_axis(sweep, tracks):
    sweep("both", "kernel.source=twice.cl,other/twice.cl")
    for source in (Path("k/twice.cl"), Path("other/twice.cl")):
        source.write_text(f"// An edit.\n{source.read_text()}")
    line = sweep("one", "kernel.source=other/twice.cl", time_s=2.0)
    assert line == "results/both: slower (2.00× the time); source changed (twice.cl)."
    assert tracks("kernel.source=other/twice.cl") == [["both", "one"]]
    assert tracks("kernel.source=k/twice.cl") == [["both"]]


@pytest.mark.parametrize(
    ("key", "first", "second"),
    [
        ("seed", "1", "2"),
        ("kernel.options", "[-w,-cl-mad-enable]", "-w"),
        ("kernel.defines.X", "1", "2"),
        ("kernel.local_size.0", "4", "16"),
        ("kernel.args.x.init", "{normal: [0, 1]}", "{normal: [0, 2]}"),
        ("kernel.args.x.init", "other/a.npy", "other/b.npy"),
    ],
)
def test_one_value_continues_its_part_of_an_axis(sweep, tracks, key, first, second):
    sweep("both", f"{key}={first},{second}")
    line = sweep("one", f"{key}={first}", time_s=2.0)
    assert line == (
        "results/both: slower (2.00× the time); source unchanged. The machine's own speed may have "
        "changed, which rounds=5 helps to show."
    )
    assert tracks(f"{key}={first}") == [["both", "one"]]
    assert tracks(f"{key}={first},{second}") == [["both"], ["both", "one"]]


def test_a_folder_or_a_wildcard_selects_data_files_that_are_gone(sweep, tracks):
    sweep("files", "kernel.args.x.init=other/")
    Path("other").rename("moved")
    assert tracks("kernel.args.x.init=other/") == [["files"], ["files"]]
    assert tracks("kernel.args.x.init=other/b*.npy") == [["files"]]


def test_the_line_names_the_default_that_changed(sweep):
    write_kernel(Path("k"), params={"A": 1, "B": 1})
    sweep("old")
    write_kernel(Path("k"), params={"A": 1, "B": 2}, local_size=[16])
    assert sweep("new", time_s=0.5) == (
        "results/old: faster (0.500× the time); source unchanged; default params changed (B); "
        "default work-group changed."
    )
