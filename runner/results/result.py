"""The outcome of one point in one round. Its fields are the journal's format."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from pydantic import ConfigDict

from runner.results.point import Count, Timing, launches_per_sample

OPTIONS_VARIABLE = "PYOPENCL_BUILD_OPTIONS"  # pyopencl adds its value to every build's options


class Status(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    BUILD_FAILED = "build_failed"
    LAUNCH_FAILED = "launch_failed"
    WRONG_OUTPUT = "wrong_output"
    IMPLAUSIBLE = "implausible"
    TIMED_OUT = "timed_out"
    CRASHED = "crashed"
    SCRIPT_FAILED = "script_failed"  # the manifest's `init`, `reference` or `check` had an error

    @property
    def failed(self) -> bool:
        return self not in (Status.OK, Status.SKIPPED)


@dataclass(frozen=True, slots=True)
class Result:
    """Only an `ok` result has times. Rates are derived on reading, in `results.rates`."""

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

    # The params, and `local_size`, that the manifest chooses size by size along this curve.
    tuned: tuple[str, ...] = ()

    status: Status = Status.OK
    reason: str = ""
    verified: bool = False
    weak_check: str | None = None  # why the output's test could not have failed, and the remedy
    # Against the reference, for the worst output. A `wrong_output` result has them too.
    rel_error: float | None = None
    max_abs_error: float | None = None
    finished_at: float = 0.0  # seconds since the epoch
    host: str | None = None  # in a shard; otherwise it is the sweep's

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
    stages_s: dict[str, float] | None = None  # of a pipeline, each summed over its launches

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
    counting_s: float | None = None  # one launch of the counting build
    # If true, the work above is that of one repeat. None if the manifest declares no `repeats`,
    # or if the counts that can be run give no evidence either way.
    repeats_removed: bool | None = None

    # Neither is part of `point_id`. `analysis.recorded` fills them in for older journals.
    seed: int | None = None
    options: str | None = None  # the build options; empty if there are none
    unused_param: str | None = None  # which params cannot have had their effect, and why

    @property
    def launches_per_sample(self) -> int:
        return launches_per_sample(self.timing, self.iterations)

    @property
    def work(self) -> float:
        """In the best unit that the manifest gives: FLOPs, else items, else bytes."""
        return self.flops or self.items or self.bytes or 0.0

    @property
    def launch_s(self) -> float | None:
        """The kernel's own time; where the event clock is faulty, the host's."""
        return self.kernel_s or self.time_s

    @property
    def key(self) -> str:
        return result_key(self.point_id, self.round)


def options_text(declared: Iterable[str], from_environment: str) -> str:
    """A result's `options`: those of the manifest, and then those of `OPTIONS_VARIABLE`."""
    return " ".join(part.strip() for part in (*declared, from_environment) if part.strip())


def result_key(point_id: str, round_: int) -> str:
    """Unique within a sweep."""
    return f"{point_id}/{round_}"
