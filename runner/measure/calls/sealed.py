"""Prove that all of a call's work lies inside its timed span, with a sealed launch.

A call could work on another queue, or in a thread, before its span begins or after it ends. No API
shows all such work. So in a sealed launch the inputs are zeros until just before the span, and the
outputs are copied away just after it. If that copy is right, the work was done in between.
"""

import statistics
import time
from functools import partial

from runner import units
from runner.backends.base import Bytes, Event, Inspection
from runner.manifest.code import scripts
from runner.manifest.data.files import is_data_file
from runner.measure.buffer_cache import BufferCache
from runner.measure.buffers import PointBuffers
from runner.measure.builds import Build
from runner.measure.calls.executable import LONGEST_HOLD_S, BoundCall
from runner.measure.session import DeviceSession
from runner.measure.timing.sampler import Sampler
from runner.measure.verify.fresh_launch import MUCH_SLOWER, NOISE_S, SLOWER
from runner.measure.verify.outputs import OutputChecker
from runner.measure.verify.verifier import CALL_RULE, Verifier
from runner.results.result import Status
from runner.workload.arguments import Array
from runner.workload.outcome import PointAborted
from runner.workload.workload import Workload

# Other programs can slow any one launch, so a call is refused only after this many slow ones.
TRIES = 12
# On a busy CPU, the hold and the flush use up the process's time slice, so the operating system
# interrupts every sealed launch. A call on a CPU therefore gets this many more tries. Each starts
# after a pause, and has a short hold and no flush.
BRIEF_TRIES = {"cpu": 48}
BRIEF_HOLD_S = 200e-6
PAUSE_S = 0.003
RELOADS = 5
# Putting the inputs in place may leave the caches colder than in the samples. That can excuse a
# slowdown of up to this factor.
COLDER_CACHES = 4
# The copies before and after the span may take this many times as long as on a quiet device, plus
# COPY_NOISE_S. Any further time is counted as the call's work.
COPY_FACTOR = 2
COPY_NOISE_S = 30e-6
COPY_TRIALS = 3
EXTRA_HOLD_S = 0.002  # The host must also enqueue those copies during the hold.


class CallBuffers(PointBuffers):
    """The buffers of a call, with a spare one on the device for each input and output.

    A spare buffer hides an input before a sealed launch, and holds an output after it. From the
    first such launch on, the outputs are read from the spare buffers.
    """

    def __init__(
        self,
        workload: Workload,
        session: DeviceSession,
        buffer_cache: BufferCache,
        inputs: dict[str, Bytes],
    ) -> None:
        super().__init__(workload, session, buffer_cache, inputs)
        self._session = session
        self._spare = {}
        for array in workload.arrays:
            if array.is_input or array.is_output:
                block = buffer_cache.block(self._instruments, "spare", array.position, array.nbytes)
                self._spare[array.name] = self._instruments.guard(block, array.nbytes, 0)
        self._input_arrays = [array for array in workload.arrays if array.is_input]
        self._output_arrays = [array for array in workload.arrays if array.is_output]
        # The key says whether the flush is among the commands.
        self.quiet_s: dict[bool, tuple[float, float]] = {}
        self.time_the_copies()
        self._is_sealed = False

    def time_the_copies(self) -> None:
        """Time the copies before and after a sealed span, and store those times in `quiet_s`.

        None of the call's work may be running, or it would be counted as part of the copies.
        """
        for flush in {False, self.workload.is_cold}:
            trials = [self._one_trial(flush) for _ in range(COPY_TRIALS)]
            before_s, after_s = map(statistics.median, zip(*trials, strict=True))
            self.quiet_s[flush] = before_s, after_s

    def hide_inputs(self) -> None:
        """Move the inputs away. Zeros take their place, because zeros are valid indices too."""
        for array in self._input_arrays:
            self._queue.copy(self._spare[array.name].data, self.memory[array.name], array.nbytes)
            self._fill(array, 0)

    def show_inputs(self, flush: bool) -> Event:
        """Put the inputs back, poison the outputs and perhaps flush. Return a mark before all that.

        Nothing here waits for the device.
        """
        mark = self._session.host_code.mark()
        for array in self._input_arrays:
            self._queue.copy(self.memory[array.name], self._spare[array.name].data, array.nbytes)
        self.poison_outputs()
        if flush:
            self._instruments.flush()
        return mark

    def keep_outputs(self, end_mark: Event) -> float:
        """Copy the outputs away, and return the time from `end_mark` until the device is idle."""
        self._is_sealed = True
        for array in self._output_arrays:
            self._queue.copy(self._spare[array.name].data, self.memory[array.name], array.nbytes)
        host_code = self._session.host_code
        host_code.wait_for_other_work()
        tail = host_code.between(end_mark, host_code.mark())
        self._queue.wait()
        return self._queue.elapsed_s(tail)

    def download(self) -> list[Event]:
        if not self._is_sealed:
            return super().download()
        outputs = self._outputs.items()
        return [self._queue.download(data, self._spare[name].data) for name, data in outputs]

    def inspect(self, arrays: tuple[Array, ...]) -> dict[str, Inspection]:
        found = super().inspect(arrays)
        names = [array.name for array in arrays if array.is_output and self._is_sealed]
        kept = self._instruments.inspect([self._spare[name] for name in names])
        for name, copy in zip(names, kept, strict=True):
            found[name] = Inspection(copy.checksum, copy.may_hold_nan, found[name].damaged_at)
        return found

    def _one_trial(self, flush: bool) -> tuple[float, float]:
        """Return how long the commands before and after a sealed span take, with no call."""
        host_code = self._session.host_code
        self._queue.wait()
        first = self.show_inputs(flush)
        last = host_code.mark()
        after_s = self.keep_outputs(last)
        return self._queue.elapsed_s(host_code.between(first, last)), after_s


