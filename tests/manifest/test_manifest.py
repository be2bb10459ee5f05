"""Reading manifests in the encodings that editors save, and reporting mistakes in them."""

import numpy as np
import pytest
from kit import built_in, load_manifest, write_kernel

from runner.errors import UserError

CLEAN = """\
source: twice.cl
dims: [n]
size: 1M
args:
  n: {type: int, value: n}
  x: {type: float, shape: [n], role: in}
  y: {type: float, shape: [n], role: out}
global_size: [n]
local_size: [64]
flops: 2 * n
reference: {y: 2 * x}
"""


@pytest.fixture
def read(tmp_path):
    path = write_kernel(tmp_path)

    def reader(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_manifest(path)

    return reader


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("size: 1M", "size: 1M\t# größe\tmit Tabs"),
        CLEAN.replace("[n]", "n").replace("[64]", "64"),
        "---\n" + CLEAN.rstrip(),
    ],
    ids=["bom", "utf-16", "crlf", "tabs", "scalars", "document"],
)
def test_encoding_line_endings_and_short_forms_do_not_change_a_manifest(read, saved):
    assert read(saved).variant(None, "cpu").spec == read(CLEAN).variant(None, "cpu").spec


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("flops:", "flop:", "Unknown field 'flop'. Did you mean 'flops'"),
        ("role: in", "role: input", "args.x.role: Unknown value 'input'. Did you mean 'in"),
        ("shape: [n], role: in", "shap: [n], role: in", "args.x: .*Did you mean 'shape'"),
        ("type: int", "type: integer", "args.n.type: .*Did you mean 'int'"),
        ("2 * n", "2 * N", "flops: Unknown name 'N'. Did you mean 'n'"),
        ("2 * n", "9**9**9", "flops: .*over the limit"),
        ("global_size: [n]", "global_size: [cdiv(n, 4)]", "line 8: .*needs quotes"),
        ("{y: 2 * x}", "{y: np.add(x, x)}", "line 11: .*needs quotes"),
        ("{y: 2 * x}", "{z: 2 * x}", "reference.z: Unknown output 'z'"),
        ("{y: 2 * x}", "{y: y}", "reference.y: Unknown input 'y'"),
        ("{y: 2 * x}", "2 * x", "goes under its output's name"),
        ("{y: 2 * x}", "{y: 2 * in}", "not a Python expression"),
        ("[64]", "[8, 8]", "local_size: give 1 sides"),
        ("twice.cl", "other.cl", "source: there is no file"),
        ("dims: [n]\n", "", "dims: this field is required"),
        ("size: 1M", "size: 1M\nsize: 2M", "'size' is given twice"),
        ("dims: ", "dims:\N{NO-BREAK SPACE}", "no-break space"),
        ("source:", "```yaml\nsource:", "Markdown"),
        ("  n: {", "\tn: {", "spaces, not tabs"),
        ("role: in}", "role: in, init: {uniform: [1, 0]}}", "args.x.init: the low end"),
        ("role: in}", "role: in, init: zero}", "Did you mean 'zeros'"),
        ("size: 1M", "size: " + "[" * 99 + "]" * 99, "limit of 16 levels"),
        ("size: 1M", "size: 1M #" + "x" * 300_000, "limit of 256 KiB"),
        ("size: 1M", "a: &a [*a]", "limit of 5,000 values"),
    ],
    ids=lambda text: text[:25],
)
def test_a_mistake_names_the_file_the_field_and_the_fix(read, old, new, message):
    assert old in CLEAN
    with pytest.raises(UserError, match=rf"twice\.yaml.*{message}"):
        read(CLEAN.replace(old, new, 1))


def test_an_alias_bomb_is_refused(read):
    levels = "".join(f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(12))
    with pytest.raises(UserError, match="5,000 values"):
        read("a0: &a0 [x]\n" + levels)


