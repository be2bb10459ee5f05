"""Which devices may be timed side by side, and which must take turns."""

from runner.plan.plan import Plan
from runner.results.device import Device
from runner.results.point import Timing


def needs_quiet_host(plan: Plan, selector: str, device: Device) -> bool:
    """Whether its timed spans use the host's cores, its memory or its clock."""
    host_clock = any(g.timing is not Timing.KERNEL for g in plan.grids if g.device == selector)
    return device.shares_host_memory or host_clock or plan.settings.baseline


def turns(plan: Plan, devices: dict[str, Device]) -> list[list[str]]:
    """The selectors, in groups that run one after another. Those of one group share nothing."""
    groups: list[list[str]] = []
    for selector, device in devices.items():
        for group in groups if may_have_company(plan, selector, device) else ():
            if all(
                may_have_company(plan, other, devices[other]) and _distinct(device, devices[other])
                for other in group
            ):
                group.append(selector)
                break
        else:
            groups.append([selector])
    return groups


def may_have_company(plan: Plan, selector: str, device: Device) -> bool:
    """A device of another kind may be an emulator, which runs on the host's cores."""
    return device.kind == "gpu" and not needs_quiet_host(plan, selector, device)


def _distinct(one: Device, other: Device) -> bool:
    """Two runtimes may list one card under two names, so only one runtime's word is taken."""
    return one.platform == other.platform and one.hardware != other.hardware
