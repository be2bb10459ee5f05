"""The interface that every back end implements. `runner.measure` uses a driver only through it.

A `Backend` lists devices and opens one. An open device is a `Context` with five parts: a `Queue`
moves data, a `Compiler` builds the user's kernels, `Instruments` are the runner's own small
kernels, `Probes` measure the device's ceilings, and `HostCode` serves a manifest's `call`. A back
end must pass `tests/conformance/`.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from runner.manifest.types import ElementType
from runner.results.device import Device
from runner.results.resources import Resources
from runner.results.result import Status
from runner.workload.arguments import Array, ResolvedArgument
from runner.workload.outcome import PointAborted
from runner.workload.workload import Launch, Workload

Bytes: TypeAlias = NDArray[np.uint8]
# A handle to a buffer or an image on the device. Only the back end that made it may look inside.
Memory: TypeAlias = Any

# The number of uint32 slots before the first copy of a counter: see `with_counter_copies`. This
# size keeps the copies aligned for the widest vector type.
COUNTER_HEADER_SLOTS = 32


class DeviceError(Exception):
    """An error of a driver, in a form that is the same for all back ends."""

    def __init__(self, message: str, out_of_memory: bool = False) -> None:
        super().__init__(message)
        self.out_of_memory = out_of_memory


class BuildRefused(PointAborted):
    """The compiler rejected a source. `log` is its whole output, which `reason` may shorten."""

    def __init__(self, status: Status, reason: str, log: str) -> None:
        super().__init__(status, reason)
        self.log = log


class Event(Protocol):
    """A handle to one enqueued command, such as a kernel launch or a copy."""

    def wait(self) -> None:
        """Block until the command has finished. Raise the driver's error if it failed."""


@dataclass(frozen=True)
class Block:
    """Device memory with room for a guard zone on each side of the data.

    `whole` is the entire allocation. `data` starts after the front guard zone, and is what a kernel
    is given.
    """

    whole: Memory
    data: Memory


@dataclass(frozen=True)
class Guarded(Block):
    """A block with a known pattern written just before and just after `nbytes` of data.

    `salt` selects the pattern, so that no two buffers of a point have the same guard zones.
    """

    nbytes: int
    salt: int


@dataclass(frozen=True)
class Inspection:
    """What the device found when it read one guarded buffer."""

    checksum: tuple[int, int]
    # False means that the data holds no NaN, whether it is read as floats or as doubles.
    may_hold_nan: bool
    # The offset of the first overwritten guard byte from the start of the data, or None if the
    # guard zones are intact. The offset is negative for a write before the data.
    damaged_at: int | None


class HostSide(Protocol):
    """What a timer must know about a call, whose Python function runs on the host."""

    def hold_queue(self, spin: Callable[[float], Event]) -> None:
        """Keep the device busy while the next launch's function enqueues its work.

        `spin` enqueues a kernel that runs for a number of seconds.
        """

    def host_s(self, span_s: float) -> float:
        """Return the part of the finished last launch's span in which its function still ran."""


@dataclass(frozen=True)
class BoundLaunch:
    """A point's kernel launches with all their arguments set, ready to be enqueued many times."""

    # Enqueues every launch once without waiting, and returns one event for each launch.
    enqueue: Callable[[], Sequence[Event]]
    # The name of each launch's stage. The name is None if the manifest has no `stages`.
    stages: Sequence[str | None]
    host_side: HostSide | None = None  # Only a call has this. Its one event is its whole span.


