"""What is known of a device: what its driver says, and what was measured."""

import hashlib
import json
import os
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Device:
    id: str  # platform and device position, such as 0:1
    name: str
    kind: str  # gpu, cpu or other
    platform: str
    driver: str
    opencl: str
    hardware: str  # equal for devices that cannot be timed at once
    bundled: bool  # from the `cpu` extra
    compute_units: int
    clock_mhz: int
    lanes: int | None  # fp32 lanes in a compute unit, where the vendor's figure is known
    vector_bytes: int  # in a native float vector: a CPU's SIMD register, and 4 on most GPUs
    fp64: bool
    max_work_group: int
    max_work_items: tuple[int, ...]
    local_bytes: int
    constant_bytes: int
    max_buffer_bytes: int
    global_bytes: int
    cache_bytes: int  # the most that its caches may hold
    max_image: tuple[int, int] | None = None  # width and height; None without images
    compute_capability: int = 0  # NVIDIA's, such as 90 for 9.0
    integrated: bool = False  # a GPU or an accelerator with no memory of its own
    # ROCm allows this many work-items to a kernel with reqd_work_group_size; 0 on other drivers.
    max_required_work_group: int = 0
    # What `model` takes for the cache's size, where `cache_bytes` is a later, corrected figure.
    model_cache_bytes: int | None = None

    @property
    def label(self) -> str:
        return f"{self.name} ({self.platform})"

    @property
    def shares_host_memory(self) -> bool:
        """Whether its buffers come out of the host's memory."""
        return self.kind == "cpu" or self.integrated

    def allotted(self) -> "Device":
        """PoCL reports all of a node's cores, however few of them this process may use."""
        if self.kind != "cpu" or not hasattr(os, "sched_getaffinity"):
            return self
        return replace(self, compute_units=min(self.compute_units, len(os.sched_getaffinity(0))))

    def suits(self, word: str) -> bool:
        """`word` is a kind, or else a part of the device's or the platform's name."""
        word = word.lower()
        return word == self.kind if word in ("gpu", "cpu") else word in self.label.lower()

    @property
    def model(self) -> str:
        """Equal for devices whose results may share a curve. Stable across releases.

        It leaves out the clock and the memory, which vary a little among like CPU nodes.
        """
        facts = [self.name, self.kind, self.platform, self.driver, self.opencl]
        sizes = [self.compute_units, self.vector_bytes, self.model_cache_bytes or self.cache_bytes]
        return hashlib.sha256(json.dumps([*facts, *sizes]).encode()).hexdigest()[:8]

    @property
    def theoretical_gflops(self) -> float | None:
        if not self.lanes or not self.clock_mhz:
            return None
        return self.compute_units * self.lanes * 2 * self.clock_mhz / 1e3


@dataclass(frozen=True)
class Ceilings:
    """The best rates that the probes reached on a device. A rate is 0 if its probe failed."""

    float_gflops: float
    double_gflops: float | None
    memory_gbps: float
    h2d_gbps: float
    d2h_gbps: float
    launch_floor_s: float | None  # None where the event clock is faulty
    failures: dict[str, str] = field(default_factory=dict)  # the reason, by the probe's name
