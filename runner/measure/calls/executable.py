"""Run a manifest's `call` between two marks on the queue, so that it is timed like a kernel."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter
from typing import Any, NamedTuple, Protocol

from runner import units
from runner.backends.base import (
    BoundLaunch,
    CallProgram,
    Compiler,
    Event,
    Executable,
    HostCode,
    Memory,
    Queue,
    Returned,
)
from runner.errors import UserError, unknown
from runner.manifest.code import scripts
from runner.manifest.types import ElementType, element_type
from runner.results.resources import Resources
from runner.results.result import Status
from runner.workload.arguments import Array, NullPointer, ResolvedArgument, Scalar
from runner.workload.outcome import PointAborted, skip, user_code
from runner.workload.workload import Launch, Workload

# The queue is held for this many times as long as the function last needed, plus HOLD_MARGIN_S.
HOLD_FACTOR = 3
HOLD_MARGIN_S = 300e-6
LONGEST_HOLD_S = 0.05
# A call without input data could do its work during the hold, and no sealed launch would show it.
# So such a call gets no hold that is longer than this.
LONGEST_UNSEALED_HOLD_S = 1e-3


class CallSession(Protocol):
    """The parts of an open device that a call needs. A `DeviceSession` has them."""

    @property
    def queue(self) -> Queue: ...
    @property
    def compiler(self) -> Compiler: ...
    @property
    def host_code(self) -> HostCode: ...


class CallCompiler:
    """Loads calls, and passes kernels to the back end's compiler. It implements `base.Compiler`."""

    def __init__(self, session: CallSession) -> None:
        self._session = session
        self.require_limits = session.compiler.require_limits

    def build(self, workload: Workload) -> Executable:
        if workload.is_call:
            return CallExecutable(self._session, workload)
        return self._session.compiler.build(workload)


class CallExecutable:
    """A variant's `call`, with its built source if it takes one. It implements `base.Executable`.

    The `BuildCache` owns it.
    """

    def __init__(self, session: CallSession, workload: Workload) -> None:
        """Import the function's file and build the source, or raise `PointAborted`."""
        self._session = session
        variant = workload.resolved.variant
        self._target, self._folder = str(variant.spec.call), variant.sources.folder
        with _errors_of(workload):
            takes_program = scripts.accepted_names(self._target, self._folder, ["program"])
        self._program: CallProgram | None = None
        if takes_program and variant.sources.text:
            self._program = session.host_code.build(workload)
        self.build_s = self._program.build_s if self._program else 0.0
        self.build_log = self._program.build_log if self._program else ""
        self.structs: dict[str, ElementType] = {}
        self.keeps_state = False

    def require_limits(self, workload: Workload) -> None:
        """Do nothing, because only the function knows what it will launch."""

    def constant_buffers(self, workload: Workload) -> frozenset[str]:
        return frozenset()

    def bind(self, workload: Workload, memory: Mapping[str, Memory]) -> BoundLaunch:
        """Bind the function to the point's values. It cannot take `seed`, which gives the data."""
        resolved = workload.resolved
        offered = {"dtype": element_type("real", resolved.point.dtype).dtype, **resolved.names}
        offered |= {one.name: self._lend(one, memory) for one in workload.arguments}
        offered |= self._session.host_code.handles
        if self._program:
            offered["program"] = self._program.handle
        with _errors_of(workload):
            function = scripts.bind(self._target, self._folder, offered)
        return BoundCall(self._session, function, workload, memory).as_launch()

    def resources(self, launch: Launch) -> Resources:
        return Resources()

    def generated_code(self) -> bytes:
        return self._program.code if self._program else b""

    def with_counter_copies(self, workload: Workload) -> Workload | None:
        return None

    def _lend(self, argument: ResolvedArgument, memory: Mapping[str, Memory]) -> Any:
        if isinstance(argument, NullPointer):
            return None
        if isinstance(argument, Scalar):
            return argument.packed[0] if argument.type.width == 1 else argument.packed.copy()
        return self._session.host_code.lend(argument, memory.get(argument.name))


class _Hold(NamedTuple):
    """A spinning kernel that holds the queue, and the host's time at which it was enqueued."""

    event: Event
    enqueued_at: float


