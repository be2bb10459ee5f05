"""List the devices that the installed drivers offer."""

import ctypes
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyopencl as cl

from runner.backends.opencl import BUNDLED_RUNTIME
from runner.results.device import Device

# Drivers understate their caches: an H100 reports 4 MB of its 50, and Intel's CPU runtime one
# core's L2. These floors are used instead, beside what Linux says of a CPU.
MIN_GPU_CACHE_BYTES = 128 * 2**20
MIN_CPU_CACHE_BYTES = 16 * 2**20
# AMD's Instinct MI300 and MI350 series have 256 MiB of L3 behind 32 MiB of L2.
AMD_INSTINCT_CACHE_BYTES = 288 * 2**20
_AMD_INSTINCT_NAMES = ("gfx94", "gfx95", "AMD Instinct MI3")

PCI_DEVICES = Path("/sys/bus/pci/devices")
_AMD_VENDOR_ID = "0x1002"

# Device queries, by their numbers in Khronos's cl_ext.h.
_UUID_KHR = 0x106A
_PCI_BUS_INFO_KHR = 0x410F
_PCI_BUS_ID_NV = 0x4008
_PCI_SLOT_ID_NV = 0x4009
_PCI_DOMAIN_ID_NV = 0x400A
_MAX_WORK_GROUP_SIZE_AMD = 0x4031
_TOPOLOGY_AMD = 0x4037
_TOPOLOGY_IS_PCIE = 1

_NVIDIA_LANES = {(3,): 192, (5,): 128, (6, 0): 64, (6,): 128, (7,): 64, (8, 0): 64}


def discover() -> dict[str, tuple[Device, cl.Device]]:
    """Every device by id. Being listed does not mean that it works."""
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
    except cl.Error:  # The loader's answer when no driver is installed.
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
    least_cache_bytes = (
        max(MIN_CPU_CACHE_BYTES, _cpu_cache_bytes()) if kind == "cpu" else MIN_GPU_CACHE_BYTES
    )
    cache_bytes, model_cache_bytes = max(least_cache_bytes, handle.global_mem_cache_size), None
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
        max_image=(handle.image2d_max_width, handle.image2d_max_height)
        if handle.image_support
        else None,
        compute_capability=_compute_capability(handle),
        integrated=kind != "cpu" and _has_unified_memory(handle),
        max_required_work_group=_max_required_work_group(handle),
        model_cache_bytes=model_cache_bytes,
    )


def query(handle: Any, number: int, layout: str) -> tuple[int, ...] | None:
    """The answer to clGetDeviceInfo, unpacked by a `struct` layout. None if the driver has none.

    pyopencl refuses the queries that it does not know, and cl_khr_pci_bus_info is one of them.
    """
    # Through pyopencl's own library, the symbol is that of the loader which made the handle.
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
    """A name that stays the same when the cards are renumbered, or another runtime lists them."""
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
    """The domain, bus, device and function, as the other two give them too."""
    return query(handle, _PCI_BUS_INFO_KHR, "4I")


def _nvidia_address(handle: Any) -> tuple[int, ...] | None:
    bus, slot = query(handle, _PCI_BUS_ID_NV, "I"), query(handle, _PCI_SLOT_ID_NV, "I")
    if not (bus and slot):
        return None
    (domain,) = query(handle, _PCI_DOMAIN_ID_NV, "I") or (0,)  # Drivers before CUDA 10.2 lack it.
    return domain, bus[0] & 0xFF, *divmod(slot[0], 8)


def _amd_address(handle: Any) -> tuple[int, ...] | None:
    """AMD's topology has no domain. Recent drivers use the whole address as the UUID.

    With an older one, Linux's list gives the domain. Cards that differ in nothing else then get one
    address, so they take turns, which is slow but safe.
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


def _has_unified_memory(handle: Any) -> bool:
    try:
        return bool(handle.host_unified_memory)
    except cl.Error:  # The query is deprecated since OpenCL 2.0.
        return False


def _max_required_work_group(handle: Any) -> int:
    """ROCm reports 256 as the device's limit, and builds for more only if the kernel asks."""
    if "cl_amd_device_attribute_query" not in handle.extensions:
        return 0
    (most,) = query(handle, _MAX_WORK_GROUP_SIZE_AMD, "N") or (0,)
    return most


def _compute_capability(handle: Any) -> int:
    if "cl_nv_device_attribute_query" not in handle.extensions:
        return 0
    return int(10 * handle.compute_capability_major_nv + handle.compute_capability_minor_nv)


def _lanes(handle: Any) -> int | None:
    if capability := _compute_capability(handle):
        major, minor = divmod(capability, 10)
        return _NVIDIA_LANES.get((major, minor)) or _NVIDIA_LANES.get((major,), 128)
    return 64 if handle.name.startswith("gfx9") else None


def _cpu_cache_bytes() -> int:
    """The sum of the distinct L2 and L3 caches that Linux lists; 0 elsewhere."""
    caches = {}
    for size in Path("/sys/devices/system/cpu").glob("cpu[0-9]*/cache/index[23]/size"):
        sharers = size.with_name("shared_cpu_list").read_text()
        caches[size.parent.name, sharers] = int(size.read_text().strip().rstrip("K")) * 1024
    return sum(caches.values())
