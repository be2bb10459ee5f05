"""NULL buffers, global offsets and `constant` buffers."""

import pyopencl as cl
import pytest
from kit import RIGHT, load_manifest, point, refused, require, write_kernel

from runner.backends.opencl.program import Kernel
from runner.errors import UserError

OPTIONAL_BIAS = "if (i < n) y[i] = 2 * x[i] + (bias ? bias[i] : 0);"
NULL_BIAS = {
    "extra": ", global const float *bias",
    "args": {"bias": {"type": "float", "role": "null_pointer"}},
}
FROM_100 = "const int j = i - 100; if (j < n) y[j] = 2 * x[j];"


def test_a_variant_turns_a_buffer_into_null(any_lab):
    path = write_kernel(
        any_lab.folder,
        OPTIONAL_BIAS,
        extra=NULL_BIAS["extra"],
        args={"bias": {"type": "float", "shape": ["n"], "role": "in"}},
        reference={"y": "2 * x + (0 if bias is None else bias)"},
        variants={"biased": {}, "plain": {"args": {"bias": {"role": "null_pointer"}}}},
    )
    manifest = load_manifest(path)
    point_runner = any_lab.point_runner(manifest)
    for variant, nbytes in (("biased", 1200), ("plain", 800)):
        result = point_runner.measure(point(manifest, 100, variant), 0).result
        assert (result.verified, result.bytes) == (True, nbytes), result.reason


def test_null_needs_a_buffer_parameter(lab):
    result = lab.measure(args=NULL_BIAS["args"], extra=", float bias")
    refused(result, "build_failed", "bias is a scalar in the kernel and a buffer in the manifest")


def test_a_global_offset_shifts_the_ids_and_may_not_be_negative(any_lab):
    assert any_lab.measure(FROM_100, global_offset=["50 + 50"]).verified
    refused(any_lab.measure(FROM_100, global_offset=["-n"]), "skipped", "global_offset is .-1000")


def test_the_offset_of_a_stage_can_use_its_loop_index(lab):
    quarter = {
        "entry": "twice",
        "args": ["n", "x", "y"],
        "global_size": ["n // 4"],
        "global_offset": ["step * n // 4"],
    }
    assert lab.measure(n=64, stages=[{"times": 4, "stages": [quarter]}]).verified


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"global_offset": [1, 2]}, "global_offset: give 1 sides"),
        ({"global_offset": ["m"]}, "global_offset: .*'m'"),
        ({"global_offset": 1, "stages": [{"entry": "e", "global_size": 1}]}, "to each stage"),
        ({"args": {"p": {"type": "image2d_t", "role": "null_pointer"}}}, "no NULL image"),
        ({"args": {"p": {"type": "int", "role": "null_pointer", "value": 0}}}, "takes no role"),
    ],
)
def test_a_wrong_offset_or_null_pointer_in_a_manifest_is_named(tmp_path, fields, message):
    with pytest.raises(UserError, match=message):
        load_manifest(write_kernel(tmp_path, **fields))


@pytest.mark.parametrize("verb", ["check", "audit"])
def test_other_verbs_launch_with_null_and_an_offset(cli, verb):
    if verb == "check":
        require("oclgrind")
    body = "const int j = i - 100; if (j < n) y[j] = 2 * x[j] + (bias ? bias[j] : 0);"
    write_kernel(cli.cwd, body, global_offset=[100], size=64, **NULL_BIAS)
    done = cli(verb, "kernel=twice.yaml", *(["device=cpu"] if verb == "audit" else []))
    assert done.status == 0, done.text


def test_a_constant_buffer_has_its_exact_size_up_to_the_limit(any_lab, monkeypatch):
    sizes, bind = [], Kernel.bind

    def record(kernel, *arguments):
        if kernel.name == "last":
            sizes.append(arguments[1].size)
        return bind(kernel, *arguments)

    monkeypatch.setattr(Kernel, "bind", record)
    code = "".join(
        f"kernel void {name}(int n, {space} float *x, global float *y) {{ *y = 2 * x[n - 1]; }}\n"
        for name, space in (("roomy", "global"), ("last", "constant"))
    )
    fields = {"global_size": [1], "local_size": [1], "reference": {"y": "2 * x[-1:]"}}
    variants = {"roomy": {"entry": "roomy"}, "last": {"entry": "last"}}
    path = write_kernel(
        any_lab.folder, code=code, args={"y": {"shape": [1]}}, variants=variants, **fields
    )
    manifest = load_manifest(path)
    point_runner, most = any_lab.point_runner(manifest), any_lab.session.device.constant_bytes // 4
    assert point_runner.measure(point(manifest, 2 * most, "roomy"), 0).result.verified
    for n in (most, 16, most - 1):
        sizes.clear()
        assert point_runner.measure(point(manifest, n, "last"), 0).result.verified
        assert set(sizes) == {4 * n}
    refused(
        point_runner.measure(point(manifest, most + 1, "last"), 0).result, "skipped", "constant"
    )


def test_a_buffer_that_a_later_stage_reads_as_constant_keeps_its_guards(any_lab):
    code = f"""
    kernel void spill(int n, global float *t) {{ t[n] = 0; }}
    kernel void twice(int n, constant float *t, global float *x, global float *y) {{
        const int i = get_global_id(0);
        {RIGHT}
    }}"""
    stages = [
        {"entry": "spill", "args": ["n", "t"], "global_size": [8]},
        {"entry": "twice", "args": ["n", "t", "x", "y"], "global_size": ["n"]},
    ]
    scratch = {"t": {"type": "float", "shape": ["n"], "role": "scratch"}}
    result = any_lab.measure(code=code, args=scratch, stages=stages)
    refused(result, "wrong_output", "past the end of t")


def test_a_point_is_skipped_if_the_driver_limits_the_sum_of_constant_buffers(lab, monkeypatch):
    launch = Kernel.launch

    def refuse(kernel, *ranges):
        if kernel.name == "twice":
            raise cl.RuntimeError("OUT_OF_RESOURCES")
        return launch(kernel, *ranges)

    monkeypatch.setattr(Kernel, "launch", refuse)
    table = {"type": "uchar", "shape": [lab.session.device.constant_bytes], "role": "in"}
    extra = ", constant uchar *a, constant uchar *b"
    result = lab.measure(args={"a": table, "b": table}, extra=extra)
    refused(result, "skipped", "Buffers a, b are .* together")
