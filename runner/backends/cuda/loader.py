"""What the compiler needs from the CUDA driver: to load a cubin, and to launch its kernels.

The modules that build kernels reach the driver only through these classes, so they work, and are
tested, on a machine without a card.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

from runner.backends.base import Event, Memory
from runner.results.device import Device

Dim3 = tuple[int, int, int]


class Function(Protocol):
    """One kernel of a loaded cubin."""

    # A block of this kernel can have this many threads, given its registers and launch bounds.
    max_threads: int

    def prepare(
        self, grid: Dim3, block: Dim3, shared_bytes: int, arguments: Sequence[bytes]
    ) -> Callable[[], None]:
        """Return a function that enqueues one launch each time that it is called.

        `grid` counts blocks. `shared_bytes` is the dynamic shared memory, and may be over 48 KiB.
        `arguments` has the bytes of each parameter, which for a pointer are its address.
        """


class Module(Protocol):
    """A cubin on the device. It stays loaded while it or one of its functions is referenced."""

    def function(self, symbol: str) -> Function:
        """Return the kernel with this mangled name."""


class Loader(Protocol):
    """Loads cubins on one device, whose kernels then run on the stream of its `Queue`."""

    @property
    def device(self) -> Device:
        """The card, with the limits that it has under CUDA."""

    def load(self, image: bytes) -> Module:
        """Load a cubin."""

    def address(self, memory: Memory) -> int:
        """Return the device address of a buffer."""

    def timed(self, launches: Sequence[Callable[[], None]]) -> Sequence[Event]:
        """Enqueue these prepared launches, and return an event for each."""
