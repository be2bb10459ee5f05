"""The `devices` verb: list each device with its limits and its measured ceilings."""

from argparse import Namespace
from contextlib import closing

from runner.cli.display.terminal import Terminal
from runner.devices.selection import INSTALL, DeviceFinder
from runner.devices.supervisor import record_fatal_probe
from runner.errors import UserError
from runner.process.child import ChildFailed, ProcessDied
from runner.results.device import Ceilings, Device
from runner.units import extent, figure, memory, seconds
from runner.workload.outcome import FatalSteps


def devices(options: Namespace) -> int:
    if options.words:
        raise UserError(f"devices takes no arguments, and got {options.words[0]}.")
    terminal, working = Terminal(), 0
    with DeviceFinder(terminal.notice, "devices") as finder:
        for device in finder.listed:
            facts = _limits(device)
            try:
                finder.reserve([device], "devices")
                facts |= _ceilings(device, _probe(finder, device)) | {"works": "yes"}
                working += 1
            except (UserError, ChildFailed) as error:
                facts["works"] = f"no: {error}"
            terminal.say(f"{device.id}  {device.label}", "bold")
            for name, value in facts.items():
                terminal.say(value, "dim", f"  {name:<14}")
    if not working:
        raise UserError(f"No working OpenCL device. {INSTALL}")
    return 0


def _probe(finder: DeviceFinder, device: Device) -> Ceilings:
    """Measure the device's ceilings. If a probe kills the worker, a new one runs the others."""
    fatal: FatalSteps = {}
    while True:
        with closing(finder.worker(device)) as worker:
            try:
                return worker.remote.ceilings(fatal)
            except ProcessDied as died:
                if not record_fatal_probe(died, fatal):
                    raise


def _limits(device: Device) -> dict[str, str]:
    clock = f" at {device.clock_mhz} MHz" if device.clock_mhz else ""
    return {
        "kind": f"{device.kind}, {device.compute_units} compute units{clock}",
        "driver": f"{device.driver}, {device.opencl}",
        "work-group": f"{device.max_work_group} work-items, sides {extent(device.max_work_items)}",
        "memory": f"{memory(device.global_bytes)} global, {memory(device.max_buffer_bytes)} in "
        f"one buffer, {memory(device.local_bytes)} local",
    }


def _ceilings(device: Device, ceilings: Ceilings) -> dict[str, str]:
    theory = "theoretical peak unknown: the driver gives no lane count"
    if peak := device.theoretical_gflops:
        theory = (
            f"{ceilings.float_gflops / peak:.0%} of {device.compute_units} units × {device.lanes} "
            f"lanes × 2 × {device.clock_mhz} MHz = {figure(peak)}"
        )
    double, floor_s = ceilings.double_gflops, ceilings.launch_floor_s
    facts = {
        "float": f"{figure(ceilings.float_gflops)} GFLOPS measured, {theory}",
        "double": f"{figure(double)} GFLOPS measured" if double else "no fp64",
        "bandwidth": f"{_gbps(ceilings.memory_gbps)} GB/s memory, {_gbps(ceilings.h2d_gbps)} "
        f"upload, {_gbps(ceilings.d2h_gbps)} download",
        "launch floor": seconds(floor_s) if floor_s else "unknown: the event clock is faulty",
    }
    if ceilings.other_load:
        facts["under load"] = f"{ceilings.other_load} So these ceilings may be too low."
    return facts | {
        probe: f"unknown, because the probe failed: {reason}"
        for probe, reason in ceilings.failures.items()
    }


def _gbps(rate: float) -> str:
    return figure(rate) if rate else "unknown"
