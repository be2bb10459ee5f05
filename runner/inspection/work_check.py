"""Hold a manifest's `flops` and `bytes` against what its kernel executes in Oclgrind.

The simulator is slow, so it runs small sizes. There a correct formula can be far off too, because
tiles are padded, borders are skipped and fixed costs weigh more. Those effects fade as the size
grows, and a wrong factor does not. So a formula is blamed only if larger sizes bring it no closer.
"""

import bisect
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING

from runner.check.oclgrind import start_counting_simulator
from runner.check.oclgrind_counts import Count
from runner.check.oclgrind_log import fatal_error
from runner.check.small_sizes import small_shapes
from runner.errors import UserError
from runner.manifest.formula import Undefined
from runner.manifest.manifest import Manifest
from runner.manifest.spelling import Shape
from runner.manifest.types import element_type
from runner.manifest.validation import COUNT
from runner.process.child import ChildFailed, ChildProcess, DeadlineReached
from runner.results.device import Device
from runner.results.point import Point
from runner.results.result import Result
from runner.units import extent
from runner.workload.outcome import PointAborted
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import Workload, build_workload, declared_work

if TYPE_CHECKING:
    from runner.check.oclgrind_worker import Simulator

BUDGET_S = 30.0  # All simulations of one point together get this long.
AGREES_WITHIN = 1.25  # A count agrees with a formula if neither is more than this times the other.
CLOSER_BY = 1.025  # A larger size is closer to the formula if it gains at least this factor.
# A manifest may count a division or a function such as exp as anything up to this many FLOPs.
MAX_SPECIAL_FLOPS = 30
FIRST_SIDES = {1: 4096, 2: 32}  # The first size to try, by the number of dims. Others start at 16.
MAX_TILE = 32  # A side may grow by this factor to reach the end of a tile.
MAX_FIRST_ELEMENTS = 2**21
MAX_FIRST_FLOPS = 2**20  # Oclgrind needs a few seconds for this many.
_UNSUPPORTED = (
    "Oclgrind cannot run this kernel. It uses something that the simulator lacks, such as "
    "arithmetic in half."
)


class Verdict(Enum):
    """What the counts say about one of the manifest's formulas."""

    AGREES = auto()
    WRONG = auto()  # The difference stays as the size grows.
    UNDECIDED = auto()  # They differ, but the small size could explain that.
    NOT_COMPARED = auto()


@dataclass(frozen=True)
class Judged:
    """The verdict on one formula, with the count that it rests on."""

    verdict: Verdict
    shape: Shape
    count: Count
    ratio: float = 1.0  # The executed work over the declared work.

    @property
    def factor(self) -> float:
        """The larger of the two amounts of work over the smaller."""
        return _distance(self.ratio)


@dataclass(frozen=True)
class WorkCheck:
    """The verdicts on a manifest's `flops` and `bytes`."""

    flops: Judged
    bytes: Judged
    # False if Oclgrind could not run the point's own build, and ran the manifest's defaults.
    is_same_build: bool


class NotCounted(Exception):
    """Oclgrind gave no count. The message is a sentence that says why."""


class UnfitShape(NotCounted):
    """The kernel cannot run at one shape, for example because of a constraint."""


class OutOfTime(NotCounted):
    """The simulator was too slow, or it crashed. It can count nothing more."""


def check_work(manifest: Manifest, point: Point, device: Device, result: Result) -> WorkCheck:
    """Judge the formulas of the point that gave `result` on `device`, or raise `NotCounted`."""
    if result.is_call:
        raise NotCounted("The work of a call is not counted, so check its formulas by hand.")
    if result.backend == "cuda":
        raise NotCounted("The work of a CUDA kernel is not counted, so check its formulas by hand.")
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "oclgrind.log")
        if not (child := start_counting_simulator(log)):
            raise NotCounted(
                "Install Oclgrind to check `flops` and `bytes` against what the kernel executes."
            )
        with closing(child):
            counter = _Counter(child, log, manifest, result.seed or 0)
            # The params and the work-group stay those of the measured size. With few compute units,
            # a kernel that launches some work-groups for each of them stays small.
            params = tuple(sorted(result.params.items()))
            own = replace(point, variant=result.variant)
            pinned = replace(own, params=params, local_size=result.local_size)
            try:
                shape, is_same_build = counter.start(pinned, replace(device, compute_units=2)), True
            except NotCounted as first_failure:
                if not result.tuned or counter.is_over:
                    raise
                try:  # A tuned build may need the real device, as one with inline PTX does.
                    shape, is_same_build = counter.start(own, child.remote.device()), False
                except (NotCounted, ChildFailed):
                    raise first_failure from None
            spec = manifest.variants[result.variant].spec
            flops = moved = Judged(Verdict.NOT_COMPARED, shape, counter.count(shape))
            # With an integer dtype, `flops` counts integer operations. In Oclgrind's counts, those
            # look the same as the arithmetic on indices.
            is_float = element_type("real", point.dtype).dtype.kind == "f"
            if is_float and COUNT not in spec.dependencies(spec.flops or "0"):
                flops = judge(flops_ratio, shape, counter.count)
            if COUNT not in spec.dependencies(spec.bytes or "0"):
                moved = judge(bytes_ratio, shape, counter.count)
            return WorkCheck(flops, moved, is_same_build)


