"""Describe what a built kernel takes from the device: its registers and its memories."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Resources:
    """The resources of a point's kernel. A field is None where the driver does not report it.

    For a pipeline, the figures are those of its slowest stage. A `Result` stores this record, so
    the field names are part of the journal's format.
    """

    # These three are for one work-item. An Intel GPU counts them for one hardware thread.
    registers: int | None = None
    spill_bytes: int | None = None  # The bytes of the stores that save registers to memory.
    private_bytes: int | None = None  # Memory for spills, and for arrays that are not in registers.
    local_bytes: int | None = None  # This is for one work-group, with its `local` arguments.
    # The warps that fit on one compute unit at a time, as a fraction of the most that it can hold.
    occupancy: float | None = None
    groups_per_unit: int | None = None  # This many work-groups fit on one compute unit at a time.
    # What leaves no room for one more: "registers", "local memory" or "work-group size".
    limited_by: str | None = None
    stage: str | None = None  # The stage of a pipeline that the figures above describe.

    # These two describe the whole build, and are sentences for the findings of the same names.
    compiler_warning: str | None = None
    printf: str | None = None


@dataclass(frozen=True)
class Waves:
    """How a launch's work-groups fill a device. A wave is as many as can run at the same time."""

    work_groups: int
    capacity: int  # The number of work-groups in a full wave.

    @property
    def count(self) -> float:
        return self.work_groups / self.capacity

    @property
    def in_last(self) -> int:
        """The number of work-groups in the last wave."""
        return (self.work_groups - 1) % self.capacity + 1

    @property
    def efficiency(self) -> float:
        """The share of the places in all waves that hold a work-group."""
        return self.count / math.ceil(self.count)
