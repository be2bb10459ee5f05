"""Start, resume or sync a sweep, and choose whether this machine or a cluster measures it.

A point of a local sweep takes this path: `start`, `run_sweep`, `LocalRun.measure`,
`Scheduler.run_round`, `Supervisor.begin`, and `Worker.measure` in the worker process. The
scheduler then appends the point's result to the journal.
"""

import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from runner.analysis.search_record import is_search
from runner.cluster.job_folder import next_launch_number
from runner.cluster.run import ClusterRun, NodeDeviceFinder, require_no_tasks
from runner.cluster.slurm import require_slurm_for
from runner.cluster.task import open_shard, require_kinds
from runner.config import hydra_sweeper
from runner.config.overrides import Overrides
from runner.devices.selection import DeviceFinder, discard_early_worker, is_cpu_locked
from runner.errors import UserError
from runner.plan.plan import Plan
from runner.plan.request import Request
from runner.plan.settings import default_experiment
from runner.plan.stored import read_stored
from runner.results.device import Device
from runner.results.folder import RESULTS, SweepFolder
from runner.sweep import resume as resuming
from runner.sweep.folder import create_folder, require_build_options
from runner.sweep.mirror_client import HeadStart, MirrorClient
from runner.sweep.progress import ProgressListener
from runner.sweep.run import SweepOutcome, refresh_report, run_sweep
from runner.sweep.scheduler import PendingPoints, Scheduler
from runner.tracking import uri as uris
from runner.tracking.target import Logged, Target

# `tune` passes such a function, which chooses the points that the scheduler measures.
Search = Callable[[Scheduler, SweepFolder], None]

_NO_LAUNCHER = (
    "A search chooses each point from those before it, so it takes no launcher. "
    "On a cluster, run the same command under `srun`."
)


def start(
    request: Request,
    command: str,
    listener: ProgressListener,
    search: Search | None = None,
    identifier: str | None = None,
) -> SweepOutcome:
    """Run a new sweep. `command` is the command line, which is saved in the sweep's folder.

    By default every point is measured. `tune` passes `search`, which chooses the points itself.
    A caller that has to know the folder in advance passes the sweep's `identifier`.
    """
    out = request.config["out"]
    if out:
        SweepFolder(Path(out).expanduser()).refuse_if_used()
    if launcher := request.launcher:
        discard_early_worker()  # Only the launcher's tasks open a device.
        if search:
            raise UserError(_NO_LAUNCHER)
        require_slurm_for(launcher)
        shared_folder = Path(out).expanduser().parent if out else RESULTS
        nodes = NodeDeviceFinder(launcher, shared_folder, listener)
        plan = replace(_with_absolute_uri(request.plan(nodes.find)), device_kinds=nodes.kinds)
        folder = create_folder(plan, request.config, command, {}, identifier)
        cluster = ClusterRun(plan, launcher, folder, listener)
        with folder.locked():
            return run_sweep(plan, folder, listener, cluster.measure)
    finder = DeviceFinder(listener.notice, "a sweep that is starting")
    with finder, _head_start(request) as head_start:
        plan = _with_absolute_uri(finder.plan(request.plan))
        devices = {selector: finder.find(selector)[0] for selector in plan.devices}
        folder = create_folder(plan, request.config, command, devices, identifier)
        run_points = search or partial(_run_rounds_in_hydra, request)
        local = LocalRun(plan, folder, finder, devices, listener, run_points)
        with folder.locked(), _interrupt_on_hang_up():
            return run_sweep(plan, folder, listener, local.measure, head_start)


def _head_start(request: Request) -> AbstractContextManager[HeadStart | None]:
    """Begin to import MLflow now, unless that would disturb another sweep's samples on the CPU."""
    tracking = request.config["tracking"]
    if not tracking["enabled"] or is_cpu_locked():
        return nullcontext()
    return closing(HeadStart(tracking["uri"] or uris.default()))


def resume(
    folder: SweepFolder,
    overrides: Overrides,
    listener: ProgressListener,
    config_dir: Path | None = None,
    search: Search | None = None,
) -> SweepOutcome:
    """Measure the points that the sweep in `folder` still lacks. A `tune` needs its `search`."""
    sweep = folder.describe()
    if is_search(sweep) and not search:
        raise ValueError(f"{folder.path} holds a search, whose whole plan must not be measured.")
    if search and any(key == "tasks" or key.startswith("hydra") for key in overrides):
        raise UserError(_NO_LAUNCHER)
    resuming.require_resumable(overrides, is_search=bool(search))
    with folder.locked(), DeviceFinder(listener.notice, str(folder.path.absolute())) as finder:
        plan = read_stored(sweep.plan).restored(folder.path, listener.notice)
        launcher = resuming.changed_launcher(plan.settings.launcher, overrides, config_dir)
        settings = resuming.changed_settings(plan.settings, overrides)
        settings = resuming.with_moved_store(settings, overrides, folder, listener.notice)
        resuming.warn_of_idle_keys(sweep, replace(settings, launcher=launcher), overrides)
        plan = replace(plan, settings=settings)
        require_build_options(sweep.provenance)
        require_no_tasks(folder)
        if launcher:
            require_slurm_for(launcher)
            cluster = ClusterRun(plan, launcher, folder, listener)
            return run_sweep(plan, folder, listener, cluster.measure)
        finder.serve(plan)
        if sweep.devices:
            devices = resuming.same_devices(sweep, finder)
        else:  # The sweep began on a cluster, so this machine joins it like one more node.
            devices = {selector: finder.find(selector)[0] for selector in plan.devices}
            require_kinds(plan, sweep, devices)
        local = LocalRun(plan, folder, finder, devices, listener, search or _run_all_rounds)
        with _interrupt_on_hang_up():
            return run_sweep(plan, folder, listener, local.measure)


