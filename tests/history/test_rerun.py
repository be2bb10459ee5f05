"""Test that `rerun` plans the same points from the same files, whatever became of the originals."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml
from kit import GPU, ROOT, write_kernel

from runner.errors import UserError
from runner.history.rerun import prepare_rerun, saved_request
from runner.plan.request import Request
from runner.results.folder import SweepFolder
from runner.sweep import folder as new_folder


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A kernel in k/ with a header, a Python reference and a data file, each in another folder."""
    monkeypatch.chdir(tmp_path)
    for name in ("k", "inc", "unused", "lib", "data"):
        Path("src", name).mkdir(parents=True)
    Path("src/inc/two.h").write_text("#define TWO 2\n")
    Path("src/lib/host.py").write_text(
        "from factor import TWO\ndef twice(x): return {'y': TWO * x}\n"
    )
    Path("src/lib/factor.py").write_text("TWO = 2\n")
    np.save("src/data/x.npy", np.arange(64, dtype=np.float32))
    Path("src/lib/empty.h").write_text("// This header is included through a link.\n")
    Path("src/k/common").symlink_to("../lib")
    Path("src/k/linked").symlink_to("../data")
    manifest = write_kernel(
        tmp_path / "src/k",
        "if (i < n) y[i] = TWO * x[i];",
        args={"x": {"init": "linked/x.npy"}},
        include_dirs=[str(tmp_path / "src/inc"), "../unused"],
        options=["-I ../unused", f"-w -I{tmp_path}/src/inc"],
        reference=f"{tmp_path}/src/lib/host.py:twice",
    )
    source = manifest.with_suffix(".cl")
    source.write_text('#include "two.h"\n#include "common/empty.h"\n' + source.read_text())
    return tmp_path


def save(request):
    """Write a sweep's folder without measuring. Return it with the plan."""
    plan = request.plan(lambda _: [GPU])
    return new_folder.create_folder(plan, request.config, "", {"auto": GPU}), plan


def again(folder, *words, notify=pytest.fail):
    return save(saved_request(folder, words, None, notify))


def content(plan):
    """Return each point's id with the hash of the files that it would run."""
    points = (point for device in plan.devices for point in plan.points(device))
    return {
        point.id: plan.manifests[point.manifest_key].variant(point.variant, "gpu").sources.digest
        for point in points
    }


def test_a_rerun_and_its_rerun_need_nothing_but_the_folder(project):
    grids = [
        {"kernel": "k/twice.yaml", "size": 64, "local_size": [4, 8]},
        {"kernel": "saxpy", "size": [32, 48], "timing": ["kernel", "wall"]},
    ]
    Path("src/both.yaml").write_text(yaml.safe_dump({"grids": grids, "label": "007"}))
    first, plan = save(Request(["experiment=src/both.yaml", "tracking=none"]))
    Path("src/inc/two.h").write_text("#define TWO 3\n")
    Path("src/lib/factor.py").write_text("TWO = 3\n")
    second, second_plan = again(first)
    shutil.rmtree("src")
    shutil.rmtree(first.path)
    third, third_plan = again(second)
    assert len(content(plan)) == 6
    assert content(plan) == content(second_plan) == content(third_plan)
    assert (third.describe().name, third.describe().label) == ("both", "007")
    one = again(third, "kernel=twice", "size=64", "local_size=4", "timing=kernel")[1]
    assert len(content(one)) == 1
    assert content(one).items() <= content(plan).items()


def test_a_swept_source_file_is_taken_from_the_copies(project):
    Path("src/lib/twice.cl").write_text(Path("src/k/twice.cl").read_text() + "// Another.\n")
    sources = f"kernel.source=twice.cl,{project}/src/lib/twice.cl"
    first, plan = save(Request(["kernel=src/k/twice.yaml", "size=64", sources, "tracking=none"]))
    shutil.rmtree("src")
    second, second_plan = again(first)
    assert len(set(content(plan).values())) == 2
    assert content(plan) == content(second_plan) == content(again(second)[1])


