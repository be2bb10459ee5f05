"""A param reaches the compiler as it was typed. If it has no effect, the result says why."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import GPU, RIGHT, built_in, load_manifest, point, write_kernel

from runner.analysis.findings.diagnosis import point_findings
from runner.locations import CONF
from runner.manifest.code.literals import c_number, python_value
from runner.manifest.code.preprocessor import MacroUses, logical_lines
from runner.plan.request import Request
from runner.results.result import Status
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import build_workload


def source(preamble, body="y[i] = GAIN * x[i];"):
    return (
        f"{preamble}\nkernel void twice(int n, global float *x, global float *y) {{\n"
        f"    const int i = get_global_id(0);\n    if (i >= n) return;\n{body}\n}}\n"
    )


def resolve_kernel(folder, code, value=None, **fields):
    manifest = load_manifest(write_kernel(folder, code=code, **fields))
    params = {} if value is None else {"GAIN": value}
    return resolve_point(point(manifest, 8, params=params), manifest, GPU)


@pytest.mark.parametrize(
    ("preamble", "line"),
    [
        ("// A comment.\n#define GAIN 3", "twice.cl, line 2"),
        ("#undef GAIN\n#define GAIN \\\n 3", "twice.cl, line 2"),
        ('#include "gain.h"', "gain.h, line 3"),
        ("#if GAIN > 3\n#undef GAIN\n#define GAIN 3\n#endif", "twice.cl, line 3"),
    ],
)
def test_a_point_fails_if_the_source_redefines_its_param(lab, preamble, line):
    (lab.folder / "gain.h").write_text("/* Two\nlines. */\n#define GAIN 3\n")
    fields = {"code": source(preamble), "params": {"GAIN": [3, 5]}, "reference": {"y": "3 * x"}}
    overridden = lab.measure(at={"params": {"GAIN": 5}}, **fields)
    assert (overridden.status, overridden.time_s) == (Status.BUILD_FAILED, None)
    assert (line in overridden.reason, "#ifndef GAIN" in overridden.reason) == (True, True), (
        overridden.reason
    )
    assert lab.measure(**fields).verified


@pytest.mark.parametrize(
    "code",
    [
        source("#ifndef GAIN\n#define GAIN 3\n#endif"),
        source("#ifdef __NO_SUCH_VENDOR__\n#define GAIN 3\n#endif"),
        source("#ifdef GAIN\n#else\n#define GAIN 3\n#endif"),
        source("// #define GAIN 3") + "#undef GAIN\n",
    ],
)
def test_a_define_that_leaves_the_param_in_effect_is_accepted(lab, code):
    result = lab.measure(code=code, params={"GAIN": [5]}, reference={"y": "5 * x"})
    assert (result.verified, result.unused_param) == (True, None), result.reason


def test_a_define_of_the_manifest_is_checked_too(lab):
    result = lab.measure(code=source("#define GAIN 2"), defines={"GAIN": "local_x"})
    assert result.reason.startswith("GAIN=8 has no effect")


def test_a_misspelt_param_is_a_finding(lab):
    code = source("#ifndef GAINS\n#define GAINS 2\n#endif", "y[i] = GAINS * x[i]; // GAIN")
    result = lab.measure(code=code, params={"GAIN": [1, 2]}, flops="GAIN * n")
    findings = {one.code: one.evidence for one in point_findings(result, lab.session.device)}
    assert "nearest macro to GAIN is GAINS" in findings["unused_param"]


@pytest.mark.parametrize(
    ("fields", "is_used"),
    [
        ({"local_size": ["GAIN"]}, True),
        ({"let": {"side": "GAIN * n"}, "global_size": ["side"]}, True),
        ({"args": {"x": {"init": "data.py:make"}}}, True),
        ({"defines": {"UNREAD": "GAIN"}}, False),
        ({"constraints": "GAIN > 0"}, False),
    ],
)
def test_a_param_may_act_through_the_manifest(tmp_path, fields, is_used):
    (tmp_path / "data.py").write_text("def make(n, GAIN): return [GAIN] * n")
    resolved = resolve_kernel(tmp_path, source("", RIGHT), params={"GAIN": [1, 2]}, **fields)
    assert (resolved.blank_result(0).unused_param is None) == is_used


def test_a_param_that_the_source_only_gives_a_default_is_unused(tmp_path):
    resolved = resolve_kernel(
        tmp_path, source("#ifndef GAIN\n#define GAIN 2\n#endif", RIGHT), params={"GAIN": [1]}
    )
    assert "uses the param GAIN" in resolved.blank_result(0).unused_param


def test_dtype_is_skipped_where_the_manifest_fixes_real(lab):
    fields = {"code": source("", "y[i] = (REAL)2 * x[i];"), "options": "-DREAL=float"}
    assert "changes nothing" in lab.measure(at={"dtype": "double"}, **fields).reason


@pytest.mark.parametrize("name", sorted(path.stem for path in CONF.glob("kernel/*.yaml")))
def test_no_built_in_kernel_has_an_unused_param(name):
    manifest = built_in(name)
    for variant in manifest.variants:
        result = resolve_point(point(manifest, 512, variant), manifest, GPU).blank_result(0)
        assert result.unused_param is None


@pytest.mark.parametrize("test", ["#if GAIN", "#ifdef GAIN"])
@pytest.mark.parametrize("values", [[True, False], ["on", "off"]])
def test_each_switch_takes_its_branch(lab, test, values):
    body = f"int off = 0;\n{test}\ny[i] = 2 * x[i];\n#else\ny[i] = 3 * x[i + off];\n#endif"
    fields = {"code": source("", body), "params": {"GAIN": values}}
    for value, factor in zip(values, (2, 3), strict=True):
        reference = {"y": f"(2 if GAIN else 3) * x * ({factor} == (2 if GAIN else 3))"}
        result = lab.measure(at={"params": {"GAIN": value}}, reference=reference, **fields)
        assert (result.verified, result.unused_param) == (True, None), result.reason


@pytest.mark.parametrize(
    ("code", "value", "macro", "warning"),
    [
        ("#if !defined(GAIN)\nslow\n#endif", "No", None, ""),
        ("#if defined(GAIN) && GAIN\nfast\n#endif", 0, "0", ""),
        ("#ifdef GAIN\nx += GAIN;\n#endif", 0, "0", ""),
        ("#ifndef GAIN\n#error Set it.\n#endif\nx = GAIN;", 0, "0", ""),
        ("enum {on, off}; x = GAIN;", "on", "on", ""),
        ("#define on 7\n#if GAIN == on\n#endif", "on", "on", ""),
        ("#ifdef GAIN\nfast\n#endif\nx = GAIN;", 0, "0", "does not turn `#ifdef GAIN`"),
        ("#ifdef GAIN\nfast\n#endif", 2, "2", "ignores the value"),
        ("#if GAIN == high\n#endif", "low", "low", "counts as 0"),
        ("#if GAIN == on\n#endif", "on", "on", "counts as 0"),
    ],
)
def test_a_switch_gets_the_macro_value_and_warning_that_fit_the_code(
    tmp_path, code, value, macro, warning
):
    resolved = resolve_kernel(tmp_path, code, value, params={"GAIN": [value]})
    assert dict(build_workload(resolved).defines).get("GAIN") == macro
    message = resolved.blank_result(0).unused_param or ""
    assert (warning in message, bool(message)) == (True, bool(warning)), message


def test_a_false_define_turns_an_ifdef_off_and_an_option_stays_as_typed(tmp_path):
    code = "#ifdef GAIN\nfast\n#endif"
    assert build_workload(resolve_kernel(tmp_path, code, defines={"GAIN": False})).defines == ()
    assert build_workload(resolve_kernel(tmp_path, code, options="-DGAIN=0")).defines == (
        ("GAIN", "0"),
    )


def test_an_option_that_a_param_replaces_is_reported(tmp_path):
    resolved = resolve_kernel(tmp_path, source(""), params={"GAIN": [2]}, options="-D GAIN=9")
    assert "replaces -DGAIN=9" in resolved.blank_result(0).unused_param


@pytest.mark.parametrize(
    ("typed", "macro", "number"),
    [
        ("2.0", "2.0", 2.0),
        ("4k", "4096", 4096),
        ("0.1f", "0.1f", float(np.float32(0.1))),
        ("0xF0u", "0xF0u", 240),
        ("010", "010", 8),
        ("18446744073709551615", "18446744073709551615", 2**64 - 1),
        ("False", "0", 0),
        ("range(1.0,1.2,0.5)", "1.0", 1.0),
    ],
)
def test_the_macro_is_as_typed_and_python_gets_its_number(tmp_path, typed, macro, number):
    path = write_kernel(tmp_path, code=source(""), params={"GAIN": [1]}, defines={"SAME": "GAIN"})
    plan = Request([f"kernel={path}", f"params.GAIN={typed}"]).plan(lambda _: [GPU])
    (only,) = plan.points("auto")
    resolved = resolve_point(only, plan.manifests["twice"], GPU)
    assert dict(build_workload(resolved).defines) == {"GAIN": macro, "SAME": macro}
    assert (resolved.names["GAIN"], type(resolved.names["GAIN"])) == (number, type(number))


def test_a_switch_still_equals_its_word():
    off = pickle.loads(pickle.dumps(python_value("off")))
    assert (off == "off", off != "on", 3 + off, bool(off)) == (True, True, 3, False)
    assert {"off": "slow"}[off] == "slow"


@given(st.integers(0, 2**64 - 1), st.floats(allow_nan=False, allow_infinity=False))
def test_c_literals_are_parsed_in_every_base(whole, real):
    assert {c_number(text) for text in (f"{whole}UL", f"{whole:#X}", f"0{whole:o}")} == {whole}
    assert c_number(repr(real)) == c_number(real.hex()) == real


@given(st.text("0123456789abefhlpxu.+-", max_size=12))
def test_any_text_is_a_finite_number_or_none(text):
    number = c_number(text)
    assert number is None or np.isfinite(float(number))


PIECES = ["#if ", "#ifdef ", "#else", "#endif", "#define ", "#undef ", "#error", "defined", "A"]


@given(st.lists(st.sampled_from([*PIECES, "\n", "\\\n", "/*", "*/", "//", '"', " ", "("])))
def test_broken_code_never_hides_or_moves_a_later_line(pieces):
    before = "".join(pieces)
    code = f"{before} */\n\n#define LAST 1\n"
    (definition,) = MacroUses({"k.cl": code}).definitions["LAST"]
    assert definition.line.number == before.count("\n") + 3
    assert list(logical_lines("k.cl", code))[-1] == definition.line
