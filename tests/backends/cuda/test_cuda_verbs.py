"""The command line with a CUDA kernel: on the simulated card, and with no card at all."""

import os
import re

import pytest
import simulated_cuda
from kit import ROOT

from runner.check.hazard import Hazard, Place, Race
from runner.check.sanitizer import hazards, why_not_watched
from runner.inspection.profiler import NotProfiled, read_table

QUICK = ("tracking=none", "iterations=2", "warmup=0", "cache=warm", "size=1k")


@pytest.fixture(autouse=True)
def _examples(tmp_path):
    """Save the files that the manual prints, each of which starts with its name."""
    page = (ROOT / "docs/cuda.md").read_text()
    for name, text in re.findall(r"```\w+\n(?://|#) (\w+\.\w+)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(text)


@pytest.fixture
def on_card(cli, tmp_path):
    """Run a command with the simulated card. Programs in the test's folder come first on PATH."""
    variables = simulated_cuda.environment() | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    return lambda *arguments: cli(*arguments, env=variables)


def write_tool(path, script):
    """Imitate one of NVIDIA's tools. It runs `script`, and then the program that it was given."""
    path.write_text(
        '#!/bin/bash\necho "$*" >> commands\n'
        'while [[ $1 == --* ]]; do name=${1#--}; declare "${name//-/_}=$2"; shift 2; done\n'
        f'{script}\nexec "$@"\n'
    )
    path.chmod(0o755)


def test_a_sweep_goes_on_after_a_sticky_error(on_card, tmp_path):
    source = tmp_path / "scale.cu"
    source.write_text(source.read_text().replace("    for", "    if (UNROLL == 2) __trap();\nfor"))
    swept = on_card("kernel=scale.yaml", "params.UNROLL=2,4", "dtype=bfloat16", "out=sweep", *QUICK)
    results = swept.results
    assert results.status.tolist() == ["launch_failed", "ok"]
    assert "CUDA_ERROR_LAUNCH_FAILED" in results.reason[0]
    assert results.iloc[1][["backend", "verified"]].tolist() == ["cuda", True]
    assert results.registers[1] > 0


BOTH_APIS = """
dims: [n]
size: 1k
args:
  x: {type: float, shape: [n], role: in}
  y: {type: float, shape: [n], role: out}
reference: {y: 2 * x}
global_size: [n]
local_size: [32]
variants:
  opencl:
    code: |
      kernel void k(global float *x, global float *y) {
          y[get_global_id(0)] = 2 * x[get_global_id(0)];
      }
  cuda:
    backend: cuda
    code: &code |
      __global__ void k(float *x, float *y) {
          const int i = blockIdx.x * 32 + threadIdx.x;
          y[i] = 2 * x[i];
      }
    params: {KIB: [64]}
    constraints: [KIB * 1024 <= local_bytes]
    args: {tile: {type: uchar, shape: [KIB * 1024], role: local}}
  call: {backend: cuda, code: *code, call: "host.py:run"}
"""


def test_one_card_is_reached_through_both_apis(cli, tmp_path):
    """OpenCL offers 48 KiB of the card's shared memory, and CUDA 96 KiB."""
    (tmp_path / "both.yaml").write_text(BOTH_APIS)
    (tmp_path / "host.py").write_text("def run(program, x, y): program.k(x.size // 32, 32, x, y)")
    variables = simulated_cuda.environment(with_opencl=True) | {"PYOPENCL_BUILD_OPTIONS": "-w"}
    points = "kernel=both.yaml", "variant=opencl,cuda", "baseline=call"
    swept = cli(*points, "out=sweep", *QUICK, env=variables)
    results = swept.results.set_index("variant").loc[["opencl", "cuda", "call"]]
    assert (swept.status, results.verified.all()) == (0, True), swept.text
    assert results.backend.tolist() == ["opencl", "cuda", "cuda"]
    assert results.device_id.tolist() == ["0:0"] * 3
    assert results.options.tolist()[:2] == ["-w", ""]
    assert (results.speedup[:2] > 0).all()


def test_without_a_card_one_line_says_what_is_missing(cli):
    swept = cli("kernel=scale.yaml", "out=sweep", *QUICK, env={"CUDA_VISIBLE_DEVICES": ""})
    assert swept.status != 0
    assert re.search(
        r"NVIDIA's driver (\(libcuda.so.1\) is not installed|sees no card)", swept.text
    )


def test_init_drafts_a_template_with_a_struct_and_shared_memory(on_card, tmp_path):
    (tmp_path / "blur.cu").write_text("""#include <stdio.h>
namespace image { struct Gain { float by[2]; }; }
template <typename T, int SIDE = 8>
__global__ void blur(const T *in, T *out, image::Gain gain) {
    extern __shared__ float tile[];
    const int i = blockIdx.y * SIDE + threadIdx.x + OFFSET - 16;
    tile[threadIdx.x] = in[i];
    __syncthreads();
    out[i] = tile[0] * gain.by[1];
}
int main() { printf("done"); }""")
    drafted = on_card("init", "blur.cu")
    assert (drafted.status, "Note" in drafted.text) == (0, False), drafted.text
    manifest = (tmp_path / "blur.yaml").read_text()
    for line in (
        "entry: blur<float, SIDE> # GUESS",
        "SIDE: [8]",
        "OFFSET: [16]",
        'image_Gain: {"by": "float[2]"}',
        "in: {type: float, shape: [n, n], role: in}",
        "tile: {type: float, shape: [local_x * local_y * local_z], role: local}",
    ):
        assert line in manifest


def test_init_needs_no_card(cli, tmp_path):
    (tmp_path / "scale.yaml").unlink()
    drafted = cli("init", "scale.cu", env={"CUDA_VISIBLE_DEVICES": ""})
    assert drafted.status == 0
    assert "The guesses are not tried on a card." in drafted.text
    assert "entry: scale<float, UNROLL>" in (tmp_path / "scale.yaml").read_text()


def sanitizer_log(text):
    return "".join(f"========= {line}\n" for line in f"COMPUTE-SANITIZER\n{text}".splitlines())


RACE = """Error: Race reported between Write access at scale<float, 1>(int)+0x90 in scale.cu:4
    and Read access at scale<float, 1>(int)+0x100 in scale.cu:3 [508 hazards]

RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)"""
BAD_READ = """Invalid __global__ read of size 4 bytes
    at load(float *)+0xb0 in /my kernels/a.cu:39
    by thread (3,0,0) in block (1,0,0)
    Address 0x87654320 is out of bounds
        Device Frame: scale()+0x30 in /my kernels/a.cu:44"""
BAD_SYNC = """Barrier error detected. Invalid arguments
    at __cuda_sm70_warpsync+0x30
    Device Frame:__syncwarp(unsigned int)+0xf0 in /cuda/include/sm_30_intrinsics.hpp:110
    Device Frame:scale(int *)+0x3c0 in a.cu:48"""


def test_check_runs_each_tool_of_the_sanitizer_and_shows_the_lines(on_card, tmp_path):
    (tmp_path / "racecheck").write_text(sanitizer_log(RACE))
    (tmp_path / "clean").write_text(sanitizer_log("ERROR SUMMARY: 0 errors"))
    write_tool(tmp_path / "compute-sanitizer", "cp $tool $log_file || cp clean $log_file")
    checked = on_card("check", "kernel=scale.yaml", "size=9")
    assert checked.status == 1
    assert "data race in shared memory  scale.cu:3 and scale.cu:4" in checked.text
    assert "4 | for (int i = first;" in checked.text
    tools = re.findall(r"--tool (\w+)", (tmp_path / "commands").read_text())
    assert tools == ["memcheck", "racecheck", "synccheck"]


def test_a_sanitizers_reports_become_hazards():
    log = sanitizer_log(f"{BAD_READ}\n\n{BAD_SYNC}\n\n{RACE}\nTarget application returned an error")
    thread = "thread (3,0,0) in block (1,0,0)"
    lines = (Place("scale.cu", 3), Place("scale.cu", 4))
    assert list(hazards(log)) == [
        Hazard("out-of-bounds read in global memory", (Place("/my kernels/a.cu", 39),), thread),
        Hazard("Barrier error detected. Invalid arguments", (Place("a.cu", 48),), ""),
        Hazard("data race in shared memory", lines, "", Race.READ_AND_WRITE),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ERROR SUMMARY: 0 errors", None),
        ("", "no summary"),
        ("ERROR SUMMARY: 2 errors", "errors that it does not show"),
        ("Error: Device not supported.\nERROR SUMMARY: 1 error", "Device not supported"),
        ("Internal Sanitizer Error: no memory\nERROR SUMMARY: 0 errors", "no memory"),
    ],
)
def test_a_launch_is_clean_only_if_the_sanitizer_watched_it(text, cause):
    log = sanitizer_log(text)
    assert list(hazards(log)) == []
    found = why_not_watched(log, [])
    assert found is None if cause is None else cause in found


