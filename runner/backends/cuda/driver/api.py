"""Start the CUDA driver, and turn the statuses that its functions return into exceptions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver

from runner.backends.base import DeviceError
from runner.errors import UserError

# The first driver that loads the cubins of the extra's NVRTC, and the CUDA version that it reports.
_OLDEST_DRIVER, _OLDEST_VERSION = 580, 13000
_SUCCESS = driver.CUresult.CUDA_SUCCESS


class CudaError(DeviceError):
    """A function of the driver failed. `name` is its status, such as CUDA_ERROR_INVALID_VALUE."""

    def __init__(self, status: Any) -> None:
        self.name: str = status.name
        _, description = driver.cuGetErrorString(status)
        text = f"{self.name} ({description.decode()})" if description else self.name
        super().__init__(text, out_of_memory=self.name == "CUDA_ERROR_OUT_OF_MEMORY")


def checked(answer: tuple[Any, ...]) -> Any:
    """Return the value of a call to the driver, which comes after its status."""
    if answer[0] != _SUCCESS:
        raise CudaError(answer[0])
    return answer[-1]


def start() -> str:
    """Initialise the driver and return its CUDA version, or raise UserError with the cause."""
    try:
        version = checked(driver.cuDriverGetVersion())
    except RuntimeError:  # The bindings load libcuda.so.1 at their first call.
        raise UserError("NVIDIA's driver (libcuda.so.1) is not installed.") from None
    except CudaError as error:
        raise UserError(f"NVIDIA's driver does not start: {error}.") from None
    text = f"{version // 1000}.{version % 1000 // 10}"
    if version < _OLDEST_VERSION:
        raise UserError(
            f"NVIDIA's driver supports CUDA {text}, and {_OLDEST_VERSION / 1000} is needed. "
            f"Install driver {_OLDEST_DRIVER} or later."
        )
    try:
        checked(driver.cuInit(0))
    except CudaError as error:
        if error.name == "CUDA_ERROR_NO_DEVICE":
            raise UserError("NVIDIA's driver sees no card. Check CUDA_VISIBLE_DEVICES.") from None
        raise UserError(f"NVIDIA's driver does not start: {error}.") from None
    return text


def attribute(card: Any, name: str) -> int:
    """Return a card's property CU_DEVICE_ATTRIBUTE_`name`."""
    key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(checked(driver.cuDeviceGetAttribute(key, card)))


# The primary context of the card that this process has opened. A worker opens only one card.
_context: Any = None


def open_context(card: Any) -> None:
    """Retain the card's primary context for the life of the process, and make it current."""
    global _context
    try:
        _context = checked(driver.cuDevicePrimaryCtxRetain(card))
    except CudaError as error:
        exclusive = driver.CUcomputemode.CU_COMPUTEMODE_EXCLUSIVE_PROCESS
        if attribute(card, "COMPUTE_MODE") != exclusive:
            raise
        raise UserError(
            f"The card's compute mode allows only one context, and CUDA got none: {error}. OpenCL "
            f"has a context of its own, so use device=cuda:{int(card)} with only CUDA variants."
        ) from None
    make_current()


def make_current() -> None:
    """Make the open card's context the current one of this thread, if a card is open.

    Other code in the process can change that: a manifest's Python, a library or another driver.
    """
    if _context is not None:
        checked(driver.cuCtxSetCurrent(_context))


def is_context_broken() -> bool:
    """Whether the current context has a sticky error, such as an illegal address.

    Every later call in this process fails with that error, whichever library makes it.
    """
    return bool(driver.cuCtxSynchronize()[0] != _SUCCESS)


@contextmanager
def profiling() -> Iterator[None]:
    """Mark the launches that a profiler should record. Without a profiler, this does nothing."""
    checked(driver.cuProfilerStart())
    try:
        yield
    finally:
        driver.cuProfilerStop()  # After a failed launch, this only repeats that error.
