"""Define a point: one cell of a sweep's grid, as the user requested it."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Literal

Count = int | Literal["auto"]
DRIVER = "driver"  # With this `local_size`, the driver chooses the work-group size.
SETTINGS = ("dtype", "timing", "iterations", "warmup", "cache", "host_memory")
AMORTIZED_LAUNCHES = 16  # With timing=amortized, iterations=auto means this many launches.


class Timing(StrEnum):
    """The timing modes, which decide what one sample measures.

    `kernel` is the device's own time for a launch, and `wall` is the host's time for it. `system`
    also includes the upload and the download. `amortized` spreads one upload and one download over
    several launches.
    """

    KERNEL = "kernel"
    WALL = "wall"
    SYSTEM = "system"
    AMORTIZED = "amortized"


@dataclass(frozen=True)
class Sampling:
    """The limits that end sampling with `iterations=auto`: a target precision and a time cap."""

    precision: float
    time_cap_s: float


def launches_per_sample(timing: Timing, iterations: Count) -> int:
    if timing is not Timing.AMORTIZED:
        return 1
    return AMORTIZED_LAUNCHES if iterations == "auto" else iterations


def manifest_key(kernel: str, fields: Iterable[tuple[str, str]]) -> str:
    """Return the key under which a plan holds the kernel's manifest with these swept fields."""
    swept = dict(sorted(fields))
    return f"{kernel} {json.dumps(swept)}" if swept else kernel


@dataclass(frozen=True)
class Point:
    """One combination of axis values to measure.

    A field that is None, or a param that is left out, takes the manifest's default for the device
    that measures the point.
    """

    kernel: str
    variant: str | None
    shape: tuple[int, ...]
    local_size: str | None = None
    params: tuple[tuple[str, int | float | str], ...] = ()  # The pairs are sorted by name.
    dtype: str = "float"
    timing: Timing = Timing.KERNEL
    iterations: Count = "auto"
    warmup: Count = "auto"
    cache: str = "cold"
    host_memory: str = "pinned"
    device: str = "auto"
    seed: int | None = None  # This is None unless `seed` is an axis. The sweep's seed then applies.
    # The value of each swept `kernel.FIELD`, such as ("kernel.options", "-w"), sorted by key.
    fields: tuple[tuple[str, str], ...] = ()

    # These two say how the point is plotted, and are no part of its identity. See `Result`.
    along: tuple[int, ...] = field(default=(), compare=False)
    follows: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    # True for the points that `baseline=VARIANT` asks for. This is no part of the identity either.
    is_baseline: bool = field(default=False, compare=False)

    @property
    def manifest_key(self) -> str:
        """The key of this point's manifest in `Plan.manifests`."""
        return manifest_key(self.kernel, self.fields)

    @property
    def launches_per_sample(self) -> int:
        return launches_per_sample(self.timing, self.iterations)

    @cached_property
    def id(self) -> str:
        """A hash of the point's fields, by which `resume` matches stored results to points.

        The hashed values and their order must stay the same across releases.
        """
        kernel = [self.kernel, self.variant, self.shape, self.local_size, self.params, self.dtype]
        sampling = [self.timing, self.iterations, self.warmup, self.cache, self.host_memory]
        requested = [*kernel, *sampling, self.device]
        if self.seed is not None or self.fields:
            requested += [self.seed, self.fields]
        return hashlib.sha256(json.dumps(requested).encode()).hexdigest()[:16]
