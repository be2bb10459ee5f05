"""Time the manifest's reference on the host: warmed, in the point's dtype, on all cores."""

import statistics
import time
from collections.abc import Callable

from runner.measure.stopping import Rule

_IDLE_SHARE = 0.2
_IDLE_STEP_S = 0.005
_IDLE_CAP_S = 1.0


def time_reference(reference: Callable[[], object], rule: Rule) -> float:
    reference()
    samples = []
    started = time.perf_counter()
    while not rule.done(time.perf_counter() - started):
        before = time.perf_counter()
        reference()
        samples.append(time.perf_counter() - before)
        rule.add(samples[-1])
    _wait_until_idle()
    return statistics.median(samples)


def _wait_until_idle() -> None:
    """BLAS threads spin on after their work, and would take cores from the next point."""
    deadline = time.monotonic() + _IDLE_CAP_S
    while time.monotonic() < deadline:
        used_s = time.process_time()
        time.sleep(_IDLE_STEP_S)
        if time.process_time() - used_s < _IDLE_SHARE * _IDLE_STEP_S:
            return
