"""Test the commands and the links in the README and in docs/.

Each printed command is either tested here, or listed in NOT_RUN with the reason why it is not.
"""

import json
import re
import shutil
from dataclasses import replace

import pytest
from kit import GPU, ROOT, require, write_kernel
from manual import PAGES, commands, runner_arguments, tokens

from runner.cli.main import _dispatch
from runner.cli.usage import VERBS
from runner.errors import UserError
from runner.plan.request import Request

INSTALLS = "installs into the machine or the environment"
# Maps each command that these tests do not run to the reason.
NOT_RUN = {
    "make run": "installs the project; the quick start test below runs its sweep",
    "make test": "runs this test suite",
    "make lint": ".ci/run runs it",
    "make test-gpu": "needs a GPU",
    "make test-packages": "downloads every dependency three times",
    "make test-lowest": "downloads every dependency again",
    "make test-slurm": "needs root, to start Slurm",
    "source .venv/bin/activate": "changes only the shell",
    "python -m runner": "is only the name of the program",
    "python -m runner devices": "test_cli.py runs it",
    "python -m runner resume results/NAME hydra.launcher.timeout_min=120 tasks=4": (
        "needs a sweep that began on a cluster; test_launchers.py resumes those"
    ),
    "python -m build": "test_packages.py runs it",
    "pip install .": INSTALLS,
    "pip install '.[cpu]'": INSTALLS,
    "pip install '.[cuda]'": INSTALLS,
    "pip install '.[slurm]'": INSTALLS,
    "pip install 'dist/FILE[cpu]'": "`make test-packages` installs both files",
    "pip install 'opencl-runner[cpu] @ git+URL'": "`make test-packages` runs it",
    "pip install opencl-runner": "is printed as an example of what does not work",
    "pip install --user": "is printed as an example of what does not work",
    "pip install 'psycopg[binary]'": INSTALLS,
    "apt install oclgrind": ".ci/run installs it",
    "apt install pocl-opencl-icd": ".ci/run installs it",
    "apt install intel-opencl-icd": "is for an Intel GPU",
    "export OCL_ICD_FILENAMES=libnvidia-opencl.so.1": "needs NVIDIA's driver",
    "export MLFLOW_TRACKING_URI=http://127.0.0.1:5000": "test_tracking.py sets it, to a free port",
    "mlflow server --host 127.0.0.1 --port 5000 --backend-store-uri "
    "postgresql://bench@127.0.0.1/mlflow --artifacts-destination artifacts": (
        "needs PostgreSQL; test_tracking.py starts the server on SQLite"
    ),
    "ssh -L 5000:127.0.0.1:5000 HOST": "needs a second machine",
}

PRINTED = {command for page in PAGES for command in commands(page)}
NOT_RUN |= {
    command: "is a benchmark, which measures for minutes"
    for command in PRINTED
    if command.startswith(("make bench", "python benchmarks/"))
}
NOT_RUN |= {
    command: "uses one of Hydra's flags or a saved config, which tests/cli and tests/config run"
    for command in PRINTED
    if re.search(r" -sc |-help\b| --config-|config\.yaml", command)
}
NOT_RUN |= {
    command: "would measure the quick start again; test_rerun.py runs this verb"
    for command in PRINTED
    if command.startswith("python -m runner rerun ")
}
# test_tutorial.py runs these commands, because they need the files that the tutorial creates.
TUTORIAL = {command for command in commands(ROOT / "docs/tutorial.md") if "smooth." in command}
# Maps each `python -m runner` command that is tested here to its arguments.
ARGUMENTS = {
    command: words
    for command in sorted(PRINTED - TUTORIAL - set(NOT_RUN))
    if (words := runner_arguments(command))
}
SWEEP_COMMANDS = [
    command for command, words in ARGUMENTS.items() if words[0] == "tune" or words[0] not in VERBS
]
UI_COMMANDS = [command for command, words in ARGUMENTS.items() if words[0] == "ui"]
# The names that the manual uses for sweep folders, besides results/NAME.
FOLDERS = ("DIR", "results/old", "results/new", "results/BEFORE", "results/AFTER")


