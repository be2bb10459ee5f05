"""Measure the one point of `inspect`, save its files, and count its work."""

import itertools
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from runner.check.oclgrind_counts import Executed
from runner.errors import UserError
from runner.inspection import files
from runner.inspection.main_loop import main_loop
from runner.inspection.profiler import NotProfiled, Profile, profile
from runner.inspection.work_check import NotCounted, WorkCheck, check_work
from runner.manifest.manifest import Manifest
from runner.plan.expand import FindDevices
from runner.plan.plan import Plan
from runner.plan.request import Request
from runner.process.child import ChildFailed, ChildProcess, SoftTimeout
from runner.process.watchdog import Watchdog
from runner.results.device import Device
from runner.results.folder import SweepFolder
from runner.results.point import Point
from runner.results.result import Result, Status
from runner.sweep.scheduler import Scheduler

if TYPE_CHECKING:
    from runner.inspection.capture import Capture

MAX_COMPARED_POINTS = 200  # This many points are read to find the keys in which they differ.
_KEYS = {"shape": "size", "fields": "a kernel.FIELD"}


def create_capture(watchdog: Watchdog) -> "Capture":
    """Runs in the child process. The import is local because the parent must load no driver."""
    from runner.inspection.capture import Capture

    return Capture(watchdog)


class OnePointRequest(Request):
    """A request that is refused, before any folder is made, unless it has exactly one point."""

    def plan(self, find: FindDevices) -> Plan:
        plan = super().plan(find)
        first, *others = _asked_for(plan)
        if not others:
            return plan
        keys = [
            _KEYS.get(name, name)
            for name in Point.__dataclass_fields__
            if name != "is_baseline"
            and any(getattr(other, name) != getattr(first, name) for other in others)
        ]
        raise UserError(
            f"inspect explains one point, and this command has {plan.n_points:,}. They differ in "
            f"{', '.join(keys)}. Give one value, or leave out `inspect` to sweep them all."
        )


def _asked_for(plan: Plan) -> list[Point]:
    """Return the plan's first points, without a point that is only the baseline of another."""
    points = (point for selector in plan.devices for point in plan.points(selector))
    first = list(itertools.islice(points, MAX_COMPARED_POINTS))
    own = [point for point in first if not point.is_baseline]
    return own if own and len(first) == 2 else first


@dataclass
class Inspector:
    """Runs the steps of `inspect` while the device is locked, and keeps what each found.

    The verb owns it. After Ctrl-C, the fields of the later steps keep their defaults.
    """

    result: Result | None = None
    where_wrong: tuple[str, ...] = ()  # These sentences say where the wrong elements lie.
    unsaved: str | None = None  # This says why some files are missing, if the result does not.
    loop: Executed | None = None  # This is the core of the main loop in the generated code.
    work: WorkCheck | None = None
    uncounted: str | None = None  # This says why `work` is None.
    profile: Profile | None = None  # Only a CUDA point has one.
    unprofiled: str | None = None  # This says why a CUDA point has no `profile`.

    def run(self, scheduler: Scheduler, folder: SweepFolder) -> None:
        scheduler.run_all_rounds()
        plan, (selector,) = scheduler.plan, scheduler.plan.devices
        point, device = _asked_for(plan)[0], scheduler.devices[selector]
        manifest = plan.manifests[point.manifest_key]
        self.result = result = _typical([r for r in folder.reader() if r.point_id == point.id])
        directory = folder.path.absolute() / files.FOLDER
        self._capture(scheduler, manifest, point, device, result, directory)
        if result.status is not Status.OK:
            return
        if not result.is_call and (ptx := directory / files.PTX).exists():
            entry = _main_entry(manifest, result)
            self.loop = main_loop(ptx.read_text(encoding="utf-8", errors="replace"), entry)
        try:
            self.work = check_work(manifest, point, device, result)
        except NotCounted as reason:
            self.uncounted = str(reason)
        if result.backend == "cuda":
            timeout_s, report = plan.settings.timeout_s, directory / files.PROFILE
            try:
                self.profile = profile(manifest, point, device, result.seed or 0, timeout_s, report)
            except NotProfiled as reason:
                self.unprofiled = str(reason)

    def _capture(
        self,
        scheduler: Scheduler,
        manifest: Manifest,
        point: Point,
        device: Device,
        result: Result,
        directory: Path,
    ) -> None:
        """Save as many files as the point's status allows. Nothing here fails the command."""
        timeout_s = scheduler.plan.settings.timeout_s
        ended_the_worker = result.status in (Status.CRASHED, Status.TIMED_OUT)
        if ended_the_worker and " build" in result.reason.partition(".")[0]:
            self.unsaved = "The build is not tried again, so no files are saved."
            return
        with closing(ChildProcess(create_capture)) as child:
            if ended_the_worker:  # The user's Python may be what never ended.
                child.soft_timeout = SoftTimeout(timeout_s, lambda _: None, kill_at=0.0)
            try:
                child.remote.open(device.id, result.backend, directory, result.seed or 0, timeout_s)
                child.remote.save_build(manifest, point)
                child.remote.save_inputs()
                if ended_the_worker or result.status is Status.LAUNCH_FAILED:
                    self.unsaved = "The kernel is not launched again, so there are no outputs."
                    child.remote.save_expected()
                else:
                    was_wrong = result.status is Status.WRONG_OUTPUT
                    self.where_wrong = tuple(child.remote.save_outputs(was_wrong))
                    if was_wrong and not self.where_wrong:
                        self.where_wrong = ("In the saved launch, no output element was wrong.",)
            except (UserError, ChildFailed) as error:
                if str(error).splitlines()[0] not in result.reason:
                    self.unsaved = f"Not all files could be saved. {error}"


def _typical(results: list[Result]) -> Result:
    """Return the first round that is not `ok`, or else the round with the median time."""
    failed = (result for result in results if result.status is not Status.OK)
    by_time = sorted(results, key=lambda result: result.time_s or 0)
    return next(failed, by_time[len(by_time) // 2])


def _main_entry(manifest: Manifest, result: Result) -> str | None:
    """Return the name of the kernel that the result's resources describe."""
    stages = [one for one in manifest.variants[result.variant].spec.all_stages if not one.times]
    name = result.resources and result.resources.stage
    return next((one for one in stages if (one.name or one.entry) == name), stages[0]).entry
