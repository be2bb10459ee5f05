"""An opened device with the instruments that every point shares."""

from contextlib import AbstractContextManager

import numpy as np
from threadpoolctl import ThreadpoolController

from runner.backends.base import Backend
from runner.errors import UserError
from runner.measure.timing.event_clock import EventClock
from runner.process.watchdog import Watchdog

OWN_WORK_S = 120.0  # for the runner's own builds and probes, whatever `timeout` is


class DeviceSession:
    def __init__(self, backend: Backend, device_id: str, watchdog: Watchdog) -> None:
        """Builds and runs a kernel, so a Rig exists only for a device that works."""
        watchdog.expect("start", OWN_WORK_S)
        context = backend.open_device(device_id)
        self.translate_errors = backend.translate_errors
        self.watchdog = watchdog
        self.timeout_s = OWN_WORK_S  # for one launch
        self.queue = context.queue
        self.device = self.queue.device
        self.instruments = context.instruments
        self.compiler = context.compiler
        self.probes = context.probes
        self._self_test()
        self._blas = ThreadpoolController().select(user_api="blas")
        self._blas_threads = max((blas["num_threads"] for blas in self._blas.info()), default=1)
        self._clock: EventClock | None = None

    @property
    def clock(self) -> EventClock:
        """Calibrated at first use, when the sweep has the device to itself."""
        self._clock = self._clock or EventClock(self.queue, self.instruments)
        return self._clock

    def expect_launch(self, launches: int = 1) -> None:
        self.watchdog.expect("launch", self.timeout_s * launches)

    def blas_threads(self, allowed: bool) -> AbstractContextManager[object]:
        """From now on, or to the end of a `with`.

        BLAS threads spin for a while after their work, which would fall into a timed span.
        """
        limit: AbstractContextManager[object] = self._blas.limit(
            limits=self._blas_threads if allowed else 1
        )
        return limit

    def _self_test(self) -> None:
        guarded = self.instruments.guard(self.instruments.allocate_block(4), 4, salt=1)
        self.queue.upload(guarded.data, np.full(2, 0x7FFF, np.uint16)).wait()
        (found,) = self.instruments.inspect([guarded])
        if found.damaged_at is not None or not found.may_hold_nan:
            raise UserError("A test kernel gave a wrong answer.")