def test_not_run_lists_exactly_the_printed_commands_that_no_test_covers():
    assert PRINTED - TUTORIAL - set(ARGUMENTS) == set(NOT_RUN)


def test_the_make_targets_and_scripts_that_are_not_run_exist():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for program, name, *_ in map(str.split, NOT_RUN):
        assert program != "make" or name in targets
        assert not name.endswith(".py") or (ROOT / name).is_file()
    benchmarks = re.findall(r'"(\w+)": ', (ROOT / "benchmarks/targets.py").read_text())
    for names in re.findall(r"make bench ONLY=['\"]?([a-z][a-z ]*)", "\n".join(NOT_RUN)):
        assert set(names.split()) <= set(benchmarks)


@pytest.mark.parametrize("command", SWEEP_COMMANDS)
def test_each_printed_sweep_can_be_planned_for_a_cpu_and_a_gpu(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_kernel(tmp_path, name="my_kernel", params={"TILE": [8, 16]})
    write_kernel(tmp_path, name="saxpy")
    words = ARGUMENTS[command]
    is_tune = words[0] == "tune"
    overrides = [
        word for word in words if word != "tune" and not word.startswith(("trials=", "objective="))
    ]
    request = Request(overrides, search=is_tune)
    for kind in ("cpu", "gpu"):
        assert request.plan(lambda _, kind=kind: [replace(GPU, kind=kind)]).n_points > 0


@pytest.mark.parametrize("command", UI_COMMANDS)
def test_each_printed_ui_command_looks_for_its_store(command, tmp_path, monkeypatch):
    """This test starts no server, because the printed port may be in use on this machine.

    test_browsing_mlflow.py starts the server, on a free port.
    """
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=f"There is no MLflow store at {tmp_path}"):
        _dispatch(ARGUMENTS[command])


@pytest.mark.slow
@pytest.mark.usefixtures("store")
def test_the_quick_start_matches_the_readme_and_the_printed_verbs_run(cli, tmp_path, monkeypatch):
    require("oclgrind")
    (words,) = re.findall(r"^run:.*\n.* -m runner (.*)", (ROOT / "Makefile").read_text(), re.M)
    done = cli.sweep(*words.split(), "params.TILE=16,8", "iterations=6", out="results/NAME")
    assert done.status == 0, done.text
    shown = next(t.content for t in tokens(PAGES[0]) if t.type == "fence" and not t.info)
    header, *rows = map(str.split, shown.splitlines())
    assert any(set(header) <= set(line.split()) for line in done.text.splitlines()), done.text
    measured = set(zip(done.results.variant, map(str, done.results["size"]), strict=True))
    assert {(variant, size) for variant, size, *_ in rows} <= measured

    for name in FOLDERS:  # With an id of its own, a copy counts as another sweep.
        description = shutil.copytree(done.folder, tmp_path / name) / "sweep.json"
        description.write_text(json.dumps(json.loads(description.read_text()) | {"id": name}))
    shutil.copy(write_kernel(tmp_path, name="my_kernel").with_suffix(".cl"), tmp_path / "FILE.cl")
    monkeypatch.chdir(tmp_path)
    for command, words in ARGUMENTS.items():
        if command in SWEEP_COMMANDS or command in UI_COMMANDS:
            continue
        # `compare --by` exits with 1 if one variant is slower than another, which is no error here.
        allowed_statuses = (0, 1) if "--by" in command else (0,)
        assert _dispatch(words) in allowed_statuses, command


def test_every_local_link_has_a_target_and_the_readme_lists_every_page():
    def links(page):
        return [token.attrGet("href") or token.attrGet("src") or "" for token in tokens(page)]

    for page in PAGES:
        for link in filter(lambda link: link and "://" not in link, links(page)):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {link}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, f"{page.name}: {link}"
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links(PAGES[0]))
