"""The verb `init`, which writes a first manifest for a kernel's source."""

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from kit import Lab, load_manifest

from runner.manifest.json_schema import manifest_schema
from runner.manifest.signature import Parameter
from runner.scaffold import struct_text
from runner.scaffold.draft import guess_role

SUITE = """
typedef float DATA_TYPE;
typedef struct { float lat, lng; int id[2]; } Place;
__kernel void gemm(__global DATA_TYPE *a, __global DATA_TYPE *c, DATA_TYPE beta, int ni, int nk) {
    int j = get_global_id(0), i = get_global_id(1);
    if (i < ni && j < ni) {
        c[i * ni + j] *= beta;
        for (int k = 0; k < nk; k++) c[i * ni + j] += a[i * nk + k];
    }
}
__kernel void rows(__global const FPTYPE *a, __global FPTYPE *y, unsigned int cols) {
    int i = get_global_id(0);
    FPTYPE sum = 0;
    for (int j = 0; j < cols; j++) sum += a[i * cols + j];
    y[i] = sum;
}
__kernel void partial(__global const uint *x, __global uint *sums, __local uint *room) {
    __local uint tile[BLOCK_SIZE];
    room[get_local_id(0)] = tile[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) sums[get_group_id(0)] = room[1] + tile[2];
}
__kernel void nearest(__global Place *places, Place from, __global float *d) {
    d[get_global_id(0)] = places[get_global_id(0)].lat - from.lat;
}
"""
PLAIN = """
kernel void saxpy(int n, float a, global const float *x, global float *y, global float *z) {
    int i = get_global_id(0);
    if (i < n) z[i] = y[i] += a * x[i];
}"""


def test_the_manifest_of_a_plain_kernel_runs_unedited_and_is_never_overwritten(cli, tmp_path):
    (tmp_path / "my kernel.cl").write_text(PLAIN, encoding="utf-8-sig", newline="\r\n")
    assert cli("init", "my kernel.cl").status == 0
    written = (tmp_path / "my kernel.yaml").read_text()
    args = yaml.safe_load(written)["args"]
    assert {name: arg.get("role") for name, arg in args.items()} == {
        "n": None,
        "a": None,
        "x": "in",
        "y": "inout",
        "z": "out",
    }
    assert "round_up: true # GUESS" in written
    jsonschema.validate(yaml.safe_load(written), manifest_schema())
    done = cli.sweep("kernel=my kernel.yaml")
    assert (done.status, "unverified" in done.text) == (0, True)
    again = cli("init", "my kernel.cl")
    assert (again.status, (tmp_path / "my kernel.yaml").read_text()) == (2, written)


def test_each_kernel_in_a_file_with_typedefs_macros_and_structs_becomes_a_variant(cli, tmp_path):
    (tmp_path / "suite.cl").write_text(SUITE)
    done = cli("init", "suite.cl")
    assert (done.status, "Note" in done.text) == (0, False), done.text
    manifest = load_manifest(tmp_path / "suite.yaml")
    assert manifest.variants["gemm"].spec.args["beta"].type == "float"
    assert manifest.variants["rows"].spec.args["a"].shape == ("n", "n")
    assert list(cli.sweep("kernel=suite.yaml", "variant=all").results.status) == ["ok"] * 4


def test_a_source_that_does_not_build_leaves_no_manifest(cli, tmp_path):
    (tmp_path / "bad.cl").write_text("kernel void k(global int *x) {\n x[0] = oops; }")
    done = cli("init", "bad.cl")
    assert (done.status, "bad.cl:2" in done.text) == (2, True)
    assert not (tmp_path / "bad.yaml").exists()


def drafted(cli, name, *words):
    """Run `init`, check that its trial launch of each kernel succeeded, and return the manifest."""
    done = cli("init", *words)
    assert (done.status, "Note" in done.text) == (0, False), done.text
    return yaml.safe_load((cli.cwd / name).read_text())


def test_opencl_c_2_types_select_the_standard_and_are_not_guessed_as_macros(cli, tmp_path):
    (tmp_path / "count.cl").write_text("""
        kernel void count(global const int *x, global atomic_int *total) {
            atomic_fetch_add_explicit(total, x[get_global_id(0)] * STEP, memory_order_relaxed);
        }""")
    manifest = drafted(cli, "count.yaml", "count.cl")
    assert (manifest["options"], manifest["params"]) == ("-cl-std=CL2.0", {"STEP": [16]})
    assert manifest["args"]["total"]["type"] == "int"


CXX = """
namespace shapes {
using length = float;
enum Kind { ROUND, SQUARE };
template <class T> struct Pair { T low, high; T span() const { return high - low; } };
struct Box { Pair<length> sides[2]; Kind kind; static constexpr int corners = 4; };
}
kernel void area(global const shapes::Box *boxes, global shapes::length *areas) {
    auto box = boxes[get_global_id(0)];
    areas[get_global_id(0)] = box.sides[0].span() * box.sides[1].span();
}"""


def test_cxx_for_opencl_is_read_where_the_driver_compiles_it(cli, tmp_path):
    Lab.open("cpu", "Intel")
    (tmp_path / "area.clcpp").write_text(CXX)
    manifest = drafted(cli, "area.yaml", "area.clcpp", "device=intel")
    assert (manifest["options"], manifest["args"]["areas"]["type"]) == ("-cl-std=CLC++", "float")
    assert manifest["structs"] == {
        "Pair_length": {"low": "float", "high": "float"},
        "shapes_Box": {"sides": "Pair_length[2]", "kind": "uint"},
    }


