"""Write a manifest whose `call` runs a given body on OpenCL, and measure it."""

import textwrap

import yaml
from kit import DOUBLING, load_manifest, point

# The loop makes the kernel slow enough that its time stands out from an empty call's.
SOURCE = """
kernel void twice(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    float value = x[i];
    for (int step = 0; step < n / 8; step++) value = value > 9 ? value / 2 : value + (step == n);
    y[i] = 2 * value;
}
kernel void copy(global const float *x, global float *y) {
    y[get_global_id(0)] = x[get_global_id(0)];
}
"""
PRELUDE = """
import threading, time, weakref
import numpy as np, pyopencl as cl, pyopencl.array as cla
kept = {}
def other(queue):
    if "queue" not in kept:
        kept["queue"] = cl.CommandQueue(queue.context)
    return kept["queue"]
def twice(program, queue, n, x, y, **options):
    return program.twice(queue, (int(n),), None, n, x.data, y.data, **options)
def copy(program, queue, x, y):
    return program.copy(queue, (x.size,), None, x.data, y.data)
"""
HONEST = "twice(program, queue, n, x, y)"
ZEROS = DOUBLING["args"] | {"x": DOUBLING["args"]["x"] | {"init": "zeros"}}
LONG = 8192  # At this size, the kernel takes milliseconds on a CPU.


def write_call(folder, body, takes="program, queue, n, x, y", **fields):
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    (folder / "host.py").write_text(f"{PRELUDE}\ndef run({takes}):\n{body}\n")
    (folder / "twice.cl").write_text(SOURCE)
    launch = ("global_size", "local_size", "flops")
    manifest = {key: value for key, value in DOUBLING.items() if key not in launch}
    path = folder / "twice.yaml"
    path.write_text(yaml.safe_dump(manifest | {"call": "host.py:run"} | fields, sort_keys=False))
    return path


def outcome(lab, body, n=1000, at=None, **fields):
    manifest = load_manifest(write_call(lab.folder, body, **fields))
    return lab.point_runner(manifest).measure(point(manifest, n, **(at or {})), 0)


def measure(lab, body, **options):
    return outcome(lab, body, **options).result
