"""Describe what a built kernel takes from the device: its registers and its memories."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Resources:
    """The resources of a point's kernel. A field is None where the driver does not report it.

    A `Result` stores this record, so the field names are part of the journal's format.
    """

    registers: int | None = None
    spill_bytes: int | None = None
    private_bytes: int | None = None
    local_bytes: int | None = None
    occupancy: float | None = None
