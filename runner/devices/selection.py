"""Choose devices. One counts as working only once it has built and run a kernel."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Self

from runner import locations
from runner.devices.locks import DeviceLocks, Hardware
from runner.errors import UserError, unknown
from runner.process.child import ChildProcess, ProcessDied, RemoteError
from runner.results.device import Device

WORKER = "runner.measure.worker:Worker"
INSTALL = (
    "For a GPU, install its vendor's driver with OpenCL. For the CPU, run `pip install "
    "intel-opencl-rt intel-cmplr-lib-rt` in this virtual environment (proprietary; Linux on "
    f"x86-64), or install PoCL (`apt install pocl-opencl-icd`). See {locations.DOCS}/drivers.md."
)


class _InUse(Exception):
    pass


class DeviceFinder:
    """Locks a device before it opens it, and keeps the lock.

    It also keeps the last worker that it opened on each piece of hardware, so that the sweep need
    not start another.
    """

    def __init__(self, notify: Callable[[str], None], holder: str, wait: bool = True) -> None:
        """Unless it may `wait`, it takes a device that is in use to work, and leaves it alone."""
        self._notify = notify
        self._wait = wait
        self._reservation = DeviceLocks(holder, self._on_busy)
        self._faults: dict[str, str | None] = {}
        self._found: dict[str, list[Device]] = {}
        self._lister: ChildProcess | None = None  # has opened no device yet
        self._spares: dict[
            str, tuple[ChildProcess, str]
        ] = {}  # by hardware, each with its device's id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._lister:
            self._lister.close()
        self._let_go({})

    @cached_property
    def listed(self) -> list[Device]:
        self._lister = worker = ChildProcess(WORKER)
        try:
            return list(worker.call("devices"))
        except (ProcessDied, RemoteError) as error:
            raise UserError(f"Listing the OpenCL devices failed: {error}\n{INSTALL}") from None

    def find(self, selector: str) -> list[Device]:
        """Every working device for `all`; otherwise the best working one that matches."""
        if selector not in self._found:
            if selector == "cpu" and self._wait:  # Even listing loads the drivers, on those cores.
                self._reservation.add({"cpu": "the CPU"})
            candidates = self.matching(selector)
            found: list[Device] = []
            for device in candidates:
                if (selector == "all" or not found) and not self.fault(device):
                    found.append(device)
            faults = [
                f"{d.label} does not work: {f}" for d in candidates if (f := self._faults.get(d.id))
            ]
            if not found:
                problem = f"No working OpenCL device for device={selector}."
                raise UserError("\n".join([problem, *faults, INSTALL]))
            for fault in faults:
                self._notify(fault)
            self._found[selector] = found
        return self._found[selector]

    def reserve(self, devices: Iterable[Device], holder: str) -> None:
        """Wait until these devices are ours, and let go of those that were only tried."""
        wanted = _hardware(devices)
        self._let_go(wanted)
        self._reservation.add(wanted)
        self._reservation.rename(holder)

    def fault(self, device: Device) -> str | None:
        if device.id not in self._faults:
            try:
                self._spares[device.hardware] = self.worker(device), device.id
                self._faults[device.id] = None
            except _InUse:
                self._faults[device.id] = None
            except UserError as error:
                self._faults[device.id] = str(error)
        return self._faults[device.id]

    def worker(self, device: Device) -> ChildProcess:
        """A worker that has opened `device` and measured nothing. The caller closes it."""
        self._reservation.add(_hardware([device]))
        if spare := self._spares.pop(device.hardware, None):
            if spare[1] == device.id:
                return spare[0]
            spare[0].close()
        worker, self._lister = self._lister or ChildProcess(WORKER), None
        try:
            worker.call("open", device.id)
        except BaseException as error:
            worker.close()
            if isinstance(error, ProcessDied | RemoteError):
                raise UserError(f"Opening {device.label} failed: {error}") from None
            raise
        return worker

    def _on_busy(self, name: str, holder: str) -> None:
        if not self._wait:
            raise _InUse
        self._notify(f"Waiting for {name}, which is in use by {holder}.")

    def _let_go(self, keeping: Hardware) -> None:
        for hardware in self._spares.keys() - keeping.keys():
            self._spares.pop(hardware)[0].close()
        self._reservation.keep(keeping)

    def matching(self, selector: str) -> list[Device]:
        """The best first, whether they work or not."""
        order = {"gpu": 0, "cpu": 1}
        devices = sorted(self.listed, key=lambda d: (order.get(d.kind, 2), not d.bundled))
        if selector in ("auto", "all") or not devices:
            return devices
        if selector in order:
            return [device for device in devices if device.kind == selector]
        if re.fullmatch(r"\d+:\d+|\d", selector):
            matches = [device for device in devices if device.id == selector]
        else:
            matches = [d for d in devices if d.suits(selector)]
        if not matches:
            names = (text for device in devices for text in (device.id, device.name))
            raise UserError(
                unknown("device", selector, dict.fromkeys(["auto", "gpu", "cpu", "all", *names]))
            )
        return matches


def _hardware(devices: Iterable[Device]) -> Hardware:
    return {device.hardware: device.name for device in devices}
