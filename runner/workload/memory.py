"""How much memory a point needs, and how much the host has free.

The free memory depends on Linux's control groups. Slurm, systemd and container runtimes put a
process in a group, and may limit that group or any of its ancestors. `/proc/self/cgroup` names the
group, and `/proc/self/mountinfo` says where its files are. A machine can have versions 1 and 2 of
this interface mounted at once.
"""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from runner.results.device import Device
from runner.workload.workload import Workload

PROCESS = Path("/proc/self")
_FLUSH_STEP = 2**16


def flush_bytes(device: Device) -> int:
    """Return the size of the buffer that a cache flush reads: twice the caches, if that fits."""
    return min(2 * device.cache_bytes, device.max_buffer_bytes) // _FLUSH_STEP * _FLUSH_STEP


def device_bytes(workload: Workload) -> int:
    """Return the device memory that a point needs.

    That is its buffers, a second copy of each `inout` and each image, and the flush buffer if the
    cache is cold. A call also needs a spare copy of each input and output.
    """
    copies = sum(array.nbytes for array in workload.arrays if array.role == "inout" or array.image)
    if workload.is_call:
        copies += sum(array.nbytes for array in workload.arrays if array.role != "scratch")
    needed = workload.footprint_bytes + copies
    if workload.is_cold:
        needed += flush_bytes(workload.resolved.device)
    return needed


def host_bytes(workload: Workload) -> int:
    """Return the host memory that a point needs, including device memory that the host shares."""
    inputs = sum(array.nbytes for array in workload.arrays if array.is_input)
    outputs = sum(array.nbytes for array in workload.arrays if array.is_output)
    needed = inputs + outputs
    if workload.resolved.variant.spec.reference and not workload.resolved.variant.spec.check:
        needed += 2 * outputs  # The reference needs room for the expected values and one temporary.
    if workload.resolved.device.shares_host_memory:
        needed += device_bytes(workload)
    return needed


def free_host_bytes() -> int:
    """Return how much more memory this process can use, within its own and its groups' limits."""
    process = psutil.Process()
    used = process.memory_info()
    free = [psutil.virtual_memory().available]
    if psutil.LINUX and (address_space := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free.append(address_space - used.vms)
    if (in_groups := free_in_cgroups(used.rss)) is not None:
        free.append(in_groups)
    return min(free)


def free_in_cgroups(process_bytes: int) -> int | None:
    """Return the free memory under the tightest control group, or None if no group has a limit.

    `process_bytes` is this process's usage. It is used for a group whose own usage cannot be read.
    """
    rooms = []
    for group in _groups():
        stat = dict(re.findall(r"^(\w+) (\d+)$", _read(group / "memory.stat"), re.MULTILINE))
        limits = [
            _read(group / "memory.max"),
            # Above memory.high, Linux throttles the process, which would spoil the times.
            _read(group / "memory.high"),
            _read(group / "memory.limit_in_bytes"),
            # This figure includes the limits of ancestor groups that a container hides.
            stat.get("hierarchical_memory_limit", ""),
        ]
        if numbers := [int(limit) for limit in limits if limit.isdecimal()]:
            used = _used_bytes(group, stat)
            rooms.append(max(0, min(numbers) - (process_bytes if used is None else used)))
    return min(rooms, default=None)


def _used_bytes(group: Path, stat: dict[str, str]) -> int | None:
    """Return a group's memory usage, without the cached files that Linux can drop if it must."""
    usage = _read(group / "memory.current") or _read(group / "memory.usage_in_bytes")
    if not usage.isdecimal():
        return None
    # In version 1 of control groups, only the `total_` figures include the child groups.
    keys = ("active_file", "inactive_file")
    cached = (stat.get(f"total_{key}", stat.get(key, 0)) for key in keys)
    return max(0, int(usage) - sum(map(int, cached)))


def _groups() -> Iterator[Path]:
    """Yield the folders of this process's memory groups, and of their visible ancestors."""
    memberships = re.findall(r"^\d+:([^:\n]*):(.+)$", _read(PROCESS / "cgroup"), re.MULTILINE)
    for controllers, name in memberships:
        if controllers and "memory" not in controllers.split(","):
            continue
        path = PurePosixPath(name)
        for root, mount_point in _mounts(version=1 if controllers else 2):
            # A container may have only its own part of the tree mounted.
            if path.is_relative_to(root) and ".." not in path.relative_to(root).parts:
                relative = path.relative_to(root)
                yield mount_point / relative
                for ancestor in relative.parents:
                    if _read(mount_point / ancestor / "memory.use_hierarchy") != "0":
                        yield mount_point / ancestor


def _mounts(version: int) -> Iterator[tuple[PurePosixPath, Path]]:
    """For each mount of the memory controller, yield the group at its root and its mount point."""
    mount = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$"
    for root, point, kind, options in re.findall(mount, _read(PROCESS / "mountinfo"), re.MULTILINE):
        wanted = kind == "cgroup2" if version == 2 else "memory" in options.split(",")
        if wanted:
            yield PurePosixPath(_unescaped(root)), Path(_unescaped(point))


def _unescaped(path: str) -> str:
    """Decode a path from mountinfo, which writes a space or a backslash as an octal escape."""
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), path)


def _read(path: Path) -> str:
    """Return a file's text. A missing or unreadable file gives "", which means no limit."""
    try:
        return path.read_text(errors="surrogateescape").strip()
    except (OSError, ValueError):
        return ""
