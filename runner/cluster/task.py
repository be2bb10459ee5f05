"""What a cluster task does on its node: read its spec, lock a device, and measure into a shard."""

import platform
import signal
import traceback
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace

from runner import locks
from runner.cluster.job_folder import JobFolder, MeasureSpec, TaskSpec, TaskStatus
from runner.devices.concurrency import can_run_concurrently
from runner.devices.selection import DeviceFinder
from runner.errors import UserError
from runner.plan.plan import Plan
from runner.plan.stored import read_stored
from runner.results.device import Device
from runner.results.folder import SweepFolder, SweepInfo
from runner.results.shards import Origin, ShardWriter
from runner.sweep.folder import describe_software, require_build_options
from runner.sweep.progress import ProgressListener
from runner.sweep.scheduler import PendingPoints, Scheduler

OUT_OF_TIME = (
    "Its time ran out. Raise hydra.launcher.timeout_min or `tasks`, "
    "or let it queue again with hydra.launcher.max_num_timeout."
)


def run_task(folder: JobFolder, number: int) -> None:
    """The entry point of a cluster job. It runs task `number`, and writes that task's status."""
    # submitit ignores SIGTERM, so a cancelled task would keep running. The default action is safe,
    # because every finished result is already in the shard.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with folder.lock(number, lambda _: None):
        if (spec := folder.read_spec(number)) is None:
            return
        try:
            status = _Task(folder, number).run(spec)
        except (UserError, OSError) as error:
            status = TaskStatus(str(error), refused=True)
        except Exception as error:
            traceback.print_exc()
            # submitit's signal handler raises this error when the job reaches its time limit.
            timed_out = type(error).__name__ == "UncompletedJobError"
            status = TaskStatus(OUT_OF_TIME if timed_out else f"{type(error).__name__}: {error}")
        folder.write_status(number, replace(status, host=platform.node()))


class _Task(ProgressListener):
    """One running task. It is its own listener, and passes notices to the submitter in a file."""

    def __init__(self, folder: JobFolder, number: int) -> None:
        self._folder = folder
        self._number = number
        self._holder = f"a task of {folder.sweep.path}"

    def notice(self, text: str) -> None:
        # Waiting for another task of the same sweep is normal, so the user is not told about it.
        if self._holder not in text:
            self._folder.write_notice(self._number, f"On {platform.node()}: {text}")

    def run(self, spec: TaskSpec) -> TaskStatus:
        if isinstance(spec, MeasureSpec):
            return self._measure(spec)
        with DeviceFinder(self.notice, "a survey of devices") as finder:
            return TaskStatus(devices=tuple(finder.find(spec.selector)))

    def _measure(self, spec: MeasureSpec) -> TaskStatus:
        folder, selector = self._folder.sweep, spec.selector
        with ExitStack() as host_lock, DeviceFinder(self.notice, self._holder) as finder:
            host_lock.enter_context(self._lock_host(shared=True))
            sweep = folder.describe()
            require_build_options(sweep.provenance)
            # Notices about changed kernels are dropped, because the submitter has shown them.
            plan = read_stored(sweep.plan).restored(folder.path, lambda _: None)
            settings = replace(plan.settings, timeout_s=spec.timeout_s, budget_s=spec.budget_s)
            plan = replace(plan, settings=settings)
            pending = PendingPoints(plan, folder.reader(), (selector, spec.positions))
            if not pending.left:
                return TaskStatus()
            finder.serve(plan)
            devices = {selector: self._lock_device(plan, selector, finder, host_lock)}
            require_kinds(plan, sweep, devices)
            name = f"{self._folder.path.name}-{self._number}"
            with closing(open_shard(folder, name, plan, sweep, devices)) as journal:
                scheduler = Scheduler(pending, journal, finder, devices, None, self)
                scheduler.run_all_rounds()
        return TaskStatus(refused=scheduler.refused)

    def _lock_device(
        self, plan: Plan, selector: str, finder: DeviceFinder, host_lock: ExitStack
    ) -> Device:
        """Find and lock the task's device. If other tasks would disturb it, lock the whole host.

        A task never waits for the host's lock while it holds a device, so tasks cannot deadlock.
        """
        if selector != "cpu" and (candidates := finder.matching(selector)):
            # Two runtimes may list the same card. So only the GPUs of the first runtime, which are
            # known to be different cards, may be used by several tasks at the same time.
            runtime = next((d.platform for d in finder.listed if d.kind == "gpu"), None)

            def can_share_host(device: Device) -> bool:
                return can_run_concurrently(plan, selector, device) and device.platform == runtime

            if can_share_host(candidates[0]) and can_share_host(device := finder.find(selector)[0]):
                finder.reserve([device], self._holder)
                return device
        finder.reserve([], self._holder)
        host_lock.close()
        host_lock.enter_context(self._lock_host(shared=False))
        device = finder.find(selector)[0]
        finder.reserve([device], self._holder)
        return device

    def _lock_host(self, shared: bool) -> AbstractContextManager[object]:
        """Take this node's lock. If it is not `shared`, the submission's other tasks here wait."""
        path = self._folder.path / f"host-{platform.node()}.lock"
        return locks.hold(path, self._holder, lambda _: None, shared)


def open_shard(
    folder: SweepFolder, task: str, plan: Plan, sweep: SweepInfo, devices: dict[str, Device]
) -> ShardWriter:
    """Open a new shard of the journal. It replaces this node's device ids with sweep-wide ones."""
    devices = {selector: device.with_usable_cores() for selector, device in devices.items()}
    ids: dict[str, str] = {}
    for selector, device in devices.items():
        ids.setdefault(device.id, _id_in_sweep(plan, sweep, selector, device))
    renamed = {selector: replace(one, id=ids[one.id]) for selector, one in devices.items()}
    return ShardWriter(folder.path, task, Origin(renamed, describe_software()), ids)


def require_kinds(plan: Plan, sweep: SweepInfo, devices: dict[str, Device]) -> None:
    """Refuse a device of another kind than planned, such as a CPU where a GPU was expected.

    The plan's variants and its `only_on` grids were chosen for that kind of device.
    """
    kinds = plan.device_kinds | {name: device.kind for name, device in sweep.devices.items()}
    for selector, device in devices.items():
        if (kind := kinds.get(selector, device.kind)) != device.kind:
            raise UserError(
                f"The points of device={selector} were planned for a {kind}, and here it is "
                f"{device.label}, a {device.kind}. Ask for nodes that have a {kind}, such as with "
                "hydra.launcher.gres or hydra.launcher.constraint."
            )


def _id_in_sweep(plan: Plan, sweep: SweepInfo, selector: str, device: Device) -> str:
    """Return an id that is the same on every node for one model of device, and differs otherwise.

    Each node computes it without asking the others. Two selectors get different ids even for the
    same model, so they are plotted as two curves, like two identical cards in one machine.
    """
    original = sweep.devices.get(selector)
    if original and original.model == device.model:
        return original.id
    position = f".{plan.devices.index(selector)}" if len(plan.devices) > 1 else ""
    return f"{device.kind}-{device.model}{position}"
