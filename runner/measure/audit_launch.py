"""The worker's side of `audit`: launch a point once on a chosen input, and check the outputs."""

import numpy as np

from runner.backends.base import Bytes
from runner.manifest.arguments import Distribution
from runner.measure.buffer_cache import BufferCache
from runner.measure.buffers import PointBuffers
from runner.measure.builds import Build
from runner.measure.inputs import Window, make_inputs, random_bytes
from runner.measure.session import DeviceSession
from runner.measure.timing.sampler import Sampler
from runner.measure.verify.outputs import OutputChecker, Scrutiny
from runner.measure.verify.reference import Reference
from runner.measure.verify.tolerance import ON_EXTREME_DATA
from runner.measure.verify.verifier import Verifier
from runner.measure.verify.weakness import ALL_VERSIONS
from runner.results.result import Status
from runner.workload.arguments import Array
from runner.workload.audit_inputs import INPUTS, USUAL, AuditPoint, range_of
from runner.workload.outcome import PointAborted, TimeIsUp, announcer, time_limit
from runner.workload.workload import Workload

_AS_IN_A_SWEEP = Scrutiny(
    as_written_first=True, test_the_reference=True, spoiled_outputs=ALL_VERSIONS
)
_ON_CHOSEN_INPUT = Scrutiny(ON_EXTREME_DATA, chosen_data=True)


def launch_on_input(
    session: DeviceSession,
    buffer_cache: BufferCache,
    point: AuditPoint,
    workload: Workload,
    build: Build,
    seed: int,
) -> OutputChecker:
    """Launch the kernel on the input that `point.input` names, and return the checker used.

    Raises `PointAborted` with `wrong_output` if the kernel is wrong. The status is `script_failed`
    if the manifest's Python cannot judge the kernel on this input.
    """
    announce = announcer(session.watchdog)
    window = _window(point.input, buffer_cache, seed)
    inputs = make_inputs(workload, buffer_cache, seed, announce, window)
    session.watchdog.expect("set-up")
    buffers = PointBuffers(workload, session, buffer_cache, inputs)
    reference = Reference(workload, seed, announce)
    is_usual = point.input == USUAL
    spec = workload.resolved.variant.spec
    if not is_usual and (spec.reference or spec.check) and reference.ignores(buffers.inputs()):
        raise PointAborted(Status.SCRIPT_FAILED, "The expected answer does not follow the inputs.")
    checker = OutputChecker(buffers, reference, _AS_IN_A_SWEEP if is_usual else _ON_CHOSEN_INPUT)
    verifier = Verifier(buffers)
    try:
        # The reference runs first. If it fails on this input, for example on an index that is out
        # of range, the kernel is not launched. Inputs with widened integers are the exception: they
        # are always launched, because the user should hear of a crash on them.
        if is_usual or not INPUTS[point.input].widens_integers:
            with time_limit(session.timeout_s):
                checker.evaluate_reference()
        launch = build.executable.bind(workload, buffers.memory)
        sampler = Sampler(session, launch, buffers, cold=False)
        sampler.checked_round_trip(buffers, verifier.note_inputs)
        verifier.require_first_bounds()
        with time_limit(session.timeout_s):
            verifier.require_first_outputs(checker)
    except TimeIsUp:
        reason = f"The manifest's Python took over {session.timeout_s:g} s, which is the `timeout`."
        raise PointAborted(Status.SCRIPT_FAILED, reason) from None
    return checker


def _window(name: str, buffer_cache: BufferCache, seed: int) -> Window:
    """Return a data source that fills input arrays with the audit input `name`.

    An array to which that input does not apply gets its usual random data.
    """

    def window(array: Array, distribution: Distribution, pinned: bool) -> Bytes:
        init = array.init if isinstance(array.init, Distribution) else None
        within = range_of(array.type.dtype, init)
        if name == USUAL or not array.is_input or not INPUTS[name].applies(within):
            return random_bytes(buffer_cache.pool, array, distribution, pinned)
        memory = np.zeros(array.nbytes, np.uint8)
        generator = np.random.default_rng([seed, array.position])
        INPUTS[name].fill(array.view(memory), within, generator)
        return memory

    return window