class BoundCall:
    """A call's function with one point's arguments. It implements `base.HostSide`.

    Without a `workload` the function has no outputs. That is how the launch floor is measured.
    """

    # These two marks enclose the last launch's span.
    start_mark: Event
    end_mark: Event

    def __init__(
        self,
        session: CallSession,
        function: Callable[[], object],
        workload: Workload | None = None,
        memory: Mapping[str, Memory] | None = None,
    ) -> None:
        self._session = session
        self._function = function
        self._workload = workload
        self._memory = memory or {}
        self._arrays = {array.name: array for array in workload.arrays} if workload else {}
        self._outputs = {name: one for name, one in self._arrays.items() if one.is_output}
        self._can_be_sealed = any(a.is_input and a.init != "zeros" for a in self._arrays.values())
        self._needs_s = 0.0  # This is how long the function took when nothing held it up.
        self._next_hold: _Hold | None = None
        self._is_next_hold_refused = False
        # These describe the last launch. The times are by the host's clock.
        self._hold: _Hold | None = None
        self._began_at = self._returned_at = 0.0
        # The arrays that the last launch returned. They must live until their copies are done.
        self.returned: dict[str, Returned] = {}

    def as_launch(self) -> BoundLaunch:
        return BoundLaunch(self.enqueue, (None,), self)

    def hold_queue(self, spin: Callable[[float], Event], extra_s: float = 0.0) -> None:
        """Keep the device busy for longer than the function needs to enqueue its work.

        The hold ends by itself, so a function that synchronises only waits for it. `extra_s` is
        for the launches that check a call, whose times are not reported.
        """
        queue = self._session.queue
        queue.wait()
        # Freeing a buffer makes NVIDIA's OpenCL driver wait for the device. So the arrays that the
        # previous launch returned are freed now, when the device is idle. Just after the timed
        # span, that wait would look like work that the call does outside its span.
        self.returned = {}
        held_at = perf_counter()
        hold_s = min(HOLD_FACTOR * self._needs_s + HOLD_MARGIN_S, LONGEST_HOLD_S)
        if hold_s > LONGEST_UNSEALED_HOLD_S and not (self._can_be_sealed or extra_s):
            self._is_next_hold_refused = True
            return
        hold = spin(hold_s + extra_s)
        queue.submit()
        self._next_hold = _Hold(hold, held_at)

    def enqueue(self) -> list[Event]:
        """Call the function between two marks, and then copy what it returned into the outputs."""
        host_code = self._session.host_code
        self._hold, self._next_hold = self._next_hold, None
        is_hold_refused, self._is_next_hold_refused = self._is_next_hold_refused, False
        with _errors_of(self._workload, is_launch=True), host_code.lending():
            self.start_mark = host_code.mark()
            if is_hold_refused:
                # A busy device may reach the mark late, and the function must not start before it.
                self._session.queue.wait()
            self._began_at = perf_counter()
            # The result is read before the end mark. So whatever a lazy object computes when it is
            # read is inside the span.
            returned = self._read(self._function())
            self._returned_at = perf_counter()
            self.end_mark = host_code.mark()
        if not self._hold:
            self._needs_s = self._returned_at - self._began_at
        self.returned = {name: one for name, one in returned.items() if self._is_new(name, one)}
        for name, array in self.returned.items():
            self._session.queue.copy(self._memory[name], array.memory, self._outputs[name].nbytes)
        return [host_code.between(self.start_mark, self.end_mark)]

    def spoil_returned(self) -> None:
        """Overwrite the arrays that the last launch returned, so that they cannot be used again.

        Call this when the outputs hold their poison, which is what those arrays get.
        """
        for name, array in self.returned.items():
            self._session.queue.copy(array.memory, self._memory[name], self._outputs[name].nbytes)

    def host_s(self, span_s: float) -> float:
        span_began_at = self._began_at
        if self._hold:
            held_s = self._session.queue.span_s(self._hold.event, self.start_mark)
            span_began_at = self._hold.enqueued_at + held_s
            if self._returned_at <= span_began_at:
                self._needs_s = self._returned_at - self._began_at
        return min(max(0.0, self._returned_at - span_began_at), span_s)

    def _read(self, result: object) -> dict[str, Returned]:
        """Return the outputs that the function gave back. A value such as an event gives none."""
        describe = self._session.host_code.as_returned
        if not isinstance(result, Mapping):
            array = describe(result) if len(self._outputs) == 1 else None
            return dict.fromkeys(self._outputs, array) if array else {}
        found = {}
        for name, value in result.items():
            if name not in self._outputs:
                raise UserError(f"{self._target} returns {unknown('output', name, self._outputs)}")
            if not (array := describe(value)):
                raise UserError(
                    f"{self._target} returns a {type(value).__name__} for {name}, which is no "
                    f"array on the device. Return one, or write into {name}."
                )
            found[name] = array
        return found

    def _is_new(self, name: str, returned: Returned) -> bool:
        """Whether an array must be copied into its output. Refuse an array that is not ready.

        That copy is not timed, so it must not be what does the work.
        """
        overlaps, output = self._session.host_code.overlaps, self._outputs[name]
        if problem := _mismatch(returned, output):
            raise PointAborted(Status.SCRIPT_FAILED, f"{self._target} returns {name} {problem}.")
        if not returned.is_contiguous:
            raise PointAborted(
                Status.WRONG_OUTPUT,
                f"{self._target} returns {name} as a strided view, so its elements have not been "
                "moved yet. Return a contiguous array.",
            )
        for other in self._arrays.values():
            if other.role != "scratch" and overlaps(
                returned, self._memory[other.name], other.nbytes
            ):
                if other is output:
                    return False
                raise PointAborted(
                    Status.WRONG_OUTPUT,
                    f"{self._target} returns the memory of {other.name} as {name}, so nothing has "
                    f"written {name}. Return a new array, or write into {name}.",
                )
        return True

    @property
    def _target(self) -> str | None:
        return self._workload.resolved.variant.spec.call if self._workload else None


