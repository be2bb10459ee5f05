"""Measure points through a worker, so that a crash or a hang costs one point and a restart."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from runner.errors import UserError
from runner.manifest.manifest import Manifest
from runner.process.child import ChildProcess, Patience, ProcessDied, RemoteError
from runner.process.watchdog import Activity
from runner.results.device import Ceilings, Device
from runner.results.naming import size_text
from runner.results.point import Point
from runner.results.result import Status
from runner.workload.outcome import WRONG_RESULTS, Failures, Outcome, WorkerOptions
from runner.workload.resolved_point import resolve_point

# A scheduler ends a job by signalling each of its processes. Should the worker's signal come first,
# ours must arrive before the point is recorded as crashed, since that is never measured again.
SIGNAL_GRACE_S = 0.1
# A scheduler that shares a node in time slices can suspend every attempt at a long point.
MOST_ATTEMPTS = 3

# What the worker does on the host, with no deadline, by the name that it announces.
_HOST_WORK = {
    "set-up": "the preparation of the inputs",
    "init": "the `init` function",
    "reference": "the `reference`",
    "check": "the check of the output",
    "baseline": "the baseline",
}
_USER_CODE = ("init", "reference", "check", "baseline")


class Supervisor:
    def __init__(
        self,
        start_worker: Callable[[Device], ChildProcess],
        device: Device,
        manifests: dict[str, Manifest],
        options: WorkerOptions,
        log: Path | None,
        notify: Callable[[str], None],
    ) -> None:
        self._start_worker = start_worker
        self._device = device
        self._manifests = manifests
        self._options = options
        self._log = log
        self._notify = notify
        self._fatal: Failures = {}
        self._worker: ChildProcess | None = None
        self._fresh = True  # the worker has run no kernel of the user's

    def start(self) -> tuple[ChildProcess, Ceilings]:
        self._worker = worker = self._start_worker(self._device)
        self._fresh = True
        worker.poll_s = min(1.0, self._options.timeout_s / 4)
        worker.on_stopped = lambda pid: self._notify(
            f"The worker, process {pid}, is suspended. The sweep waits until it continues."
        )
        try:
            ceilings: Ceilings = worker.call("prepare", self._manifests, self._options, self._fatal)
        except (ProcessDied, RemoteError) as error:
            if isinstance(error, ProcessDied) and note_fatal_probe(error, self._fatal):
                self.stop()
                return self.start()
            raise UserError(f"Probing {self._device.label} failed: {error}") from None
        for probe in ceilings.failures:
            _say_once(self._notify, _unknown_ceiling(self._device, probe, ceilings.failures[probe]))
        return worker, ceilings

    def worker(self) -> ChildProcess:
        return self._worker or self.start()[0]

    def measure(
        self, point: Point, round_: int, until: float, cut_off_at: float = math.inf
    ) -> Outcome:
        """Raises Overdue if the point is not done by `until`."""
        self.begin(point, round_, cut_off_at)
        return self.collect(until)

    def begin(self, point: Point, round_: int, cut_off_at: float = math.inf) -> None:
        """The first half of `measure`, for a caller with several devices to keep busy.

        From `cut_off_at` on, work on the host that has taken `timeout` fails the point.
        """
        self._point, self._round = point, round_
        self._patience = Patience(self._options.timeout_s, self._say_waiting, cut_off_at)
        self._send()

    def collect(self, until: float) -> Outcome:
        outcome, attempts = self._receive(until), 1
        # The samples of a suspended point can include the pause.
        while self._worker and self._worker.was_suspended and outcome.result.status is Status.OK:
            if attempts == MOST_ATTEMPTS:
                self._notify(
                    f"The sweep was suspended in each of {attempts} attempts at {self._where()}. "
                    "The last one is kept, and its slowest samples may include a pause."
                )
                break
            self._notify(
                f"The sweep was suspended during {self._where()}, so that is measured again."
            )
            self._send()
            outcome, attempts = self._receive(until), attempts + 1
        return outcome

    def _send(self) -> None:
        worker = self.worker()
        worker.send("measure", self._point, self._round)
        worker.patience = self._patience

    def _receive(self, until: float) -> Outcome:
        point, round_ = self._point, self._round
        fresh, self._fresh = self._fresh, False
        try:
            outcome: Outcome = self.worker().receive(until)
        except ProcessDied as lost:
            self.stop()
            if not lost.timed_out:
                time.sleep(SIGNAL_GRACE_S)
            if note_fatal_probe(lost, self._fatal):  # A fast result had a ceiling probed again.
                self._send()
                return self._receive(until)
            if fresh or lost.timed_out:
                return self._failed(point, round_, *self._explain(lost))
            # A wild write can kill the process later, during a point that did no wrong.
            self._send()
            outcome = self._receive(until)
            if outcome.result.status is not Status.CRASHED:
                self._notify(
                    f"The worker crashed ({lost}), and the same point then ran in a new one. "
                    "This kernel or an earlier one may write far outside its buffers."
                )
        except RemoteError as error:
            outcome = self._failed(point, round_, Status.CRASHED, f"The worker failed: {error}")
        if outcome.result.status in WRONG_RESULTS:
            failed = self._options.failed_kernels | {point.kernel}
            self._options = replace(self._options, failed_kernels=failed)
        if outcome.tainted:
            self.stop()
        return outcome

    def stop(self) -> None:
        worker, self._worker = self._worker, None
        if worker and (printed := worker.close()) and self._log:
            with suppress(OSError), self._log.open("ab") as log:
                log.write(printed)

    def _where(self) -> str:
        point = self._point
        return " ".join(filter(None, (point.kernel, point.variant, f"n={size_text(point.shape)}")))

    def _say_waiting(self, activity: Activity) -> None:
        self._notify(
            f"Still waiting for {_host_work(activity)} at {self._where()}, after "
            f"{self._options.timeout_s:g} s. Code on the host is cut off only when a `budget` has "
            "passed too. Ctrl-C keeps what is measured."
        )

    def _explain(self, lost: ProcessDied) -> tuple[Status, str]:
        what = lost.activity.what
        if lost.timed_out and lost.activity.allowed_s == math.inf:
            return Status.TIMED_OUT, (
                f"The budget was spent, and {_host_work(lost.activity)} had not ended within "
                f"{self._options.timeout_s:g} s. Look for an endless loop, or raise `budget`."
            )
        if what in _USER_CODE:
            return Status.CRASHED, f"The worker died in {_host_work(lost.activity)}. Cause: {lost}"
        if lost.timed_out:
            status = Status.TIMED_OUT
            reason = (
                f"The {what} did not end within {lost.activity.allowed_s:g} s. "
                "Look for an endless loop, or raise `timeout`."
            )
        else:
            status = Status.CRASHED
            hint = "Look for an access outside a buffer. " * (what == "launch")
            reason = f"The driver crashed during the {what}. {hint}Cause: {lost}"
        if what == "build":  # The next size would only do it again.
            self._fatal[lost.activity.subject] = status, reason
        return status, reason

    def _failed(self, point: Point, round_: int, status: Status, reason: str) -> Outcome:
        resolved = resolve_point(point, self._manifests[point.kernel], self._device)
        blank = resolved.blank_result(round_, self._options.seed)
        return Outcome(replace(blank, status=status, reason=reason, finished_at=time.time()), True)


def note_fatal_probe(lost: ProcessDied, fatal: Failures) -> bool:
    """Whether a ceiling's probe ended the worker. A new worker that gets `fatal` leaves it out."""
    probe = lost.activity.subject
    if lost.activity.what != "probe" or probe in fatal:
        return False
    fatal[probe] = Status.TIMED_OUT if lost.timed_out else Status.CRASHED, str(lost)
    return True


def _unknown_ceiling(device: Device, probe: str, reason: str) -> str:
    return (
        f"The {probe} probe failed on {device.label}: {reason.rstrip('.')}. Points are still "
        "measured, but this ceiling is unknown, so no result is compared with it."
    )


@lru_cache(maxsize=64)
def _say_once(notify: Callable[[str], None], message: str) -> None:
    """A sweep starts a new worker, and a new Supervisor, for every round."""
    notify(message)


def _host_work(activity: Activity) -> str:
    work = _HOST_WORK.get(activity.what, "the worker")
    return f"{work} ({activity.subject})" if activity.subject else work
