"""Measure points in a worker process, so that a crash or a hang fails only one point."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from runner.devices.selection import WorkerProcess
from runner.errors import UserError
from runner.manifest.manifest import Manifest
from runner.process.child import ChildFailed, ProcessDied, RemoteError, Reply, SoftTimeout
from runner.process.watchdog import Activity
from runner.results.device import Device
from runner.results.naming import size_text
from runner.results.point import Point
from runner.results.result import Status
from runner.workload.outcome import (
    WRONG_RESULTS,
    FatalSteps,
    Outcome,
    RunningBuilders,
    WorkerOptions,
)
from runner.workload.resolved_point import resolve_point

# A job scheduler such as Slurm ends a job by signalling each of its processes. If the worker gets
# its signal first, the parent waits this long for its own. Otherwise it would record the point as
# crashed, and `resume` never measures a crashed point again.
SIGNAL_GRACE_S = 0.1
# A point is measured again if the sweep was suspended during it. The attempts are limited, because
# a job scheduler that shares a node in time slices can suspend every attempt at a long point.
MAX_ATTEMPTS = 3

# The worker's activities on the host, which have no deadline, and how messages describe them.
_HOST_WORK = {
    "set-up": "the preparation of the inputs",
    "init": "the `init` function",
    "reference": "the `reference`",
    "check": "the check of the output",
    "baseline": "the baseline",
}
_USER_CODE = ("init", "reference", "check", "baseline")


@dataclass
class Supervisor:
    """Owns the worker process of one device, and replaces it after a crash or a hang.

    Whoever creates a supervisor must call `stop`. In a sweep, that is the `Scheduler`.
    """

    start_worker: Callable[[Device], WorkerProcess]
    device: Device
    manifests: dict[str, Manifest]
    options: WorkerOptions
    log: Path | None  # What the workers print is appended to this file.
    notify: Callable[[str], None]
    # The warnings about the device that the user has seen. A sweep makes a new supervisor for
    # each round, and gives the same set to all of them, so that each warning appears once.
    shown_warnings: set[str] = field(default_factory=set)
    builders: RunningBuilders | None = None  # A search sets this before each point.
    # The builds and probes that killed a worker. Later workers do not try them again.
    _fatal: FatalSteps = field(default_factory=dict)
    _worker: WorkerProcess | None = None
    # The reply for the point after the current one, if the worker already has that point.
    _queued: Reply[Outcome] | None = None

    def start(self) -> WorkerProcess:
        """Start a worker, and get the device's ceilings from it as `self.ceilings`."""
        self._worker = worker = self.start_worker(self.device)
        self._is_fresh = True  # The worker has not run any of the user's kernels yet.
        worker.poll_s = min(1.0, self.options.timeout_s / 4)
        worker.on_stopped = lambda pid: self.notify(
            f"The worker, process {pid}, is suspended. The sweep waits until it continues."
        )
        try:
            self.ceilings = worker.remote.prepare(self.manifests, self.options, self._fatal)
        except ChildFailed as error:
            if isinstance(error, ProcessDied) and record_fatal_probe(error, self._fatal):
                self.stop()
                return self.start()
            raise UserError(f"Probing {self.device.label} failed: {error}") from None
        for warning in self._device_warnings(worker):
            if warning not in self.shown_warnings:
                self.shown_warnings.add(warning)
                self.notify(warning)
        if self.ceilings.other_load:
            self.options = replace(self.options, uncached_ceilings=self.ceilings)
        return worker

    def _device_warnings(self, worker: WorkerProcess) -> Iterator[str]:
        """Yield a warning for each figure that this device will lack or may get wrong."""
        label = self.device.label
        for probe, reason in self.ceilings.failures.items():
            yield (
                f"The {probe} probe failed on {label}: {reason.rstrip('.')}. Points "
                "are still measured, but this ceiling is unknown, so no result is compared with it."
            )
        if self.ceilings.other_load:
            yield (
                f"The ceilings of {label} were probed under load, so they may be too low and are "
                f"not cached. {self.ceilings.other_load}"
            )
        if self.options.energy and not worker.remote.has_energy_counter():
            yield (
                f"energy=true has no effect on {label}, so `energy_j` stays empty. It needs the "
                "energy counter that NVML offers for NVIDIA's cards since Volta."
            )

    def worker(self) -> WorkerProcess:
        """Return the running worker, and start one if there is none."""
        return self._worker or self.start()

    def stop(self) -> None:
        """Kill the worker, if there is one. The next point starts a new worker."""
        worker, self._worker, self._queued = self._worker, None, None
        if worker and (printed := worker.close()) and self.log:
            with suppress(OSError), self.log.open("ab") as log:
                log.write(printed)

    def measure(self, point: Point, round_: int, until: float) -> Outcome:
        """Measure one point. Raises DeadlineReached if it is not done at the time `until`."""
        self.begin(point, round_)
        return self.collect(until)

    def begin(
        self, point: Point, round_: int, kill_at: float = math.inf, following: Sequence[Point] = ()
    ) -> None:
        """Send a point to the worker, and return at once. `collect` waits for the outcome.

        Code on the host, such as a reference, normally has no time limit. After the time
        `kill_at`, such code fails the point if it has run for longer than the sweep's `timeout`.

        `following` holds the next two points, or fewer. The next calls of `begin` must be for
        those points, in order. The first is sent now too, so that the worker can start it without
        waiting for this process. The second tells the worker which point to prepare after that.
        """
        self._point, self._round, self._following = point, round_, following
        self._soft_timeout = SoftTimeout(self.options.timeout_s, self._warn_still_waiting, kill_at)
        self._send()

    def collect(self, until: float) -> Outcome:
        """Wait for the outcome of the point from `begin`, or raise DeadlineReached at `until`."""
        outcome, attempts = self._receive(until), 1
        # If the sweep was suspended during the point, a sample may include the pause.
        while self._worker and self._worker.was_suspended and outcome.result.status is Status.OK:
            where = self._point_name()
            if attempts == MAX_ATTEMPTS:
                self.notify(
                    f"The sweep was suspended in each of {attempts} attempts at {where}. "
                    "The last one is kept, and its slowest samples may include a pause."
                )
                break
            self.notify(f"The sweep was suspended during {where}, so that is measured again.")
            outcome, attempts = self._retry(until), attempts + 1
        return outcome

    def _send(self) -> None:
        worker = self.worker()
        worker.soft_timeout = self._soft_timeout

        def send(point: Point, following: Point | None = None) -> Reply[Outcome]:
            measure = worker.remote.measure
            return worker.send(measure, point, self._round, following, self.builders)

        self._reply = self._queued or send(self._point, *self._following[:1])
        self._queued = send(*self._following) if self._following else None

    def _retry(self, until: float) -> Outcome:
        if self._queued:  # The worker has started the next point, which cannot be cancelled.
            self.stop()
        self._send()
        return self._receive(until)

    def _receive(self, until: float) -> Outcome:
        was_fresh, self._is_fresh = self._is_fresh, False
        try:
            outcome = self._reply.wait(until)
        except ProcessDied as died:
            self.stop()
            if not died.timed_out:
                time.sleep(SIGNAL_GRACE_S)
            # A result that is faster than a ceiling makes the worker probe that ceiling again.
            if record_fatal_probe(died, self._fatal):
                return self._retry(until)
            if was_fresh or died.timed_out:
                return self._failed(*self._explain(died))
            # An out-of-bounds write by an earlier point can kill the worker during a correct point.
            # So the point is blamed only if it also crashes a new worker.
            outcome = self._retry(until)
            if outcome.result.status is not Status.CRASHED:
                self.notify(
                    f"The worker crashed ({died}), and the same point then ran in a new one. "
                    "This kernel or an earlier one may write far outside its buffers."
                )
        except RemoteError as error:
            outcome = self._failed(Status.CRASHED, f"The worker failed: {error}")
        if outcome.result.status in WRONG_RESULTS:
            failed = self.options.failed_kernels | {self._point.kernel}
            self.options = replace(self.options, failed_kernels=failed)
        if outcome.tainted:
            self.stop()
        return outcome

    def _point_name(self) -> str:
        point = self._point
        return " ".join(filter(None, (point.kernel, point.variant, f"n={size_text(point.shape)}")))

    def _warn_still_waiting(self, activity: Activity) -> None:
        self.notify(
            f"Still waiting for {_host_work(activity)} at {self._point_name()}, after "
            f"{self.options.timeout_s:g} s. Code on the host is cut off only when a `budget` has "
            "passed too. Ctrl-C keeps what is measured."
        )

    def _explain(self, died: ProcessDied) -> tuple[Status, str]:
        """Return the status and the reason for a point whose worker died."""
        what = died.activity.what
        if died.timed_out and died.activity.allowed_s == math.inf:
            return Status.TIMED_OUT, (
                f"The budget was spent, and {_host_work(died.activity)} had not ended within "
                f"{self.options.timeout_s:g} s. Look for an endless loop, or raise `budget`."
            )
        if what in _USER_CODE:
            return Status.CRASHED, f"The worker died in {_host_work(died.activity)}. Cause: {died}"
        if died.timed_out:
            status = Status.TIMED_OUT
            reason = (
                f"The {what} did not end within {died.activity.allowed_s:g} s. "
                "Look for an endless loop, or raise `timeout`."
            )
        else:
            status = Status.CRASHED
            hint = "Look for an access outside a buffer. " if what == "launch" else ""
            reason = f"The driver crashed during the {what}. {hint}Cause: {died}"
        if what == "build":  # The same build would kill the worker again at every other size.
            self._fatal[died.activity.subject] = status, reason
        return status, reason

    def _failed(self, status: Status, reason: str) -> Outcome:
        resolved = resolve_point(self._point, self.manifests[self._point.manifest_key], self.device)
        blank = resolved.blank_result(self._round, self.options.seed)
        return Outcome(replace(blank, status=status, reason=reason, finished_at=time.time()), True)


def record_fatal_probe(died: ProcessDied, fatal: FatalSteps) -> bool:
    """If the worker died in a ceiling's probe that is not in `fatal`, add it and return True.

    A new worker that is given `fatal` skips the probes in it.
    """
    probe = died.activity.subject
    if died.activity.what != "probe" or probe in fatal:
        return False
    fatal[probe] = Status.TIMED_OUT if died.timed_out else Status.CRASHED, str(died)
    return True


def _host_work(activity: Activity) -> str:
    work = _HOST_WORK.get(activity.what, "the worker")
    return f"{work} ({activity.subject})" if activity.subject else work
