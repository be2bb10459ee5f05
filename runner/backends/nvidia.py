"""Read the report of NVIDIA's assembler, ptxas, compute a kernel's occupancy, and read its PTX.

Nothing here depends on a driver API, so every back end that reaches an NVIDIA card can use it.
"""

import math
import re
from dataclasses import dataclass, replace

from runner.results.resources import Resources

WARP = 32  # The number of work-items that run in step.
# A compute unit's 65,536 registers are split between four schedulers. A warp gets its registers
# from one scheduler, in blocks of 256.
_SCHEDULERS = 4
_REGISTERS_PER_SCHEDULER = 2**14
_REGISTER_BLOCK = 256

_ENTRY = re.compile(r"Compiling entry function '([^']+)'")
_REPORT_LINE = re.compile(r"^(?:ptxas info|ptxas +\. |\s*\d+ bytes stack frame).*\n?", re.MULTILINE)


@dataclass(frozen=True)
class _ComputeUnit:
    """The most that one compute unit, which NVIDIA calls a multiprocessor, holds at a time."""

    warps: int
    work_groups: int
    local_kib: int


# These are the technical specifications in the CUDA C++ Programming Guide, by compute capability.
_COMPUTE_UNITS = {
    **dict.fromkeys((30, 35), _ComputeUnit(64, 16, 48)),
    **dict.fromkeys((50, 53, 60, 62), _ComputeUnit(64, 32, 64)),
    **dict.fromkeys((52, 61, 70, 72), _ComputeUnit(64, 32, 96)),
    75: _ComputeUnit(32, 16, 64),
    80: _ComputeUnit(64, 32, 164),
    86: _ComputeUnit(48, 16, 100),
    87: _ComputeUnit(48, 16, 164),
    89: _ComputeUnit(48, 24, 100),
    **dict.fromkeys((90, 100, 103), _ComputeUnit(64, 32, 228)),
    **dict.fromkeys((120, 121), _ComputeUnit(48, 24, 100)),
}

# The float lanes in one compute unit, by the parts of the compute capability.
_LANES = {(3,): 192, (5,): 128, (6, 0): 64, (6,): 128, (7,): 64, (8, 0): 64}
_MATRIX_INSTRUCTION = re.compile(r"\b(?:wmma\.mma|mma|wgmma\.mma_async|tcgen05\.mma)\.[\w.:]+")
# The tensor cores take floats of 8 bits at the same rate as integers.
_MATRIX_INPUTS = {
    "f64": "double",
    "tf32": "tf32",
    "bf16": "bfloat16",
    **dict.fromkeys(("s8", "u8", "i8", "e4m3", "e5m2", "f8f6f4"), "int8"),
}


def float_lanes(compute_capability: int) -> int:
    major, minor = divmod(compute_capability, 10)
    return _LANES.get((major, minor)) or _LANES.get((major,), 128)


def matrix_scalars(ptx: str) -> frozenset[str]:
    """Return the types that the tensor-core instructions in this PTX multiply."""
    found = set()
    for instruction in set(_MATRIX_INSTRUCTION.findall(ptx)):
        named = [_MATRIX_INPUTS.get(word) for word in re.split(r"[.:]+", instruction)]
        found.add(next(filter(None, named), "half"))  # wmma does not name half inputs.
    return frozenset(found)


def read_report(log: str) -> dict[str, Resources]:
    """Return what `ptxas -v` says in a build log about each kernel, by the kernel's name."""
    found = {}
    _, *parts = _ENTRY.split(log)
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        # Functions that the kernel calls are reported in the same form, under their own names.
        frame = re.search(
            rf"Function properties for {re.escape(name)}\s\D*"
            r"(\d+) bytes stack frame, (\d+) bytes spill stores",
            text,
        )
        used = re.search(r"Used (\d+) registers.*", text)
        if frame and used:
            with_calls = re.search(r"(\d+) bytes cumulative stack size", used[0])
            local = re.search(r"(\d+) bytes smem", used[0])
            found[name] = Resources(
                registers=int(used[1]),
                spill_bytes=int(frame[2]),
                private_bytes=int((with_calls or frame)[1]),
                local_bytes=int(local[1]) if local else 0,
            )
    return found


def only_report(log: str) -> str:
    """Return the lines of `ptxas -v` in a build log."""
    return "".join(_REPORT_LINE.findall(log))


def without_report(log: str) -> str:
    """Remove the lines of `ptxas -v` from a build log. Warnings and errors stay."""
    return _REPORT_LINE.sub("", log).strip()


def with_occupancy(resources: Resources, work_items: int, compute_capability: int) -> Resources:
    """Add the occupancy of work-groups of `work_items`, unless the card's limits are unknown."""
    unit = _COMPUTE_UNITS.get(compute_capability)
    if unit is None or resources.registers is None:
        return resources
    warps = math.ceil(work_items / WARP)
    warp_registers = _round_up(max(resources.registers, 1) * WARP, _REGISTER_BLOCK)
    # From compute capability 8.0 on, the driver takes 1 KiB of local memory for each work-group.
    reserved, block = (1024, 128) if compute_capability >= 80 else (0, 256)
    local_bytes = _round_up(max((resources.local_bytes or 0) + reserved, 1), block)
    fitting = {
        "work-group size": min(unit.warps // warps, unit.work_groups),
        "registers": _REGISTERS_PER_SCHEDULER // warp_registers * _SCHEDULERS // warps,
        "local memory": unit.local_kib * 1024 // local_bytes,
    }
    limit = min(fitting, key=fitting.__getitem__)
    occupancy = fitting[limit] * warps / unit.warps
    return replace(
        resources,
        occupancy=occupancy,
        groups_per_unit=fitting[limit],
        limited_by=limit if occupancy < 1 else None,
    )


def _round_up(count: int, step: int) -> int:
    return count + -count % step
