"""The OpenCL back end takes the kinds of argument that public benchmark suites use."""

import numpy as np
import pytest
import yaml
from kit import accepted, load_manifest, point

from runner.manifest.types import SCALARS, element_type
from runner.results.columns import as_row
from runner.results.point import Timing


@pytest.fixture
def run(any_lab):
    def measure(code, manifest, size=24, host="", **at):
        (any_lab.folder / "k.cl").write_text(code)
        (any_lab.folder / "host.py").write_text(f"import numpy as np\n{host}")
        fields = {"source": "k.cl", "dims": "n", "global_size": "n"} | yaml.safe_load(manifest)
        (any_lab.folder / "k.yaml").write_text(yaml.safe_dump(fields, sort_keys=False))
        loaded = load_manifest(any_lab.folder / "k.yaml")
        return any_lab.point_runner(loaded).measure(point(loaded, size, **at), 0).result

    return measure


@pytest.mark.parametrize(
    "kind", [*(s for s in SCALARS if s != "half"), "float3", "uchar16", "long2"]
)
def test_every_scalar_and_vector_type_can_be_passed(run, kind):
    code = f"kernel void k({kind} a, global const {kind} *x, global {kind} *y) {{"
    code += "y[get_global_id(0)] = x[get_global_id(0)] + a; }"
    buffer = f"type: {kind}, shape: n"
    args = f"a: {{type: {kind}, value: 7}}, x: {{{buffer}, role: in}}, y: {{{buffer}, role: out}}"
    accepted(run(code, f"args: {{{args}}}\nreference: {{y: x + a}}", 23))


def test_sixty_four_bits_stay_exact_and_a_vector_takes_a_list(run):
    code = "kernel void k(ulong a, int4 v, global ulong *y) { y[get_global_id(0)] = a + v.z; }"
    args = "a: {type: ulong, value: 2**63 + 1}, v: {type: int4, value: [1, 2, n, 4]}"
    manifest = f"args: {{{args}, y: {{type: ulong, shape: n, role: out}}}}\n"
    accepted(run(code, manifest + "reference: {y: 2**63 + 25}"))
    assert run(code, manifest + "reference: {y: 2**63 + 24}").status == "wrong_output"


BODIES = """
typedef struct ATTRIBUTE { char tag; float3 pos; short id[3]; double mass; } Body;
struct Step { uchar on; float2 dt; };
kernel void k(struct Step step, global const Body *from, global Body *to) {
    Body body = from[get_global_id(0)];
    body.pos += step.dt.y * step.on;
    body.id[2] += ID;
    to[get_global_id(0)] = body;
}"""
STRUCTS = """
structs:
  Body: {tag: char, pos: float3, id: "short[3]", mass: double}
  Step: {on: uchar, dt: float2}
args:
  step: {type: Step, value: {on: 2, dt: [9, 0.25]}}
  before: {type: Body, shape: n, role: in}
  after: {type: Body, shape: n, role: out}
reference: host.py:moved
""".replace("{on:", "{'on':")
MOVED = """
def moved(before, step):
    assert all(len(np.unique(before[field])) > 9 for field in before.dtype.names)
    before["pos"] += step["dt"][1] * step["on"]
    return {"after": before}
"""


@pytest.mark.parametrize(("attribute", "nbytes"), [("", 48), ("__attribute__((aligned(64)))", 64)])
def test_structs_get_the_devices_padding(run, attribute, nbytes):
    result = run(BODIES.replace("ATTRIBUTE", attribute).replace("ID", "0"), STRUCTS, host=MOVED)
    accepted(result)
    assert result.bytes == 2 * 24 * nbytes


def test_a_packed_struct_may_hold_another_struct(run):
    code = "typedef struct { int a; } In;\n"
    code += "typedef struct __attribute__((packed)) { char c; In in; } Out;\n"
    code += "kernel void k(global const Out *x, global int *y) {"
    code += "y[get_global_id(0)] = x[get_global_id(0)].in.a; }"
    manifest = """
        structs: {In: {a: int}, Out: {c: char, in: In}}
        args: {x: {type: Out, shape: n, role: in}, y: {type: int, shape: n, role: out}}
        reference: {y: "x['in']['a']"}"""
    result = run(code, manifest)
    accepted(result)
    assert result.bytes == 24 * (5 + 4)


