"""Skip a point that exceeds a limit which devices have under every back end.

Each reason quotes the limit, and suggests a value that fits where there is one.
"""

import math

from runner import units
from runner.results.device import Device
from runner.workload.arguments import ImageSampler
from runner.workload.memory import device_bytes
from runner.workload.outcome import skip
from runner.workload.workload import Workload


def require_device_limits(workload: Workload, guard_overhead: int) -> None:
    """Check the limits that need no build: types, work-groups and buffer sizes."""
    device = workload.resolved.device
    types = (a.type for a in workload.arguments if not isinstance(a, ImageSampler))
    if not device.fp64 and any("f8" in kind.scalars for kind in types):
        raise skip(f"{device.name} has no double precision. Try dtype=float.")
    for local in {launch.local_size for launch in workload.launches if launch.local_size}:
        _require_work_group(local, device)
    for array in workload.arrays:
        if array.nbytes + guard_overhead > device.max_buffer_bytes:
            raise skip(
                f"Buffer {array.name} needs {array.nbytes + guard_overhead:,} bytes with its "
                f"guards; {device.name} allows {device.max_buffer_bytes:,} "
                f"({units.memory(device.max_buffer_bytes)}) in one buffer."
            )
    if device_bytes(workload) > device.global_bytes:
        raise skip(
            f"The buffers need {units.memory(device_bytes(workload))} of device memory; "
            f"{device.name} has {units.memory(device.global_bytes)}."
        )


def _require_work_group(local: tuple[int, ...], device: Device) -> None:
    """Skip the point if no kernel could have this work-group on the device."""
    most = max(device.max_work_group, device.max_required_work_group)
    if fitting_work_group(local, most, device) == local:
        return
    if math.prod(local) > most:
        excess = f"is {math.prod(local)} work-items; {device.name} allows {most}"
    else:
        excess = f"is too long: {device.name} allows sides of {units.extent(device.max_work_items)}"
    fitting = fitting_work_group(local, device.max_work_group, device)
    raise skip(f"local_size {units.extent(local)} {excess}. Try {units.extent(fitting)}.")


def fitting_work_group(local: tuple[int, ...], most: int, device: Device) -> tuple[int, ...]:
    """Shrink a work-group until its sides fit the device and it has at most `most` work-items."""
    sides = [min(side, limit) for side, limit in zip(local, device.max_work_items, strict=False)]
    while math.prod(sides) > most:
        sides[sides.index(max(sides))] //= 2
    return tuple(sides)
