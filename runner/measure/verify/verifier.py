"""Check what a launch left on the device: its guard zones, its inputs and its outputs."""

from runner import units
from runner.backends.base import Inspection
from runner.measure.buffers import PointBuffers
from runner.measure.verify.outputs import OutputChecker
from runner.results.result import Status
from runner.workload.arguments import Array
from runner.workload.outcome import PointAborted

CALL_RULE = (
    "A call must enqueue all its work on the queue or stream that it is given, before it returns. "
    "Work on another one must wait for that queue, which must then wait for the work."
)
CALL_OUTPUT_RULE = (
    "A call must write into its outputs, or return them as arrays on the device. `y = ...` only "
    "rebinds the name, and a returned NumPy array, tuple, function or coroutine is ignored."
)


class Verifier:
    """Inspects one point's buffers after a launch, and aborts it as `wrong_output` on a fault.

    Some methods take `when`, a sentence that says which launch is meant. The reason for a fault
    starts with that sentence.
    """

    def __init__(self, buffers: PointBuffers) -> None:
        self._buffers = buffers
        self._workload = buffers.workload
        self._uploaded: dict[str, Inspection] = {}
        # This holds each buffer's checksum after the verified launch.
        self.accepted: dict[str, Inspection] = {}

    def note_inputs(self) -> None:
        """Record the checksums of the inputs. Call this after an upload and before the launch."""
        inputs = tuple(array for array in self._workload.arrays if array.role == "in")
        self._uploaded = self._buffers.inspect(inputs)

    def require_bounds(self, when: str) -> dict[str, Inspection]:
        """Require intact guard zones and unchanged inputs, and return each buffer's inspection."""
        found = self._buffers.inspect(self._workload.arrays)
        for array in self._workload.arrays:
            if (offset := found[array.name].damaged_at) is not None:
                # Memory beyond the guard zone may be damaged too, so the worker is replaced.
                reason = when + self._describe_stray_write(array, offset)
                raise PointAborted(Status.WRONG_OUTPUT, reason, tainted=True)
        for array in self._workload.arrays:
            before = self._uploaded.get(array.name)
            if before and before.checksum != found[array.name].checksum:
                offset = self._buffers.first_change(array)
                raise PointAborted(
                    Status.WRONG_OUTPUT,
                    f"{when}The kernel changed its input {array.name}, first at element "
                    f"{offset // array.type.nbytes} (byte offset {offset}). "
                    "If it does that on purpose, use role inout.",
                )
        return found

    def require_first_bounds(self) -> None:
        """Check the first launch's guard zones and inputs, and record its checksums.

        Call this after its outputs are downloaded. The device may then start other launches, while
        the host runs `require_first_outputs`.
        """
        self.accepted = self.require_bounds("")
        self._buffers.is_first_launch_over = True

    def require_first_outputs(self, checker: OutputChecker) -> None:
        """Check the downloaded outputs of the first launch. This uses only the host."""
        self._require_outputs(checker, self.accepted, "")

    def require_later(self, checker: OutputChecker, when: str) -> None:
        """Check a later launch. Its outputs are downloaded only if their checksums have changed."""
        found = self.require_bounds(when)
        outputs = (a.name for a in self._workload.arrays if a.is_output and a.name in self.accepted)
        if any(found[name].checksum != self.accepted[name].checksum for name in outputs):
            self.judge(checker, found, when)

    def judge(self, checker: OutputChecker, found: dict[str, Inspection], when: str) -> None:
        """Download and judge the outputs of a later launch. `found` is from `require_bounds`."""
        for event in self._buffers.download():
            event.wait()
        self._require_outputs(checker, found, when)

    def _require_outputs(
        self, checker: OutputChecker, found: dict[str, Inspection], when: str
    ) -> None:
        with_nans = {name for name in found if found[name].may_hold_nan}
        fault = checker.fault(with_nans, later=found is not self.accepted)
        if not fault:
            return
        kept = [a.name for a in self._workload.arrays if a.role == "scratch" and not a.reset]
        if when and kept:
            fault += f" If {' or '.join(kept)} must start afresh, give it `reset: true`."
        may_be_unwritten = any(a.is_output and a.name in with_nans for a in self._workload.arrays)
        if self._workload.is_call and may_be_unwritten and not when:
            fault += f" {CALL_OUTPUT_RULE}"
        if self._workload.is_call and (may_be_unwritten or (when and self.accepted)):
            fault += f" {CALL_RULE}"
        aborted = PointAborted(Status.WRONG_OUTPUT, when + fault)
        if error := checker.error:
            aborted.rel_error, aborted.max_abs_error = error.rel_error, error.max_abs_error
        raise aborted

    def _describe_stray_write(self, array: Array, offset: int) -> str:
        elements = array.nbytes // array.type.nbytes
        text = (
            f"The kernel wrote {'before the start' if offset < 0 else 'past the end'} of "
            f"{array.name}, at element {offset // array.type.nbytes} of {elements} "
            f"(byte offset {offset})."
        )
        if rounded := [launch for launch in self._workload.launches if launch.rounded_up]:
            text += (
                f" global_size was rounded up to {units.extent(rounded[0].global_size)}: add a "
                "bounds test to the kernel, or set `round_up: false` in the manifest."
            )
        return text
