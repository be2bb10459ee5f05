"""The entry point of the OpenCL back end. This module implements `base.Backend`."""

from collections.abc import Iterator
from contextlib import contextmanager

from runner.backends.base import Context, DeviceError
from runner.backends.opencl.devices import discover
from runner.backends.opencl.executable import Compiler
from runner.backends.opencl.host_code import HostCode
from runner.backends.opencl.instruments import Instruments
from runner.backends.opencl.precompiler import Precompiler
from runner.backends.opencl.probes import Probes
from runner.backends.opencl.program import BuildError
from runner.backends.opencl.queue import DriverError, Queue, is_out_of_memory
from runner.errors import UserError
from runner.results.device import Device


def devices() -> list[Device]:
    return [device for device, _ in discover().values()]


def open_device(device_id: str) -> Context:
    listed = discover()
    if device_id not in listed:
        raise UserError(f"Device {device_id} is no longer listed by its driver.")
    queue = Queue(*listed[device_id])
    compiler, instruments = Compiler(queue), Instruments(queue)
    host_code = HostCode(queue, compiler, lambda: instruments.empty.launch([1], [1]))
    return Context(queue, compiler, instruments, Probes(queue), host_code)


def open_precompiler(device: Device) -> Precompiler | None:
    if device.kind == "cpu" and "Intel" in device.platform:  # This runtime caches no builds.
        return None
    listed = discover().get(device.id)
    return Precompiler(*listed) if listed else None


@contextmanager
def translate_errors() -> Iterator[None]:
    try:
        yield
    except DriverError as error:
        raise DeviceError(str(error), is_out_of_memory(error)) from error
    except BuildError as error:  # One of the runner's own kernels did not build.
        raise DeviceError(str(error)) from error
