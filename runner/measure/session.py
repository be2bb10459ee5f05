"""An open device, with the instruments and the clock that all its points share."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property

import numpy as np
from threadpoolctl import ThreadpoolController

from runner.backends import load_backend
from runner.backends.base import Backend, DeviceError
from runner.errors import UserError
from runner.measure.timing.event_clock import EventClock
from runner.process.watchdog import Watchdog
from runner.results.device import API_NAMES, Device, usable_cores
from runner.telemetry.monitor import DeviceMonitor, find_sensors
from runner.telemetry.sensors import Sensors
from runner.workload.outcome import RunningBuilders, skip

# The runner's own builds and probes get this long, whatever the user's `timeout` is.
INTERNAL_TIMEOUT_S = 120.0


class DeviceSession:
    """One open device that has passed a self-test. The `Worker` owns it for its whole life.

    It holds the parts of the back end's `Context`, the event clock, the monitor of the device's
    state, and the watchdog through which the parent process sees what the worker is doing.
    """

    def __init__(
        self,
        backend: Backend,
        device_id: str,
        watchdog: Watchdog,
        first: "DeviceSession | None" = None,
    ) -> None:
        """Open the device and run a test kernel. A listed device works only once that succeeds.

        `first` is the session of another back end on the same card, which `through` passes.
        """
        watchdog.expect("start", INTERNAL_TIMEOUT_S)
        listed = [device for device in backend.devices() if device.id == device_id]
        sensors = find_sensors(listed[0]) if listed and not first else Sensors()
        context = backend.open_device(device_id)
        if first:  # One card is one device in the results, whichever back end reaches it.
            context.queue.device = first.device.with_limits_of(context.queue.device)
        # These are the card's other sessions by back end. A text says why there is none.
        self._others: dict[str, DeviceSession | str] = {}
        self.translate_errors = backend.translate_errors
        self.watchdog = watchdog
        self.timeout_s = INTERNAL_TIMEOUT_S  # This is the time limit for one launch.
        self.queue = context.queue
        self.device: Device = self.queue.device
        self.instruments = context.instruments
        self.compiler = context.compiler
        self.probes = context.probes
        self.host_code = context.host_code
        self._self_test()
        sensors.note_opened()
        # New sensors would find this process on the card already, and take it for another program.
        self.monitor: DeviceMonitor = first.monitor if first else DeviceMonitor(sensors)
        self._blas = ThreadpoolController().select(user_api="blas")
        self._blas_threads: int = first._blas_threads if first else self._threads_in_use()

    def through(self, backend_name: str) -> "DeviceSession":
        """Return the session in which this back end reaches the same card, and open it if need be.

        If there can be none, raise a skip whose reason says what is missing.
        """
        if backend_name == self.device.backend:
            return self
        if backend_name not in self._others:
            try:
                self._others[backend_name] = self._open_through(backend_name)
            except (UserError, DeviceError) as error:
                problem = f"{API_NAMES[backend_name]} cannot run on {self.device.name}."
                self._others[backend_name] = f"{problem} {str(error).rstrip('.')}."
        if isinstance(other := self._others[backend_name], str):
            raise skip(other)
        return other

    @cached_property
    def clock(self) -> EventClock:
        """The device's event clock.

        It is calibrated at first use, when the sweep holds the lock.
        """
        return EventClock(self.queue, self.instruments)

    def expect_launch(self, launches: int = 1) -> None:
        """Tell the watchdog that this many launches begin, so that a hang is detected."""
        self.watchdog.expect("launch", self.timeout_s * launches)

    @contextmanager
    def beside(self, builders: RunningBuilders) -> Iterator[None]:
        """Use this `with` block to measure a point while builder processes compile other points.

        Inside it, NumPy's BLAS library uses only the cores that the builders leave free. The
        builders also cannot cause the finding `shared_device`. They run no kernel, but NVML
        sometimes reports that they use the card.
        """
        sensors, in_use = self.monitor.sensors, self._threads_in_use()
        sensors.builder_pids = builders.pids
        try:
            # The `- 1` leaves a core for the parent process and for MLflow's process.
            with self.limit_blas(min(in_use, max(1, usable_cores() - builders.busy - 1))):
                yield
        finally:
            sensors.builder_pids = frozenset()

    def limit_blas(self, cores: int | None) -> AbstractContextManager[object]:
        """Let NumPy's BLAS library use at most `cores` threads. None restores its own number.

        The setting applies at once. If the result is used in a `with`, the old setting returns at
        its end. The limit exists because BLAS threads keep spinning after their work. That would
        disturb a timed launch on the host, and starve the sweep's other processes.
        """
        threads = min(self._blas_threads, cores or self._blas_threads)
        limit: AbstractContextManager[object] = self._blas.limit(limits=threads)
        return limit

    def _threads_in_use(self) -> int:
        return int(max((blas["num_threads"] for blas in self._blas.info()), default=1))

    def _open_through(self, backend_name: str) -> "DeviceSession":
        self.watchdog.expect("start", INTERNAL_TIMEOUT_S)
        backend = load_backend(backend_name)
        with backend.translate_errors():
            for device in backend.devices():
                if device.hardware == self.device.hardware:
                    return DeviceSession(backend, device.id, self.watchdog, first=self)
        if backend_name == "cuda" and not self.device.compute_capability:
            raise UserError("It needs an NVIDIA card, which device=gpu selects")
        if backend_name == "cuda":
            raise UserError("Its driver does not list this card. Check CUDA_VISIBLE_DEVICES")
        raise UserError("No driver lists this card. Install NVIDIA's driver for OpenCL")

    def _self_test(self) -> None:
        """Upload a NaN, and require the `inspect` kernel to find it between intact guard zones."""
        guarded = self.instruments.guard(self.instruments.allocate_block(4), 4, salt=1)
        self.queue.upload(guarded.data, np.full(2, 0x7FFF, np.uint16)).wait()
        (found,) = self.instruments.inspect([guarded])
        if found.damaged_at is not None or not found.may_hold_nan:
            raise UserError("A test kernel gave a wrong answer.")
