"""Tests of a manifest that is given to `runner.run` as a dict, with arrays and functions in it."""

import functools
import importlib
import threading
from pathlib import Path

import numpy as np
import pytest
from kit import DOUBLING, load_manifest, merged_args, point

import runner
from runner.api.manifests import write_manifest
from runner.plan.search_space import tunables
from runner.results.result import Status

CODE = """kernel void twice(int n, global float *x, global float *y) {
    const int i = get_global_id(0);
    if (i < n) y[i] = 2 * x[i];
}"""


def kernel(args=None, **fields):
    base = {key: value for key, value in DOUBLING.items() if key != "source"}
    return base | {"code": CODE, "args": merged_args(args)} | fields


def written(folder, fields):
    return load_manifest(folder / write_manifest(fields, folder))


def measure(lab, fields):
    manifest = written(lab.folder, fields)
    return lab.point_runner(manifest).measure(point(manifest, 64), 0).result


def scaled(x, n):
    return {"y": n * x}


class Scaler:
    """A callable object."""

    factor = 2

    def __call__(self, x):
        return self.factor * x


def closure(factor):
    return lambda x: factor * x


RAMP = np.linspace(1, 2, 64, dtype=np.float32)


@pytest.mark.parametrize(
    "fields",
    [
        {"reference": closure(2)},
        {"reference": functools.partial(scaled, n=2)},  # The dim n must not replace the bound n.
        {"reference": Scaler()},
        {"reference": {"y": lambda x, /, factor=2: factor * x}},
        {"reference": lambda *_, **named: {"y": named["n"] / 32 * named["x"]}},
        {"reference": None, "check": lambda y, x: np.array_equal(y, 2 * x)},
        {"reference": {"y": 2 * RAMP}, "args": {"x": {"init": RAMP, "type": np.float32}}},
        {"reference": 2 * RAMP, "args": {"x": {"init": lambda n: RAMP[:n]}}},
        {"reference": {"y": 2 * RAMP}, "args": {"x": {"init": list(RAMP)}}, "size": np.int64(64)},
    ],
)
def test_each_kind_of_function_and_data_verifies_a_right_kernel_and_no_wrong_one(lab, fields):
    right = measure(lab, kernel(**fields))
    assert right.status is Status.OK, right.reason
    wrong = measure(lab, kernel(**fields, name="thrice", code=CODE.replace("2 *", "3 *")))
    assert wrong.status is Status.WRONG_OUTPUT


def test_an_override_cannot_replace_the_dict_in_silence():
    with pytest.raises(runner.UserError, match="kernel is given twice"):
        runner.run("kernel=saxpy", kernel=kernel())


def test_an_error_names_the_function_and_its_line(lab):
    def helper(rng):
        return rng.normal(scale=-1)

    def noise(rng):
        return helper(rng)

    result = measure(lab, kernel({"x": {"init": noise}}))
    line = helper.__code__.co_firstlineno + 1
    where = f"The init noise raised ValueError in helper (test_api_kernels.py, line {line})"
    assert (result.status, result.reason[: len(where)]) == (Status.SCRIPT_FAILED, where)
    script = (lab.folder / "twice" / "init_noise.py").read_text()
    assert ("return helper(rng)" in script, "rng.normal(scale=-1)" in script) == (True, True)


def test_a_failed_assert_in_a_check_is_a_wrong_output(lab):
    def check(y):
        if y.max() < 100:
            raise AssertionError("too small")

    result = measure(lab, kernel(reference=None, check=check))
    assert (result.status, "too small" in result.reason) == (Status.WRONG_OUTPUT, True)


def test_a_function_of_another_python_version_is_not_loaded(lab):
    path = lab.folder / write_manifest(kernel(reference=closure(2)), lab.folder)
    script = path.with_name("reference.py")
    script.write_text(script.read_text().replace("'3.", "'2."))
    manifest = load_manifest(path)
    result = lab.point_runner(manifest).measure(point(manifest, 64), 0).result
    assert "was saved by Python 2." in result.reason


