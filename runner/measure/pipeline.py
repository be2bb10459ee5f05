"""A point's launches, bound to its data and ready to enqueue."""

import math
from collections.abc import Callable
from typing import Any

from runner import units
from runner.backends.opencl.context import DriverError, Event
from runner.measure.programs import Built
from runner.workload.arguments import ResolvedArgument
from runner.workload.outcome import skip
from runner.workload.workload import Launch, Workload


class Pipeline:
    def __init__(
        self, workload: Workload, built: Built, handle: Callable[[ResolvedArgument], Any]
    ) -> None:
        """`handle` gives what the driver takes for an argument."""
        self._device = workload.resolved.device
        self._built = built
        self._steps = [
            (launch, built.kernels[launch.entry], list(map(handle, launch.arguments)))
            for launch in workload.launches
        ]
        self.stages = [launch.stage for launch in workload.launches]
        # A kernel with one launch is bound now, so that `enqueue_s` holds the enqueue alone.
        self._rebind = len({launch.entry for launch in workload.launches}) < len(workload.launches)
        for _, kernel, arguments in () if self._rebind else self._steps:
            kernel.bind(*arguments)

    def __call__(self) -> list[Event]:
        events = []
        for launch, kernel, arguments in self._steps:
            if self._rebind:
                kernel.bind(*arguments)
            try:
                events.append(
                    kernel.launch(launch.global_size, launch.local_size, launch.global_offset)
                )
            except DriverError:
                self._skip_if_constants_add_up(launch)
                self._skip_if_over(launch, kernel.stated_max_work_group)
                raise
        return events

    def _skip_if_constants_add_up(self, launch: Launch) -> None:
        """OpenCL limits each `constant` buffer, but some drivers apply the limit to their sum."""
        arrays = self._built.in_constant_memory(launch)
        if (total := sum(array.nbytes for array in arrays)) > self._device.constant_bytes:
            raise skip(
                f"Buffers {', '.join(array.name for array in arrays)} are {total:,} bytes of "
                f"constant memory together; {self._device.name} allows "
                f"{self._device.constant_bytes:,}. Make one of them `global const`."
            )

    def _skip_if_over(self, launch: Launch, stated_limit: int) -> None:
        """Drivers understate this limit, so it counts only once a launch has been refused."""
        local = launch.local_size
        if local and math.prod(local) > stated_limit:
            raise skip(
                f"local_size {units.extent(local)} is {math.prod(local)} work-items; "
                f"{self._device.name} allows this kernel {stated_limit}. "
                "Try a smaller work-group, or fewer registers."
            )
