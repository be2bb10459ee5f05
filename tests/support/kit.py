"""Building blocks for tests: small kernels, made-up results, and a lab that measures points."""

import os
import re
import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest
import simulated_cuda
import yaml

from runner.backends import load_backend
from runner.manifest.manifest import parse_manifest
from runner.manifest.yaml_file import read_mapping
from runner.measure.point import PointRunner
from runner.measure.session import DeviceSession
from runner.process.watchdog import Watchdog
from runner.results.device import Device
from runner.results.point import Point, Sampling, Timing
from runner.results.rates import Rates, rates
from runner.results.result import Result
from runner.workload.outcome import WorkerOptions

# The back end sets variables that pyopencl reads when it is imported. So the back end is loaded
# here, before any test module can import pyopencl itself.
load_backend()

ROOT = Path(__file__).resolve().parents[2]

DOUBLING = {
    "source": "twice.cl",
    "dims": ["n"],
    "size": 1000,
    "args": {
        "n": {"type": "int", "value": "n"},
        "x": {"type": "float", "shape": ["n"], "role": "in"},
        "y": {"type": "float", "shape": ["n"], "role": "out"},
    },
    "global_size": ["n"],
    "local_size": [8],
    "flops": "n",
    "reference": {"y": "2 * x"},
}
RUNTIMES = [  # Each value is a tuple of arguments for `Lab.open`.
    pytest.param(("cpu", "Intel"), id="intel"),
    pytest.param(("cpu", "Portable Computing Language"), id="pocl"),
    pytest.param(("gpu",), id="gpu", marks=pytest.mark.gpu),
]
PASSWORD = "hunter2%40hunter2"  # A leak of either half contains "hunter2", so one search finds it.
RIGHT = "if (i < n) y[i] = 2 * x[i];"
# Run these two only on a CPU.
ENDLESS = "while (((volatile global float *)x)[0] < 5) {}"
OUT_OF_BOUNDS = "((volatile global float *)y)[-((long)y / 4) + 2] = 1;"


def merged_args(args):
    """Return the arguments of `DOUBLING` with `args` merged in. The value None removes one."""
    defaults, args = DOUBLING["args"], args or {}
    return {
        name: defaults.get(name, {}) | args.get(name, {})
        for name in defaults | args
        if args.get(name, {}) is not None
    }


def write_kernel(
    folder, body=RIGHT, *, name="twice", code=None, extra="", args=None, suffix=".cl", **fields
):
    """Write a kernel that computes y = 2 x and its manifest, and return the manifest's path.

    `body` replaces the kernel's body, and `extra` adds parameters to it. `code` replaces the whole
    source. `args` is merged into the manifest's arguments, and `fields` replace its other fields.
    """
    merged = merged_args(args)
    x, y = (merged.get(key, {}).get("type", "float").replace("real", "REAL") for key in "xy")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}{suffix}").write_text(
        code
        or f"kernel void twice(int n, global {x} *x, global {y} *y{extra}) {{\n"
        f"    const int i = get_global_id(0);\n    {body}\n}}\n"
    )
    manifest = DOUBLING | {"source": f"{name}{suffix}", "args": merged} | fields
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump(manifest, sort_keys=False))
    return path


def load_manifest(path):
    return parse_manifest(read_mapping(path), path)


def built_in(name):
    return load_manifest(ROOT / "conf" / "kernel" / f"{name}.yaml")


def copy_built_in(name, folder):
    """Copy the built-in kernels into `folder`, and return the path of one manifest's copy."""
    for part in ("conf/kernel", "kernels"):
        shutil.copytree(ROOT / part, folder / part)
    return folder / "conf" / "kernel" / f"{name}.yaml"


class Lab:
    """Measures points in the test's own process, which is much quicker than a sweep."""

    def __init__(self, session, folder):
        self.session = session
        self.folder = folder

    @staticmethod
    def open(kind, platform="", backend="opencl"):
        """Open a `DeviceSession` on a "cpu" or "gpu" whose platform's name contains `platform`.

        CUDA has no CPU device. There, "cpu" means the simulated card, whose kernels run on the CPU.
        """
        if backend == "cuda" and kind == "cpu":
            simulated_cuda.load()
            kind = "gpu"
        loaded = load_backend(backend)
        devices = [d for d in loaded.devices() if d.kind == kind and platform in d.platform]
        if platform:
            need(devices, f"the OpenCL platform {platform}")
        assert devices, f"The tests need a {kind} device of the back end {backend}."
        return DeviceSession(loaded, max(devices, key=lambda device: device.bundled).id, Watchdog())

    def write(self, *body, **fields):
        """Write a kernel and its manifest into the lab's folder, and return the manifest's path."""
        return write_kernel(self.folder, *body, **fields)

    def point_runner(self, manifest, **changes):
        sampling = dict.fromkeys(Timing, Sampling(0.01, 0.02))
        options = WorkerOptions(
            0, 60, False, sampling, quiet_host=self.session.device.kind == "cpu"
        )
        return PointRunner(self.session, {manifest.name: manifest}, replace(options, **changes), {})

    def measure(self, *body, n=1000, at=None, **fields):
        """Write a kernel as `write_kernel` does, and return its result at size `n`.

        `at` sets other fields of the point, such as its timing mode.
        """
        manifest = load_manifest(self.write(*body, **fields))
        return self.point_runner(manifest).measure(point(manifest, n, **(at or {})), 0).result


