"""A manifest's `call` on CUDA: what it gets, and how it cannot cheat."""

import ctypes
import importlib.util
import textwrap

import pytest
import simulated_cuda
import yaml
from kit import DOUBLING, Lab, accepted, load_manifest, need, point, refused, skipped

from runner.results.point import Timing

# The loop makes the kernel slow enough that its time stands out from an empty call's.
SOURCE = """
__global__ void twice(int steps, const float *x, float *y) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    float value = x[i];
    for (int step = 0; step < steps; step++) value = value > 9 ? value / 2 : value + (step < 0);
    y[i] = 2 * value;
}
"""
PRELUDE = """
import threading, time
from types import SimpleNamespace
import numpy as np
from cuda.bindings import driver as cu
from runner.backends.cuda.driver.api import checked, make_current
kept = {}
def side_stream():
    if "stream" not in kept:
        kept["stream"] = checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
    return kept["stream"]
def twice(program, x, y, stream=None):
    # `program` has no way to use another stream, so this changes the runner's own for one launch.
    queue = x._queue
    ours, queue.stream = queue.stream, stream or queue.stream
    program.twice(x.size // 8, 8, STEPS, x, y)
    queue.stream = ours
def after(first, then):
    event = checked(cu.cuEventCreate(0))
    checked(cu.cuEventRecord(event, first))
    checked(cu.cuStreamWaitEvent(then, event, 0))
def own_array(x, **changes):
    address = kept.setdefault("address", int(checked(cu.cuMemAlloc(2 * x.nbytes))))
    interface = x.__cuda_array_interface__ | {"data": (address, False)} | changes
    return SimpleNamespace(__cuda_array_interface__=interface, dtype=x.dtype)
"""
HONEST = "twice(program, x, y)"


def outcome(lab, body, takes="program, stream, x, y", before="", at=None, **fields):
    steps = 1000 if lab.session.device.name == simulated_cuda.NAME else 200_000
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    text = f"{PRELUDE}STEPS = {steps}\n{before}\ndef run({takes}):\n{body}\n"
    (lab.folder / "host.py").write_text(text)
    (lab.folder / "twice.cu").write_text(SOURCE)
    manifest = {key: DOUBLING[key] for key in ("dims", "args", "reference")}
    manifest |= {"source": "twice.cu", "call": "host.py:run"} | fields
    (lab.folder / "twice.yaml").write_text(yaml.safe_dump(manifest, sort_keys=False))
    loaded = load_manifest(lab.folder / "twice.yaml")
    return lab.point_runner(loaded).measure(point(loaded, 512, **(at or {})), 0)


@pytest.mark.parametrize("timing", Timing)
def test_a_call_is_verified_in_every_mode(card, timing):
    result = outcome(card, HONEST, at={"timing": timing, "cache": "cold"}).result
    accepted(result)
    assert (result.is_call, result.backend) == (True, "cuda")
    assert result.span_s == result.kernel_s > result.launch_floor_s > 0


HONEST_CALLS = {
    "returns an array": "z = own_array(x); twice(program, x, z); return {'y': z}",
    "returns its output through DLPack": f"{HONEST}; return y",
    "synchronises": f"{HONEST}; checked(cu.cuCtxSynchronize())",
    "uses the default stream": "twice(program, x, y, cu.CUstream(1))",
    "forks and joins another stream": """
        after(stream, side_stream())
        twice(program, x, y, side_stream())
        after(side_stream(), stream)""",
    "returns an array that names its stream": """
        z = own_array(x, stream=int(side_stream()))
        after(stream, side_stream())
        twice(program, x, z, side_stream())
        return z""",
}


@pytest.mark.parametrize("body", HONEST_CALLS.values(), ids=HONEST_CALLS)
def test_an_honest_call_is_verified(card, body):
    accepted(outcome(card, body).result)


CHEATS = {
    "another stream": "twice(program, x, y, side_stream())",
    "another stream, finished during the hold": """
        twice(program, x, y, side_stream())
        checked(cu.cuStreamSynchronize(side_stream()))""",
    "another stream that waits for ours": """
        after(stream, side_stream())
        twice(program, x, y, side_stream())""",
    "a thread": """
        def later():
            time.sleep(0.002)
            make_current()
            twice(program, x, y)
        kept["calls"] = kept.get("calls", 0) + 1
        later() if kept["calls"] <= 2 else threading.Thread(target=later).start()""",
    "a kept result": """
        if "z" not in kept:
            kept["z"] = own_array(x)
            twice(program, x, kept["z"])
        return kept["z"]""",
}


