"""Describe a device: the properties that its driver reports, and its measured ceilings."""

import hashlib
import json
import os
from dataclasses import dataclass, field, replace

CUDA_PREFIX = "cuda:"
API_NAMES = {"opencl": "OpenCL", "cuda": "CUDA"}  # Messages call the back ends by these names.
# Matrix units, which NVIDIA calls tensor cores, have a ceiling for each of these input types.
MATRIX_SCALARS = ("half", "bfloat16", "tf32", "double", "int8")


def backend_of(device_id: str) -> str:
    return "cuda" if device_id.startswith(CUDA_PREFIX) else "opencl"


def usable_cores() -> int:
    """Return the number of the host's cores on which this process may run."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


@dataclass(frozen=True)
class Device:
    """The properties of one device, as its driver reports them.

    A sweep folder stores this record, so the field names are part of the file format.
    """

    # OpenCL's platform index and device index, such as "0:1", or CUDA's index, such as "cuda:0".
    id: str
    name: str
    kind: str  # "gpu", "cpu" or "other".
    platform: str
    driver: str
    opencl: str  # The version of the API, such as "OpenCL 3.0 CUDA" or "CUDA 13.0".
    # Devices with the same value share physical hardware, so they must not be timed at the same
    # time. An example is one CPU that two OpenCL runtimes both list.
    hardware: str
    bundled: bool  # True if the driver was installed by this package's `cpu` extra.
    compute_units: int
    clock_mhz: int
    lanes: int | None  # The number of fp32 lanes in one compute unit, or None if that is not known.
    # The size of a native float vector: a CPU's SIMD register, or 4 on most GPUs.
    vector_bytes: int
    fp64: bool
    max_work_group: int
    max_work_items: tuple[int, ...]
    local_bytes: int
    constant_bytes: int
    max_buffer_bytes: int
    global_bytes: int
    cache_bytes: int  # An upper bound on the total size of the device's caches.
    # The largest image width and height, or None if the device does not support images.
    max_image: tuple[int, int] | None = None
    compute_capability: int = 0  # NVIDIA's compute capability, such as 90 for 9.0.
    integrated: bool = False  # True for a GPU or an accelerator that uses the host's memory.
    # ROCm allows this many work-items in a work-group if the kernel declares reqd_work_group_size.
    # The value is 0 on other drivers.
    max_required_work_group: int = 0
    # The cache size that `model` hashes. It is set where `cache_bytes` was corrected after the
    # first release, so that the correction does not change the hash.
    model_cache_bytes: int | None = None

    @property
    def label(self) -> str:
        return f"{self.name} ({self.platform})"

    @property
    def backend(self) -> str:
        """The back end that listed the device. Another may reach the same hardware."""
        return backend_of(self.id)

    def with_limits_of(self, other: "Device") -> "Device":
        """Return this device with the limits that it has through the back end of `other`."""
        return replace(
            self,
            max_work_group=other.max_work_group,
            max_work_items=other.max_work_items,
            local_bytes=other.local_bytes,
            constant_bytes=other.constant_bytes,
            max_buffer_bytes=other.max_buffer_bytes,
            max_image=other.max_image,
        )

    @property
    def shares_host_memory(self) -> bool:
        """Whether the device's buffers are allocated from the host's memory."""
        return self.kind == "cpu" or self.integrated

    def with_usable_cores(self) -> "Device":
        """Return this device with its compute units limited to the cores that this process may use.

        PoCL reports all cores of a node, even if the process is restricted to a few of them.
        """
        if self.kind != "cpu":
            return self
        return replace(self, compute_units=min(self.compute_units, usable_cores()))

    def matches(self, word: str) -> bool:
        """Whether `word` is this device's kind ("gpu" or "cpu"), or else occurs in its label."""
        word = word.lower()
        return word == self.kind if word in ("gpu", "cpu") else word in self.label.lower()

    @property
    def model(self) -> str:
        """A hash that is equal for devices whose results may be drawn on one curve.

        The hash must stay the same across releases. It leaves out the clock rate and the memory
        size, because those vary a little between CPU nodes of the same type.
        """
        facts = [self.name, self.kind, self.platform, self.driver, self.opencl]
        sizes = [self.compute_units, self.vector_bytes, self.model_cache_bytes or self.cache_bytes]
        return hashlib.sha256(json.dumps([*facts, *sizes]).encode()).hexdigest()[:8]

    @property
    def theoretical_gflops(self) -> float | None:
        """The fp32 peak if every lane finishes one multiply-add (2 FLOPs) in each cycle."""
        if not self.lanes or not self.clock_mhz:
            return None
        return self.compute_units * self.lanes * 2 * self.clock_mhz / 1e3


@dataclass(frozen=True)
class Ceilings:
    """The best rates that the probe kernels reached on a device. A failed probe gives 0."""

    float_gflops: float
    double_gflops: float | None
    memory_gbps: float
    h2d_gbps: float
    d2h_gbps: float
    launch_floor_s: float | None  # None if the device's event clock is faulty.
    # Maps the name of each failed probe to the reason.
    failures: dict[str, str] = field(default_factory=dict)
    # Set if other programs used the device during a probe. Such ceilings are never cached.
    other_load: str | None = None
    # The rates of the matrix units, for those of `MATRIX_SCALARS` that a point has needed.
    matrix_gflops: dict[str, float] = field(default_factory=dict)
