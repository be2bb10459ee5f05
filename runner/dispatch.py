"""Start, resume or sync a sweep, from its folder's lock to its last MLflow run."""

import signal
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from runner.cluster.device_query import Surveyor
from runner.cluster.job_folder import next_number
from runner.cluster.run import ClusterRun, require_no_tasks
from runner.cluster.slurm import require_slurm
from runner.cluster.task import open_shard, require_kinds
from runner.config import hydra_sweeper
from runner.config.launcher import Launcher, LauncherKind
from runner.config.overrides import Overrides
from runner.devices.selection import DeviceFinder
from runner.errors import UserError
from runner.plan.plan import Plan
from runner.plan.request import Request
from runner.plan.settings import default_experiment
from runner.plan.stored import read_stored
from runner.results.device import Device
from runner.results.folder import SweepFolder
from runner.results.journal import JournalWriter
from runner.sweep import resume as resumption
from runner.sweep.finish import refresh_report
from runner.sweep.folder import RESULTS, create_folder, require_build_options
from runner.sweep.mirror_client import MirrorClient
from runner.sweep.progress import ProgressListener
from runner.sweep.run import SweepOutcome, run_sweep
from runner.sweep.scheduler import PendingPoints, Scheduler
from runner.tracking import uri as uris
from runner.tracking.target import Logged, Target


def start(
    request: Request,
    command: str,
    listener: ProgressListener,
    drive: Callable[[Scheduler], None] | None = None,
) -> SweepOutcome:
    """`drive` chooses the points to measure. By default, Hydra's launcher goes through them all."""
    if out := request.config["out"]:
        SweepFolder(Path(out).expanduser()).refuse_if_used()
    if request.launcher:
        if drive:
            raise UserError(
                "A search chooses each point from those before it, so it takes no launcher. "
                "On a cluster, run the same command under `srun`."
            )
        return _start_spread(request, request.launcher, command, listener)
    with DeviceFinder(listener.notice, "a sweep that is starting") as finder:
        plan = _anchored(request.plan(finder.find))
        devices = {selector: finder.find(selector)[0] for selector in plan.devices}
        folder = create_folder(plan, request.config, command, devices)

        def through_hydra(loop: Scheduler) -> None:
            # Hydra can be told to dump its config, and MLflow's password is not for that.
            arguments = [a for a in request.hydra_arguments if not a.startswith("++tracking.uri=")]
            arguments.append("++tracking.uri=null")
            task = hydra_sweeper.ChunkTask(plan.settings.rounds, loop.run)
            hydra_sweeper.multirun(request.composer, arguments, folder.path, task)

        here = _Here(plan, folder, folder.writer, finder, devices, listener, drive or through_hydra)
        with folder.locked(), _hang_up_interrupts():
            return run_sweep(plan, folder, listener, here)


def resume(
    folder: SweepFolder,
    overrides: Overrides,
    listener: ProgressListener,
    config_dir: Path | None = None,
) -> SweepOutcome:
    sweep = folder.describe()
    resumption.require_resumable(overrides)
    with folder.locked(), DeviceFinder(listener.notice, str(folder.path.absolute())) as finder:
        plan = read_stored(sweep.plan).restored(folder.path, listener.notice)
        launcher = resumption.changed_launcher(plan.settings.launcher, overrides, config_dir)
        settings = resumption.changed(plan.settings, overrides)
        settings = resumption.with_moved_store(settings, overrides, folder, listener.notice)
        plan = replace(plan, settings=settings)
        require_build_options(sweep.provenance)
        require_no_tasks(folder)
        if launcher:
            _require_backend(launcher)
            return run_sweep(plan, folder, listener, ClusterRun(plan, launcher, folder, listener))
        if sweep.devices:
            devices = resumption.same_devices(sweep, finder)
        else:  # It began with a launcher, and this machine is one more node.
            devices = {selector: finder.find(selector)[0] for selector in plan.devices}
            require_kinds(plan, sweep, devices)

        def writer() -> JournalWriter:
            if sweep.devices:
                return folder.writer()
            return open_shard(folder, f"{next_number(folder)}-0", plan, sweep, devices)

        def every_round(loop: Scheduler) -> None:
            for round_ in range(plan.settings.rounds):
                loop.run(round_)

        here = _Here(plan, folder, writer, finder, devices, listener, every_round)
        with _hang_up_interrupts():
            return run_sweep(plan, folder, listener, here)


def sync(folder: SweepFolder, overrides: Overrides, notify: Callable[[str], None]) -> Logged:
    resumption.require_keys("sync", overrides, resumption.TRACKING_KEYS)
    stored = read_stored(folder.describe().plan)
    settings = stored.settings
    # A sweep that ran without MLflow takes its store from the environment, and so its experiment.
    if not settings.tracking_uri and settings.tracking_experiment == stored.name:
        settings = replace(settings, tracking_experiment=default_experiment(stored.name))
    settings = resumption.changed(settings, overrides)
    settings = resumption.with_moved_store(settings, overrides, folder, notify)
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


def _start_spread(
    request: Request, launcher: Launcher, command: str, listener: ProgressListener
) -> SweepOutcome:
    _require_backend(launcher)
    out = request.config["out"]
    surveyor = Surveyor(launcher, Path(out).expanduser().parent if out else RESULTS, listener)
    plan = replace(_anchored(request.plan(surveyor.find)), device_kinds=surveyor.kinds)
    folder = create_folder(plan, request.config, command, {})
    with folder.locked():
        return run_sweep(plan, folder, listener, ClusterRun(plan, launcher, folder, listener))


def _require_backend(launcher: Launcher) -> None:
    if launcher.backend is LauncherKind.SLURM:
        require_slurm()


def _anchored(plan: Plan) -> Plan:
    uri = plan.settings.tracking_uri
    return replace(plan, settings=replace(plan.settings, tracking_uri=uri and uris.absolute(uri)))


@contextmanager
def _hang_up_interrupts() -> Iterator[None]:
    """A terminal that closes ends a sweep as Ctrl-C does. Under `nohup`, the sweep goes on."""

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # The shell and the kernel each send one.
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
        signal.signal(signal.SIGHUP, interrupt)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGHUP) is interrupt:
            signal.signal(signal.SIGHUP, signal.SIG_DFL)


@dataclass
class _Here:
    """Measure on this machine's devices."""

    plan: Plan
    folder: SweepFolder
    writer: Callable[[], JournalWriter]
    finder: DeviceFinder
    devices: dict[str, Device]
    listener: ProgressListener
    drive: Callable[[Scheduler], None]
    refused: bool = False
    lost_tasks: int = 0

    def __call__(self, mirror: MirrorClient | None) -> None:
        plan, folder, devices = self.plan, self.folder, self.devices
        self.finder.reserve(devices.values(), str(folder.path.absolute()))
        with closing(self.writer()) as journal:
            backlog = PendingPoints(plan, folder.reader())
            loop = Scheduler(backlog, journal, self.finder, devices, mirror, self.listener)
            distinct = list(dict.fromkeys(devices.values()))
            self.listener.started(plan, distinct, folder, backlog.total - backlog.left)
            self.drive(loop)
        self.refused = loop.refused