def sync(folder: SweepFolder, overrides: Overrides, notify: Callable[[str], None]) -> Logged:
    """Log the results that MLflow lacks for the sweep in `folder`, and measure nothing."""
    resuming.require_keys("sync", overrides, resuming.TRACKING_KEYS)
    stored = read_stored(folder.describe().plan)
    settings = stored.settings
    # For a sweep that ran without MLflow, the environment names both the store and the experiment.
    if not settings.tracking_uri and settings.tracking_experiment == stored.name:
        settings = replace(settings, tracking_experiment=default_experiment(stored.name))
    settings = resuming.changed_settings(settings, overrides)
    settings = resuming.with_moved_store(settings, overrides, folder, notify)
    target = Target(settings.tracking_uri or uris.default(), settings.tracking_experiment)
    with folder.locked(), closing(MirrorClient(folder, target, ProgressListener())) as mirror:
        refresh_report(folder)
        mirror.finish()
    if mirror.failure or not mirror.logged:
        raise UserError(
            f"{mirror.failure}\nName another store with tracking.uri=, or try "
            f"`{mirror.sync_command()}` later."
        )
    return mirror.logged


@dataclass
class LocalRun:
    """Measures a sweep on the devices of this machine. `ClusterRun` does so on a cluster."""

    plan: Plan
    folder: SweepFolder
    finder: DeviceFinder
    devices: dict[str, Device]  # The keys are device selectors.
    listener: ProgressListener
    # This tells the scheduler which points to measure.
    run_points: Callable[[Scheduler, SweepFolder], None]

    def measure(self, mirror: MirrorClient | None) -> tuple[bool, int]:
        """Fill the journal. Returns whether a manifest was refused, and 0 for the lost tasks."""
        plan, folder, devices = self.plan, self.folder, self.devices
        self.finder.reserve(devices.values(), str(folder.path.absolute()))
        sweep = folder.describe()
        if sweep.devices:
            journal = folder.writer()
        else:  # The sweep began on a cluster, where each process writes a journal shard of its own.
            journal = open_shard(folder, f"{next_launch_number(folder)}-0", plan, sweep, devices)
        with closing(journal):
            pending = PendingPoints(plan, folder.reader())
            scheduler = Scheduler(pending, journal, self.finder, devices, mirror, self.listener)
            distinct = list(dict.fromkeys(devices.values()))
            self.listener.started(plan, distinct, folder, pending.total - pending.left)
            self.run_points(scheduler, folder)
        return scheduler.refused, 0


def _run_all_rounds(scheduler: Scheduler, _: SweepFolder) -> None:
    scheduler.run_all_rounds()


def _run_rounds_in_hydra(request: Request, scheduler: Scheduler, folder: SweepFolder) -> None:
    """Run each round as one job of a Hydra multirun, in this process."""
    # Hydra can be told to save its config to a file, which must not contain MLflow's password.
    arguments = [a for a in request.hydra_arguments if not a.startswith("++tracking.uri=")]
    arguments.append("++tracking.uri=null")
    task = hydra_sweeper.ChunkTask(scheduler.plan.settings.rounds, scheduler.run_round)
    hydra_sweeper.multirun(request.composer, arguments, folder.path, task)


def _with_absolute_uri(plan: Plan) -> Plan:
    """Make the path of a local MLflow store absolute, so that `resume` works from any folder."""
    uri = plan.settings.tracking_uri
    return replace(plan, settings=replace(plan.settings, tracking_uri=uri and uris.absolute(uri)))


@contextmanager
def _interrupt_on_hang_up() -> Iterator[None]:
    """Treat the closing of the terminal (SIGHUP) like Ctrl-C. Under `nohup`, nothing changes."""

    def interrupt(*_: object) -> None:
        # The shell and the operating system each send a SIGHUP, so ignore the second one.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
        signal.signal(signal.SIGHUP, interrupt)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGHUP) is interrupt:
            signal.signal(signal.SIGHUP, signal.SIG_DFL)
