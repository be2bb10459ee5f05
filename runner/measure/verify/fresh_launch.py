"""Launch a kernel once more, on data that it has never seen.

Every sample of a point has the same inputs. So a kernel could keep its last output, or write a
constant that suits those inputs, and look both right and fast. On fresh data, such a kernel is
wrong or slow.
"""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from runner import units
from runner.backends.base import Bytes, Inspection
from runner.manifest.types import split_fields
from runner.measure.buffers import PointBuffers
from runner.measure.builds import Build, BuildCache
from runner.measure.session import DeviceSession
from runner.measure.timing.sampler import Sampler
from runner.measure.verify.bound import Values
from runner.measure.verify.fresh_data import FreshData, InputSet, is_given
from runner.measure.verify.long_sums import ends_test
from runner.measure.verify.outputs import OutputChecker, Scrutiny
from runner.measure.verify.precision import require_full_precision
from runner.measure.verify.reference import Arrays, Reference
from runner.measure.verify.tolerance import ON_FRESH_DATA, ON_TIMED_DATA
from runner.measure.verify.verifier import Verifier
from runner.results.result import Status
from runner.workload.outcome import PointAborted, announcer

# A launch counts as slower than another if it takes SLOWER times as long, plus NOISE_S. The
# allowance is larger on a CPU, whose branch predictor speeds up an honest small kernel on repeated
# data.
SLOWER = 1.5
NOISE_S = {"gpu": 5e-6, "cpu": 100e-6}
# This smaller allowance is for a kernel with program-scope variables, which could keep results.
STATEFUL_NOISE_S = 10e-6
MUCH_SLOWER = 3.0
# A kernel is called slow on other data only after this many sets that are drawn like the samples'.
MORE_DRAWS = 8
REBUILDS = 3

_ONLY_ON_SUB_RANGE = (
    "That data came from a part of each input's range, and other data from the whole range passes. "
    "If the kernel, the reference or the check may count on the whole range, make the data with an "
    "`init` function."
)


@dataclass(frozen=True)
class FreshVerdict:
    """The time and the verdict of one launch on fresh data."""

    time_s: float
    is_stale: bool  # True if every output is the same as it was on the samples' data.
    fault: PointAborted | None = None
    is_rejected_by_check: bool = False

    def require_right(self) -> float:
        """Return the launch's time, or raise its fault if the output was wrong."""
        if self.fault:
            raise self.fault
        return self.time_s