def _mismatch(returned: Returned, output: Array) -> str | None:
    """Say how a returned array's type or shape differs from its output's. A flat array suits."""
    if returned.dtype != output.type.dtype:
        return f"as {returned.dtype}, and the manifest declares {output.type.name}"
    given, wanted = (
        [n for n in shape if n != 1] for shape in (returned.shape, output.stored_shape)
    )
    if given not in (wanted, [output.nbytes // returned.dtype.itemsize]):
        shape = units.extent(returned.shape) or "()"
        return f"with shape {shape}, and the buffer has {units.extent(output.stored_shape)}"
    return None


@contextmanager
def _errors_of(workload: Workload | None, is_launch: bool = False) -> Iterator[None]:
    """Turn an error of the function into `script_failed`. A rival's missing library is a skip.

    An error during a launch is the point's failure, as a kernel's is, and not a mistake in the
    manifest. For example, a library may refuse only some of the params that `tune` tries.
    """
    variant = workload.resolved.variant if workload else None
    try:
        with user_code(f"The call {variant.spec.call}" if variant else "The empty call"):
            try:
                yield
            except (ImportError, UserError) as error:
                cause = error if isinstance(error, ImportError) else error.__cause__
                if variant and variant.spec.rival and isinstance(cause, ImportError):
                    raise skip(f"Variant {variant.name} {_missing(cause)}") from None
                raise
    except PointAborted as aborted:
        aborted.manifest_at_fault &= not is_launch
        if variant and aborted.status is Status.SCRIPT_FAILED and not variant.spec.backend:
            aborted.reason += _cuda_hint(variant.spec.backend_name)
        raise


def _cuda_hint(backend: str) -> str:
    """Suggest `backend: cuda` if a call on OpenCL has loaded a CUDA library.

    Such a library fails on OpenCL's arrays, and its own message does not name the cause.
    """
    loaded = [name for name in ("triton", "cupy", "torch") if name in sys.modules]
    if backend == "cuda" or not loaded:
        return ""
    return f"\nThis call got OpenCL's arrays. If it uses {loaded[0]}, give it `backend: cuda`."


def _missing(error: ImportError) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
        return f"needs the module {error.name}. Try `pip install {package}`."
    return f"cannot run here. {error}"
