"""Test what a build reports: registers and memories, occupancy, warnings, and calls of printf."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import RIGHT, Lab, accepted, built_in, point

from runner.backends import nvidia, remarks
from runner.backends.opencl import program
from runner.results.resources import Resources
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import build_workload

# An H100's driver 580 wrote these lines.
LOG = """\
(): Warning: Function one is a kernel, so overriding noinline attribute. The function may be inlined

ptxas info    : 27 bytes gmem
ptxas info    : Compiling entry function 'one_more' for 'sm_90a'
ptxas info    : Function properties for one_more
ptxas         .     200 bytes stack frame, 352 bytes spill stores, 360 bytes spill loads
ptxas info    : Used 255 registers, used 0 barriers
ptxas info    : Compile time = 13.835 ms
ptxas info    : Compiling entry function 'one' for 'sm_90a'
ptxas info    : Function properties for one
ptxas         .     160 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 26 registers, used 1 barriers, 4004 bytes smem
ptxas info    : Function properties for f
ptxas         .     8 bytes stack frame, 8 bytes spill stores, 8 bytes spill loads"""
REPORT = {"one_more": Resources(255, 352, 200, 0), "one": Resources(26, 0, 160, 4004)}


def test_the_report_gives_each_kernel_its_own_figures():
    assert nvidia.read_report(LOG) == REPORT
    assert nvidia.read_report(nvidia.only_report(LOG)) == REPORT
    assert nvidia.without_report(LOG) == LOG.splitlines()[0]
    assert remarks.describe_warnings(LOG) is None


@given(st.integers(0, len(LOG)))
def test_a_log_that_is_cut_short_gives_no_wrong_registers_or_spills(length):
    for name, found in nvidia.read_report(LOG[:length]).items():
        assert replace(found, local_bytes=REPORT[name].local_bytes) == REPORT[name]


# A kernel on an H100 counted the resident work-groups of the rows with 16 registers.
@pytest.mark.parametrize(
    ("registers", "local_bytes", "work_items", "groups", "limit"),
    [
        (16, 12, 32, 32, "work-group size"),
        (16, 12, 96, 21, "work-group size"),
        (16, 12, 1024, 2, None),
        (16, 8200, 32, 24, "local memory"),
        (16, 16392, 64, 13, "local memory"),
        (16, 28108, 64, 8, "local memory"),
        (16, 28168, 64, 7, "local memory"),
        (32, 0, 256, 8, None),
        (33, 0, 256, 6, "registers"),
        (255, 0, 128, 2, "registers"),
    ],
)
def test_occupancy_on_an_h100(registers, local_bytes, work_items, groups, limit):
    found = nvidia.with_occupancy(Resources(registers, 0, 0, local_bytes), work_items, 90)
    assert (found.groups_per_unit, found.limited_by) == (groups, limit)
    assert found.occupancy == groups * work_items / 2048


def test_an_unknown_card_has_no_occupancy():
    assert nvidia.with_occupancy(REPORT["one"], 256, 990) == REPORT["one"]


def test_the_log_survives_the_drivers_cache_and_is_rebuilt_only_if_it_was_lost(
    lab, monkeypatch, tmp_path
):
    """The CPU's driver builds, and is made to give its log only once for a source, as NVIDIA's."""
    compiled = []

    def read_log(self, _):
        if self._source in compiled:
            return ""
        compiled.append(self._source)
        return LOG if len(compiled) == 1 else nvidia.without_report(LOG)

    def from_binary(_queue, ptx, _options):
        compiled.append(ptx)
        return SimpleNamespace(get_build_info=lambda *_: nvidia.only_report(LOG))

    def recovered_log():
        built = program.Program(lab.session.queue, "kernel void one() {}", ["-w"])
        built.recover_log()
        return built.log.split()

    monkeypatch.setattr(program, "_NVIDIA_REPORT", "-w")
    monkeypatch.setattr(program.Program, "_read_log", read_log)
    monkeypatch.setattr(program.Program, "binary", lambda _: b"PTX")
    monkeypatch.setattr(program, "_from_binary", from_binary)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "first"))
    assert (recovered_log(), recovered_log(), len(compiled)) == (LOG.split(), LOG.split(), 1)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "emptied"))
    assert (recovered_log(), recovered_log(), len(compiled)) == (LOG.split(), LOG.split(), 3)


def test_a_result_has_its_local_memory_its_warning_and_its_printf(any_lab):
    body = """
        local float t[64];
        t[i % 8] = s[i % 8] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (DEBUG && n < 0) printf("%f", t[n & 63]);
        if (i < n) y[i] = 2 * x[i] + t[n & 7] + s[n & 7];
        n == 1;"""
    scratch = {"s": {"type": "float", "shape": [256], "role": "local"}}
    fields = {"extra": ", local float *s", "args": scratch, "params": {"DEBUG": [0, 1]}}
    quiet, loud = (any_lab.measure(body, at={"params": {"DEBUG": on}}, **fields) for on in (0, 1))
    accepted(loud)
    assert 1280 <= loud.resources.local_bytes <= 1280 + 128
    assert "twice.cl:9" in loud.resources.compiler_warning
    assert "twice.cl:7" in loud.resources.printf
    assert (quiet.resources.printf, quiet.options) == (None, "")


@pytest.mark.parametrize("name", ["matmul", "matvec"])
def test_a_tuned_built_in_kernel_gets_no_warning(any_lab, name):
    manifest = built_in(name)
    resolved = resolve_point(point(manifest, 512), manifest, any_lab.session.device)
    log = any_lab.session.compiler.build(build_workload(resolved)).build_log
    assert remarks.describe_warnings(log) is None


@pytest.mark.gpu
def test_nvidia_gives_registers_whichever_cache_has_the_build(gpu_session, tmp_path, monkeypatch):
    if not gpu_session.device.compute_capability:
        pytest.skip("Only NVIDIA's driver is known to report occupancy.")
    first, again = (Lab(gpu_session, tmp_path).measure(RIGHT).resources for _ in range(2))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "emptied"))
    assert first == again == Lab(gpu_session, tmp_path).measure(RIGHT).resources
    assert (first.spill_bytes, first.limited_by) == (0, "work-group size")
    assert 0 < first.registers <= 32


SOURCE = """\
#define SHOW(x) \\
    printf("%f", x)
/* printf { */ void helper(float x) { if (x) { SHOW(x); } }
struct pair { int a; };
__attribute__((reqd_work_group_size(8, 1, 1))) kernel void quiet(global char *s) { s[0] = '}'; }
kernel void indirect(global float *y) { helper(y[0]); }
kernel void direct(global float *y) {
    printf("}");
}
"""


@pytest.mark.parametrize(
    ("kernel", "place"),
    [("quiet", None), ("indirect", "a.cl:2"), ("direct", "a.cl:8"), ("from_a_macro", "a.cl:2")],
)
def test_only_a_printf_that_the_launched_kernel_reaches_counts(kernel, place):
    assert remarks.printf_place({"a.cl": SOURCE}, [kernel]) == place


@given(st.lists(st.sampled_from([*"{}();\n\"'\\#", "k", "printf", "/*", "*/", "#define k "])))
def test_any_text_gives_a_line_that_names_printf_or_none(pieces):
    text = " ".join(pieces)
    if place := remarks.printf_place({"a.cl": text}, ["k"]):
        assert "printf" in text.split("\n")[int(place.partition(":")[2]) - 1]