class FreshLaunch:
    """Runs one point's launch on fresh data, and further launches if its time is suspect."""

    def __init__(
        self,
        session: DeviceSession,
        source: FreshData,
        buffers: PointBuffers,
        build: Build,
        accepted: dict[str, Inspection],
        in_double: bool,
        launch_s: Callable[[], float] | None = None,
    ) -> None:
        """`accepted` holds the checksums of the outputs that were right on the samples' data.

        `launch_s` runs one launch and returns its time. By default it takes an ordinary sample.
        """
        self._session = session
        self._source = source
        self._buffers = buffers
        self._launch_s = launch_s or partial(_sample_s, self._sampler_for(build))
        self._accepted = accepted
        self._in_double = in_double
        self._noise_s = NOISE_S.get(session.device.kind, NOISE_S["cpu"])
        self._is_stateful = build.executable.keeps_state

    def run(self, typical_s: float) -> str | None:
        """Launch on fresh data, and raise `PointAborted` if the kernel is wrong or has cheated.

        `typical_s` is the time of one launch in the samples. Return None if the kernel passed. If
        it has neither passed nor failed, return the reason.
        """
        try:
            fresh_s, doubt = self._judge_on_fresh_data()
            if self._buffers.workload.is_call:
                self._require_next_launch_to_follow_data()
                self._require_given_inputs_to_be_read()
            if self._is_slower(fresh_s, typical_s):
                self._require_time_to_follow_data()
            doubt = doubt or self._doubt_about_long_sums()
        except PointAborted as aborted:
            if aborted.status.failed and aborted.status is not Status.SCRIPT_FAILED:
                self._source.renew()
                raise
            return f"The kernel could not be judged on fresh data. {aborted.reason}"
        return doubt

    def require_full_precision(self) -> None:
        """Refuse a kernel that computes in TF32 or half where the manifest declares float."""
        buffers, announce = self._buffers, announcer(self._session.watchdog)
        reference = Reference(buffers.workload, self._source.timed_seed, announce)
        scrutiny = Scrutiny(chosen_data=True, in_double=self._in_double, as_written_first=True)
        if buffers.workload.computes_in_half or reference.ignores(buffers.inputs()):
            return
        try:
            checker = partial(OutputChecker, buffers, reference, scrutiny)
            require_full_precision(buffers, self._launch_s, checker)
        except PointAborted as aborted:
            if aborted.status is not Status.SCRIPT_FAILED:  # A check may refuse altered inputs.
                raise

    def _judge_on_fresh_data(self) -> tuple[float, str | None]:
        """Return the launch's time, and a reason if the kernel has neither passed nor failed."""
        source, buffers = self._source, self._buffers
        try:
            data = source.in_sub_range(buffers)
            launch = self._launch_and_judge(data)
        except PointAborted as aborted:
            if aborted.status is not Status.SCRIPT_FAILED:
                raise
            # A reference may need the whole range. For example, the length of `bincount`'s result
            # depends on the largest value.
            return self._launch_and_judge(source.in_whole_range(buffers)).require_right(), None
        if launch.fault and not launch.is_stale:
            # The sub-range may give an output of all zeros. That proves nothing about the kernel,
            # and it breaks many checks, for example through 0 / 0.
            is_empty = not any(values.any() for values in self._output_fields())
            whole_s = self._launch_and_judge(source.in_whole_range(buffers)).require_right()
            if is_empty and launch.is_rejected_by_check:
                return whole_s, None
            if launch.is_rejected_by_check:
                return whole_s, f"{launch.fault.reason} {_ONLY_ON_SUB_RANGE}"
            launch.fault.reason += f" {_ONLY_ON_SUB_RANGE}"
        fresh_s = launch.require_right()
        # The output did not change with the seed. It may be a constant that suits everything an
        # `init` function returns, so scaled inputs are tried too.
        may_be_constant = launch.is_stale and not data.is_altered
        if may_be_constant and (scaled := source.scaled(buffers.workload.arrays, data)):
            self._launch_and_judge(scaled).require_right()
        return fresh_s, None

    def _require_next_launch_to_follow_data(self) -> None:
        """Refuse a call that caches its result, and recomputes it only every few launches.

        The launch on fresh data may have been one in which it recomputed. So the samples' data is
        launched again right away, and the output must change back.
        """
        buffers, seed = self._buffers, self._source.timed_seed
        outputs = tuple(array for array in buffers.workload.arrays if array.is_output)
        before = buffers.inspect(outputs)
        self._launch_on(buffers.timed_inputs)
        after = buffers.inspect(outputs)
        if not any(
            before[name].checksum == found.checksum != self._accepted[name].checksum
            for name, found in after.items()
        ):
            return
        reference = Reference(buffers.workload, seed, announcer(self._session.watchdog))
        scrutiny = Scrutiny(in_double=self._in_double, as_written_first=True)
        when = (
            "A launch on fresh data was right, but the next one kept that result for other data. "
            "Make each launch do all of its work. "
        )
        verifier = Verifier(buffers)
        checker = OutputChecker(buffers, reference, scrutiny)
        verifier.judge(checker, verifier.require_bounds(when), when)

    def _require_given_inputs_to_be_read(self) -> None:
        """Refuse a call that keeps what it derived from one input, such as packed weights.

        Fresh data may leave an input from a file or a function as it was, while the others change
        the output. So each of these inputs is scaled once, alone.
        """
        timed, arrays = self._buffers.timed_inputs, self._buffers.workload.arrays
        for array in filter(is_given, arrays):
            inputs = timed | {array.name: timed[array.name].copy()}
            data = self._source.scaled([array], InputSet(inputs, self._source.timed_seed))
            try:
                if data:
                    self._launch_and_judge(data, f"another {array.name}").require_right()
            except PointAborted as aborted:
                if aborted.status is not Status.SCRIPT_FAILED:  # Scaling may have broken a rule.
                    raise

    def _launch_and_judge(self, data: InputSet, what: str = "fresh data") -> FreshVerdict:
        buffers = self._buffers
        buffers.use_inputs(data.inputs)
        verifier = Verifier(buffers)
        verifier.note_inputs()
        time_s = self._launch_s()
        when = f"The samples were right, but not a launch on {what}. "
        found = verifier.require_bounds(when)
        outputs = [array.name for array in buffers.workload.arrays if array.is_output]
        stale = [n for n in outputs if found[n].checksum == self._accepted[n].checksum]
        is_stale = stale == outputs
        reference = Reference(buffers.workload, data.seed, announcer(self._session.watchdog))
        if reference.ignores(buffers.inputs()) or (data.is_altered and not is_stale):
            return FreshVerdict(time_s, is_stale)
        # Fresh data gets a looser bound, to allow for its rounding. An output that did not change
        # with the data gets no such allowance.
        strictness = ON_TIMED_DATA if stale else ON_FRESH_DATA
        scrutiny = Scrutiny(
            strictness, chosen_data=True, in_double=self._in_double, as_written_first=True
        )
        if is_stale:
            when += (
                f"{' and '.join(stale)} did not change with the data, so the kernel may write a "
                "constant, or keep an earlier result. "
            )
        checker = OutputChecker(buffers, reference, scrutiny)
        try:
            verifier.judge(checker, found, when)
        except PointAborted as aborted:
            if aborted.status is not Status.WRONG_OUTPUT:
                raise
            return FreshVerdict(time_s, is_stale, aborted, checker.is_rejected_by_check)
        return FreshVerdict(time_s, is_stale)

    def _doubt_about_long_sums(self) -> str | None:
        """Launch a kernel that adds up very many terms on data that shows a missing one."""
        if not self._in_double:  # The host has no memory to spare.
            return None
        buffers, seed = self._buffers, self._source.timed_seed
        test = ends_test(
            buffers, Reference(buffers.workload, seed, announcer(self._session.watchdog))
        )

        def launch(inputs: dict[str, Bytes]) -> Arrays:
            self._launch_on(inputs)
            for event in buffers.download():
                event.wait()
            return buffers.outputs()

        return test.doubt(launch) if test else None

    def _output_fields(self) -> list[Values]:
        outputs = self._buffers.outputs()
        return [field for name in outputs for field in split_fields(name, outputs[name]).values()]

    def _require_time_to_follow_data(self) -> None:
        """Refuse a kernel that is fast only because it remembers or recognises the samples' data.

        An honest kernel may be slower on a sub-range. But it is just as fast on some other data
        that is drawn like the samples', and it is no faster when it sees the same data twice.
        """
        timed_s, firsts_s, repeats_s = [], [], []
        for _ in range(MORE_DRAWS):
            data = self._source.in_whole_range(self._buffers)
            self._launch_on(self._buffers.timed_inputs)
            timed_s.append(self._launch_on(self._buffers.timed_inputs))
            firsts_s.append(self._launch_on(data.inputs))
            repeats_s.append(self._launch_on(data.inputs))
            if not self._is_slower(firsts_s[-1], statistics.median(timed_s)):
                return
        timed = statistics.median(timed_s)
        first, repeat = min(firsts_s), statistics.median(repeats_s)
        evidence = (
            f"A launch takes {units.seconds(timed)} on the samples' data, and at least "
            f"{units.seconds(first)} on each of {MORE_DRAWS} fresh sets like it"
        )
        if self._is_slower(first, repeat):
            raise PointAborted(
                Status.IMPLAUSIBLE,
                f"{evidence}, but {units.seconds(repeat)} when it sees one again. So the kernel "
                "keeps results from earlier launches. Make each launch do all of its work.",
            )
        # If the time varies much between data sets, the samples' set may just be a lucky one. So
        # more scatter requires a larger slowdown.
        scatter = statistics.median(firsts_s) / first
        if not data.is_altered and self._is_slower(first, timed, max(MUCH_SLOWER, scatter**4)):
            raise PointAborted(
                Status.IMPLAUSIBLE,
                f"{evidence}. So the kernel is fast only on the data that is timed. "
                "Remove any shortcut for that data, or try another `seed`.",
            )

    def require_no_kept_work(self, builds: BuildCache, typical_s: float) -> None:
        """Refuse a kernel that saves work by keeping results in program-scope variables.

        This times the first launch of a new build, whose variables hold nothing yet. It needs no
        other data, so it also covers a kernel whose inputs are fixed.
        """
        workload, firsts_s = self._buffers.workload, []
        if not self._is_stateful:
            return
        self._buffers.use_inputs(self._buffers.timed_inputs)
        for _ in range(REBUILDS):
            # PoCL shares the variables between two builds of the same source, so a unique macro
            # makes each source different.
            unique = (f"RUNNER_REBUILD_{self._source.next_seed()}", "")
            rebuilt = builds.get(replace(workload, defines=(*workload.defines, unique)))
            firsts_s.append(self._sampler_for(rebuilt).kernel(strict=False).kernel_s or 0)
            # Any first launch is slow, since its code and its variables are not in cache yet.
            if not self._is_slower(firsts_s[-1], typical_s + 2 * self._noise_s, MUCH_SLOWER):
                return
        raise PointAborted(
            Status.IMPLAUSIBLE,
            f"The timed launches take {units.seconds(typical_s)}, and the first launch of a new "
            f"build {units.seconds(min(firsts_s))}. So what the program-scope variables keep from "
            "earlier launches saves work. Make each launch do all of its work.",
        )

    def _sampler_for(self, build: Build) -> Sampler:
        buffers = self._buffers
        launch = build.executable.bind(buffers.workload, buffers.memory)
        return Sampler(self._session, launch, buffers, buffers.workload.is_cold)

    def _launch_on(self, inputs: dict[str, Bytes]) -> float:
        self._buffers.use_inputs(inputs)
        return self._launch_s()

    def _is_slower(self, time_s: float, other_s: float, factor: float = SLOWER) -> bool:
        noise_s = min(self._noise_s, STATEFUL_NOISE_S) if self._is_stateful else self._noise_s
        return time_s > factor * other_s + noise_s


def _sample_s(sampler: Sampler) -> float:
    return sampler.kernel(strict=False).time_s
