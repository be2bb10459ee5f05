"""Check a work-group against a device's limits, and suggest one that fits."""

import math

from runner import units
from runner.results.device import Device
from runner.workload.outcome import skip


def require_work_group(local: tuple[int, ...], device: Device) -> None:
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