def test_a_driver_that_cannot_compile_cxx_is_reported(cli, tmp_path):
    Lab.open("cpu", "Portable")
    (tmp_path / "area.clcpp").write_text(CXX)
    done = cli("init", "area.clcpp", "device=portable")
    assert (done.status, "looks like C++ for OpenCL" in done.text) == (2, True), done.text


def test_init_reads_several_files_with_options_and_nested_structs(cli, tmp_path):
    for folder in ("src", "lib", "my headers"):
        (tmp_path / folder).mkdir()
    (tmp_path / "my headers/types.h").write_text("""
        typedef ushort id_type;
        struct Vec { float x, y; };
        typedef struct Vec vec;
        typedef struct __attribute__((aligned(16))) {
            vec path[STEPS + 1];
            struct { id_type id; unsigned char flags[2][3]; } tag;
        } Body;""")
    (tmp_path / "lib/norm.cl").write_text(
        '#include "types.h"\nfloat norm(vec v) { return v.x * v.x + v.y * v.y; }'
    )
    (tmp_path / "src/walk.cl").write_text("""
        kernel void walk(global const Body *bodies, Body origin, global float *out) {
            out[get_global_id(0)] = norm(bodies[get_global_id(0)].path[1]) + origin.tag.id;
        }""")
    options = "kernel.options=-I 'my headers' -D STEPS=2 -cl-mad-enable"
    manifest = drafted(cli, "src/walk.yaml", "lib/norm.cl", "src/walk.cl", options)
    assert manifest["source"] == ["../lib/norm.cl", "walk.cl"]
    assert manifest["include_dirs"] == "../my headers"
    assert (manifest["options"], "params" in manifest) == ("-D STEPS=2 -cl-mad-enable", False)
    assert manifest["structs"] == {
        "vec": {"x": "float", "y": "float"},
        "bodies_tag": {"id": "ushort", "flags": "uchar[2][3]"},
        "Body": {"path": "vec[3]", "tag": "bodies_tag"},
    }
    jsonschema.validate(manifest, manifest_schema())


@pytest.mark.parametrize(
    ("content", "words", "message"),
    [
        (b"\x03\x02\x23\x07\x00\x00\x01\x00", [], "k.cl is SPIR-V"),
        (b"float twice(float x) { return 2 * x; }", [], "no kernel function"),
        (PLAIN.encode(), ["options=-w"], "kernel.options="),
        (PLAIN.encode(), ["kernel.options=-Inowhere"], "no folder"),
    ],
)
def test_unsupported_input_is_refused_with_its_cause(cli, tmp_path, content, words, message):
    (tmp_path / "k.cl").write_bytes(content)
    done = cli("init", "k.cl", *words)
    assert (done.status, message in done.text) == (2, True), done.text


@pytest.mark.parametrize(
    "body",
    [
        "int a; global float *p;",
        "int a : 3;",
        "int a : WIDTH;",
        "union { int a; float b; } u;",
        "int a; struct { int b; };",
        "int a;\n#if B\nint b;\n#endif\n",
    ],
)
def test_a_struct_that_a_manifest_cannot_describe_gives_no_fields(body):
    assert struct_text.fields(body) is None


@given(
    st.dictionaries(
        st.from_regex(r"f[a-z_0-9]{0,3}_", fullmatch=True),
        st.tuples(
            st.sampled_from(["int", "unsigned char", "float4", "struct Other", "a::B<int, 2>"]),
            st.lists(st.sampled_from(["3", "N + 1", "(2 * N)"]), max_size=2).map(tuple),
        ),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from([" ", "\n", " /* ; } */ ", " int get() const { return 1; } "]),
)
def test_a_structs_fields_are_read_back(declared, between):
    body = between.join(
        f"{kind} {name}{''.join(f'[{length}]' for length in lengths)};"
        for name, (kind, lengths) in declared.items()
    )
    source = f"struct Other {{ int x; }}; typedef struct {{ {body} }} S; typedef S Alias;"
    found = struct_text.fields(struct_text.find_body(source, "Alias"))
    assert {field.name: (field.type, field.lengths) for field in found} == declared


@given(st.lists(st.sampled_from([*"{};,[]()=*<: ", "struct ", "typedef ", "S ", "int "])))
def test_any_text_gives_named_fields_or_none(tokens):
    body = struct_text.find_body("struct S {" + "".join(tokens), "S")
    assert all(field.name and field.type for field in struct_text.fields(body) or ())


@pytest.mark.parametrize(
    ("declaration", "fields", "reason"),
    [
        ("typedef uint2 T;", {}, "has type T (that is, uint2) in the kernel and float in the"),
        ("typedef struct { int a; } T;", {}, "has type T in the kernel and float in the"),
        (
            "typedef short S; typedef struct { S a[2]; } T;",
            {"structs": {"T": {"a": "int[2]"}}, "args": {"x": {"type": "T"}}},
            "field a is no int[2] in the source, but short[2]",
        ),
    ],
)
def test_a_mismatch_gives_the_type_behind_a_typedef(lab, declaration, fields, reason):
    code = f"{declaration} kernel void k(int n, global T *x, global float *y) {{}}"
    assert reason in lab.measure(code=code, reference=None, **fields).reason


@pytest.mark.parametrize(
    ("text", "role"),
    [
        ("y[i] = x[i];", "in"),
        ("if (x[i] == 0) y[x[i]] = s.x;", "in"),
        ("x[i] = 1; x[j[i]].y = 2;", "out"),
        ("x[i] += 1;", "inout"),
        ("x[i]++;", "inout"),
        ("x[i] = x[i] * 2;", "inout"),
        ("atomic_inc(&x[i]);", "inout"),
        ("atomic_inc(x + i);", "inout"),
    ],
)
def test_roles_are_guessed_from_use(text, role):
    assert guess_role(Parameter("x", "int", "global", read_only=False), text) == role
