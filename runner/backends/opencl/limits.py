"""Skip a point that exceeds a limit of an OpenCL device, before anything is allocated.

Each reason quotes the limit, and suggests a value that fits where there is one.
"""

import math
import re

from runner import units
from runner.backends.device_limits import fitting_work_group, require_device_limits
from runner.backends.opencl.program import Kernel
from runner.manifest.signature import Parameter
from runner.manifest.types import BFLOAT16
from runner.results.device import Device
from runner.workload.arguments import Array, ImageSampler
from runner.workload.outcome import skip
from runner.workload.workload import Launch, Workload

MAX_WORK_ITEMS = 2**63


def require_device(workload: Workload, guard_overhead: int) -> None:
    """Check the limits that need no build."""
    types = (one.type for one in workload.arguments if not isinstance(one, ImageSampler))
    if workload.resolved.point.dtype == BFLOAT16 or any(BFLOAT16 in one.scalars for one in types):
        raise skip("OpenCL has no bfloat16. Try half, or a CUDA variant.")
    if any(launch.work_items >= MAX_WORK_ITEMS for launch in workload.launches):
        raise skip("global_size is over the limit of 2**63 work-items.")
    for array in workload.arrays:
        if array.image:
            _require_image(array, workload.resolved.device)
    require_device_limits(workload, guard_overhead)


def extension_pragmas(workload: Workload) -> str:
    """Return the lines that let a source compute in half, if `dtype` or a param asks for that."""
    if not workload.computes_in_half:
        return ""
    return "#ifdef cl_khr_fp16\n#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n#endif\n"


def missing_half(workload: Workload, extensions: str, log: str) -> str | None:
    """Return the reason to skip a point whose build failed because the device cannot use half.

    Only a build can tell. A kernel that just stores halves, with `vload_half` and `vstore_half`,
    needs no extension.
    """
    if not workload.computes_in_half or "cl_khr_fp16" in extensions.split():
        return None
    if not re.search(r"error.*(half|fp16)", log):
        return None
    return (
        f"{workload.resolved.device.name} cannot compute in half precision (cl_khr_fp16). "
        "Try float, or keep halves only in memory, with vload_half and vstore_half."
    )


def require_kernel(
    launch: Launch, kernel: Kernel, parameters: list[Parameter], device: Device
) -> None:
    """Check one launch against the limits that depend on its built kernel."""
    local = launch.local_size
    pairs = zip(launch.arguments, parameters, strict=True)
    spaces = [(argument, one.space) for argument, one in pairs if isinstance(argument, Array)]
    local_bytes = kernel.local_bytes + sum(a.nbytes for a, space in spaces if space == "local")
    if local_bytes > device.local_bytes:
        raise skip(
            f"The kernel needs {local_bytes:,} bytes of local memory; {device.name} allows "
            f"{device.local_bytes:,}. Try a smaller tile or work-group."
        )
    for array, space in spaces:
        if space == "constant" and array.nbytes > device.constant_bytes:
            raise skip(
                f"Buffer {array.name} is {array.nbytes:,} bytes of constant memory; "
                f"{device.name} allows {device.constant_bytes:,}."
            )
    required = kernel.required_local_size
    if required and required != (*(local or ()), 1, 1)[:3]:
        wanted = units.extent(required[: len(launch.global_size)])
        raise skip(
            f"The kernel has reqd_work_group_size{required}, and local_size is "
            f"{units.extent(local) if local else 'driver'}. Use local_size={wanted}."
        )
    # ROCm compiles a kernel for the work-group size that it states, so there the stated limit is
    # real. Other drivers, such as NVIDIA's, may understate the limit. On those the launch is tried,
    # and the point is skipped only if the driver refuses it.
    most = kernel.stated_max_work_group
    is_binding = device.max_required_work_group > device.max_work_group
    if local and not required and is_binding and math.prod(local) > most:
        remedy = f"Try {units.extent(fitting_work_group(local, most, device))}"
        if math.prod(local) <= device.max_required_work_group:
            remedy += f", or give the kernel reqd_work_group_size{(*local, 1, 1)[:3]}"
        raise skip(
            f"local_size {units.extent(local)} is {math.prod(local)} work-items; {device.name} "
            f"allows {most} for kernel {kernel.name} (KERNEL_WORK_GROUP_SIZE). {remedy}."
        )


def _require_image(array: Array, device: Device) -> None:
    if device.max_image is None:
        raise skip(f"{device.name} has no images (IMAGE_SUPPORT), and {array.name} is one.")
    sides = zip(("WIDTH", "HEIGHT"), array.shape[::-1], device.max_image, strict=True)
    for side, wanted, most in sides:
        if wanted > most:
            raise skip(
                f"Image {array.name} has a {side.lower()} of {wanted:,}; {device.name} allows "
                f"{most:,} (IMAGE2D_MAX_{side})."
            )
