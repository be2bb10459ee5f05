"""Run a plan's points under Oclgrind, at small sizes."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from runner.check.oclgrind_log import Hazard, Race, fatal_error, hazards, with_values_compared
from runner.check.small_sizes import small_shapes
from runner.errors import UserError
from runner.manifest.manifest import Manifest
from runner.plan.plan import Plan
from runner.process.child import ChildProcess, ProcessDied, RemoteError
from runner.results.device import Device
from runner.results.point import Point
from runner.results.result import Result, Status
from runner.workload.resolved_point import resolve_point

SIMULATOR = "runner.check.oclgrind_worker:Simulator"
MAX_REPORTS = 200_000  # for one launch; each work-item can repeat the same fault
_LIMITS = (
    *("--global-mem-size", str(2**31), "--local-mem-size", str(2**20)),
    *("--max-wgsize", "1024", "--compute-units", "2"),
)


@dataclass(frozen=True)
class Checked:
    """What one point did under Oclgrind."""

    result: Result
    hazards: list[Hazard]
    refused: bool


class _Oclgrind:
    """A simulator process and its log. The process starts when it is first needed."""

    def __init__(self, program: str, *options: str) -> None:
        self._log = tempfile.NamedTemporaryFile("r", errors="replace")  # noqa: SIM115 (until close)
        self._wrapper = [
            *(program, "--data-races", *options, *_LIMITS),
            *("--max-errors", str(MAX_REPORTS), "--log", self._log.name),
        ]
        self._child: ChildProcess | None = None

    def process(self) -> ChildProcess:
        if self._child is None:
            Path(self._log.name).write_bytes(b"")
            self._log.seek(0)
            self._child = ChildProcess(SIMULATOR, self._wrapper)
        return self._child

    def new_log(self) -> str:
        return self._log.read()

    def stop(self) -> str:
        """End the process, and return what it printed."""
        child, self._child = self._child, None
        return child.close().decode(errors="replace") if child else ""

    def close(self) -> None:
        self.stop()
        self._log.close()


class Checker:
    """Launches points under Oclgrind for the `check` verb, which closes it."""

    def __init__(self) -> None:
        program = shutil.which("oclgrind")
        if program is None:
            raise UserError(
                "check needs Oclgrind. Install it with `apt install oclgrind` (Debian, Ubuntu), "
                "`brew install oclgrind` or `conda install -c conda-forge oclgrind`."
            )
        # Equal values written by two work-items are a race too. Oclgrind's reports do not give
        # the values, so a second launch that overlooks equal ones tells the two kinds apart.
        self._strict = _Oclgrind(program, "--uniform-writes")
        self._lenient = _Oclgrind(program)

    def device(self) -> Device:
        try:
            found: Device = self._strict.process().call("device")
        except (ProcessDied, RemoteError) as error:
            raise UserError(f"Oclgrind did not start: {error}") from None
        return found

    def run(self, plan: Plan, choose_sizes: bool) -> Iterator[Checked]:
        device, seen = self.device(), set()
        for planned in (point for selector in plan.devices for point in plan.points(selector)):
            build = planned.local_size, planned.params, planned.dtype
            for manifest in _with_each_row(plan.manifests[planned.kernel], planned, device):
                small = choose_sizes and small_shapes(planned, manifest, device)
                for shape in small or [planned.shape]:
                    point = Point(planned.kernel, planned.variant, shape, *build)
                    resolved = resolve_point(point, manifest, device)
                    if (
                        identity := (point, resolved.local_size, *resolved.params.items())
                    ) not in seen:
                        seen.add(identity)
                        yield self._launch(plan, manifest, point, device)

    def close(self) -> None:
        self._strict.close()
        self._lenient.close()

    def _launch(self, plan: Plan, manifest: Manifest, point: Point, device: Device) -> Checked:
        checked, _ = _simulate(self._strict, plan, manifest, point, device)
        if any(hazard.race is Race.TWO_WRITES for hazard in checked.hazards):
            again, log = _simulate(self._lenient, plan, manifest, point, device)
            if again.result.status is Status.OK:
                return replace(checked, hazards=with_values_compared(checked.hazards, log))
        return checked


def _simulate(
    oclgrind: _Oclgrind, plan: Plan, manifest: Manifest, point: Point, device: Device
) -> tuple[Checked, str]:
    """One launch of the point, and Oclgrind's log of it."""
    timeout_s, refused = plan.settings.timeout_s, False
    try:
        result, refused = oclgrind.process().call(
            "launch", manifest, point, plan.settings.seed, timeout_s
        )
    except (ProcessDied, RemoteError) as error:
        status, reason = Status.CRASHED, f"Oclgrind: {error}"
        if isinstance(error, ProcessDied) and error.timed_out:
            status = Status.TIMED_OUT
            reason += ". Simulation is slow: pass a smaller size= or a longer timeout=."
        blank = resolve_point(point, manifest, device).blank_result(0)
        result = replace(blank, status=status, reason=reason)
    log = oclgrind.new_log()
    # Oclgrind counts its reports for a whole process, so the next point gets a new one.
    printed = oclgrind.stop() if log.strip() or result.status.failed else ""
    # It logs why it gives up during a launch, and prints why it cannot create a kernel.
    if cause := fatal_error(log) or fatal_error(printed):
        reason = f"Oclgrind cannot run this kernel: {cause}. It may still run on a real device."
        result = replace(result, status=Status.LAUNCH_FAILED, reason=reason)
    return Checked(result, list(hazards(log)), refused), log


def _with_each_row(manifest: Manifest, point: Point, device: Device) -> Iterator[Manifest]:
    """With no `tuned` row, and then with each alone, whatever devices and sizes it is for."""
    variant = manifest.variant(point.variant, device.kind)
    rows = (row.model_copy(update={"devices": (), "when": None}) for row in variant.spec.tuned)
    for tuned in ((), *((row,) for row in rows)):
        own = replace(variant, spec=variant.spec.model_copy(update={"tuned": tuned}))
        yield replace(manifest, variants=manifest.variants | {variant.name: own})
