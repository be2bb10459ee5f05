"""Every user file that a kernel compiles or imports is hashed, and manifests share no modules."""

import shutil
import struct
from pathlib import Path

import pytest
from kit import GPU, load_manifest, point, write_kernel

from runner.errors import UserError
from runner.manifest.code import scripts
from runner.manifest.manifest import parse_manifest
from runner.plan import stored
from runner.plan.request import Request

BODY = '#include "factor.h"\nif (i < n) y[i] = FACTOR * x[i];'


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def planned(path, *overrides):
    return Request([f"kernel={path}", *overrides]).plan(lambda _: [GPU])


def hashed(path, *overrides):
    return set(stored.fingerprints(planned(path, *overrides).manifests["twice"])) - {"twice.cl"}


def measure(lab, manifest):
    return lab.point_runner(manifest).measure(point(manifest, 64), 0).result


def test_a_sweep_keeps_what_it_found_in_the_current_folder(lab, monkeypatch):
    project, elsewhere = lab.folder / "project", lab.folder / "elsewhere"
    write(project, {"factor.h": "#define FACTOR 2", "lift.py": "BY = 2"})
    write(elsewhere, {"factor.h": "#define FACTOR 5", "lift.py": "BY = 7"})
    write(project, {"k/ref.py": "import lift\ndef ref(x): return {'y': lift.BY * x}"})
    path = write_kernel(project / "k", "\n" + BODY, reference="ref.py:ref")
    monkeypatch.chdir(project)
    assert hashed(path) == {"../factor.h", "../lift.py", "ref.py"}
    kept = stored.read_stored(stored.store(planned(path))).manifests["twice"]

    monkeypatch.chdir(elsewhere)
    monkeypatch.syspath_prepend(elsewhere)
    resumed = parse_manifest(kept.data, path)
    assert stored.fingerprints(resumed) == kept.fingerprints
    assert measure(lab, resumed).verified
    write(project, {"factor.h": "#define FACTOR 3"})
    assert resumed.variant(None, "cpu").sources.changed() == ["../factor.h"]


def test_a_header_beside_the_source_wins_over_the_current_folder(lab, monkeypatch):
    write(lab.folder, {"factor.h": "#define FACTOR 5", "k/factor.h": "#define FACTOR 2"})
    path = write_kernel(lab.folder / "k", "\n" + BODY)
    monkeypatch.chdir(lab.folder)
    assert hashed(path) == {"factor.h"}
    assert measure(lab, planned(path).manifests["twice"]).verified


def test_a_header_that_a_param_names_is_hashed(tmp_path):
    write(tmp_path, {"a.impl": "", "b.impl": "", "unrelated.impl": ""})
    path = write_kernel(tmp_path, "\n#include PART\n", params={"PART": ['"a.impl"']})
    assert hashed(path, "params.PART='\"b.impl\"'") == {"a.impl", "b.impl"}


PACKAGE = {"pack/__init__.py": "from . import one", "pack/one.py": "from .deep.two import X"}


@pytest.mark.parametrize(
    ("script", "files"),
    [
        ("import pack", PACKAGE | {"pack/deep/two.py": "X = 1"}),
        ("from space import one", {"space/one.py": ""}),
        ("import importlib\nimportlib.import_module('late')", {"late.py": ""}),
        (
            "import sys, pathlib\n"
            "sys.path.insert(0, str(pathlib.Path(__file__).parents[1] / 'lib'))\nimport shared",
            {"../lib/shared.py": ""},
        ),
    ],
)
def test_packages_and_indirect_imports_are_hashed(tmp_path, script, files):
    write(tmp_path / "k", files | {"ref.py": f"import numpy, runner\n{script}", "unused.py": ""})
    assert hashed(write_kernel(tmp_path / "k", reference="ref.py:ref")) == {"ref.py", *files}


def test_a_package_that_pip_installed_on_the_python_path_is_not_hashed(tmp_path, monkeypatch):
    record = "library/__init__.py,,\nsingle.py,,\nlibrary-1.dist-info/RECORD,,"
    site = {"library/__init__.py": "", "single.py": "", "library-1.dist-info/RECORD": record}
    write(tmp_path / "site", site | {"mine.py": ""})
    write(tmp_path / "k", {"ref.py": "import library, single, mine"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    names = hashed(write_kernel(tmp_path / "k", reference="ref.py:ref"))
    assert {Path(name).name for name in names} == {"ref.py", "mine.py"}


def test_a_manifest_from_the_first_release_keeps_the_same_list_of_files(tmp_path):
    write(tmp_path, PACKAGE | {"ref.py": "import pack, plain", "plain.py": ""})
    manifest = load_manifest(write_kernel(tmp_path, reference="ref.py:ref"))
    assert list(stored.fingerprints(manifest)) == ["twice.cl", "ref.py", "plain.py"]


@pytest.mark.parametrize("marker", ["kit2/__init__.py", "kit2/notes.txt"])
def test_modules_with_the_same_name_are_kept_apart_between_manifests(tmp_path, monkeypatch, marker):
    script = "import tools\ndef get():\n    from kit2 import late\n    return tools.N, late.N"
    for number, name in enumerate((".", "a", "b")):
        modules = {"tools.py": f"N = {number}", "kit2/late.py": f"N = {number}"}
        write(tmp_path / name, modules | {marker: "", "ref.py": script})
    write(tmp_path, {"bare/ref.py": script})
    monkeypatch.syspath_prepend(tmp_path)
    calls = [scripts.bind("ref.py:get", tmp_path / name, {}) for name in ("bare", "a", "b")]
    assert [call() for call in calls * 2] == [(0, 0), (1, 1), (2, 2)] * 2
    shutil.rmtree(tmp_path / "a")  # The modules of `a` are cached, so their files are not needed.
    assert calls[1]() == (1, 1)


def test_a_folder_that_one_script_adds_to_sys_path_is_hidden_from_others(tmp_path):
    adding = "import sys\nsys.path.insert(0, __file__[:-6] + 'lib')\n"
    script = "def get():\n    import gains\n    return gains.N"
    write(tmp_path, {"a/ref.py": adding + script, "a/lib/gains.py": "N = 1", "a/gains.py": ""})
    write(tmp_path, {"b/ref.py": script, "b/gains.py": "N = 2"})
    calls = [scripts.bind("ref.py:get", tmp_path / name, {}) for name in "ab"]
    assert [call() for call in calls * 2] == [1, 2, 1, 2]


def test_an_error_in_a_helper_names_its_line(tmp_path):
    write(tmp_path, {"ref.py": "from sums import ref", "sums.py": "def ref():\n    return 1 / 0"})
    with pytest.raises(ZeroDivisionError) as caught:
        scripts.call("ref.py:ref", tmp_path, {})
    assert "(sums.py, line 2)" in str(scripts.explain("It", caught.value))


@pytest.mark.parametrize(
    "content",
    [
        struct.pack("<5I", 0x07230203, 0x10000, 0, 9, 0),
        struct.pack(">5I", 0x07230203, 0x10000, 0, 9, 0),
        b"; SPIR-V\n; Version: 1.0\n  OpCapability Addresses\n",
    ],
)
def test_spirv_is_refused_with_a_message_that_names_it(tmp_path, content):
    (tmp_path / "kernel.bin").write_bytes(content)
    with pytest.raises(UserError, match=r"kernel\.bin is SPIR-V"):
        load_manifest(write_kernel(tmp_path, source="kernel.bin"))
