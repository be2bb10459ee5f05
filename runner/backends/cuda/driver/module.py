"""Load cubins into the context of a `Queue`, and launch their kernels on its stream."""

import ctypes
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any

import numpy as np
from cuda.bindings import driver

from runner.backends.base import DeviceError
from runner.backends.cuda import nvrtc
from runner.backends.cuda.driver.api import checked
from runner.backends.cuda.driver.queue import Event, Memory, Queue
from runner.backends.cuda.loader import Dim3
from runner.results.device import Device


class Loader:
    """Gives the compiler access to one `Queue`. It implements `loader.Loader`."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    @property
    def device(self) -> Device:
        return self._queue.device

    def load(self, image: bytes) -> "Module":
        return Module(self._queue, image)

    def address(self, memory: Memory) -> int:
        return memory.address

    def timed(self, launches: Sequence[Callable[[], None]]) -> list[Event]:
        return self._queue.timed(launches)


class Module:
    """A cubin on the card. It is unloaded when nothing refers to it or to one of its launches."""

    def __init__(self, queue: Queue, image: bytes) -> None:
        self.queue = queue
        self._handle = checked(driver.cuModuleLoadData(image))
        queue.free_with(self, driver.cuModuleUnload, self._handle)

    def function(self, symbol: str) -> "Function":
        handle = checked(driver.cuModuleGetFunction(self._handle, symbol.encode()))
        # By default the driver may load a kernel at its first launch, and wait for the device to be
        # idle. Behind a closed gate, that would last until the gate's time-out.
        checked(driver.cuFuncLoad(handle))
        return Function(self, handle)


class Function:
    """One kernel of a `Module`. It implements `loader.Function`."""

    def __init__(self, module: Module, handle: Any) -> None:
        self._module = module
        self._handle = handle
        self.max_threads = self._attribute("MAX_THREADS_PER_BLOCK")
        self._allowed_shared_bytes = self._attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES")

    def prepare(
        self, grid: Dim3, block: Dim3, shared_bytes: int, arguments: Sequence[bytes]
    ) -> Callable[[], None]:
        if shared_bytes > self._allowed_shared_bytes:  # More than 48 KiB must be asked for.
            key = _key("MAX_DYNAMIC_SHARED_SIZE_BYTES")
            checked(driver.cuFuncSetAttribute(self._handle, key, shared_bytes))
            self._allowed_shared_bytes = shared_bytes
        return _Launch(self, (self._handle, *grid, *block, shared_bytes), arguments)

    def prepare_1d(
        self, blocks: int, threads: int, *arguments: Memory | np.generic
    ) -> Callable[[], None]:
        """Prepare a launch of one of the runner's own kernels."""
        values = (np.uint64(one.address) if isinstance(one, Memory) else one for one in arguments)
        return self.prepare((blocks, 1, 1), (threads, 1, 1), 0, [one.tobytes() for one in values])

    @property
    def stream(self) -> Any:
        return self._module.queue.stream

    def _attribute(self, name: str) -> int:
        return int(checked(driver.cuFuncGetAttribute(_key(name), self._handle)))


class _Launch:
    """Enqueues one launch each time that it is called. It owns the memory of the arguments."""

    def __init__(
        self, function: Function, head: tuple[Any, ...], arguments: Sequence[bytes]
    ) -> None:
        self._function = function
        self._values = [ctypes.create_string_buffer(one, len(one)) for one in arguments]
        self._pointers = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, self._values))
        parameters = ctypes.addressof(self._pointers) if arguments else 0
        self._call = (*head, function.stream, parameters, 0)

    def __call__(self) -> None:
        checked(driver.cuLaunchKernel(*self._call))


def load_packaged(queue: Queue, name: str, *options: str) -> Module:
    """Build and load one of the runner's own `.cu` files."""
    text = resources.files("runner.backends.cuda").joinpath(name).read_text()
    try:
        cubin = nvrtc.compile_cubin(text, queue.device.compute_capability, options)
    except nvrtc.BuildError as error:
        raise DeviceError(f"{name} did not build: {error}") from None
    return Module(queue, cubin.image)


def _key(name: str) -> Any:
    return getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
