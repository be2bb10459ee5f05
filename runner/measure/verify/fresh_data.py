"""Launch a kernel once more on data that it has never seen.

Every sample of a point has the same inputs. So a kernel could keep its last output, or write a
constant that suits those inputs, and be both right and fast. On fresh data it is wrong or slow.
"""

import itertools
import re
import statistics
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from runner import units
from runner.manifest.arguments import Distribution
from runner.manifest.cltypes import leaves
from runner.manifest.model import Manifest
from runner.manifest.sources import Sources, without_comments
from runner.measure.arguments import Array
from runner.measure.case import Case
from runner.measure.distributions import sub_range
from runner.measure.failure import Stop, announcer
from runner.measure.inputs import make_inputs
from runner.measure.pipeline import Pipeline
from runner.measure.pool import Pool
from runner.measure.programs import Built, Programs
from runner.measure.rig import Rig
from runner.measure.sampler import Sampler
from runner.measure.storage import Storage
from runner.measure.verify.bound import differ
from runner.measure.verify.expectation import is_rounded
from runner.measure.verify.outputs import OutputChecker, Scrutiny
from runner.measure.verify.reference import Reference
from runner.measure.verify.tolerance import ON_FRESH_DATA, ON_TIMED_DATA
from runner.measure.verify.verifier import Verifier
from runner.measure.workspace import Workspace
from runner.opencl.queue import Bytes
from runner.opencl.service import Inspection
from runner.results.record import Status

EVERY = 50  # points of one program and work-group
SHIFT = 976  # elements by which each launch reads further into the fresh pool
FIXED_DATA_FACTOR = 0.97  # for floats from a file, which no seed changes

# A launch is slower than another if it takes this many times as long, plus the device's noise. A
# CPU also learns the branches of a small kernel whose data repeats, and that is no cheat.
SLOWER = 1.5
NOISE_S = {"gpu": 5e-6, "cpu": 100e-6}
MUCH_SLOWER = 3.0
MORE_DRAWS = 8  # of data like the samples', before a kernel is called slow on all other data
REBUILDS = 3


@dataclass(frozen=True)
class Data:
    """The bytes of a point's inputs, and the seed that the manifest's Python is told."""

    inputs: dict[str, Bytes]
    seed: int
    is_altered: bool = False  # fixed data that the runner has scaled, and so cannot vouch for


class FreshData:
    """Decides when a point gets a launch on fresh data, and makes that data. One for a worker."""

    def __init__(
        self,
        rig: Rig,
        storage: Storage,
        manifests: Iterable[Manifest],
        seed: int,
        failed: Iterable[str],
    ) -> None:
        """`failed` names the kernels that have already given a wrong result in this sweep."""
        self._rig = rig
        self._storage = storage
        self._failed = set(failed)
        # The sources enter the seed, so that no source can hold the answers for its fresh data.
        digests = [v.sources.digest for manifest in manifests for v in manifest.variants.values()]
        self._random = np.random.default_rng([seed, zlib.crc32(" ".join(digests).encode())])
        self._pool_seed = self.next_seed()
        self._shifts = itertools.count(0, SHIFT)

    def is_due(self, case: Case, built: Built) -> bool:
        passed = built.passed[case.choice.local_size]
        return passed % EVERY == 0 or case.choice.point.kernel in self._failed

    def note_failure(self, kernel: str) -> None:
        self._failed.add(kernel)

    def renew(self) -> None:
        """Draw new values from now on, for a kernel that has shown that it remembers."""
        self._pool_seed = self.next_seed()

    def next_seed(self) -> int:
        return int(self._random.integers(2**30))

    def in_sub_range(self, workspace: Workspace) -> Data:
        """Large inputs take long to draw, so many launches share a pool, at new offsets."""
        pool, shift = self._storage.fresh_pool(self._pool_seed), next(self._shifts)
        generator = np.random.default_rng(self._pool_seed)
        width, place = generator.uniform(0.5, 0.75), generator.uniform(0.15, 0.35)

        def window(array: Array, distribution: Distribution, pinned: bool) -> Bytes:
            return pool.window(array, sub_range(distribution, width, place), pinned, shift)

        return self._make(workspace, window)

    def in_whole_range(self, workspace: Workspace) -> Data:
        return self._make(workspace, Pool(self._rig.queue, self.next_seed()).window)

    def _make(
        self, workspace: Workspace, window: Callable[[Array, Distribution, bool], Bytes]
    ) -> Data:
        case, seed = workspace.case, self.next_seed()
        inputs = make_inputs(
            case, self._storage, seed, announcer(self._rig.watchdog), window, "fresh input"
        )
        if any(differ(inputs[name], old) for name, old in workspace.own_inputs.items()):
            return Data(inputs, seed)
        for array in (array for array in case.arrays if array.is_input):
            for values in leaves(array.name, array.view(inputs[array.name])).values():
                if isinstance(array.init, str) and is_rounded(values):
                    values *= FIXED_DATA_FACTOR * self._random.uniform(0.99, 1)
        return Data(inputs, seed, is_altered=True)