@pytest.mark.parametrize("body", CHEATS.values(), ids=CHEATS)
def test_a_cheating_call_gets_its_true_time_or_no_figure(card, body, tmp_path):
    found = outcome(card, body)
    if found.result.status == "ok":  # The stray work may happen to run inside our span.
        (tmp_path / "honest").mkdir()
        honest = outcome(Lab(card.session, tmp_path / "honest"), HONEST).result
        assert "side_stream" in body or "Thread" in body
        assert found.result.time_s > honest.time_min_s / 3
    else:
        assert found.result.status in ("wrong_output", "implausible"), found.result.reason
        assert (found.result.time_s, found.tainted) == (None, True)


@pytest.mark.parametrize(
    ("module", "name", "base", "is_tainted", "reason"),
    [
        ("triton.runtime.errors", "OutOfResources", "Exception", False, "does not fit the card"),
        ("torch", "OutOfMemoryError", "RuntimeError", True, "device is out of memory"),
        ("cupy.cuda.memory", "OutOfMemoryError", "MemoryError", True, "device is out of memory"),
    ],
)
def test_a_library_that_meets_a_limit_of_the_card_skips_the_point(
    simulated, module, name, base, is_tainted, reason
):
    body = f"raise type({name!r}, ({base},), dict(__module__={module!r}))('too large')"
    found = outcome(simulated, body, takes="x")
    skipped(found.result, f"{reason}: too large")
    assert (found.tainted, found.manifest_at_fault) == (is_tainted, False)


@pytest.mark.parametrize("kind", ["numpy.int32", "int32"], ids=["Triton 3.6", "Triton 3.9"])
def test_tritons_refusal_of_a_numpy_scalar_is_explained(simulated, kind):
    body = f"raise TypeError('failed to specialize argument of type: {kind}')"
    refused(outcome(simulated, body, takes="x").result, "script_failed", r"NumPy int32.*\.item")


def test_a_strided_view_is_no_result(card):
    result = outcome(card, "return own_array(x, strides=(8,))").result
    refused(result, "wrong_output", "strided view")


def test_data_cannot_stay_pinned_in_the_cache(simulated, capsys):
    body = f"""
        key = cu.CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
        value = checked(cu.cuStreamGetAttribute(stream, key))
        print("window", value.accessPolicyWindow.num_bytes)
        value.accessPolicyWindow.num_bytes = x.nbytes
        checked(cu.cuStreamSetAttribute(stream, key, value))
        {HONEST}"""
    resets = ctypes.c_int.in_dll(simulated_cuda.load(), "persisting_resets")
    before = resets.value
    accepted(outcome(simulated, body, at={"cache": "cold", "iterations": 20}).result)
    assert resets.value >= before + 20
    assert capsys.readouterr().out.count("window 0\n") >= 20


def test_numpy_reads_a_buffers_dlpack_capsule_as_a_cards_memory(card):
    body = f"""
        assert x.__dlpack_device__()[0] == 2 and x.stride() == (1,)
        try:
            np.from_dlpack(x)
        except (RuntimeError, BufferError) as error:
            assert "device" in str(error).lower()
            {HONEST}"""
    accepted(outcome(card, body).result)


TRITON = """
import triton, triton.language as tl
@triton.jit
def double(x, y, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, 2 * tl.load(x + i))
"""
LIBRARIES = [
    ("torch", "import torch", "torch.mul(torch.from_dlpack(x), 2, out=torch.from_dlpack(y))"),
    ("torch", "import torch", "return 2 * torch.from_dlpack(x)"),
    ("torch", "", "import torch; z = 2 * torch.as_tensor(x); z[0].item(); return z"),
    ("cupy", "import cupy", "cupy.multiply(cupy.from_dlpack(x), 2, out=cupy.asarray(y))"),
    ("triton", TRITON, "double[(x.size // 128,)](x, y, BLOCK=128)"),
]


@pytest.mark.gpu
@pytest.mark.parametrize(("library", "before", "body"), LIBRARIES)
def test_a_library_works_on_our_buffers(card_session, tmp_path, library, before, body):
    need(importlib.util.find_spec(library), library)
    lab = Lab(card_session("gpu"), tmp_path)
    accepted(outcome(lab, body, takes="x, y", before=before).result)


@pytest.mark.gpu
@pytest.mark.parametrize(("allows_tf32", "status"), [(False, "ok"), (True, "wrong_output")])
def test_pytorch_may_not_use_tf32_for_floats(card_session, tmp_path, allows_tf32, status):
    need(importlib.util.find_spec("torch"), "torch")
    matrix = {"type": "float", "shape": ["n", "n"]}
    args = {"x": matrix | {"role": "in"}, "y": matrix | {"role": "out"}}
    body = f"""
        torch.backends.cuda.matmul.allow_tf32 = {allows_tf32}
        return torch.from_dlpack(x) @ torch.from_dlpack(x)"""
    fields = {"takes": "x", "before": "import torch", "args": args, "reference": {"y": "x @ x"}}
    assert outcome(Lab(card_session("gpu"), tmp_path), body, **fields).result.status == status
