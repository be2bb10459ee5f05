"""Launch points in Oclgrind, a simulator that finds races and bad accesses."""

import shutil
import tempfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from runner.check.hazard import CheckResult, Race
from runner.check.oclgrind_log import fatal_error, hazards, with_values_compared
from runner.errors import UserError
from runner.manifest.manifest import Manifest
from runner.process.child import ChildFailed, ChildProcess, ProcessDied
from runner.process.watchdog import Watchdog
from runner.results.device import Device
from runner.results.point import Point
from runner.results.result import Status
from runner.workload.resolved_point import resolve_point

if TYPE_CHECKING:
    from runner.check.oclgrind_worker import Simulator

MAX_REPORTS = 200_000  # The limit is high because every work-item can report the same fault.
_DEVICE = f"--global-mem-size {2**31} --local-mem-size {2**20} --max-wgsize 1024 --compute-units 2"


def create_simulator(watchdog: Watchdog) -> "Simulator":
    """Runs in the Oclgrind process. The import is local because the parent must load no driver."""
    from runner.check.oclgrind_worker import Simulator

    return Simulator(watchdog)


def start_counting_simulator(log: Path) -> "ChildProcess[Simulator] | None":
    """Start a process for `Simulator.count`, or return None if Oclgrind is not installed.

    Oclgrind writes its errors to the file `log`.
    """
    if (program := shutil.which("oclgrind")) is None:
        return None
    reports = ["--max-errors", "10", "--log", str(log)]
    return ChildProcess(create_simulator, [program, "--inst-counts", *_DEVICE.split(), *reports])


class _Oclgrind:
    """One Oclgrind process and its log, owned by an `OclgrindTool`. It starts when needed."""

    def __init__(self, program: str, *options: str) -> None:
        self.log = tempfile.NamedTemporaryFile("r", errors="replace")  # noqa: SIM115 (until close)
        reports = ["--max-errors", str(MAX_REPORTS), "--log", self.log.name]
        self._wrapper = [program, "--data-races", *options, *_DEVICE.split(), *reports]
        self._child: ChildProcess[Simulator] | None = None

    def simulator(self) -> "Simulator":
        """Return a proxy for the simulator in the process, and start the process if necessary."""
        if self._child is None:
            Path(self.log.name).write_bytes(b"")
            self.log.seek(0)
            self._child = ChildProcess(create_simulator, self._wrapper)
        return self._child.remote

    def stop(self) -> str:
        """End the process, and return what it printed."""
        child, self._child = self._child, None
        return child.close().decode(errors="replace") if child else ""

    def close(self) -> None:
        self.stop()
        self.log.close()


class OclgrindTool:
    """Checks OpenCL points. It implements `checker.Tool`, and the `Checker` closes it."""

    def __init__(self) -> None:
        program = shutil.which("oclgrind")
        if program is None:
            raise UserError(
                "check needs Oclgrind. Install it with `apt install oclgrind` (Debian, Ubuntu), "
                "`brew install oclgrind` or `conda install -c conda-forge oclgrind`."
            )
        # Two work-items that write the same value to one address are a race too, but a milder one.
        # Oclgrind's reports do not show the values. To tell the two kinds apart, a point with such
        # a report is launched again in the lenient process, which ignores writes of equal values.
        self._strict = _Oclgrind(program, "--uniform-writes")
        self._lenient = _Oclgrind(program)

    @cached_property
    def device(self) -> Device:
        try:
            return self._strict.simulator().device()
        except ChildFailed as error:
            raise UserError(f"Oclgrind did not start: {error}") from None

    def close(self) -> None:
        self._strict.close()
        self._lenient.close()

    def launch(self, manifest: Manifest, point: Point, seed: int, timeout_s: float) -> CheckResult:
        case = manifest, point, self.device, seed, timeout_s
        checked, _ = _simulate(self._strict, *case)
        if any(hazard.race is Race.TWO_WRITES for hazard in checked.hazards):
            again, log = _simulate(self._lenient, *case)
            if again.result.status is Status.OK:
                return replace(checked, hazards=with_values_compared(checked.hazards, log))
        return checked


def _simulate(
    oclgrind: _Oclgrind,
    manifest: Manifest,
    point: Point,
    device: Device,
    seed: int,
    timeout_s: float,
) -> tuple[CheckResult, str]:
    """Launch the point once. Return what happened, and Oclgrind's log of that launch."""
    try:
        result, refused = oclgrind.simulator().launch(manifest, point, seed, timeout_s)
    except ChildFailed as error:
        status, reason = Status.CRASHED, f"Oclgrind: {error}"
        if isinstance(error, ProcessDied) and error.timed_out:
            status = Status.TIMED_OUT
            reason += ". Simulation is slow: pass a smaller size= or a longer timeout=."
        blank = resolve_point(point, manifest, device).blank_result(0)
        result, refused = replace(blank, status=status, reason=reason), False
    log = oclgrind.log.read()  # This reads only what was logged since the last launch.
    # Oclgrind's limit on reports is for a whole process, so after any report it is restarted.
    printed = oclgrind.stop() if log.strip() or result.status.failed else ""
    # Oclgrind writes a fatal error in a launch to its log, but prints one in creating a kernel.
    if cause := fatal_error(log) or fatal_error(printed):
        reason = f"Oclgrind cannot run this kernel: {cause}. It may still run on a real device."
        result = replace(result, status=Status.LAUNCH_FAILED, reason=reason)
    return CheckResult(result, list(hazards(log)), refused), log
