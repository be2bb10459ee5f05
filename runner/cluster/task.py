"""Join a sweep from a host that it may not have begun on, with a shard of one's own.

What a launcher's job runs: one order, from its locks to its receipt.
"""

import platform
import signal
import traceback
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace

from runner import locks
from runner.cluster.job_folder import Launch, Measure, Receipt, Survey
from runner.devices.concurrency import may_have_company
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


def open_shard(
    folder: SweepFolder, task: str, plan: Plan, sweep: SweepInfo, devices: dict[str, Device]
) -> ShardWriter:
    devices = {selector: device.allotted() for selector, device in devices.items()}
    ids: dict[str, str] = {}
    for selector, device in devices.items():
        ids.setdefault(device.id, _id_in_sweep(plan, sweep, selector, device))
    renamed = {selector: replace(one, id=ids[one.id]) for selector, one in devices.items()}
    return ShardWriter(folder.path, task, Origin(renamed, describe_software()), ids)


def require_kinds(plan: Plan, sweep: SweepInfo, devices: dict[str, Device]) -> None:
    """Variants and `only_on` grids were chosen for a kind of device."""
    kinds = plan.device_kinds | {name: device.kind for name, device in sweep.devices.items()}
    for selector, device in devices.items():
        if (kind := kinds.get(selector, device.kind)) != device.kind:
            raise UserError(
                f"The points of device={selector} were planned for a {kind}, and here it is "
                f"{device.label}, a {device.kind}. Ask for nodes that have a {kind}, such as with "
                "hydra.launcher.gres or hydra.launcher.constraint."
            )


def _id_in_sweep(plan: Plan, sweep: SweepInfo, selector: str, device: Device) -> str:
    """Equal on all nodes for like devices, and never for unlike ones, with no need to confer.

    Two selectors keep two curves, as two like cards do on one machine.
    """
    first = sweep.devices.get(selector)
    if first and first.model == device.model:
        return first.id
    position = f".{plan.devices.index(selector)}" if len(plan.devices) > 1 else ""
    return f"{device.kind}-{device.model}{position}"


OUT_OF_TIME = (
    "Its time ran out. Raise hydra.launcher.timeout_min or `tasks`, "
    "or let it queue again with hydra.launcher.max_num_timeout."
)


def run_task(launch: Launch, number: int) -> None:
    # submitit ignores SIGTERM, which leaves a cancelled task running. Ours has nothing to save.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with launch.hold(number, lambda _: None):
        if (order := launch.order(number)) is None:
            return
        try:
            receipt = _Task(launch, number).carry_out(order)
        except (UserError, OSError) as error:
            receipt = Receipt(str(error), refused=True)
        except Exception as error:
            traceback.print_exc()
            timed_out = type(error).__name__ == "UncompletedJobError"  # from submitit's handler
            receipt = Receipt(OUT_OF_TIME if timed_out else f"{type(error).__name__}: {error}")
        launch.sign_off(number, replace(receipt, host=platform.node()))


class _Task(ProgressListener):
    def __init__(self, launch: Launch, number: int) -> None:
        self._launch = launch
        self._number = number
        self._holder = f"a task of {launch.sweep.path}"

    def notice(self, text: str) -> None:
        if self._holder not in text:  # Waiting for a task of the same sweep is no news.
            self._launch.post(self._number, f"On {platform.node()}: {text}")

    def carry_out(self, order: Measure | Survey) -> Receipt:
        if isinstance(order, Measure):
            return self._measure(order)
        with DeviceFinder(self.notice, "a survey of devices") as finder:
            return Receipt(devices=tuple(finder.find(order.selector)))

    def _measure(self, order: Measure) -> Receipt:
        folder, selector = self._launch.sweep, order.selector
        with ExitStack() as stack:
            host = stack.enter_context(ExitStack())
            finder = stack.enter_context(DeviceFinder(self.notice, self._holder))
            host.enter_context(self._host(shared=True))
            sweep = folder.describe()
            require_build_options(sweep.provenance)
            # The submitter has given any notice about the kernels once, for all its tasks.
            plan = read_stored(sweep.plan).restored(folder.path, lambda _: None)
            settings = replace(plan.settings, timeout_s=order.timeout_s, budget_s=order.budget_s)
            plan = replace(plan, settings=settings)
            backlog = PendingPoints(plan, folder.reader(), (selector, order.positions))
            if not backlog.left:
                return Receipt()
            device = self._claim(plan, selector, finder, host)
            devices = {selector: device}
            require_kinds(plan, sweep, devices)
            name = f"{self._launch.path.name}-{self._number}"
            journal = stack.enter_context(closing(open_shard(folder, name, plan, sweep, devices)))
            loop = Scheduler(backlog, journal, finder, devices, None, self)
            for round_ in range(settings.rounds):
                loop.run(round_)
        return Receipt(refused=loop.refused)

    def _claim(self, plan: Plan, selector: str, finder: DeviceFinder, host: ExitStack) -> Device:
        """Lock the device, and the host too unless the device may have company.

        Nobody waits for the host while holding a device, so no two tasks can deadlock.
        """
        if selector != "cpu" and (likely := finder.matching(selector)):
            # As in one process, only the GPUs of one runtime are known to be distinct cards.
            runtime = next((d.platform for d in finder.listed if d.kind == "gpu"), None)

            def sociable(device: Device) -> bool:
                return may_have_company(plan, selector, device) and device.platform == runtime

            if sociable(likely[0]) and sociable(device := finder.find(selector)[0]):
                finder.reserve([device], self._holder)
                return device
        finder.reserve([], self._holder)
        host.close()
        host.enter_context(self._host(shared=False))
        device = finder.find(selector)[0]
        finder.reserve([device], self._holder)
        return device

    def _host(self, shared: bool) -> AbstractContextManager[object]:
        """Among this launch's tasks on this node. Whoever holds it alone has a quiet host."""
        path = self._launch.path / f"host-{platform.node()}.lock"
        return locks.hold(path, self._holder, lambda _: None, shared)