def flops_ratio(count: Count) -> float | None:
    """Return the executed FLOPs over the declared ones, or None if they cannot be compared.

    People count divisions and comparisons in different ways, and the most favourable way applies.
    """
    executed = count.executed
    most = executed.flops + MAX_SPECIAL_FLOPS * executed.special + executed.minor
    if not (count.declared.flops and most):
        return None
    return min(max(count.declared.flops, executed.flops), most) / count.declared.flops


def bytes_ratio(count: Count) -> float | None:
    """Return the executed bytes over the declared ones, or None if they cannot be compared.

    `bytes` is the traffic that the problem needs. A kernel may load a value many times, so the
    formula may be as low as the size of the buffers. It cannot be more than all loads and stores.
    """
    executed, declared = count.executed, count.declared.bytes
    moved = executed.global_bytes + executed.constant_bytes
    if not (declared and moved) or executed.has_uncounted_bytes:
        return None
    return min(max(declared, min(executed.global_bytes, count.buffer_bytes)), moved) / declared


def judge(
    ratio_of: Callable[[Count], float | None], shape: Shape, count: Callable[[Shape], Count]
) -> Judged:
    """Grow `shape` while that brings the count closer to the formula, and then give a verdict.

    `count` raises `UnfitShape` for a shape that cannot be simulated, and `OutOfTime` at the end.
    """

    def ratio(at: Shape) -> float:
        return ratio_of(count(at)) or 1.0

    def judged(verdict: Verdict) -> Judged:
        return Judged(verdict, shape, count(shape), ratio(shape))

    if ratio_of(count(shape)) is None:
        return judged(Verdict.NOT_COMPARED)
    try:
        while _distance(ratio(shape)) > AGREES_WITHIN:
            tried: list[Shape] = []
            for factors in _growths(len(shape), tried):
                with suppress(UnfitShape):
                    gain = _distance(ratio(shape)) / _distance(ratio(_times(shape, factors)))
                    tried.append(factors)
                    if gain > CLOSER_BY:
                        break
            else:
                is_wrong = tried and not (ratio(shape) > 1 and _is_padded(shape, count))
                return judged(Verdict.WRONG if is_wrong else Verdict.UNDECIDED)
            before, shape = ratio(shape), _times(shape, factors)
            # A falling ratio may only be passing 1 on its way down, so it is followed until it is
            # clear where it ends. A fixed cost weighs half as much after each doubling.
            with suppress(UnfitShape):
                while (
                    _distance(ratio(shape)) <= AGREES_WITHIN < _distance(2 * ratio(shape) - before)
                ):
                    count(_times(shape, factors))
                    before, shape = ratio(shape), _times(shape, factors)
    except OutOfTime:
        return judged(Verdict.UNDECIDED)
    return judged(Verdict.AGREES)


def _distance(ratio: float) -> float:
    return max(ratio, 1 / ratio) if ratio > 0 else math.inf


def _growths(dims: int, tried: list[Shape]) -> Iterator[Shape]:
    """Yield factors that double one side each, and then all if a side could not be `tried` alone.

    The caller appends to `tried` between two steps.
    """
    yield from (_with_side((1,) * dims, dim, 2) for dim in range(dims))
    if dims > 1 and len(tried) < dims:
        yield (2,) * dims


def _times(shape: Shape, factors: Shape) -> Shape:
    return tuple(side * factor for side, factor in zip(shape, factors, strict=True))


def _is_padded(shape: Shape, count: Callable[[Shape], Count]) -> bool:
    """Whether one more along some side adds declared work and no executed work."""
    for dim, side in enumerate(shape):
        try:
            before, after = count(shape), count(_with_side(shape, dim, side + 1))
        except UnfitShape:  # The manifest allows only whole tiles.
            continue
        grows = (after.declared.flops or 0) > (before.declared.flops or 0)
        if grows and after.executed.flops <= before.executed.flops:
            return True
    return False


