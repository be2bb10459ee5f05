"""Build CUDA kernels with the real NVRTC, and check what a card would be asked to launch."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from kit import GPU, load_manifest, point, write_kernel

from runner.backends.cuda.compiler import Compiler
from runner.backends.cuda.nvrtc import BuildError, compile_cubin
from runner.backends.cuda.source.limits import default_block
from runner.errors import UserError
from runner.workload.outcome import PointAborted
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import build_workload

CARD = replace(GPU, compute_capability=90, local_bytes=227 * 1024)
INDEX = "int i = blockIdx.x * blockDim.x + threadIdx.x;"


def twice(body="if (i < n) y[i] = 2 * x[i];", kind="float", extra="", before=""):
    return (
        f"{before}__global__ void twice(int n, const {kind} *__restrict__ x, {kind} *y{extra}) {{\n"
        f"    {INDEX}\n    {body}\n}}\n"
    )


class RecordingLoader:
    """Takes the place of the driver. It loads nothing, and lists the launches that it is given."""

    device = CARD

    def __init__(self, max_threads=1024):
        self.max_threads = max_threads
        self.launches = []

    def load(self, image):
        assert image.startswith(b"\x7fELF")
        return SimpleNamespace(function=lambda symbol: self._function(image, symbol))

    def _function(self, image, symbol):
        assert f"\0{symbol}\0".encode() in image

        def prepare(grid, block, shared_bytes, arguments):
            launch = SimpleNamespace(
                symbol=symbol, grid=grid, block=block, shared=shared_bytes, arguments=arguments
            )
            return lambda: self.launches.append(launch)

        return SimpleNamespace(max_threads=self.max_threads, prepare=prepare)

    def address(self, memory):
        return memory

    def timed(self, launches):
        return [launch() for launch in launches]


@pytest.fixture
def workload_of(tmp_path):
    def make(code, at=None, structs_built=None, **fields):
        manifest = load_manifest(write_kernel(tmp_path, code=code, suffix=".cu", **fields))
        resolved = resolve_point(point(manifest, **({"size": 1000} | (at or {}))), manifest, CARD)
        return build_workload(resolved, structs_built)

    return make


@pytest.fixture
def build(workload_of):
    """Build a kernel, and launch it on a `RecordingLoader`, as the worker does."""

    def run(code, max_threads=1024, **fields):
        loader, workload = RecordingLoader(max_threads), workload_of(code, **fields)
        compiler = Compiler(loader)
        compiler.require_limits(workload, 0)
        executable = compiler.build(workload)
        workload = build_workload(workload.resolved, executable.structs)
        executable.require_limits(workload)
        memory = {array.name: 4096 * array.position for array in workload.arrays}
        executable.bind(workload, memory).enqueue()
        return SimpleNamespace(
            executable=executable,
            ptx=executable.generated_code().decode(),
            workload=workload,
            launches=loader.launches,
            resources=executable.resources(workload.launches[0]),
        )

    return run


@pytest.fixture
def refusal(build):
    def run(status, pattern, code, **fields):
        with pytest.raises(PointAborted) as aborted:
            build(code, **fields)
        assert aborted.value.status == status, aborted.value.reason
        assert re.search(pattern, aborted.value.reason, re.DOTALL), aborted.value.reason
        return aborted.value

    return run


@pytest.mark.parametrize("linkage", ["", 'extern "C" ', "static "])
def test_the_only_kernel_is_launched_with_global_size_counted_in_threads(build, linkage):
    built = build(twice(before=linkage), local_size=[64])
    (launch,) = built.launches
    assert (launch.grid, launch.block, launch.shared) == ((16, 1, 1), (64, 1, 1), 0)
    expected = (np.int32(1000), np.uint64(4096), np.uint64(8192))
    assert launch.arguments == [value.tobytes() for value in expected]
    assert built.resources.registers > 0
    assert (built.resources.spill_bytes, built.resources.occupancy) == (0, 1)
    assert built.resources.compiler_warning is built.resources.printf is None
    assert not built.executable.keeps_state


TEMPLATE = f"""namespace blas {{ namespace {{
template <typename T, const int FACTOR> __global__ void scale(int n, const T *x, T *y) {{
    {INDEX}
    if (i < n) y[i] = T(FACTOR) * x[i];
}}
}} }}"""
REALS = {"x": {"type": "real"}, "y": {"type": "real"}}


@pytest.mark.parametrize(
    ("dtype", "mangled"),
    [("double", "d"), ("half", "6__half"), ("bfloat16", "13__nv_bfloat16"), ("uchar", "h")],
)
def test_a_template_takes_real_and_a_param_of_its_parameters_name(build, dtype, mangled):
    at = {"dtype": dtype, "params": {"FACTOR": 3}}
    entry = "blas::scale<REAL,\N{NO-BREAK SPACE}FACTOR>"
    built = build(TEMPLATE, at=at, entry=entry, params={"FACTOR": [2]}, args=REALS)
    assert f"5scaleI{mangled}Li3E" in built.launches[0].symbol


@pytest.mark.parametrize(
    ("code", "entry", "pattern"),
    [
        (twice(), "twise", "Unknown entry 'twise'. Did you mean 'twice'"),
        (TEMPLATE, "scale<float, 2>", "Did you mean 'blas::scale'"),
        (TEMPLATE, "blas::scale", "is a template.*blas::scale<typename T, const int FACTOR>"),
        (TEMPLATE, "blas::scale<float, n>", 'identifier "n" is undefined.*`defines`'),
        (TEMPLATE, None, "blas::scale is a template"),
        (TEMPLATE + twice(), None, r"has kernels twice, blas::scale<\.\.\.>. Name one"),
        (twice() + twice(kind="int"), "twice", "does not name exactly one kernel"),
        ("__device__ int one() { return 1; }", None, "has no kernel"),
    ],
)
def test_a_wrong_entry_is_the_manifests_fault(refusal, code, entry, pattern):
    assert refusal("build_failed", pattern, code, entry=entry).manifest_at_fault


@pytest.mark.parametrize(
    ("parameters", "pattern"),
    [
        ("int n, float *x", r"takes 2 arguments \(n, x\) and the manifest lists 3. Remove y"),
        ("size_t n, float *x, float *y", "n has type ulong in the kernel and int in the manifest"),
        ("int n, Real *x, float *y", "x has type double in the kernel"),
        ("int n, float **x, float *y", r"x has type float\* in the kernel"),
        ("int n, float x, float *y", "x is a scalar in the kernel and a buffer in the manifest"),
        ("int n, float *y, float *x", "x is number 3 in the kernel and number 2"),
        ("int n, float *x, const float *y", "y is read-only in the kernel"),
    ],
)
def test_a_signature_that_differs_is_refused(refusal, parameters, pattern):
    code = f"typedef double Real;\n__global__ void twice({parameters}) {{}}"
    assert refusal("build_failed", pattern, code, entry="twice").manifest_at_fault


def test_cudas_types_match_the_manifests(build):
    extra = ", Mode mode, float3 *p, long long big, float (*rows)[4], void *any, float3 v, bool *no"
    buffer = {"shape": [5], "role": "in"}
    args = {
        "mode": {"type": "uchar", "value": 1},
        "p": {"type": "float3"} | buffer,
        "big": {"type": "long", "value": 7},
        "rows": {"type": "float"} | buffer,
        "any": {"type": "short"} | buffer,
        "v": {"type": "float3", "value": [1, 2, 3]},
        "no": {"type": "uchar", "role": "null_pointer"},
    }
    built = build(twice(extra=extra, before="enum class Mode : unsigned char {};"), args=args)
    assert [one.nbytes for one in built.workload.arrays if one.name == "p"] == [5 * 12]
    assert built.launches[0].arguments[-2:] == [np.float32([1, 2, 3]).tobytes(), bytes(8)]


BODY = """struct Tag { char kind; short ids[2][3]; };
struct __align__(32) Body { char alive; float3 pos; Tag tag; double mass; };
"""
STRUCTS = {
    "Tag": {"kind": "char", "ids": "short[2][3]"},
    "Body": {"alive": "char", "pos": "float3", "tag": "Tag", "mass": "double"},
}
BODIES = {"bodies": {"type": "Body", "shape": [2], "role": "in"}}


def test_a_struct_gets_the_compilers_layout(build):
    built = build(twice(extra=", Body *bodies", before=BODY), args=BODIES, structs=STRUCTS)
    layout = built.executable.structs["Body"].dtype
    assert [layout.fields[name][1] for name in layout.names] == [0, 4, 16, 32]
    assert layout.itemsize == 64


@pytest.mark.parametrize(
    ("field", "pattern"),
    [
        ({"mass": "float"}, "field mass is no float in the source, but double"),
        ({"speed": "float"}, 'a field differs from Body.*no member "speed"'),
    ],
)
def test_a_struct_that_differs_is_refused(refusal, field, pattern):
    structs = STRUCTS | {"Body": STRUCTS["Body"] | field}
    code = twice(extra=", Body *bodies", before=BODY)
    refusal("build_failed", pattern, code, args=BODIES, structs=structs)


SHARED = twice(
    "extern __shared__ float tile[]; __shared__ float own[256];"
    "tile[i] = own[i] = x[i]; __syncthreads(); y[i] = tile[n] + own[n];"
)


def local(count, kind="float"):
    return {"type": kind, "shape": [count], "role": "local"}


def test_local_arguments_are_dynamic_shared_memory(build, refusal):
    built = build(SHARED, args={"flag": local(1, "char"), "tile": local(25_000)})
    assert (built.launches[0].shared, len(built.launches[0].arguments)) == (100_004, 3)
    assert built.resources.local_bytes == 101_028
    assert built.resources.limited_by == "local memory"
    refusal("skipped", "needs 241,024 bytes of shared memory", SHARED, args={"tile": local(60_000)})
    refusal("build_failed", "extern __shared__.*role: local", SHARED)


IMAGE = {"x": {"type": "image2d_t", "pixel": "float", "shape": [4, 4]}}
TALL = {"global_size": [1, "n"], "local_size": [1, 1], "at": {"size": 70_000}}
TOO_MUCH = twice("__shared__ float s[99999]; s[i] = x[i]; y[i] = s[n];")


@pytest.mark.parametrize(
    ("code", "fields", "pattern"),
    [
        (twice(), {"args": IMAGE}, "no images or samplers, and x is one"),
        (twice(), {"global_offset": [4]}, "no global_offset"),
        (twice(), {"local_size": [2048]}, "allows 1024. Try 1024"),
        (twice(), {"local_size": [512], "max_threads": 256}, "allows this kernel 256.*Try 256"),
        (twice(), TALL, "70,000 blocks in y; CUDA allows 65,535"),
        (TOO_MUCH, {}, r"48 KiB.*role: local.*tile\.\nptxas error"),
    ],
)
def test_what_a_card_cannot_do_is_skipped(refusal, code, fields, pattern):
    refusal("skipped", pattern, code, **fields)


@pytest.mark.parametrize(
    ("global_size", "max_threads", "round_up", "block"),
    [
        ((4096,), 1024, True, (256,)),
        ((4096,), 128, True, (128,)),
        ((960,), 1024, True, (192,)),
        ((1009,), 1024, True, (256,)),
        ((1000,), 1024, False, (250,)),
        ((7,), 1024, True, (7,)),
        ((640, 480), 1024, True, (32, 8)),
    ],
)
def test_the_default_block(global_size, max_threads, round_up, block):
    assert default_block(global_size, max_threads, round_up, CARD) == block


def test_the_stages_of_a_pipeline_each_get_their_kernel(build):
    stage = {"args": ["n", "x", "y"], "global_size": ["n"]}
    stages = [{"entry": "twice"} | stage, {"entry": "blas::scale<float, 4>"} | stage]
    built = build(TEMPLATE + twice(), stages=stages, global_size=None)
    assert [re.search("twice|scale", one.symbol)[0] for one in built.launches] == ["twice", "scale"]


def test_warnings_printf_spills_and_state_are_those_of_the_launched_kernel(build):
    code = """__device__ int launches;
