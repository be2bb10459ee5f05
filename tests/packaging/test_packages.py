"""The wheel, the sdist and a git address, used from outside the checkout.

`make test` builds the wheel and runs it on this environment's dependencies. `make test-packages`
installs each kind, with pip and nothing else, in an environment of its own.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from kit import ROOT, write_kernel

import runner

BUNDLED = ("conf", "docs", "experiments", "kernels")


def call(*command, cwd, **variables):
    """Without the PYTHONPATH that leads the other tests to the checkout."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=environment | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The wheel is built from the sdist, so it lacks whatever that lacks."""
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, cwd=ROOT)
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}


def files_in(folder):
    found = (path.relative_to(ROOT) for path in (ROOT / folder).rglob("*") if path.is_file())
    return {str(path) for path in found if not re.search(r"__pycache__|/\.", str(path))}


def test_the_wheel_is_one_package_that_runs_without_the_checkout(built, cli, tmp_path):
    site = tmp_path / "site"
    with zipfile.ZipFile(built["wheel"]) as wheel:
        wheel.extractall(site)
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    bundled = {f"runner/_bundled/{name}" for folder in BUNDLED for name in files_in(folder)}
    assert names == files_in("runner") | bundled

    (installed,) = metadata.distributions(path=[str(site)])
    (script,) = installed.entry_points.select(group="console_scripts", name="opencl-runner")
    launcher = f"import sys, {script.module}; sys.exit({script.module}.{script.attr}())"
    command, there = [sys.executable, "-c", launcher], {"cwd": tmp_path, "PYTHONPATH": str(site)}
    assert f"The manual is in {site}/runner/_bundled/docs" in call(*command, "--help", **there)
    small = ["experiment=timer_scopes", "size=64", "timing=kernel,system", "host_memory=pinned"]
    assert "Answer" in call(*command, *cli.quick(), *small, **there)
    assert runner.load(tmp_path / "sweep").verified.all()


@pytest.fixture(params=["wheel", "sdist", "git"])
def environment(request, built, tmp_path):
    """`git` installs the last commit. Nothing is pinned, as for a user."""
    git = ROOT.as_uri().replace("file://", "git+file://localhost")  # pip 23.2 wants a host.
    address = built[request.param].as_uri() if request.param in built else git
    folder = tmp_path / "environment"
    call(os.environ.get("PYTHON", sys.executable), "-m", "venv", folder, cwd=tmp_path)
    call(folder / "bin/pip", "install", f"opencl-runner[cpu] @ {address}", cwd=tmp_path)
    yield folder
    shutil.rmtree(folder)  # It takes 2 GB.


@pytest.mark.packages
def test_a_new_environment_runs_sweeps(environment, tmp_path):
    (site,) = environment.glob("lib/python3*/site-packages")
    assert [name for name in BUNDLED if (site / name).exists()] == []
    write_kernel(tmp_path / "mine")
    sweeps = {
        "headline": ["kernel=matmul", "size=range(128,8193)", "budget=10s"],
        "experiment": ["experiment=quickstart"],
        "own": ["kernel=mine/twice.yaml"],
    }
    commands = [environment / "bin/python", "-m", "runner"], [environment / "bin/opencl-runner"]
    (tmp_path / "no-drivers").mkdir()  # The extra alone must bring a device.
    for command in commands:
        for name, overrides in sweeps.items():
            out = tmp_path / f"{name}-{Path(command[0]).name}"
            hidden = {"OCL_ICD_VENDORS": str(tmp_path / "no-drivers"), "OCL_ICD_FILENAMES": ""}
            text = call(*command, *overrides, f"out={out}", cwd=tmp_path, **hidden)
            results = runner.load(out)
            assert (set(results.status), results.verified.all()) == ({"ok"}, True), text
            assert re.search(rf"MLflow +{len(results)} runs? in experiment", text), text
            assert (out / "report.html").is_file()
            python = json.loads((out / "sweep.json").read_text())["provenance"]["python"]
            print(f"Python {python}, {out.name}: {len(results)} verified")