class Queue(Protocol):
    """A device's memory and one stream of commands, which the device runs in order."""

    device: Device

    def allocate(self, nbytes: int) -> Memory:
        """Allocate a buffer and touch every page, so that no timed command has a page fault."""

    def create_image(self, array: Array) -> Memory:
        """Allocate a 2-D image. Skip the point if the device does not support its pixel format."""

    def host_memory(self, nbytes: int, pinned: bool) -> Bytes:
        """Allocate host memory and touch every page. Pinned memory makes transfers faster."""

    def upload(self, memory: Memory, data: NDArray[Any]) -> Event:
        """Enqueue a copy to the device. The caller must keep the event until the copy is done."""

    def download(self, data: NDArray[Any], memory: Memory) -> Event:
        """Enqueue a copy to the host. The caller must keep the event until the copy is done."""

    def copy(self, target: Memory, source: Memory, nbytes: int) -> None:
        """Enqueue a copy on the device. One side may be an image, which is always copied whole."""

    def fill(self, buffer: Memory, halfword: int, nbytes: int) -> None:
        """Enqueue a command that repeats a 16-bit pattern over the first `nbytes` of a buffer."""

    def submit(self) -> None:
        """Make the device start the enqueued commands, and return without waiting for them."""

    def wait(self) -> None:
        """Block until every enqueued command has finished."""

    def elapsed_s(self, event: Any) -> float:
        """Return how long the finished command of an `Event` ran, by the device's clock.

        A faulty clock can return any value. `EventClock` checks it against the host's clock.
        """

    def span_s(self, first: Any, last: Any) -> float:
        """Return the time from the start of one finished command to the end of a later one."""


class Instruments(Protocol):
    """The runner's own small kernels, which prepare a launch and inspect what it left behind."""

    guard_overhead: int  # A block takes this many bytes more than its data.

    def allocate_block(self, nbytes: int, exact: bool = False) -> Block:
        """Allocate a block for up to `nbytes` of data.

        With `exact`, the driver must see `Block.data` as a buffer of exactly `nbytes`.
        """

    def guard(self, block: Block, nbytes: int, salt: int) -> Guarded:
        """Enqueue a kernel that writes the guard zones around the first `nbytes` of the data."""

    def inspect(self, buffers: Sequence[Guarded]) -> list[Inspection]:
        """Check each buffer's guard zones and checksum its data on the device, and wait."""

    def spin(self, iterations: int) -> Event:
        """Enqueue a kernel that loops without touching memory, to keep the device busy."""

    def close_gate(self, timeout_s: float) -> bool:
        """Hold back later commands until the queue is next submitted or waited for.

        The gate opens by itself after `timeout_s`. Return False if the back end has no gate.
        """

    def flush(self) -> None:
        """Enqueue a kernel that reads enough other data to evict everything from the caches."""

    def launch_empty(self) -> list[Event]:
        """Enqueue a kernel that does nothing. Its time is the launch floor."""

    def release_memory(self) -> None:
        """Free the device memory that is only kept for later, such as the buffer of the flush."""


class Probes(Protocol):
    """Benchmarks that measure a device's ceilings.

    A probe raises MemoryError if the host has too little free memory for the probe's buffers.
    """

    def gflops(self, scalar: str) -> float:
        """Measure the peak rate of multiply-adds. `scalar` is "float" or "double"."""

    def matrix_gflops(self, scalar: str) -> float:
        """Measure the peak rate of the matrix units, or raise `DeviceError` if that is impossible.

        `scalar` is one of `MATRIX_SCALARS` in `runner.results.device`.
        """

    def memory_gbps(self) -> float:
        """Measure the peak bandwidth of device memory, on buffers much larger than the caches."""

    def transfer_gbps(self) -> tuple[float, float]:
        """Measure the bandwidth from pinned host memory to the device, and then back."""


class Executable(Protocol):
    """A variant that is built with one set of macros. Points of many sizes can use it."""

    build_s: float
    build_log: str  # What the compiler said, even if the driver's cache supplied the build.
    # The manifest's structs by name, with the offsets and sizes that the compiler gave them.
    structs: dict[str, ElementType]
    # True if the program has writable variables that keep their values from launch to launch.
    keeps_state: bool

    def require_limits(self, workload: Workload) -> None:
        """Skip the point if it exceeds a limit that is known only after the build."""

    def constant_buffers(self, workload: Workload) -> frozenset[str]:
        """Return the names of the buffers that a kernel takes in constant memory."""

    def bind(self, workload: Workload, memory: Mapping[str, Memory]) -> BoundLaunch:
        """Set the arguments of the point's launches. `memory` has each array's handle, by name.

        Binding an executable again may invalidate the `BoundLaunch` that was returned before.
        """

    def resources(self, launch: Launch) -> Resources:
        """Return what the kernel of this launch takes from the device, with its work-group size.

        Every point calls this, so it must not build anything or wait for the device.
        """

    def generated_code(self) -> bytes:
        """Return the compiler's output as the driver gives it, such as PTX or an ELF file."""

    def with_counter_copies(self, workload: Workload) -> Workload | None:
        """Rewrite a counting build so that its work-items spread over many copies of the counter.

        The counter is the last argument. In the rewritten kernel, that buffer holds the number of
        slots in one copy, then the number of copies, and from `COUNTER_HEADER_SLOTS` on the copies
        themselves. Return None if the source cannot be rewritten.
        """


