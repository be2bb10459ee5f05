"""The entry point of the CUDA back end. This module implements `base.Backend`."""

from collections.abc import Iterator
from contextlib import contextmanager

from runner.backends import INSTALL_CUDA
from runner.backends.base import Context, Precompiler
from runner.backends.cuda import nvrtc
from runner.backends.cuda.calls.host_code import HostCode
from runner.backends.cuda.compiler import Compiler
from runner.backends.cuda.devices import discover
from runner.backends.cuda.driver.api import is_context_broken, make_current
from runner.backends.cuda.driver.module import Loader
from runner.backends.cuda.driver.queue import Queue
from runner.backends.cuda.instruments import Instruments
from runner.backends.cuda.probes import Probes
from runner.errors import UserError
from runner.results.device import Device
from runner.results.result import Status
from runner.workload.outcome import PointAborted


def devices() -> list[Device]:
    return [device for device, _ in discover().values()]


def open_device(device_id: str) -> Context:
    listed = discover()
    if device_id not in listed:
        raise UserError(f"Device {device_id} is no longer listed by its driver.")
    device, card = listed[device_id]
    try:
        nvrtc.architecture(device.compute_capability)
    except RuntimeError:  # PyTorch, for example, installs the bindings without the whole extra.
        raise UserError(f"NVRTC is not installed. {INSTALL_CUDA}") from None
    queue = Queue(device, card)
    compiler, instruments = Compiler(Loader(queue)), Instruments(queue)
    host_code = HostCode(queue, compiler, instruments)
    return Context(queue, compiler, instruments, Probes(queue), host_code)


def open_precompiler(device: Device) -> Precompiler | None:
    # NVRTC's cache is turned off, so the worker could not reuse another process's build.
    return None


@contextmanager
def translate_errors() -> Iterator[None]:
    """Make our context current, and ask for a new worker if a call has broken the context.

    A sticky error, such as an illegal address, makes every later CUDA call fail. A library reports
    it as its own Python exception, so the context is tested after each such exception. `CudaError`
    needs no translation, because it is a `DeviceError` already.
    """
    make_current()
    try:
        yield
    except PointAborted as aborted:
        if aborted.status is Status.SCRIPT_FAILED and is_context_broken():
            aborted.tainted = True
        raise