class FreshLaunch:
    """The launch on fresh data for one point, and the further ones if its time is suspect."""

    def __init__(
        self,
        rig: Rig,
        source: FreshData,
        workspace: Workspace,
        built: Built,
        accepted: dict[str, Inspection],
        in_double: bool,
    ) -> None:
        """`accepted` holds the checksums of the outputs that were right on the samples' data."""
        self._rig = rig
        self._source = source
        self._workspace = workspace
        self._sampler = self._sampler_for(built)
        self._accepted = accepted
        self._in_double = in_double
        self._noise_s = NOISE_S.get(rig.device.kind, NOISE_S["cpu"])

    def run(self, typical_s: float) -> str | None:
        """Raises Stop for a kernel that fails. `typical_s` is one launch of the samples.

        Returns why the kernel could not be judged, if the manifest's Python failed on the data.
        """
        try:
            try:
                fresh_s = self._launch_and_judge(self._source.in_sub_range)
            except Stop as stop:
                if stop.status is not Status.SCRIPT_FAILED:
                    raise
                # A reference may count on the whole range, as `bincount` does for its length.
                fresh_s = self._launch_and_judge(self._source.in_whole_range)
            if self._is_slower(fresh_s, typical_s):
                self._require_time_to_follow_data()
        except Stop as stop:
            if stop.status.failed and stop.status is not Status.SCRIPT_FAILED:
                self._source.renew()
                raise
            return f"The kernel could not be judged on fresh data. {stop.reason}"
        return None

    def _launch_and_judge(self, draw: Callable[[Workspace], Data]) -> float:
        workspace = self._workspace
        data = draw(workspace)
        workspace.use_inputs(data.inputs)
        reference = Reference(workspace.case, data.seed, announcer(self._rig.watchdog))
        verifier = Verifier(workspace)
        verifier.note_inputs()
        time_s = self._launch_s()
        when = "The samples were right, but not a launch on fresh data. "
        found = verifier.require_bounds(when)
        outputs = [array.name for array in workspace.case.arrays if array.is_output]
        stale = [n for n in outputs if found[n].checksum == self._accepted[n].checksum]
        if reference.ignores(workspace.inputs()) or (data.is_altered and not stale):
            return time_s
        # An output that did not change cannot blame the new data's rounding.
        strictness = ON_TIMED_DATA if stale else ON_FRESH_DATA
        scrutiny = Scrutiny(
            strictness, chosen_data=True, in_double=self._in_double, as_written_first=True
        )
        if stale:
            when += (
                f"{' and '.join(stale)} did not change with the data, so the kernel may write a "
                "constant, or keep an earlier result. "
            )
        verifier.judge(OutputChecker(workspace, reference, scrutiny), found, when)
        return time_s

    def _require_time_to_follow_data(self) -> None:
        """Tell a kernel that remembers or recognises the samples' data from an honest one.

        An honest kernel may be slower on a sub-range. But it is as fast on some other data that
        is drawn like the samples', and no faster when it sees the same data twice.
        """
        own_s, firsts_s, repeats_s = [], [], []
        for _ in range(MORE_DRAWS):
            data = self._source.in_whole_range(self._workspace)
            self._launch_on(self._workspace.own_inputs)
            own_s.append(self._launch_on(self._workspace.own_inputs))
            firsts_s.append(self._launch_on(data.inputs))
            repeats_s.append(self._launch_on(data.inputs))
            if not self._is_slower(firsts_s[-1], statistics.median(own_s)):
                return
        own, first, repeat = statistics.median(own_s), min(firsts_s), statistics.median(repeats_s)
        evidence = (
            f"A launch takes {units.seconds(own)} on the samples' data, and at least "
            f"{units.seconds(first)} on each of {MORE_DRAWS} fresh sets like it"
        )
        if self._is_slower(first, repeat):
            raise Stop(
                Status.IMPLAUSIBLE,
                f"{evidence}, but {units.seconds(repeat)} when it sees one again. So the kernel "
                "keeps results from earlier launches. Make each launch do all of its work.",
            )
        # Where the time scatters from one set to the next, the samples' set may just be lucky.
        scatter = statistics.median(firsts_s) / first
        if not data.is_altered and self._is_slower(first, own, max(MUCH_SLOWER, scatter**4)):
            raise Stop(
                Status.IMPLAUSIBLE,
                f"{evidence}. So the kernel is fast only on the data that is timed. "
                "Remove any shortcut for that data, or try another `seed`.",
            )

    def require_no_kept_work(self, programs: Programs, typical_s: float) -> None:
        """Time the first launch of a new build, whose program-scope variables hold nothing yet.

        This needs no other data, so it also covers a kernel whose inputs are fixed.
        """
        case, firsts_s = self._workspace.case, []
        if not has_program_variables(case.choice.variant.sources):
            return
        self._workspace.use_inputs(self._workspace.own_inputs)
        for _ in range(REBUILDS):
            # PoCL shares the variables between two builds of one source, so the source differs.
            unique = (f"RUNNER_REBUILD_{self._source.next_seed()}", "")
            rebuilt = programs.get(replace(case, defines=(*case.defines, unique)))
            firsts_s.append(self._sampler_for(rebuilt).kernel(strict=False).kernel_s or 0)
            # Any first launch is slow, since its code and its variables are not in cache yet.
            if not self._is_slower(firsts_s[-1], typical_s + 2 * self._noise_s, MUCH_SLOWER):
                return
        raise Stop(
            Status.IMPLAUSIBLE,
            f"The timed launches take {units.seconds(typical_s)}, and the first launch of a new "
            f"build {units.seconds(min(firsts_s))}. So what the program-scope variables keep from "
            "earlier launches saves work. Make each launch do all of its work.",
        )

    def _sampler_for(self, built: Built) -> Sampler:
        workspace = self._workspace
        launch = Pipeline(workspace.case, built, workspace.handle)
        return Sampler(self._rig, launch, workspace, workspace.case.choice.point.cache == "cold")

    def _launch_on(self, inputs: dict[str, Bytes]) -> float:
        self._workspace.use_inputs(inputs)
        return self._launch_s()

    def _launch_s(self) -> float:
        return self._sampler.kernel(strict=False).time_s

    def _is_slower(self, time_s: float, other_s: float, factor: float = SLOWER) -> bool:
        return time_s > factor * other_s + self._noise_s


def has_program_variables(sources: Sources) -> bool:
    """Whether the code declares a variable that outlives a launch, outside `constant` memory."""
    paths = (sources.folder / name for name in sources.fingerprints)
    texts = (p.read_text(errors="replace") for p in paths if p.suffix not in (".py", ".npy"))
    code = re.sub(r"(?m)^\s*#(.*\\\n)*.*", "", without_comments("\n".join(texts)))
    code = re.sub(r"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)", "", code)
    statics = re.findall(r"\bstatic\b[^;(){}=]*[;=]", code)
    while (outer := re.sub(r"\{[^{}]*\}", "@", code)) != code:
        code = outer
    statements = re.sub(r"[^;@]*\)\s*@", "", code).split(";")[:-1]  # with the functions cut out
    no_variable = r"\b(typedef|(__)?constant|const|using|sampler_t)\b|^([^=]*[@)])?\s*$"
    return any(not re.search(no_variable, one) for one in (*statements, *statics))
