"""A device's ceilings: cached for each device and driver, and only ever raised.

Hold a point's rates to the device's ceilings.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import platformdirs
from pydantic import TypeAdapter, ValidationError

from runner import units
from runner.backends.base import DeviceError
from runner.measure.session import OWN_WORK_S, DeviceSession
from runner.measure.timing.sampler import launch_floor_s
from runner.results.device import Ceilings
from runner.results.outputs import write_atomically
from runner.results.point import Timing
from runner.results.result import Status
from runner.workload.outcome import Failures, PointAborted
from runner.workload.workload import Work, Workload

PROBE_AGAIN_AFTER_S = 60.0
TRUSTED_FOR_S = 3600.0  # Another program may have had the device during the last probe.
# A declared rate of more than this many times the ceiling is refused as `implausible`.
IMPLAUSIBLE_ABOVE = 2.0
_VERSION = 1  # of the probes: a change discards cached figures
_CEILINGS = TypeAdapter(Ceilings)
_UNKNOWN = Ceilings(0.0, None, 0.0, 0.0, 0.0, None)
# Each probe's name, and the field of `Ceilings` that shows whether it has succeeded.
_PROBES = {
    "float": "float_gflops",
    "double": "double_gflops",
    "memory": "memory_gbps",
    "transfer": "h2d_gbps",
    "launch floor": "launch_floor_s",
}
# A failure that begins so is not tried again while the cache is trusted: a hang costs minutes.
_ENDED_THE_WORKER = "it ended the worker"
_MATRIX_UNITS_HINT = " If the kernel uses matrix units, set `ceiling_factor`."


class CeilingCache:
    """A worker's view of its device's ceilings. A probe that fails leaves its ceiling unknown."""

    def __init__(self, session: DeviceSession, fatal: Failures | None = None) -> None:
        """`fatal` holds, by name, the probes that crashed or hung an earlier worker."""
        self._fatal = {
            probe: f"{_ENDED_THE_WORKER} ({reason})"
            for probe, (_, reason) in (fatal or {}).items()
            if probe in _PROBES
        }
        name = f"ceilings-{_VERSION}-{session.device.allotted().model}.json"
        self._path = platformdirs.user_cache_path("opencl-runner") / name
        self._session = session
        self._probes = session.probes
        self._probed_again: dict[str, float] = {}
        try:
            self.ceilings = _CEILINGS.validate_json(self._path.read_bytes())
            age_s = time.time() - self._path.stat().st_mtime
        except (OSError, ValidationError):
            self._keep(self._probe_all())
        else:
            if age_s > TRUSTED_FOR_S:
                self._keep(_higher(self._probe_all(), self.ceilings))
            else:
                failures = self.ceilings.failures
                self._fatal |= {
                    probe: reason
                    for probe, reason in failures.items()
                    if reason.startswith(_ENDED_THE_WORKER)
                }
                self._raise(name for name in _PROBES if name in failures)

    def value(self, resource: str) -> float:
        """The ceiling of `float` or `double` in GFLOPS, or of `memory` in GB/s. 0 if unknown."""
        return float(getattr(self.ceilings, _PROBES[resource]) or 0)

    def probe_again(self, resource: str) -> None:
        """A probe on a busy machine reads low, so the better of the old and the new one is kept."""
        last = self._probed_again.get(resource)
        if last is not None and time.monotonic() - last < PROBE_AGAIN_AFTER_S:
            return
        self._raise([resource])
        self._probed_again[resource] = time.monotonic()

    def _raise(self, names: Iterable[str]) -> None:
        """Run these probes, and keep any figure that is better."""
        if (raised := _higher(self._probe(names), self.ceilings)) != self.ceilings:
            self._keep(raised)

    def _probe_all(self) -> Ceilings:
        return self._probe(
            name for name in _PROBES if name != "double" or self._session.device.fp64
        )

    def _probe(self, names: Iterable[str]) -> Ceilings:
        found = _UNKNOWN
        for name in names:
            reason = self._fatal.get(name)
            if reason is None:
                self._session.watchdog.expect("probe", OWN_WORK_S, name)
                try:
                    with self._session.translate_errors():
                        found = self._with_probe(found, name)
                except (DeviceError, MemoryError) as error:
                    reason = str(error).strip() or type(error).__name__
                self._session.watchdog.expect("set-up")  # A later crash is not this probe's.
            if reason is not None:
                reason = " ".join(reason.split())[:300]
                found = replace(found, failures=found.failures | {name: reason})
        return found

    def _with_probe(self, found: Ceilings, name: str) -> Ceilings:
        match name:
            case "float":
                return replace(found, float_gflops=self._probes.gflops(name))
            case "double":
                return replace(found, double_gflops=self._probes.gflops(name))
            case "memory":
                return replace(found, memory_gbps=self._probes.memory_gbps())
            case "transfer":
                h2d_gbps, d2h_gbps = self._probes.transfer_gbps()
                return replace(found, h2d_gbps=h2d_gbps, d2h_gbps=d2h_gbps)
        return replace(
            found, launch_floor_s=launch_floor_s(self._session, Timing.KERNEL, cold=False)
        )

    def _keep(self, ceilings: Ceilings) -> None:
        self.ceilings = ceilings
        with suppress(OSError):  # Without a cache, the next sweep only probes again.
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, _CEILINGS.dump_json(ceilings).decode())


def _higher(new: Ceilings, old: Ceilings) -> Ceilings:
    """The better of each figure. A failure is kept only for a ceiling that neither knows."""
    best = Ceilings(
        max(new.float_gflops, old.float_gflops),
        max(new.double_gflops or 0, old.double_gflops or 0) or None,
        max(new.memory_gbps, old.memory_gbps),
        max(new.h2d_gbps, old.h2d_gbps),
        max(new.d2h_gbps, old.d2h_gbps),
        new.launch_floor_s or old.launch_floor_s,
    )
    failures = old.failures | new.failures
    unknown = [name for name, field in _PROBES.items() if not getattr(best, field)]
    return replace(best, failures={name: failures[name] for name in unknown if name in failures})


def require_plausible(
    ceilings: CeilingCache, workload: Workload, work: Work, kernel_s: float, verified: bool
) -> None:
    """Only a declared formula can be at fault, and data that fits in cache may beat memory.

    A rate is not judged against a ceiling that is unknown.
    """
    spec, device = workload.resolved.variant.spec, workload.resolved.device
    claims = []
    if work.flops:
        claims.append(("flops", workload.precision, work.flops, workload.ceiling_factor, "GFLOPS"))
    if workload.footprint_bytes > device.cache_bytes:
        claims.append(("bytes", "memory", work.bytes, 1.0, "GB/s"))
    for field, resource, amount, factor, unit in claims:
        if not ceilings.value(resource):
            continue
        rate = amount / kernel_s / 1e9
        if rate > ceilings.value(resource) * factor * (1 if verified else IMPLAUSIBLE_ABOVE):
            ceilings.probe_again(resource)
        ceiling = ceilings.value(resource) * factor
        declared = getattr(spec, field)
        if declared and rate > IMPLAUSIBLE_ABOVE * ceiling:
            remedy = _MATRIX_UNITS_HINT if field == "flops" else ""
            raise PointAborted(
                Status.IMPLAUSIBLE,
                f"The formula `{field}: {declared}` gives {amount:.4g} in {units.seconds(kernel_s)}"
                f", which is {units.figure(rate / ceiling)} times the measured {resource} ceiling "
                f"of {device.name} ({units.figure(ceiling)} {unit}). Check the formula.{remedy}",
            )
