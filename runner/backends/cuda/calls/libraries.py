"""Steer PyTorch and CuPy, if a call has imported them, and explain their errors and Triton's.

None is a dependency, and none is imported here. Triton follows PyTorch's current stream. A function
that imports one only when it runs uses the legacy default stream for that one launch, which keeps
its order with ours.
"""

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from runner.errors import UserError
from runner.results.result import Status
from runner.workload.outcome import PointAborted, skip

_NUMPY_SCALAR_REFUSED = re.compile(
    r"failed to specialize argument of type: (?:\w+\.)?((?:u?int|b?float)\d+)$"
)


class Stream(int):
    """The runner's stream, as a call gets it. It is the handle, a `CUstream`, as a number."""

    def __cuda_stream__(self) -> tuple[int, int]:
        """Return the version of the CUDA stream protocol, and the handle."""
        return 0, int(self)


class CurrentStream:
    """Makes one stream the current one of each imported library. The `HostCode` owns it."""

    def __init__(self, stream: Stream, ordinal: int) -> None:
        self._stream = stream
        self._ordinal = ordinal
        self._setters: dict[str, Callable[[], object]] = {}

    def set(self) -> None:
        """Nothing is restored afterwards, because that would add to a call's time on the host."""
        for name, make_setter in _SETTERS.items():
            if name not in self._setters and (library := sys.modules.get(name)):
                self._setters[name] = make_setter(library, self._stream, self._ordinal)
        for setter in self._setters.values():
            setter()


def _torch_setter(torch: Any, stream: Stream, ordinal: int) -> Callable[[], object]:
    if not torch.cuda.is_available():  # A build for the CPU may serve the manifest's reference.
        return lambda: None
    external = torch.cuda.ExternalStream(int(stream), device=ordinal)
    return partial(torch.cuda.set_stream, external)


def _cupy_setter(cupy: Any, stream: Stream, ordinal: int) -> Callable[[], object]:
    """CuPy uses the card of the current context, so it needs no ordinal."""
    if hasattr(cupy.cuda.Stream, "from_external"):  # This replaces ExternalStream from CuPy 14 on.
        external = cupy.cuda.Stream.from_external(stream)
    else:
        external = cupy.cuda.ExternalStream(int(stream))
    use: Callable[[], object] = external.use
    return use


_SETTERS = {"torch": _torch_setter, "cupy": _cupy_setter}


def free_cached_memory() -> None:
    """Make the libraries give back the device memory that their allocators keep for reuse."""
    with suppress(RuntimeError):  # After a sticky error, the caller's next command reports it.
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.empty_cache()
        if cupy := sys.modules.get("cupy"):
            cupy.get_default_memory_pool().free_all_blocks()


def explain(error: Exception) -> Exception | None:
    """Return the exception to raise in place of a library's error, or None if it needs no other.

    A call that exceeds a limit of the card is skipped, as a kernel is.
    """
    library, name = type(error).__module__.partition(".")[0], type(error).__name__
    if (library, name) == ("triton", "OutOfResources"):
        return skip(f"The Triton kernel does not fit the card: {error}")
    if library in _SETTERS and name == "OutOfMemoryError":
        # Only a new worker is sure to give back all that the library and the function keep.
        return PointAborted(Status.SKIPPED, f"The device is out of memory: {error}", tainted=True)
    if isinstance(error, TypeError) and (found := _NUMPY_SCALAR_REFUSED.search(str(error))):
        return UserError(
            f"Triton does not take a NumPy {found[1]}, and the manifest's scalar arguments are "
            "NumPy scalars. Pass each as a Python number, as in n.item()."
        )
    return None