class SealedLaunches:
    """Runs the sealed launches of one point. Use it only after all the point's other launches."""

    def __init__(self, session: DeviceSession, build: Build, buffers: CallBuffers) -> None:
        self._session = session
        self._buffers = buffers
        self._bind = partial(build.executable.bind, buffers.workload, buffers.memory)
        self._noise_s = NOISE_S.get(session.device.kind, NOISE_S["cpu"])
        launch = self._bind()
        assert isinstance(launch.host_side, BoundCall)
        self._call = launch.host_side
        # This launch shows how long the queue must be held.
        Sampler(session, launch, buffers, cold=False).wall()

    def launch_s(self) -> float:
        """Run one sealed launch. Return its span, plus the time of any work just outside it."""
        return sum(self._launch(is_sealed=True))

    def require_work_inside_span(
        self, verifier: Verifier, checker: OutputChecker, typical_s: float
    ) -> None:
        """Refuse a call that is wrong or slow when it is sealed. `typical_s` is a sample's span."""
        noise_s = self._noise_s
        when = (
            "The samples were right, but not a launch whose inputs arrived as its span began, and "
            "whose outputs were taken as it ended. The call works outside its span, or keeps an "
            "earlier result. "
        )
        sealed_s, open_s, limit_s = [], [], typical_s
        for _ in range(TRIES):
            sealed_s.append(self.launch_s())
            verifier.require_later(checker, when)
            if sealed_s[-1] <= SLOWER * limit_s + noise_s:
                return
            # If another program has started to use the device, the runner's own copies around the
            # span are slower now, so their usual time is measured again. No work of the call can
            # inflate that time: its outputs were right, so it has finished.
            self._buffers.time_the_copies()
            open_s.append(self._launch(is_sealed=False)[0])
            most_s = COLDER_CACHES * (typical_s + noise_s)
            limit_s = min(max(typical_s, statistics.median(open_s)), most_s)
        for _ in range(BRIEF_TRIES.get(self._session.device.kind, 0)):
            time.sleep(PAUSE_S)
            sealed_s.append(sum(self._launch(is_sealed=True, is_brief=True)))
            verifier.require_later(checker, when)
            if sealed_s[-1] <= SLOWER * limit_s + noise_s:
                return
        cause = "So some of its work is outside the span."
        if (state := self._session.monitor.end()) and state.other_load:
            cause = (
                f"{state.other_load} That can be the cause, so measure again when the device is "
                "free. Otherwise, some of the call's work is outside the span."
            )
        raise PointAborted(
            Status.IMPLAUSIBLE,
            f"The call's span is {units.seconds(typical_s)}, but it needs at least "
            f"{units.seconds(min(sealed_s))} from the arrival of its inputs until its outputs are "
            f"ready. {cause} {CALL_RULE}",
        )

    def require_no_kept_result(self, typical_s: float) -> None:
        """Refuse a call with no varying input that is much slower when its script has just loaded.

        Fresh data cannot show that such a call keeps its result. A first launch proves nothing if
        the host's time is in its span, because that may be a compiler's time.
        """
        session, buffers, firsts_s = self._session, self._buffers, []
        if any(array.is_input and _varies(array) for array in buffers.workload.arrays):
            return
        for _ in range(RELOADS):
            scripts.forget_loaded()
            session.expect_launch()
            call = self._bind().host_side
            assert isinstance(call, BoundCall)
            buffers.poison()
            buffers.restore()
            call.hold_queue(session.clock.hold_for, LONGEST_HOLD_S)
            (span,) = call.enqueue()
            session.queue.wait()
            firsts_s.append(span_s := session.queue.elapsed_s(span))
            if call.host_s(span_s) or span_s <= MUCH_SLOWER * (typical_s + 2 * self._noise_s):
                return
        raise PointAborted(
            Status.IMPLAUSIBLE,
            f"The timed launches take {units.seconds(typical_s)}, and the first one after the "
            f"call's file is loaded {units.seconds(min(firsts_s))}. So what the call keeps from "
            "earlier launches saves work. Make each launch do all of its work.",
        )

    def _launch(self, is_sealed: bool, is_brief: bool = False) -> tuple[float, float]:
        """Return the span of one launch, and the unexplained time before and after it.

        A launch that is not sealed has the same copies, but its inputs are there during the hold.
        """
        session, buffers, call = self._session, self._buffers, self._call
        session.expect_launch()
        buffers.poison()
        buffers.restore()
        call.spoil_returned()
        buffers.hide_inputs()
        flush = buffers.workload.is_cold and not is_brief
        if is_sealed:
            call.hold_queue(session.clock.hold_for, BRIEF_HOLD_S if is_brief else EXTRA_HOLD_S)
        shown = buffers.show_inputs(flush)
        if not is_sealed:
            call.hold_queue(session.clock.hold_for, EXTRA_HOLD_S)
        (span,) = call.enqueue()
        after_s = buffers.keep_outputs(call.end_mark)
        span.wait()
        before_s = session.queue.elapsed_s(session.host_code.between(shown, call.start_mark))
        copies_after = 2 if call.returned else 1
        quiet_before_s, quiet_after_s = buffers.quiet_s[flush]
        outside_s = _excess_s(before_s, quiet_before_s)
        outside_s += _excess_s(after_s, copies_after * quiet_after_s)
        return session.queue.elapsed_s(span), outside_s


def _varies(array: Array) -> bool:
    """Whether another seed can give this input other values."""
    return array.init != "zeros" and not is_data_file(array.init)


def _excess_s(time_s: float, quiet_s: float) -> float:
    return max(0.0, time_s - COPY_FACTOR * quiet_s - COPY_NOISE_S)
