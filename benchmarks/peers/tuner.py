"""Kernel Tuner's time for one of our built-in kernels, with its defaults."""

import multiprocessing
from typing import Any

import numpy as np
from harness import require_module

from runner.locations import CONF
from runner.manifest.manifest import parse_manifest
from runner.manifest.yaml_file import read_mapping
from runner.results.device import Device
from runner.results.point import Point
from runner.workload.arguments import Array, ResolvedArgument, Scalar
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import Workload, build_workload


def separate_runs_s(kernel: str, size: int, device: Device, runs: int) -> list[float]:
    """Each in a process of its own. Kernel Tuner times one launch: a pipeline's first."""
    require_module("kernel_tuner")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["kernel_tuner", __name__])
    with context.Pool(1, maxtasksperchild=1) as pool:
        return pool.starmap(_run_s, [(kernel, size, device)] * runs, chunksize=1)


def _case(kernel: str, size: int, device: Device) -> Workload:
    path = CONF / "kernel" / f"{kernel}.yaml"
    manifest = parse_manifest(read_mapping(path), path)
    dims = next(iter(manifest.variants.values())).spec.dims
    return build_workload(resolve_point(Point(kernel, None, (size,) * len(dims)), manifest, device))


def _value(argument: ResolvedArgument) -> Any:
    if isinstance(argument, Scalar):
        return argument.packed[0]
    assert isinstance(argument, Array)
    row = np.random.default_rng(argument.position).uniform(-1, 1, argument.shape[-1:])
    return np.broadcast_to(row.astype(np.float32), argument.shape).copy()


def _run_s(kernel: str, size: int, device: Device) -> float:
    import kernel_tuner

    import runner.backends.opencl  # noqa: F401 (same drivers, in the same order)

    workload = _case(kernel, size, device)
    launch, sources = workload.launches[0], workload.resolved.variant.sources
    sides = zip("xyz", launch.local_size or (), strict=False)
    platform, index = map(int, device.id.split(":"))
    results, _ = kernel_tuner.tune_kernel(
        launch.entry or kernel,
        "".join(f"#define {name} {value}\n" for name, value in workload.defines) + sources.text,
        launch.global_size,
        [_value(argument) for argument in launch.arguments],
        {f"block_size_{axis}": [side] for axis, side in sides},
        lang="OpenCL",
        platform=platform,
        device=index,
        compiler_options=[f"-I{folder}" for folder in sources.include_dirs],
        quiet=True,
    )
    return float(results[0]["time"] / 1e3)
