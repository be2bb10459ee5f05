"""CLBlast's SGEMM, from Debian's `libclblast1`, with its own choice of parameters."""

import ctypes
import statistics
from collections.abc import Callable
from ctypes import byref, c_float, c_size_t, c_void_p

import numpy as np
import pyopencl as cl
from harness import Unavailable

from runner.backends.opencl.devices import discover
from runner.backends.opencl.instruments import Instruments
from runner.backends.opencl.queue import Event, Queue, elapsed_s

SAMPLES = 5
HOLD_TURNS = 100_000  # outlasts the host's work in one call
ROW_MAJOR, AS_STORED = 101, 111


class Clblast:
    """Times the matrix product of the CLBlast library, on buffers that it allocates once."""

    def __init__(self, device_id: str, largest: int) -> None:
        try:
            self._library = ctypes.CDLL("libclblast.so.1")
        except OSError:
            raise Unavailable("CLBlast is not installed") from None
        self._queue = queue = Queue(*discover()[device_id])
        self._instruments = Instruments(queue)
        self._data = np.random.default_rng(0).random(largest**2, np.float32) * 2 - 1
        self._a, self._b, self._c = (queue.allocate(self._data.nbytes) for _ in range(3))
        self._temporary = queue.allocate(3 * 4 * (largest + 256) ** 2)
        for buffer in (self._a, self._b):
            queue.upload(buffer, self._data).wait()
        # A call is several kernels, and gives the last one's event. So the time is taken from the
        # end of the kernel before, less what that adds to the event of an empty kernel.
        self._gap_s = self._since_hold_s(lambda: self._instruments.empty.launch([1], [1]), own=True)

    def matmul_s(self, size: int) -> float:
        self._sgemm(size).wait()  # The first call compiles.
        row, matrix = np.empty(size, np.float32), self._data[: size**2].reshape(size, size)
        self._queue.download(row, self._c).wait()
        np.testing.assert_allclose(row, matrix[0] @ matrix, atol=0.01)
        return self._since_hold_s(lambda: self._sgemm(size)) - self._gap_s

    def _since_hold_s(self, enqueue: Callable[[], Event], own: bool = False) -> float:
        times_s = []
        for _ in range(SAMPLES):
            self._instruments.flush()
            hold = self._instruments.spin(HOLD_TURNS)
            last = enqueue()
            last.wait()
            times_s.append((last.profile.end - hold.profile.end) / 1e9 - own * elapsed_s(last))
        return float(statistics.median(times_s))

    def _sgemm(self, size: int) -> Event:
        side, event = c_size_t(size), c_void_p()
        a, b, c = ((c_void_p(m.int_ptr), c_size_t(0), side) for m in (self._a, self._b, self._c))
        status = self._library.CLBlastSgemmWithTempBuffer(
            *(ROW_MAJOR, AS_STORED, AS_STORED, side, side, side),
            *(c_float(1), *a, *b, c_float(0), *c),
            byref(c_void_p(self._queue.commands.int_ptr)),
            byref(event),
            c_void_p(self._temporary.int_ptr),
        )
        if status or not event.value:
            raise RuntimeError(f"CLBlast's SGEMM returned {status}.")
        return cl.Event.from_int_ptr(event.value, retain=False)