def test_the_same_dict_gives_the_same_sources_and_another_closure_does_not(tmp_path):
    manifests = [
        written(tmp_path / str(index), kernel({"x": {"init": RAMP}}, reference=closure(factor)))
        for index, factor in enumerate((2, 2, 3))
    ]
    first, second, third = (m.variants["default"].sources.digest for m in manifests)
    assert ({m.name for m in manifests}, first == second != third) == ({"twice"}, True)


@pytest.mark.parametrize("reference", [lambda x, K: K * x, lambda **named: named["K"]])
def test_tune_does_not_search_a_param_that_a_function_takes(tmp_path, reference):
    fields = kernel(params={"K": (1, 2), "TILE": range(2)}, reference=reference)
    variant = written(tmp_path, fields).variants["default"]
    assert tunables(variant.spec, variant.sources) == ["TILE"]


def test_paths_in_a_dict_are_relative_to_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my headers").mkdir()
    Path("own.cl").write_text(CODE)
    np.save("x.npy", RAMP)
    paths = {"source": Path("own.cl"), "include_dirs": "my headers", "options": "-I . -w"}
    manifest = written(tmp_path / "a", kernel({"x": {"init": "x.npy"}}, code=None, **paths))
    sources = manifest.variants["default"].sources
    assert (manifest.name, len(sources.fingerprints), sources.options) == ("own", 2, ("-w",))
    assert set(sources.include_dirs) == {tmp_path, tmp_path / "my headers"}


LOCK = threading.Lock()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (kernel(reference=lambda x: LOCK and x), "reference: <lambda> cannot be saved"),
        (kernel(flops=lambda n: n), "flops cannot be a function. Only `reference`"),
        (kernel({"x": {"init": np.array([None])}}), r"args\.x\.init holds object"),
        (kernel({"x": {"type": float}}), r"Write np\.float32 or np\.float64"),
        (kernel(reference={"y": "x", "z": closure(2)}), r"reference\.y is an expression"),
        ([kernel(), kernel()], "both called twice"),
    ],
)
def test_a_dict_that_cannot_be_saved_is_refused(fields, message):
    with pytest.raises(runner.UserError, match=message):
        runner.run(kernel=fields)


def test_a_mistake_in_a_dict_names_the_kernel_and_leaves_no_folder(tmp_path):
    with pytest.raises(runner.UserError, match=r"^kernel twice: Unknown field 'flop'"):
        runner.run(kernel=kernel(flop="n"), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_folder_works_after_the_session_is_gone_and_reading_it_runs_nothing(
    cli, tmp_path, monkeypatch
):
    # Unpickling the function's `Witness` creates the file `loaded`.
    (tmp_path / "own_module.py").write_text(
        "class Witness:\n"
        f"    def __reduce__(self): return open, ({str(tmp_path / 'loaded')!r}, 'w')\n"
        "WITNESS = Witness()\n"
        "def doubled(x): return WITNESS and 2 * x\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    fields = kernel(reference=importlib.import_module("own_module").doubled)
    frame = runner.run(*cli.quick()[:-1], kernel=fields, size=[8, 16], budget="1ms", label="a, b")
    folder = Path(frame.attrs["folder"])
    assert (list(frame.sweep), list(frame.label)) == ([folder.name], ["a, b"])
    folder.rename("moved")
    for name in ("own_module.py", "loaded"):
        Path(name).unlink()
    assert cli("report", "moved").status == 0
    runner.load("moved")
    assert not Path("loaded").exists()
    resumed = cli("resume", "moved", "budget=none", out="moved")
    assert list(resumed.results.verified) == [True, True], resumed.text
    again = cli("rerun", "moved", "budget=none", "out=again", out="again")
    assert list(again.results.verified) == [True, True], again.text
    assert len(runner.compare("moved", "again")) == 2
