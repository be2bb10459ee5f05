"""Behaviour of the OpenCL back end that the conformance suite cannot ask of every back end."""

import subprocess
import sys

import numpy as np
import pytest
from kit import RIGHT, accepted, refused, skipped

from runner.backends.opencl.instruments import Instruments
from runner.backends.opencl.program import Kernel, with_source_line_numbers


def test_importing_the_worker_loads_no_driver():
    script = "import sys, runner.measure.worker; sys.exit('pyopencl' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize("position", [0, 0.5, 1], ids=["first word", "middle", "last word"])
def test_a_flush_reads_a_buffer_of_twice_the_cache_size(any_lab, position):
    """The flush kernel sets its sink when it reads a zero, which shows that a word was read."""
    queue = any_lab.session.queue
    instruments = Instruments(queue)

    def sink_after_a_flush():
        sink = np.zeros(1, np.uint32)
        queue.upload(instruments._sink, sink).wait()
        instruments.flush()
        queue.download(sink, instruments._sink).wait()
        return sink[0]

    assert sink_after_a_flush() == 0
    nbytes = instruments._flush_data.size
    assert nbytes > min(2 * queue.device.cache_bytes, queue.device.max_buffer_bytes) - 2**16
    words = np.ones(nbytes // 4, np.uint32)
    words[round(position * (words.size - 1))] = 0
    queue.upload(instruments._flush_data, words).wait()
    assert sink_after_a_flush() == 1


def test_a_work_group_over_an_understated_limit_is_still_launched(lab, monkeypatch):
    understated = property(lambda _: 4, lambda *_: None)
    monkeypatch.setattr(Kernel, "stated_max_work_group", understated, raising=False)
    accepted(lab.measure(at={"local_size": "64"}))


def test_a_kernel_may_use_typedefs_and_other_parameter_names(any_lab):
    code = "typedef float T;\nkernel void k(const int count, constant T *in, global T *out) {\n"
    accepted(
        any_lab.measure(
            code=code + "int i = get_global_id(0); if (i < count) out[i] = 2 * in[i]; }"
        )
    )


def test_a_log_that_ignores_line_marks_is_mapped_back():
    source = '#define A 1\n#line 1 "a.cl"\none\n#line 1 "b.cl"\none\ntwo\n'
    log = "<kernel>:3:1: error\n<kernel>:6:2: error\nx.h:6:1: note"
    assert (
        with_source_line_numbers(log, source) == "a.cl:1:1: error\nb.cl:2:2: error\nx.h:6:1: note"
    )


@pytest.mark.parametrize(
    ("parameters", "pattern"),
    [
        ("int n, global float *x, global float *y, int more", "Add more"),
        ("int n, global float *y", "Remove x"),
        ("int n, float x, global float *y", "argument x is a scalar in the kernel"),
        ("int n, local float *x, global float *y", "argument x is local memory"),
        ("long n, global float *x, global float *y", "argument n has type long"),
        ("int n, global int *x, global float *y", "argument x has type int"),
        ("int n, global whole *x, global float *y", "argument x has type (whole|int)"),
        ("int n, global float *y, global float *x", "argument x is number 3"),
        ("int n, global float *x, global const float *y", "argument y is read-only"),
    ],
)
def test_parameters_that_differ_from_the_manifest_are_refused(any_lab, parameters, pattern):
    code = f"typedef int whole;\nkernel void k({parameters}) {{}}"
    refused(any_lab.measure(code=code), "build_failed", pattern)


def test_a_work_group_other_than_the_required_one_is_skipped(any_lab):
    code = "__attribute__((reqd_work_group_size(4, 1, 1)))\n"
    code += "kernel void k(int n, global float *x, global float *y) {}"
    skipped(any_lab.measure(code=code), "reqd_work_group_size(4, 1, 1)", "local_size=4")


def test_a_local_argument_that_is_too_large_is_skipped(any_lab):
    most = any_lab.session.device.local_bytes
    args = {"big": {"type": "float", "shape": [most], "role": "local"}}
    skipped(any_lab.measure(args=args, extra=", local float *big"), f"allows {most:,}")


@pytest.mark.parametrize(
    "prefix", ["// the REAL part", "typedef float REAL;", "enum { REAL, IMAG };"]
)
def test_a_source_that_defines_real_itself_builds_and_is_never_double(lab, prefix):
    code = f"{prefix}\nkernel void k(int n, global float *x, global float *y) {{"
    code += f"int i = get_global_id(0); {RIGHT} }}"
    assert lab.measure(code=code).verified
    assert lab.measure(code=code, at={"dtype": "double"}).status == "skipped"


def test_the_driver_can_choose_the_work_group(any_lab):
    result = any_lab.measure(n=1001, at={"local_size": "driver"})
    assert (result.status, result.local_size, result.work_items) == ("ok", "driver", 1001)
