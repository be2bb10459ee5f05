"""Programs, sweep folders and MLflow stores of release 0.1.0 (commit e4d8d5f) keep working.

That release wrote both fixtures: the list of its public names, and a project with an unfinished
sweep and the MLflow store that it logged to. The tests use only the public interface.
"""

import json
import re
import shutil
import sqlite3
from contextlib import closing

import pytest
from kit import ROOT, write_kernel

import runner

FIXTURES = ROOT / "tests" / "fixtures"
RELEASED = json.loads((FIXTURES / "public-names-0.1.0.json").read_text())
# A value for each of the release's config keys, but for `tasks` and `experiment`.
SETTINGS = {
    "kernel": "twice.yaml",
    "variant": "default",
    "size": "64",
    "local_size": "8",
    "dtype": "float",
    "timing": "kernel",
    "iterations": "6",
    "warmup": "auto",
    "cache": "warm",
    "host_memory": "pageable",
    "device": "cpu",
    "rounds": "1",
    "baseline": "numpy",
    "seed": "3",
    "timeout": "30s",
    "budget": "5m",
    "out": "results/new",
    "tracking": "mlflow",
    "timing.precision": "0.02",
    "timing.time_cap": "0.1s",
    "tracking.uri": "sqlite:///mlflow.db",
    "tracking.experiment": "twice",
}


@pytest.fixture
def project(tmp_path):
    """The released project, which was made in /project and has now moved to the test's folder."""
    shutil.copytree(FIXTURES / "format-1-project", tmp_path, dirs_exist_ok=True)
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as store:
        store.executescript((tmp_path / "mlflow.sql").read_text())
    return tmp_path


def runs_by_kind(project):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{project / 'mlflow.db'}")
    runs = {"point": [], "series": [], "sweep": []}
    experiments = (client.get_experiment_by_name(name) for name in ("twice", "twice series"))
    for run in client.search_runs([experiment.experiment_id for experiment in experiments]):
        runs[run.data.tags["kind"]].append(run)
    return runs


def test_its_folder_and_its_store_open_resume_and_sync(cli, project):
    before = runner.load(project / "results/old")
    (old_run,) = runs_by_kind(project)["point"]
    assert (list(before["size"]), list(before.verified)) == ([64], [True])
    assert old_run.data.metrics["time_s"] == before.time_s[0]

    resumed = cli("resume", "results/old", "budget=none", "hydra/launcher=basic", out="results/old")
    assert resumed.status == 0, resumed.text
    after = resumed.results.set_index("size")
    assert (sorted(after.index), after.verified.all()) == ([64, 128, 256], True)
    assert after.samples_s[64] == before.samples_s[0]

    assert cli("sync", "results/old").status == 0
    runs = runs_by_kind(project)
    assert sorted(int(run.data.params["size"]) for run in runs["point"]) == [64, 128, 256]
    assert old_run.info.run_id in {run.info.run_id for run in runs["point"]}
    assert len(runs["sweep"]) == 1


def test_its_config_keys_still_give_its_columns_and_its_names_in_mlflow(cli, project):
    assert {*SETTINGS, "tasks", "experiment"} == set(RELEASED["keys"])
    assert cli("plan", "experiment=quickstart", "hydra/launcher=joblib", "tasks=2").status == 0
    done = cli(*(f"{key}={value}" for key, value in SETTINGS.items()), out="results/new")
    assert done.status == 0, done.text

    types = {name: str(dtype) for name, dtype in done.results.dtypes.items()}
    assert {name: types.get(name) for name in RELEASED["columns"]} == RELEASED["columns"]
    sweep_id = json.loads((done.folder / "sweep.json").read_text())["id"]
    for kind, runs in runs_by_kind(project).items():
        (run,) = (run for run in runs if run.data.tags["sweep"] == sweep_id)
        for part, names in RELEASED["mlflow"][kind].items():
            assert set(names) <= set(getattr(run.data, part)), (kind, part)


def test_its_exports_and_exit_statuses(cli, project, monkeypatch):
    assert set(RELEASED["exports"]) <= set(runner.__all__)
    monkeypatch.chdir(project)
    results = runner.run("kernel=twice.yaml", size=64, device="cpu", tracking="none")
    assert results.equals(runner.load(results.attrs["folder"]))
    with pytest.raises(runner.UserError):
        runner.load(project / "results/old/sources")
    assert cli.sweep("kernel=twice.yaml", "size=64", "params.FACTOR=3").status == 1
    assert cli("kernel=missing.yaml").status == 2


def test_its_verbs_and_flags(cli):
    usage = cli("--help").text
    for verb, flags in RELEASED["verbs"].items():
        assert re.search(rf"runner {verb}\b", usage), verb
        if flags:
            refusal = cli(verb, *(f"--{flag}=?" for flag in flags), "no-such-folder").text
            assert not re.search("does not apply|unrecognized|Unknown verb", refusal), refusal


def test_its_manifest_fields():
    schema = json.loads((ROOT / "conf" / "manifest.schema.json").read_text())
    for section, fields in RELEASED["manifest"].items():
        today = schema if section == "top" else schema["$defs"][section]
        assert set(fields) <= set(today["properties"]), section


def test_its_statuses_and_findings_are_still_documented():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    codes = [*RELEASED["statuses"], *RELEASED["findings"]]
    assert [code for code in codes if f"`{code}`" not in manual] == []


def test_what_it_passed_to_users_functions(cli, tmp_path):
    (tmp_path / "host.py").write_text(
        """
import numpy as np

def shared(given):
    assert (given["n"], given["TILE"], given["local_x"], given["itemsize"]) == (64, 4, 8, 4)
    assert {"compute_units", "vector_bytes", "local_bytes", "compute_capability"} <= set(given)
    assert given["dtype"] == np.float32 and isinstance(given["seed"], int)

def make(shape, rng, **given):
    shared(given)
    return rng.random(shape)

def expect(x, **given):
    shared(given)
    assert x.dtype == np.float32 and x.flags.writeable
    return {"z": x}

def judge(x, y, y_in, tolerance, n, TILE, seed, dtype):
    assert x.dtype == y.dtype == np.float32 and tolerance == 1e-4
    return bool((y == y_in + x).all())
"""
    )
    args = {
        "x": {"init": "host.py:make"},
        "y": {"role": "inout"},
        "z": {"type": "float", "shape": ["n"], "role": "out"},
    }
    write_kernel(
        tmp_path,
        "if (i < n && TILE) y[i] += z[i] = x[i];",
        args=args,
        extra=", global float *z",
        params={"TILE": 4},
        reference="host.py:expect",
        check="host.py:judge",
    )
    done = cli.sweep("kernel=twice.yaml", "size=64")
    assert (done.status, list(done.results.verified)) == (0, [True]), done.text