def point(manifest, size, variant=None, params=None, **changes):
    """Return a point of this manifest that is quick to measure: two samples and no warm-up."""
    rank = len(manifest.variant(variant, "cpu").spec.dims)
    shape = (size,) if isinstance(size, int) else size
    shape = (*shape, *shape[-1:] * rank)[:rank]
    quick = {"iterations": 2, "warmup": 0, "cache": "warm"}
    chosen = tuple(sorted((params or {}).items()))
    return Point(manifest.name, variant, shape, params=chosen, **(quick | changes))


GPU = Device(
    id="0:0",
    name="Test GPU",
    kind="gpu",
    platform="Test platform",
    driver="1.0",
    opencl="OpenCL 1.2",
    hardware="test",
    bundled=False,
    compute_units=100,
    clock_mhz=1000,
    lanes=64,
    vector_bytes=4,
    fp64=True,
    max_work_group=1024,
    max_work_items=(1024, 1024, 64),
    local_bytes=49152,
    constant_bytes=65536,
    max_buffer_bytes=2**32,
    global_bytes=2**34,
    cache_bytes=2**27,
)


def result(size=4096, time_s=0.01, **changes):
    """Return a made-up result of a healthy matmul on `GPU`. Nothing is measured."""
    fields = {
        "point_id": f"{size}{sorted(changes.get('params', {}).items())}{changes.get('variant')}",
        "round": 0,
        "kernel": "matmul",
        "variant": "tiled",
        "shape": (size,) * 3,
        "local_size": "16x16",
        "params": {},
        "dtype": "float",
        "timing": Timing.KERNEL,
        "iterations": "auto",
        "warmup": "auto",
        "cache": "cold",
        "host_memory": "pinned",
        "device": GPU.name,
        "device_id": GPU.id,
        "source_hash": "0" * 16,
        "verified": True,
        "samples_s": (time_s,) * 6,
        **dict.fromkeys(("time_s", "time_min_s", "time_ci_low_s", "time_ci_high_s"), time_s),
        **dict.fromkeys(("kernel_s", "first_launch_s"), time_s),
        "h2d_s": 0.002,
        "d2h_s": 0.001,
        "total_s": time_s + 0.003,
        "launch_floor_s": 3e-6,
        "flops": 2.0 * size**3,
        "bytes": 12.0 * size**2,
        "footprint_bytes": 12 * size**2,
        "work_items": size**2,
        "work_groups": size**2 // 256,
        "peak_gflops": 20000.0,
        "peak_gbps": 1000.0,
    }
    return Result(**(fields | changes))


def accepted(result):
    found = (result.status, result.reason, result.verified)
    assert found == ("ok", "", True), (found, result.weak_check)


def skipped(result, *quoted):
    assert result.status == "skipped", result.reason
    for text in quoted:
        assert text in result.reason


def refused(result, status, pattern):
    """Assert that a result has this status, a reason that matches, and no times or rates."""
    assert result.status == status, result.reason
    assert re.search(pattern, result.reason, re.DOTALL), result.reason
    assert (result.time_s, result.verified, rates(result)) == (None, False, Rates())


def need(found, what):
    """Skip the test if an optional tool was not found.

    In CI, fail instead, since CI has them all.
    """
    if not found and not os.environ.get("CI"):
        pytest.skip(f"{what} is not installed")
    assert found, f"CI needs {what}."
    return found


def require(program):
    return need(shutil.which(program), program)


def assert_no_password(folder, *texts):
    """Assert that `PASSWORD` is in none of the texts, and in no file under `folder`."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert [path for path in files if b"hunter2" in path.read_bytes()] == []
    assert [text for text in texts if "hunter2" in text] == []


def wait_for(condition, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.15)
    return value
