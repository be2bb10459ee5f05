"""List the OpenCL devices that the installed drivers offer, and describe each as a `Device`."""

import ctypes
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyopencl as cl

from runner.backends import nvidia
from runner.backends.opencl import BUNDLED_RUNTIME
from runner.results.device import Device

# Drivers understate their cache sizes: an H100 reports 4 MB of its 50 MB, and Intel's CPU runtime
# reports the L2 of one core. So a cache is assumed to be at least this large. For a CPU, the sizes
# that Linux lists count too.
MIN_GPU_CACHE_BYTES = 128 * 2**20
MIN_CPU_CACHE_BYTES = 16 * 2**20
# AMD's Instinct MI300 and MI350 series have 256 MiB of L3 behind 32 MiB of L2.
AMD_INSTINCT_CACHE_BYTES = 288 * 2**20
_AMD_INSTINCT_NAMES = ("gfx94", "gfx95", "AMD Instinct MI3")

PCI_DEVICES = Path("/sys/bus/pci/devices")
_AMD_VENDOR_ID = "0x1002"

# These are the codes of clGetDeviceInfo queries, from Khronos's cl_ext.h.
_UUID_KHR = 0x106A
_PCI_BUS_INFO_KHR = 0x410F
_PCI_BUS_ID_NV = 0x4008
_PCI_SLOT_ID_NV = 0x4009
_PCI_DOMAIN_ID_NV = 0x400A
_MAX_WORK_GROUP_SIZE_AMD = 0x4031
_TOPOLOGY_AMD = 0x4037
_TOPOLOGY_IS_PCIE = 1


def discover() -> dict[str, tuple[Device, cl.Device]]:
    """Return every listed device with its pyopencl handle, by id. It may still fail to work."""
    found = {}
    seen = set()
    for platform_index, handles in enumerate(_devices_by_platform()):
        for device_index, handle in enumerate(handles):
            if handle.int_ptr not in seen:  # One driver may be registered twice.
                seen.add(handle.int_ptr)
                device = _describe(handle, platform_index, device_index)
                found[device.id] = device, handle
    return found


def _devices_by_platform() -> Iterator[list[cl.Device]]:
    try:
        platforms = cl.get_platforms()
    except cl.Error:  # The loader raises an error when no driver is installed.
        return
    for platform in platforms:
        try:
            yield list(platform.get_devices())
        except cl.Error:
            yield []


def _describe(handle: Any, platform_index: int, device_index: int) -> Device:
    kinds = {"gpu": cl.device_type.GPU, "cpu": cl.device_type.CPU}
    kind = next((name for name, flag in kinds.items() if handle.type & flag), "other")
    name = " ".join(handle.name.split())
    least_cache_bytes = MIN_GPU_CACHE_BYTES
    if kind == "cpu":
        least_cache_bytes = max(MIN_CPU_CACHE_BYTES, _cpu_cache_bytes())
    cache_bytes = max(least_cache_bytes, handle.global_mem_cache_size)
    # `Device.model` is a hash that includes the cache size. An Instinct card keeps the smaller size
    # there, so that the folders of the first release still match it.
    model_cache_bytes = None
    if kind != "cpu" and name.startswith(_AMD_INSTINCT_NAMES):
        cache_bytes, model_cache_bytes = max(cache_bytes, AMD_INSTINCT_CACHE_BYTES), cache_bytes
    return Device(
        id=f"{platform_index}:{device_index}",
        name=name,
        kind=kind,
        platform=handle.platform.name.strip(),
        driver=handle.driver_version.strip(),
        opencl=handle.version.strip(),
        hardware="cpu" if kind == "cpu" else _pci_address(handle) or f"{name} {device_index}",
        bundled=kind == "cpu" and "Intel" in handle.platform.name and BUNDLED_RUNTIME.is_file(),
        compute_units=handle.max_compute_units,
        clock_mhz=handle.max_clock_frequency,
        lanes=_lanes(handle),
        vector_bytes=4 * handle.native_vector_width_float,
        fp64="cl_khr_fp64" in handle.extensions.split(),
        max_work_group=handle.max_work_group_size,
        max_work_items=tuple(handle.max_work_item_sizes),
        local_bytes=handle.local_mem_size,
        constant_bytes=handle.max_constant_buffer_size,
        max_buffer_bytes=handle.max_mem_alloc_size,
        global_bytes=handle.global_mem_size,
        cache_bytes=cache_bytes,
        max_image=_max_image(handle),
        compute_capability=_compute_capability(handle),
        integrated=kind != "cpu" and _has_unified_memory(handle),
        max_required_work_group=_max_required_work_group(handle),
        model_cache_bytes=model_cache_bytes,
    )


