"""Find a device's ceilings, and refuse a rate that is far above them.

A ceiling is a measured peak, such as GFLOPS in float. The ceilings are cached in a file for each
model of device and driver. A busy device reads low. So a new figure can only raise a ceiling, and
nothing is cached that was probed while other programs were seen to use the device. The tensor
cores' ceilings are probed only when a point needs one.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import platformdirs
from pydantic import TypeAdapter, ValidationError

from runner import units
from runner.backends import nvidia
from runner.backends.base import DeviceError
from runner.manifest import formula
from runner.measure.builds import Build
from runner.measure.session import INTERNAL_TIMEOUT_S, DeviceSession
from runner.measure.timing.sampler import launch_floor_s
from runner.results.device import MATRIX_SCALARS, Ceilings
from runner.results.outputs import write_atomically
from runner.results.point import Timing
from runner.results.result import Status
from runner.workload.outcome import FatalSteps, PointAborted
from runner.workload.workload import Work, Workload

PROBE_AGAIN_AFTER_S = 60.0
# An older cache file is probed again, because another program may have slowed the last probe.
TRUSTED_FOR_S = 3600.0
# A declared rate of more than this many times the ceiling is refused as `implausible`.
IMPLAUSIBLE_ABOVE = 2.0
_VERSION = 1  # Raise this number when the probes change, so that old cache files are ignored.
_CEILINGS = TypeAdapter(Ceilings)
_UNKNOWN = Ceilings(0.0, None, 0.0, 0.0, 0.0, None)
# This maps each probe's name to a field of `Ceilings` that is set once the probe has succeeded.
_PROBES = {
    "float": "float_gflops",
    "double": "double_gflops",
    "memory": "memory_gbps",
    "transfer": "h2d_gbps",
    "launch floor": "launch_floor_s",
}
# This maps the name of each probe of the tensor cores to its key in `Ceilings.matrix_gflops`.
MATRIX_PROBES = {f"{scalar} tensor": scalar for scalar in MATRIX_SCALARS}
# A library multiplies matrices of these NumPy types on the tensor cores.
_MATRIX_DTYPES = {
    "float16": "half",
    "bfloat16": "bfloat16",
    "float64": "double",
    "int8": "int8",
    "uint8": "int8",
}
# A call on floats is taken to use TF32 if it is this many times as fast as the float ceiling.
TF32_ABOVE = 1.05
# A probe whose failure starts with this text is not repeated until the cache file expires, because
# a probe that hangs costs minutes.
_ENDED_THE_WORKER = "it ended the worker"
_MATRIX_UNITS_HINT = " If the kernel uses matrix units, set `ceiling_factor`."


class CeilingCache:
    """One device's ceilings, read from the cache file or probed when the object is created.

    A `PointRunner` owns one. If a probe fails, only its own ceiling stays unknown.
    """

    def __init__(
        self,
        session: DeviceSession,
        fatal: FatalSteps | None = None,
        uncached: Ceilings | None = None,
    ) -> None:
        """`fatal` holds, by name, the probes that crashed or hung an earlier worker.

        `uncached` is what an earlier worker of the sweep probed under load. It is used again, so
        that each round does not begin with the probes.
        """
        self._fatal = {
            probe: f"{_ENDED_THE_WORKER} ({reason})"
            for probe, (_, reason) in (fatal or {}).items()
            if probe in _PROBES or probe in MATRIX_PROBES
        }
        name = f"ceilings-{_VERSION}-{session.device.with_usable_cores().model}.json"
        self._path = platformdirs.user_cache_path("opencl-runner") / name
        self._session = session
        self._probes = session.probes
        self._probed_again: dict[str, float] = {}
        # These are not cached, because a sweep would warn of them even if it has no use for them.
        self._matrix_failures: dict[str, str] = {}
        if uncached:
            self.ceilings = uncached
            return
        try:
            self.ceilings = _CEILINGS.validate_json(self._path.read_bytes())
            age_s = time.time() - self._path.stat().st_mtime
        except (OSError, ValidationError):
            self._save(self._probe_all())
        else:
            if age_s > TRUSTED_FOR_S:
                self._save(_higher(self._probe_all(), self.ceilings))
            else:
                failures = self.ceilings.failures
                for probe, reason in failures.items():
                    if reason.startswith(_ENDED_THE_WORKER):
                        self._fatal[probe] = reason
                self._improve(name for name in _PROBES if name in failures)

    def value(self, resource: str) -> float:
        """Return a ceiling: "memory" in GB/s, and others in GFLOPS. 0 means unknown.

        `resource` is "memory", "float", "double" or one of `MATRIX_PROBES`.
        """
        if scalar := MATRIX_PROBES.get(resource):
            if scalar not in self.ceilings.matrix_gflops and resource not in self._matrix_failures:
                self._improve([resource])
            return self.ceilings.matrix_gflops.get(scalar, 0.0)
        return float(getattr(self.ceilings, _PROBES[resource]) or 0)

    def with_matrix_units(self) -> Ceilings:
        """Return the ceilings with every one of the tensor cores, or with the reason it failed."""
        for resource in MATRIX_PROBES:
            self.value(resource)
        return replace(self.ceilings, failures=self.ceilings.failures | self._matrix_failures)

    def probe_again(self, resource: str) -> None:
        """Probe one ceiling again, at most once a minute, and keep the higher figure."""
        last = self._probed_again.get(resource)
        if last is not None and time.monotonic() - last < PROBE_AGAIN_AFTER_S:
            return
        self._improve([resource])
        self._probed_again[resource] = time.monotonic()

    def _improve(self, names: Iterable[str]) -> None:
        """Run these probes, and save any figure that is higher than the known one."""
        found = self._probe(names)
        for name in found.failures.keys() & MATRIX_PROBES:
            self._matrix_failures[name] = found.failures[name]
        raised = _higher(found, self.ceilings)
        if replace(raised, other_load=self.ceilings.other_load) != self.ceilings:
            self._save(raised)

    def _probe_all(self) -> Ceilings:
        has_double = self._session.device.fp64
        return self._probe(name for name in _PROBES if name != "double" or has_double)

    def _probe(self, names: Iterable[str]) -> Ceilings:
        """Run these probes. Return their figures, and the reason for each one that failed."""
        found = _UNKNOWN
        for name in names:
            reason = self._fatal.get(name)
            if reason is None:
                self._session.watchdog.expect("probe", INTERNAL_TIMEOUT_S, name)
                self._session.monitor.begin()
                try:
                    with self._session.translate_errors():
                        found = self._with_probe(found, name)
                except (DeviceError, MemoryError) as error:
                    reason = str(error).strip() or type(error).__name__
                    if name in MATRIX_PROBES:
                        self._exit_if_broken(reason)
                if (state := self._session.monitor.end()) and state.other_load:
                    found = replace(found, other_load=state.other_load)
                # From here on, a crash must not be blamed on this probe.
                self._session.watchdog.expect("set-up")
            if reason is not None:
                reason = " ".join(reason.split())[:300]
                found = replace(found, failures=found.failures | {name: reason})
        return found

    def _exit_if_broken(self, reason: str) -> None:
        """End the worker if a probe has left a sticky error, which would fail the current point.

        The parent then blames the probe, and measures the point again in a new worker.
        """
        try:
            with self._session.translate_errors():
                self._session.queue.wait()
        except DeviceError:
            raise SystemExit(reason) from None

    def _with_probe(self, found: Ceilings, name: str) -> Ceilings:
        if scalar := MATRIX_PROBES.get(name):
            rates = found.matrix_gflops | {scalar: self._probes.matrix_gflops(scalar)}
            return replace(found, matrix_gflops=rates)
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
        floor_s = launch_floor_s(self._session, Timing.KERNEL, cold=False)
        return replace(found, launch_floor_s=floor_s)

    def _save(self, ceilings: Ceilings) -> None:
        self.ceilings = ceilings
        if ceilings.other_load:
            return
        with suppress(OSError):  # If the file cannot be written, the next sweep just probes again.
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, _CEILINGS.dump_json(ceilings).decode())


def _higher(new: Ceilings, old: Ceilings) -> Ceilings:
    """Keep the higher value of each figure, and the failures of ceilings that are still unknown."""
    best = Ceilings(
        max(new.float_gflops, old.float_gflops),
        max(new.double_gflops or 0, old.double_gflops or 0) or None,
        max(new.memory_gbps, old.memory_gbps),
        max(new.h2d_gbps, old.h2d_gbps),
        max(new.d2h_gbps, old.d2h_gbps),
        new.launch_floor_s or old.launch_floor_s,
        other_load=new.other_load or old.other_load,
        matrix_gflops={
            scalar: max(rate, old.matrix_gflops.get(scalar, 0))
            for scalar, rate in (old.matrix_gflops | new.matrix_gflops).items()
        },
    )
    failures = old.failures | new.failures
    unknown = [name for name, field in _PROBES.items() if not getattr(best, field)]
    return replace(best, failures={name: failures[name] for name in unknown if name in failures})


@dataclass(frozen=True)
class Arithmetic:
    """The ceiling that a point's FLOPs are held to: that of `resource`, times `factor`."""

    resource: str
    factor: float = 1.0


