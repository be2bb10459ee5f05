"""Define a result: the outcome of measuring one point in one round."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from operator import attrgetter

from pydantic import ConfigDict

from runner.results.device_state import DeviceState
from runner.results.point import Count, Timing, launches_per_sample, manifest_key
from runner.results.resources import Resources

# pyopencl appends the value of this environment variable to the options of every build.
OPTIONS_VARIABLE = "PYOPENCL_BUILD_OPTIONS"


class Status(StrEnum):
    """How the measurement of a point ended. Every status except `ok` and `skipped` is a failure."""

    OK = "ok"
    SKIPPED = "skipped"
    BUILD_FAILED = "build_failed"
    LAUNCH_FAILED = "launch_failed"
    WRONG_OUTPUT = "wrong_output"
    IMPLAUSIBLE = "implausible"
    TIMED_OUT = "timed_out"
    CRASHED = "crashed"
    # The manifest's `init`, `reference`, `check` or `call` function had an error.
    SCRIPT_FAILED = "script_failed"

    @property
    def failed(self) -> bool:
        return self not in (Status.OK, Status.SKIPPED)


@dataclass(frozen=True, slots=True)
class Speedup:
    """How many times as fast a result is as the variant that `baseline=VARIANT` names.

    It depends on other results, so it is not in the journal. `analysis.baseline` derives it.
    """

    baseline: str  # The name of that variant.
    ratio: float
    # The ends of the ratio's interval. They are None if one of the two times has no interval.
    low: float | None
    high: float | None
    with_copies: float | None  # The ratio of the two round trips.


@dataclass(frozen=True, slots=True)
class Result:
    """One line of the journal. The field names are the file format, and must not change.

    Only an `ok` result has times. Rates such as GFLOPS are not stored: `results.rates` derives them
    when the result is read.
    """

    # JSON has no infinity, so the journal holds an infinite error as the text "Infinity".
    __pydantic_config__ = ConfigDict(ser_json_inf_nan="strings")

    point_id: str
    round: int
    kernel: str
    variant: str
    shape: tuple[int, ...]
    local_size: str
    params: dict[str, int | float | str]
    dtype: str
    timing: Timing
    iterations: Count
    warmup: Count
    cache: str
    host_memory: str
    device: str
    device_id: str
    source_hash: str

    # The names of the params (or "local_size") whose value the manifest chooses for each size.
    tuned: tuple[str, ...] = ()

    status: Status = Status.OK
    reason: str = ""
    verified: bool = False
    # Set if the output check could not have detected a wrong output. It gives the cause and the
    # fix.
    weak_check: str | None = None
    # The difference from the reference, for the output that differs most. A `wrong_output` result
    # also has these two fields.
    rel_error: float | None = None
    max_abs_error: float | None = None
    finished_at: float = 0.0  # In seconds since the Unix epoch.
    # Only a shard's results name their host. The others ran on the host that sweep.json names.
    host: str | None = None

    samples_s: tuple[float, ...] = ()
    time_s: float | None = None
    time_min_s: float | None = None
    time_ci_low_s: float | None = None
    time_ci_high_s: float | None = None

    build_s: float | None = None
    h2d_s: float | None = None
    enqueue_s: float | None = None
    kernel_s: float | None = None
    d2h_s: float | None = None
    total_s: float | None = None
    first_launch_s: float | None = None
    launch_floor_s: float | None = None
    # The time of each stage of a pipeline, summed over that stage's launches.
    stages_s: dict[str, float] | None = None

    flops: float | None = None
    bytes: float | None = None
    items: float | None = None
    footprint_bytes: int | None = None
    work_items: int | None = None
    work_groups: int | None = None
    peak_gflops: float | None = None
    peak_gbps: float | None = None
    baseline_s: float | None = None
    baseline_ci_low_s: float | None = None
    baseline_ci_high_s: float | None = None
    is_baseline: bool = False  # True for the points that `baseline=VARIANT` asks for.
    # With `baseline=VARIANT`, this and the three times above are filled in when a sweep is read.
    speedup: Speedup | None = None
    # The time of one launch of the build that counts the kernel's operations.
    counting_s: float | None = None
    # True if the compiler removed the kernel's repeat loop. `flops`, `bytes` and `items` then count
    # only one repeat. None if the manifest declares no `repeats`, or if the test for a removed loop
    # was inconclusive.
    repeats_removed: bool | None = None

    # Older journals lack `seed`, `options` and `dims`. `analysis.recorded` then fills them in.
    seed: int | None = None
    options: str | None = None  # The build options, or "" if there are none.
    dims: tuple[str, ...] = ()  # The name of each side of `shape`.
    # Names the params that cannot have affected the kernel, and says why.
    unused_param: str | None = None

    # The time from the start of a sample's first launch to the end of its last.
    span_s: float | None = None
    resources: Resources | None = None
    device_state: DeviceState | None = None
    energy_j: float | None = None  # The energy of one launch, with energy=true.

    seed_is_swept: bool = False
    # The value of each swept `kernel.FIELD`, such as {"kernel.options": "-w"}.
    fields: dict[str, str] = field(default_factory=dict)
    # The indices of the dims that grow along this result's curve, while the others are fixed. With
    # none, the curve runs over whole sizes.
    along: tuple[int, ...] = ()
    # The axes whose value is computed from the size, each with its text, as in {"TILE": "${size}"}.
    follows: dict[str, str] = field(default_factory=dict)

    backend: str = "opencl"
    # True if the variant is a `call`. Its `kernel_s` is then its `span_s`, gaps included.
    is_call: bool = False
    # For a call, the part of its span during which its Python function had not yet returned.
    host_s: float | None = None
    # For a pipeline, the span of each sample, in the order of `samples_s`.
    spans_s: tuple[float, ...] = ()

    @property
    def manifest_key(self) -> str:
        """The key of this result's manifest in `Plan.manifests`."""
        return manifest_key(self.kernel, self.fields.items())

    def __reduce__(self) -> tuple[type["Result"], tuple[object, ...]]:
        """Pickle the values alone. A dataclass's own way is slow, and every point is pickled."""
        return Result, _all_values(self)

    @property
    def is_loaded(self) -> bool:
        """Whether other programs used the device during this result's samples."""
        return bool(self.device_state and self.device_state.other_load)

    @property
    def launches_per_sample(self) -> int:
        return launches_per_sample(self.timing, self.iterations)

    @property
    def work(self) -> float:
        """The work of one launch: its FLOPs if it has any, else its items, else its bytes."""
        return self.flops or self.items or self.bytes or 0.0

    @property
    def launch_s(self) -> float | None:
        """The kernel's time by the event clock, or by the host's clock if that one is faulty."""
        return self.kernel_s or self.time_s

    @property
    def key(self) -> str:
        return result_key(self.point_id, self.round)


_all_values = attrgetter(*Result.__dataclass_fields__)


def options_text(declared: Iterable[str], from_environment: str) -> str:
    """Build `Result.options`: the manifest's options, followed by those in `OPTIONS_VARIABLE`."""
    return " ".join(part.strip() for part in (*declared, from_environment) if part.strip())


def result_key(point_id: str, round_: int) -> str:
    """Return the key that identifies one result within its sweep."""
    return f"{point_id}/{round_}"