def test_variants_merge_mappings_and_replace_the_rest(tmp_path):
    variants = {
        "big": {
            "devices": ["gpu"],
            "local_size": [256],
            "args": {"x": {"init": {"normal": [0, 1]}}},
        },
        "any": None,
    }
    path = write_kernel(tmp_path, args={"x": {"init": {"uniform": [1, 2]}}}, variants=variants)
    manifest = load_manifest(path)
    big = manifest.variant(None, "gpu").spec
    assert (big.local_size, big.args["x"].role, big.args["x"].init.normal) == (
        ("256",),
        "in",
        (0, 1),
    )
    assert manifest.variant(None, "cpu").name == "any"


def test_matmul_has_a_default_variant_for_each_kind_of_device():
    matmul = built_in("matmul")
    assert [matmul.variant(None, kind).name for kind in ("gpu", "cpu")] == [
        "blocked_gpu",
        "blocked_cpu",
    ]


def test_editing_a_header_causes_a_new_build(lab):
    code = '#include "in clude/f.h"\nkernel void k(int n, global float *x, global float *y) {\n'
    code += "int i = get_global_id(0); if (i < n) y[i] = FACTOR * x[i]; }"
    lab.folder /= "ein Ordner é"
    (lab.folder / "in clude").mkdir(parents=True)
    statuses = []
    for factor in (2, 3):
        (lab.folder / "in clude" / "f.h").write_text(f"#define FACTOR {factor}\n")
        statuses.append(lab.measure(code=code).status)
    assert statuses == ["ok", "wrong_output"]


def test_params_defines_and_constraints_take_effect(lab):
    fields = {
        "params": {"TIMES": [2, 5]},
        "defines": {"GROUP": "local_x", "FLAG": None},
        "constraints": ["TIMES < local_x"],
        "reference": {"y": "TIMES * x + local_x + 1"},
    }
    body = "if (i < n) y[i] = TIMES * x[i] + GROUP + FLAG;"
    assert lab.measure(body, **fields).params == {"TIMES": 2}
    assert lab.measure(body, at={"params": {"TIMES": 5}}, **fields).status == "ok"
    skipped = lab.measure(body, at={"params": {"TIMES": 5}, "local_size": "4"}, **fields)
    assert skipped.status == "skipped"
    assert "'TIMES < local_x' is false at TIMES=5, local_x=4" in skipped.reason


@pytest.mark.parametrize(
    ("kind", "init", "condition"),
    [
        ("float", None, "-1 <= x.min() < -0.9 and 0.9 < x.max() < 1"),
        ("int", None, "(x.min(), x.max()) == (0, 99)"),
        ("float", "zeros", "not x.any()"),
        ("float", {"uniform": [5, 6]}, "5 <= x.min() < x.max() < 6"),
        ("float", {"normal": [10, 2]}, "9.8 < x.mean() < 10.2 and 1.8 < x.std() < 2.2"),
        ("int", {"integers": [-3, 3]}, "(x.min(), x.max()) == (-3, 2)"),
        ("int", "data.npy", "(x == np.arange(5000)).all()"),
        ("int", "host.py:make", "(x == 5000).all()"),
    ],
)
def test_each_kind_of_init_gives_the_expected_data(lab, kind, init, condition):
    np.save(lab.folder / "data.npy", np.arange(5000))
    script = (
        f"import numpy as np\ndef make(n): return np.full(n, n)\ndef judge(x): return {condition}\n"
    )
    (lab.folder / "host.py").write_text(script)
    args = {"x": {"type": kind, "init": init}}
    result = lab.measure(n=5000, args=args, check="host.py:judge")
    assert (result.status, result.verified) == ("ok", True), result.reason


def test_a_module_that_the_reference_imports_is_a_source_too(tmp_path):
    (tmp_path / "host.py").write_text("from factor import TWO\nimport numpy\n")
    (tmp_path / "factor.py").write_text("TWO = 2\n")
    manifest = load_manifest(write_kernel(tmp_path, reference="host.py:expected"))
    (tmp_path / "factor.py").write_text("TWO = 3\n")
    assert manifest.variant(None, "cpu").sources.changed() == ["factor.py"]


def test_an_error_in_a_reference_names_its_line(lab):
    (lab.folder / "host.py").write_text("def expected(x):\n    return {'y': x.nope}\n")
    assert "AttributeError (host.py, line 2)" in lab.measure(reference="host.py:expected").reason
