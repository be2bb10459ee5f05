"""cuBLAS's matrix product, timed by hand with CUDA's events. This checks the runner's own timer.

It shares only the call itself with the runner, and has its own stream, buffers and events.
"""

import runpy
import statistics
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
from cuda.bindings import driver

from runner import locations
from runner.results.device import Device

SAMPLES = 20
WARM_UP = 5


def matmul_s(device: Device, size: int) -> float:
    """Time calls that follow each other at once, so that the device never waits for the host."""
    matmul = runpy.run_path(str(locations.BUNDLE / "kernels/libraries/cublas.py"))["matmul"]
    _checked(driver.cuInit(0))
    card = _checked(driver.cuDeviceGetByPCIBusId(device.hardware.removeprefix("pci ").encode()))
    with ExitStack() as cleanup:
        _checked(driver.cuCtxSetCurrent(_checked(driver.cuDevicePrimaryCtxRetain(card))))
        cleanup.callback(driver.cuDevicePrimaryCtxRelease, card)  # This frees all of the below.
        stream = _checked(driver.cuStreamCreate(0))
        matrices = [_random_matrix(size, seed) for seed in range(3)]
        return _median_s(lambda: matmul(stream, *matrices), stream)


def _median_s(call: Callable[[], None], stream: Any) -> float:
    events = [_checked(driver.cuEventCreate(0)) for _ in range(WARM_UP + SAMPLES + 1)]
    for event in events:
        call()
        _checked(driver.cuEventRecord(event, stream))
    _checked(driver.cuStreamSynchronize(stream))
    times_ms = [_checked(driver.cuEventElapsedTime(*pair)) for pair in pairwise(events[WARM_UP:])]
    return float(statistics.median(times_ms) / 1e3)


def _random_matrix(size: int, seed: int) -> SimpleNamespace:
    data = np.random.default_rng(seed).random((size, size), np.float32) * 2 - 1
    address = int(_checked(driver.cuMemAlloc(data.nbytes)))
    _checked(driver.cuMemcpyHtoD(address, data.ctypes.data, data.nbytes))
    return SimpleNamespace(shape=data.shape, dtype=data.dtype, data_ptr=lambda: address)


def _checked(answer: tuple[Any, ...]) -> Any:
    """Return the value of a call to the driver, which comes after its status."""
    if answer[0]:
        raise RuntimeError(answer[0].name)
    return answer[-1]
