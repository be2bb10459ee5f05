"""Tab completion: the candidates for a line, and the script in a real, interactive bash."""

import os
import pty
import re
import subprocess
import sys
import tty
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import write_kernel

from runner.cli.completion.candidates import candidates
from runner.cli.completion.shells import _split


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_kernel(tmp_path / "conf/kernel", name="mine", params={"WIDTH": [2, 4]})
    (tmp_path / "conf/kernel/broken.yaml").write_text("dims: [")
    (tmp_path / "results/my sweep").mkdir(parents=True)
    (tmp_path / "results/my sweep/sweep.json").touch()
    return tmp_path


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("re", ["report", "rerun", "resume"]),
        ("help tu", ["tune"]),
        ("plan si", ["size="]),
        ("check ro", []),
        ("tune tri", ["trials="]),
        ("+di", ["+dims."]),
        ("kernel=mat", ["kernel=matmul", "kernel=matvec"]),
        ("kernel=matmul,mat", ["kernel=matmul,matvec"]),
        ("kernel=conf/kernel/m", ["kernel=conf/kernel/mine.yaml"]),
        ("variant=naive,ti", ["variant=naive,tiled"]),
        ("kernel=transpose baseline=n", ["baseline=naive", "baseline=none", "baseline=numpy"]),
        ("kernel=transpose variant=pa", ["variant=padded"]),
        ("experiment=transpose_ladder variant=pa", ["variant=padded"]),
        ("dims.", ["dims.k=", "dims.m=", "dims.n="]),
        ("-cd conf kernel=mine params.", ["params.WIDTH="]),
        (
            "--config-dir=conf kernel=mine params.WIDTH=2,",
            ["params.WIDTH=2,4", "params.WIDTH=2,all"],
        ),
        ("-cd conf kernel=broken dims.", []),
        ("kernel.opt", ["kernel.options="]),
        ("kernel=saxpy kernel.args.x", ["kernel.args.x.init="]),
        ("timing=kernel,w", ["timing=kernel,wall"]),
        ("experiment=quick", ["experiment=quickstart"]),
        ("resume ", ["conf/", "latest", "results/"]),
        ("compare latest results/", ["results/my sweep"]),
        ("resume latest bu", ["budget="]),
        ("export latest --f", ["--format"]),
        ("export latest --format p", ["parquet"]),
        ("--cfg=h", ["--cfg=hydra"]),
        ("init conf/kernel/", ["conf/kernel/mine.cl"]),
    ],
)
def test_candidates(line, expected):
    *before, word = line.split(" ")
    assert candidates(before, word) == expected


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*" '\"\\=,~/-", "kernel", "params.", "-cd", "rerun"])).map("".join)
)
def test_any_unfinished_line_gets_only_candidates_that_extend_its_last_word(line):
    *before, word, _ = _split(line)
    assert all(text.startswith(word) for text in candidates(before, word))


def test_a_tab_imports_no_slow_library(cli):
    environment = {"PYTHONPROFILEIMPORTTIME": "1", "COMP_LINE": "opencl-runner params.TILE=1"}
    text = cli("-sc", "query=bash", env=environment).text
    assert "\nparams.TILE=16\n" in text
    assert re.findall(r"\| +(rich|numpy|hydra|omegaconf|pydantic)$", text, re.MULTILINE) == []


def test_bash_completes_both_programs_and_keeps_pythons_other_completion(project):
    script = project / "bin/opencl-runner"
    script.parent.mkdir()
    script.write_text(f"#!{sys.executable}\nfrom runner.cli.main import main\nmain()\n")
    script.chmod(0o755)
    path = os.pathsep.join([str(script.parent), str(Path(sys.executable).parent), os.defpath])
    completed = {
        "opencl-runner pl\tkernel=saxpy,matm\t,": "opencl-runner plan kernel=saxpy,matmul,",
        "python -m runner report results/\t": r"python -m runner report results/my\ sweep ",
        "opencl-runner 'dims.k\t": "opencl-runner 'dims.k='",
        "python other.py ear\t": "python other.py earlier ",
    }
    # Ctrl-T prints the line as it stands, and Ctrl-U then clears it.
    typed = [
        r"""bind -x '"\C-t": printf "<%s>\n" "$READLINE_LINE"'""" "\n",
        "mine() { COMPREPLY=(earlier); }; complete -F mine python\n",
        'eval "$(opencl-runner -sc install=bash)"; _opencl_runner_install\n',
        *(f"{keys}\024\025" for keys in completed),
        'eval "$(opencl-runner -sc uninstall=bash)"; echo "<$(complete -p)>"; exit\n',
    ]
    ours, theirs = pty.openpty()
    tty.setraw(theirs)  # Otherwise the terminal itself would act on Ctrl-U.
    environment = os.environ | {"PATH": path, "TERM": "dumb", "HISTFILE": "", "INPUTRC": os.devnull}
    streams = {"stdin": theirs, "stdout": subprocess.PIPE, "stderr": theirs}
    with subprocess.Popen(["bash", "--norc", "-i"], env=environment, text=True, **streams) as bash:
        try:
            os.write(ours, "".join(typed).encode())
            printed = bash.communicate(timeout=60)[0]
        finally:
            bash.kill()
            os.close(ours)
            os.close(theirs)
    assert re.findall("<(.*)>", printed) == [*completed.values(), "complete -F mine python"]
