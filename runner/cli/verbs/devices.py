"""The `devices` verb: list each device with its limits and its measured ceilings."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import closing

from runner.cli.display.terminal import Terminal
from runner.devices.selection import INSTALL, DeviceFinder, WorkerProcess
from runner.devices.supervisor import record_fatal_probe
from runner.errors import UserError
from runner.process.child import ChildFailed, ProcessDied
from runner.results.device import API_NAMES, Ceilings, Device
from runner.units import extent, figure, memory, seconds
from runner.workload.outcome import FatalSteps


def devices(options: Namespace) -> int:
    if options.words:
        raise UserError(f"devices takes no arguments, and got {options.words[0]}.")
    terminal, working = Terminal(), 0
    with DeviceFinder(terminal.notice, "devices") as finder:
        for device in _each_card_once(finder):
            facts = _limits(device) | {"back ends": API_NAMES[device.backend]}
            try:
                finder.reserve([device], "devices")
                ceilings = _probe(finder, device, lambda worker: worker.remote.ceilings)
                facts |= _ceilings(device, ceilings) | _through_cuda(finder, device)
                facts["works"] = "yes"
                working += 1
            except (UserError, ChildFailed) as error:
                facts["works"] = f"no: {error}"
            terminal.say(f"{device.id}  {device.label}", "bold")
            for name, value in facts.items():
                terminal.say(value, "dim", f"  {name:<13} ")
    if not working:
        raise UserError(f"No working OpenCL device. {INSTALL}")
    return 0


def _each_card_once(finder: DeviceFinder) -> Iterator[Device]:
    """Yield OpenCL's devices, and then the cards that work only through CUDA."""
    devices, cards = finder.listed, finder.cuda_listed
    yield from devices
    for card in cards:
        if all(finder.fault(device) for device in devices if device.hardware == card.hardware):
            yield card


def _through_cuda(finder: DeviceFinder, device: Device) -> dict[str, str]:
    """Say whether CUDA reaches an NVIDIA card, and give the ceilings of its tensor cores."""
    if not device.compute_capability:
        return {}
    try:
        ceilings = _probe(finder, device, lambda worker: worker.remote.matrix_ceilings)
    except (UserError, ChildFailed) as error:
        return {"back ends": f"{API_NAMES[device.backend]}. {error}"}
    rates = (f"{figure(rate)} {scalar}" for scalar, rate in ceilings.matrix_gflops.items())
    facts = {"back ends": "CUDA" if device.backend == "cuda" else "OpenCL, CUDA"}
    if ceilings.matrix_gflops:
        facts["tensor cores"] = f"GFLOPS measured: {', '.join(rates)}"
    return facts | _failures(ceilings)


def _probe(
    finder: DeviceFinder,
    device: Device,
    method: Callable[[WorkerProcess], Callable[[FatalSteps], Ceilings]],
) -> Ceilings:
    """Measure ceilings with a worker's `method`. If a probe kills it, a new one runs the others."""
    fatal: FatalSteps = {}
    while True:
        with closing(finder.worker(device)) as worker:
            try:
                return method(worker)(fatal)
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
    return facts | _failures(ceilings)


def _failures(ceilings: Ceilings) -> dict[str, str]:
    return {
        probe: f"unknown, because the probe failed: {reason}"
        for probe, reason in ceilings.failures.items()
    }


def _gbps(rate: float) -> str:
    return figure(rate) if rate else "unknown"
