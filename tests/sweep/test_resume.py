"""Tests of `resume`: its warnings, and its use of the saved copy of a changed built-in kernel."""

import hashlib
import json
import shutil

import pytest
from kit import ROOT
from sweeps import write_sweep

from runner.errors import UserError
from runner.plan.stored import read_stored
from runner.results.folder import SweepFolder
from runner.sweep.resume import warn_of_idle_keys

SAVED_CHECK = "sources/matmul/kernels/matmul/check.py"


@pytest.fixture
def released(tmp_path):
    """A matmul sweep of release 0.1.0, with one of its three points measured.

    It began under a launcher, so it can be resumed on any model of CPU.
    """
    return shutil.copytree(ROOT / "tests/fixtures/format-1-matmul", tmp_path / "sweep")


def begin_with_another_check(folder):
    """Make the sweep's check differ from today's built-in one, in a way that shows when it runs."""
    check, description = folder / SAVED_CHECK, folder / "sweep.json"
    before = hashlib.sha256(check.read_bytes()).hexdigest()
    with check.open("a") as file:
        file.write(
            "\n\ndef freivalds(c):\n    return 'the saved check' if len(c) == 48 else None\n"
        )
    after = hashlib.sha256(check.read_bytes()).hexdigest()
    description.write_text(description.read_text().replace(before, after))


def restore(folder):
    notices = []
    plan = read_stored(SweepFolder(folder).describe().plan).restored(folder, notices.append)
    return plan, notices


def test_a_released_matmul_sweep_resumes_with_the_code_that_it_began_with(cli, released):
    done = cli("resume", "sweep", "budget=none", "hydra/launcher=basic")
    assert (done.status, sorted(done.results["size"])) == (0, [16, 32, 48]), done.text
    assert done.results.verified.all()
    assert {result.source_hash for result in SweepFolder(released).reader()} == {"01fe09b8c5195654"}


def test_a_launchers_task_runs_a_changed_built_in_from_the_saved_sources(cli, released):
    begin_with_another_check(released)
    done = cli("resume", "sweep", "budget=none")
    assert done.text.count("The built-in kernel matmul has changed") == 1, done.text
    results = done.results.set_index("size")
    assert results.status.to_dict() == {16: "ok", 32: "ok", 48: "wrong_output"}
    assert "the saved check" in results.reason[48]


def test_a_changed_built_in_manifest_is_read_from_the_saved_sources(released):
    manifest = released / "sources/matmul/conf/kernel/matmul.yaml"
    manifest.write_text(manifest.read_text().replace("size: 1024", "size: 7"))
    description = json.loads((released / "sweep.json").read_text())
    description["plan"]["manifests"]["matmul"]["declared"]["size"] = 7
    (released / "sweep.json").write_text(json.dumps(description))
    plan, notices = restore(released)
    assert (plan.manifests["matmul"].path, len(notices)) == (manifest, 1)


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda folder: (folder / SAVED_CHECK).write_text("# edited"), "check.py"),
        (lambda folder: (folder / SAVED_CHECK).unlink(), "check.py"),
        (lambda folder: next(folder.rglob("tiles.h")).unlink(), "tiles.h"),
        (lambda folder: shutil.rmtree(folder / "sources"), "has no matmul.yaml"),
    ],
)
def test_damaged_saved_sources_are_refused_by_name(released, damage, named):
    begin_with_another_check(released)
    damage(released)
    with pytest.raises(UserError, match=f"missing or damaged.*{named}"):
        restore(released)


def test_a_users_own_file_in_a_built_in_kernel_must_not_change(cli, tmp_path):
    own = shutil.copy(ROOT / "kernels/saxpy/saxpy.cl", tmp_path / "own.cl")
    assert cli.sweep("kernel=saxpy", f"kernel.source={own}", "size=64").status == 0
    assert restore(tmp_path / "sweep")[1] == []
    own.write_text(f"{own.read_text()}// edited\n")
    with pytest.raises(UserError, match=r"Changed since the sweep began: \S*own\.cl"):
        restore(tmp_path / "sweep")


def test_resume_warns_of_keys_that_have_no_effect(tmp_path):
    sweep = write_sweep(tmp_path, [], command="runner +hydra.job.env_set.NOT_SET=1").describe()
    settings = read_stored(sweep.plan).settings
    with pytest.warns(UserWarning, match=r"no effect|does not set") as caught:
        warn_of_idle_keys(sweep, settings, {"tracking.experiment": "other"})
    assert ["Export NOT_SET" in str(warning.message) for warning in caught] == [False, True]
