"""Whether the columns `registers` and `spill_bytes` equal the report of `ptxas -v`.

The sweep runs three times: with an empty cache of the driver, with a full one, and with a full one
but without the runner's saved build logs. ptxas then assembles the PTX that the driver gives.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path
from unittest import mock

from harness import Unavailable, command, device, empty_caches, report, scratch, timed_s

from runner.backends import load_backend
from runner.plan.request import Request
from runner.results.device import Device
from runner.results.folder import SweepFolder
from runner.results.naming import point_title
from runner.results.result import Result
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import build_workload

EXPERIMENT = f"experiment={Path(__file__).with_name('kernels') / 'registers.yaml'}"
CACHES = ("a cold cache", "a warm cache", "a warm cache and no saved logs")

Figures = tuple[int | None, int | None]  # These are the registers and the spilled bytes.
# The key is a point's id and a stage, because a pipeline's slowest stage can differ between sweeps.
Expected = dict[tuple[str, str | None], Figures]


def registers() -> None:
    gpu = device("gpu")
    if not (gpu.compute_capability and shutil.which("ptxas")):
        raise Unavailable("it needs an NVIDIA GPU, and ptxas on the PATH")
    version = _output("ptxas", "--version").partition("release ")[2].split()[1]
    report("Assembler and driver", f"ptxas {version}, driver {gpu.driver}")
    expected: Expected = {}
    with scratch() as caches:
        variables = empty_caches(caches)
        with mock.patch.dict(os.environ, variables):
            for state in CACHES:
                if state == CACHES[-1]:
                    shutil.rmtree(Path(variables["XDG_CACHE_HOME"], "opencl-runner", "build-logs"))
                results, sweep_s = _sweep(gpu)
                expected = expected or _from_ptxas(gpu)
                _compare(state, results, expected, sweep_s)


def _compare(state: str, results: list[Result], expected: Expected, sweep_s: float) -> None:
    for result in results:
        ours, theirs = _text(_figures(result)), _text(expected.get(_key(result), (0, 0)))
        name = point_title(result, ["TILE"])
        if ours != theirs:
            report(name, f"{ours}, but ptxas gives {theirs}")
        elif state == CACHES[0]:
            report(name, ours)
    equal = sum(_figures(result) == expected.get(_key(result), (0, 0)) for result in results)
    spilling = sum(bool(_figures(result)[1]) for result in results)
    report(
        f"Registers and spills, from {state}",
        f"{equal} of {len(results)} kernels equal ptxas -v, {spilling} of them with spills; "
        f"the sweep took {sweep_s:.1f} s",
        "all",
        equal == len(results),
    )


def _sweep(gpu: Device) -> tuple[list[Result], float]:
    with scratch() as folder:
        sweep_s = timed_s(command(folder, "tracking=none", EXPERIMENT, f"device={gpu.id}"))
        return list(SweepFolder(folder / "sweep").reader()), sweep_s


def _from_ptxas(gpu: Device) -> Expected:
    """Assemble each point's PTX, and read the figures without the runner's own parser."""
    plan = Request([EXPERIMENT, f"device={gpu.id}"]).plan(lambda _: [gpu])
    compiler = load_backend().open_device(gpu.id).compiler
    found: Expected = {}
    for point in plan.points(gpu.id):
        workload = build_workload(resolve_point(point, plan.manifests[point.manifest_key], gpu))
        built = compiler.build(workload)
        architecture = re.findall(r"for '(sm_\w+)'", built.build_log)[0]
        with scratch() as folder:
            (ptx := folder / "kernel.ptx").write_bytes(built.generated_code().rstrip(b"\0"))
            text = _output("ptxas", "-v", f"-arch={architecture}", f"-o={folder / 'out'}", str(ptx))
        for launch in workload.launches:
            own = text.partition(f"entry function '{launch.entry}'" if launch.entry else "entry")[2]
            used, spilled = (
                re.findall(p, own)[0] for p in (r"Used (\d+)", r"(\d+) bytes spill st")
            )
            found[point.id, launch.stage] = int(used), int(spilled)
    return found


def _key(result: Result) -> tuple[str, str | None]:
    return result.point_id, result.resources.stage if result.resources else None


def _output(*arguments: str) -> str:
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def _figures(result: Result) -> Figures:
    used = result.resources
    return (used.registers, used.spill_bytes) if used else (None, None)


def _text(figures: Figures) -> str:
    return f"{figures[0]} registers and {figures[1]} spilled bytes"


if __name__ == "__main__":
    registers()
