"""Decide which devices can be timed at the same time without disturbing each other."""

from runner.plan.plan import Plan
from runner.results.device import Device
from runner.results.point import Timing


def needs_quiet_host(plan: Plan, selector: str, device: Device) -> bool:
    """Whether other work on the host would disturb the timing of this device's points.

    That is so if the timed work uses the host's cores or memory, or is timed by the host's clock.
    """
    host_clock = any(g.timing is not Timing.KERNEL for g in plan.grids if g.device == selector)
    return device.shares_host_memory or host_clock or plan.settings.baseline


def can_run_concurrently(plan: Plan, selector: str, device: Device) -> bool:
    """Whether this device can be timed while another device is busy.

    Only a GPU can. A device of any other kind may be an emulator that runs on the host's cores.
    """
    return device.kind == "gpu" and not needs_quiet_host(plan, selector, device)


def concurrent_groups(plan: Plan, devices: dict[str, Device]) -> list[list[str]]:
    """Group the device selectors. Groups run one after another, and a group's devices together."""

    def compatible(first: str, second: str) -> bool:
        one, other = devices[first], devices[second]
        # Two runtimes may list the same card under different names. So two devices are known to
        # be different cards only if the same runtime lists both.
        distinct = one.platform == other.platform and one.hardware != other.hardware
        return distinct and all(can_run_concurrently(plan, s, devices[s]) for s in (first, second))

    groups: list[list[str]] = []
    for selector in devices:
        for group in groups:
            if all(compatible(selector, member) for member in group):
                group.append(selector)
                break
        else:
            groups.append([selector])
    return groups