COUNTERS = """"ID","Kernel Name","Metric Name","Metric Value","Rule Description",\
"Estimated Speedup Type","Estimated Speedup"
"0","fill(float *)","Duration","900",
"1","void scale<float, 1>(int)","Duration","1000",
"1","void scale<float, 1>(int)","DRAM Throughput","61.92",
"1","void scale<float, 1>(int)","L2 Cache Throughput","n/a",
"1","void scale<float, 1>(int)","Achieved Occupancy","93.9",
"1","void scale<float, 1>(int)","","","A pipeline is idle.","local","99"
"1","void scale<float, 1>(int)","","","This is a small thing.","global","2.5"
"1","void scale<float, 1>(int)","","","Loads have 3.5 conflicts.Check a table. More.","global","40"
"""


def test_inspect_shows_the_profilers_counters_and_leaves_the_clocks_alone(on_card, tmp_path):
    (tmp_path / "counters").write_text(COUNTERS)
    write_tool(tmp_path / "ncu", "[[ $import ]] && exec cat counters; touch $export")
    inspected = on_card("inspect", "kernel=scale.yaml", "out=sweep", *QUICK)
    assert inspected.status == 0
    assert (
        "ncu scale<float, 1>, the longest of 2 launches, uses this much of each peak: DRAM 62%. "
        "Its measured occupancy is 94%. Loads have 3.5 conflicts. It estimates a gain of 40%. Cause"
    ) in " ".join(inspected.text.split())
    assert "source.cu, build.log, kernel.ptx" in inspected.text
    assert "--clock-control none" in (tmp_path / "commands").read_text()


def test_a_report_with_no_kernel_gives_no_counters():
    with pytest.raises(NotProfiled, match="no kernel"):
        read_table("==WARNING== No kernels were profiled.\n")