def arithmetic_ceiling(
    ceilings: CeilingCache,
    workload: Workload,
    build: Build,
    work: Work,
    kernel_s: float,
    verified: bool,
) -> Arithmetic:
    """Choose the ceiling of the tensor cores if a CUDA point uses them, or else that of the lanes.

    A kernel's PTX shows which it uses. A library's code cannot be read, so a call is judged by the
    type of its largest input. A manifest's own `ceiling_factor` takes priority.
    """
    ordinary = Arithmetic(workload.precision, workload.ceiling_factor)
    spec = workload.resolved.variant.spec
    if spec.backend_name != "cuda" or not work.flops:
        return ordinary
    if formula.number(spec.ceiling_factor, workload.resolved.names) > 1:
        return ordinary
    scalars = nvidia.matrix_scalars(build.executable.generated_code().decode(errors="replace"))
    inputs = [array for array in workload.arrays if array.is_input]
    if workload.is_call and inputs and not scalars:
        dtype = max(inputs, key=lambda array: array.nbytes).type.dtype.name
        if dtype in _MATRIX_DTYPES:
            scalars = frozenset([_MATRIX_DTYPES[dtype]])
        elif dtype == "float32" and verified:
            limit = TF32_ABOVE * ordinary.factor
            if 0 < limit * ceilings.value("float") < (rate := work.flops / kernel_s / 1e9):
                ceilings.probe_again("float")
                if limit * ceilings.value("float") < rate:
                    scalars = frozenset(["tf32"])
    resources = [name for name, scalar in MATRIX_PROBES.items() if scalar in scalars]
    if not resources:
        return ordinary
    fastest = max(resources, key=ceilings.value)
    # On some cards the tensor cores are the slower way to multiply doubles.
    is_slower = 0 < ceilings.value(fastest) < ceilings.value(ordinary.resource) * ordinary.factor
    return ordinary if is_slower else Arithmetic(fastest)


def require_plausible(
    ceilings: CeilingCache,
    workload: Workload,
    arithmetic: Arithmetic,
    work: Work,
    kernel_s: float,
    verified: bool,
) -> None:
    """Give a point the status `implausible` if a declared rate is over twice its ceiling.

    The ceiling is probed again first, in case it was measured on a busy device. A rate is refused
    only if it comes from the manifest's own `flops` or `bytes` formula. Data that fits in the cache
    is not held to the memory ceiling, and no rate is held to an unknown ceiling.
    """
    spec, device = workload.resolved.variant.spec, workload.resolved.device
    claims = []
    if work.flops:
        claims.append(("flops", arithmetic.resource, work.flops, arithmetic.factor, "GFLOPS"))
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
            remedy = _MATRIX_UNITS_HINT if resource in ("float", "double") else ""
            raise PointAborted(
                Status.IMPLAUSIBLE,
                f"The formula `{field}: {declared}` gives {amount:.4g} in {units.seconds(kernel_s)}"
                f", which is {units.figure(rate / ceiling)} times the measured {resource} ceiling "
                f"of {device.name} ({units.figure(ceiling)} {unit}). Check the formula.{remedy}",
            )
