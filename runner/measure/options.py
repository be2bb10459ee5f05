"""What a sweep tells its worker, and what it hears back. Importing this loads no driver."""

from dataclasses import dataclass

from runner.results.point import Sampling, Timing
from runner.results.record import Result, Status

Failures = dict[str, tuple[Status, str]]  # the builds that ended a worker, with each one's reason
WRONG_RESULTS = (Status.WRONG_OUTPUT, Status.IMPLAUSIBLE)  # these add to `failed_kernels`


@dataclass(frozen=True)
class Options:
    seed: int
    timeout_s: float
    baseline: bool
    sampling: dict[Timing, Sampling]
    quiet_host: bool  # timed spans use the host's cores or its clock, so nothing else may run
    # The kernels that had a `wrong_output` or `implausible` result before this worker started.
    failed_kernels: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Outcome:
    result: Result
    tainted: bool = False  # the worker must be replaced
    refusal: bool = False  # the manifest does not match the kernel