def test_a_wrong_field_is_named(run):
    code = BODIES.replace("ATTRIBUTE", "")
    assert "of after.id are wrong" in run(code.replace("ID", "1"), STRUCTS, host=MOVED).reason
    code = code.replace("ID", "0")
    retyped = run(code, STRUCTS.replace("mass: double", "mass: long"), host=MOVED)
    assert "field mass is no long" in retyped.reason
    assert "weight" in run(code, STRUCTS.replace("mass:", "weight:"), host=MOVED).reason


def test_struct_fields_are_naturally_aligned_by_default():
    body = element_type("B", "float", {"B": {"a": "char", "b": "float3", "c": "real[2]"}})
    assert ([member.offset for member in body.members], body.nbytes) == ([0, 16, 32], 48)


def test_a_3d_kernel_builds_from_several_files_with_includes_and_defines(run, any_lab):
    (any_lab.folder / "lib").mkdir()
    (any_lab.folder / "lib/index.h").write_text("#define AT(x, y, z) ((z) * h + (y)) * w + (x)\n")
    (any_lab.folder / "types.cl").write_text("#ifdef SINGLE\ntypedef float T;\n#endif")
    code = """#include <index.h>
    kernel void k(int w, int h, int d, global T *v) {
        int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
        if (x < w && y < h && z < d) v[AT(x, y, z)] = z; }"""
    manifest = """
        source: [types.cl, k.cl]
        include_dirs: lib
        defines: [SINGLE]
        dims: [w, h, d]
        args:
          w: {type: int, value: w}
          h: {type: int, value: h}
          d: {type: int, value: d}
          v: {type: float, shape: [d, h, w], role: out}
        global_size: [w, h, d]
        local_size: 4X2X2
        reference: {v: "np.arange(d)[:, None, None]"}"""
    accepted(run(code, manifest, (5, 6, 7)))


ELIMINATION = """
kernel void factors(global const float *a, global float *f, int n, int t) {
    int row = t + 1 + get_global_id(0);
    if (row < n) f[row] = a[row * n + t] / a[t * n + t];
}
kernel void subtract(global float *a, global const float *f, int n, int t) {
    int column = get_global_id(0), row = t + 1 + get_global_id(1);
    if (row < n && column < n) a[row * n + column] -= f[row] * a[t * n + column];
}"""
LOOP = """
global_size: null
args:
  n: {type: int, value: n}
  t: {type: int, value: pivot}
  a: {type: float, shape: [n, n], role: inout, init: "host.py:dominant"}
  f: {type: float, shape: n, role: scratch}
stages:
  - times: n - 1
    index: pivot
    stages:
      - {entry: factors, args: [a, f, n, t], global_size: n - 1 - pivot, local_size: 4}
      - {entry: subtract, args: [a, f, n, t], global_size: [n, n - 1 - pivot], local_size: 2x2}
reference: host.py:upper
"""
UPPER = """
def dominant(n, rng): return rng.uniform(-1, 1, (n, n)) + n * np.eye(n)
def upper(a, n):
    for t in range(n - 1): a[t + 1 :] -= np.outer(a[t + 1 :, t] / a[t, t], a[t])
    return {"a": a}
"""


@pytest.mark.parametrize("timing", Timing)
def test_stages_in_a_loop_are_timed_one_by_one(run, timing):
    result = run(ELIMINATION, LOOP, 9, UPPER, timing=timing, iterations=1)
    accepted(result)
    row = as_row(result)
    assert min(row["stage.factors_s"], row["stage.subtract_s"]) > 0
    # There is only one sample, so the medians of the stages add up exactly.
    if timing is not Timing.AMORTIZED:
        assert row["stage.factors_s"] + row["stage.subtract_s"] == pytest.approx(row["kernel_s"])


def test_a_stage_that_does_not_match_is_named(run):
    result = run(
        ELIMINATION,
        LOOP.replace("[a, f, n, t], global_size: [", "[a, n, f, t], global_size: ["),
        9,
        UPPER,
    )
    assert "Kernel subtract" in result.reason
    assert "argument n is a buffer in the kernel" in result.reason


