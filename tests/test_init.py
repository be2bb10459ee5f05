"""`init`, and the JSON Schema that it points editors to."""

import json

import jsonschema
import pytest
import yaml
from kit import ROOT, load_manifest

from runner.manifest import guess
from runner.manifest.json_schema import manifest_schema
from runner.manifest.signature import Parameter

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


def test_a_plain_kernel_runs_at_once_and_is_never_overwritten(cli, tmp_path):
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


def test_a_file_of_kernels_with_typedefs_macros_and_structs(cli, tmp_path):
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
    assert guess.role(Parameter("x", "int", "global", read_only=False), text) == role


def test_the_published_schema_is_the_models():
    assert json.loads((ROOT / "conf/manifest.schema.json").read_text()) == manifest_schema()


@pytest.mark.parametrize(
    "path", sorted((ROOT / "conf/kernel").glob("*.yaml")), ids=lambda p: p.stem
)
def test_the_schema_takes_the_built_ins_and_not_a_typo(path):
    data = yaml.safe_load(path.read_text())
    jsonschema.validate(data, manifest_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(data | {"flop": 1}, manifest_schema())
