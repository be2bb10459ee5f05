"""Follow the tutorial as a reader would: save its files and run its commands, in order."""

import re
import shlex

import pytest
from kit import ROOT, require

import runner

# The test adds these overrides to each command that measures, so that it finishes sooner.
FEWER_SAMPLES = ["timing.time_cap=5ms", "warmup=0", "cache=warm"]


@pytest.mark.slow
@pytest.mark.usefixtures("store")
def test_the_tutorial_ends_with_a_verified_curve(cli, tmp_path):
    require("oclgrind")
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    outputs = []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "text":  # The block shows a command's output.
            continue
        if language != "sh":
            (tmp_path / {"c": "smooth.cl", "yaml": "smooth.yaml"}[language]).write_text(block)
            continue
        for line in block.splitlines():
            python, flag, package, *arguments = shlex.split(line)
            assert (python, flag, package) == ("python", "-m", "runner")
            if arguments[0] not in ("init", "check"):
                arguments += FEWER_SAMPLES
            done = cli(*arguments)
            assert done.status == 0, done.text
            outputs.append(done.text)
    assert ["unverified" in text for text in outputs] == [False, True, False, False, False]
    curve = runner.load(tmp_path / "curve")
    assert (len(curve), curve.verified.all()) == (14, True)
    assert (tmp_path / "curve/report.html").is_file()
