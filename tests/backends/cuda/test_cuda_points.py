"""Measure points that use what only CUDA has. `tests/conformance/` has the rest."""

import ctypes
from pathlib import Path

import pytest
import simulated_cuda
from cuda.bindings import driver
from kit import accepted, refused

from runner.backends.cuda import backend, nvrtc
from runner.backends.cuda.probes import tensor_instruction
from runner.errors import UserError
from runner.results.device import MATRIX_SCALARS
from runner.results.rates import rates

INDEX = "const int i = blockIdx.x * blockDim.x + threadIdx.x;"
REALS = {"x": {"type": "real"}, "y": {"type": "real"}}


def measure(lab, body, kind="float", extra="", before="", **fields):
    code = f"{before}__global__ void twice(int n, {kind} *x, {kind} *y{extra}) {{ {INDEX} {body} }}"
    return lab.measure(code=code, suffix=".cu", **fields)


@pytest.mark.parametrize("dtype", ["half", "bfloat16"])
@pytest.mark.parametrize(
    ("value", "fault"),
    [
        ("REAL(2.0f) * x[i]", None),
        ("REAL(i == 7 ? 2.3f : 2.0f) * x[i]", r"1 of 1,000 .* y\[7\] = "),
        ("i ? REAL(2.0f) * x[i] : y[i]", r"y\[0\] = nan.*never written"),
    ],
    ids=["right", "wrong", "unwritten"],
)
def test_16_bit_floats_are_judged(card, dtype, value, fault):
    args = REALS | {"x": {"type": "real", "init": {"uniform": [1, 2]}}}
    result = measure(card, f"if (i < n) y[i] = {value};", "REAL", args=args, at={"dtype": dtype})
    if fault:
        refused(result, "wrong_output", fault)
    else:
        accepted(result)
        assert (result.backend, result.rel_error) == ("cuda", 0)


@pytest.mark.parametrize(("terms", "status"), [("n", "ok"), ("n - n / 4", "wrong_output")])
def test_a_reference_does_not_add_up_in_bfloat16(card, terms, status):
    body = f"float sum = 0; for (int j = 0; j < {terms}; j++) sum += float(x[j]); y[0] = sum;"
    args = {"x": {"type": "bfloat16", "init": {"uniform": [0, 1]}}}
    args["y"] = {"type": "bfloat16", "shape": [1]}
    fields = {"args": args, "global_size": [1], "local_size": [1], "reference": {"y": "x.sum()"}}
    result = measure(card, body, "__nv_bfloat16", before="#include <cuda_bf16.h>\n", **fields)
    assert (result.status, result.verified) == (status, status == "ok")


def test_structs_packed_vectors_and_dynamic_shared_memory_reach_the_kernel(card):
    before = "struct Body { char alive; float3 pos; double mass; };\n"
    body = """extern __shared__ float tile[];
    tile[threadIdx.x] = bodies[i].pos.z * bodies[i].mass + points[i].y;
    __syncthreads();
    y[i] = tile[blockDim.x - 1 - threadIdx.x];"""
    args = {
        "bodies": {"type": "Body", "shape": ["n"], "role": "in"},
        "points": {"type": "float3", "shape": ["n"], "role": "in"},
        "tile": {"type": "float", "shape": ["local_x"], "role": "local"},
    }
    expected = (
        "(bodies['pos'][:, 2] * bodies['mass'] + points[:, 1]).reshape(-1, 8)[:, ::-1].ravel()"
    )
    structs = {"Body": {"alive": "char", "pos": "float3", "mass": "double"}}
    fields = {"args": args, "structs": structs, "reference": {"y": expected}}
    accepted(measure(card, body, extra=", Body *bodies, float3 *points", before=before, **fields))


def test_a_pipeline_has_a_time_for_each_stage(card):
    before = f"__global__ void negate(int n, float *y) {{ {INDEX} y[i] = -y[i]; }}\n"
    stages = [
        {"entry": "twice", "args": ["n", "x", "y"], "global_size": ["n"]},
        {"entry": "negate", "args": ["n", "y"], "global_size": ["n"]},
    ]
    result = measure(card, "y[i] = -2 * x[i];", before=before, stages=stages, global_size=None)
    accepted(result)
    assert list(result.stages_s) == ["twice", "negate"]
    assert result.span_s == pytest.approx(result.kernel_s, rel=0.05)


def test_a_point_runs_although_other_code_has_changed_the_current_context(card):
    driver.cuCtxSetCurrent(0)
    accepted(measure(card, "y[i] = 2 * x[i];"))


def test_a_card_that_allows_only_one_context_says_how_to_reach_it(simulated):
    is_taken = ctypes.c_int.in_dll(simulated_cuda.load(), "is_taken")
    is_taken.value = 1
    try:
        with pytest.raises(UserError, match=r"only one context.*use device=cuda:0"):
            backend.open_device("cuda:0")
    finally:
        is_taken.value = 0


def test_a_kernel_counts_its_work_in_64_bits(card):
    extra = "\n#ifdef COUNT\n, unsigned long long *count\n#endif\n"
    body = "y[i] = 2 * x[i];\n#ifdef COUNT\nif (i == 0) *count += 1ull << 33;\n#endif\n"
    counting = {"define": "COUNT", "type": "ulong"}
    result = measure(card, body, extra=extra, counting=counting, items="count")
    accepted(result)
    assert result.items == 2**33


def test_a_kernel_on_the_tensor_cores_is_held_to_their_ceiling(card):
    body = """unsigned d = 0, zero = n < 0;
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %0}, {%1, %1}, {%1}, "
                 "{%1, %1};" : "=r"(d) : "r"(zero));
    y[i] = 2 * x[i];"""
    fields = {"n": 1024, "local_size": [32]}
    plain, tensor = measure(card, "y[i] = 2 * x[i];", **fields), measure(card, body, **fields)
    accepted(tensor)
    assert tensor.peak_gflops > 2 * plain.peak_gflops
    assert rates(tensor).pct_roofline > 0


@pytest.mark.parametrize("capability", [75, 80, 90])
def test_every_probe_of_the_tensor_cores_builds(capability):
    text = (Path(nvrtc.__file__).parent / "tensor_probe.cu").read_text()
    instructions = filter(None, (tensor_instruction(one, capability) for one in MATRIX_SCALARS))
    for instruction in instructions:
        cubin = nvrtc.compile_cubin(text, capability, instruction.options())
        assert cubin.ptx.count(f".{instruction.types} ") == instruction.steps
        assert "0 bytes spill stores" in cubin.log


def test_cuda_code_that_is_built_as_opencl_says_which_field_is_missing(lab):
    refused(lab.measure(code="__global__ void twice() {}"), "build_failed", "Add `backend: cuda`")