FLIP = """
kernel void k(read_only image2d_t from, write_only image2d_t to, sampler_t s, int w) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    if (at.x < w - MISSED) write_imagef(to, at, read_imagef(from, s, at + (int2)(1, 0)).wzyx);
}"""
IMAGES = """
dims: [w, h]
params: {MISSED: 0}
args:
  source: {type: image2d_t, pixel: uchar4, normalized: true, shape: [h, w], role: in}
  target: {type: image2d_t, shape: [h, w], role: out}
  s: {type: sampler_t, addressing: clamp_to_edge}
  w: {type: int, value: w}
global_size: [w, h]
reference: {target: "source[:, np.minimum(np.arange(w) + 1, w - 1), ::-1] / 255"}
"""


def test_images_are_read_written_and_checked(run, any_lab):
    accepted(run(FLIP, IMAGES, (13, 7), timing=Timing.SYSTEM))
    assert "target[0, 12, 0] = nan" in run(FLIP, IMAGES, (13, 7), params={"MISSED": 1}).reason
    most = any_lab.session.device.max_image[0]
    too_wide = run(FLIP, IMAGES, (most + 1, 1))
    assert (too_wide.status, f"{most:,} (IMAGE2D_MAX_WIDTH)" in too_wide.reason) == (
        "skipped",
        True,
    )


def test_a_data_file_of_another_size_is_skipped_by_name(run, any_lab):
    np.save(any_lab.folder / "x.npy", np.ones(5))
    code = "kernel void k(global float *x) { x[get_global_id(0)] += 1; }"
    manifest = "args: {x: {type: float, shape: n, role: inout, init: x.npy}}\nreference: {x: 2}"
    accepted(run(code, manifest, 5))
    assert "x.npy) has shape (5,); this size needs (6,)" in run(code, manifest, 6).reason


@pytest.mark.parametrize(
    ("parameter", "kind", "statement"),
    [
        ("global bool *y", "uchar, shape: n", "y[i] = true;"),
        ("global float (*y)[1]", "float, shape: [n, 1]", "y[i][0] = 1;"),
        (
            "global Grid *y",
            "Grid, shape: n",
            "y[i].on = 1; for (int j = 0; j < 6; j++) y[i].m[j / 3][j % 3] = 1;",
        ),
    ],
)
def test_bools_and_arrays_work_as_elements_and_as_fields(run, parameter, kind, statement):
    code = "typedef struct { bool on; float m[2][3]; } Grid;\n"
    code += f"kernel void k({parameter}) {{ int i = get_global_id(0); {statement} }}"
    expected = "dict(on=1, m=1)" if "Grid" in kind else "1"
    manifest = "structs: {Grid: {'on': uchar, m: 'float[2][3]'}}\n"
    accepted(
        run(
            code,
            manifest + f"args: {{y: {{type: {kind}, role: out}}}}\nreference: {{y: '{expected}'}}",
        )
    )


def test_macros_can_come_from_options_and_hold_types_or_exponents(run, any_lab):
    (any_lab.folder / "inc").mkdir()
    (any_lab.folder / "inc/one.h").write_text("#define ONE ((WHOLE)1)\n")
    code = "#include <one.h>\nkernel void k(global T *y) { y[get_global_id(0)] = ONE * SMALL; }"
    manifest = """
        options: -I inc -D WHOLE="unsigned int"
        params: {SMALL: 1e-3}
        defines: {T: REAL}
        args: {y: {type: real, shape: n, role: out}}
        reference: {y: SMALL * 1}"""
    accepted(run(code, manifest, dtype="double"))


def test_a_formula_with_no_value_skips_only_its_size(run):
    code = "kernel void k(global float *y) { y[get_global_id(0)] = 1; }"
    manifest = "args: {y: {type: float, shape: n, role: out}}\nflops: n * log2(n - 1)"
    assert [run(code, manifest, size).status for size in (1, 2)] == ["skipped", "ok"]


def test_a_loop_iteration_with_an_empty_range_launches_nothing(run):
    accepted(run(ELIMINATION, LOOP.replace("times: n - 1", "times: n"), 5, UPPER))
