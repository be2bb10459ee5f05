"""How much more memory Linux's control groups allow this process.

Slurm, systemd and container runtimes put a process in a group, and may limit that group or any of
its ancestors. `/proc/self/cgroup` names the group, and `/proc/self/mountinfo` says where its files
are. A machine can have versions 1 and 2 of the interface mounted at once.
"""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PROCESS = Path("/proc/self")


def free_bytes(own_bytes: int) -> int | None:
    """The least room under any limit, or None if no group has one.

    `own_bytes` is what this process uses. It stands in where a group's usage cannot be read.
    """
    rooms = []
    for group in _groups():
        stat = dict(re.findall(r"^(\w+) (\d+)$", _read(group / "memory.stat"), re.MULTILINE))
        limits = [
            _read(group / "memory.max"),
            _read(group / "memory.high"),  # Above it the kernel throttles, which spoils any time.
            _read(group / "memory.limit_in_bytes"),
            stat.get("hierarchical_memory_limit", ""),  # covers ancestors that a container hides
        ]
        if numbers := [int(limit) for limit in limits if limit.isdecimal()]:
            used = _used_bytes(group, stat)
            rooms.append(max(0, min(numbers) - (own_bytes if used is None else used)))
    return min(rooms, default=None)


def _used_bytes(group: Path, stat: dict[str, str]) -> int | None:
    """What all the group's processes use, less the cached files that the kernel would drop."""
    usage = _read(group / "memory.current") or _read(group / "memory.usage_in_bytes")
    if not usage.isdecimal():
        return None
    # In version 1, only the `total_` figures include the groups below.
    cached = (
        stat.get(f"total_{key}", stat.get(key, 0)) for key in ("active_file", "inactive_file")
    )
    return max(0, int(usage) - sum(map(int, cached)))


def _groups() -> Iterator[Path]:
    """The folders of this process's memory groups, and of their visible ancestors."""
    memberships = re.findall(r"^\d+:([^:\n]*):(.+)$", _read(PROCESS / "cgroup"), re.MULTILINE)
    for controllers, name in memberships:
        if controllers and "memory" not in controllers.split(","):
            continue
        path = PurePosixPath(name)
        for root, mount_point in _mounts(version=1 if controllers else 2):
            # A container may have only its own part of the tree mounted.
            if path.is_relative_to(root) and ".." not in path.relative_to(root).parts:
                own = path.relative_to(root)
                yield mount_point / own
                for ancestor in own.parents:
                    if _read(mount_point / ancestor / "memory.use_hierarchy") != "0":
                        yield mount_point / ancestor


def _mounts(version: int) -> Iterator[tuple[PurePosixPath, Path]]:
    """For each mount with the memory controller: the group at its top, and its mount point."""
    mount = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$"
    for root, point, kind, options in re.findall(mount, _read(PROCESS / "mountinfo"), re.MULTILINE):
        wanted = kind == "cgroup2" if version == 2 else "memory" in options.split(",")
        if wanted:
            yield PurePosixPath(_unescaped(root)), Path(_unescaped(point))


def _unescaped(path: str) -> str:
    """mountinfo writes a space or a backslash as an octal escape."""
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), path)


def _read(path: Path) -> str:
    """A file that is missing or unreadable sets no limit."""
    try:
        return path.read_text(errors="surrogateescape").strip()
    except (OSError, ValueError):
        return ""