class Compiler(Protocol):
    """Builds the user's kernels for one device. Its methods raise `PointAborted` to refuse."""

    def require_limits(self, workload: Workload, guard_overhead: int) -> None:
        """Skip the point if it exceeds a limit of the device that is known without a build."""

    def build(self, workload: Workload) -> Executable:
        """Compile the source, and check that the kernels' parameters match the manifest."""


@dataclass(frozen=True)
class CallProgram:
    """The built source of a call. The function gets `handle` under the name `program`."""

    handle: Any
    build_s: float
    build_log: str
    code: bytes  # This is the compiler's output, as `Executable.generated_code` returns it.


@dataclass(frozen=True)
class Returned:
    """An array on the device that a call returned, in place of writing into an output."""

    memory: Memory  # This starts at the array's first element, and `Queue.copy` accepts it.
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_contiguous: bool  # True if the elements lie in row-major order, with no gaps.
    owner: object  # The memory may be freed once nothing refers to this object.


class HostCode(Protocol):
    """Lends the queue and the buffers to a manifest's `call`. `runner.measure.calls` times it."""

    # The function can take these by name: `queue` on OpenCL, and `stream` on CUDA.
    handles: Mapping[str, Any]

    def build(self, workload: Workload) -> CallProgram:
        """Compile the variant's source with its macros, or raise `PointAborted`."""

    def lend(self, argument: ResolvedArgument, memory: Memory | None) -> Any:
        """Return what the function gets for a buffer, an image, a local array or a sampler.

        `memory` is None for the last two. Skip the point if the back end has no such object.
        """

    def lending(self) -> AbstractContextManager[None]:
        """Return the context in which the function runs. It is entered before the span begins.

        On CUDA, it makes our stream the current one of the libraries that are imported.
        """

    def as_returned(self, value: object) -> Returned | None:
        """Describe a value that the function returned. Give None if it is no array on the device.

        This runs inside the span. It makes the queue wait for work that the array names as pending.
        """

    def overlaps(self, returned: Returned, memory: Memory, nbytes: int) -> bool:
        """Whether a returned array shares memory with the first `nbytes` of one of our buffers."""

    def launch_empty(self) -> object:
        """Enqueue an empty kernel with no events of its own. As a call, it gives the floor."""

    def mark(self) -> Event:
        """Enqueue a command that does nothing, and whose place in time the device records."""

    def between(self, first: Event, last: Event) -> Event:
        """Return an event that lasts from one mark to a later one. `Queue.elapsed_s` accepts it."""

    def wait_for_other_work(self) -> None:
        """Block until the work on other queues has finished, if the API can wait for that."""


class Precompiler(Protocol):
    """Compiles in another process than the worker's, and puts no work on the device."""

    def precompile(self, workload: Workload) -> float | None:
        """Compile the source into a cache in which the worker's own build will find it.

        Return the time that belongs in `build_s`, or None if the source does not compile.
        """


@dataclass(frozen=True)
class Context:
    """An open device. The worker's `DeviceSession` owns it."""

    queue: Queue
    compiler: Compiler
    instruments: Instruments
    probes: Probes
    host_code: HostCode


class Backend(Protocol):
    """The functions that the module `runner.backends.NAME.backend` must define."""

    def devices(self) -> list[Device]:
        """List the devices that the driver offers. A listed device may still fail to open.

        A back end that is optional raises UserError to say why it has none.
        """

    def open_device(self, device_id: str) -> Context:
        """Open a device and build its instruments. Raise UserError if it is not listed."""

    def open_precompiler(self, device: Device) -> Precompiler | None:
        """Get ready to compile for a device. Return None if no cache could pass the builds on."""

    def translate_errors(self) -> AbstractContextManager[None]:
        """Return a context manager that turns the driver's own exceptions into `DeviceError`.

        Callers put it around a whole point or probe, so that no timed call pays for translation.
        """
