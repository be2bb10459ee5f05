"""The typed configuration that Hydra composes. `conf/` holds its values."""

from dataclasses import dataclass, field
from typing import Any

from omegaconf import MISSING

from runner.results.point import Timing


@dataclass
class TimingConfig:
    mode: str = MISSING
    precision: float = 0.01
    time_cap: str = "0.5s"


@dataclass
class TrackingConfig:
    enabled: bool = MISSING
    uri: str | None = None
    experiment: str | None = None


@dataclass
class Config:
    """An axis is text in Hydra's override grammar, such as `range(1,9)` or `cold,warm`."""

    kernel: dict[str, Any] = field(default_factory=dict)  # validated by `runner.manifest`
    variant: str | None = None
    size: str | None = None
    local_size: str | None = None
    params: dict[str, str] = field(default_factory=dict)
    dtype: str = MISSING
    timing: TimingConfig = field(default_factory=TimingConfig)
    iterations: str = MISSING
    warmup: str = MISSING
    cache: str = MISSING
    host_memory: str = MISSING
    device: str = MISSING
    rounds: int = MISSING
    baseline: str = MISSING
    seed: int = MISSING
    timeout: str = MISSING
    budget: str | None = None
    tasks: str = "auto"
    out: str | None = None
    tracking: TrackingConfig = field(default_factory=TrackingConfig)


CHOICES = {
    "dtype": ("float", "double"),
    "cache": ("cold", "warm"),
    "host_memory": ("pinned", "pageable"),
    "baseline": ("none", "numpy"),
    "timing.mode": tuple(mode.value for mode in Timing),
}
AXES = (
    *("kernel", "variant", "size", "local_size", "dtype", "timing"),
    *("iterations", "warmup", "cache", "host_memory", "device"),
)
KEYS = (
    *(name for name in Config.__dataclass_fields__ if name != "params"),
    *("experiment", "timing.precision", "timing.time_cap", "tracking.uri", "tracking.experiment"),
)


def is_axis(key: str) -> bool:
    return key in AXES or key.startswith("params.")
