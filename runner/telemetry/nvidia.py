"""Read an NVIDIA card's sensors, and its list of processes, through NVML."""

import os
import time
from pathlib import PurePath
from typing import Any

from runner.results.device import Device
from runner.telemetry.sensors import Reading, Sensors

# The bits of nvmlDeviceGetCurrentClocksThrottleReasons that mean a limit was reached. The other
# bits only say that the card is idle, or that someone has chosen its clock.
THROTTLE_REASONS = {
    0x04: "its power limit",
    0x08: "a hardware slowdown",
    0x20: "its temperature limit",
    0x40: "its temperature limit",
    0x80: "its power supply",
}
# A card can report a limit without having lowered its clock. That slows nothing, so it is ignored.
THROTTLED_BELOW = 0.99
# The field NVML_FI_DEV_POWER_INSTANT. nvmlDeviceGetPowerUsage gives the mean of the last second.
INSTANT_POWER = 186
# Another process is load if it kept the card busy for this percentage of the time. A desktop that
# only shows its windows stays below it.
BUSY_PERCENT = 5
# NVML samples each process's use five times a second, so short samples are judged together with the
# time just before them.
SHORTEST_PERIOD_S = 0.5
ASK_EVERY_S = 0.2
MAX_NAMES = 3


def nvidia_sensors(device: Device) -> "NvidiaSensors | None":
    """Return the sensors of an NVIDIA card, which is found by its PCI address."""
    if not (device.compute_capability and device.hardware.startswith("pci ")):
        return None
    try:
        import pynvml  # Only a worker on an NVIDIA card pays for this import.

        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByPciBusId(device.hardware.removeprefix("pci "))
    except Exception:  # The driver may come without NVML, as in some containers.
        return None
    return NvidiaSensors(pynvml, handle)


class NvidiaSensors(Sensors):
    """The sensors of one NVIDIA card. `nvml` is the module pynvml. Only its queries are used."""

    def __init__(self, nvml: Any, handle: object) -> None:
        self._nvml = nvml
        self._handle = handle
        self._max_clock_mhz = self._ask("MaxClockInfo", nvml.NVML_CLOCK_SM)
        self._earlier_pids = self._pids()
        self._own_pids: set[int] = set()
        self._verdict: str | None = None
        self._asked_at = -ASK_EVERY_S

    def note_opened(self) -> None:
        """Find this process in NVML's list.

        In a container, NVML can give the host's process ids. Ours is then the one that appeared
        when the device was opened.
        """
        appeared = self._pids() - self._earlier_pids
        self._own_pids = appeared if appeared and os.getpid() not in appeared else {os.getpid()}

    def read(self) -> Reading:
        nvml = self._nvml
        clock_mhz = self._ask("ClockInfo", nvml.NVML_CLOCK_SM)
        reasons = 0
        if clock_mhz and clock_mhz < THROTTLED_BELOW * (self._max_clock_mhz or 0):
            reasons = self._ask("CurrentClocksThrottleReasons") or 0
        return Reading(
            clock_mhz=clock_mhz,
            max_clock_mhz=self._max_clock_mhz,
            power_w=self._power_w(),
            temperature_c=self._ask("Temperature", nvml.NVML_TEMPERATURE_GPU),
            throttled_by=tuple(text for bit, text in THROTTLE_REASONS.items() if reasons & bit),
        )

    def other_load(self, since: float) -> str | None:
        if (now := time.monotonic()) - self._asked_at >= ASK_EVERY_S:
            self._asked_at = now
            self._verdict = self._describe_busy(max(now - since, SHORTEST_PERIOD_S))
        return self._verdict

    def energy_j(self) -> float | None:
        millijoules = self._ask("TotalEnergyConsumption")
        return None if millijoules is None else millijoules / 1e3

    def _describe_busy(self, period_s: float) -> str | None:
        """Name the other processes that used the card in the last `period_s`."""
        others = self._pids() - self._own_pids - self.builder_pids
        if not others:
            return None
        since_us = int((time.time() - period_s) * 1e6)
        samples = self._ask("ProcessUtilization", since_us) or ()
        percent = {s.pid: s.smUtil for s in samples if s.pid in others and s.smUtil >= BUSY_PERCENT}
        if not percent:
            return None
        busiest = sorted(percent, key=percent.__getitem__, reverse=True)[:MAX_NAMES]
        uses = (f"{self._name(pid)} for {percent[pid]}% of the time" for pid in busiest)
        return f"Other programs used the GPU: {', '.join(uses)}."

    def _pids(self) -> set[int]:
        """Return the ids of the processes that have the card open, for computing or graphics."""
        computing = self._ask("ComputeRunningProcesses") or []
        drawing = self._ask("GraphicsRunningProcesses") or []
        return {process.pid for process in computing + drawing}

    def _name(self, pid: int) -> str:
        try:
            program = self._nvml.nvmlSystemGetProcessName(pid)
        except Exception:
            return f"process {pid}"
        # The text can be a whole command line, whose arguments must not reach a shared report.
        return f"{PurePath(program.partition(' ')[0]).name} (process {pid})"

    def _power_w(self) -> float | None:
        (field,) = self._ask("FieldValues", [INSTANT_POWER]) or (None,)
        if field and field.nvmlReturn == self._nvml.NVML_SUCCESS:
            return float(field.value.uiVal / 1e3)
        # Drivers before 530 lack that field.
        milliwatts = self._ask("PowerUsage")
        return None if milliwatts is None else milliwatts / 1e3

    def _ask(self, query: str, *arguments: object) -> Any:
        """Call pynvml's function nvmlDeviceGet`query`. Return None if there is no answer.

        Not every failure is an NVMLError. A driver that is too old to list its processes raises
        NVMLLibraryMismatchError, and NVIDIA removes deprecated functions from pynvml.
        """
        try:
            return getattr(self._nvml, f"nvmlDeviceGet{query}")(self._handle, *arguments)
        except Exception:
            return None
