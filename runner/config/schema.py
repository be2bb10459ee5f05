"""The keys of the configuration, and their types. The default values are in `conf/`."""

from dataclasses import dataclass, field, fields
from typing import Any

from omegaconf import MISSING

from runner.manifest.types import DTYPES
from runner.results.point import Timing


@dataclass
class TimingConfig:
    """The config group `timing`: what is timed, and when sampling stops."""

    mode: str = MISSING
    precision: float = 0.01
    time_cap: str = "0.5s"


@dataclass
class TrackingConfig:
    """The config group `tracking`: whether results are logged to MLflow, and where."""

    enabled: bool = MISSING
    uri: str | None = None
    experiment: str | None = None


@dataclass
class Config:
    """The schema against which Hydra checks the composed config.

    An axis has the type `str`, because it holds unparsed text such as `range(1,9)` or `cold,warm`.
    """

    # This is the manifest. The package `runner.manifest` validates it.
    kernel: dict[str, Any] = field(default_factory=dict)
    variant: str | None = None
    size: str | None = None
    dims: dict[str, str] = field(default_factory=dict)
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
    seed: str = MISSING
    energy: bool = False
    timeout: str = MISSING
    budget: str | None = None
    tasks: str = "auto"
    out: str | None = None
    label: str | None = None
    tracking: TrackingConfig = field(default_factory=TrackingConfig)


CHOICES = {
    "dtype": DTYPES,
    "cache": ("cold", "warm"),
    "host_memory": ("pinned", "pageable"),
    "baseline": ("none", "numpy"),  # It can also be the name of a variant.
    "timing.mode": tuple(mode.value for mode in Timing),
}
# These axes need nothing from the manifest to be parsed.
PLAIN_AXES = ("dtype", "iterations", "warmup", "cache", "host_memory", "seed")
NAMED_AXES = ("params", "dims")  # These hold one axis for each name, such as `params.TILE`.
AXES = ("kernel", "variant", "size", "local_size", "timing", "device", *PLAIN_AXES)
_TOP_LEVEL_KEYS = [key.name for key in fields(Config) if key.name not in NAMED_AXES]
_NESTED_KEYS = ("timing.precision", "timing.time_cap", "tracking.uri", "tracking.experiment")
# An override can set these keys, and also `params.*`, `dims.*`, `kernel.*` and Hydra's keys.
KEYS = (*_TOP_LEVEL_KEYS, "experiment", *_NESTED_KEYS)


def is_axis(key: str) -> bool:
    """Return whether `key` can take several values in one sweep.

    `kernel.FIELD` can too, but its values have a syntax of their own. See `axis.field_items`.
    """
    return key in AXES or key.startswith(("params.", "dims."))
