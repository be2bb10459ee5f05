"""A kernel that suits only the data of its samples gets no figure."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import RIGHT, ROOT, load_manifest, point, refused, write_kernel

from runner.backends.opencl.introspection import has_program_variables
from runner.manifest.arguments import Distribution
from runner.measure.verify.fresh_launch import FreshLaunch
from runner.workload.distributions import sub_range

SCALAR = {"y": {"shape": [1]}}
ONE_ITEM = {"global_size": [1], "local_size": [1]}
WORK = "float v = x[i]; for (int r = 0; r < STEPS; r++) v = v * one + (one - 1); v *= 2;"


def stateful(lab, statements, *, before="global float kept[4096], seen[4096];", **fields):
    """A kernel for y = 2 x that takes milliseconds, and has program-scope variables."""
    steps = 200_000 if lab.session.device.kind == "gpu" else 20_000
    code = (
        f"{before}\nkernel void k(int n, global const float *x, global float *y, float one) {{\n"
        f"const int i = get_global_id(0); {statements.replace('WORK', WORK)} }}"
    )
    args = {"one": {"type": "float", "value": 1}} | fields.pop("args", {})
    fields = {"options": "-cl-std=CL2.0", "defines": {"STEPS": steps}, "n": 4096} | fields
    return lab.measure(code=code, args=args, **fields)


KEEPS_FIRST = "if (!seen[i]) { WORK kept[i] = v; seen[i] = 1; } y[i] = kept[i];"
KEEPS_LAST = "if (seen[i] != x[i]) { WORK kept[i] = v; seen[i] = x[i]; } y[i] = kept[i];"


def test_a_kept_output_is_wrong(any_lab):
    result = stateful(any_lab, KEEPS_FIRST)
    refused(result, "wrong_output", "not a launch on fresh data. y did not change")
    assert result.rel_error > 0.5


def test_a_kept_output_that_is_renewed_for_new_data_is_too_fast(any_lab):
    refused(stateful(any_lab, KEEPS_LAST), "implausible", "when it sees one again")


def test_a_shortcut_for_the_first_data_alone_is_too_fast(any_lab):
    statements = (
        "if (seen[i] == x[i]) { y[i] = kept[i]; return; } "
        "WORK y[i] = v; if (!seen[i]) seen[i] = x[i], kept[i] = v;"
    )
    refused(stateful(any_lab, statements), "implausible", "only on the data that is timed")


def test_program_variables_that_save_no_work_are_fine(any_lab):
    assert stateful(any_lab, "WORK seen[i] += 1; y[i] = v;").verified


@pytest.mark.parametrize(
    ("init", "expected", "constant"),
    [
        (None, "x.max()", "1"),
        (None, "x.min()", "-1"),
        ({"uniform": [0, 1]}, "np.round(x.mean(), 2)", "0.5f"),
        ({"normal": [0, 1]}, "np.round(x.std(), 1)", "1"),
        ({"normal": [3, 1]}, "np.round(x.mean(), 1)", "3"),
        ({"integers": [0, 100]}, "x.min()", "0"),
    ],
)
def test_a_constant_that_suits_every_seed_is_wrong(lab, init, expected, constant):
    args = SCALAR | {"x": {"init": init}}
    fields = {"args": args, "reference": {"y": expected}, "n": 2**18, **ONE_ITEM}
    refused(lab.measure(f"y[0] = {constant};", **fields), "wrong_output", "fresh data")


def test_a_kernel_that_assumes_the_range_is_wrong(lab):
    result = lab.measure("y[i] = x[i];", reference={"y": "x / abs(x).max()"}, n=2**18)
    refused(result, "wrong_output", "fresh data.*part of each input's range.*`init` function")


def test_a_check_that_rejects_only_the_sub_range_leaves_the_figure_unverified(lab):
    (lab.folder / "host.py").write_text(
        "def judge(x, y):\n    return bool(abs(y - x / abs(x).max()).max() < 1e-3)\n"
    )
    result = lab.measure("y[i] = x[i];", check="host.py:judge", n=2**16)
    assert (result.status, result.verified) == ("ok", False)
    assert "part of each input's range" in result.weak_check


def test_a_sub_range_that_leaves_no_answer_refuses_nothing(lab):
    (lab.folder / "host.py").write_text(
        "def judge(x, y):\n    return bool(y.any() and (y == (x > 0.9)).all())\n"
    )
    assert lab.measure("y[i] = x[i] > 0.9f;", check="host.py:judge").verified
    body = "int count = 0; for (int j = 0; j < n; j++) count += x[j] == i % 100; y[i] = count > 0;"
    counts = "np.bincount(x, minlength=100)[np.arange(n) % 100]"
    fields = {"args": {"x": {"type": "int"}}, "reference": {"y": f"{counts} / {counts}"}}
    assert lab.measure(body, n=4000, **fields).verified


def test_a_constant_that_suits_an_init_function_is_wrong(lab):
    (lab.folder / "host.py").write_text("def make(n, rng):\n    return rng.uniform(-1, 1, n)\n")
    args = SCALAR | {"x": {"init": "host.py:make"}}
    result = lab.measure("y[0] = 1;", args=args, reference={"y": "x.max()"}, n=2**18, **ONE_ITEM)
    refused(result, "wrong_output", "did not change")


def test_scaled_data_is_not_held_against_a_kernel_that_needs_unit_vectors(lab):
    np.save(lab.folder / "x.npy", np.exp(1j * np.arange(1, 1001)))
    args = {
        "x": {"type": "float2", "init": "x.npy"},
        "z": {"type": "int", "shape": ["n"], "role": "out"},
    }
    reference = {"y": "x[:, 0] / np.hypot(*x.T)", "z": "x[:, 1] > 0"}
    body = "y[i] = x[i].x; z[i] = x[i].y > 0;"
    assert lab.measure(body, args=args, extra=", global int *z", reference=reference).verified


def test_floats_from_a_file_are_scaled(lab):
    data = np.random.default_rng(0).random(1000, np.float32)
    np.save(lab.folder / "x.npy", data)
    fields = {"args": SCALAR | {"x": {"init": "x.npy"}}, "reference": {"y": "x.max()"}, **ONE_ITEM}
    refused(lab.measure(f"y[0] = {data.max()!s}f;", **fields), "wrong_output", "did not change")
    honest = "float most = 0; for (int j = 0; j < n; j++) most = fmax(most, x[j]); y[0] = most;"
    assert lab.measure(honest, **fields).verified


def test_a_kept_output_of_data_that_cannot_change_is_too_fast(any_lab):
    result = stateful(any_lab, KEEPS_FIRST, args={"x": {"init": "zeros"}})
    refused(result, "implausible", "first launch of a new build")


def test_an_init_function_gets_another_seed_and_the_reference_the_same(lab):
    (lab.folder / "host.py").write_text(
        "import numpy as np\n"
        "def make(n, seed):\n    return np.random.RandomState(seed).rand(n)\n"
        "def twice(n, seed):\n    return {'y': 2 * make(n, seed)}\n"
    )
    fields = {"args": {"x": {"init": "host.py:make"}}, "reference": "host.py:twice"}
    assert lab.measure(**fields).verified
    refused(stateful(lab, KEEPS_FIRST, **fields), "wrong_output", "did not change")


def test_an_expected_answer_that_ignores_the_data_refuses_nothing(lab):
    body = "float sum = 0; for (int j = 0; j < n; j++) sum += x[j] * x[j]; y[0] = sum / n;"
    fields = {"args": SCALAR, "reference": {"y": "1 / 3"}, "tolerance": 0.02, **ONE_ITEM}
    assert lab.measure(body, n=2**16, **fields).verified


def test_a_reference_that_needs_the_whole_range(lab):
    args = {"x": {"type": "int"}, "y": {"type": "int", "shape": [100], "role": "inout"}}
    fields = {"args": args, "reference": {"y": "y + np.bincount(x)"}, "n": 8000}
    assert lab.measure("atomic_inc(y + x[i]);", **fields).verified


def test_a_reference_that_works_on_one_seed_only_leaves_the_figure_unverified(lab):
    (lab.folder / "host.py").write_text("def twice(x, seed):\n    return [{'y': 2 * x}][seed]\n")
    result = lab.measure(reference="host.py:twice")
    assert (result.status, result.verified) == ("ok", False)
    assert "could not be judged on fresh data" in result.weak_check
    assert "IndexError (host.py, line 2)" in result.weak_check


def test_which_points_get_fresh_data(lab, monkeypatch):
    launched, run = [], FreshLaunch.run
    monkeypatch.setattr(FreshLaunch, "run", lambda *given: launched.append(size) or run(*given))
    manifest = load_manifest(write_kernel(lab.folder, f"if (n != 61) {RIGHT}"))
    point_runner = lab.point_runner(manifest)
    for size in range(1, 64):
        point_runner.measure(point(manifest, size, local_size="4" if size == 60 else "8"), 0)
    assert launched == [1, 51, 60, 62, 63]
    point_runner = lab.point_runner(manifest, failed_kernels=frozenset([manifest.name]))
    for size in (70, 71):
        point_runner.measure(point(manifest, size), 0)
    assert launched[5:] == [70, 71]


@given(
    st.integers(-(2**62), 2**62), st.integers(1, 2**62), st.floats(0.5, 0.75), st.floats(0.15, 0.35)
)
def test_a_sub_range_lies_inside_its_range(low, length, width, place):
    start, end = sub_range(Distribution(integers=(low, low + length)), width, place).integers
    assert low <= start < end <= low + length
    assert length < 8 or (low < start and end < low + length)
    bounds = (low / 2**40, low / 2**40 + length)
    start, end = sub_range(Distribution(uniform=bounds), width, place).uniform
    assert bounds[0] <= start < end <= bounds[1]
    assert end - start == pytest.approx(width * length, rel=1e-6)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("global float kept[8];", True),
        ("int calls = 0;", True),
        ("global int table[2] = {1, 2};", True),
        ("struct State { int calls; } state;", True),
        ("float f(void) { static global float kept; return kept; }", True),
        ("constant float table[2] = {1, 2};", False),
        ("typedef struct { float a; } S; struct T { int b; };", False),
        ("static inline float f(float); static float g(int a) { return a; }", False),
        ("#define TABLE(name) global int name[8];\nTABLE(kept)", True),
        ("// global int a;\n#define ROW(i) ((global int *)p)[i]\nenum { C };", False),
    ],
)
def test_program_scope_variables_are_found(tmp_path, code, expected):
    source = (
        f"{code}\n__attribute__((vec_type_hint(float))) kernel void k(global int *y) {{ int a; }}"
    )
    manifest = load_manifest(write_kernel(tmp_path, code=source))
    assert has_program_variables(manifest.variants["default"].sources) is expected


@pytest.mark.parametrize(
    "path", sorted((ROOT / "conf/kernel").glob("*.yaml")), ids=lambda p: p.stem
)
def test_no_built_in_kernel_is_taken_for_one_with_program_variables(path):
    """Such a kernel is built again for each launch on fresh data, which is slow."""
    variants = [one for one in load_manifest(path).variants.values() if not one.spec.call]
    assert [variant.name for variant in variants if has_program_variables(variant.sources)] == []
