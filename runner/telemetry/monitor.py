"""Choose a device's sensors, and sum up their readings during one point's samples."""

import os
import statistics
import time
from collections.abc import Iterable

from runner.results.device import Device
from runner.results.device_state import DeviceState
from runner.telemetry.cpu import cpu_sensors
from runner.telemetry.nvidia import nvidia_sensors
from runner.telemetry.sensors import Reading, Sensors

SWITCH_VARIABLE = "OPENCL_RUNNER_TELEMETRY"  # With the value "off", no sensor is read.
# An H100 updates its power reading only this often. So the sensors are not read more often, and a
# point that is shorter may get the reading of the point just before it.
READ_EVERY_S = 0.1
# Each function returns the sensors of a device that it knows, and None for any other device.
_VENDORS = (cpu_sensors, nvidia_sensors)


def find_sensors(device: Device) -> Sensors:
    """Return the device's sensors. Call this before the process opens the device."""
    if os.environ.get(SWITCH_VARIABLE, "").lower() in ("off", "0", "false", "no"):
        return Sensors()
    return next(filter(None, (vendor(device) for vendor in _VENDORS)), Sensors())


class DeviceMonitor:
    """Records the state of one device over a period, such as a point's samples.

    The `DeviceSession` owns it. Call `begin`, then `poll` as often as is convenient, and then
    `end`. It has no thread, so it never runs inside a timed span unless it is called there.
    """

    def __init__(self, sensors: Sensors) -> None:
        self.sensors = sensors
        self._began = time.monotonic()
        self._read_at = -READ_EVERY_S
        self._latest: Reading | None = None
        self._readings: list[Reading] = []

    def begin(self) -> None:
        self.sensors.mark()
        self._began = time.monotonic()
        self._readings = []

    def poll(self) -> None:
        """Read the sensors, unless they were read a moment ago."""
        if (now := time.monotonic()) - self._read_at >= READ_EVERY_S:
            self._read_at, self._latest = now, self.sensors.read()
            if self._latest:
                self._readings.append(self._latest)

    def end(self) -> DeviceState | None:
        """Return the state since `begin`, or None if the sensors have nothing to say."""
        if not self._readings:
            self.poll()
        readings = self._readings or ([self._latest] if self._latest else [])
        other_load = self.sensors.other_load(self._began)
        if not (readings or other_load):
            return None
        # A time is the median of the samples, so a limit counts if it held for half of them.
        throttled = [reading for reading in readings if reading.throttled_by]
        reasons = dict.fromkeys(reason for one in throttled for reason in one.throttled_by)
        is_throttled = bool(throttled) and 2 * len(throttled) >= len(readings)
        return DeviceState(
            clock_mhz=_median(reading.clock_mhz for reading in readings),
            power_w=_median(reading.power_w for reading in readings),
            temperature_c=_median(reading.temperature_c for reading in readings),
            other_load=other_load,
            throttled_by=" and ".join(reasons) if is_throttled else None,
            max_clock_mhz=readings[0].max_clock_mhz if readings else None,
        )


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None