def query(handle: Any, number: int, layout: str) -> tuple[int, ...] | None:
    """Call clGetDeviceInfo directly, and unpack the answer with a `struct` format.

    Return None if the driver does not know the query. pyopencl cannot be used here: it refuses the
    queries that it does not know, and cl_khr_pci_bus_info is one of them.
    """
    # The function is looked up through pyopencl's extension module. That finds it in the same
    # OpenCL loader that created the handle.
    get_device_info = ctypes.CDLL(cl._cl.__file__).clGetDeviceInfo
    answer = ctypes.create_string_buffer(struct.calcsize(layout))
    status = get_device_info(
        ctypes.c_void_p(handle.int_ptr),
        ctypes.c_uint(number),
        ctypes.c_size_t(len(answer)),
        answer,
        None,
    )
    return None if status else struct.unpack(layout, answer.raw)


def _pci_address(handle: Any) -> str | None:
    """Return the card's PCI address, or None if the driver does not report one.

    The address stays the same when the cards are renumbered or another runtime lists them, so it
    names the card's lock.
    """
    extensions = handle.extensions.split()
    for extension, read in (
        ("cl_khr_pci_bus_info", _khronos_address),
        ("cl_nv_device_attribute_query", _nvidia_address),
        ("cl_amd_device_attribute_query", _amd_address),
    ):
        if extension in extensions and (address := read(handle)):
            return "pci {:04x}:{:02x}:{:02x}.{:x}".format(*address)
    return None


def _khronos_address(handle: Any) -> tuple[int, ...] | None:
    """Return the PCI domain, bus, device and function, from Khronos's extension."""
    return query(handle, _PCI_BUS_INFO_KHR, "4I")


def _nvidia_address(handle: Any) -> tuple[int, ...] | None:
    bus, slot = query(handle, _PCI_BUS_ID_NV, "I"), query(handle, _PCI_SLOT_ID_NV, "I")
    if not (bus and slot):
        return None
    # NVIDIA's drivers before CUDA 10.2 cannot report the PCI domain.
    (domain,) = query(handle, _PCI_DOMAIN_ID_NV, "I") or (0,)
    return domain, bus[0] & 0xFF, *divmod(slot[0], 8)


def _amd_address(handle: Any) -> tuple[int, ...] | None:
    """Return the PCI domain, bus, device and function of an AMD card.

    AMD's topology query leaves out the domain. Recent drivers put the whole address into the
    device's UUID. With an older driver, the domain comes from Linux's list of PCI devices. Two
    cards that differ only in their domain then get the same address. They share a lock and run one
    after the other, which is slow but safe.
    """
    topology = query(handle, _TOPOLOGY_AMD, "I17x3B")
    if not topology or topology[0] != _TOPOLOGY_IS_PCIE:
        return None
    place = topology[1:]
    if (uuid := query(handle, _UUID_KHR, "<4I")) and uuid[1:] == place:
        return uuid
    vendors = PCI_DEVICES.glob("*:{:02x}:{:02x}.{:x}/vendor".format(*place))
    cards = (path.parent.name for path in vendors if path.read_text().strip() == _AMD_VENDOR_ID)
    return min((int(card.partition(":")[0], 16) for card in cards), default=0), *place


def _max_image(handle: Any) -> tuple[int, int] | None:
    return (handle.image2d_max_width, handle.image2d_max_height) if handle.image_support else None


def _has_unified_memory(handle: Any) -> bool:
    try:
        return bool(handle.host_unified_memory)
    except cl.Error:  # The query is deprecated since OpenCL 2.0.
        return False


def _max_required_work_group(handle: Any) -> int:
    """Return the largest work-group that a kernel may demand on an AMD card, or 0 elsewhere.

    ROCm reports 256 work-items as the device's limit. It allows more only for a kernel that has the
    attribute `reqd_work_group_size`.
    """
    if "cl_amd_device_attribute_query" not in handle.extensions:
        return 0
    (most,) = query(handle, _MAX_WORK_GROUP_SIZE_AMD, "N") or (0,)
    return most


def _compute_capability(handle: Any) -> int:
    """Return NVIDIA's compute capability as one number, such as 90 for 9.0. Others get 0."""
    if "cl_nv_device_attribute_query" not in handle.extensions:
        return 0
    return int(10 * handle.compute_capability_major_nv + handle.compute_capability_minor_nv)


def _lanes(handle: Any) -> int | None:
    """Return the number of float lanes in one compute unit, or None if it is unknown."""
    if capability := _compute_capability(handle):
        return nvidia.float_lanes(capability)
    return 64 if handle.name.startswith("gfx9") else None


def _cpu_cache_bytes() -> int:
    """Return the total size of the L2 and L3 caches that Linux lists, or 0 on other systems."""
    caches = {}
    for size in Path("/sys/devices/system/cpu").glob("cpu[0-9]*/cache/index[23]/size"):
        sharers = size.with_name("shared_cpu_list").read_text()
        caches[size.parent.name, sharers] = int(size.read_text().strip().rstrip("K")) * 1024
    return sum(caches.values())
