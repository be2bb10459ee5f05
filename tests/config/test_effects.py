"""Hydra's own keys place the sweep's folder, and a key that has no effect gets a warning."""

import os
import re
from datetime import datetime

import pytest
from kit import ROOT

from runner.plan.request import Request

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def out(*words, config_dir=None):
    return Request(["kernel=saxpy", *words], config_dir).config["out"]


def test_the_folder_is_resolved_as_in_hydra_and_never_has_a_password():
    text = "my runs, é/${now:%Y}/${kernel}/${hydra:runtime.choices.timing}/"
    text += "${hydra.job.override_dirname}"
    folder = out(f"hydra.sweep.dir={text}", "size=8,16", "tracking.uri=http://a:b@127.0.0.1:1")
    assert folder == f"my runs, é/{datetime.now().year}/saxpy/kernel/kernel=saxpy,size=8,16"


def test_the_command_line_comes_first_and_the_mode_chooses_between_hydras_two_keys(tmp_path):
    primary = (ROOT / "conf/config.yaml").read_text() + "  run:\n    dir: single\n"
    (tmp_path / "config.yaml").write_text(primary.replace("subdir: .", "dir: multi"))
    (tmp_path / "e.yaml").write_text("hydra: {sweep: {dir: experiment}}\n")
    assert out() is None
    assert out(config_dir=tmp_path) == "single"
    assert out("hydra.mode=MULTIRUN", config_dir=tmp_path) == "multi"
    assert out("experiment=e.yaml", config_dir=tmp_path) == "experiment"
    with pytest.warns(UserWarning, match="hydra.run.dir has no effect, because out places"):
        assert out("experiment=e.yaml", "hydra.run.dir=a", "out=b") == "b"


@pytest.mark.parametrize(
    ("text", "warning", "folder"),
    [
        ("used", "used is not empty", r"used/\d{8}-\d{6}-saxpy-\w{4}"),
        ("sweep/", "already holds a sweep", "sweep-2"),
        (".", "a folder of its own", "None"),
        ("/dev/null", "not a folder", "None"),
        ("${hydra.job.num}", "cannot be resolved", "None"),
    ],
)
def test_a_folder_that_cannot_be_used_gets_a_warning(tmp_path, text, warning, folder):
    for file in ("used/notes.txt", "sweep/sweep.json"):
        (tmp_path / file).parent.mkdir()
        (tmp_path / file).touch()
    with pytest.warns(UserWarning, match=warning):
        assert re.fullmatch(folder, str(out(f"hydra.run.dir={text}")))


def test_each_key_without_effect_gets_one_warning():
    idle = [
        "hydra.job.chdir=true",
        "hydra.sweep.subdir=${size}",
        "hydra.verbose=true",
        "hydra/job_logging=default",
        "hydra.help.header=x",
        "tracking.uri=a.db",
        "timing.precision=0.1",
    ]
    with pytest.warns(UserWarning, match="has no effect") as caught:
        out(*idle, "tracking=none", "iterations=3")
    assert [str(w.message).split()[0] for w in caught] == [word.split("=")[0] for word in idle]
    assert out("hydra.job.chdir=false", "hydra/job_logging=none", "timing.precision=0.1") is None


def test_env_set_is_applied_before_a_worker_starts(monkeypatch):
    monkeypatch.setenv("SOME_SETTING", "")
    out("hydra.job.env_set.SOME_SETTING=a,b")
    assert os.environ["SOME_SETTING"] == "a,b"