def _with_side(shape: Shape, dim: int, side: int) -> Shape:
    return (*shape[:dim], side, *shape[dim + 1 :])


class _Counter:
    """Counts one point at several shapes, each only once. `check_work` owns it."""

    _point: Point
    _device: Device

    def __init__(
        self, child: "ChildProcess[Simulator]", log: Path, manifest: Manifest, seed: int
    ) -> None:
        self._child = child
        self._log = log
        self._manifest = manifest
        self._seed = seed
        self._deadline = time.monotonic() + BUDGET_S
        self._counts: dict[Shape, Count] = {}
        self.is_over = False

    def start(self, point: Point, device: Device) -> Shape:
        """Choose the point to count, and return the first small shape at which Oclgrind ran it."""
        spec = self._manifest.variants[point.variant or ""].spec
        if (repeats := spec.repeats) and repeats in spec.params:
            # Oclgrind's compiler may remove a loop of repeats that the device's compiler keeps.
            point = replace(point, params=tuple(sorted({**dict(point.params), repeats: 1}.items())))
        self._point, self._device = point, device
        failures = []
        for shape in self._first_shapes():
            try:
                self.count(shape)
            except NotCounted as failure:
                failures.append(failure)
            else:
                return shape
        raise failures[0]

    def count(self, shape: Shape) -> Count:
        if shape not in self._counts:
            self._counts[shape] = self._simulate(shape)
        return self._counts[shape]

    def _simulate(self, shape: Shape) -> Count:
        if self.is_over:
            raise OutOfTime
        point, child = replace(self._point, shape=shape), self._child
        arguments = self._manifest, point, self._device, self._seed, BUDGET_S
        try:
            count = child.send(child.remote.count, *arguments).wait(self._deadline)
        except UserError as error:
            if "clCreateKernel" in str(error):  # Oclgrind prints the reason, and does not log it.
                raise UnfitShape(_UNSUPPORTED) from None
            first, *log = str(error).splitlines()
            cause = " ".join([first, *[line for line in log if "error" in line][:1]])
            raise UnfitShape(f"Oclgrind cannot run this kernel. {cause}") from None
        except DeadlineReached:
            self.is_over = True
            problem = f"Oclgrind did not finish size {extent(shape)} in {BUDGET_S:g} s."
            raise OutOfTime(problem) from None
        except ChildFailed as error:
            self.is_over = True
            raise OutOfTime(f"Oclgrind failed: {error}") from None
        # After a fatal error Oclgrind ends the launch early, and still prints its counts.
        if self._log.exists() and (fatal := fatal_error(self._log.read_text(errors="replace"))):
            self.is_over = True
            raise OutOfTime(f"Oclgrind cannot run this kernel: {fatal}.")
        return count

    def _first_shapes(self) -> Iterator[Shape]:
        """Yield a small shape of whole tiles, then one that the constraints allow, then its own."""
        own = self._point.shape
        shape = (FIRST_SIDES.get(len(own), 16),) * len(own)
        with suppress(PointAborted, Undefined, UserError):
            while min(shape) > 1 and self._declared_flops(shape) > MAX_FIRST_FLOPS:
                shape = tuple(side // 2 for side in shape)
        for dim in range(len(shape)):
            whole = _with_side(shape, dim, self._end_of_tile(shape, dim))
            shape = whole if math.prod(whole) <= MAX_FIRST_ELEMENTS else shape
        yield shape
        with suppress(UserError):
            yield max(small_shapes(self._point, self._manifest, self._device), key=math.prod)
        yield own

    def _end_of_tile(self, shape: Shape, dim: int) -> int:
        """Return the longest side that launches no more work-items than the shape's own side."""

        def work_items(side: int) -> int:
            workload = self._workload(_with_side(shape, dim, side))
            return max(launch.work_items for launch in workload.launches)

        sides = range(shape[dim], MAX_TILE * shape[dim] + 2)
        try:
            fitting = bisect.bisect_right(sides, work_items(shape[dim]), key=work_items)
        except (PointAborted, Undefined, UserError):
            return shape[dim]
        # A dim such as a matrix product's inner one changes no launch.
        return sides[fitting - 1] if 0 < fitting < len(sides) else shape[dim]

    def _declared_flops(self, shape: Shape) -> float:
        workload = self._workload(shape)
        unknown = {COUNT: 0} if workload.resolved.variant.spec.counting else {}
        return declared_work(workload, unknown).flops or 0

    def _workload(self, shape: Shape) -> Workload:
        point = replace(self._point, shape=shape)
        return build_workload(resolve_point(point, self._manifest, self._device))
