"""Choose the devices that a selector means, lock them, and start workers on them.

A selector is the value of `device=`, such as `gpu`, `0:1` or part of a name. A device counts as
working only after it has built and run a kernel. OpenCL lists the devices. CUDA's own list is asked
for only when it could change the choice, because starting that driver takes time.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from runner import locations, locks
from runner.errors import UserError, unknown
from runner.process.child import ChildFailed, ChildProcess
from runner.process.watchdog import Watchdog
from runner.results.device import CUDA_PREFIX, Device

if TYPE_CHECKING:
    from runner.measure.worker import Worker
    from runner.plan.plan import Plan

INSTALL = (
    "For a GPU, install its vendor's driver with OpenCL. For the CPU, run `pip install "
    "intel-opencl-rt intel-cmplr-lib-rt` in this virtual environment (proprietary; Linux on "
    f"x86-64), or install PoCL (`apt install pocl-opencl-icd`). See {locations.DOCS}/drivers.md."
)

_KIND_ORDER = {"gpu": 0, "cpu": 1}

WorkerProcess = ChildProcess["Worker"]
Hardware = dict[str, str]  # Maps each `Device.hardware` to the name that messages use for it.


def create_worker(watchdog: Watchdog) -> "Worker":
    """Runs in the worker process. The import is local because the parent must load no driver."""
    from runner.measure.worker import Worker

    return Worker(watchdog)


class DeviceLocks:
    """The lock files that keep other sweeps on this machine, of any user, off our devices.

    A `DeviceFinder` owns one of these.
    """

    def __init__(self, holder: str, on_busy: Callable[[str, str], None]) -> None:
        """Before each wait, `on_busy` gets the device's name and its current holder.

        It may raise an exception, to give up instead of waiting.
        """
        self._on_busy = on_busy
        self._held: dict[str, tuple[str, ExitStack, locks.SetHolder]] = {}
        self.set_holder(holder)

    def acquire(self, wanted: Hardware) -> None:
        """Lock this hardware, in addition to what is already locked.

        Every process takes its locks in sorted order, so that two sweeps cannot deadlock. To keep
        that order, a held lock that sorts after a new one is released and taken again.
        """
        if not (new := wanted.keys() - self._held.keys()):
            return
        names = {hardware: name for hardware, (name, *_) in self._held.items()} | wanted
        self.release_except(hardware for hardware in self._held if hardware < min(new))
        folder = Path(os.environ.get("OPENCL_RUNNER_LOCKS", "/tmp"))
        if not folder.is_dir():
            raise UserError(f"OPENCL_RUNNER_LOCKS names {folder}, which is no folder. Create it.")
        for hardware in sorted(names.keys() - self._held.keys()):
            path = folder / f"opencl-runner-{re.sub(r'[^A-Za-z0-9]+', '-', hardware)}.lock"
            lock = locks.hold(path, self._holder, partial(self._on_busy, names[hardware]))
            stack = ExitStack()
            self._held[hardware] = names[hardware], stack, stack.enter_context(lock)

    def release_except(self, kept: Iterable[str]) -> None:
        for hardware in self._held.keys() - set(kept):
            self._held.pop(hardware)[1].close()

    def set_holder(self, holder: str) -> None:
        """Change the name that other processes show while they wait for these locks."""
        self._holder = f"process {os.getpid()} ({holder})"
        for *_, set_holder in self._held.values():
            set_holder(self._holder)


class _InUse(Exception):
    """Another process has locked the device, and the `DeviceFinder` was told not to wait."""


def is_cpu_locked() -> bool:
    """Whether another sweep on this machine has the CPU, and so may be taking samples on it."""

    def give_up(name: str, holder: str) -> None:
        raise _InUse

    trial = DeviceLocks("a sweep that is starting", give_up)
    try:
        trial.acquire({"cpu": "the CPU"})
    except (_InUse, OSError, UserError):  # The sweep reports an error when it takes its lock.
        return True
    trial.release_except(())
    return False


# This holds the worker of `early_worker`, with the environment in which it started.
_early: list[tuple[WorkerProcess, dict[str, str]]] = []


@contextmanager
def early_worker() -> Iterator[None]:
    """Start a worker now, so that it does its imports while this process does its own.

    The first `DeviceFinder` in the `with` block takes it. No worker is started if that would
    disturb another sweep's samples on the CPU.
    """
    if not is_cpu_locked():
        _early.append((ChildProcess(create_worker), dict(os.environ)))
    try:
        yield
    finally:
        discard_early_worker()


def discard_early_worker() -> None:
    while _early:
        _early.pop()[0].close()


def _first_worker() -> WorkerProcess:
    """Return the early worker. Start another if there is none, or `hydra.job.env_set` was used."""
    while _early:
        worker, environment = _early.pop()
        if environment == dict(os.environ):
            return worker
        worker.close()
    return ChildProcess(create_worker)


def _select(selector: str, devices: list[Device]) -> list[Device]:
    if selector in ("auto", "all"):
        return list(devices)
    if re.fullmatch(rf"(\d+:|{CUDA_PREFIX})\d+|\d", selector):
        return [device for device in devices if device.id == selector]
    return [device for device in devices if device.matches(selector)]


class DeviceFinder:
    """Finds working devices, and holds their locks until its `with` block ends.

    Testing a device needs a worker process. The finder keeps the last such worker for each piece
    of hardware and gives it to the sweep, which saves starting another.
    """

    def __init__(self, notify: Callable[[str], None], holder: str, wait: bool = True) -> None:
        """`holder` describes this process to others that wait for its devices.

        If `wait` is false, a device that another process has locked is assumed to work.
        """
        self._notify = notify
        self._wait = wait
        self._locks = DeviceLocks(holder, self._on_busy)
        self._faults: dict[str, str | None] = {}
        self._notified: set[str] = set()
        self._found: dict[str, list[Device]] = {}
        self._backends: set[str] = set()  # The plan needs these. The set is empty until `serve`.
        self.cuda_problem: str | None = None  # This says why `cuda_listed` is empty.
        self._lister: WorkerProcess | None = None  # This worker has not opened a device yet.
        # Maps hardware to an unused worker, and to the id of the device that the worker opened.
        self._spares: dict[str, tuple[WorkerProcess, str]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._lister:
            self._lister.close()
        self._release_except({})

    @cached_property
    def listed(self) -> list[Device]:
        """Every device that the OpenCL drivers report, whether it works or not."""
        self._lister = self._lister or _first_worker()
        try:
            return self._lister.remote.devices()
        except ChildFailed as error:
            raise UserError(f"Listing the OpenCL devices failed: {error}\n{INSTALL}") from None

    @cached_property
    def cuda_listed(self) -> list[Device]:
        """Every card that CUDA reports. One that OpenCL lists too has the same `hardware`."""
        self._lister = self._lister or _first_worker()
        try:
            return self._lister.remote.devices("cuda")
        except UserError as error:
            self.cuda_problem = str(error)
        except ChildFailed as error:
            self._lister.close()
            self._lister, self.cuda_problem = None, f"Listing the CUDA devices failed: {error}"
        return []

    def plan(self, make_plan: Callable[[Callable[[str], list[Device]]], "Plan"]) -> "Plan":
        """Make a plan, and `serve` it. `make_plan` gets the function that finds devices.

        The plan can depend on a device, and the choice of that device on the plan's back ends. If
        they change the choice, the plan is made again.
        """
        plan = make_plan(self.find)
        earlier = dict(self._found)
        self.serve(plan)
        if any(self.find(selector) != found for selector, found in earlier.items()):
            return make_plan(self.find)
        return plan

    def serve(self, plan: "Plan") -> None:
        """From now on, choose devices for the back ends that this plan's variants need."""
        self._backends = plan.backends
        self._found = {
            selector: found
            for selector, found in self._found.items()
            if "cuda" not in self._backends
            and (found[0].backend == "opencl" or selector.startswith(CUDA_PREFIX))
        }

    def find(self, selector: str) -> list[Device]:
        """Return the best working device that matches, or every working device for `all`."""
        if selector in self._found:
            return self._found[selector]
        if selector == "cpu" and self._wait:
            # Even listing the devices loads the drivers, which would disturb a sweep on the CPU.
            self._locks.acquire({"cpu": "the CPU"})
        candidates = self.matching(selector)
        found = self._working(selector, candidates)
        if not found and selector != "cpu" and self._backends != {"opencl"}:
            # A card's OpenCL driver can be missing or broken while CUDA works.
            candidates += [d for d in _select(selector, self.cuda_listed) if d not in candidates]
            found = self._working(selector, candidates)
        broken = [device for device in candidates if self._faults.get(device.id)]
        faults = [f"{device.label} does not work: {self._faults[device.id]}" for device in broken]
        if not found and self._backends == {"cuda"} and selector != "cpu":
            problem = f"No working CUDA device for device={selector}. {self.cuda_problem or ''}"
            raise UserError("\n".join([problem.strip(), *faults]))
        if not found:
            problem = f"No working OpenCL device for device={selector}."
            raise UserError("\n".join([problem, *faults, INSTALL]))
        for fault in faults:
            if fault not in self._notified:
                self._notified.add(fault)
                self._notify(fault)
        self._found[selector] = found
        return found

    def matching(self, selector: str) -> list[Device]:
        """Return the devices that match the selector, best first, whether they work or not."""
        devices = sorted(self.listed, key=lambda d: (_KIND_ORDER.get(d.kind, 2), not d.bundled))
        if selector.startswith(CUDA_PREFIX) and not self.cuda_listed:
            raise UserError(f"There is no device {selector}. {self.cuda_problem or ''}".strip())
        if self._backends == {"cuda"} and selector != "cpu":
            # OpenCL's entry comes first, so that a card has one id and one model in every sweep.
            cards = {card.hardware for card in self.cuda_listed}
            devices = [*devices, *self.cuda_listed]
            devices.sort(key=lambda device: device.hardware not in cards)
        elif selector.startswith(CUDA_PREFIX) or (selector == "all" and "cuda" in self._backends):
            devices += self.cuda_listed
        matches = _select(selector, devices)
        if matches or not devices or selector in _KIND_ORDER:
            return matches
        if self._backends != {"opencl"} and (matches := _select(selector, self.cuda_listed)):
            return matches
        names = (text for device in devices for text in (device.id, device.name))
        choices = dict.fromkeys(["auto", "gpu", "cpu", "all", *names])
        raise UserError(unknown("device", selector, choices))

    def card(self, selector: str) -> Device:
        """Return CUDA's entry for the card that the selector means, without opening it."""
        named = {device.hardware for device in _select(selector, self.listed + self.cuda_listed)}
        for card in self.cuda_listed:
            if card.hardware in named:
                return card
        raise UserError(f"No CUDA device for device={selector}. {self.cuda_problem or ''}".strip())

    def through_cuda(self, device: Device) -> Device:
        """Return the device with the limits that a CUDA variant has on it.

        For example, NVIDIA's OpenCL offers 48 KiB of an H100's 227 KiB of shared memory.
        """
        cards = self.cuda_listed if device.compute_capability else []
        card = next((one for one in cards if one.hardware == device.hardware), None)
        return device.with_limits_of(card) if card else device

    def _working(self, selector: str, candidates: list[Device]) -> list[Device]:
        """Return the first candidate that works. For `all`, return each, but a card only once."""
        found: list[Device] = []
        for device in candidates:
            is_twin = device.backend == "cuda" and any(d.hardware == device.hardware for d in found)
            if (selector == "all" or not found) and not is_twin and not self.fault(device):
                found.append(device)
        return found

    def reserve(self, devices: Iterable[Device], holder: str) -> None:
        """Wait until these devices are locked, and release any others that were only tested."""
        wanted = {device.hardware: device.name for device in devices}
        self._release_except(wanted)
        self._locks.acquire(wanted)
        self._locks.set_holder(holder)

    def fault(self, device: Device) -> str | None:
        """Test the device once. Return why it does not work, or None if it works."""
        if device.id not in self._faults:
            try:
                self._spares[device.hardware] = self.worker(device), device.id
                self._faults[device.id] = None
            except _InUse:
                self._faults[device.id] = None
            except UserError as error:
                self._faults[device.id] = str(error)
        return self._faults[device.id]

    def worker(self, device: Device) -> WorkerProcess:
        """Return a worker that has opened `device` and measured nothing. The caller closes it."""
        self._locks.acquire({device.hardware: device.name})
        if device.hardware in self._spares:
            spare, opened_id = self._spares.pop(device.hardware)
            if opened_id == device.id:
                return spare
            spare.close()
        worker, self._lister = self._lister or ChildProcess(create_worker), None
        try:
            worker.remote.open(device.id)
        except BaseException as error:
            worker.close()
            if isinstance(error, ChildFailed):
                raise UserError(f"Opening {device.label} failed: {error}") from None
            raise
        return worker

    def _on_busy(self, name: str, holder: str) -> None:
        if not self._wait:
            raise _InUse
        self._notify(f"Waiting for {name}, which is in use by {holder}.")

    def _release_except(self, kept: Hardware) -> None:
        for hardware in self._spares.keys() - kept.keys():
            self._spares.pop(hardware)[0].close()
        self._locks.release_except(kept)