__noinline__ __device__ void report(int i) {
    printf("%d", i);
}
__global__ void noisy(int n, float *x, float *y) { int unused; report(launches++); }
__global__ void quiet(int n, float *x, float *y) {
    float held[48];
    for (int k = 0; k < 48; k++) held[k] = x[k * n];
    __syncthreads();
    for (int k = 0; k < 48; k++) y[k * n] = held[k];
    if (DEBUG) report(0);
    y[0] = sinf(x[0]);
}"""
    fields = {"defines": {"DEBUG": 0}, "options": ["-O3 -maxrregcount=24"]}
    noisy, quiet = (build(code, entry=entry, **fields) for entry in ("noisy", "quiet"))
    assert noisy.resources.printf.endswith("see twice.cu:3.")
    assert 'twice.cu:5: warning #177-D: variable "unused"' in noisy.resources.compiler_warning
    assert (noisy.executable.keeps_state, noisy.resources.spill_bytes) == (True, 0)
    assert (quiet.executable.keeps_state, quiet.resources.printf) == (False, None)
    assert quiet.resources.spill_bytes > 0


def test_a_macro_that_the_source_overrides_is_refused(build, refusal):
    params = {"TILE": [32]}
    code = twice("y[i] = TILE;", before="#define TILE 16\n")
    refusal("build_failed", "TILE=32 has no effect.*twice.cu, line 1", code, params=params)
    unreached = twice("y[i] = TILE;", before="#if 0\n#define TILE 16\n#endif\n")
    assert str(np.float32(32).view(np.uint32)) in build(unreached, params=params).ptx


def test_tensor_cores_need_no_toolkit(build):
    body = """nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> c;
    nvcuda::wmma::load_matrix_sync(c, x, 16, nvcuda::wmma::mem_row_major);
    nvcuda::wmma::store_matrix_sync(y, c, 16, nvcuda::wmma::mem_col_major);"""
    assert "wmma.store" in build(twice(body, before="#include <mma.h>\n")).ptx


def test_a_kernel_that_synchronises_its_grid_is_skipped(refusal):
    code = twice(
        "cooperative_groups::this_grid().sync();", before="#include <cooperative_groups.h>\n"
    )
    refusal("skipped", "needs a cooperative launch", code, entry="twice")


WHOLE_PROGRAM = r"""#include <cstdio>
#include <iostream>
#include <vector>
#include <cublas_v2.h>
#include "lib/timer.h"
using namespace std;
#define HD __host__ __device__
const int EXTRA = 1'000;
constexpr int halved(int a) { return a / 2; }
float *buffer = nullptr;
struct Offset {
    float value;
    Offset() : value{0} { cout << "}"; }
    HD Offset(float v) : value(v) {}
};
vector<float> make(int n);
void prepare() {
#define FROM_A_BODY 3
}
HD float pick(float a) { return std::max(std::sqrt(a), -INFINITY); }
KERNEL
REGISTER_MODULE(twice)
int main() { twice<<<1, 1>>>(1, buffer, buffer); printf("done"); }
"""
TIMER = """#pragma once
#include <chrono>
struct Timer { std::chrono::steady_clock::time_point start; };
inline void stop(Timer &timer) {}
typedef uint32_t Count;
"""


def test_a_whole_program_builds_to_the_same_code_as_its_kernel_alone(build, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/timer.h").write_text(TIMER)
    body = "y[i] = pick(x[i]) + Offset(Count(halved(EXTRA) + FROM_A_BODY)).value;"
    whole = build(WHOLE_PROGRAM.replace("KERNEL", twice(body)))
    alone = build(twice("float r = sqrtf(x[i]), low = -1 / 0.f; y[i] = (r < low ? low : r) + 503;"))
    assert whole.ptx[whole.ptx.index(".entry") :] == alone.ptx[alone.ptx.index(".entry") :]
    assert whole.resources.compiler_warning is whole.resources.printf is None
    assert (tmp_path / "lib/timer.h").read_text() == TIMER


def test_a_host_header_still_gives_the_number_types_that_it_includes(build):
    before = "#include <cublas_v2.h>\n#include <stdio.h>\ntypedef __nv_bfloat16 Stored;\n"
    assert "bf16" in build(twice("y[i] = Stored(x[i]);", before=before)).ptx


SPECIAL = """template <class T> struct Factor { static const int value = 1; };
template <> struct Factor<float> { static const int value = 2; Unknown other; };
"""


@pytest.mark.parametrize(
    ("before", "body", "pattern"),
    [
        ("int main() {\n}\n", "y[i] = z;", 'twice.cu:5: error: identifier "z" is undefined'),
        ("float one() { return 1; }\n", "y[i] = one();", r"one \(twice.cu:1\).*mark it __device__"),
        ("const int N = typo;\n", "y[i] = N;", 'N was left out, because of.*"typo" is undefined'),
        ('static_assert(1 > 2, "too small");\n', "", "too small"),
        ('#include "settings.h"\n', "", 'cannot open source file "settings.h"'),
        ("struct S { Unknown u; int a; };\n", "y[i] = sizeof(S);", "S was left out"),
        (SPECIAL, "y[i] = Factor<float>::value;", '"Unknown" is undefined'),
    ],
)
def test_leaving_out_host_code_hides_no_error_that_matters(refusal, before, body, pattern):
    refusal("build_failed", pattern, twice(body, before=before))


def test_a_constant_that_only_host_code_fills_is_not_read_as_zeros(refusal):
    host = "__constant__ float taps[4];\nvoid set(float *p) { cudaMemcpyToSymbol(taps, p, 16); }\n"
    refusal("skipped", "__constant__ variable taps", twice("y[i] = taps[i];", before=host))


def test_a_call_launches_the_sources_kernels_with_checked_arguments(workload_of, tmp_path):
    (tmp_path / "host.py").write_text("def run(program): ...")
    fields = {"call": "host.py:run", "global_size": None, "local_size": None}
    workload = workload_of(TEMPLATE + twice(), params={"FACTOR": [5]}, **fields)
    loader = RecordingLoader()
    program = Compiler(loader).build_call(workload).handle
    array = SimpleNamespace(dtype=np.dtype("f4"), data_ptr=lambda: 64)
    program.twice(4, (8, 2), 9, array, None, shared_bytes=16)
    program["blas::scale<float, FACTOR>"](1, 1, np.int64(9), array, array)
    plain, instance = loader.launches
    assert (plain.grid, plain.block, plain.shared) == ((4, 1, 1), (8, 2, 1), 16)
    assert plain.arguments == [np.int32(9).tobytes(), np.uint64(64).tobytes(), bytes(8)]
    assert "scaleIfLi5E" in instance.symbol
    doubles = SimpleNamespace(dtype=np.dtype("f8"), data_ptr=lambda: 64)
    for arguments, pattern in [
        ((1, 1, 9, array), r"3 arguments \(n, x, y\), and was given 2"),
        ((1, 1, 2.5, array, array), "Argument n of kernel twice must be a int"),
        ((1, 1, 9, doubles, array), "must be a device array of float, not .* of float64"),
        ((1, 1, 9, np.zeros(4, "f4"), array), "not a ndarray"),
        ((0, 1, 9, array, array), "A grid has one to three whole sides"),
        ((1, 2048, 9, array, array), "can have 1024"),
    ]:
        with pytest.raises(UserError, match=pattern):
            program.twice(*arguments)
    with pytest.raises(UserError, match="Did you mean 'twice'"):
        program.twise(1, 1)


@pytest.mark.parametrize(
    "option", ["-arch=sm_80", "--gpu-architecture=sm_100a", "-arch=compute_90"]
)
def test_a_target_that_the_card_cannot_load_is_skipped(refusal, option):
    refusal("skipped", "compute capability is 9.0. Leave that", twice(), options=[option])


def test_a_target_of_the_same_card_is_built(build):
    assert re.search(r"\.target sm_90\b", build(twice(), options=["-arch=sm_90"]).ptx)


def test_a_missing_part_of_cudas_headers_comes_with_the_install_command():
    with pytest.raises(BuildError, match=r"(?s)crt/absent\.h.*pip install"):
        compile_cubin('#include "crt/absent.h"', 90)
    with pytest.raises(BuildError) as raised:
        compile_cubin('#include "mine.h"', 90)
    assert "pip install" not in str(raised.value)
