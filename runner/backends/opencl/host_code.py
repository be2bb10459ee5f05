"""Lend the OpenCL queue and the guarded buffers to a manifest's `call`, as pyopencl's objects."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl

from runner.backends.base import CallProgram, Returned
from runner.backends.opencl.executable import Compiler
from runner.backends.opencl.queue import Buffer, Event, Memory, Queue, within_parent
from runner.workload.arguments import Array, ImageSampler, ResolvedArgument
from runner.workload.workload import Workload


@dataclass(frozen=True)
class Span:
    """The time between two empty kernels. It has the attributes of an event that `Queue` reads."""

    first: Event
    last: Event

    @property
    def profile(self) -> "Span":
        return self

    @property
    def start(self) -> int:
        return self.first.profile.end

    @property
    def end(self) -> int:
        return self.last.profile.start

    def wait(self) -> None:
        self.last.wait()


@dataclass(frozen=True)
class _Part:
    """The memory of a returned array. It has the attributes of a sub-buffer that `Queue` reads.

    A real sub-buffer would have to start at an aligned offset.
    """

    associated_memobject: Buffer
    offset: int
    size: int


class HostCode:
    """Serves the calls on one OpenCL device. It implements `base.HostCode`."""

    def __init__(self, queue: Queue, compiler: Compiler, launch_empty: Callable[[], Event]) -> None:
        self._queue = queue
        self._compiler = compiler
        self.launch_empty = launch_empty
        self.handles: Mapping[str, Any] = {"queue": queue.commands}

    def build(self, workload: Workload) -> CallProgram:
        program, build_s = self._compiler.build_program(workload)
        handle = program.handle
        # pyopencl would create a new kernel for every use of `program.name`, which takes far longer
        # than a launch and prints a warning.
        vars(handle).update({name: cl.Kernel(handle, name) for name in program.kernel_names()})
        return CallProgram(handle, build_s, program.log, program.binary())

    def lend(self, argument: ResolvedArgument, memory: Memory | None) -> Any:
        if isinstance(argument, ImageSampler):
            return self._queue.create_sampler(argument)
        assert isinstance(argument, Array)
        if memory is None:
            return cl.LocalMemory(argument.nbytes)
        if isinstance(memory, cl.Image):
            return memory
        return _array_class()(
            self._queue.commands, argument.stored_shape, argument.type.dtype, data=memory
        )

    def lending(self) -> AbstractContextManager[None]:
        return nullcontext()

    def as_returned(self, value: object) -> Returned | None:
        array: Any = value
        if not isinstance(value, _array_class()) or array.context != self._queue.context:
            return None
        if not isinstance(array.base_data, cl.MemoryObjectHolder):  # This is shared virtual memory.
            return None
        if array.events:
            cl.enqueue_barrier(self._queue.commands, wait_for=array.events)
        whole, offset = within_parent(array.base_data)
        part = _Part(whole, offset + array.offset, array.nbytes)
        return Returned(part, array.shape, np.dtype(array.dtype), array.flags.c_contiguous, array)

    def overlaps(self, returned: Returned, memory: Memory, nbytes: int) -> bool:
        if isinstance(memory, cl.Image):
            return False
        part, (whole, start) = returned.memory, within_parent(memory)
        is_same_buffer = part.associated_memobject.int_ptr == whole.int_ptr
        return bool(is_same_buffer and start - part.size < part.offset < start + nbytes)

    def mark(self) -> Event:
        """Enqueue an empty kernel. Drivers disagree about the times of a real marker."""
        return self.launch_empty()

    def between(self, first: Any, last: Any) -> Span:
        return Span(first, last)

    def wait_for_other_work(self) -> None:
        """Do nothing, because OpenCL cannot wait for a queue that it is not given."""


def _array_class() -> Any:
    """Return `pyopencl.array.Array`. Only a sweep with a call pays for importing it."""
    import pyopencl.array

    return pyopencl.array.Array
