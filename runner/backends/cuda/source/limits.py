"""Turn a launch into CUDA's grid and block, and skip a point that exceeds a limit of the card.

Each reason quotes the limit, and suggests a value that fits where there is one.
"""

import math
from dataclasses import dataclass

from runner import units
from runner.backends.cuda.loader import Dim3
from runner.backends.device_limits import fitting_work_group, require_device_limits
from runner.backends.nvidia import WARP
from runner.manifest.spelling import Shape
from runner.results.device import Device
from runner.workload.arguments import Array, ImageSampler, ResolvedArgument
from runner.workload.outcome import skip
from runner.workload.workload import Launch, Workload

MAX_GRID = (2**31 - 1, 65535, 65535)  # This is in blocks, and is the same on every card.
DEFAULT_THREADS = 256  # Blocks of this size can fill a multiprocessor of every card.
_DEFAULT_BLOCKS = {1: (256,), 2: (32, 8), 3: (32, 4, 2)}


@dataclass(frozen=True)
class Geometry:
    """The numbers between `<<<` and `>>>` for one launch."""

    grid: Dim3
    block: Dim3
    shared_bytes: int


def is_shared_memory(argument: ResolvedArgument) -> bool:
    """Whether an argument is dynamic shared memory. The kernel has no parameter for that."""
    return isinstance(argument, Array) and argument.role == "local"


def require_device(workload: Workload, guard_overhead: int) -> None:
    """Check what needs no build: OpenCL's own features, the block size and the memory."""
    for argument in workload.arguments:
        if isinstance(argument, ImageSampler) or (isinstance(argument, Array) and argument.image):
            raise skip(
                f"The CUDA back end has no images or samplers, and {argument.name} is one. "
                "Pass the pixels as a buffer."
            )
    if any(any(launch.global_offset or ()) for launch in workload.launches):
        raise skip("CUDA has no global_offset. Pass the offset to the kernel as an argument.")
    require_device_limits(workload, guard_overhead)


def geometry(
    launch: Launch, max_threads: int, static_bytes: int, round_up: bool, device: Device
) -> Geometry:
    """Return the grid, block and dynamic shared memory of a launch, or skip the point.

    `max_threads` and `static_bytes` are the built kernel's largest block and its own shared memory.
    """
    block = launch.local_size or default_block(launch.global_size, max_threads, round_up, device)
    if math.prod(block) > max_threads:
        fitting = fitting_work_group(block, max_threads, device)
        raise skip(
            f"local_size {units.extent(block)} is {math.prod(block)} threads; {device.name} allows "
            f"this kernel {max_threads}, given its registers and its __launch_bounds__. "
            f"Try {units.extent(fitting)}."
        )
    grid = [-(-side // step) for side, step in zip(launch.global_size, block, strict=True)]
    for axis, blocks, most in zip("xyz", grid, MAX_GRID, strict=False):
        if blocks > most:
            raise skip(
                f"The grid has {blocks:,} blocks in {axis}; CUDA allows {most:,}. "
                f"Try a larger local_size in {axis}, or let each thread do more."
            )
    dynamic_bytes = _dynamic_shared_bytes(launch)
    if static_bytes + dynamic_bytes > device.local_bytes:
        raise skip(
            f"The kernel needs {static_bytes + dynamic_bytes:,} bytes of shared memory; "
            f"{device.name} allows {device.local_bytes:,}. Try a smaller tile or block."
        )
    return Geometry(as_dim3(tuple(grid)), as_dim3(block), dynamic_bytes)


def default_block(global_size: Shape, max_threads: int, round_up: bool, device: Device) -> Shape:
    """Choose the block for a launch that has no `local_size`.

    A block that divides the range is preferred, because OpenCL's driver would choose one too, so a
    kernel needs no bounds test. It must be made of whole warps, unless `round_up` is false.
    """
    most = min(max_threads, DEFAULT_THREADS)
    usual = fitting_work_group(_DEFAULT_BLOCKS[len(global_size)], most, device)
    exact: list[int] = []
    for side, wanted in zip(global_size, usual, strict=True):
        divisors = [count for count in range(1, wanted + 1) if side % count == 0]
        exact.append(max(divisors, key=lambda count: (count % WARP == 0, count)))
    threads = math.prod(exact)
    is_efficient = threads % WARP == 0 or threads == math.prod(global_size)
    return tuple(exact) if is_efficient or not round_up else usual


def as_dim3(sides: Shape) -> Dim3:
    x, y, z = (*sides, 1, 1)[:3]
    return x, y, z


def _dynamic_shared_bytes(launch: Launch) -> int:
    """Add up the `local` arguments as a kernel lays them out: in order, and each one aligned."""
    total = 0
    for array in launch.arguments:
        if isinstance(array, Array) and is_shared_memory(array):
            total += -total % array.type.alignment + array.nbytes
    return total
