"""Describe what a device was doing while a point's samples were taken."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class DeviceState:
    """The state of a device during one point's samples. A field is None where it is not known.

    A `Result` stores this record, so the field names are part of the journal's format.
    """

    clock_mhz: float | None = None
    power_w: float | None = None
    temperature_c: float | None = None
    # Set if other programs used the device during the samples. It is a sentence with the evidence.
    other_load: str | None = None
    # Set if the device lowered its clock. It names the reasons, such as "its power limit".
    throttled_by: str | None = None
    max_clock_mhz: float | None = None
