"""The interface to one device's sensors. Each vendor's module implements it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    """What a device's sensors showed at one moment. A field is None if there is no such sensor."""

    clock_mhz: float | None = None
    max_clock_mhz: float | None = None
    power_w: float | None = None
    temperature_c: float | None = None
    # The reasons why the device has lowered its clock, such as "its power limit".
    throttled_by: tuple[str, ...] = ()


class Sensors:
    """The sensors of one device. A `DeviceMonitor` owns them.

    This base class is a device with no sensors. A subclass overrides what its vendor offers. No
    method may raise an error, because a point must never fail for lack of telemetry.
    """

    # These are the ids of this sweep's own builder processes. `other_load` ignores them.
    builder_pids: frozenset[int] = frozenset()

    def note_opened(self) -> None:
        """Called once this process has opened the device. The object is created before that."""

    def mark(self) -> None:
        """Called often while the worker is busy, for sensors that must keep a history."""

    def read(self) -> Reading | None:
        return None

    def other_load(self, since: float) -> str | None:
        """Describe other programs' use of the device since this time on time.monotonic().

        Return None if there was none. A sensor that is too coarse for so short a time looks further
        back.
        """
        return None

    def energy_j(self) -> float | None:
        """Read the device's total energy. The counter may move in steps, and be slow to read."""
        return None