def test_a_file_too_large_to_copy_must_be_unchanged(project, monkeypatch):
    monkeypatch.setattr(new_folder, "MAX_COPIED_BYTES", 1000)
    np.save("src/data/x.npy", np.arange(512, dtype=np.float32))
    first, plan = save(Request(["kernel=src/k/twice.yaml", "size=512", "tracking=none"]))
    assert not list(first.path.rglob("*.npy"))
    second, second_plan = again(first)
    assert content(plan) == content(second_plan) == content(again(second)[1])
    np.save("src/data/x.npy", np.ones(512, dtype=np.float32))
    with pytest.raises(UserError, match=r"no copy of linked/x\.npy, and .* has changed since"):
        again(first)
    notes = []
    again(first, "kernel.args.x.init=linked/x.npy", notify=notes.append)
    assert ["is not one of the sweep's saved files" in note for note in notes] == [True]


def test_a_folder_of_data_files_keeps_its_points_though_one_is_not_copied(project, monkeypatch):
    monkeypatch.setattr(new_folder, "MAX_COPIED_BYTES", 1000)
    monkeypatch.chdir("src/k")
    np.save("linked/large.npy", np.ones(512, dtype=np.float32))
    words = ["kernel=twice.yaml", "kernel.args.x.init=linked/*.npy", "tracking=none"]
    first, plan = save(Request(words))
    np.save("linked/x.npy", np.ones(64, dtype=np.float32))
    np.save("linked/added.npy", np.ones(8, dtype=np.float32))
    second, second_plan = again(first)
    assert len(content(plan)) == 2
    assert content(plan) == content(second_plan) == content(again(second)[1])


def test_an_edited_copy_is_refused(project):
    first, _ = save(Request(["kernel=src/k/twice.yaml", "size=64", "tracking=none"]))
    next(first.path.rglob("two.h")).write_text("#define TWO 3\n")
    with pytest.raises(UserError, match=r"two\.h has been edited"):
        again(first)


def test_a_rerun_has_the_commit_of_its_sources(project):
    def commit():
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        for words in (["init"], ["add", "src"], [*identity, "commit", "-m", "Edit"]):
            subprocess.run(["git", *words], check=True, capture_output=True)

    commit()
    first, _ = save(Request(["kernel=src/k/twice.yaml", "size=64", "tracking=none"]))
    Path("src/k/new.cl").write_text(Path("src/k/twice.cl").read_text() + "// Edited.\n")
    commit()
    began = first.describe()
    third = again(again(first)[0])[0].describe().provenance
    assert (third["git_commit"], third["rerun_of"]) == (began.provenance["git_commit"], began.id)
    mixed, _ = again(first, "kernel.source=new.cl", notify=lambda _: None)
    assert not {"git_commit", "rerun_of"} & mixed.describe().provenance.keys()


def test_a_tune_is_searched_again_unless_one_candidate_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_kernel(tmp_path, "if (i < n && TILE) y[i] = 2 * x[i];", params={"TILE": [2, 4]})
    first, plan = save(Request(["kernel=twice.yaml", "size=64", "tracking=none"], search=True))
    second_plan = again(first)[1]
    assert (second_plan.searched, content(second_plan)) == (True, content(plan))
    assert prepare_rerun(first, ["params.TILE=4"], None, print).is_search
    assert not prepare_rerun(first, ["params.TILE=4", "local_size=8"], None, print).is_search


def test_a_released_folder_keeps_its_launcher_and_its_own_built_in_kernel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old = SweepFolder(Path(shutil.copytree(ROOT / "tests/fixtures/format-1-matmul", "old")))
    _, plan = again(old, "tracking=none")
    assert plan.settings.launcher
    measured = {result.point_id for result in old.reader()}
    assert measured
    assert measured <= content(plan).keys()
    assert plan.manifests["matmul"].path.is_relative_to(tmp_path)


def test_the_verb_measures_the_saved_kernel_and_compares_it_with_the_edited_one(cli, project):
    quick = [word for word in cli.quick() if not word.startswith("out=")]
    first, _ = save(Request(["kernel=src/k/twice.yaml", "size=64", *quick]))
    Path("src/inc/two.h").write_text("#define TWO 3\n")
    edited = cli("kernel=src/k/twice.yaml", "size=64", *quick)
    shutil.rmtree("src")
    done = cli("rerun", first.path)
    assert (edited.status, done.status) == (1, 0), done.text
    last = done.text.splitlines()[-1]
    assert last.endswith(": fixed (wrong_output before); source changed (two.h).")
